"""Spaces the requests of one flush to keep to the endpoint's rate limit.

Between flushes, Redis remembers when the next request is allowed.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class Pacer:
    """Keeps requests at least `spacing` seconds apart, across the threads of one flush."""

    def __init__(self, spacing: float, first_wait: float) -> None:
        """Allow the first request after `first_wait` seconds, and then one every `spacing`."""
        self._spacing = spacing
        self._next_start = self._next_write = time.monotonic() + first_wait
        self._start_lock, self._write_lock = threading.Lock(), threading.Lock()

    @property
    def seconds_to_wait(self) -> float:
        """The seconds until another request may be sent."""
        return max(max(self._next_start, self._next_write) - time.monotonic(), 0)

    def wait_to_start(self) -> None:
        """Reserve the next free start time for a request, and sleep until then."""
        with self._start_lock:
            wait = self.seconds_to_wait
            self._next_start = time.monotonic() + wait + self._spacing
        time.sleep(wait)

    @contextmanager
    def writing(self, deadline: float) -> Iterator[None]:
        """Wrap the write of a request's first bytes, and delay it to keep to the rate limit.

        Spacing the requests' starts is not enough, because unequal times to connect would bunch
        them again. Raises `TimeoutError` if the wait would pass `deadline`.
        """
        with self._write_lock:
            if self._next_write > deadline:
                raise TimeoutError
            time.sleep(max(self._next_write - time.monotonic(), 0))
            try:
                yield
            finally:
                self._next_write = time.monotonic() + self._spacing
