"""The Django app's tables."""

import re
import time
import uuid
from collections.abc import Callable
from datetime import timedelta
from typing import Any
from urllib.parse import quote, unquote

from django.core.exceptions import ValidationError
from django.db import models, router, transaction
from django.dispatch import Signal
from django.utils import timezone

from ... import operations
from ...config import parsing
from ...config.endpoint import Endpoint, clean_headers
from ...config.urls import parse_url
from ...endpoint import generate_secret
from ...errors import ConfigurationError
from . import validation

ENDPOINT_APP_ID = re.compile(r"ep_[0-9a-f]{32}")

#: Sent inside the transaction that changes where or whether an endpoint is sent to.
delivery_changed = Signal()


def new_app_id() -> str:
    return f"ep_{uuid.uuid4().hex}"


def to_column(app_id: str) -> str:
    """An app id may hold a NUL, which a text column may not."""
    return quote(app_id, safe="")


from_column = unquote


class WebhookEndpoint(models.Model):
    """Where one tenant wants some of its events."""

    app_id = models.CharField(max_length=35, unique=True, default=new_app_id, editable=False)
    tenant = models.CharField(max_length=255, db_index=True)
    url = models.CharField("URL", max_length=2048)
    description = models.CharField(max_length=255, blank=True)
    secret = models.CharField(max_length=255, default=generate_secret, editable=False)
    #: `[secret, until]` pairs, with `until` in seconds since the epoch.
    retired_secrets = models.JSONField(default=list, editable=False)
    headers = models.JSONField(default=dict, blank=True)
    event_types = models.JSONField(default=list, blank=True)
    enabled = models.BooleanField(default=True)
    #: Set when it was disabled for a full backlog, as opposed to by a person.
    disabled_reason = models.TextField(blank=True, editable=False)
    reenabled_at = models.DateTimeField(null=True, editable=False)
    created_at = models.DateTimeField(default=timezone.now, editable=False)

    _secret_as_loaded: str | None = None

    class Meta:
        verbose_name = "endpoint"

    def __str__(self) -> str:
        return f"{self.origin} ({self.tenant})"

    def save(self, *args: Any, **kwargs: Any) -> None:
        using = kwargs.get("using") or router.db_for_write(type(self), instance=self)
        watched = ("url", "secret", "headers", "enabled")
        stored = type(self).objects.using(using).filter(pk=self.pk)
        before = stored.values(*watched, "tenant", "retired_secrets").first()
        if before and self.secret == self._secret_as_loaded:
            # A stale instance must not bring back a secret that was rotated away.
            self.secret, self.retired_secrets = before["secret"], before["retired_secrets"]
        self._validate(check_address=not before or before["url"] != self.url)
        if before and before["tenant"] != self.tenant:
            raise ValidationError(
                {"tenant": "It cannot change: the endpoint holds that tenant's events."}
            )
        fields = kwargs.get("update_fields")
        changed = {
            name
            for name in watched
            if before and before[name] != getattr(self, name) and (fields is None or name in fields)
        }
        if "enabled" in changed:
            self.disabled_reason, self.reenabled_at = "", timezone.now() if self.enabled else None
            if fields is not None:
                kwargs["update_fields"] = {*fields, "disabled_reason", "reenabled_at"}
        with transaction.atomic(using):
            super().save(*args, **kwargs)
            if changed or not (before or self.enabled):
                delivery_changed.send(type(self), instance=self, using=using)
        if fields is None or "secret" in fields:
            self._secret_as_loaded = self.secret

    @classmethod
    def from_db(cls, *args: Any, **kwargs: Any) -> Any:
        endpoint = super().from_db(*args, **kwargs)
        endpoint._secret_as_loaded = vars(endpoint).get("secret")
        return endpoint

    def refresh_from_db(
        self, using: Any = None, fields: Any = None, *args: Any, **kwargs: Any
    ) -> None:
        super().refresh_from_db(using, fields, *args, **kwargs)
        if fields is None or "secret" in fields:
            self._secret_as_loaded = vars(self).get("secret")

    def clean(self) -> None:
        self._validate(check_address=True, skip_blank=True)

    @property
    def origin(self) -> str:
        """All of the URL that is safe to show."""
        try:
            return parse_url(self.url).origin
        except ValueError:
            return "(no valid URL)"

    def as_endpoint(self) -> Endpoint:
        retired = [secret for secret, until in self.retired_secrets if until > time.time()]
        return Endpoint(self.url, [self.secret, *retired], headers=self.headers)

    def status(self) -> operations.AppStatus:
        return operations.statuses([self.app_id])[0]

    def rotate_secret(self, grace: timedelta | float = timedelta(hours=24)) -> str:
        """Make a new secret and return it. Requests are signed with both until `grace` ends."""
        now = time.time()
        end = now + parsing.named("grace", parsing.seconds_or_zero, grace)
        using = router.db_for_write(type(self), instance=self)
        with transaction.atomic(using):
            stored = type(self).objects.using(using).select_for_update().get(pk=self.pk)
            old: list[Any] = [[stored.secret, end], *stored.retired_secrets]
            stored.retired_secrets = [
                [one, min(until, end)] for one, until in old if min(until, end) > now
            ]
            stored.secret = generate_secret()
            stored.save(using=using, update_fields=["secret", "retired_secrets"])
        self.secret, self.retired_secrets = stored.secret, stored.retired_secrets
        self._secret_as_loaded = self.secret
        return self.secret

    def _validate(self, *, check_address: bool, skip_blank: bool = False) -> None:
        cleaners: dict[str, Callable[[Any], Any]] = {
            "tenant": validation.clean_tenant,
            "url": validation.clean_url,
            "secret": lambda secret: validation.clean_secret(secret or generate_secret()),
            "headers": lambda headers: clean_headers(headers or {}),
            "event_types": validation.clean_patterns,
        }
        errors = {}
        for name, clean in cleaners.items():
            if skip_blank and getattr(self, name) == "":
                continue  # A form reports that itself.
            try:
                setattr(self, name, clean(getattr(self, name)))
                limit = getattr(self._meta.get_field(name), "max_length", None)
                if limit and len(getattr(self, name)) > limit:
                    raise ValueError(f"is longer than {limit:,} characters")
                if name == "url" and check_address:
                    validation.check_address(self.url)
            except ValueError as error:
                errors[name] = f"The {name.replace('_', ' ')} {error}."
        if errors:
            raise ValidationError(errors)
        try:
            if self.url:
                self.as_endpoint()
        except ConfigurationError as error:
            raise ValidationError(str(error).capitalize()) from None


