"""A Django app: a transactional outbox, customers' endpoints, a history and an admin."""

from typing import TYPE_CHECKING, Any

from .signals import endpoint_disabled

if TYPE_CHECKING:
    from .publishing import publish
else:

    def __getattr__(name: str) -> Any:
        # Django imports this package before models can be.
        if name != "publish":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from .publishing import publish

        return publish


__all__ = ["endpoint_disabled", "publish"]
