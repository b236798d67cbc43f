"""Shares out the memory for reports of attempts that have yet to be dealt with."""

import threading
from collections import Counter

#: What a report takes besides its batch.
_OVERHEAD = 1024
#: An app may always have this much waiting, so that a quiet one is never held back.
_LEAST_SHARE = 64 * 1024


class MemoryBudget:
    """An app's share is an eighth of what is free. However many fill theirs, room is left."""

    def __init__(self, most_bytes: int) -> None:
        self._free = most_bytes
        self._by_app = Counter[str]()
        self._lock = threading.Lock()

    @property
    def is_full(self) -> bool:
        return self._free <= 0

    def is_spent(self, app_id: str) -> bool:
        return self._by_app.get(app_id, 0) > max(self._free // 8, _LEAST_SHARE)

    def take(self, app_id: str, size: int) -> None:
        self._change(app_id, size + _OVERHEAD)

    def give_back(self, app_id: str, size: int) -> None:
        self._change(app_id, -size - _OVERHEAD)

    def _change(self, app_id: str, size: int) -> None:
        with self._lock:
            self._free -= size
            self._by_app[app_id] += size
            if not self._by_app[app_id]:
                del self._by_app[app_id]
