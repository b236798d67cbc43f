"""A customer's endpoint."""

import copy
import re
import time
import uuid
from datetime import datetime, timedelta
from typing import Any

from django.core.exceptions import ValidationError
from django.db import models, router, transaction
from django.dispatch import Signal
from django.utils import timezone
from django.utils.text import capfirst

from .... import operations
from ....config import certificates, parsing, secrets
from ....config.endpoint import Endpoint
from ....config.secrets import generate_secret
from ....config.urls import parse_url
from ....errors import ConfigurationError, WrongState
from .. import validation
from ..concealing import conceals_row
from .encryption import UNREADABLE, EncryptedJSON, EncryptedText, Unreadable
from .recoveries import Recovery

ENDPOINT_APP_ID = re.compile(r"ep_[0-9a-f]{32}")

#: Sent inside the transaction that changes where, whether or what an endpoint is sent.
delivery_changed = Signal()

_PEOPLE = [("staff", "staff"), ("customer", "customer")]
_OPTIONS = (
    "max_events",
    "max_bytes",
    "concurrency",
    "rate_limit",
    "set_aside_after",
    "success_statuses",
)
ENCRYPTED_FIELDS = ("url", "secret", "retired_secrets", "headers", "oauth2", "client_cert")
#: A change to one of these is worth an attempt at once.
_DELIVERY_FIELDS = {*ENCRYPTED_FIELDS, "enabled", "paused_by", "envelope", *_OPTIONS}


def new_app_id() -> str:
    return f"ep_{uuid.uuid4().hex}"


class _Endpoints(models.QuerySet["WebhookEndpoint"]):
    """These have credentials among their arguments."""

    create = conceals_row(models.QuerySet.create)
    get_or_create = conceals_row(models.QuerySet.get_or_create)
    update_or_create = conceals_row(models.QuerySet.update_or_create)
    update = conceals_row(models.QuerySet.update)
    bulk_create = conceals_row(models.QuerySet.bulk_create)
    bulk_update = conceals_row(models.QuerySet.bulk_update)


class _Manager(models.Manager["WebhookEndpoint"]):
    """A manager passes its arguments on from a frame of its own."""

    create = conceals_row(models.Manager.create)
    get_or_create = conceals_row(models.Manager.get_or_create)
    update_or_create = conceals_row(models.Manager.update_or_create)
    update = conceals_row(models.Manager.update)

    def get_queryset(self) -> _Endpoints:
        return _Endpoints(self.model, using=self._db)


