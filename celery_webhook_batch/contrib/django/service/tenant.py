"""The rules for what a tenant, or staff on its behalf, may do."""

from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from django.core.exceptions import ValidationError
from django.db import IntegrityError, transaction
from django.db.models import F, QuerySet

from .... import operations
from ....base.encoding import AppId
from ....base.text import span
from ....errors import ConfigurationError, WebhookBatchError, WrongState
from ....runtime.celery_apps import find_celery_app
from ....runtime.core import runtime_for
from .. import history, validation
from ..concealing import conceals_row
from ..event_log import example_event
from ..log_writing import LogWriter
from ..models import Delivery, LimitedAction, Recovery, WebhookEndpoint, WebhookEvent
from ..models.columns import digest
from ..models.encryption import UNREADABLE
from ..models.endpoint import endpoints, endpoints_of, primary
from ..models.events import send_again
from . import health
from .health import Health

_CUSTOMERS_FIELDS = {
    *("url", "description", "event_types", "headers", "envelope", "rate_limit", "notify_email"),
    *("oauth2", "client_cert"),
}
STAFF_FIELDS = ("max_events", "max_bytes", "concurrency", "set_aside_after", "success_statuses")
_HELD = "Our staff have stopped this endpoint. Please ask them about it."


class NotFound(WebhookBatchError):
    """The tenant has no such endpoint or event. Whether another has is not told."""


class LimitReached(WebhookBatchError):
    """The tenant may have or do no more of this just now. Nothing was changed."""


