"""All that the engine knows of the hub, which keeps customers' endpoints and the event log.

The hub's rows are the truth, and Redis holds a window of each endpoint's waiting ones. A method
that takes a sequence makes about the same few queries however long that is. Those for a flush, and
those that only read, raise `DatabaseUnavailable`. Those for a flush wait for no lock.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from ..base.entries import DeliveryRef
from ..base.outcome import Outcome
from ..buffer import Append, Batch
from ..buffer.actions import Change
from ..buffer.inspection import AppStatus
from ..buffer.scripts import Argument
from ..buffer.window import DeliveryPage, DeliveryResult, EndpointCondition
from ..config.endpoint import Endpoint

T = TypeVar("T")

#: An attempt that the history has not taken in this time is given up.
LONGEST_LAG = timedelta(days=1)

#: Why nothing is sent to an endpoint, in the words of `AppStatus.paused_reason`.
Hold = Literal["disabled", "operator", "gone", "unverified", "poll"]


class Caller(Protocol):
    def __call__(self, function: Callable[[], T], /) -> T: ...


class StoredEndpoint(Protocol):
    @property
    def tenant(self) -> str: ...

    @property
    def description(self) -> str: ...

    @property
    def all_tenants(self) -> bool | None: ...

    @property
    def hold(self) -> Hold | None: ...

    def as_endpoint(self) -> Endpoint:
        """Raises `ResolverFailed` if the fault is ours, and otherwise `ConfigurationError`."""


class WindowSpace(NamedTuple):
    """What an app's window can take."""

    app_id: str
    #: The rows that it has already, and those whose fates the database may not know yet.
    known: Set[DeliveryRef]
    events: int
    bytes: int
    #: Whether each event must say whose it is.
    names_tenants: bool = False


@dataclass
class FlushSummary:
    """What happened in one flush."""

    has_delivered: bool = False
    #: It did so after an earlier flush had failed.
    has_recovered: bool = False
    has_failed: bool = False
    #: It failed, and the app has done so for long enough to tell someone.
    is_incident: bool = False
    #: The error for which it set events aside, if it did.
    set_aside_for: str | None = None


class EndpointReport(NamedTuple):
    """How an app stands after a flush, or after an operator's action."""

    condition: EndpointCondition
    #: The endpoint as the flush found it.
    seen: StoredEndpoint | None
    news: FlushSummary


class AttemptReport(NamedTuple):
    """One attempt, for the history."""

    batch: Batch
    outcome: Outcome
    #: In seconds since the epoch.
    time: float
    #: The batch's events go on in other batches.
    is_recut: bool = False


class Backlog(NamedTuple):
    events: int
    oldest_age: float


class Outbox(Protocol):
    """Holds the events of `buffer_event` from their transaction until Redis has them."""

    def store(self, connection: Any, append: Append) -> bool:
        """Keep events as part of a connection's open transaction, or return False.

        With no `connection`, keep only events that must wait behind others that it holds.
        """

    def backlogs(self, app_ids: Sequence[str] | None) -> tuple[Mapping[str, Backlog], bool]:
        """What it holds for these apps or for all, and whether each further database answered."""

    def peek(self, app_id: str) -> Iterator[bytes]:
        """The app's entries, oldest first, several at a time and joined by newlines."""

    def relay(self, seconds: float) -> None:
        """Append what was left behind."""

    def purge(self, app_id: str) -> int:
        """Returns how many events that was."""

    def erase(
        self, is_erased: Callable[[str | None, str | None, str], bool], *, dry_run: bool
    ) -> None:
        """`is_erased` takes an event's app id, or its tenant if it was published, and its JSON."""


class Hub(Protocol):
    @property
    def outbox(self) -> Outbox | None: ...

    # For a flush.

    def endpoints(self, app_ids: Sequence[str]) -> Mapping[str, StoredEndpoint]: ...

    def being_erased(self, app_ids: Sequence[str]) -> Set[str]:
        """Return those of the apps for which Redis may still hold events that have been erased."""

    def finish_erasures(self, app_id: str) -> None:
        """Remove those events from Redis, unless another flush has claimed some of them."""

    def read(self, rooms: Sequence[WindowSpace]) -> Mapping[str, DeliveryPage]: ...

    def save_results(self, results: Sequence[DeliveryResult]) -> Sequence[DeliveryResult]:
        """Returns those that it left for later. A repeat, however late, changes nothing."""

    def review(self, reports: Sequence[EndpointReport]) -> None:
        """Note which endpoints fail, are gone or work again. One that is missed is made good."""

    def record(self, attempts: Sequence[AttemptReport]) -> Sequence[AttemptReport]:
        """Returns those that it left for later."""

    def newest(self, app_id: str, endpoint: StoredEndpoint) -> list[str]:
        """The JSON of the last few events that wait for it."""

    # For the chores.

    def run_maintenance(self) -> None:
        """Runs at the end of each recovery."""

    @property
    def has_notices(self) -> bool:
        """Whether `review` or `run_maintenance` has found a mail to be due. It makes no query."""

    def send_notices(self, with_database: Caller, must_stop: Callable[[], bool]) -> None:
        """It may wait long for the mail server, and makes its queries through `with_database`."""

    def take_challenges(self, most: int) -> Sequence[Callable[[Caller], None]]:
        """One for each URL that is due to be verified. It may wait long, as `send_notices` may."""

    # For operators.

    def act(self, action: str, app_id: str, **arguments: Argument) -> Change | None:
        """Carry out one of `buffer.actions`. Return `None` if no such endpoint is stored."""

    def resend(self, app_id: str, webhook_id: str) -> Change | None:
        """`None` if the history lacks that request."""

    def purge(self, app_id: str) -> Change:
        """Erase what the database and Redis hold for any app."""

    def statuses(self, app_ids: Sequence[str] | None, tenant: str | None) -> list[AppStatus]:
        """Return the status of these apps, of the tenant's, or of all with work or trouble."""

    def peek(self, app_id: str, state: Literal["waiting", "set_aside"]) -> Iterator[str]:
        """The JSON of those events, oldest first."""

    def problems(self) -> list[tuple[str, str]]:
        """What keeps stored endpoints from being sent to, each with its fix."""

    def test_event(self, endpoint: StoredEndpoint | None) -> bytes: ...
