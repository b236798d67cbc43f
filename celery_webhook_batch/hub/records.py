"""The plain records that the hub's functions pass to and from the SQL layer (`store`).

Every `datetime` here is of the same kind as `Store.now`: it has a time zone, unless the framework
stores local times. An event's *position* is its row id, which gives the order of publication.
"""

import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NamedTuple

from ..base.entries import DeliveryRef
from ..base.published import decode_to_show

#: The state of a delivery, that is, of one event at one endpoint. `set_aside` is a dead letter,
#: `not_sent` was published while the endpoint was disabled, and `dismissed` was given up by a user.
#: `outdated` was replaced by a later event, and `expired` waited for longer than its type allows.
State = Literal["waiting", "delivered", "set_aside", "not_sent", "dismissed", "outdated", "expired"]
#: The states of a delivery that was dropped because of its type's `keep_latest` or `expires_after`.
STALE: tuple[State, ...] = ("outdated", "expired")
#: An event with a delivery in one of these states is never pruned, however old it is.
UNFINISHED: tuple[State, ...] = ("waiting", "set_aside")
#: The states of a delivery that was queued again, and has not been accepted since.
UNDELIVERED: tuple[State, ...] = (*UNFINISHED, "dismissed")


def digest(*parts: str) -> str:
    """Return a hash of the strings, as 32 hex digits.

    Comparing hashes gives an exact match. Comparing the strings in MySQL does not, since its
    collations ignore case and trailing spaces.
    """
    return hashlib.blake2b(
        "\0".join(parts).encode("utf-8", "surrogatepass"), digest_size=16
    ).hexdigest()


class Publication(NamedTuple):
    """The validated events of one call to `publish` or `publish_many`.

    A publication can be stored as JSON, so that it can wait in the outbox of another database.
    """

    tenant: str
    #: For each event: its id, its type, and the JSON that is sent.
    events: Sequence[Sequence[str]]
    #: When the call was made, in seconds since the epoch.
    time: float
    #: The hashes of the call's ordering key and idempotency key.
    ordering_digest: str = ""
    idempotency_digest: str | None = None
    #: The ids of the trace and the span that made the call, if it was traced.
    span: str = ""

    def to_json(self) -> bytes:
        return json.dumps(self).encode()


class Subscriber(NamedTuple):
    """The fields of a stored endpoint that `publish` needs to decide which events it gets."""

    id: int
    app_id: str
    event_types: list[str]
    filter: Mapping[str, Any] | None
    all_tenants: bool | None
    enabled: bool
    #: Whether workers send to the endpoint now. They do not if it is disabled, paused, gone or
    #: unverified, or if it polls. A suspension is not considered. The first flush finds it and
    #: parks the endpoint, and an event that commits just after the suspension is sent at once.
    is_running: bool
    #: The event types of the plan that applies to the endpoint, or `None` if it allows all.
    plan_types: Sequence[str] | None


class Event(NamedTuple):
    """A published event, as the events table stores it."""

    event_id: str
    tenant: str
    event_type: str
    created_at: datetime
    #: The JSON that is sent.
    body: str
    ordering_digest: str = ""
    span: str = ""


class NewDelivery(NamedTuple):
    """A delivery that is inserted together with its event."""

    #: The endpoint's app id.
    endpoint_id: str
    state: State
    #: For a type with `keep_latest`, a digest that the deliveries which replace each other share.
    series: str | None = None


@dataclass(frozen=True)
class LoggedEvent:
    """A published event that a search found, with the state of each of its deliveries."""

    event_id: str
    tenant: str
    event_type: str
    created_at: datetime
    #: The event's JSON.
    body: str = field(repr=False)
    #: The delivery state at each endpoint, by app id.
    deliveries: Mapping[str, State]

    @property
    def data(self) -> Any:
        return decode_to_show(self.body)["data"]


class WaitingDelivery(NamedTuple):
    """A delivery that is waiting to be sent. The event's JSON is read separately."""

    row: DeliveryRef
    #: The event's row id, which gives the order of publication.
    position: int
    tenant: str
    event_type: str
    #: The length of the event's JSON, in bytes.
    size: int
    ordering_digest: str
    span: str
    #: Whether the delivery was set aside or dismissed before. If so, a single further refusal sets
    #: it aside again.
    is_replay: bool
    #: Whether a person sent the event again. If so, no later event replaces it.
    is_requested: bool
    #: If one of the endpoint's jobs is still queueing or dismissing events, the row id through
    #: which that job is done. A delivery of a later event must not be sent yet.
    job_position: int | None = None
    #: The row id of the first event that the endpoint missed while it was disabled, if any.
    first_not_sent: int | None = None


