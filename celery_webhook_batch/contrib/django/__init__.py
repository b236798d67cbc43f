"""The Django app: customers' endpoints, an event log, an outbox, a portal and admin pages."""

from typing import TYPE_CHECKING

from ...base.lazy import lazy_names
from .signals import endpoint_changed, endpoint_disabled

if TYPE_CHECKING:
    from .links import portal_link
    from .publishing import apublish, apublish_many, publish, publish_many, publish_on
    from .service import TenantWebhooks, acting_as
    from .watching import ModelWatch, not_watching, watch
else:
    # Imported lazily, because Django imports this package before models can be imported.
    __getattr__ = lazy_names(
        __name__,
        {
            **dict.fromkeys(["apublish", "apublish_many"], "publishing"),
            **dict.fromkeys(["publish", "publish_many", "publish_on"], "publishing"),
            **dict.fromkeys(["ModelWatch", "not_watching", "watch"], "watching"),
            "portal_link": "links",
            **dict.fromkeys(["TenantWebhooks", "acting_as"], "service"),
        },
    )

__all__ = [
    "ModelWatch",
    "TenantWebhooks",
    "acting_as",
    "apublish",
    "apublish_many",
    "endpoint_changed",
    "endpoint_disabled",
    "not_watching",
    "portal_link",
    "publish",
    "publish_many",
    "publish_on",
    "watch",
]
