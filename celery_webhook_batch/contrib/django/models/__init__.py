"""The Django app's models."""

from .adoption import Adoption, Console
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
    "Adoption",
    "AuditEntry",
    "BatchAttempt",
    "Console",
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
