"""Spaces one flush's requests for a rate limit. Redis carries the limit from flush to flush."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class Pacer:
    def __init__(self, spacing: float, hold: float) -> None:
        """The first request waits `hold` seconds."""
        self._spacing = spacing
        self._next_start = self._next_write = time.monotonic() + hold
        self._start_lock, self._write_lock = threading.Lock(), threading.Lock()

    @property
    def hold(self) -> float:
        """Seconds until another request may go."""
        return max(max(self._next_start, self._next_write) - time.monotonic(), 0)

    def wait_to_start(self) -> None:
        with self._start_lock:
            wait = self.hold
            self._next_start = time.monotonic() + wait + self._spacing
        time.sleep(wait)

    @contextmanager
    def writing(self, deadline: float) -> Iterator[None]:
        """Around a request's first bytes. Unequal times to connect would bunch them."""
        with self._write_lock:
            if self._next_write > deadline:
                raise TimeoutError
            time.sleep(max(self._next_write - time.monotonic(), 0))
            try:
                yield
            finally:
                self._next_write = time.monotonic() + self._spacing
