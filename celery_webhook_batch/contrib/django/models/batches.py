"""The history of requests: each batch that was attempted, and its attempts.

The foreign keys have no constraint, which would cost a statement for each row.
"""

from typing import Any

from django.db import models
from django.db.models.query_utils import DeferredAttribute

from .... import operations
from ....base.encoding import split_body
from ....base.published import with_tenant
from ....errors import WrongState
from ....formats.format import STANDARD
from ....hub import history
from ....operations.acting import resend_as
from ....operations.common import known_app
from ..project import current_hub
from .base import Table
from .columns import NameField, from_column
from .events import WebhookEvent


class _WholeBody(DeferredAttribute):
    def __get__(self, batch: Any, owner: Any = None) -> Any:
        if batch is None or not batch.pk:
            return super().__get__(batch, owner)
        return batch.rendered or _BodyField.column_of(batch) or batch.rebuilt_body()

    def __set__(self, batch: Any, value: str) -> None:
        vars(batch)[self.field.attname] = value


class _BodyField(models.TextField):
    """Its attribute is what was sent. Its column is as `hub.records.Request.body` says."""

    descriptor_class = _WholeBody

    @staticmethod
    def column_of(batch: Any) -> str:
        if "body" not in vars(batch):
            return str(
                SentBatch.objects.filter(pk=batch.pk).values_list("body", flat=True).first() or ""
            )
        return str(vars(batch)["body"])

    def pre_save(self, model_instance: Any, add: bool) -> Any:
        return self.column_of(model_instance)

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
    #: Unless it is ours; and what that rendered, until an erasure reaches the batch.
    format = models.CharField(max_length=64, null=True, editable=False)
    rendered = models.TextField(null=True, editable=False)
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
        rows = WebhookEvent.objects.filter(pk__in=positions).values_list("pk", "body", "tenant")
        names_tenants = any(one.all_tenants for one in current_hub().store.endpoints([self.app_id]))
        bodies = {pk: with_tenant(body, its) if names_tenants else body for pk, body, its in rows}
        events = [bodies[one] for one in positions if one in bodies]
        return history.body_of(self.webhook_id, self.time_ms, events)

    def resend(self) -> operations.Change:
        """Send it again with its id and bytes, after earlier resends and before new events."""
        later = SentEvent.objects.filter(
            position__in=self.links.values("position"),
            batch__app_id=self.app_id,
            batch__last_attempt_at__gt=self.last_attempt_at,
        ).exclude(batch=self)
        # First, so that the check sees an erasure that changed them.
        rendered, body = self.rendered, (_BodyField.column_of(self) or self.rebuilt_body()).encode()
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
        runtime, app_id = known_app(from_column(self.app_id), None)
        return resend_as(runtime, app_id, self.webhook_id, body, self.format or STANDARD, rendered)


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
