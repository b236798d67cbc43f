"""Reads the Redis buffer for operators: statuses, attempts, stored events and counters.

No Redis command here gets slower as a backlog grows.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timezone
from itertools import compress, count
from typing import Any

from ..base.encoding import SEPARATOR
from ..base.entries import without_headings
from ..base.outcome import Outcome
from ..base.paging import pages
from ..connection import Command
from .keys import shard_of
from .records import UNRENDERED
from .scripts import ScriptRunner, ms, pack, script

_STATUS = script("status")
_PEEK = script("peek")
_COUNTERS = script("counters")
_ANSWERS = script("answers")
#: A call takes about a millisecond, and Redis serves nobody else during one round trip's calls.
_STATUSES_IN_A_CALL, _CALLS_AT_ONCE = 50, 8
NOT_THE_ENDPOINTS_FAULT = "not sent, through no fault of the endpoint: "


@dataclass(frozen=True)
class AppStatus:
    """A snapshot of one endpoint's backlog and failures, as the `status` command shows it."""

    app_id: str
    #: "idle", "scheduled", "sending", "waiting" (for a retry) or "paused".
    state: str
    #: The number of undelivered events. It counts a claimed batch, but not dead letters.
    events: int
    #: The bytes that count against `max_backlog_bytes`, including dead letters.
    bytes: int
    #: The age of the oldest undelivered event, in seconds.
    oldest_age: float | None
    #: The number of failed attempts at the first batch in the backlog.
    attempts: int
    last_error: str | None
    next_attempt_at: datetime | None
    #: The number of batches that were skipped or set aside.
    dead_letters: int
    #: Why the endpoint is paused, such as "operator", "disabled", "suspended" or "gone".
    paused_reason: str | None
    #: The id of the batch that is being sent or waits for a retry.
    webhook_id: str | None
    #: The number of events in the dead letters.
    dead_events: int = 0
    #: If one refused event blocks the endpoint, the start of that event's JSON.
    refused_event: str | None = None
    #: How many of `dead_events` belong to a transaction that may or may not have committed.
    in_doubt: int = 0
    #: How many of `events` are still in the outbox table; `None` if that cannot be read.
    in_outbox: int | None = 0
    #: The tenant and the URL's host. Both are set only for a stored endpoint.
    tenant: str | None = None
    host: str | None = None
    #: If an event was set aside in the last week because it could not be rendered, the reason.
    render_error: str | None = None
    #: Whether the endpoint's format fails to render the first batch in the backlog.
    is_unrendered: bool = False
    #: False if `events` is only a lower bound, because a job has yet to count its events.
    is_exact: bool = True
    #: When the endpoint began to fail, if it is failing.
    failing_since: datetime | None = None
    #: For how many seconds an attempt has been due that we have not made. The endpoint's own
    #: failures, slowness, rate limit or pause do not count.
    sender_delay: float = 0
    #: The failure on the sender's side because of which the endpoint's events wait, if any.
    sender_error: str | None = None
    #: If the last attempt got no HTTP answer: a digest of its host, and its time since the epoch.
    silence: tuple[str, float] | None = field(default=None, repr=False)
    #: How many of the event log's deliveries are in Redis, waiting or not yet written back.
    rows_in_redis: int = field(default=0, repr=False)

    @property
    def failing(self) -> bool:
        """Return whether the endpoint has an error or dead letters, or is paused."""
        return bool(self.last_error or self.dead_letters or self.paused_reason)

    def changed(self, **fields: Any) -> "AppStatus":
        """Return a copy with these fields changed. `dataclasses.replace` is far slower."""
        copy = object.__new__(AppStatus)
        vars(copy).update(vars(self), **fields)
        return copy

    @property
    def owner(self) -> str:
        """The endpoint's tenant, or the endpoint's app id if it has no tenant."""
        return self.tenant or self.app_id

    @property
    def is_stopped_on_purpose(self) -> bool:
        """Whether the endpoint is paused for a reason other than its failures."""
        return self.paused_reason not in (None, "gone", "exhausted")


@dataclass(frozen=True)
class Attempt:
    """A single try at sending a request, as an endpoint's log of attempts shows it."""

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
    """An undelivered event's JSON, and where the event is stored."""

    #: "batch", "waiting", "dead", "in doubt" or "outbox".
    place: str
    #: The id of the batch or the dead letter that holds the event, if any.
    webhook_id: str | None
    json: str


