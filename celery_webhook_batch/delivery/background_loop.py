"""A background thread that calls one function on request, and merges requests that pile up."""

import logging
import threading
import time
from collections.abc import Callable

from .protocols import UserCodeContext

logger = logging.getLogger(__name__)

_IDLE_SECONDS = 1


class BackgroundLoop:
    """Calls a function on a background thread whenever `request` is called.

    Several requests that arrive before the function starts lead to only one call.
    """

    def __init__(
        self, name: str, context: UserCodeContext, work: Callable[[], object], spacing: float = 0
    ) -> None:
        """Start the thread, whose calls of `work` begin at least `spacing` seconds apart.

        `work` returns a true value if it left something unfinished. It is then called again after
        about a second, even without a request.
        """
        self._context, self._work, self.spacing = context, work, spacing
        self._requested, self._closed = threading.Event(), threading.Event()
        self._thread = threading.Thread(
            target=self._serve, name=f"webhook-batch-{name}", daemon=True
        )
        self._thread.start()

    @property
    def is_closed(self) -> bool:
        return self._closed.is_set()

    def request(self) -> None:
        """Ask the background thread to run its work soon, and return at once."""
        if not self._requested.is_set():
            self._requested.set()

    def close(self, timeout: float) -> None:
        """Have the thread run its work one last time, and wait up to `timeout` for it to end."""
        self._closed.set()
        self._requested.set()
        self._thread.join(timeout)

    def _serve(self) -> None:
        self._context.enter_thread()
        is_last, is_unfinished = False, False
        while not is_last:
            if not self._requested.wait(_IDLE_SECONDS) and not is_unfinished:
                self._context.release()
                self._requested.wait()
            self._requested.clear()
            is_last, started = self.is_closed, time.monotonic()
            try:
                is_unfinished = bool(self._context.call(self._work))
            except BaseException:
                # The application's task class may have raised before the work even began.
                is_unfinished = True
                logger.exception(
                    "The thread %s hit an error, and keeps running.", self._thread.name
                )
            self._closed.wait(max(started + self.spacing - time.monotonic(), 0))
        self._context.release()