class DeliveryCounts(NamedTuple):
    """How many of one endpoint's deliveries are waiting, and how many are set aside."""

    waiting: int = 0
    set_aside: int = 0
    #: When the longest-waiting delivery was published, or else queued again.
    waiting_since: datetime | None = None
    #: False if `waiting` is only a lower bound, because a job has yet to count its events.
    is_exact: bool = True


class Count(int):
    """A number of events. If `is_exact` is false, there are at least this many."""

    is_exact: bool

    def __new__(cls, value: int, is_exact: bool = True) -> "Count":
        count = super().__new__(cls, value)
        count.is_exact = is_exact
        return count


#: What a job does with an endpoint's events.
#:
#: recover   queues a period's events that were not sent or were set aside
#: catch_up  queues the events that the endpoint missed while it was disabled
#: backfill  queues a period's events that have no delivery to the endpoint
#: dismiss   dismisses the events that were not sent or were set aside
#: delete    deletes the history and the deliveries of an endpoint that has been deleted
#:
#: The job that erases a tenant has each of the other kinds in turn:
#:
#: erase_tenant  erases what the tenant had at the call
#: await_late    waits for transactions and requests that were under way at the call
#: erase_late    erases what those transactions and requests have written
JobKind = Literal[
    "recover", "catch_up", "backfill", "dismiss", "delete",
    "erase_tenant", "await_late", "erase_late",
]  # fmt: skip
ERASING_KINDS: tuple[JobKind, ...] = ("erase_tenant", "await_late", "erase_late")
#: The kinds of job whose row is deleted when their work is done.
DELETING_KINDS: tuple[JobKind, ...] = ("delete", *ERASING_KINDS)
SENDING_KINDS: tuple[JobKind, ...] = ("recover", "catch_up", "backfill")


@dataclass(frozen=True)
class Job:
    """A background job, such as a backfill, and its progress.

    A job works through many of one endpoint's rows, a page at a time.

    A job that erases a tenant uses the same fields with other meanings, which
    `erasure/tenant_erasure.py` lists.
    """

    app_id: str
    kind: JobKind
    #: The period in which the events were published. It is ignored unless `has_period` is true.
    since: datetime
    until: datetime
    created_at: datetime
    #: Whether a recovery job also takes delivered events, or a dismissal also takes waiting events.
    everything: bool = False
    #: The endpoint's tenant, by which jobs take turns.
    tenant: str = ""
    #: How many events the job is for. If `is_exact` is false, it is for at least that many.
    total: int = 0
    is_exact: bool = True
    #: How many events the job has queued or dismissed so far, or how many rows it has deleted.
    in_line: int = 0
    #: The job goes through the events with the row ids from `first_position` to `last`. Its cursor
    #: is `position`, the row id through which it is done. A deletion needs no cursor.
    first_position: int = 0
    position: int = 0
    last: int = 0
    #: When the job's latest page was done.
    advanced_at: datetime | None = None
    #: The row id, which the store assigns.
    id: int = 0

    @property
    def has_period(self) -> bool:
        return self.kind in ("recover", "backfill")

    @property
    def is_finished(self) -> bool:
        """Whether the job has processed its last page.

        A job that deletes an endpoint's rows is removed from the database when it finishes.
        """
        return self.position >= self.last and self.kind not in DELETING_KINDS

    @property
    def states(self) -> list[State]:
        """The states of the deliveries that the job queues or dismisses."""
        if self.kind not in ("recover", "dismiss"):
            return ["not_sent"] if self.kind == "catch_up" else []
        extra: State = "delivered" if self.kind == "recover" else "waiting"
        return ["not_sent", "set_aside", *([extra] if self.everything else [])]


class Candidate(NamedTuple):
    """An event that a job may queue or dismiss, with its delivery to the job's endpoint, if any."""

    #: The event's row id.
    position: int
    event_type: str
    #: The length of the event's JSON, in bytes.
    size: int
    tenant: str
    ordering_digest: str
    delivery_id: int = 0
    state: str = ""
    generation: int = 0
    #: Always false, because what a job queues does not count as sent again by a person.
    is_requested: bool = False


