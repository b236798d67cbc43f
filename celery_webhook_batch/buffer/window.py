"""Manages each stored endpoint's window: the waiting deliveries that are copied into Redis.

A stored endpoint's deliveries wait in the event log, in the database. A flush copies the oldest of
them into Redis and sends them from there. Redis then keeps each delivery's result until that has
been written back to the database.
"""

import os
from collections import defaultdict
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

from ..base.encoding import SEPARATOR
from ..base.entries import DeliveryRef
from ..connection import Command, Script
from .records import Wakeup
from .scripts import Argument, ScriptReply, ScriptRunner, ms, script

_NOTIFY_WAITING, _OPEN, _FILL = (
    script("notify_waiting"),
    script("open_window"),
    script("fill_window"),
)
_CONDITION, _FORGET, _PARK = script("condition"), script("forget_results"), script("park")
_HELD, _WIDEN_MARGIN = script("held_deliveries"), script("widen_expiry_margin")


class DeliveryResult(NamedTuple):
    """The result of one delivery, which Redis holds until it is written back to the database."""

    app_id: str
    row: DeliveryRef
    #: "delivered" or "set_aside". The hub also says "outdated", "expired" or "dismissed".
    state: str


class EndpointCondition(NamedTuple):
    """The state that Redis holds for an endpoint that is defined in the database.

    It includes the last error, any pause, and the results of finished deliveries.
    """

    app_id: str
    #: Why the last attempt failed, if that batch is still waiting.
    error: str | None = None
    #: Why Redis has the endpoint paused, such as "gone".
    pause: str | None = None
    #: Whether a flush found the endpoint paused or otherwise held back in the database.
    is_parked: bool = False
    #: Whether Redis holds no event to send to the endpoint.
    is_empty: bool = False
    #: The delivery results that may not have been written back to the database yet.
    results: Sequence[DeliveryResult] = ()


class OpenWindow(NamedTuple):
    """The deliveries of one endpoint that have already been copied from the database into Redis.

    `Window.open` returns this. `Window.fill` needs its `token` in order to copy more deliveries.
    """

    app_id: str
    token: str
    #: The deliveries that Redis already has, which must not be copied again.
    rows: set[DeliveryRef]
    #: How many of `rows` already have a result, which may not have been written back yet.
    unrecorded: int
    bytes: int
    #: Whether the endpoint's last attempt succeeded.
    is_draining: bool
    #: Whether the endpoint is refusing events, and Redis has no later event to send as a probe.
    lacks_probe: bool
    #: Events that expire within so many seconds are dropped, since they would not be sent in time.
    expiry_margin: float = 0


class DeliveryPage(NamedTuple):
    """A page of waiting deliveries, oldest first, to copy from the database into Redis.

    `has_more` says whether the database may have further waiting deliveries that did not fit in the
    page.
    """

    entries: list[bytes]
    has_more: bool
    #: Whether the read has dropped stale deliveries, so that the next read will get further.
    has_dropped: bool = False


def _parse_condition(app_id: str, reply: ScriptReply) -> EndpointCondition:
    lines = (line.decode().split() for line in reply["settled"])
    return EndpointCondition(
        app_id,
        reply.text("error"),
        reply.text("paused"),
        "parked" in reply,
        "empty" in reply,
        [
            DeliveryResult(app_id, DeliveryRef.parse(name), state)
            for state, *names in lines
            for name in names
        ],
    )


