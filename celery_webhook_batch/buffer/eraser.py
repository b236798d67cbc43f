"""Removes single events from all that Redis holds for an app, in steps that are each short."""

import hashlib
import re
from collections.abc import Callable, Collection, Mapping
from functools import partial

from redis import RedisError

from ..base.paging import pages
from ..errors import BufferUnavailable, WrongState
from .prepared import PreparedEvents
from .records import Wakeup
from .scripts import Argument, ScriptRunner, script

_ERASE, _MARK, _MOVES = script("erase"), script("mark_erasure"), script("moves")
#: Each step is given them all, and must read them.
_DIGESTS_AT_ONCE = 2000
#: A sweep that erases something has moved events itself, so an erasure usually takes two.
_MOST_SWEEPS = 4


def digest_of(event: str) -> str:
    """Of its JSON, as Lua makes it."""
    return hashlib.sha1(event.encode(), usedforsecurity=False).hexdigest()


def _mark_of(digests: Collection[str]) -> str:
    return digest_of(" ".join(sorted(digests)))


class Eraser:
    def __init__(self, store: ScriptRunner) -> None:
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

        Raises `WrongState` if one is in a request that is in flight, or if flushes keep moving the
        app's events. Then call it again.
        """

        def scan(some_digests: list[str]) -> None:
            erase_part = partial(
                self._erase_part, app_id, webhook_ids, event_ids=[*event_ids], digests=some_digests
            )
            # In the order in which events move, so that one which moves ahead is still met.
            for name in PreparedEvents(self._store).names(app_id):
                erase_part(part="prepared", name=name.decode())
            for part in ("waiting", "dead", "wave"):
                erase_part(part=part)

        digest_pages = list(pages(digests, _DIGESTS_AT_ONCE))
        if event_ids and not digest_pages:
            digest_pages = [[]]
        for page in digest_pages:
            if not self.repeat_while_events_move(app_id, partial(scan, page)):
                raise WrongState(f"The events of app {app_id!r} are being moved just now.")
        call = self._store.call(
            app_id,
            part="end",
            event_ids=[],
            digests=[],
            mark=_mark_of(digests),
            webhook_ids=list(webhook_ids),
        )
        ticket = self._store.run_all(_ERASE, [call], replicated=True)[0].text("ticket")
        return Wakeup(app_id, ticket) if ticket else None

    def repeat_while_events_move(self, app_id: str, scan: Callable[[], None]) -> bool:
        """Call `scan` until no event has gone back to a list meanwhile, or shifted within a list.

        A sweep over an app's events takes many steps, so such an event could get behind it.
        Return False if events were still moving after a few sweeps.
        """
        moves = self._store.run(_MOVES, app_id)
        for _ in range(_MOST_SWEEPS):
            scan()
            before, moves = moves, self._store.run(_MOVES, app_id)
            if moves == before:
                return True
        return False

    def _erase_part(self, app_id: str, webhook_ids: set[str], **arguments: Argument) -> None:
        while True:
            reply = self._store.run(_ERASE, app_id, **arguments)
            webhook_ids.update(webhook_id.decode() for webhook_id in reply.get("webhook_ids", ()))
            if reply.tag == "in_flight":
                raise WrongState(f"App {app_id!r} is sending one of these events just now.")
            if reply.tag == "done":
                return
            arguments["position"] = reply["position"]
