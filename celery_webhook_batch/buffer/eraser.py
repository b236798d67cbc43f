"""Removes single events from all that Redis holds for an app, in steps that are each short."""

import hashlib
import re
from collections.abc import Collection, Mapping

from redis import RedisError

from ..errors import BufferUnavailable, WrongState
from .records import Wakeup
from .store import Argument, Store, script

_ERASE, _MARK = script("erase"), script("mark_erasure")
#: Each step is given them all, and must read them.
_DIGESTS_AT_ONCE = 2000
#: The waiting ones go first, so that no new wave has any. A wave's go back to the list, and a flush
#: can move events from one part to another meanwhile.
_PARTS = ("doubt", "waiting", "dead", "wave", "waiting", "dead", "wave", "waiting", "end")


def digest_of(event: str) -> str:
    """Of its JSON, as Lua makes it."""
    return hashlib.sha1(event.encode(), usedforsecurity=False).hexdigest()


def _mark_of(digests: Collection[str]) -> str:
    return digest_of(" ".join(sorted(digests)))


class Eraser:
    def __init__(self, store: Store) -> None:
        self._store = store

    def apps_with_attempts(self) -> set[str]:
        """Return the apps that have a log of attempts. No index has them, so this scans Redis."""
        prefix = self._store.keys.of_shards(b"")[0].removesuffix(b"{0}:")
        pattern = re.sub(rb"[\\*?\[\]]", rb"\\\g<0>", prefix) + b"{*}:log:*"
        log_key = re.compile(re.escape(prefix) + rb"\{\d+\}:log:(.+)", re.DOTALL)
        try:
            servers = self._store.link.servers()
            keys = [key for server in servers for key in server.scan_iter(pattern, count=1000)]
        except RedisError as error:
            raise BufferUnavailable(f"Redis is unavailable: {error}") from None
        return {found[1].decode() for found in map(log_key.fullmatch, keys) if found}

    def mark(self, digests: Mapping[str, Collection[str]]) -> None:
        """Flag each app's waves until `erase` has been called with its digests."""
        calls = [self._store.call(app_id, mark=_mark_of(digests[app_id])) for app_id in digests]
        self._store.run_all(_MARK, calls, replicated=True)

    def erase(
        self,
        app_id: str,
        event_ids: Collection[str],
        digests: Collection[str],
        webhook_ids: set[str],
    ) -> Wakeup | None:
        """Remove these events, and the answers to these batches, which those of the events join.

        Raises `WrongState` if one is in a request that is in flight. Then call it again.
        """
        ticket, listed = None, list(digests)
        for start in range(0, len(listed) or 1, _DIGESTS_AT_ONCE):
            is_the_last = start + _DIGESTS_AT_ONCE >= len(listed)
            for part in _PARTS:
                arguments: dict[str, Argument] = {
                    "part": part,
                    "event_ids": list(event_ids),
                    "digests": listed[start : start + _DIGESTS_AT_ONCE],
                    "mark": _mark_of(digests) if is_the_last and part == "end" else None,
                }
                ticket = self._erase_part(app_id, arguments, webhook_ids) or ticket
        return Wakeup(app_id, ticket) if ticket else None

    def _erase_part(
        self, app_id: str, arguments: dict[str, Argument], webhook_ids: set[str]
    ) -> str | None:
        is_the_end = arguments["part"] == "end"
        while True:
            call = self._store.call(app_id, **arguments, webhook_ids=[*webhook_ids] * is_the_end)
            [reply] = self._store.run_all(_ERASE, [call], replicated=is_the_end)
            webhook_ids.update(one.decode() for one in reply.get("webhook_ids", ()))
            if reply.tag == "in_flight":
                raise WrongState(f"App {app_id!r} is sending one of these events just now.")
            if reply.tag == "done":
                return reply.text("ticket")
            arguments["position"] = reply["position"]
