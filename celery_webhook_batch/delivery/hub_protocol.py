"""The interface through which the sending code and `operations/` use the database.

The hub is the part of the package that keeps stored endpoints, the event log and the history in the
database. The database is the source of truth. Redis holds only a window: a copy of the first
waiting deliveries of each endpoint.

A method that takes a sequence makes about the same few queries however long the sequence is.
Methods that a flush calls, and methods that only read, raise `DatabaseUnavailable`. Methods that a
flush calls never wait for a database lock.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence, Set
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from ..base.entries import DeliveryRef
from ..base.outcome import Outcome
from ..buffer import Append, Batch
from ..buffer.actions import Change
from ..buffer.inspection import AppStatus
from ..buffer.scripts import Argument
from ..buffer.window import DeliveryPage, DeliveryResult, EndpointCondition, OpenWindow
from ..config.endpoint import Endpoint

T = TypeVar("T")

#: An attempt that could not be written to the history within this time is dropped.
LONGEST_LAG = timedelta(days=1)

#: The end of each message that says that the database is a copy.
HOW_TO_ADOPT = (
    "If the copy is for staging, run `celery webhooks adopt --disable-endpoints`. If it has "
    "replaced the original, run `celery webhooks adopt`."
)

#: Why nothing is sent to a stored endpoint. `AppStatus.paused_reason` uses the same values.
HoldReason = Literal["disabled", "suspended", "operator", "gone", "unverified", "poll"]


class DatabaseCaller(Protocol):
    """Calls a function on a thread that may use the database, and returns the function's result."""

    def __call__(self, function: Callable[[], T], /) -> T: ...


class StoredEndpoint(Protocol):
    """What the sending code needs to know about an endpoint that is stored in the database."""

    @property
    def tenant(self) -> str: ...

    @property
    def description(self) -> str: ...

    @property
    def all_tenants(self) -> bool | None:
        """Whether the endpoint receives the events of every tenant."""

    @property
    def catches_up(self) -> bool | None:
        """Whether the endpoint is to get the events that it missed while it was disabled."""

    @property
    def polls(self) -> bool:
        """Whether the customer fetches the endpoint's events instead of getting requests."""

    @property
    def hold(self) -> HoldReason | None:
        """Why nothing may be sent to the endpoint, or `None` if it may be sent to."""

    @property
    def request_fields(self) -> object:
        """A value to compare with an earlier one, to see whether the request settings changed.

        While the value stays equal, `as_endpoint` returns the same result.
        """

    def as_endpoint(self) -> Endpoint:
        """Return the `Endpoint` that requests are built from.

        Raises `ResolverFailed` for a fault on the sender's side, such as secrets that cannot be
        decrypted, and `ConfigurationError` if the endpoint itself is not valid.
        """


class EndpointsToFlush(NamedTuple):
    """Endpoints read from the database, by app id, with what may keep a flush from sending.

    Sending is blocked by an unfinished erasure, or if the database is a copy of another.
    """

    endpoints: Mapping[str, StoredEndpoint]
    #: The app ids for which Redis may still hold events that have been erased.
    being_erased: Set[str]
    #: If the database is a copy, why nothing may be sent to any of its endpoints.
    held_because: str | None = None


class WindowSpace(NamedTuple):
    """How many more events and bytes may be copied from the database to Redis for an endpoint."""

    app_id: str
    #: The deliveries to skip: those that Redis has already, and those whose results may not have
    #: been written back to the database yet.
    known: Set[DeliveryRef]
    events: int
    bytes: int
    #: Whether each event must name its tenant, as it must for an endpoint of all tenants.
    names_tenants: bool = False
    #: Whether the endpoint's deliveries in the state `not_sent` are due to be sent too.
    catches_up: bool = False
    #: Events that expire within so many seconds are dropped as well.
    expiry_margin: float = 0


