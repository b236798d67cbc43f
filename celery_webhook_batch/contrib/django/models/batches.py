"""The history of requests: each batch that was attempted, and its attempts."""

from django.db import models

from .... import operations
from ....errors import WrongState
from .base import Table
from .columns import from_column


class SentBatch(Table):
    """A batch that was attempted."""

    webhook_id = models.CharField(max_length=36, unique=True)
    app_id = models.CharField(max_length=765, db_index=True)
    body = models.TextField()
    event_count = models.PositiveIntegerField("events")
    delivered = models.BooleanField()
    #: Its events went on in other batches, or some were erased. It must not be sent again.
    is_replaced = models.BooleanField(null=True)
    last_result = models.TextField()
    last_attempt_at = models.DateTimeField("last attempt", db_index=True)

    class Meta:
        verbose_name = "batch"
        verbose_name_plural = "history"
        default_permissions = ("view", "delete")
        permissions = [("resend_sentbatch", "Can send a batch again")]

    def __str__(self) -> str:
        return self.webhook_id

    def resend(self) -> operations.Change:
        """Send it again with its id and bytes, after earlier resends and before new events."""
        later = SentEvent.objects.filter(
            event_id__in=self.event_ids.values("event_id"),
            batch__app_id=self.app_id,
            batch__gt=self.pk,
        )
        is_replaced = SentBatch.objects.filter(pk=self.pk, is_replaced=True).exists()
        if is_replaced or (not self.delivered and later.exists()):
            raise WrongState(
                f"Batch {self.webhook_id} cannot be sent again: "
                "its events went on in other batches, or some were erased."
            )
        return operations.resend(from_column(self.app_id), self.webhook_id, self.body.encode())


class SentEvent(Table):
    """Finds the batches that carried an event made by `publish`."""

    batch = models.ForeignKey(SentBatch, models.CASCADE, related_name="event_ids")
    event_id = models.CharField(max_length=36, db_index=True)

    class Meta:
        default_permissions = ()


class BatchAttempt(Table):
    batch = models.ForeignKey(SentBatch, models.CASCADE, related_name="attempts")
    at = models.DateTimeField(db_index=True)
    delivered = models.BooleanField()
    status = models.PositiveSmallIntegerField(null=True)
    error = models.TextField(blank=True)
    duration = models.FloatField()
    response = models.TextField(blank=True)

    class Meta:
        default_permissions = ()
        ordering = ["at"]
