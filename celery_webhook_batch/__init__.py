"""Batched, ordered, crash-safe webhooks for Celery."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import lifecycle as _lifecycle  # noqa: F401 - connects the worker and beat hooks
from . import signals
from .errors import (
    BufferFull,
    BufferUnavailable,
    ConfigurationError,
    FastDeleteError,
    InvalidEvent,
    UnknownApp,
    WebhookBatchError,
    WrongState,
)
from .tasks import flush_app, recover

if TYPE_CHECKING:
    from . import operations
    from .buffer import BatchBuffer
    from .control import Control, QueuedTask
    from .endpoint import Endpoint
    from .producer import abuffer_event, abuffer_events, buffer_event, buffer_events
    from .secrets import generate_secret
    from .subscriptions import connect

# Loaded on first use, since every `celery` command imports this package.
_LAZY = {
    "BatchBuffer": "buffer",
    "Control": "control",
    "QueuedTask": "control",
    "Endpoint": "endpoint",
    "generate_secret": "secrets",
    "abuffer_event": "producer",
    "abuffer_events": "producer",
    "operations": "operations",
    "connect": "subscriptions",
    "buffer_event": "producer",
    "buffer_events": "producer",
}

__all__ = [
    "BatchBuffer",
    "BufferFull",
    "BufferUnavailable",
    "ConfigurationError",
    "Control",
    "Endpoint",
    "FastDeleteError",
    "InvalidEvent",
    "QueuedTask",
    "UnknownApp",
    "WebhookBatchError",
    "WrongState",
    "abuffer_event",
    "abuffer_events",
    "buffer_event",
    "buffer_events",
    "connect",
    "flush_app",
    "generate_secret",
    "operations",
    "recover",
    "signals",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = import_module(f".{_LAZY[name]}", __name__)
        value = globals()[name] = module if name == _LAZY[name] else getattr(module, name)
        return value
