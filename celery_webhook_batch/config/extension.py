"""The place where the Django app plugs in, so that nothing has to import it."""

from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from .endpoint import Endpoint


class Extension(Protocol):
    def owns(self, app_id: str) -> bool:
        """Whether `resolve` is the one to ask about this app id. Does no I/O."""

    def resolve(self, app_id: str) -> "Endpoint | None": ...

    def defer(self, connection: Any, runtime: Any, append: Any) -> bool:
        """Take charge of events made in a transaction, or return False."""

    def recover(self, runtime: Any) -> None: ...

    def purge(self, app_id: str) -> int:
        """Erase what it holds for an app, and say how many undelivered events that was."""


installed: Extension | None = None
