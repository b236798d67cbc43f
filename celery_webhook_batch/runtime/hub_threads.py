"""A worker process's work for the hub. Each kind has a thread, so that none waits for another.

Reading, writing and chores each need a database connection. Mail and the challenges of
unverified URLs borrow the writer's.
"""

import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

from ..buffer import Wakeup
from ..delivery import window_filler, write_back
from ..delivery.background_loop import BackgroundLoop
from ..delivery.hub_protocol import Caller, Hub
from ..delivery.routes import ResolverFailed, Route
from ..delivery.write_back import FinishedFlush
from ..errors import BufferUnavailable

if TYPE_CHECKING:
    from .core import Runtime

T = TypeVar("T")

#: By app id: its route, or why it has none just now.
Readied = Mapping[str, Route | ResolverFailed | BufferUnavailable]

#: Seconds between two rounds under load. A round that follows a quiet time begins at once.
_READ_SPACING, _WRITE_SPACING = 0.02, 0.2
_ENDINGS_AT_ONCE, _PATIENCE_FOR_A_CHECK = 500, 10
#: Each has a thread while it waits for its answer.
MOST_CHALLENGES = 256


class HubThreads:
    def __init__(self, runtime: "Runtime", hub: Hub) -> None:
        self._runtime, self._hub, context = runtime, hub, runtime.user_context
        self._to_read = deque[tuple[Sequence[Wakeup], Callable[[Readied], None]]]()
        self._to_check = deque[tuple[str, Future[bool]]]()
        self._endings: dict[str, FinishedFlush] = {}
        self._endings_lock = threading.Lock()
        self._for_the_writer = deque[tuple[Callable[[], Any], Future[Any]]]()
        self._challengers: list[threading.Thread] = []
        self._due: Sequence[str] | None = None
        self._is_closing = self._has_failed = False
        self._reader = BackgroundLoop("read", context, self._read, _READ_SPACING)
        self._writer = BackgroundLoop("write", context, self._write, _WRITE_SPACING)
        self._chores = BackgroundLoop("chores", context, self._do_chores)
        self._mailer = BackgroundLoop("mail", context, self._mail)
        self.request_a_write = self._writer.request

    def ready(self, wakeups: Sequence[Wakeup], then: Callable[[Readied], None]) -> None:
        """It returns at once. `then` is called on the reader's thread, whatever goes wrong."""
        self._to_read.append((wakeups, then))
        self._reader.request()

    def is_running(self, app_id: str) -> bool:
        """Have the reader look at the endpoint's row again, and wait for its answer."""
        answer = Future[bool]()
        self._to_check.append((app_id, answer))
        self._reader.request()
        return bool(wait([answer], _PATIENCE_FOR_A_CHECK).done) and answer.result()

    def end(self, app_id: str, ending: FinishedFlush) -> None:
        """After a flush. It returns at once."""
        with self._endings_lock:
            earlier = self._endings.get(app_id)
            self._endings[app_id] = earlier.then(ending) if earlier else ending
        self._writer.request()

    def sweep(self, due: Sequence[str]) -> None:
        """Have `Runtime.sweep_stored_endpoints` run, so that no task slot waits for it."""
        self._due = due
        self._chores.request()

    def close(self, timeout: float) -> None:
        """Once no flush runs."""
        self._reader.close(timeout)
        self._chores.close(timeout)
        self._is_closing = True
        self._mailer.close(timeout)
        self._writer.close(timeout)

    def _read(self) -> None:
        if checks := _take_all(self._to_check):
            running = window_filler.running(self._hub, [app_id for app_id, _ in checks])
            for app_id, answer in checks:
                answer.set_result(app_id in running)
        groups, runtime = _take_all(self._to_read), self._runtime
        wakeups = [one for some, _ in groups for one in some]
        found: Readied = {}
        try:
            found = window_filler.prepare(self._hub, runtime.routes, runtime.window, wakeups)
        except BufferUnavailable as error:
            found = {one.app_id: error for one in wakeups}
        finally:
            for _, then in groups:
                then(found)

    def _write(self) -> bool:
        for function, answer in _take_all(self._for_the_writer):
            try:
                answer.set_result(function())
            except Exception as error:
                answer.set_exception(error)
        self._settle()
        if recording := self._runtime.recording:
            recording.write(is_last=self._writer.is_closed)
        if self._hub.has_notices:
            self._mailer.request()
        return bool(self._endings or (recording and recording.is_unfinished))

    def _settle(self) -> None:
        with self._endings_lock:
            left, self._endings = self._endings, {}
        unfinished = set[str]()
        try:
            while page := dict(islice(left.items(), _ENDINGS_AT_ONCE)):
                unfinished |= write_back.write_back_results(
                    self._hub, self._runtime.window, page
                ).unfinished
                left = dict(islice(left.items(), _ENDINGS_AT_ONCE, None))
                self._has_failed = False
        except Exception as error:
            if not self._has_failed:
                write_back.warn(error)
            self._has_failed = True
        with self._endings_lock:
            for app_id, ending in (dict.fromkeys(unfinished, FinishedFlush()) | left).items():
                later = self._endings.get(app_id)
                self._endings[app_id] = ending.then(later) if later else ending

    def _do_chores(self) -> None:
        due, self._due = self._due, None
        if due is not None:
            self._runtime.sweep_stored_endpoints(self._hub, due)
            self._start_challenges()
        if self._hub.has_notices:
            self._mailer.request()

    def _start_challenges(self) -> None:
        self._challengers = [one for one in self._challengers if one.is_alive()]
        for challenge in self._hub.take_challenges(MOST_CHALLENGES - len(self._challengers)):
            name, its = "webhook-batch-challenge", (challenge,)
            thread = threading.Thread(target=self._challenge, args=its, name=name, daemon=True)
            thread.start()
            self._challengers.append(thread)

    def _challenge(self, challenge: Callable[[Caller], None]) -> None:
        context = self._runtime.user_context
        context.enter_thread()
        try:
            context.call(lambda: challenge(self._on_the_writer))
        finally:
            context.release()

    def _mail(self) -> None:
        if self._hub.has_notices:
            self._hub.send_notices(self._on_the_writer, lambda: self._is_closing)

    def _on_the_writer(self, function: Callable[[], T]) -> T:
        answer = Future[T]()
        self._for_the_writer.append((function, answer))
        self._writer.request()
        return answer.result()


def _take_all(items: deque[T]) -> list[T]:
    """Other threads may append meanwhile."""
    return [items.popleft() for _ in range(len(items))]
