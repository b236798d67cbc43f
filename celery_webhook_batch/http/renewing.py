"""A cache whose values are fetched by one thread at a time, and renewed before they expire."""

import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Generic, TypeVar

from .streams import remaining

T = TypeVar("T")
_MOST_VALUES = 10_000


@dataclass(repr=False)
class _Slot(Generic[T]):
    lock: threading.Lock = field(default_factory=threading.Lock)
    value: T | None = None
    #: Both are values of `time.monotonic()`.
    renew_at: float = 0
    expires_at: float = 0


class RenewingCache(Generic[T]):
    """Keeps values that take a request to get, such as temporary credentials."""

    def __init__(self, margin: float = 0, outlasts: tuple[type[Exception], ...] = ()) -> None:
        """Renew a value `margin` seconds before it expires, or after half of a shorter life.

        If a renewal raises one of the errors in `outlasts`, the old value is used until it expires.
        """
        self._margin, self._outlasts, self._lock = margin, outlasts, threading.Lock()
        self._slots: Callable[[Hashable], _Slot[T]] = lru_cache(_MOST_VALUES)(lambda _: _Slot())

    def get(self, key: Hashable, fetch: Callable[[], tuple[T, float]], deadline: float) -> T:
        """Return the key's value. `fetch` returns a new one, with its lifetime in seconds.

        Raises `TimeoutError` if another thread is still fetching at the deadline.
        """
        slot = self._slot(key)
        if not slot.lock.acquire(timeout=remaining(deadline)):
            raise TimeoutError
        try:
            if slot.value is not None and time.monotonic() < slot.renew_at:
                return slot.value
            now = time.monotonic()
            try:
                value, lifetime = fetch()
            except self._outlasts:
                if slot.value is None or time.monotonic() >= slot.expires_at:
                    raise
                slot.renew_at = min(time.monotonic() + self._margin / 10, slot.expires_at)
                return slot.value
            slot.value, slot.expires_at = value, now + lifetime
            slot.renew_at = slot.expires_at - min(self._margin, lifetime / 2)
            return value
        finally:
            slot.lock.release()

    def forget(self, key: Hashable) -> None:
        slot = self._slot(key)
        slot.renew_at = slot.expires_at = 0

    def _slot(self, key: Hashable) -> _Slot[T]:
        with self._lock:
            return self._slots(key)
