"""What the hub's rules and its store pass to each other.

A `datetime` here is in the store's own convention: the rules take theirs from `Store.now`.
"""

import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NamedTuple

from ..base.entries import DeliveryRef
from ..base.published import decode_to_show

State = Literal["waiting", "delivered", "set_aside", "not_sent", "dismissed"]
#: The states in which an event is kept, however old it is.
UNFINISHED: tuple[State, ...] = ("waiting", "set_aside")
#: The states of an event that was sent again, and has not been accepted since.
UNDELIVERED: tuple[State, ...] = (*UNFINISHED, "dismissed")


def digest(*parts: str) -> str:
    """For an exact match, which MySQL's collations do not give: they ignore case and end spaces."""
    return hashlib.blake2b(
        "\0".join(parts).encode("utf-8", "surrogatepass"), digest_size=16
    ).hexdigest()


class Publication(NamedTuple):
    """The events of one call. It is JSON too, for the outbox of another database."""

    tenant: str
    #: For each event: its id, its type, and the JSON that is sent.
    events: Sequence[Sequence[str]]
    #: In seconds since the epoch.
    time: float
    ordering_digest: str = ""
    idempotency_digest: str | None = None
    span: str = ""

    def to_json(self) -> bytes:
        return json.dumps(self).encode()


class Subscriber(NamedTuple):
    """As much of an endpoint as publishing needs."""

    id: int
    app_id: str
    event_types: list[str]
    filter: Mapping[str, Any] | None
    all_tenants: bool | None
    enabled: bool
    #: Whether workers send to it just now.
    is_running: bool


class Event(NamedTuple):
    event_id: str
    tenant: str
    event_type: str
    created_at: datetime
    #: The JSON that is sent.
    body: str
    ordering_digest: str = ""
    span: str = ""


@dataclass(frozen=True)
class LoggedEvent:
    """A published event, as a search finds it."""

    event_id: str
    tenant: str
    event_type: str
    created_at: datetime
    #: Its JSON.
    body: str = field(repr=False)
    #: Its fate at each endpoint, by app id.
    deliveries: Mapping[str, State]

    @property
    def data(self) -> Any:
        return decode_to_show(self.body)["data"]


class WaitingDelivery(NamedTuple):
    """A delivery that waits, without its event's JSON."""

    row: DeliveryRef
    #: Its event's place in the log.
    position: int
    tenant: str
    size: int
    ordering_digest: str
    span: str
    #: It was set aside or dismissed before, so that one more refusal sends it back.
    is_replay: bool


class DeliveryCounts(NamedTuple):
    """What one endpoint is owed."""

    waiting: int = 0
    set_aside: int = 0
    #: When the first of those that wait was published.
    waiting_since: datetime | None = None


@dataclass(frozen=True)
class Recovery:
    """A request to send an endpoint's past events again, and how far the workers have got."""

    app_id: str
    since: datetime
    until: datetime
    everything: bool
    created_at: datetime
    #: How many events it found at its start, and how many have been put in line.
    total: int = 0
    in_line: int = 0
    #: The places in the log of the last event that has been put in line, and of the last of all.
    position: int = 0
    last: int = 0
    #: It leaves the events that are set aside alone.
    only_missed: bool | None = None
    #: The store sets it.
    id: int = 0

    @property
    def states(self) -> list[State]:
        """Those of the deliveries that it sends."""
        if self.only_missed:
            return ["not_sent"]
        return (
            ["not_sent", "set_aside", "delivered"] if self.everything else ["not_sent", "set_aside"]
        )


class RequestRecord(NamedTuple):
    """A batch in the history."""

    webhook_id: str
    app_id: str
    #: In our own format. Empty if all its events are published: `history.body_of` makes it again.
    body: str
    event_count: int
    #: The places in the log of the published events among them, in the order of the body.
    positions: Sequence[int] = ()
    #: Of the envelope, if `body` is empty and there was one.
    time_ms: int | None = None
    #: Of `body` and `rendered`. A store searches it, and never returns it.
    search_text: str | None = None
    #: Its format, unless that is ours; and what was sent, if that format has a `render`.
    format: str | None = None
    rendered: str | None = None


class AttemptRecord(NamedTuple):
    request: RequestRecord
    at: datetime
    delivered: bool
    status: int | None
    error: str
    #: The error or the status, in words.
    result: str
    duration: float
    response: str
    #: The request's events go on in other requests, so it must not be sent again.
    is_replaced: bool = False
    #: An erasure has blanked the answer.
    is_erased: bool = False
    #: Where it went.
    host: str | None = None


class PastRequest(NamedTuple):
    """A request, and what its attempts came to."""

    request: RequestRecord
    last_attempt_at: datetime
    last_result: str
    delivered: bool
    is_replaced: bool | None


@dataclass(frozen=True)
class PastAttempt:
    """An attempt, as the history gives it."""

    app_id: str
    webhook_id: str
    at: datetime
    delivered: bool
    status: int | None
    error: str
    duration: float
    response: str
    is_erased: bool | None
    host: str | None


class Timing(NamedTuple):
    """As much of an attempt as a chart needs."""

    at: datetime
    delivered: bool
    status: int | None
    duration: float


class Sync(NamedTuple):
    """An endpoint was corrected, resumed or deleted, and Redis has yet to be told."""

    app_id: str
    due_at: datetime
    #: The store sets it.
    id: int = 0


class Notice(NamedTuple):
    """A mail that a customer is owed."""

    app_id: str
    #: failing, recovered, set_aside or disabled.
    kind: str
    #: The endpoint's `notify_email` when that happened.
    address: str
    error: str = ""
    #: How often sending it has failed.
    tries: int = 0
    #: The store sets it.
    id: int = 0


class Erasure(NamedTuple):
    """Events were erased from the database, and Redis has yet to follow."""

    event_ids: Sequence[str]
    #: For each app that may hold them, the ids of the requests that carried them.
    webhook_ids: Mapping[str, Sequence[str]]
    #: When that was.
    until: datetime
    #: For each app, the digests of events that have no id.
    digests: Mapping[str, Sequence[str]] | None = None
    #: The id of the tombstone to close afterwards.
    tombstone: int | None = None
    #: The store sets it.
    id: int = 0


class EndpointScope(NamedTuple):
    """The apps that an erasure reaches."""

    named: Collection[str] = ()
    all_stored: bool = False
    everything: bool = False


class StoredResponse(NamedTuple):
    """The start of what an endpoint said to a request."""

    app_id: str
    webhook_id: str
    text: str


class Tombstone(NamedTuple):
    """Batches claimed before `until`, by Redis's clock, are recorded without what was erased."""

    app_ids: Sequence[str]
    #: Of each form of the erased text; or the ids of published events; or empty, if all was erased.
    fingerprint: str
    until: datetime
    #: The store sets it.
    id: int = 0
