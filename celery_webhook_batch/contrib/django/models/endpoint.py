"""The model of a customer's endpoint."""

import copy
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, ClassVar

from django.db import models, router, transaction
from django.db.models.deletion import Collector
from django.utils import timezone

from .... import operations
from ....base.paging import pages
from ....config.secrets import generate_secret
from ....hub.core import current_hub
from ....hub.endpoints import changes, redis_sync
from ....hub.endpoints.formats import default_envelope
from ....hub.endpoints.record import (
    FIELDS,
    EndpointFacts,
    EndpointRecord,
    kind_from_column,
    kind_to_column,
    new_app_id,
)
from ....hub.errors import InvalidEndpoint
from ....hub.jobs import starting
from ....hub.tenants import audit
from ..concealing import conceals_row
from ..connector import DjangoConnector
from ..databases import primary_alias
from ..validation import as_validation_error, clean_period
from .base import BaseModel, PrimaryManager, PrimaryQuerySet
from .columns import PlainInMigrations
from .encryption import EncryptedJSON, EncryptedText
from .events import Delivery
from .recoveries import Recovery

_ACTOR_CHOICES = [("staff", "staff"), ("customer", "customer")]


class _KindField(PlainInMigrations, models.CharField):
    """The field for an endpoint's `kind`. Its column stores only the first four characters."""

    def from_db_value(self, value: str | None, *_: Any) -> str | None:
        return kind_from_column(value)

    def get_prep_value(self, value: Any) -> Any:
        return kind_to_column(super().get_prep_value(value))

    def run_validators(self, value: Any) -> None:
        super().run_validators(kind_to_column(value))


class _EndpointQuerySet(PrimaryQuerySet["WebhookEndpoint"]):
    """A queryset that keeps the credentials passed to its writing methods out of error reports."""

    create = conceals_row(models.QuerySet.create)
    get_or_create = conceals_row(models.QuerySet.get_or_create)
    update_or_create = conceals_row(models.QuerySet.update_or_create)
    update = conceals_row(models.QuerySet.update)
    bulk_update = conceals_row(models.QuerySet.bulk_update)

    @conceals_row
    def bulk_create(self, objs: Iterable["WebhookEndpoint"], *args: Any, **kwargs: Any) -> Any:
        """Fill in any unset `format` and `envelope` from the settings, and insert the endpoints.

        Django field defaults are not used for this. They would also apply when an older version's
        dump is loaded, and so could change how existing endpoints receive events. The audit log
        records each endpoint that is added or changed.
        """
        rows = list(objs)
        for row in rows:
            settings = current_hub().settings
            row.format = row.format or settings.default_format
            if row.envelope is None:
                row.envelope = default_envelope(settings, row.format)
        if not rows or self.db != primary_alias():
            return super().bulk_create(rows, *args, **kwargs)
        hub, app_ids = current_hub(), [row.app_id for row in rows]
        with hub.store.atomic():
            # Compare the stored rows, since a conflicting endpoint may be skipped or updated.
            before = {old.app_id: old for old in hub.store.endpoints(app_ids)}
            created = super().bulk_create(rows, *args, **kwargs)
            after = hub.store.endpoints(app_ids)
            audit.record_changes(hub, ((before.get(new.app_id), new) for new in after))
        return created


class _EndpointManager(PrimaryManager["WebhookEndpoint"]):
    """A manager that keeps the credentials passed to its writing methods out of error reports.

    Wrapping the queryset is not enough, because a manager method holds the arguments in a stack
    frame of its own.
    """

    create = conceals_row(models.Manager.create)
    get_or_create = conceals_row(models.Manager.get_or_create)
    update_or_create = conceals_row(models.Manager.update_or_create)
    update = conceals_row(models.Manager.update)

    queryset_class = _EndpointQuerySet


