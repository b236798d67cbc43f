"""Runs the project's resolvers, signers and signal receivers on two threads.

That code may use a database. However many attempts are in flight, it needs two connections.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from .memory_budget import MemoryBudget
from .protocols import UserCodeContext

logger = logging.getLogger(__name__)

T = TypeVar("T")

_MOST_BYTES = 32 * 2**20
_IDLE_SECONDS = 1
_SECONDS_BETWEEN_ERRORS = 60


class UserThreads:
    def __init__(self, context: UserCodeContext) -> None:
        self._context = context
        self._changed = threading.Condition()
        self._questions: deque[tuple[Callable[[], Any], Future[Any]]] = deque()
        #: Each with its app id and its size. The first stays until it is done.
        self._reports: deque[tuple[Callable[[], object], str, int]] = deque()
        self._allowance = MemoryBudget(_MOST_BYTES)
        self._dropped, self._log_drops_at = 0, 0.0
        self._closed = False
        #: Whether an app's reports come faster than their receivers take them.
        self.holds_back = self._allowance.is_spent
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

    def report(self, function: Callable[[], object], app_id: str, size: int | None) -> None:
        """Returns at once, since the caller may hold a claim. One with no size is never dropped."""
        with self._changed:
            if size is None or not self._allowance.is_full:
                self._allowance.take(app_id, size or 0)
                self._reports.append((function, app_id, size or 0))
                self._changed.notify_all()
                return
            self._dropped += 1
            if time.monotonic() >= self._log_drops_at:
                self._log_drops_at = time.monotonic() + _SECONDS_BETWEEN_ERRORS
                logger.error(
                    "The receivers of webhook signals are too slow, so this process has dropped "
                    "%d signals about attempts so far. Delivery and the history go on.",
                    self._dropped,
                )

    def close(self, timeout: float) -> None:
        """Finish the reports, and end the threads."""
        with self._changed:
            self._changed.wait_for(lambda: not self._reports, timeout)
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
                report = self._reports[0] if reports and self._reports else None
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

    def _run_report(self, function: Callable[[], object], app_id: str, size: int) -> None:
        try:
            self._context.call(function)
        except BaseException:
            logger.exception("Could not report a webhook attempt.")
        with self._changed:
            self._reports.popleft()
            self._allowance.give_back(app_id, size)
            self._changed.notify_all()