class RequestRecord(NamedTuple):
    """An HTTP request (a batch of events), as the history stores it."""

    webhook_id: str
    app_id: str
    #: The body in the standard format. It is empty if every event in it is a published one, since
    #: `past_requests.standard_body` can then rebuild it from the event log.
    body: str
    event_count: int
    #: The row ids of the request's published events, in the order of the body.
    positions: Sequence[int] = ()
    #: The envelope's timestamp, if `body` is empty and the request had an envelope.
    time_ms: int | None = None
    #: The format's name, unless it is the standard one. If that format has a `render` function,
    #: `rendered` is the body that was actually sent.
    format: str | None = None
    rendered: str | None = None


class AttemptRecord(NamedTuple):
    """An attempt at a request, ready to be written to the history."""

    request: RequestRecord
    at: datetime
    delivered: bool
    status: int | None
    error: str
    #: The error or the status, in words.
    result: str
    duration: float
    response: str
    #: Whether the request's events were moved to other requests or erased. Such a request must not
    #: be sent again.
    is_replaced: bool = False
    #: Whether an erasure has blanked the response.
    is_erased: bool = False
    #: The host to which the request was sent.
    host: str | None = None


class PastRequest(NamedTuple):
    """A request in the history, with the overall outcome of its attempts."""

    request: RequestRecord
    last_attempt_at: datetime
    last_result: str
    delivered: bool
    is_replaced: bool | None


class ListedRequest(NamedTuple):
    """A request in the history, without its body."""

    app_id: str
    webhook_id: str
    event_count: int
    last_attempt_at: datetime
    last_result: str
    delivered: bool


@dataclass(frozen=True)
class PastAttempt:
    """An attempt at a request, as read back from the history."""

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
    """The time, outcome and duration of an attempt, for the activity chart."""

    at: datetime
    delivered: bool
    status: int | None
    duration: float


class Sync(NamedTuple):
    """A reminder to update Redis, because an endpoint was corrected, resumed or deleted."""

    app_id: str
    due_at: datetime
    #: The row id, which the store assigns.
    id: int = 0


class Notice(NamedTuple):
    """A queued email that tells a customer what has happened to their endpoint."""

    app_id: str
    #: What happened: failing, recovered, set_aside or disabled.
    kind: str
    #: The endpoint's `notify_email` at the time when it happened.
    address: str
    error: str = ""
    #: How many times sending the mail has failed.
    tries: int = 0
    #: The row id, which the store assigns.
    id: int = 0


class Erasure(NamedTuple):
    """A reminder to erase events from Redis, after they were erased from the database."""

    event_ids: Sequence[str]
    #: For each endpoint that may hold the events, the ids of the requests that carried them.
    webhook_ids: Mapping[str, Sequence[str]]
    #: When the events were erased from the database.
    until: datetime
    #: For each endpoint, the hashes of the JSON of events to erase. Events from `buffer_event` have
    #: no id, so they are named in this way.
    digests: Mapping[str, Sequence[str]] | None = None
    #: The id of the `Tombstone` to close once Redis is done.
    tombstone: int | None = None
    #: Whether the events to remove are the endpoints' dismissed events, which stay in the database.
    is_dismissal: bool | None = None
    #: The row id, which the store assigns.
    id: int = 0


class EndpointScope(NamedTuple):
    """The endpoints that an erasure applies to."""

    #: The app ids of individual endpoints.
    named: Collection[str] = ()
    #: Whether all endpoints in the database are included.
    all_stored: bool = False
    #: Whether every endpoint is included, also those in the settings.
    everything: bool = False


class StoredResponse(NamedTuple):
    """The start of an endpoint's response to a request, as the history stores it."""

    app_id: str
    webhook_id: str
    text: str


class Tombstone(NamedTuple):
    """A row that describes erased events, so that an attempt in progress cannot record them again.

    The row applies to each batch that a worker claimed for sending before `until`, by Redis's
    clock, for an endpoint in `app_ids`. The attempts at such a batch are written to the history
    without the erased events.
    """

    app_ids: Sequence[str]
    #: Identifies what was erased: salted hashes of the erased text, or the ids of published events.
    #: It is empty if everything was erased.
    fingerprint: str
    until: datetime
    #: The row id, which the store assigns.
    id: int = 0
