"""The history of requests: each batch that was attempted, and its attempts.

The foreign keys have no constraint, which would cost a statement for each row.
"""

from typing import Any

from django.db import models
from django.db.models.query_utils import DeferredAttribute

from .... import operations
from ....base.encoding import split_body
from ....errors import WrongState
from ....hub import history
from .base import Table
from .columns import NameField, from_column
from .events import WebhookEvent


class _WholeBody(DeferredAttribute):
    def __get__(self, batch: Any, owner: Any = None) -> Any:
        stored = super().__get__(batch, owner)
        return stored if batch is None or stored or not batch.pk else batch.rebuilt_body()

    def __set__(self, batch: Any, value: str) -> None:
        vars(batch)[self.field.attname] = value


class _BodyField(models.TextField):
    """Its column is empty for a batch of published events. Its attribute is never."""

    descriptor_class = _WholeBody

    def pre_save(self, model_instance: Any, add: bool) -> Any:
        return vars(model_instance)[self.attname]

    def value_from_object(self, obj: Any) -> Any:
        """For `dumpdata`."""
        return self.pre_save(obj, add=False)

    def deconstruct(self) -> Any:
        name, _, arguments, options = super().deconstruct()
        return name, "django.db.models.TextField", arguments, options


class SentBatch(Table):
    """A batch that was attempted."""

    webhook_id = models.CharField(max_length=36, unique=True)
    app_id = NameField(max_length=765)
    body = _BodyField()
    #: Of its envelope, if `body` is made from its events.
    time_ms = models.BigIntegerField(null=True, editable=False)
    #: As `hub.searching` makes it. Empty if all its events are published: each has its own.
    search_text = models.TextField(null=True, editable=False)
    event_count = models.PositiveIntegerField("events")
    delivered = models.BooleanField()
    #: Its events went on in other batches, or some were erased. It must not be sent again.
    is_replaced = models.BooleanField(null=True)
    last_result = models.TextField()
    last_attempt_at = models.DateTimeField("last attempt", db_index=True)

    class Meta:
        verbose_name = "history entry"
        verbose_name_plural = "history entries"
        default_permissions = ("view", "delete")
        permissions = [("resend_sentbatch", "Can send a batch again")]
        indexes = [
            models.Index(fields=["app_id", "last_attempt_at"], name="webhook_batch_batch_app")
        ]

    def __str__(self) -> str:
        return self.webhook_id

    def rebuilt_body(self) -> str:
        positions = self.links.order_by("pk").values_list("position", flat=True)
        bodies = dict(WebhookEvent.objects.filter(pk__in=positions).values_list("pk", "body"))
        events = [bodies[one] for one in positions if one in bodies]
        return history.body_of(self.webhook_id, self.time_ms, events)

    def resend(self) -> operations.Change:
        """Send it again with its id and bytes, after earlier resends and before new events."""
        later = SentEvent.objects.filter(
            position__in=self.links.values("position"),
            batch__app_id=self.app_id,
            batch__last_attempt_at__gt=self.last_attempt_at,
        ).exclude(batch=self)
        body = self.body.encode()  # First, so that the check sees an erasure that changed it.
        is_whole = (
            body
            and len(split_body(self.webhook_id, body)[1]) == self.event_count
            and SentBatch.objects.filter(pk=self.pk).exclude(is_replaced=True).exists()
        )
        if not is_whole or (not self.delivered and later.exists()):
            raise WrongState(
                f"Batch {self.webhook_id} cannot be sent again: "
                "its events went on in other batches, or some were erased or pruned."
            )
        return operations.resend(from_column(self.app_id), self.webhook_id, body)


class SentEvent(Table):
    """A published event that a batch carried. A batch's rows are in the order of its body."""

    batch = models.ForeignKey(SentBatch, models.CASCADE, db_constraint=False, related_name="links")
    #: The event's primary key.
    position = models.BigIntegerField()

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["position"], name="webhook_batch_link_position")]


class BatchAttempt(Table):
    batch = models.ForeignKey(
        SentBatch, models.CASCADE, db_constraint=False, related_name="attempts"
    )
    at = models.DateTimeField()
    delivered = models.BooleanField()
    status = models.PositiveSmallIntegerField(null=True)
    error = models.TextField(blank=True)
    duration = models.FloatField()
    response = models.TextField(blank=True)
    #: An erasure has blanked `response`.
    is_erased = models.BooleanField(null=True)
    #: Where it went, if that is known.
    host = models.CharField(max_length=270, null=True)

    class Meta:
        default_permissions = ()
        ordering = ["at"]

    def __str__(self) -> str:
        return f"Attempt at {self.at:%Y-%m-%d %H:%M:%S}: {self.error or f'HTTP {self.status}'}"
