"""Models for the event log: each published event, and a delivery row for each of its endpoints.

The foreign keys have no database constraint, so that deleting an endpoint never makes the commit of
a concurrent `publish` fail.
"""

from typing import Any

from django.db import models
from django.utils import timezone

from ....base.published import decode_to_show
from .base import BaseModel
from .columns import NameField, SparseIndex


class WebhookEvent(BaseModel):
    """A published event. Its state at each endpoint is in `deliveries`."""

    event_id = models.CharField("id", max_length=36, unique=True)
    tenant = NameField(max_length=255)
    event_type = models.CharField("type", max_length=255)
    created_at = models.DateTimeField("published")
    #: The JSON that is sent, and its length in bytes.
    body = models.TextField()
    size = models.PositiveIntegerField()
    #: The normalised text that searches match.
    search_text = models.TextField()
    ordering_digest = models.CharField(max_length=16, blank=True)
    #: The ids of the tracing span that published the event, and of its trace.
    span = models.CharField(max_length=48, blank=True, default="")
    #: At first the publication time. Pruning moves it later if the event must be kept. Filters on
    #: `created_at` use this index too.
    prunable_from = models.DateTimeField(db_index=True)

    class Meta:
        verbose_name = "event"
        default_permissions = ("view", "delete")
        indexes = [models.Index(fields=["tenant", "id"], name="webhook_batch_event_owner")]

    def __str__(self) -> str:
        return self.event_id

    @property
    def data(self) -> Any:
        """Return the `data` that was passed to `publish`, decoded from the stored JSON."""
        return decode_to_show(self.body)["data"]


class Delivery(BaseModel):
    """The delivery state of one published event at one endpoint."""

    class State(models.TextChoices):
        WAITING = "waiting"
        DELIVERED = "delivered"
        SET_ASIDE = "set_aside", "Set aside"
        NOT_SENT = "not_sent", "Not sent"
        DISMISSED = "dismissed"
        OUTDATED = "outdated"
        EXPIRED = "expired"

    event = models.ForeignKey(
        WebhookEvent, models.CASCADE, db_constraint=False, related_name="deliveries"
    )
    endpoint = models.ForeignKey(
        "WebhookEndpoint",
        models.DO_NOTHING,
        to_field="app_id",
        db_constraint=False,
        db_index=False,
        related_name="deliveries",
    )
    state = models.CharField(max_length=9, choices=State.choices)
    #: Goes up each time the event is queued again, so that a late result from an earlier round
    #: changes nothing.
    generation = models.PositiveIntegerField(default=0)
    resent_at = models.DateTimeField(null=True)
    set_aside_at = models.DateTimeField(null=True)
    #: True if the event was set aside or dismissed before. One more refusal sets it aside again.
    is_replay = models.BooleanField(null=True)
    #: Set for a type with `keep_latest`. Deliveries with the same value replace each other.
    series = models.CharField(max_length=32, null=True)
    #: True if a person last queued the event, and not a job. A later event does not replace it.
    is_requested = models.BooleanField(null=True)

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(fields=["endpoint", "state", "event"], name="webhook_batch_delivery_next"),
            SparseIndex(fields=["series", "state", "event"], name="webhook_batch_delivery_series"),
        ]


class PublishKey(BaseModel):
    """An idempotency key that `publish` was given in the last day, with its event's id.

    The key has its own table because the event may be pruned as soon as it is delivered.

    The table has two other uses. Some actions insert a key so that they happen only once. Others
    lock a key's row so that concurrent calls take turns.
    """

    digest = models.CharField(max_length=32, primary_key=True)
    event_id = models.CharField(max_length=36)
    created_at = models.DateTimeField(default=timezone.now, db_index=True)
    #: A digest of the tenant, by which the key is found when the tenant is erased.
    tenant_digest = models.CharField(max_length=32, null=True)
    #: Set only in the rows in which pruning notes how far it has come for each length of history.
    pruned_through = models.DateTimeField(null=True)

    class Meta:
        default_permissions = ()
        indexes = [SparseIndex(fields=["tenant_digest"], name="webhook_batch_key_owner")]
