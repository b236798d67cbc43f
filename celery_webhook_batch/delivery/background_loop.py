"""A thread that does one kind of work in rounds, each for all who asked since the last began."""

import logging
import threading
import time
from collections.abc import Callable

from .protocols import UserCodeContext

logger = logging.getLogger(__name__)

_IDLE_SECONDS = 1


class BackgroundLoop:
    def __init__(
        self, name: str, context: UserCodeContext, work: Callable[[], object], spacing: float = 0
    ) -> None:
        """Rounds begin at least `spacing` apart. `work` returns whether it left some for later."""
        self._context, self._work, self._spacing = context, work, spacing
        self._wanted, self.is_closed = threading.Event(), False
        self._thread = threading.Thread(
            target=self._serve, name=f"webhook-batch-{name}", daemon=True
        )
        self._thread.start()

    def request(self) -> None:
        if not self._wanted.is_set():
            self._wanted.set()

    def close(self, timeout: float) -> None:
        """After a last round."""
        self.is_closed = True
        self._wanted.set()
        self._thread.join(timeout)

    def _serve(self) -> None:
        self._context.enter_thread()
        is_last, is_unfinished = False, False
        while not is_last:
            if not self._wanted.wait(_IDLE_SECONDS) and not is_unfinished:
                self._context.release()
                self._wanted.wait()
            self._wanted.clear()
            is_last, next_round = self.is_closed, time.monotonic() + self._spacing
            try:
                is_unfinished = bool(self._context.call(self._work))
            except BaseException:  # Perhaps from the project's task class, before any work.
                is_unfinished = True
                logger.exception("The thread %s failed, and goes on.", self._thread.name)
            if not self.is_closed:
                time.sleep(max(next_round - time.monotonic(), 0))
        self._context.release()