class WebhookEndpoint(EndpointFacts, BaseModel):
    """A stored endpoint: where one tenant receives its events, and which events it wants.

    `save` writes only the fields that were changed on this instance. A stale instance therefore
    cannot undo someone else's secret rotation, pause or disabling.

    The fields are explained on `EndpointRecord`, in `hub/endpoints/record.py`.
    """

    app_id = models.CharField(max_length=35, unique=True, default=new_app_id, editable=False)
    tenant = models.CharField(max_length=255, db_index=True)
    kind = _KindField(max_length=4, null=True, blank=True, default="push")
    is_rest_hook = models.BooleanField(null=True, editable=False)
    url = EncryptedText("URL", max_length=2048, blank=True)
    description = models.CharField(max_length=255, blank=True)
    secret = EncryptedText(max_length=255, default=generate_secret, editable=False)
    retired_secrets = EncryptedJSON(default=list, editable=False)
    headers = EncryptedJSON(default=dict, blank=True)
    oauth2 = EncryptedJSON(null=True, blank=True)
    destination = EncryptedJSON(null=True, blank=True)
    client_cert = EncryptedText("client certificate", null=True, blank=True)
    ca_cert = models.TextField("CA certificate", null=True, blank=True)
    format = models.CharField(max_length=64, null=True, blank=True)
    event_types = models.JSONField(default=list, blank=True)
    filter = models.JSONField(null=True, blank=True)
    all_tenants = models.BooleanField(null=True, default=False, blank=True)
    staff_owned = models.BooleanField("owned by staff", null=True, default=False, blank=True)
    metadata = models.JSONField(null=True, blank=True)
    enabled = models.BooleanField(default=True)
    catches_up = models.BooleanField(null=True, editable=False)
    disabled_reason = models.TextField(blank=True, editable=False)
    created_at = models.DateTimeField(default=timezone.now, editable=False)
    paused_by = models.CharField(max_length=8, null=True, editable=False, choices=_ACTOR_CHOICES)
    disabled_by = models.CharField(max_length=8, null=True, editable=False, choices=_ACTOR_CHOICES)
    creation_digest = models.CharField(max_length=32, null=True, unique=True, editable=False)
    host = models.CharField(max_length=270, null=True, editable=False)
    notify_email = models.EmailField("address for notices", null=True, blank=True)
    notify_language = models.CharField(max_length=35, null=True, blank=True)
    set_aside_mailed_at = models.DateTimeField(null=True, editable=False)
    failing_since = models.DateTimeField(null=True, editable=False)
    last_error = models.TextField(null=True, editable=False)
    gone_at = models.DateTimeField(null=True, editable=False)
    polled_at = models.DateTimeField(null=True, editable=False)
    challenge_due_at = models.DateTimeField(null=True, editable=False)
    challenges = models.IntegerField(null=True, editable=False)
    silent_since = models.DateTimeField(null=True, editable=False)
    is_told_failing = models.BooleanField(null=True, editable=False)
    told_at = models.JSONField(null=True, editable=False)
    envelope = models.BooleanField(null=True, default=True, blank=True)
    max_events = models.PositiveIntegerField(null=True, blank=True)
    max_bytes = models.PositiveIntegerField(null=True, blank=True)
    concurrency = models.PositiveSmallIntegerField(null=True, blank=True)
    rate_limit = models.CharField(max_length=32, null=True, blank=True)
    set_aside_after = models.FloatField(null=True, blank=True, default=300)
    success_statuses = models.JSONField(null=True, blank=True)

    objects: ClassVar[_EndpointManager] = _EndpointManager()

    #: The values of the fields as they were last read or written.
    _stored: dict[str, Any] = {}
    #: Set when this package deletes the row itself, so that `on_delete` does not clean up twice.
    is_deleted_by_the_hub = False

    class Meta:
        verbose_name = "endpoint"
        indexes = [models.Index(fields=["all_tenants"], name="webhook_batch_all_tenants")]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if not args:  # Unless `envelope` is given, the format decides it when the row is added.
            kwargs.setdefault("envelope", None)
        super().__init__(*args, **kwargs)

    def __str__(self) -> str:
        return f"{self.label} of {self.tenant}"

    @conceals_row
    def save(self, *args: Any, **kwargs: Any) -> None:
        """Validate and save the endpoint, writing only the changed fields of an existing row.

        Raises `ValidationError` for an invalid value, or for a change to a fixed field such as
        `tenant`. The audit log records the change in the same transaction.
        """
        hub = current_hub()
        using = kwargs.get("using") or router.db_for_write(type(self), instance=self)
        hub.runtime.shared(DjangoConnector).require_workers_table(using, self._meta.db_table)
        if self.pk is None or self._state.adding or using != self._state.db:
            with as_validation_error():
                new = changes.build_endpoint(hub, self._values(FIELDS))
            self._copy_fields(new, FIELDS)
            with transaction.atomic(using):
                overwritten = None
                if self.pk is not None:  # Django then updates the row with that key, if any.
                    with suppress(WebhookEndpoint.DoesNotExist):
                        overwritten = self._lock_and_read(using)
                _record_change(using, overwritten, new)
                super().save(*args, **kwargs)
            self._mark_unchanged(None)
            return
        changed, update_fields = self._changed_fields(), kwargs.get("update_fields")
        written = changed if update_fields is None else set(update_fields)
        with transaction.atomic(using), as_validation_error():
            old = self._lock_and_read(using)
            new = changes.apply_fields(hub, old, self._values(written.intersection(FIELDS)))
            written |= new.differences(old)
            self._copy_fields(new, written.intersection(FIELDS))
            if new.app_id != old.app_id:
                Recovery.objects.using(using).filter(endpoint__app_id=old.app_id).delete()
                Delivery.objects.using(using).filter(endpoint__app_id=old.app_id).update(
                    endpoint=new.app_id
                )
            # With empty `update_fields`, Django would not send its save signals.
            kwargs["update_fields"] = written or (["tenant"] if update_fields is None else [])
            redis_sync.note_change(hub, old, new)
            _record_change(using, old, new)  # Before any change that a `post_save` receiver makes.
            super().save(*args, **kwargs)
        self._mark_unchanged(written)

    @classmethod
    def from_db(cls, *args: Any, **kwargs: Any) -> Any:
        endpoint = super().from_db(*args, **kwargs)
        endpoint._mark_unchanged(None)
        return endpoint

    def refresh_from_db(
        self, using: Any = None, fields: Any = None, *args: Any, **kwargs: Any
    ) -> None:
        super().refresh_from_db(using, fields, *args, **kwargs)
        self._mark_unchanged(fields)

    @conceals_row
    def clean(self) -> None:
        saved = type(self).objects.filter(pk=self.pk).first()
        with as_validation_error():
            try:
                if saved:
                    edited = self._values(self._changed_fields().intersection(FIELDS))
                    changes.apply_fields(current_hub(), saved.record, edited)
                else:
                    changes.build_endpoint(current_hub(), self._values(FIELDS))
            except InvalidEndpoint as error:
                problems = error.problems.items()  # A form already reports a blank tenant.
                if other_problems := {
                    name: text for name, text in problems if name != "tenant" or self.tenant
                }:
                    raise InvalidEndpoint(other_problems) from None

    @classmethod
    def from_record(cls, record: EndpointRecord) -> "WebhookEndpoint":
        """Return a model instance with the record's values, without querying the database."""
        endpoint = cls(**copy.deepcopy({name: getattr(record, name) for name in FIELDS}))
        endpoint._state.adding, endpoint._state.db = record.id is None, primary_alias()
        endpoint._mark_unchanged(None)
        return endpoint

    @property
    def record(self) -> EndpointRecord:
        """Return the endpoint's field values as an `EndpointRecord`, which needs no Django."""
        return EndpointRecord(**self._values(FIELDS))

    def status(self) -> operations.AppStatus:
        """Return the endpoint's current delivery status, such as its backlog and last error."""
        return operations.statuses([self.app_id])[0]

    @conceals_row
    def rotate_secret(
        self, grace: timedelta | float = timedelta(hours=24), *, ed25519: bool | None = None
    ) -> str:
        """Give the endpoint a new signing secret, and return it.

        Requests are signed with both the old and the new secret until `grace` (a `timedelta` or
        seconds) has passed. The new secret is of the same kind as the old one, a shared secret or
        an ed25519 key, unless `ed25519` says otherwise.
        """
        return self._copy_secrets(changes.rotate_secret(current_hub(), self.app_id, grace, ed25519))

    @conceals_row
    def end_old_secrets(self) -> None:
        """Stop signing requests with earlier secrets now, ending a rotation's grace period."""
        self._copy_secrets(changes.end_old_secrets(current_hub(), self.app_id))

    def recover(
        self, since: datetime, until: datetime | None = None, *, everything: bool = False
    ) -> Recovery:
        """Have workers send the events that the endpoint missed in this period, oldest first.

        Events that became dead letters count as missed. With `everything`, delivered events are
        sent again too. `until` defaults to now.

        Returns the background job, whose `total` and `remaining()` show its progress. Raises
        `WrongState` if the endpoint is disabled, and `ValidationError` for an invalid period.
        """
        period = clean_period(since, until)
        return Recovery.from_record(
            starting.send_period(
                current_hub(), self.app_id, "recover", period, everything=everything
            )
        )

    def _lock_and_read(self, using: str) -> EndpointRecord:
        """Lock the endpoint's row until the transaction ends, and return its stored values."""
        row = WebhookEndpoint.objects.using(using).filter(pk=self.pk)
        row.update(tenant=models.F("tenant"))  # SQLite has no other way to lock.
        return row.select_for_update().get().record

    def _copy_fields(self, record: EndpointRecord, names: Iterable[str]) -> None:
        vars(self).update({name: getattr(record, name) for name in names})

    def _copy_secrets(self, record: EndpointRecord) -> str:
        """Copy the record's saved secrets to this instance, and return the current secret."""
        self._copy_fields(record, names := ("secret", "retired_secrets"))
        self._mark_unchanged(names)
        return record.secret

    def _values(self, names: Iterable[str]) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}

    def _loaded_values(self) -> dict[str, Any]:
        """Return the values of all fields except the primary key and any that are deferred."""
        names = (field.attname for field in self._meta.fields if not field.primary_key)
        return self._values(name for name in names if name in vars(self))

    def _mark_unchanged(self, names: Any) -> None:
        """Remember the named fields' current values, so that `save` treats them as unchanged.

        If `names` is `None`, this applies to all the loaded fields.
        """
        copies = {
            name: copy.deepcopy(value) if isinstance(value, dict | list) else value
            for name, value in self._loaded_values().items()
            if names is None or name in names
        }
        self._stored = {**self._stored, **copies}

    def _changed_fields(self) -> set[str]:
        loaded = self._loaded_values()
        return {name for name, value in loaded.items() if self._stored.get(name, ...) != value}


