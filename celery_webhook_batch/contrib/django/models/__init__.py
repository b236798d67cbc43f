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
from .tenants import AuditEntry, Tenant, UsageCount

__all__ = [
    "AuditEntry",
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
    "Tenant",
    "Tombstone",
    "UsageCount",
    "WebhookEndpoint",
    "WebhookEvent",
]
