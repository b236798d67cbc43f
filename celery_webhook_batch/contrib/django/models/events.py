"""The event log: each published event once, and a small row for each endpoint that it is owed to.

The foreign keys have no constraint, so that deleting an endpoint never fails a publisher's commit.
"""

from typing import Any

from django.db import models
from django.utils import timezone

from ....base.published import decode_to_show
from .base import BaseModel
from .columns import NameField


class WebhookEvent(BaseModel):
    event_id = models.CharField("id", max_length=36, unique=True)
    tenant = NameField(max_length=255)
    event_type = models.CharField("type", max_length=255)
    created_at = models.DateTimeField("published")
    #: The JSON that is sent, and its length in bytes.
    body = models.TextField()
    size = models.PositiveIntegerField()
    #: As `hub.search.searching` makes it.
    search_text = models.TextField()
    ordering_digest = models.CharField(max_length=16, blank=True)
    #: The trace and the span that published it.
    span = models.CharField(max_length=48, blank=True, default="")
    #: When it was published; moved on if pruning must keep it. Its index serves `created_at` too.
    prunable_from = models.DateTimeField(db_index=True)

    class Meta:
        verbose_name = "event"
        default_permissions = ("view", "delete")
        indexes = [models.Index(fields=["tenant", "id"], name="webhook_batch_event_owner")]

    def __str__(self) -> str:
        return self.event_id

    @property
    def data(self) -> Any:
        return decode_to_show(self.body)["data"]


class Delivery(BaseModel):
    """The fate of one event at one endpoint."""

    class State(models.TextChoices):
        WAITING = "waiting"
        DELIVERED = "delivered"
        SET_ASIDE = "set_aside", "Set aside"
        NOT_SENT = "not_sent", "Not sent"
        DISMISSED = "dismissed"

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
    #: Grows each time it is sent again, so that late news of an earlier time changes nothing.
    generation = models.PositiveIntegerField(default=0)
    resent_at = models.DateTimeField(null=True)
    #: It was set aside or dismissed before, so that one more refusal sends it back.
    is_replay = models.BooleanField(null=True)

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(fields=["endpoint", "state", "event"], name="webhook_batch_delivery_next")
        ]


class PublishKey(BaseModel):
    """An idempotency key of the last day. It outlives its event, which may be pruned at once."""

    digest = models.CharField(max_length=32, primary_key=True)
    event_id = models.CharField(max_length=36)
    created_at = models.DateTimeField(default=timezone.now, db_index=True)

    class Meta:
        default_permissions = ()