def _record_change(using: str, old: EndpointRecord | None, new: EndpointRecord | None) -> None:
    """Record a change to an endpoint in the audit log.

    `using` is the alias of the database in which the endpoint changed. Nothing is recorded unless
    that is the database that workers read, since an endpoint in any other is only a copy.
    """
    if using == primary_alias():
        audit.record_change(current_hub(), old, new)


def delete_through_the_model(app_ids: Iterable[str]) -> None:
    """Delete endpoints' rows through the ORM, so that the project's `on_delete` rules apply."""
    for page in pages(app_ids):
        rows = WebhookEndpoint.objects.filter(app_id__in=page)
        for row in rows:
            row.is_deleted_by_the_hub = True
        # A queryset's `delete` would read the rows again, and so lose the mark.
        collector = Collector(primary_alias(), origin=rows[0] if len(rows) == 1 else rows)
        collector.collect(list(rows))
        collector.delete()


@conceals_row
def before_delete(instance: WebhookEndpoint, using: str, **_: Any) -> None:
    """Record an endpoint's deletion in the audit log, on `pre_delete`.

    The endpoint's row is locked first, as in the hub's own calls, to avoid a deadlock.
    """
    if not instance.is_deleted_by_the_hub:
        with (store := current_hub().store).atomic():  # On SQLite, this takes the write lock.
            for stored in store.lock_endpoints([instance.app_id], wait=True):
                # For a subclass with its own table, Django sends the signal for both tables.
                if instance._meta.concrete_model is WebhookEndpoint:
                    _record_change(using, stored, None)


def on_delete(instance: WebhookEndpoint, **_: Any) -> None:
    """Arrange to remove a deleted endpoint's events and history, on `post_delete`.

    A signal is used because deleting a queryset or cascading does not call the model's `delete`.
    """
    if not instance.is_deleted_by_the_hub:
        redis_sync.note_deletion(current_hub(), instance.app_id)