class Window:
    """Copies stored endpoints' waiting deliveries into Redis, and reads their results back.

    A method that takes many endpoints makes one round trip for all of them.
    """

    def __init__(self, scripts: ScriptRunner) -> None:
        self._scripts = scripts

    def notify_waiting(
        self, app_ids: Sequence[str], *, is_running: bool = False, is_early: bool = False
    ) -> list[Wakeup]:
        """Note in Redis that these endpoints have deliveries waiting in the database.

        Return the flushes that this schedules. The caller must pass them on to the workers.

        Pass `is_early` if the transaction that adds the deliveries has not committed yet. Each
        flush then waits for as long as the setting `delay` says, so that the commit can finish
        first.

        If an earlier flush found an endpoint paused, Redis normally schedules no more flushes for
        it. Pass `is_running` to schedule them again. Do so only if the database has just shown that
        the endpoints are not paused.
        """
        arguments: dict[str, Argument] = {
            "delay_ms": ms(self._scripts.settings.delay),
            "is_running": is_running,
            "is_early": is_early,
        }
        calls = [(app_id, self._scripts.call(app_id, **arguments)) for app_id in app_ids]
        return [
            Wakeup(app_id, ticket)
            for app_id, reply in self._run(_NOTIFY_WAITING, calls)
            if (ticket := reply.text("ticket"))
        ]

    def park(self, wakeup: Wakeup) -> None:
        """Stop scheduling flushes for an endpoint, because it is paused in the database.

        `wakeup` identifies the flush that found the endpoint paused. Nothing changes if that is no
        longer the endpoint's scheduled flush.
        """
        self._scripts.run(_PARK, wakeup.app_id, ticket=wakeup.ticket or None)

    def held_event_ids(self, app_id: str, *, keeps_filling: bool = False) -> set[str]:
        """Return the ids of the endpoint's events that have been copied from the database to Redis.

        A worker may be copying more events at this moment. That copy is cancelled, unless
        `keeps_filling` is set.
        """
        reply = self._scripts.run(_HELD, app_id, keeps_filling=keeps_filling)
        names = (reply.text("rows") or "").split()
        return {DeliveryRef.parse(name).event_id for name in names}

    def widen_expiry_margin(self, app_id: str) -> None:
        """Double the endpoint's expiry margin, so that flushes drop expiring events earlier.

        A flush drops the events that will expire within the margin, as well as those that have
        expired.
        """
        self._scripts.run(_WIDEN_MARGIN, app_id)

    def has_pause_of_0_1(self, app_id: str) -> bool:
        """Return whether Redis still holds a pause that an operator set under version 0.1.

        Version 0.1 recorded such a pause only in Redis. Versions 0.2 and 0.3 recorded it in the
        database, and kept a copy in Redis. A copy has the extra field `mirrored`, and does not
        count.
        """
        command = ("HMGET", self._scripts.keys.of_kind(app_id, b"state"), "paused", "mirrored")
        return bool(self._scripts.run_commands([command]) == [[b"operator", None]])

    def open(self, wakeups: Sequence[Wakeup]) -> list[OpenWindow]:
        """Begin to fill the endpoints' windows, and return the current contents of each window.

        A window is the part of an endpoint's waiting deliveries that has been copied from the
        database into Redis. An endpoint is left out of the result if it is paused in Redis, or if
        its `Wakeup` no longer matches the scheduled flush.
        """
        token = os.urandom(8).hex()
        calls = [
            (app_id, self._scripts.call(app_id, token=token, ticket=ticket or None))
            for app_id, ticket in wakeups
        ]
        replies = {
            app_id: reply for app_id, reply in self._run(_OPEN, calls) if reply.tag == "open"
        }
        return [
            OpenWindow(
                app_id,
                token,
                set(map(DeliveryRef.parse, reply["rows"].decode().split())),
                reply.get("unrecorded", 0),
                reply["bytes"],
                "draining" in reply,
                "lacks_probe" in reply,
                reply.seconds("expiry_margin") or 0,
            )
            for app_id, reply in replies.items()
        ]

    def fill(self, pages: Sequence[tuple[OpenWindow, DeliveryPage]]) -> set[str]:
        """Copy each page of deliveries, read from the database, into Redis for its endpoint.

        Return the app ids whose pages were not copied because Redis is short of memory.
        """
        calls = []
        for (app_id, token, *_), page in pages:
            call = self._scripts.call(
                app_id, token=token, has_more=page.has_more, has_dropped=page.has_dropped
            )
            calls.append((app_id, (*call, SEPARATOR.join(page.entries))))
        return {app_id for app_id, reply in self._run(_FILL, calls) if reply.tag == "memory"}

    def conditions(self, app_ids: Sequence[str]) -> list[EndpointCondition]:
        """Return each endpoint's state in Redis.

        The state includes the results of finished deliveries, which the caller can save to the
        database.
        """
        calls = [(app_id, self._scripts.call(app_id)) for app_id in app_ids]
        return [_parse_condition(*pair) for pair in self._run(_CONDITION, calls)]

    def with_results(self, app_ids: Sequence[str]) -> list[str]:
        """Return those of the app ids that have delivery results in Redis, waiting to be saved."""
        keys = (self._scripts.keys.of_kind(app_id, b"settled") for app_id in app_ids)
        found = self._scripts.run_commands([("EXISTS", key) for key in keys])
        return list(compress(app_ids, found))

    def forget(self, recorded: Sequence[DeliveryResult]) -> None:
        """Delete delivery results from Redis, once they have been written back to the database."""
        refs_by_app = defaultdict(list)
        for app_id, ref, _ in recorded:
            refs_by_app[app_id].append(str(ref))
        calls = [
            (app_id, self._scripts.call(app_id, rows=" ".join(refs)))
            for app_id, refs in refs_by_app.items()
        ]
        self._run(_FORGET, calls)

    def _run(
        self, lua_script: Script, calls: Sequence[tuple[str, Command]]
    ) -> list[tuple[str, ScriptReply]]:
        return self._scripts.run_each(lua_script, calls, action="read or update the Redis state of")
