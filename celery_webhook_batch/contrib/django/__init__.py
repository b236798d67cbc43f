"""A Django app: a transactional outbox, customers' endpoints, a history and an admin."""

from typing import TYPE_CHECKING

from ...base.lazy import lazy_names
from .signals import endpoint_disabled

if TYPE_CHECKING:
    from .publishing import publish
else:
    # Django imports this package before models can be imported.
    __getattr__ = lazy_names(__name__, {"publish": "publishing"})

__all__ = ["endpoint_disabled", "publish"]