def _datetime_from_ms(milliseconds: int | bytes) -> datetime:
    return datetime.fromtimestamp(int(milliseconds) / 1000, timezone.utc)


def _parse_status(app_id: str, fields: dict[str, Any]) -> AppStatus:
    """Build a status from one of the objects in the reply of `status.lua`."""
    get = fields.get
    reasons = [refusal for refusal in fields["refusals"] if refusal.startswith(UNRENDERED)]
    setback, silent_host, culprit = get("setback"), get("silent_host"), get("culprit")
    next_attempt, failing_since = get("next_attempt_ms"), get("failing_since_ms")
    return AppStatus(
        app_id=app_id,
        state=fields["state"],
        events=fields["events"],
        bytes=int(get("bytes", 0)),
        oldest_age=get("oldest_age"),
        attempts=int(get("failures", 0)),
        last_error=NOT_THE_ENDPOINTS_FAULT + setback if setback else get("error"),
        next_attempt_at=_datetime_from_ms(next_attempt) if next_attempt else None,
        failing_since=_datetime_from_ms(failing_since) if failing_since else None,
        sender_delay=fields["sender_delay"],
        sender_error=None if "paused" in fields else setback,
        silence=(silent_host, int(fields["silent_at_ms"]) / 1000) if silent_host else None,
        dead_letters=fields["dead_letters"],
        paused_reason=get("paused"),
        webhook_id=get("id"),
        dead_events=fields["dead_events"],
        in_doubt=fields["in_doubt"],
        is_unrendered="unrendered" in fields,
        rows_in_redis=fields["rows"],
        render_error=min(reasons).removeprefix(UNRENDERED) if reasons else None,
        refused_event=culprit and (without_headings(culprit.encode()).decode() or None),
    )


def stored_events(place: str, webhook_id: str | None, joined: bytes) -> Iterator[StoredEvent]:
    """Yield a `StoredEvent` for each line of `joined`, which holds one event per line."""
    return (
        StoredEvent(place, webhook_id, event.decode())
        for event in without_headings(joined).split(SEPARATOR)
    )


