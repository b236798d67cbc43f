"""The window of an event log that Redis holds for an app, and the exchanges that move it."""

import os
import time
from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from ..base.encoding import SEPARATOR
from ..errors import BufferFull, WrongState
from .records import Wakeup
from .store import Argument, Store, ms, script

_POKE, _BEGIN, _FINISH = script("poke"), script("begin_feed"), script("finish_feed")
_ERASE = script("erase")


class Exchange(NamedTuple):
    app_id: str
    token: str
    #: Each is delivered or set_aside, and the rows that this became of.
    settled: list[tuple[str, list[str]]]
    #: The rows that are still in the window; `None` if the log has none to add.
    rows: set[str] | None
    bytes: int
    #: Whether the app's last attempt succeeded.
    is_draining: bool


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

    def begin(self, app_id: str, *, refill: bool) -> Exchange | None:
        """`None` if there is nothing to tell the log, and nothing to ask it for."""
        token = os.urandom(8).hex()
        reply = self._store.run(_BEGIN, app_id, token=token, refill=refill)
        if reply.tag == "nothing":
            return None
        settled = [
            (outcome, rows)
            for outcome, *rows in (line.decode().split() for line in reply["settled"])
        ]
        rows = None
        if "rows" in reply:
            rows = {row.decode() for row in reply["rows"]}.difference(
                *(done for _, done in settled)
            )
        is_draining = "pace" in reply and "failures" not in reply
        return Exchange(app_id, token, settled, rows, reply.get("bytes", 0), is_draining)

    def finish(
        self,
        exchange: Exchange,
        entries: Sequence[bytes],
        left: Literal["more", "new", "none"] | None,
    ) -> None:
        call = self._store.call(
            exchange.app_id, token=exchange.token, recorded=len(exchange.settled), left=left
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
