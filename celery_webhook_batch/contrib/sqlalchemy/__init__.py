"""For SQLAlchemy: customers' endpoints, the event log, and events in a session's transaction."""

from typing import TYPE_CHECKING

from ...base.lazy import lazy_names
from .buffering import abuffer_event, abuffer_events, buffer_event, buffer_events
from .signals import endpoint_disabled

if TYPE_CHECKING:
    from . import history
    from .errors import InvalidEndpoint, LimitReached, NotFound
    from .publishing import apublish, apublish_many, publish, publish_many
    from .service import TenantWebhooks, in_transaction, portal_link
    from .tables import add_tables
else:
    # A project that only buffers events never loads the hub.
    __getattr__ = lazy_names(
        __name__,
        {
            **dict.fromkeys(["InvalidEndpoint", "LimitReached", "NotFound"], "errors"),
            **dict.fromkeys(["apublish", "apublish_many", "publish", "publish_many"], "publishing"),
            **dict.fromkeys(["TenantWebhooks", "in_transaction", "portal_link"], "service"),
            "add_tables": "tables",
            "history": "history",
        },
    )

__all__ = [
    "InvalidEndpoint",
    "LimitReached",
    "NotFound",
    "TenantWebhooks",
    "abuffer_event",
    "abuffer_events",
    "add_tables",
    "apublish",
    "apublish_many",
    "buffer_event",
    "buffer_events",
    "endpoint_disabled",
    "history",
    "in_transaction",
    "portal_link",
    "publish",
    "publish_many",
]
