"""A cache with a limit on its size, whose values each have a lifetime."""

import threading
import time
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

from .locking import when_free

T = TypeVar("T")


class ExpiringCache(Generic[T]):
    """A thread-safe cache of at most `size` values. Reading a value never extends its lifetime."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._lock = threading.Lock()
        #: Each value with the `time.monotonic()` at which it expires, oldest first.
        self._entries = OrderedDict[Hashable, tuple[T, float]]()

    def get(self, key: Hashable) -> T | None:
        value, expires = self._entries.get(key, (None, 0))
        return value if time.monotonic() < expires else None

    def put(self, key: Hashable, value: T, seconds: float) -> None:
        """Keep a value for `seconds`, and drop the oldest value if the cache is then too full."""
        with when_free(self._lock):
            self._entries[key] = value, time.monotonic() + seconds
            self._entries.move_to_end(key)
            if len(self._entries) > self._size:
                self._entries.popitem(last=False)

    def discard(self, key: Hashable) -> None:
        with when_free(self._lock):
            self._entries.pop(key, None)