class Inspection:
    """Reads endpoints' statuses, attempts and stored events from Redis."""

    def __init__(self, scripts: ScriptRunner) -> None:
        self._scripts = scripts

    def active_apps(self) -> list[str]:
        """Return the app ids of the endpoints for which Redis holds events or records a pause.

        Dead letters count as events, and so do events that wait for their transaction to commit.
        """
        return self._apps_in(b"index", b"prepared-index")

    def apps_with_prepared_events(self) -> list[str]:
        return self._apps_in(b"prepared-index")

    def _apps_in(self, *kinds: bytes) -> list[str]:
        indexes = [index for kind in kinds for index in self._scripts.keys.of_shards(kind)]
        replies = self._scripts.run_commands([("ZRANGE", index, 0, -1) for index in indexes])
        return list(dict.fromkeys(app_id.decode() for page in replies for app_id in page))

    def parked_apps(self) -> list[str]:
        """Return the app ids that the recovery sweep skips.

        These endpoints are paused, or have nothing but dead letters.
        """
        indexes = self._scripts.keys.of_shards(b"index")
        replies = self._scripts.run_commands(
            [("ZRANGEBYSCORE", index, "+inf", "+inf") for index in indexes]
        )
        return [app_id.decode() for page in replies for app_id in page]

    def with_dead_letters(self, app_ids: Sequence[str]) -> list[str]:
        """Return those of `app_ids` that have dead letters in Redis."""
        commands: list[Command] = [
            ("EXISTS", self._scripts.keys.of_kind(app_id, b"dead")) for app_id in app_ids
        ]
        return list(compress(app_ids, self._scripts.run_commands(commands)))

    def statuses(self, app_ids: Sequence[str]) -> list[AppStatus]:
        """Return the endpoints' statuses, in the same order."""
        by_shard, found = defaultdict(list), dict[str, AppStatus]()
        for app_id in app_ids:
            by_shard[shard_of(app_id)].append(app_id)
        groups = [
            (shard, group)
            for shard, members in by_shard.items()
            for group in pages(members, _STATUSES_IN_A_CALL)
        ]
        for sent in pages(groups, _CALLS_AT_ONCE):
            calls = [pack(self._scripts.keys.for_status(*group), {}) for group in sent]
            for (_, group), reply in zip(sent, self._scripts.run_all(_STATUS, calls), strict=True):
                # A refused event is cut off after some bytes, perhaps inside a character.
                objects = json.loads(reply["json"].decode(errors="ignore"))
                found.update(zip(group, map(_parse_status, group, objects), strict=True))
        return [found[app_id] for app_id in app_ids]

    def attempts(self, app_id: str) -> list[Attempt]:
        """Return the endpoint's last 100 attempts, newest first."""
        [entries] = self._scripts.run_commands(
            [("LRANGE", self._scripts.keys.of_kind(app_id, b"log"), 0, -1)]
        )
        attempts = []
        for time, duration, details in (entry.split(b" ", 2) for entry in entries):
            webhook_id, events, status, error, response, *in_success_statuses = json.loads(details)
            # A destination can report an error inside a 200.
            delivered = bool(in_success_statuses) or (Outcome(status).delivered and not error)
            seconds = int(duration) / 1000
            attempts.append(
                Attempt(
                    _datetime_from_ms(time),
                    webhook_id,
                    events,
                    status,
                    error,
                    seconds,
                    response,
                    delivered,
                )
            )
        return attempts

    def undelivered(self, app_id: str) -> Iterator[StoredEvent]:
        """Yield the endpoint's undelivered events: those in batches, then the waiting ones."""
        page = self._scripts.run(_PEEK, app_id)
        for webhook_id, joined, *_ in page["batches"]:
            yield from stored_events("batch", webhook_id.decode(), joined)
        while page["events"]:
            yield from stored_events("waiting", None, SEPARATOR.join(page["events"]))
            page = self._scripts.run(_PEEK, app_id, position=page["position"])

    def dead_letters(self, app_id: str) -> Iterator[StoredEvent]:
        """Yield each event in the endpoint's dead letters."""
        for metadata, joined in self._read_dead_letters(app_id):
            yield from stored_events("dead", metadata["id"], joined)

    def rendered_bodies(self, app_id: str) -> Iterator[tuple[str, str]]:
        """Yield `(webhook id, body)` for each batch or dead letter whose request body is in Redis.

        Redis keeps a body only if a format's `render` function produced it.
        """
        for webhook_id, _, *bodies in self._scripts.run(_PEEK, app_id)["batches"]:
            yield from ((webhook_id.decode(), body.decode()) for body in bodies)
        letters = (metadata for metadata, _ in self._read_dead_letters(app_id))
        yield from ((letter["id"], letter["body"]) for letter in letters if "body" in letter)

    def _read_dead_letters(self, app_id: str) -> Iterator[tuple[dict[str, Any], bytes]]:
        """Yield each dead letter's metadata and its newline-joined entries."""
        for position in count():
            [letter] = self._scripts.run_commands(
                [("LINDEX", self._scripts.keys.of_kind(app_id, b"dead"), position)]
            )
            if letter is None:
                return
            metadata, _, joined = letter.partition(SEPARATOR)
            yield json.loads(metadata), joined

    def answers_since(self, since: float) -> dict[str, float]:
        """Return when each host last gave an HTTP response, keyed by a digest of the host's name.

        The times are in seconds since the epoch. A host that last answered before `since` is left
        out.
        """
        keys, answered_at = self._scripts.keys.of_shards(b"answers"), dict[str, float]()
        calls = [pack([key], {"since_ms": ms(since)}) for key in keys]
        for shard in self._scripts.run_all(_ANSWERS, calls):
            for host, milliseconds in shard.items():
                answered_at[host] = max(float(milliseconds) / 1000, answered_at.get(host, 0))
        return answered_at

    def counters(self) -> Counter[str]:
        """Return the counters of attempts and delivered events, summed over all shards."""
        calls = [pack([key], {}) for key in self._scripts.keys.of_shards(b"stats")]
        total: Counter[str] = Counter()
        for shard in self._scripts.run_all(_COUNTERS, calls):
            total.update({name: int(value) for name, value in shard.items()})
        return total
