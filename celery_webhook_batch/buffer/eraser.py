"""Erases individual events from everything that Redis holds for an endpoint.

The work is done in many short steps, so that Redis is never blocked for long.
"""

import hashlib
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial

from redis import RedisError

from ..base.paging import pages
from ..errors import BufferUnavailable, WrongState
from .prepared import PreparedEvents
from .records import Wakeup
from .scripts import Argument, ScriptRunner, script

_ERASE, _MARK, _MOVES = script("erase"), script("mark_erasure"), script("moves")
#: The most digests that one scan looks for. Every step of the scan has to receive and parse them.
_DIGESTS_AT_ONCE = 2000
#: A scan that erases something moves events itself, so an erasure usually takes two scans.
_MAX_SCANS = 4


def digest_of(event: str) -> str:
    """Return the SHA-1 of an event's JSON, by which erase.lua recognises the event."""
    return hashlib.sha1(event.encode(), usedforsecurity=False).hexdigest()


def _mark_of(digests: Collection[str]) -> str:
    """Return the marker that shows in Redis that an erasure of these events has begun."""
    return digest_of(" ".join(sorted(digests)))


class Eraser:
    """Removes chosen events from an endpoint's data in Redis, wherever they are stored."""

    def __init__(self, scripts: ScriptRunner) -> None:
        self._scripts = scripts

    def apps_with_attempts(self) -> set[str]:
        """Return the app ids that have a log of attempts in Redis.

        No index lists them, so this scans all of Redis's keys.
        """
        prefix = self._scripts.keys.of_shards(b"")[0].removesuffix(b"{0}:")
        pattern = re.sub(rb"[\\*?\[\]]", rb"\\\g<0>", prefix) + b"{*}:log:*"
        log_key = re.compile(re.escape(prefix) + rb"\{\d+\}:log:(.+)", re.DOTALL)
        try:
            servers = self._scripts.link.servers()
            keys = [key for server in servers for key in server.scan_iter(pattern, count=1000)]
        except RedisError as error:
            raise BufferUnavailable(f"Redis is unavailable: {error}") from None
        return {match[1].decode() for match in map(log_key.fullmatch, keys) if match}

    def mark(self, digests: Mapping[str, Collection[str]]) -> None:
        """Note in Redis that the erasure of some events has begun.

        `digests` maps each app id to the SHA-1 digests of the events to erase. Before a flush sends
        anything to a marked endpoint, it checks the database for an unfinished erasure. Calling
        `erase` with the same digests removes the mark.
        """
        calls = [self._scripts.call(app_id, mark=_mark_of(digests[app_id])) for app_id in digests]
        self._scripts.run_all(_MARK, calls, replicated=True)

    def erase(
        self,
        app_id: str,
        event_ids: Collection[str],
        digests: Collection[str],
        webhook_ids: set[str],
    ) -> Wakeup | None:
        """Remove events from the endpoint's data in Redis.

        `event_ids` identifies events that came from `publish`. `digests` identifies other events,
        by the SHA-1 of their JSON.

        This method adds to `webhook_ids` the id of each batch that held an erased event. It then
        blanks the logged responses of all the batches in that set.

        Return a `Wakeup` if the caller must start a flush, and otherwise `None`. Raise `WrongState`
        if one of the events is in a request that is in flight, or if flushes keep moving the
        endpoint's events. The caller should then try again.
        """

        def scan(digest_page: list[str]) -> None:
            erase_part = partial(
                self._erase_part, app_id, webhook_ids, event_ids=[*event_ids], digests=digest_page
            )
            # Follow the order in which events move, so that an event that moves on is still found.
            for name in PreparedEvents(self._scripts).names(app_id):
                erase_part(part="prepared", name=name.decode())
            for part in ("waiting", "dead", "wave"):
                erase_part(part=part)

        digest_pages = list(pages(digests, _DIGESTS_AT_ONCE))
        if event_ids and not digest_pages:
            digest_pages = [[]]
        for page in digest_pages:
            if not self.repeat_while_events_move(app_id, partial(scan, page)):
                raise WrongState(
                    f"Flushes keep moving the events of endpoint {app_id!r}. Try again."
                )
        call = self._scripts.call(
            app_id,
            part="end",
            event_ids=[],
            digests=[],
            mark=_mark_of(digests),
            webhook_ids=list(webhook_ids),
        )
        ticket = self._scripts.run_all(_ERASE, [call], replicated=True)[0].text("ticket")
        return Wakeup(app_id, ticket) if ticket else None

    def forget_rate(self, app_id: str) -> None:
        """Delete the Redis key that says when the endpoint's rate limit allows the next request.

        Purging the endpoint does not delete that key.
        """
        self._scripts.run_commands([("DEL", self._scripts.keys.of_kind(app_id, b"rate"))])

    def drop_stale(self, app_id: str, event_ids: Collection[str], *, has_expired: bool) -> None:
        """Remove the given published events, which are outdated or expired, from Redis.

        `has_expired` says that the events are expired. Otherwise they are outdated, which means
        that newer events have replaced them.

        If an event is already in a batch, the batch is broken up so that the event can be removed.
        The batch stays whole, and keeps the event, in these cases:

        - Its request is in flight.
        - Its retry is not due yet.
        - The endpoint may have accepted it already, and the event is outdated rather than expired.

        The endpoint's failures are not reset, so its remaining events still wait for the backoff.
        """
        stale = "expired" if has_expired else "outdated"
        for part in ("wave", "waiting"):
            with suppress(WrongState):
                self._erase_part(
                    app_id, set(), part=part, event_ids=[*event_ids], digests=[], stale=stale
                )

    def repeat_while_events_move(self, app_id: str, scan: Callable[[], None]) -> bool:
        """Call `scan` repeatedly, until none of the endpoint's events has moved during a call.

        `scan` reads the endpoint's events in Redis, in many steps. Meanwhile a worker may put an
        event back on a Redis list, or shift its position in one, so that the scan misses it.

        Return True after an undisturbed scan, or False if events still moved after a few scans.
        """
        moves = self._scripts.run(_MOVES, app_id)
        for _ in range(_MAX_SCANS):
            scan()
            before, moves = moves, self._scripts.run(_MOVES, app_id)
            if moves == before:
                return True
        return False

    def _erase_part(self, app_id: str, webhook_ids: set[str], **arguments: Argument) -> None:
        """Run erase.lua repeatedly over one part of an endpoint's data, such as dead letters.

        Add the ids of the batches that held an erased event to `webhook_ids`.
        """
        while True:
            reply = self._scripts.run(_ERASE, app_id, **arguments)
            webhook_ids.update(webhook_id.decode() for webhook_id in reply.get("webhook_ids", ()))
            if reply.tag == "in_flight":
                raise WrongState(
                    f"One of these events is being sent to endpoint {app_id!r}. Try again."
                )
            if reply.tag == "done":
                return
            arguments["position"] = reply["position"]
