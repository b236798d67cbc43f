"""Reads the buffer for operators. No command's cost follows the size of a backlog."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timezone
from itertools import compress, count
from typing import Any

from ..base.encoding import SEPARATOR
from ..base.entries import without_headings
from ..base.outcome import Outcome
from ..connection import Command
from .records import UNRENDERED
from .scripts import ScriptReply, ScriptRunner, pack, script

_STATUS = script("status")
_PEEK = script("peek")
_COUNTERS = script("counters")
_PIPELINE = 200


@dataclass(frozen=True)
class AppStatus:
    app_id: str
    #: idle, scheduled, sending, waiting or paused.
    state: str
    #: All undelivered ones, the claimed batch included, dead letters not.
    events: int
    #: What counts against max_backlog_bytes, dead letters included.
    bytes: int
    oldest_age: float | None
    #: Failed attempts at the batch at the head.
    attempts: int
    last_error: str | None
    next_attempt_at: datetime | None
    #: How many batches were skipped.
    dead_letters: int
    #: operator, disabled, gone or exhausted.
    paused_reason: str | None
    webhook_id: str | None
    #: The events in the dead letters.
    dead_events: int = 0
    #: The start of the JSON of the one event that the endpoint refuses, if that blocks the app.
    refused_event: str | None = None
    #: Those of `dead_events` whose transaction may or may not have committed.
    in_doubt: int = 0
    #: Those of `events` that are still rows in the database; `None` if that cannot be read.
    in_outbox: int | None = 0
    #: Of an endpoint in the database.
    tenant: str | None = None
    host: str | None = None
    #: Why its format could not render an event that was set aside in the last week.
    render_error: str | None = None
    #: Whether its format fails for the batch at the head.
    is_unrendered: bool = False
    #: How many rows of the event log Redis knows of.
    rows_in_redis: int = field(default=0, repr=False)

    @property
    def failing(self) -> bool:
        return bool(self.last_error or self.dead_letters or self.paused_reason)


@dataclass(frozen=True)
class Attempt:
    time: datetime
    webhook_id: str
    events: int
    status: int | None
    error: str | None
    duration: float
    response: str
    delivered: bool


@dataclass(frozen=True)
class StoredEvent:
    #: batch, waiting, dead, in doubt or outbox.
    place: str
    #: Of its batch or dead letter.
    webhook_id: str | None
    json: str


def _time(milliseconds: int | bytes) -> datetime:
    return datetime.fromtimestamp(int(milliseconds) / 1000, timezone.utc)


def _status(app_id: str, reply: ScriptReply) -> AppStatus:
    reasons = [one for one in map(bytes.decode, reply["refusals"]) if one.startswith(UNRENDERED)]
    return AppStatus(
        app_id=app_id,
        state=reply.tag,
        events=reply["events"],
        bytes=reply["bytes"],
        oldest_age=reply.seconds("oldest_age_ms"),
        attempts=reply["failures"],
        last_error=reply.text("error"),
        next_attempt_at=_time(reply["next_attempt_ms"]) if "next_attempt_ms" in reply else None,
        dead_letters=reply["dead_letters"],
        paused_reason=reply.text("paused"),
        webhook_id=reply.text("id"),
        dead_events=reply["dead_events"],
        in_doubt=reply["in_doubt"],
        is_unrendered="unrendered" in reply,
        rows_in_redis=reply["rows"],
        render_error=min(reasons).removeprefix(UNRENDERED) if reasons else None,
        refused_event=without_headings(reply.get("culprit", b"")).decode(errors="ignore") or None,
    )


def unjoin(place: str, webhook_id: str | None, joined: bytes) -> Iterator[StoredEvent]:
    return (
        StoredEvent(place, webhook_id, event.decode())
        for event in without_headings(joined).split(SEPARATOR)
    )


class Inspection:
    def __init__(self, store: ScriptRunner) -> None:
        self._store = store

    def active_apps(self) -> list[str]:
        """The apps with work, a pause, dead letters or prepared events."""
        return self._apps_in(b"index", b"prepared-index")

    def apps_with_prepared_events(self) -> list[str]:
        return self._apps_in(b"prepared-index")

    def _apps_in(self, *kinds: bytes) -> list[str]:
        indexes = [index for kind in kinds for index in self._store.keys.of_shards(kind)]
        pages = self._store.run_commands([("ZRANGE", index, 0, -1) for index in indexes])
        return list(dict.fromkeys(app_id.decode() for page in pages for app_id in page))

    def parked_apps(self) -> list[str]:
        """The apps that recovery never looks at: the paused, and those with only dead letters."""
        indexes = self._store.keys.of_shards(b"index")
        pages = self._store.run_commands(
            [("ZRANGEBYSCORE", one, "+inf", "+inf") for one in indexes]
        )
        return [app_id.decode() for page in pages for app_id in page]

    def with_dead_letters(self, app_ids: Sequence[str]) -> list[str]:
        commands: list[Command] = [
            ("EXISTS", self._store.keys.one(one, b"dead")) for one in app_ids
        ]
        return list(compress(app_ids, self._store.run_commands(commands)))

    def statuses(self, app_ids: Sequence[str]) -> list[AppStatus]:
        found: list[AppStatus] = []
        for start in range(0, len(app_ids), _PIPELINE):
            some = app_ids[start : start + _PIPELINE]
            found += map(
                _status, some, self._store.run_all(_STATUS, list(map(self._store.call, some)))
            )
        return found

    def attempts(self, app_id: str) -> list[Attempt]:
        """Newest first."""
        [entries] = self._store.run_commands(
            [("LRANGE", self._store.keys.one(app_id, b"log"), 0, -1)]
        )
        attempts = []
        for time, duration, details in (entry.split(b" ", 2) for entry in entries):
            webhook_id, events, status, error, response, *in_success_statuses = json.loads(details)
            delivered = bool(in_success_statuses) or Outcome(status).delivered
            seconds = int(duration) / 1000
            attempts.append(
                Attempt(
                    _time(time), webhook_id, events, status, error, seconds, response, delivered
                )
            )
        return attempts

    def undelivered(self, app_id: str) -> Iterator[StoredEvent]:
        page = self._store.run(_PEEK, app_id)
        for webhook_id, joined, *_ in page["batches"]:
            yield from unjoin("batch", webhook_id.decode(), joined)
        while page["events"]:
            yield from unjoin("waiting", None, SEPARATOR.join(page["events"]))
            page = self._store.run(_PEEK, app_id, position=page["position"])

    def dead_letters(self, app_id: str) -> Iterator[StoredEvent]:
        for heading, joined in self._letters(app_id):
            yield from unjoin("dead", heading["id"], joined)

    def rendered_bodies(self, app_id: str) -> Iterator[tuple[str, str]]:
        """Of the wave and of the dead letters, each with its webhook id."""
        for webhook_id, _, *body in self._store.run(_PEEK, app_id)["batches"]:
            yield from ((webhook_id.decode(), one.decode()) for one in body)
        letters = (heading for heading, _ in self._letters(app_id))
        yield from ((one["id"], one["body"]) for one in letters if "body" in one)

    def _letters(self, app_id: str) -> Iterator[tuple[dict[str, Any], bytes]]:
        for position in count():
            [letter] = self._store.run_commands(
                [("LINDEX", self._store.keys.one(app_id, b"dead"), position)]
            )
            if letter is None:
                return
            head, _, joined = letter.partition(SEPARATOR)
            yield json.loads(head), joined

    def counters(self) -> Counter[str]:
        calls = [pack([key], {}) for key in self._store.keys.of_shards(b"stats")]
        total: Counter[str] = Counter()
        for shard in self._store.run_all(_COUNTERS, calls):
            total.update({name: int(value) for name, value in shard.items()})
        return total
