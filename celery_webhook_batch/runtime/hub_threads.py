"""The background threads that do a worker process's database work.

Each kind of work has its own thread, so that none waits for another. Three threads need a database
connection: the reader thread, the writer thread and the maintenance thread. The threads that send
email and verify URLs hand their queries to the writer thread. Jobs, such as backfills, run on the
maintenance thread between recovery sweeps.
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
from ..delivery.hub_protocol import DatabaseCaller, Hub
from ..delivery.routes import ResolverFailed, Route
from ..delivery.write_back import FinishedFlush
from ..errors import BufferUnavailable

if TYPE_CHECKING:
    from .core import Runtime

T = TypeVar("T")

#: By app id: the endpoint's route, or the error that prevents its flush just now.
PreparedRoutes = Mapping[str, Route | ResolverFailed | BufferUnavailable]

#: The least seconds between the starts of two reads, and of two writes. After a quiet time, the
#: next one starts at once.
_READ_SPACING, _WRITE_SPACING = 0.02, 0.5
#: A write costs about the same for a few rows as for many. So writes come more often only after one
#: that had at least this many results and attempts.
_BUSY_WRITE_SIZE, _BUSY_WRITE_SPACING = 300, 0.2
#: How many flushes are written back together, and the seconds that `may_send_to` waits.
_WRITE_BACK_PAGE_SIZE, _CHECK_TIMEOUT = 500, 10
#: The most URL verifications at once. Each has a thread while it waits for its response.
MOST_CHALLENGES = 256


class HubThreads:
    """Runs a worker process's threads for database reads, writes, maintenance and email."""

    def __init__(self, runtime: "Runtime", hub: Hub) -> None:
        self._runtime, self._hub, context = runtime, hub, runtime.user_context
        self._to_read = deque[tuple[Sequence[Wakeup], Callable[[PreparedRoutes], None]]]()
        self._to_check = deque[tuple[str, Future[bool]]]()
        self._finished: dict[str, FinishedFlush] = {}
        self._finished_lock = threading.Lock()
        self._writer_calls = deque[tuple[Callable[[], Any], Future[Any]]]()
        self._challenge_threads: list[threading.Thread] = []
        self._due: Sequence[str] | None = None
        self._is_closing = self._has_failed = False
        #: Whether the maintenance thread will look at the jobs again without being asked.
        self._is_awaiting_jobs = False
        self._reader = BackgroundLoop("read", context, self._read, _READ_SPACING)
        self._writer = BackgroundLoop("write", context, self._write, _WRITE_SPACING)
        self._maintenance = BackgroundLoop("maintenance", context, self._run_maintenance)
        self._mailer = BackgroundLoop("mail", context, self._mail)
        self._write_size = 0

    def prepare(
        self, wakeups: Sequence[Wakeup], callback: Callable[[PreparedRoutes], None]
    ) -> None:
        """Ask a background thread to load stored endpoints and copy their next events into Redis.

        This method returns at once. When the work ends, even in failure, that thread calls
        `callback` with a mapping from app id to the loaded endpoint or an error. After an
        unexpected exception the mapping is empty.
        """
        self._to_read.append((wakeups, callback))
        self._reader.request()

    def may_send_to(self, app_id: str) -> bool:
        """Have the reader thread reload a stored endpoint, and return whether it may be sent to.

        Return False if no answer comes within `_CHECK_TIMEOUT` seconds.
        """
        answer = Future[bool]()
        self._to_check.append((app_id, answer))
        self._reader.request()
        return bool(wait([answer], _CHECK_TIMEOUT).done) and answer.result()

    def queue_write_back(self, app_id: str, finished: FinishedFlush) -> None:
        """Queue a finished flush's results to be written to the database, and return at once."""
        with self._finished_lock:
            earlier = self._finished.get(app_id)
            self._finished[app_id] = earlier.merged_with(finished) if earlier else finished
        self._writer.request()

    def request_write(self) -> None:
        """Have the writer thread record a new attempt soon, and return at once."""
        self._write_size += 1
        self._writer.request()

    def sweep(self, due: Sequence[str]) -> None:
        """Have the maintenance thread run the recovery sweep for the stored endpoints in `due`.

        This returns at once, so that no Celery task slot waits for the database.
        """
        self._due = due
        self._maintenance.request()

    def close(self, timeout: float) -> None:
        """Let each thread finish its work and end. Call this only when no flush is running."""
        self._reader.close(timeout)
        self._maintenance.close(timeout)
        self._is_closing = True
        self._mailer.close(timeout)
        self._writer.close(timeout)

    def _read(self) -> None:
        """Do the reader thread's queued work: recheck endpoints, and load the data for flushes."""
        if checks := _take_all(self._to_check):
            sendable = window_filler.sendable_app_ids(self._hub, [app_id for app_id, _ in checks])
            for app_id, answer in checks:
                answer.set_result(app_id in sendable)
        groups, runtime = _take_all(self._to_read), self._runtime
        wakeups = [wakeup for group, _ in groups for wakeup in group]
        routes: PreparedRoutes = {}
        try:
            routes = window_filler.prepare(self._hub, runtime.routes, runtime.window, wakeups)
        except BufferUnavailable as error:
            routes = {wakeup.app_id: error for wakeup in wakeups}
        finally:
            for _, callback in groups:
                callback(routes)
        if self._hub.has_jobs and not self._is_awaiting_jobs:
            self._maintenance.request()

    def _write(self) -> bool:
        """Do the writer thread's database work, and return whether any work is left.

        The thread runs the functions that other threads have queued. It then saves the results of
        deliveries, and adds attempts to the history and to the tenants' usage.
        """
        for function, answer in _take_all(self._writer_calls):
            try:
                answer.set_result(function())
            except Exception as error:
                answer.set_exception(error)
        self._write_back()
        is_busy, self._write_size = self._write_size >= _BUSY_WRITE_SIZE, 0
        self._writer.spacing = _BUSY_WRITE_SPACING if is_busy else _WRITE_SPACING
        if attempt_queue := self._runtime.attempt_queue:
            attempt_queue.write(is_last=self._writer.is_closed)
        if counter := self._runtime.attempt_counter:
            counter.write(only_if_due=not self._writer.is_closed)
        if self._hub.has_notices:
            self._mailer.request()
        is_unfinished = any(part and part.is_unfinished for part in (attempt_queue, counter))
        return is_unfinished or bool(self._finished)

    def _write_back(self) -> None:
        """Write the finished flushes' results to the database, and queue again whatever fails."""
        with self._finished_lock:
            unwritten, self._finished = self._finished, {}
        unfinished = dict[str, FinishedFlush]()
        try:
            while page := dict(islice(unwritten.items(), _WRITE_BACK_PAGE_SIZE)):
                written = write_back.write_back_results(self._hub, self._runtime.window, page)
                unfinished |= written.unfinished
                self._write_size += written.results
                unwritten = dict(islice(unwritten.items(), _WRITE_BACK_PAGE_SIZE, None))
                self._has_failed = False
        except Exception as error:
            if not self._has_failed:
                write_back.warn(error)
            self._has_failed = True
        with self._finished_lock:
            for app_id, finished in (unfinished | unwritten).items():
                later = self._finished.get(app_id)
                self._finished[app_id] = finished.merged_with(later) if later else finished

    def _run_maintenance(self) -> bool:
        """Run any requested sweep, then work on jobs. Return whether a job may be unfinished."""
        due, self._due = self._due, None
        if due is not None:
            self._runtime.sweep_stored_endpoints(self._hub, due)
            self._start_challenges()
        if self._hub.has_notices:
            self._mailer.request()
        if self._hub.has_jobs and not self._maintenance.is_closed and self._hub.run_jobs():
            self._maintenance.request()
        self._is_awaiting_jobs = self._hub.has_jobs
        return self._is_awaiting_jobs

    def _start_challenges(self) -> None:
        """Start a thread for each endpoint URL that is due to be verified."""
        self._challenge_threads = [
            thread for thread in self._challenge_threads if thread.is_alive()
        ]
        for challenge in self._hub.take_challenges(MOST_CHALLENGES - len(self._challenge_threads)):
            name, arguments = "webhook-batch-challenge", (challenge,)
            thread = threading.Thread(
                target=self._challenge, args=arguments, name=name, daemon=True
            )
            thread.start()
            self._challenge_threads.append(thread)

    def _challenge(self, challenge: Callable[[DatabaseCaller], None]) -> None:
        context = self._runtime.user_context
        context.enter_thread()
        try:
            context.call(lambda: challenge(self._call_on_writer))
        finally:
            context.release()

    def _mail(self) -> None:
        if self._hub.has_notices:
            self._hub.send_notices(self._call_on_writer, lambda: self._is_closing)

    def _call_on_writer(self, function: Callable[[], T]) -> T:
        """Run a function on the writer thread, which has a database connection, and wait."""
        answer = Future[T]()
        self._writer_calls.append((function, answer))
        self._writer.request()
        return answer.result()


def _take_all(items: deque[T]) -> list[T]:
    """Remove and return the items that the deque holds now. Other threads may append meanwhile."""
    return [items.popleft() for _ in range(len(items))]
