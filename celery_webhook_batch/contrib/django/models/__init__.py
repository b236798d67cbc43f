"""The Django app's models."""

from .batches import BatchAttempt, SentBatch, SentEvent
from .endpoint import WebhookEndpoint
from .events import Delivery, PublishKey, WebhookEvent
from .pending_work import (
    LimitedAction,
    LinkRevocation,
    OutboxEntry,
    OutboxPart,
    PendingErasure,
    PendingNotice,
    PendingSync,
    Tombstone,
)
from .recoveries import Recovery

__all__ = [
    "BatchAttempt",
    "Delivery",
    "LimitedAction",
    "LinkRevocation",
    "OutboxEntry",
    "OutboxPart",
    "PendingErasure",
    "PendingNotice",
    "PendingSync",
    "PublishKey",
    "Recovery",
    "SentBatch",
    "SentEvent",
    "Tombstone",
    "WebhookEndpoint",
    "WebhookEvent",
]
