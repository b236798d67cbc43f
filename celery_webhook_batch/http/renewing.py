"""A cache whose values are fetched by one thread at a time, and renewed before they expire."""

import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Generic, TypeVar

from .locking import when_free
from .streams import remaining

T = TypeVar("T")
_MOST_VALUES = 10_000


@dataclass(repr=False)
class _Slot(Generic[T]):
    lock: threading.Lock = field(default_factory=threading.Lock)
    value: T = field(init=False)
    #: Both are values of `time.monotonic()`, or 0 while the slot has no value to use.
    renew_at: float = 0
    expires_at: float = 0


class RenewingCache(Generic[T]):
    """Caches values that expire and are fetched over the network, such as temporary credentials."""

    def __init__(self, margin: float = 0, outlasts: tuple[type[Exception], ...] = ()) -> None:
        """Create a cache that renews each value `margin` seconds before the value expires.

        A value whose lifetime is less than twice `margin` is renewed halfway through its lifetime.
        If a renewal raises one of the errors in `outlasts`, the old value is used until it expires.
        """
        self._margin, self._outlasts, self._lock = margin, outlasts, threading.Lock()
        self._slots: Callable[[Hashable], _Slot[T]] = lru_cache(_MOST_VALUES)(lambda _: _Slot())

    def get(
        self,
        key: Hashable,
        fetch: Callable[[], tuple[T, float]],
        deadline: float,
        refused: T | None = None,
    ) -> T:
        """Return the key's value. `fetch` returns a new one, with its lifetime in seconds.

        `refused` is a value that a server has just rejected. It is replaced, unless another thread
        has already done that. Raises `TimeoutError` if another thread is still fetching at the
        deadline.
        """
        slot = self._slot(key)
        if not slot.lock.acquire(timeout=remaining(deadline)):
            raise TimeoutError
        try:
            if refused and slot.expires_at and slot.value == refused:
                slot.renew_at = slot.expires_at = 0
            if (now := time.monotonic()) < slot.renew_at:
                return slot.value
            try:
                value, lifetime = fetch()
            except self._outlasts:
                if time.monotonic() >= slot.expires_at:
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
        with when_free(self._lock):
            return self._slots(key)