@dataclass
class FlushSummary:
    """What happened in one flush."""

    has_delivered: bool = False
    #: Whether the flush delivered a batch after an earlier flush had failed.
    has_recovered: bool = False
    has_failed: bool = False
    #: Whether the flush failed, and the endpoint has been failing for long enough to notify
    #: someone.
    is_incident: bool = False
    #: The error because of which the flush set events aside, or `None` if it set none aside.
    set_aside_for: str | None = None
    #: How many events the flush set aside. The count is reset once the audit log has it.
    events_set_aside: int = 0


class EndpointReport(NamedTuple):
    """The state of an endpoint after a flush or an operator's action, for updating its health."""

    condition: EndpointCondition
    #: The stored endpoint as the flush read it, which may be out of date by now.
    endpoint: StoredEndpoint | None
    summary: FlushSummary


class AttemptReport(NamedTuple):
    """The record of one attempt to send a batch, which is to be written to the history."""

    batch: Batch
    outcome: Outcome
    #: When the attempt ended, in seconds since the epoch.
    time: float
    #: Whether the batch was split, so that its events are sent again in other batches.
    is_recut: bool = False


class Backlog(NamedTuple):
    """How many of an endpoint's events wait in the outbox, and the oldest one's age in seconds."""

    events: int
    oldest_age: float


class Outbox(Protocol):
    """A database table that holds events from `buffer_event` until they are moved to Redis."""

    def store(self, connection: Any, append: Append) -> bool:
        """Save events in the connection's open transaction, and return whether they were saved.

        `connection` is `None` if there is no transaction. The events are then saved only if the
        outbox still holds earlier events, which they must not overtake.
        """

    def backlogs(self, app_ids: Sequence[str] | None) -> tuple[Mapping[str, Backlog], bool]:
        """Return the outbox's backlogs by app id, and whether every database could be read.

        Each of the application's databases may have an outbox. `None` asks for all endpoints.
        """

    def peek(self, app_id: str) -> Iterator[bytes]:
        """Yield the endpoint's events in the outbox, oldest first, in the form that Redis stores.

        Each item holds one or more events, joined by newlines.
        """

    def relay(self, seconds: float) -> None:
        """Move events that were left in the outbox to Redis, for about `seconds` per database."""

    def purge(self, app_id: str) -> int:
        """Delete the endpoint's events from the outbox, and return how many there were."""

    def erase(
        self, is_erased: Callable[[str | None, str | None, str], bool], *, dry_run: bool
    ) -> None:
        """Delete the outbox's events for which `is_erased` returns True, unless this is a dry run.

        `is_erased(app_id, tenant, event_json)` is called in a dry run too. For an event from
        `publish`, `app_id` is `None`. For any other event, `tenant` is `None`.
        """


