"""Batched, ordered, crash-safe webhooks for Celery."""

from typing import TYPE_CHECKING, Any

from . import signals
from .base.lazy import lazy_names as _lazy_names
from .base.version import __version__
from .errors import (
    BufferFull,
    BufferUnavailable,
    ConfigurationError,
    DatabaseUnavailable,
    FastDeleteError,
    InvalidEvent,
    UnknownApp,
    WebhookBatchError,
    WrongState,
)
from .runtime import hub_lookup as _hub_lookup
from .runtime import lifecycle as _lifecycle  # noqa: F401 - connects the worker and beat hooks
from .tasks import flush_app, recover

if TYPE_CHECKING:
    from . import formats, operations
    from .buffer import BatchBuffer
    from .config.endpoint import Endpoint
    from .config.secrets import endpoint_id, generate_secret, public_key
    from .fast_delete.control import Control, QueuedTask
    from .formats import Format
    from .hub.tenants.access import Access, Staff
    from .intake.producer import abuffer_event, abuffer_events, buffer_event, buffer_events
    from .intake.subscriptions import connect

else:
    # Every `celery` command imports this package, so the heavy parts are imported on first use.
    __getattr__ = _lazy_names(
        __name__,
        {
            "Access": "hub.tenants.access",
            "BatchBuffer": "buffer",
            "Control": "fast_delete.control",
            "Endpoint": "config.endpoint",
            "Format": "formats",
            "QueuedTask": "fast_delete.message",
            "Staff": "hub.tenants.access",
            "abuffer_event": "intake.producer",
            "abuffer_events": "intake.producer",
            "buffer_event": "intake.producer",
            "buffer_events": "intake.producer",
            "connect": "intake.subscriptions",
            "endpoint_id": "config.secrets",
            "formats": "formats",
            "generate_secret": "config.secrets",
            "operations": "operations",
            "public_key": "config.secrets",
        },
    )


def _make_sqlalchemy_hub(runtime: Any) -> Any:
    """Import the SQLAlchemy integration, and return its hub (the package's database interface).

    A worker may never import that integration itself, so it is loaded here when the setting
    `webhook_batch_database` is set.
    """
    from .contrib.sqlalchemy.wiring import make_hub

    return make_hub(runtime)


_hub_lookup.make_sqlalchemy_hub = _make_sqlalchemy_hub

__all__ = [
    "Access",
    "BatchBuffer",
    "BufferFull",
    "BufferUnavailable",
    "ConfigurationError",
    "Control",
    "DatabaseUnavailable",
    "Endpoint",
    "FastDeleteError",
    "Format",
    "InvalidEvent",
    "QueuedTask",
    "Staff",
    "UnknownApp",
    "WebhookBatchError",
    "WrongState",
    "__version__",
    "abuffer_event",
    "abuffer_events",
    "buffer_event",
    "buffer_events",
    "connect",
    "endpoint_id",
    "flush_app",
    "formats",
    "generate_secret",
    "operations",
    "public_key",
    "recover",
    "signals",
]
