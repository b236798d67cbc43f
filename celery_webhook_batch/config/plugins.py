"""Where an optional part, such as the Django app, plugs in, so that nothing has to import it."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from ..buffer import Append
    from ..runtime.core import Runtime
    from .endpoint import Endpoint


class EndpointSource(Protocol):
    """Endpoints that are not in the settings."""

    def owns(self, app_id: str) -> bool:
        """Whether `resolve` is the one to ask about this app id. Does no I/O."""

    def resolve(self, app_id: str) -> "Endpoint | None": ...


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


endpoint_sources: list[EndpointSource] = []
transaction_stores: list[TransactionStore] = []
recovery_steps: list[RecoveryStep] = []
erasers: list[Eraser] = []
