"""Where an optional part, such as the Django app, plugs in, so that nothing has to import it."""

from collections.abc import Iterator, Sequence, Set
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

if TYPE_CHECKING:
    from ..buffer import Append
    from ..runtime.core import Runtime
    from .endpoint import Endpoint


class StoredEndpoint(NamedTuple):
    endpoint: "Endpoint"
    #: Why nothing may be sent to it: operator or disabled.
    hold: str | None = None


class Page(NamedTuple):
    """Waiting rows of an event log, oldest first, as entries."""

    entries: list[bytes]
    #: Whether it has more now, should be asked again soon, or has none.
    left: Literal["more", "new", "none"]


class Summary(NamedTuple):
    """What an event log knows of one app."""

    tenant: str
    host: str
    hold: str | None
    waiting: int
    set_aside: int
    oldest_age: float


class EventLog(Protocol):
    """Endpoints that are not in the settings, and the events that each is owed.

    The log is the truth, and Redis holds a window of it. A row is named `<id>.<generation>`.
    """

    def owns(self, app_id: str) -> bool:
        """Whether the other methods are the ones to ask about this app id. Does no I/O."""

    def resolve(self, app_id: str) -> StoredEndpoint | None: ...

    def read(self, app_id: str, known: Set[str], most_events: int, most_bytes: int) -> Page:
        """The first waiting rows that are not `known`: as many as fit, but at least one."""

    def record(self, app_id: str, outcome: str, rows: Sequence[str]) -> None:
        """The rows were delivered or set_aside. A repeat, however late, changes nothing."""

    def set_paused(self, app_id: str, paused: bool) -> bool:
        """For an operator. Returns whether that changed anything, or raises `WrongState`."""

    def replay(self, app_id: str) -> int:
        """Have the rows that were set aside wait again. Returns how many."""

    def summaries(self, app_ids: Sequence[str] | None, tenant: str | None) -> dict[str, Summary]:
        """Of these apps, of the tenant's, or else of all that have work or trouble."""

    def peek(self, app_id: str, outcome: str) -> Iterator[str]:
        """The JSON of the events that are waiting or set_aside, oldest first."""

    def test_event(self, app_id: str) -> bytes: ...


class Backlog(NamedTuple):
    events: int
    oldest_age: float


class TransactionStore(Protocol):
    def store(self, runtime: "Runtime", connection: Any, append: "Append") -> bool:
        """Keep events as part of a Django connection's open transaction, or return False.

        With no `connection`, keep only events that must wait behind others that it holds.
        """

    def backlogs(self, app_ids: Sequence[str] | None) -> "dict[str, Backlog]":
        """What it holds for these apps, or for all."""

    def peek(self, app_id: str) -> Iterator[bytes]:
        """The app's entries, oldest first, several at a time and joined by newlines."""


class RecoveryStep(Protocol):
    def __call__(self, runtime: "Runtime") -> None:
        """Runs at the end of each recovery."""


class Eraser(Protocol):
    def __call__(self, app_id: str) -> int:
        """Erase what is held for an app, and return how many undelivered events that was."""


event_logs: list[EventLog] = []
transaction_stores: list[TransactionStore] = []
recovery_steps: list[RecoveryStep] = []
erasers: list[Eraser] = []


def event_log_of(app_id: str) -> EventLog | None:
    return next((log for log in event_logs if log.owns(app_id)), None)