class OutboxEntry(models.Model):
    """The events of one call, from their transaction until Redis has them."""

    #: Names the proof in Redis that this row was appended.
    receipt = models.UUIDField(default=uuid.uuid4)
    app_id = models.CharField(max_length=765)
    #: Joined by newlines.
    events = models.BinaryField()
    size = models.BigIntegerField()
    #: Null in a row that version 0.1 wrote.
    event_count = models.PositiveIntegerField(null=True)
    #: As JSON.
    idempotency_key = models.TextField()
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["app_id", "id"], name="webhook_batch_outbox_app")]


class PendingSync(models.Model):
    """An endpoint has changed, and Redis has yet to be told."""

    app_id = models.CharField(max_length=35)
    due_at = models.DateTimeField(default=timezone.now)

    class Meta:
        default_permissions = ()


class SentBatch(models.Model):
    """A batch that was attempted."""

    webhook_id = models.CharField(max_length=36, unique=True)
    app_id = models.CharField(max_length=765, db_index=True)
    body = models.TextField()
    event_count = models.PositiveIntegerField("events")
    delivered = models.BooleanField()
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
        """Send it again with the same id and bytes, ahead of the app's waiting events."""
        return operations.resend(from_column(self.app_id), self.webhook_id, self.body.encode())


class SentEvent(models.Model):
    """Finds the batches that carried an event made by `publish`."""

    batch = models.ForeignKey(SentBatch, models.CASCADE, related_name="event_ids")
    event_id = models.CharField(max_length=36, db_index=True)

    class Meta:
        default_permissions = ()


class BatchAttempt(models.Model):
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


def endpoints() -> models.QuerySet[WebhookEndpoint]:
    """From the primary: a replica may not have a new endpoint, or a corrected URL, yet."""
    return WebhookEndpoint.objects.using(router.db_for_write(WebhookEndpoint))
