"""Models for the history of requests: each batch that was attempted, and its attempts.

The foreign keys have no database constraint, which would cost a statement for each row.
"""

from typing import Any

from django.db import models
from django.db.models.query_utils import DeferredAttribute

from .... import operations
from ....base.rendered_bodies import may_have_references
from ....hub.core import current_hub
from ....hub.history import past_requests
from ....hub.records import RequestRecord
from .base import BaseModel
from .columns import NameField, PlainInMigrations


class _SentBodyDescriptor(DeferredAttribute):
    """Makes `SentBatch.body` return the body that was sent, even if its column does not hold it.

    If a custom format produced the body, the value comes from the `rendered` column. Otherwise it
    comes from the `body` column. If that is empty too, the body is rebuilt from the event log.
    """

    def __get__(self, batch: Any, owner: Any = None) -> Any:
        if batch is None or not batch.pk:
            return super().__get__(batch, owner)
        if "body" not in vars(batch):
            # Load the deferred column directly. Django would read it through this descriptor.
            stored = SentBatch.objects.filter(pk=batch.pk).values_list("body", flat=True)
            vars(batch)["body"] = stored.get()
        if batch.rendered and may_have_references(batch.rendered):
            for past in current_hub().store.past_requests([batch.webhook_id]):
                if past.request.rendered:
                    return past.request.rendered
        return batch.rendered or vars(batch)["body"] or batch.rebuilt_body()

    def __set__(self, batch: Any, value: str) -> None:
        vars(batch)[self.field.attname] = value


class _BodyField(PlainInMigrations, models.TextField):
    """The field for `SentBatch.body`, whose attribute can differ from its column.

    Reading the attribute returns the request body that was sent. Saving writes back only what the
    column held. The column holds the body in this package's standard JSON format. It is empty if
    the batch has only published events, because the body can then be rebuilt from the event log.
    """

    descriptor_class = _SentBodyDescriptor

    def pre_save(self, model_instance: Any, add: bool) -> Any:
        return vars(model_instance)[self.attname]

    def value_from_object(self, obj: Any) -> Any:
        """Return the raw column, so that `dumpdata` does not write out a rebuilt body."""
        return self.pre_save(obj, add=False)


class SentBatch(BaseModel):
    """A request in the history: a batch that was attempted at least once, and its last result."""

    webhook_id = models.CharField(max_length=36, unique=True)
    app_id = NameField(max_length=765)
    body = _BodyField()
    #: The `time_ms` in the batch's envelope, kept only if `body` has to be rebuilt from the events.
    time_ms = models.BigIntegerField(null=True, editable=False)
    #: The normalised text that searches match. Empty if the batch has only published events and no
    #: `rendered` body.
    search_text = models.TextField(null=True, editable=False)
    #: The format's name, or `None` for the standard format.
    format = models.CharField(max_length=64, null=True, editable=False)
    #: The body that the format's `render` made, with references in place of large events' data.
    #: Read `body` for what was sent. Erasing an event of the batch clears this field.
    rendered = models.TextField(null=True, editable=False)
    event_count = models.PositiveIntegerField("events")
    delivered = models.BooleanField()
    #: True if the events were moved to other batches, or some were erased. Such a batch must not be
    #: resent.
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
        """Rebuild the batch's body, in the standard format, from its events in the event log."""
        positions = list(self.links.order_by("pk").values_list("position", flat=True))
        request = RequestRecord(self.webhook_id, self.app_id, "", 0, positions, self.time_ms)
        return past_requests.standard_body(current_hub(), request)

    def resend(self) -> operations.Change:
        """Queue this batch to be sent again with the same webhook id and bytes.

        It goes after earlier resends and before new events. Returns a `Change`, whose `events` says
        how many events were queued. Raises `WrongState` if the batch may not be resent, for example
        because some of its events were erased.
        """
        return past_requests.resend(current_hub(), self.webhook_id)


class SentEvent(BaseModel):
    """Links a batch to one published event in it. A batch's links are in the order of its body."""

    batch = models.ForeignKey(SentBatch, models.CASCADE, db_constraint=False, related_name="links")
    #: The event's primary key.
    position = models.BigIntegerField()

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["position"], name="webhook_batch_link_position")]


class BatchAttempt(BaseModel):
    """An attempt to send a batch, with the endpoint's response or the error."""

    batch = models.ForeignKey(
        SentBatch, models.CASCADE, db_constraint=False, related_name="attempts"
    )
    at = models.DateTimeField()
    delivered = models.BooleanField()
    status = models.PositiveSmallIntegerField(null=True)
    error = models.TextField(blank=True)
    duration = models.FloatField()
    response = models.TextField(blank=True)
    #: True if an erasure has blanked `response`.
    is_erased = models.BooleanField(null=True)
    #: The host that the request was sent to, if it is known.
    host = models.CharField(max_length=270, null=True)

    class Meta:
        default_permissions = ()
        ordering = ["at"]

    def __str__(self) -> str:
        return f"Attempt at {self.at:%Y-%m-%d %H:%M:%S}: {self.error or f'HTTP {self.status}'}"
