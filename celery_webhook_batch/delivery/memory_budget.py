"""Divides a memory limit among endpoints, for attempts that wait to be recorded or signalled."""

import threading
from collections import Counter

#: The bytes that are counted for each attempt in addition to its batch's events.
_OVERHEAD = 1024
#: An endpoint may always use this many bytes, so that a quiet one is never held back.
_LEAST_SHARE = 64 * 1024


class MemoryBudget:
    """Counts the bytes that each endpoint's queued items use, against a shared limit.

    An endpoint's share is an eighth of what is still free. So the shares shrink as memory fills,
    and some is left even when many endpoints use all of theirs.
    """

    def __init__(self, most_bytes: int) -> None:
        self._free = most_bytes
        self._by_app_id = Counter[str]()
        self._lock = threading.Lock()

    @property
    def is_full(self) -> bool:
        return self._free <= 0

    def is_over_share(self, app_id: str) -> bool:
        return self._by_app_id.get(app_id, 0) > max(self._free // 8, _LEAST_SHARE)

    def take(self, app_id: str, size: int) -> None:
        self._change(app_id, size + _OVERHEAD)

    def give_back(self, app_id: str, size: int) -> None:
        self._change(app_id, -size - _OVERHEAD)

    def _change(self, app_id: str, size: int) -> None:
        with self._lock:
            self._free -= size
            self._by_app_id[app_id] += size
            if not self._by_app_id[app_id]:
                del self._by_app_id[app_id]
