"""A Django app: customers' endpoints, an event log, a transactional outbox and an admin."""

from typing import TYPE_CHECKING

from ...base.lazy import lazy_names
from .signals import endpoint_disabled

if TYPE_CHECKING:
    from .publishing import apublish, publish, publish_many
else:
    # Django imports this package before models can be imported.
    __getattr__ = lazy_names(
        __name__, dict.fromkeys(["apublish", "publish", "publish_many"], "publishing")
    )

__all__ = ["apublish", "endpoint_disabled", "publish", "publish_many"]