class WebhookEndpoint(models.Model):
    """Where one tenant wants some of its events.

    `save` writes only the fields that were changed on this instance, so that a stale one undoes
    nobody's rotation, pause or disabling. Columns added since 0.1 allow null, for its processes.
    """

    app_id = models.CharField(max_length=35, unique=True, default=new_app_id, editable=False)
    tenant = models.CharField(max_length=255, db_index=True)
    url = EncryptedText("URL", max_length=2048)
    description = models.CharField(max_length=255, blank=True)
    secret = EncryptedText(max_length=255, default=generate_secret, editable=False)
    #: `[secret, until]` pairs, with `until` in seconds since the epoch.
    retired_secrets = EncryptedJSON(default=list, editable=False)
    headers = EncryptedJSON(default=dict, blank=True)
    oauth2 = EncryptedJSON(null=True, blank=True)
    #: PEM text.
    client_cert = EncryptedText("client certificate", null=True, blank=True)
    event_types = models.JSONField(default=list, blank=True)
    enabled = models.BooleanField(default=True)
    #: Set when a worker disabled it, as opposed to a person.
    disabled_reason = models.TextField(blank=True, editable=False)
    #: Only version 0.1 uses it. The column stays for its processes during a deploy.
    reenabled_at = models.DateTimeField(null=True, editable=False)
    created_at = models.DateTimeField(default=timezone.now, editable=False)
    paused_by = models.CharField(max_length=8, null=True, editable=False, choices=_PEOPLE)
    disabled_by = models.CharField(max_length=8, null=True, editable=False, choices=_PEOPLE)
    #: Of the tenant and the idempotency key that it was made with.
    creation_digest = models.CharField(max_length=32, null=True, unique=True, editable=False)
    #: Of the URL, for searching.
    host = models.CharField(max_length=270, null=True, editable=False)
    notify_email = models.EmailField("address for notices", null=True, blank=True)
    set_aside_mailed_at = models.DateTimeField(null=True, editable=False)
    failing_since = models.DateTimeField(null=True, editable=False)
    # An option that is null follows the setting of its name.
    envelope = models.BooleanField(null=True, default=True, blank=True)
    max_events = models.PositiveIntegerField(null=True, blank=True)
    max_bytes = models.PositiveIntegerField(null=True, blank=True)
    concurrency = models.PositiveSmallIntegerField(null=True, blank=True)
    rate_limit = models.CharField(max_length=32, null=True, blank=True)
    set_aside_after = models.FloatField(null=True, blank=True, default=300)
    success_statuses = models.JSONField(null=True, blank=True)

    objects = _Manager()

    #: The values of the fields as they were last read or written.
    _stored: dict[str, Any] = {}

    class Meta:
        verbose_name = "endpoint"

    def __str__(self) -> str:
        return f"{self.label} of {self.tenant}"

    @conceals_row
    def save(self, *args: Any, **kwargs: Any) -> None:
        using = kwargs.get("using") or router.db_for_write(type(self), instance=self)
        is_new = self.pk is None or self._state.adding or using != self._state.db
        self._validate(is_new=is_new)
        changed = self._changed_fields()
        if not is_new and "tenant" in changed:
            raise ValidationError(
                {"tenant": "It cannot change: the endpoint holds that tenant's events."}
            )
        asked = kwargs.get("update_fields")
        written = changed | {"tenant"} if asked is None else set(asked)
        changed &= written
        if is_new or "url" in changed:
            self.host = self.host_of_url
            written |= {"host"}
        if not is_new:
            if "enabled" in changed:
                self.disabled_reason = ""
                self.disabled_by = None if self.enabled else self.disabled_by
                written |= {"disabled_reason", "disabled_by"}
            if changed & {
                "enabled",
                "paused_by",
                "url",
            }:  # It gets the whole of history_days again.
                self.failing_since = timezone.now() if self.failing_since else None
                written |= {"failing_since"}
            kwargs["update_fields"] = written
        with transaction.atomic(using):
            super().save(*args, **kwargs)
            if not is_new and changed & _DELIVERY_FIELDS:
                resumed = bool(changed & {"enabled", "paused_by"})
                delivery_changed.send(
                    type(self), instance=self, using=using, ends_any_pause=resumed
                )
        self._remember(None if is_new else written)

    @classmethod
    def from_db(cls, *args: Any, **kwargs: Any) -> Any:
        endpoint = super().from_db(*args, **kwargs)
        endpoint._remember(None)
        return endpoint

    def refresh_from_db(
        self, using: Any = None, fields: Any = None, *args: Any, **kwargs: Any
    ) -> None:
        super().refresh_from_db(using, fields, *args, **kwargs)
        self._remember(fields)

    @conceals_row
    def clean(self) -> None:
        self._validate(is_new=self._state.adding, skip_blank=True)

    @property
    def origin(self) -> str:
        """All of the URL that is safe to show."""
        try:
            return parse_url(self.url).origin
        except ValueError:
            return f"//{self.host}" if self.host else "(no valid URL)"

    @property
    def host_of_url(self) -> str:
        """What `host` should hold. That is stale after a `QuerySet.update` of the URL."""
        return self.origin.partition("//")[2]

    @property
    def is_unreadable(self) -> bool:
        """Whether it was encrypted with a key that this process lacks."""
        return any(isinstance(value, Unreadable) for value in self._stored.values())

    @property
    def public_key(self) -> str | None:
        """What its receiver verifies with, if its secret is an ed25519 key."""
        return secrets.public_key(self.secret) if self.uses_ed25519 else None

    @property
    def uses_ed25519(self) -> bool:
        return bool(self.secret.startswith(secrets.PRIVATE_PREFIX))

    @property
    def label(self) -> str:
        """Tells it from another on the same host, without its path, which may hold a token."""
        return f"{self.origin} ({self.description or self.app_id[:11]})"

    @property
    def old_secrets_end(self) -> datetime | None:
        """When the last secret that was rotated out stops being used, if that is still to come."""
        retired = () if self.is_unreadable else self.retired_secrets
        left = max((until for _, until in retired), default=0) - time.time()
        return timezone.now() + timedelta(seconds=left) if left > 0 else None

    @property
    def hold(self) -> str | None:
        """Why nothing is sent to it, in the words of `AppStatus.paused_reason`."""
        return "disabled" if not self.enabled else "operator" if self.paused_by else None

    @conceals_row
    def as_endpoint(self) -> Endpoint:
        if self.is_unreadable:
            raise ConfigurationError(f"{UNREADABLE}.")
        retired = [secret for secret, until in self.retired_secrets if until > time.time()]
        return Endpoint(
            self.url,
            [self.secret, *retired],
            headers=self.headers,
            oauth2=self.oauth2,
            client_cert=self.client_cert
            and parsing.named("client_cert", certificates.pasted_certificate, self.client_cert),
            envelope=self.envelope is not False,
            **{name: getattr(self, name) for name in _OPTIONS},
        )

    def status(self) -> operations.AppStatus:
        return operations.statuses([self.app_id])[0]

    @conceals_row
    def rotate_secret(
        self, grace: timedelta | float = timedelta(hours=24), *, ed25519: bool | None = None
    ) -> str:
        """Make a new secret and return it. Requests are signed with both until `grace` ends.

        It is of the same kind as the old one, unless `ed25519` says otherwise.
        """
        now = time.time()
        end = now + parsing.named("grace", parsing.seconds_or_zero, grace)
        using = router.db_for_write(type(self), instance=self)
        with transaction.atomic(using):
            stored = self.locked(using)
            if stored.is_unreadable:
                raise ConfigurationError(f"Nothing was changed: {UNREADABLE}.")
            old: list[Any] = [[stored.secret, end], *stored.retired_secrets]
            stored.retired_secrets = [
                [one, min(until, end)] for one, until in old if min(until, end) > now
            ]
            stored.secret = generate_secret(
                ed25519=stored.uses_ed25519 if ed25519 is None else ed25519
            )
            stored.save(using=using)
        self.refresh_from_db(using, ["secret", "retired_secrets"])
        return str(self.secret)

    @conceals_row
    def end_old_secrets(self) -> None:
        """Sign with the current secret alone from now on."""
        using = router.db_for_write(type(self), instance=self)
        with transaction.atomic(using):
            stored = self.locked(using)
            stored.retired_secrets = []
            stored.save(using=using)
        self.refresh_from_db(using, ["retired_secrets"])

    def recover(
        self, since: datetime, until: datetime | None = None, *, everything: bool = False
    ) -> Recovery:
        """Have the workers send what it missed in that time, or all, oldest first."""
        since, until = validation.clean_period(since, until)
        using = router.db_for_write(type(self), instance=self)
        with transaction.atomic(using):
            if not self.locked(using).enabled:
                raise WrongState("This endpoint is disabled. Enable it first.")
            running = self.recoveries.using(using).filter(position__lt=models.F("last"))
            recovery = Recovery(endpoint=self, since=since, until=until, everything=everything)
            found = (
                recovery.candidates()
                .filter(state__in=recovery.states)
                .aggregate(
                    total=models.Count("pk"), first=models.Min("event"), last=models.Max("event")
                )
            )
            first, recovery.last, recovery.total = (
                found["first"] or 1,
                found["last"] or 0,
                found["total"],
            )
            covering = running.filter(
                since__lte=since, last__gte=recovery.last, everything__in={True, everything}
            )
            if earlier := covering.first():
                return earlier
            recovery.position = first - 1
            recovery.save(using=using)
            delivery_changed.send(type(self), instance=self, using=using, ends_any_pause=False)
        return recovery

    def locked(self, using: str) -> "WebhookEndpoint":
        """The stored row, locked by a write, since SQLite has no other way."""
        row = type(self).objects.using(using).filter(pk=self.pk)
        row.update(tenant=models.F("tenant"))
        return row.select_for_update().get()

    def _values(self) -> dict[str, Any]:
        names = (field.attname for field in self._meta.fields if not field.primary_key)
        return {name: vars(self)[name] for name in names if name in vars(self)}

    def _remember(self, names: Any) -> None:
        values = {
            name: value for name, value in self._values().items() if names is None or name in names
        }
        copies = {
            name: copy.copy(value) if isinstance(value, dict | list) else value
            for name, value in values.items()
        }
        self._stored = {**self._stored, **copies}

    def _changed_fields(self) -> set[str]:
        return {
            name for name, value in self._values().items() if self._stored.get(name, ...) != value
        }

    def _validate(self, *, is_new: bool, skip_blank: bool = False) -> None:
        """Only what is new, so that a rule made since does not keep a row from being disabled."""
        names = self._values().keys() if is_new else self._changed_fields()
        if self.is_unreadable and not set(ENCRYPTED_FIELDS).isdisjoint(names):
            raise ValidationError(f"Nothing was changed: {UNREADABLE}.")
        errors = {}
        for name, clean in validation.CLEANERS.items():
            if name not in names or (skip_blank and getattr(self, name) == ""):
                continue  # A form reports a blank itself.
            try:
                setattr(self, name, clean(getattr(self, name)))
                limit = getattr(self._meta.get_field(name), "max_length", None)
                if limit and len(getattr(self, name) or "") > limit:
                    raise ValueError(f"is longer than {limit:,} characters")
            except ValueError as error:
                errors[name] = f"The {name.replace('_', ' ')} {error}."
        if errors:
            raise ValidationError(errors)
        try:
            if self.url and {"url", "headers", "oauth2", "client_cert"} & names:
                self.as_endpoint()
        except ConfigurationError as error:
            raise ValidationError(capfirst(str(error)) or "") from None


def endpoints() -> models.QuerySet[WebhookEndpoint]:
    """From the primary: a replica may not have a new endpoint, or a corrected URL, yet."""
    return WebhookEndpoint.objects.using(primary())


def endpoints_of(tenant: str) -> list[WebhookEndpoint]:
    # Compared again here, since some databases ignore case and trailing spaces.
    return [one for one in endpoints().filter(tenant=tenant).order_by("pk") if one.tenant == tenant]


def primary() -> str:
    """The alias of the database that has the endpoints and the event log."""
    return router.db_for_write(WebhookEndpoint)
