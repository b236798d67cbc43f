"""The window of an event log that Redis holds for an app, and the exchanges that move it."""

import os
import time
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ..base.encoding import SEPARATOR
from ..base.entries import Row
from ..errors import BufferFull, WrongState
from .records import Wakeup
from .store import Argument, Reply, Store, ms, script

_POKE, _BEGIN, _FINISH = script("poke"), script("begin_feed"), script("finish_feed")
_ERASE = script("erase")


class Fate(NamedTuple):
    app_id: str
    row: Row
    #: delivered or set_aside.
    state: str


class Condition(NamedTuple):
    """What Redis knows of how an app is doing."""

    app_id: str
    #: Why its last attempt failed, if that batch still waits.
    error: str | None = None
    pause: str | None = None
    #: Whether that pause is only a copy of the hub's.
    is_mirrored: bool = False
    #: Redis holds no event that waits.
    is_empty: bool = False


class Exchange(NamedTuple):
    condition: Condition
    token: str
    #: False if there is nothing to tell the log and nothing to ask it for, and so none to finish.
    is_open: bool
    fates: list[Fate]
    #: How many lines of the list `settled` those are.
    lines: int
    #: The rows that are still in the window; `None` if the log has none to add.
    rows: set[Row] | None
    bytes: int
    #: Whether the app's last attempt succeeded.
    is_draining: bool


def _condition(app_id: str, reply: Reply) -> Condition:
    return Condition(
        app_id,
        reply.text("error"),
        reply.text("paused"),
        "mirrored" in reply,
        "empty" in reply,
    )


class Window:
    def __init__(self, store: Store) -> None:
        self._store = store

    def poke(self, app_ids: Sequence[str], *, is_running: bool = False) -> list[Wakeup]:
        """Say that the log has rows for these apps; and, if so, that nobody has paused them."""
        arguments: dict[str, Argument] = {
            "delay_ms": ms(self._store.settings.delay),
            "is_running": is_running,
        }
        calls = [self._store.call(app_id, **arguments) for app_id in app_ids]
        pairs = zip(app_ids, self._store.run_all(_POKE, calls), strict=True)
        return [
            Wakeup(app_id, ticket) for app_id, reply in pairs if (ticket := reply.text("ticket"))
        ]

    def conditions(self, app_ids: Sequence[str]) -> list[Condition]:
        replies = self._store.run_all(_BEGIN, list(map(self._store.call, app_ids)))
        return list(map(_condition, app_ids, replies))

    def begin(self, app_id: str, *, refill: bool) -> Exchange:
        token = os.urandom(8).hex()
        reply = self._store.run(_BEGIN, app_id, token=token, refill=refill)
        lines = [line.decode().split() for line in reply["settled"]]
        fates = [Fate(app_id, Row.parse(name), state) for state, *names in lines for name in names]
        rows = None
        if "rows" in reply:
            rows = {Row.parse(name.decode()) for name in reply["rows"]} - {one.row for one in fates}
        return Exchange(
            _condition(app_id, reply),
            token,
            is_open=reply.tag == "begun",
            fates=fates,
            lines=len(lines),
            rows=rows,
            bytes=reply.get("bytes", 0),
            is_draining="pace" in reply and "error" not in reply,
        )

    def finish(
        self, exchange: Exchange, entries: Sequence[bytes] = (), has_more: bool | None = None
    ) -> None:
        """`has_more` is `None` unless the log was read."""
        call = self._store.call(
            exchange.condition.app_id,
            token=exchange.token,
            recorded=exchange.lines,
            has_more=has_more,
        )
        if self._store.run_all(_FINISH, [(*call, SEPARATOR.join(entries))])[0].tag == "memory":
            raise BufferFull("Redis is too full to take more from the event log.")

    def erase(
        self, app_id: str, event_ids: Collection[str], webhook_ids: Collection[str], patience: float
    ) -> Wakeup | None:
        """Remove these events and the answers to these batches, after a request in flight."""
        deadline, ticket = time.monotonic() + patience, None
        # Twice, since a flush can move events from one part to another meanwhile.
        for part in ("wave", "waiting", "dead") * 2:
            arguments: dict[str, Argument] = {
                "event_ids": list(event_ids),
                "webhook_ids": list(webhook_ids),
            }
            while (reply := self._store.run(_ERASE, app_id, part=part, **arguments)).tag != "done":
                arguments["position"] = reply.get("position")
                if reply.tag == "in_flight":
                    if time.monotonic() >= deadline:
                        raise WrongState(f"App {app_id!r} is sending one of these events just now.")
                    time.sleep(0.05)
            ticket = reply.text("ticket") or ticket
        return Wakeup(app_id, ticket) if ticket else None
