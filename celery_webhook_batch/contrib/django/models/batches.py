"""The history of requests: each batch that was attempted, and its attempts.

The foreign keys have no constraint, which would cost a statement for each row.
"""

from typing import Any

from django.db import models
from django.db.models.query_utils import DeferredAttribute

from .... import operations
from ....hub.core import current_hub
from ....hub.history import past_requests
from ....hub.records import RequestRecord
from .base import BaseModel
from .columns import NameField


class _WholeBody(DeferredAttribute):
    def __get__(self, batch: Any, owner: Any = None) -> Any:
        if batch is None or not batch.pk:
            return super().__get__(batch, owner)
        if "body" not in vars(batch):  # Django would load it by way of this very attribute.
            stored = SentBatch.objects.filter(pk=batch.pk).values_list("body", flat=True)
            vars(batch)["body"] = stored.get()
        return batch.rendered or vars(batch)["body"] or batch.rebuilt_body()

    def __set__(self, batch: Any, value: str) -> None:
        vars(batch)[self.field.attname] = value


class _BodyField(models.TextField):
    """Its attribute is what was sent. Its column is as `hub.records.Request.body` says."""

    descriptor_class = _WholeBody

    def pre_save(self, model_instance: Any, add: bool) -> Any:
        return vars(model_instance)[self.attname]

    def value_from_object(self, obj: Any) -> Any:
        """For `dumpdata`."""
        return self.pre_save(obj, add=False)

    def deconstruct(self) -> Any:
        name, _, arguments, options = super().deconstruct()
        return name, "django.db.models.TextField", arguments, options


class SentBatch(BaseModel):
    """A batch that was attempted."""

    webhook_id = models.CharField(max_length=36, unique=True)
    app_id = NameField(max_length=765)
    body = _BodyField()
    #: Of its envelope, if `body` is made from its events.
    time_ms = models.BigIntegerField(null=True, editable=False)
    #: As `hub.search.searching` makes it. Empty if it has only published events, and no `rendered`.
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
        positions = list(self.links.order_by("pk").values_list("position", flat=True))
        request = RequestRecord(self.webhook_id, self.app_id, "", 0, positions, self.time_ms)
        return past_requests.standard_body(current_hub(), request)

    def resend(self) -> operations.Change:
        """Send it again with its id and bytes, after earlier resends and before new events."""
        return past_requests.resend(current_hub(), self.webhook_id)


class SentEvent(BaseModel):
    """A published event that a batch carried. A batch's rows are in the order of its body."""

    batch = models.ForeignKey(SentBatch, models.CASCADE, db_constraint=False, related_name="links")
    #: The event's primary key.
    position = models.BigIntegerField()

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["position"], name="webhook_batch_link_position")]


class BatchAttempt(BaseModel):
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
