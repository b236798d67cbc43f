"""Where an optional part, such as the Django app, plugs in, so that nothing has to import it."""

from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from ..buffer import Append
    from ..runtime.core import Runtime
    from .endpoint import Endpoint


class EndpointSource(Protocol):
    """Endpoints that are not in the settings."""

    def owns(self, app_id: str) -> bool:
        """Whether `resolve` is the one to ask about this app id. Does no I/O."""

    def resolve(self, app_id: str) -> "Endpoint | None": ...


class TransactionStore(Protocol):
    def store(self, runtime: "Runtime", connection: Any, append: "Append") -> bool:
        """Keep events as part of the open transaction of a Django connection, or return False."""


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
