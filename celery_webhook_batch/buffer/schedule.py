"""What recovery does in Redis: find the apps whose flush is overdue, and announce it again."""

from collections.abc import Iterator

from .store import Store, ms, pack, script

_SCHEDULE, _CLEAR_LOCK = script("schedule"), script("clear_flush_lock")
_DUE, _FORGET_SEEN, _HEARTBEAT = script("due"), script("forget_seen"), script("heartbeat")
_DUE_PAGE = 100


class Schedule:
    def __init__(self, store: Store) -> None:
        self._store = store

    def announce(self, app_id: str) -> str | None:
        """A ticket, for one caller only, if the app has work that no flush is going to do."""
        return self._store.run(_SCHEDULE, app_id).text("ticket")

    def clear_lock(self, app_id: str, after: float = 0) -> None:
        """Release the debounce lock, now or within `after` seconds."""
        self._store.run(_CLEAR_LOCK, app_id, linger_ms=ms(after))

    def due_apps(self) -> Iterator[str]:
        """Call `announce` on each as it comes, which takes it off the list."""
        return self._due(b"index")

    def forget_expired_keys(self) -> None:
        for app_id in self._due(b"seen-index"):
            self._store.run(_FORGET_SEEN, app_id)

    def recovery_age(self, *, runs_now: bool = False) -> float | None:
        """Seconds since recovery last ran."""
        call = pack([self._store.keys.heartbeat], {"runs_now": runs_now})
        return self._store.run_all(_HEARTBEAT, [call])[0].seconds("age_ms")

    def _due(self, kind: bytes) -> Iterator[str]:
        indexes = self._store.keys.of_shards(kind)
        listed: set[bytes] = set()
        while indexes:
            calls = [pack([index], {"most": _DUE_PAGE}) for index in indexes]
            unfinished = []
            for index, page in zip(indexes, self._store.run_all(_DUE, calls), strict=True):
                fresh = [app_id for app_id in page["app_ids"] if app_id not in listed]
                listed.update(fresh)
                yield from (app_id.decode() for app_id in fresh)
                if fresh and len(page["app_ids"]) == _DUE_PAGE:
                    unfinished.append(index)
            indexes = unfinished
