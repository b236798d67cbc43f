"""Runs the project's resolvers, signers and signal receivers on two threads.

That code may use a database. However many attempts are in flight, it needs two connections.
"""

import logging
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Protocol, TypeVar

logger = logging.getLogger(__name__)

T = TypeVar("T")

#: Above this weight of waiting reports, no new batch is claimed until half of them are done.
_MOST_WAITING = 1000
#: A report weighs one, and one more for each of these that its batch holds.
_BYTES_PER_WEIGHT = 32 * 1024
_IDLE_SECONDS = 1


class Context(Protocol):
    """What the project's code expects around it, as in a task."""

    def enter_thread(self) -> None: ...

    def call(self, function: Callable[[], T]) -> T: ...

    def release(self) -> None:
        """Close what this thread has opened."""


class UserThreads:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._changed = threading.Condition()
        self._questions: deque[tuple[Callable[[], Any], Future[Any]]] = deque()
        self._reports: deque[tuple[Callable[[], object], int]] = deque()
        self._weight = 0
        self._closed = False
        #: Whether reports come faster than their receivers take them.
        self.is_behind = False
        # Only one thread reports, which keeps the order and leaves the other for questions.
        for reports in (True, False):
            name = "webhook-batch-user"
            threading.Thread(target=self._serve, args=(reports,), name=name, daemon=True).start()

    def ask(self, function: Callable[[], T]) -> T:
        answer: Future[T] = Future()
        with self._changed:
            self._questions.append((function, answer))
            self._changed.notify_all()
        return answer.result()

    def report(self, function: Callable[[], object], size: int) -> None:
        """Returns at once, since the caller may hold a claim."""
        weight = 1 + size // _BYTES_PER_WEIGHT
        with self._changed:
            self._reports.append((function, weight))
            self._weight += weight
            self.is_behind |= self._weight > _MOST_WAITING
            self._changed.notify_all()

    def wait_for_room(self) -> None:
        if self.is_behind:
            with self._changed:
                self._changed.wait_for(lambda: not self.is_behind)

    def close(self, timeout: float) -> None:
        """Finish the reports, and end the threads."""
        with self._changed:
            self._changed.wait_for(lambda: not self._weight, timeout)
            self._closed = True
            self._changed.notify_all()

    def _serve(self, reports: bool) -> None:
        def has_work() -> bool:
            return bool(self._closed or self._questions or (reports and self._reports))

        self._context.enter_thread()
        patience: float | None = None
        while not self._closed:
            with self._changed:
                self._changed.wait_for(has_work, patience)
                report = self._reports.popleft() if reports and self._reports else None
                question = self._questions.popleft() if self._questions and not report else None
            patience = _IDLE_SECONDS if report or question else None
            if report:
                self._run_report(*report)
            elif question:
                self._answer(*question)
            else:
                self._context.release()

    def _answer(self, function: Callable[[], T], answer: Future[T]) -> None:
        try:
            answer.set_result(self._context.call(function))
        except BaseException as error:
            answer.set_exception(error)

    def _run_report(self, function: Callable[[], object], weight: int) -> None:
        try:
            self._context.call(function)
        except BaseException:
            logger.exception("Could not report a webhook attempt.")
        with self._changed:
            self._weight -= weight
            self.is_behind &= self._weight > _MOST_WAITING // 2
            self._changed.notify_all()