class TenantWebhooks:
    """One tenant's endpoints and events. An endpoint is named by its `app_id`.

    The messages of `NotFound`, `LimitReached`, `WrongState` and `ValidationError` are for the
    customer. Those of other errors are not. With `staff`, no limit applies.
    """

    most_endpoints = 20
    #: How many of each, and in how many seconds.
    limits = {"test events": (10, 60), "recoveries": (10, 3600), "retries and resends": (60, 60)}

    def __init__(self, tenant: AppId, *, staff: bool = False) -> None:
        self.tenant = validation.clean_argument("tenant", validation.clean_tenant, tenant)
        self.staff = staff
        self._person = "staff" if staff else "customer"

    def endpoints(self) -> list[WebhookEndpoint]:
        return endpoints_of(self.tenant)

    def endpoint(self, app_id: str) -> WebhookEndpoint:
        found = endpoints().filter(app_id=app_id).first() if app_id.isprintable() else None
        if found is None or found.tenant != self.tenant:
            raise NotFound("There is no such endpoint.")
        return found

    def readable_endpoint(self, app_id: str) -> WebhookEndpoint:
        """For a caller that needs its URL or its credentials."""
        if (endpoint := self.endpoint(app_id)).is_unreadable:
            raise ConfigurationError(f"Nothing can be shown or changed: {UNREADABLE}.")
        return endpoint

    def health(self, app_id: str) -> Health:
        return health.of([self.endpoint(app_id)], staff=self.staff)[0]

    @conceals_row
    def create(self, *, idempotency_key: str | None = None, **fields: Any) -> WebhookEndpoint:
        """With a key that has made an endpoint before, it returns that one."""
        endpoint = WebhookEndpoint(tenant=self.tenant, **self._allowed(fields))
        key = digest(self.tenant, str(idempotency_key or endpoint.app_id))
        endpoint.creation_digest = key
        try:
            with transaction.atomic(primary()):
                # A write, so that two requests cannot both take the last place.
                endpoints().filter(tenant=self.tenant).update(tenant=F("tenant"))
                others = [one for one in self.endpoints() if one.creation_digest != key]
                if len(others) >= self.most_endpoints and not self.staff:
                    raise LimitReached(f"You can have at most {self.most_endpoints} endpoints.")
                endpoint.save(using=primary())
        except IntegrityError:
            return endpoints().get(creation_digest=key)
        return endpoint

    @conceals_row
    def update(self, app_id: str, /, **fields: Any) -> WebhookEndpoint:
        """Change these fields, and no other."""
        return _saved(self.readable_endpoint(app_id), **self._allowed(fields))

    def delete(self, app_id: str) -> None:
        self._unless_held(app_id).delete()

    def pause(self, app_id: str) -> None:
        """Keep new events, and send them on `resume`."""
        self._set_pause(self._unless_held(app_id), self._person)

    def resume(self, app_id: str) -> None:
        endpoint = _enabled(self._unless_held(app_id))
        if endpoint.paused_by:
            self._set_pause(endpoint, None)
        elif self.health(app_id).state in ("paused", "gone"):
            operations.resume(app_id)
        else:
            raise WrongState("This endpoint is not paused.")

    def disable(self, app_id: str) -> None:
        """Record new events as not sent, for `recover`."""
        _saved(self._unless_held(app_id), enabled=False, disabled_by=self._person)

    def enable(self, app_id: str) -> None:
        _saved(self._unless_held(app_id), enabled=True)

    def retry(self, app_id: str) -> None:
        """Try a failing endpoint now."""
        _enabled(self.endpoint(app_id))
        self._count("retries and resends")
        try:
            operations.retry(app_id)
        except WrongState:
            raise WrongState("No request is waiting to be tried again just now.") from None

    def replay(self, app_id: str) -> int:
        """Have the events that were set aside wait again. Returns how many."""
        _enabled(self.endpoint(app_id))
        self._count("recoveries")
        try:
            return operations.replay(app_id).events
        except WrongState:
            raise WrongState("No events are set aside.") from None

    def rotate_secret(
        self,
        app_id: str,
        grace: timedelta | float = timedelta(hours=24),
        ed25519: bool | None = None,
    ) -> str:
        endpoint = self.endpoint(app_id)
        if grace and endpoint.old_secrets_end and len(endpoint.retired_secrets) >= 4:
            raise LimitReached("Too many old secrets are still in use. End those first.")
        return endpoint.rotate_secret(grace, ed25519=ed25519)

    def end_old_secrets(self, app_id: str) -> None:
        self.readable_endpoint(app_id).end_old_secrets()

    def send_test(
        self, app_id: str, event_type: str | None = None, *, timeout: float = 10
    ) -> operations.Attempt:
        """Send `webhook.ping`, or the catalogue's example of a type, and wait for the answer."""
        _enabled(self._unless_held(app_id))
        self._count("test events")
        try:
            event = example_event(event_type)
        except ValueError as error:
            raise WrongState(f"The event type {error}.") from None
        got = operations.ping(app_id, event=event, timeout=timeout)
        return replace(got, error=self.explain(got.error)) if got.error else got

    def recover(
        self,
        app_id: str,
        since: datetime,
        until: datetime | None = None,
        *,
        everything: bool = False,
    ) -> Recovery:
        endpoint = _enabled(self.endpoint(app_id))
        self._count("recoveries")
        return endpoint.recover(since, until, everything=everything)

    def events(self, **filters: Any) -> QuerySet[WebhookEvent]:
        """It takes the filters of `history.events`, other than `tenant`."""
        return history.events(tenant=self.tenant, **filters)

    def event(self, event_id: str) -> WebhookEvent:
        found = self.events().filter(event_id=event_id).first() if event_id.isprintable() else None
        if found is None:
            raise NotFound("There is no such event.")
        return found

    def send_again(self, event_id: str, app_id: str) -> None:
        """In a new request, with the same event id."""
        rows = Delivery.objects.using(primary()).filter(
            event=self.event(event_id), endpoint=_enabled(self.endpoint(app_id))
        )
        if not rows.exists():
            raise NotFound("That event was not meant for this endpoint.")
        self._count("retries and resends")
        if not send_again(rows):
            raise WrongState("That event is already waiting to be sent.")
        writer = runtime_for(find_celery_app()).shared(LogWriter)
        transaction.on_commit(lambda: writer.wake([app_id]), primary())

    def explain(self, error: str) -> str:
        """An attempt's error, as far as this caller may read it."""
        return error if self.staff else health.for_customers(error)

    def _allowed(self, fields: dict[str, Any]) -> dict[str, Any]:
        refused = sorted(
            fields.keys() - _CUSTOMERS_FIELDS - set(STAFF_FIELDS if self.staff else ())
        )
        if refused:
            raise ValidationError(f"These cannot be set: {', '.join(refused)}.")
        return fields

    def _unless_held(self, app_id: str) -> WebhookEndpoint:
        endpoint = self.endpoint(app_id)
        if not self.staff and health.of([endpoint], staff=False)[0].is_held_by_staff:
            raise WrongState(_HELD)
        return endpoint

    def _set_pause(self, endpoint: WebhookEndpoint, paused_by: str | None) -> None:
        with transaction.atomic(primary()):
            stored = endpoint.locked(primary())
            if stored.paused_by == "staff" and not self.staff:  # They paused it just now.
                raise WrongState(_HELD)
            _saved(stored, paused_by=paused_by)

    def _count(self, kind: str) -> None:
        """It writes before it counts, so that requests at the same time see each other."""
        if self.staff:
            return
        (most, seconds), key = self.limits[kind], digest(self.tenant, kind)
        actions = LimitedAction.objects.using(primary())
        own = actions.create(digest=key)
        if actions.filter(digest=key, at__gt=own.at - timedelta(seconds=seconds)).count() > most:
            own.delete()
            raise LimitReached(f"The limit is {most} {kind} in {span(seconds)}. Try again later.")


def _enabled(endpoint: WebhookEndpoint) -> WebhookEndpoint:
    if not endpoint.enabled:
        raise WrongState("This endpoint is disabled. Enable it first.")
    return endpoint


def _saved(endpoint: WebhookEndpoint, **fields: Any) -> WebhookEndpoint:
    for name, value in fields.items():
        setattr(endpoint, name, value)
    endpoint.save()
    return endpoint
