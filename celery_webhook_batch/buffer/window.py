"""The window of an event log that Redis holds for an app, and the exchanges that move it."""

import os
from collections import defaultdict
from collections.abc import Sequence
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


class DeliveryResult(NamedTuple):
    app_id: str
    row: DeliveryRef
    #: delivered or set_aside.
    state: str


class EndpointCondition(NamedTuple):
    """What Redis knows of how an app is doing."""

    app_id: str
    #: Why its last attempt failed, if that batch still waits.
    error: str | None = None
    pause: str | None = None
    #: Whether a flush has found that the endpoint's row holds it back.
    is_parked: bool = False
    #: Redis holds no event that waits.
    is_empty: bool = False
    #: Those that the log may not know yet.
    results: Sequence[DeliveryResult] = ()


class OpenWindow(NamedTuple):
    """A window that its holder may fill."""

    app_id: str
    token: str
    rows: set[DeliveryRef]
    #: How many of those have met a fate that the log may not know yet.
    unrecorded: int
    bytes: int
    #: Whether the app's last attempt succeeded.
    is_draining: bool
    #: Whether the endpoint refuses its wave, and Redis holds no later event to test it with.
    lacks_probe: bool


class DeliveryPage(NamedTuple):
    """Waiting rows, oldest first, as entries: as many as there was room for."""

    entries: list[bytes]
    has_more: bool


def _condition(app_id: str, reply: ScriptReply) -> EndpointCondition:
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
    """A method that takes many apps makes one round trip."""

    def __init__(self, store: ScriptRunner) -> None:
        self._store = store

    def notify_waiting(self, app_ids: Sequence[str], *, is_running: bool = False) -> list[Wakeup]:
        """Say that the log has rows for these apps; and, if so, that nobody has paused them."""
        arguments: dict[str, Argument] = {
            "delay_ms": ms(self._store.settings.delay),
            "is_running": is_running,
        }
        calls = [(app_id, self._store.call(app_id, **arguments)) for app_id in app_ids]
        return [
            Wakeup(app_id, ticket)
            for app_id, reply in self._run(_NOTIFY_WAITING, calls)
            if (ticket := reply.text("ticket"))
        ]

    def park(self, wakeup: Wakeup) -> None:
        self._store.run(_PARK, wakeup.app_id, ticket=wakeup.ticket or None)

    def has_pause_of_0_1(self, app_id: str) -> bool:
        """Return whether Redis alone knows that an operator has paused this stored endpoint.

        Only version 0.1 did that. The copies that 0.2 and 0.3 kept here have a second field.
        """
        command = ("HMGET", self._store.keys.one(app_id, b"state"), "paused", "mirrored")
        return bool(self._store.run_commands([command]) == [[b"operator", None]])

    def open(self, wakeups: Sequence[Wakeup]) -> list[OpenWindow]:
        """For those whose flush will go ahead."""
        token = os.urandom(8).hex()
        calls = [
            (app_id, self._store.call(app_id, token=token, ticket=ticket or None))
            for app_id, ticket in wakeups
        ]
        replies = {key: reply for key, reply in self._run(_OPEN, calls) if reply.tag == "open"}
        return [
            OpenWindow(
                app_id,
                token,
                set(map(DeliveryRef.parse, reply["rows"].decode().split())),
                reply.get("unrecorded", 0),
                reply["bytes"],
                "draining" in reply,
                "lacks_probe" in reply,
            )
            for app_id, reply in replies.items()
        ]

    def fill(self, pages: Sequence[tuple[OpenWindow, DeliveryPage]]) -> set[str]:
        """Returns the apps for which Redis has no memory to spare."""
        calls = []
        for (app_id, token, *_), page in pages:
            call = self._store.call(app_id, token=token, has_more=page.has_more)
            calls.append((app_id, (*call, SEPARATOR.join(page.entries))))
        return {app_id for app_id, reply in self._run(_FILL, calls) if reply.tag == "memory"}

    def conditions(self, app_ids: Sequence[str]) -> list[EndpointCondition]:
        calls = [(app_id, self._store.call(app_id)) for app_id in app_ids]
        return [_condition(*pair) for pair in self._run(_CONDITION, calls)]

    def forget(self, recorded: Sequence[DeliveryResult]) -> None:
        rows = defaultdict(list)
        for app_id, row, _ in recorded:
            rows[app_id].append(str(row))
        calls = [(key, self._store.call(key, rows=" ".join(its))) for key, its in rows.items()]
        self._run(_FORGET, calls)

    def _run(
        self, lua: Script, calls: Sequence[tuple[str, Command]]
    ) -> list[tuple[str, ScriptReply]]:
        return self._store.run_each(lua, calls, doing="reach the window of")
