"""Rows that stand for work which must survive a crash."""

import uuid

from django.db import models
from django.utils import timezone

from .base import BaseModel


class OutboxEntry(BaseModel):
    """The events of one call, from their transaction until Redis has them."""

    #: Names the proof in Redis that this row was appended.
    receipt = models.UUIDField(default=uuid.uuid4)
    app_id = models.CharField(max_length=765)
    #: Joined by newlines.
    events = models.BinaryField()
    size = models.BigIntegerField()
    event_count = models.PositiveIntegerField()
    #: How many parts hold the events in place of this row, if they are too many for a statement.
    part_count = models.PositiveIntegerField(null=True)
    #: As JSON.
    idempotency_key = models.TextField()
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["app_id", "id"], name="webhook_batch_outbox_app")]


class OutboxPart(BaseModel):
    """A piece of the key and the events of the entry with this receipt, in the order of ids."""

    receipt = models.UUIDField(db_index=True)
    events = models.BinaryField()

    class Meta:
        default_permissions = ()


class PendingSync(BaseModel):
    """An endpoint has changed, and Redis has yet to be told."""

    app_id = models.CharField(max_length=35)
    due_at = models.DateTimeField(default=timezone.now)
    #: Nothing reads it any more.
    ends_any_pause = models.BooleanField(null=True)

    class Meta:
        default_permissions = ()


class PendingNotice(BaseModel):
    """A mail to a customer. `hub.records.Notice` says what its fields mean."""

    app_id = models.CharField(max_length=35, db_index=True)
    kind = models.CharField(max_length=16)
    address = models.CharField(max_length=254)
    error = models.TextField()
    tries = models.PositiveSmallIntegerField()
    due_at = models.DateTimeField(default=timezone.now, db_index=True)

    class Meta:
        default_permissions = ()


class PendingErasure(BaseModel):
    """`hub.records.Erasure` says what its fields mean."""

    event_ids = models.JSONField()
    webhook_ids = models.JSONField()
    until = models.DateTimeField()
    digests = models.JSONField(null=True)
    tombstone = models.BigIntegerField(null=True)

    class Meta:
        default_permissions = ()


class Tombstone(BaseModel):
    """`hub.records.Tombstone` says what its fields mean."""

    #: As `to_column` writes them.
    app_ids = models.JSONField()
    fingerprint = models.TextField()
    until = models.DateTimeField(db_index=True)

    class Meta:
        default_permissions = ()


class LimitedAction(BaseModel):
    """Something that a customer did, and may do only so often."""

    #: Of the tenant and the kind of action.
    digest = models.CharField(max_length=32, db_index=True)
    at = models.DateTimeField(default=timezone.now)

    class Meta:
        default_permissions = ()


class LinkRevocation(BaseModel):
    """A tenant's links to the portal no longer work if they were made until then."""

    #: Of the tenant.
    digest = models.CharField(max_length=32, db_index=True)
    #: In seconds since the epoch, as a link has it.
    until = models.FloatField()

    class Meta:
        default_permissions = ()
