"""A free list that threads can share and a forked child does not inherit."""

import os
from collections import deque
from typing import Generic, TypeVar

T = TypeVar("T")


class FreeList(Generic[T]):
    """Holds up to `size` idle things. It takes no lock, so a fork cannot leave it locked."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._pid = os.getpid()
        self._idle: deque[T] = deque()

    def take(self) -> T | None:
        if self._pid != os.getpid():
            self._idle, self._pid = deque(), os.getpid()
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def offer(self, item: T) -> bool:
        """Keep `item` if there is room, and say whether there was."""
        if len(self._idle) >= self._size:
            return False
        self._idle.append(item)
        return True
