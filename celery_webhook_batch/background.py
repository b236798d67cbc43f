"""Lets a slow attempt finish on a thread, so that its task can give the worker slot back."""

import logging
import threading
from collections.abc import Callable
from concurrent import futures

from .outcome import Outcome

logger = logging.getLogger(__name__)

#: Beyond this many in one process, apps that were slow last time wait for their turn.
MAX_KNOWN_SLOW = 128
#: Beyond this many, a slow attempt keeps its slot.
MAX_HANDED_OFF = 256


class Background:
    """`in_context` runs a function as the user's tasks are run, and cleans up after it."""

    def __init__(self, in_context: Callable[[Callable[[], None]], None]) -> None:
        self._in_context = in_context
        # It starts a thread only when none is idle: at most one for each slot and hand-off.
        self._threads = futures.ThreadPoolExecutor(2**20, thread_name_prefix="webhook-batch")
        self._changed = threading.Condition()
        self._handed_off = 0

    @property
    def is_crowded(self) -> bool:
        return self._handed_off >= MAX_KNOWN_SLOW

    def run(
        self, send: Callable[[], Outcome], patience: float, finish: Callable[[Outcome], None]
    ) -> Outcome | None:
        """The outcome, if it comes within `patience`. Otherwise `None`, and `finish` gets it."""
        attempt = self._threads.submit(send)
        try:
            return attempt.result(patience)
        except futures.TimeoutError:
            if self._hand_off(attempt, finish, MAX_HANDED_OFF):
                return None
        except (SystemExit, KeyboardInterrupt):
            # A signal to the whole process group. Shutdown waits for what was handed off.
            self._hand_off(attempt, finish, limit=float("inf"))
            raise
        return attempt.result()

    def wait(self, timeout: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._handed_off, timeout)

    def _hand_off(
        self, attempt: futures.Future[Outcome], finish: Callable[[Outcome], None], limit: float
    ) -> bool:
        def conclude(attempt: futures.Future[Outcome]) -> None:
            try:
                self._in_context(lambda: finish(attempt.result()))
            except Exception:
                logger.exception("Could not settle a slow attempt. Recovery will repeat it.")
            finally:
                with self._changed:
                    self._handed_off -= 1
                    self._changed.notify_all()

        with self._changed:
            if self._handed_off >= limit:
                return False
            self._handed_off += 1
        attempt.add_done_callback(conclude)
        return True
