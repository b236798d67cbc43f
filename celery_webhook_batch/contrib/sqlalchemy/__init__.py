"""The SQLAlchemy integration: publish or buffer events in a session's transaction.

It also keeps customers' endpoints, the event log and the request history in the database.
"""

from typing import TYPE_CHECKING

from ...base.lazy import lazy_names
from .buffering import abuffer_event, abuffer_events, buffer_event, buffer_events
from .signals import endpoint_changed, endpoint_disabled

if TYPE_CHECKING:
    from . import history
    from .errors import InvalidEndpoint, LimitReached, NotAllowed, NotFound
    from .publishing import apublish, apublish_many, publish, publish_many
    from .service import TenantWebhooks, acting_as, in_transaction, portal_link
    from .tables import add_tables
    from .watching import ModelWatch, not_watching, watch
else:
    # Imported lazily, so that an application that only calls `buffer_event` never loads the code
    # for stored endpoints.
    __getattr__ = lazy_names(
        __name__,
        {
            **dict.fromkeys(
                ["InvalidEndpoint", "LimitReached", "NotAllowed", "NotFound"], "errors"
            ),
            **dict.fromkeys(["apublish", "apublish_many", "publish", "publish_many"], "publishing"),
            **dict.fromkeys(
                ["TenantWebhooks", "acting_as", "in_transaction", "portal_link"], "service"
            ),
            **dict.fromkeys(["ModelWatch", "not_watching", "watch"], "watching"),
            "add_tables": "tables",
            "history": "history",
        },
    )

__all__ = [
    "InvalidEndpoint",
    "LimitReached",
    "ModelWatch",
    "NotAllowed",
    "NotFound",
    "TenantWebhooks",
    "abuffer_event",
    "abuffer_events",
    "acting_as",
    "add_tables",
    "apublish",
    "apublish_many",
    "buffer_event",
    "buffer_events",
    "endpoint_changed",
    "endpoint_disabled",
    "history",
    "in_transaction",
    "not_watching",
    "portal_link",
    "publish",
    "publish_many",
    "watch",
]