class Hub(Protocol):
    """The database side of the package: stored endpoints, the event log and the history."""

    @property
    def outbox(self) -> Outbox | None: ...

    # For a flush.

    def endpoints(self, app_ids: Sequence[str]) -> EndpointsToFlush:
        """Read the endpoints with these app ids from the database, usually in one query.

        An app id that has no endpoint in the database is left out of the result.
        """

    def being_erased(self, app_ids: Sequence[str]) -> Set[str]:
        """Return the app ids for which Redis may still hold events that have been erased."""

    def finish_erasures(self, app_id: str) -> None:
        """Remove from Redis the endpoint's events that have been erased from the database.

        Events that a flush is sending right now are left for a later call.
        """

    def read_deliveries(self, spaces: Sequence[WindowSpace]) -> Mapping[str, DeliveryPage]:
        """Read each endpoint's next waiting deliveries from the database, keyed by app id.

        `spaces` says how many events and bytes Redis can take for each endpoint.
        """

    def drop_stale(self, windows: Sequence[OpenWindow]) -> Set[str]:
        """Drop outdated and expired events from Redis, and save those states in the database.

        Each item of `windows` describes the deliveries that Redis holds for one endpoint. Return
        the app ids whose deliveries in Redis may have changed.
        """

    def drop_expired(self, app_id: str, event_ids: Collection[str], *, is_stalled: bool) -> None:
        """Remove these expired events from the endpoint's data in Redis.

        Their deliveries get the state `expired` later, when they are next read from the database.
        `is_stalled` says that the events kept a flush from making any request.
        """

    def save_results(self, results: Sequence[DeliveryResult]) -> Sequence[DeliveryResult]:
        """Mark deliveries as delivered or set aside in the database.

        A result is not saved if another transaction has locked its row. Return those unsaved
        results, for the caller to try again. Saving a result twice changes nothing, however late
        the second save comes.
        """

    def update_health(self, reports: Sequence[EndpointReport]) -> set[str]:
        """Record in the database which endpoints are failing, have answered 410, or work again.

        An endpoint is skipped if another transaction has locked its row. Return the skipped app
        ids, for the caller to report again.
        """

    def record_attempts(self, attempts: Sequence[AttemptReport]) -> Sequence[AttemptReport]:
        """Add attempts to the history, and return the attempts that could not be added yet.

        An attempt is left out if another transaction has locked its rows. The caller must pass it
        again later.
        """

    def count_attempts(self, counts: Mapping[tuple[str, int], int]) -> None:
        """Add to the tenants' usage. `counts` is keyed by app id and the day's number in UTC.

        If this raises, nothing was added, so the caller may pass the same counts again.
        """

    def newest_waiting_events(self, app_id: str, endpoint: StoredEndpoint) -> list[str]:
        """Return the JSON of the few most recent events that are waiting for the endpoint."""

    # For maintenance.

    def run_maintenance(self) -> None:
        """Do the periodic database work, such as pruning, that follows each recovery sweep."""

    @property
    def has_jobs(self) -> bool:
        """Whether a job, such as a backfill, may be unfinished. Reading this makes no query."""

    def run_jobs(self) -> bool:
        """Work on unfinished jobs for a moment, and return whether to call again at once."""

    @property
    def has_notices(self) -> bool:
        """Whether an email to a customer is known to be due. Reading this makes no query."""

    def send_notices(self, with_database: DatabaseCaller, must_stop: Callable[[], bool]) -> None:
        """Send the emails to customers that are due, until `must_stop` returns True.

        This may wait a long time for the mail server, so it holds no database connection and makes
        its queries through `with_database`.
        """

    def take_challenges(self, most: int) -> Sequence[Callable[[DatabaseCaller], None]]:
        """Return a function for each endpoint URL that is due to be verified, at most `most`.

        Each function sends one verification request, and may wait a long time for the response. It
        makes its database queries through the callable that it is given.
        """

    # For operators.

    def recording(
        self, action: str, app_id: str, **arguments: object
    ) -> AbstractContextManager[None]:
        """Return a context manager that records an operator's action in the audit log.

        The entry is written before the `with` block, in which the caller carries out the action.

        Nothing is recorded if no endpoint with this app id is stored. `act`, `resend` and `purge`
        record their actions themselves.
        """

    def act(self, action: str, app_id: str, **arguments: Argument) -> Change | None:
        """Carry out an operator's action from `buffer.actions` on a stored endpoint.

        Return `None` if no endpoint with this app id is stored.
        """

    def resend(self, app_id: str, webhook_id: str) -> Change | None:
        """Queue a past request again. Return `None` if the endpoint's history does not have it."""

    def purge(self, app_id: str) -> Change:
        """Delete the events that the database and Redis hold for an endpoint.

        The endpoint may be defined in the database or in the settings.
        """

    def statuses(self, app_ids: Sequence[str] | None, tenant: str | None) -> list[AppStatus]:
        """Return the statuses of the given endpoints, or of the tenant's endpoints.

        With neither argument, return the statuses of all endpoints that have events waiting or a
        problem.
        """

    def peek(self, app_id: str, state: Literal["waiting", "set_aside"]) -> Iterator[str]:
        """Yield the JSON of the endpoint's published events in the given state, oldest first."""

    def why_held(self) -> str | None:
        """Return a message that explains why sending is blocked, or `None` if it is not.

        Sending is blocked if the database is a copy of another, such as a staging copy of
        production.
        """

    def problems(self) -> list[tuple[str, str]]:
        """Return a description and a fix for each problem that affects stored endpoints."""

    def test_event(self, endpoint: StoredEndpoint | None) -> bytes:
        """Return the JSON of a ping event, in the same form as the endpoint's real events."""
