"""Internal models: work that must survive a crash, rate limits and revoked portal links."""

import uuid

from django.db import models
from django.utils import timezone

from .base import BaseModel


class OutboxEntry(BaseModel):
    """An outbox row, which holds the events of one call such as `buffer_event` or `publish`.

    The row is written in the application's transaction. After the commit, events from
    `buffer_event` are moved to Redis, and events from `publish` to the event log.
    """

    #: Names the Redis key which records that this row was appended, so that it is appended once.
    receipt = models.UUIDField(default=uuid.uuid4)
    app_id = models.CharField(max_length=765)
    #: The events joined by newlines, or one JSON document if they were published.
    events = models.BinaryField()
    size = models.BigIntegerField()
    event_count = models.PositiveIntegerField()
    #: How many `OutboxPart` rows hold the events instead, if they are too large for one statement.
    part_count = models.PositiveIntegerField(null=True)
    #: Encoded as JSON.
    idempotency_key = models.TextField()
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["app_id", "id"], name="webhook_batch_outbox_app")]


class OutboxPart(BaseModel):
    """One piece of an `OutboxEntry` that is too large for a single SQL statement.

    An entry and its pieces share a `receipt` value. Joining the pieces in id order restores the
    entry's idempotency key and events.
    """

    receipt = models.UUIDField(db_index=True)
    events = models.BinaryField()

    class Meta:
        default_permissions = ()


class PendingSync(BaseModel):
    """A change to an endpoint, such as a new URL or a deletion, that Redis does not reflect yet."""

    app_id = models.CharField(max_length=35)
    due_at = models.DateTimeField(default=timezone.now)
    #: This column is no longer read.
    ends_any_pause = models.BooleanField(null=True)

    class Meta:
        default_permissions = ()


class PendingNotice(BaseModel):
    """A mail to a customer about an endpoint, waiting to be sent.

    The fields are explained on `Notice`, in `hub/records.py`.
    """

    app_id = models.CharField(max_length=35, db_index=True)
    kind = models.CharField(max_length=16)
    address = models.CharField(max_length=254)
    error = models.TextField()
    tries = models.PositiveSmallIntegerField()
    due_at = models.DateTimeField(default=timezone.now, db_index=True)

    class Meta:
        default_permissions = ()


class PendingErasure(BaseModel):
    """An erasure whose events are gone from the database, but must still be removed from Redis.

    The fields are explained on `Erasure`, in `hub/records.py`.
    """

    event_ids = models.JSONField()
    webhook_ids = models.JSONField()
    until = models.DateTimeField()
    digests = models.JSONField(null=True)
    tombstone = models.BigIntegerField(null=True)
    is_dismissal = models.BooleanField(null=True)

    class Meta:
        default_permissions = ()


class Tombstone(BaseModel):
    """Keeps an erased event from being recorded again by an attempt that was already under way.

    The fields are explained on `Tombstone`, in `hub/records.py`.
    """

    #: The app ids are percent-encoded.
    app_ids = models.JSONField()
    fingerprint = models.TextField()
    until = models.DateTimeField(db_index=True)

    class Meta:
        default_permissions = ()


class LimitedAction(BaseModel):
    """One use of a rate-limited customer action, such as sending a test event."""

    #: A digest of the tenant and the kind of action.
    digest = models.CharField(max_length=32, db_index=True)
    at = models.DateTimeField(default=timezone.now)

    class Meta:
        default_permissions = ()


class LinkRevocation(BaseModel):
    """Revokes every portal link that was made for a tenant up to the time `until`."""

    #: A digest of the tenant.
    digest = models.CharField(max_length=32, db_index=True)
    #: In seconds since the epoch, like the creation time in a link.
    until = models.FloatField()

    class Meta:
        default_permissions = ()
