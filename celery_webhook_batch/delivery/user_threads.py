"""Runs the application's resolvers, signers and signal receivers on two threads.

That code may use a database. With two threads it needs only two connections, however many attempts
are in flight.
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
    """Two threads that run the application's code on behalf of all flushes in a process.

    The method `call` runs a function and waits for its result. The method `report` queues a
    function that sends a signal, and does not wait.
    """

    def __init__(self, context: UserCodeContext) -> None:
        self._context = context
        self._changed = threading.Condition()
        self._calls: deque[tuple[Callable[[], Any], Future[Any]]] = deque()
        #: Each report with its app id and its size. The first stays in the queue until it is done.
        self._reports: deque[tuple[Callable[[], object], str, int]] = deque()
        self._budget = MemoryBudget(_MOST_BYTES)
        self._dropped, self._log_drops_at = 0, 0.0
        self._closed = False
        #: Takes an app id, and returns whether that endpoint must stop sending because its signals
        #: come faster than the receivers handle them.
        self.holds_back = self._budget.is_over_share
        # Only one thread runs reports, which keeps signals in order and leaves the other free for
        # calls.
        for runs_reports in (True, False):
            name = "webhook-batch-user"
            threading.Thread(
                target=self._serve, args=(runs_reports,), name=name, daemon=True
            ).start()

    def call(self, function: Callable[[], T]) -> T:
        """Run a function on one of the two threads, wait for it, and return its result."""
        future: Future[T] = Future()
        with self._changed:
            self._calls.append((function, future))
            self._changed.notify_all()
        return future.result()

    def report(self, function: Callable[[], object], app_id: str, size: int | None) -> None:
        """Queue a function that sends a signal, and return without waiting for it to run.

        The caller might be a flush, whose claim on an endpoint could expire during a wait. `size`
        is the number of bytes that the function keeps in memory. If the queue is full, the function
        is dropped, unless `size` is `None`.
        """
        with self._changed:
            if size is None or not self._budget.is_full:
                self._budget.take(app_id, size or 0)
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
        """Wait up to `timeout` seconds for the queued signals to be sent, then end the threads."""
        with self._changed:
            self._changed.wait_for(lambda: not self._reports, timeout)
            self._closed = True
            self._changed.notify_all()

    def _serve(self, runs_reports: bool) -> None:
        def has_work() -> bool:
            return bool(self._closed or self._calls or (runs_reports and self._reports))

        self._context.enter_thread()
        idle_timeout: float | None = None
        while not self._closed:
            with self._changed:
                self._changed.wait_for(has_work, idle_timeout)
                report = self._reports[0] if runs_reports and self._reports else None
                call = self._calls.popleft() if self._calls and not report else None
            idle_timeout = _IDLE_SECONDS if report or call else None
            if report:
                self._run_report(*report)
            elif call:
                self._run_call(*call)
            else:
                self._context.release()

    def _run_call(self, function: Callable[[], T], future: Future[T]) -> None:
        try:
            future.set_result(self._context.call(function))
        except BaseException as error:
            future.set_exception(error)

    def _run_report(self, function: Callable[[], object], app_id: str, size: int) -> None:
        try:
            self._context.call(function)
        except BaseException:
            logger.exception("Could not report a webhook attempt.")
        with self._changed:
            self._reports.popleft()
            self._budget.give_back(app_id, size)
            self._changed.notify_all()
