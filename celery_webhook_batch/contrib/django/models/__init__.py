"""The Django app's tables."""

from .batches import BatchAttempt, SentBatch, SentEvent
from .chores import LimitedAction, OutboxEntry, PendingErasure, PendingSync
from .endpoint import WebhookEndpoint
from .endpoint import new_app_id as new_app_id  # Migration 0001 names it here.
from .events import Delivery, PublishKey, WebhookEvent
from .recoveries import Recovery

__all__ = [
    "BatchAttempt",
    "Delivery",
    "LimitedAction",
    "OutboxEntry",
    "PendingErasure",
    "PendingSync",
    "PublishKey",
    "Recovery",
    "SentBatch",
    "SentEvent",
    "WebhookEndpoint",
    "WebhookEvent",
]
