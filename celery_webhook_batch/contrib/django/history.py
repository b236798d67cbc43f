"""Finds published events and the requests that carried them, and erases events."""

from datetime import datetime
from typing import cast

from django.db.models import Exists, F, OuterRef, Q, QuerySet

from ...base.encoding import AppId
from ...base.text import printable
from ...hub import erasing
from ...hub.searching import interpret
from ...hub.validation import tenant_argument
from .databases import primary
from .models import BatchAttempt, Delivery, SentBatch, SentEvent, WebhookEndpoint, WebhookEvent
from .models.columns import Leading, to_column
from .project import current_hub

__all__ = ["attempts", "erase", "events", "search"]


class _Any:
    """A filter that was not given. A blank one matches nothing: the result may be erased."""


def events(
    *,
    tenant: AppId | type[_Any] = _Any,
    text: str | type[_Any] = _Any,
    event_type: str | type[_Any] = _Any,
    endpoint: WebhookEndpoint | type[_Any] = _Any,
    state: str | type[_Any] = _Any,
    since: datetime | None = None,
    until: datetime | None = None,
) -> QuerySet[WebhookEvent]:
    """Published events in any state, newest first. Each has its fates in `deliveries`.

    `text` is an event id, a webhook id, or anything that a person can see in the event.
    """
    found: QuerySet[WebhookEvent] = WebhookEvent.objects.order_by("-pk").defer("search_text")
    if tenant is not _Any:
        found = of_tenant(found, tenant_argument(tenant))
    if not all((text, event_type, endpoint, state)):
        return found.none()
    if text is not _Any:
        found = found.filter(matching(str(text)))
    if event_type is not _Any:
        found = found.filter(event_type__iexact=printable(str(event_type).strip()))
    fate = {} if endpoint is _Any else {"endpoint": cast(WebhookEndpoint, endpoint).app_id}
    if fate := fate | ({} if state is _Any else {"state": str(state)}):
        found = found.filter(Exists(Delivery.objects.filter(event=OuterRef("pk"), **fate)))
    if since:
        found = found.filter(created_at__gte=since)
    return found.filter(created_at__lte=until) if until else found


def of_tenant(events: QuerySet[WebhookEvent], tenant: str) -> QuerySet[WebhookEvent]:
    return events.filter(Leading(F("tenant"), tenant)).order_by("-tenant", "-pk")


def matching(text: str) -> Q:
    kind, folded = interpret(text)
    if kind == "event_id":
        return Q(event_id=folded)
    if kind == "webhook_id":
        return Q(pk__in=SentEvent.objects.filter(batch__webhook_id=folded).values("position"))
    return Q(search_text__contains=folded) if folded else Q(pk=None)


def attempts(event: WebhookEvent) -> QuerySet[BatchAttempt]:
    """Every attempt that carried the event, newest first. `batch.app_id` tells the endpoint."""
    found = BatchAttempt.objects.filter(
        batch__in=SentEvent.objects.filter(position=event.pk).values("batch")
    )
    return found.select_related("batch").defer("batch__body").order_by("-at", "-pk")


def erase(events: QuerySet[WebhookEvent]) -> int:
    """Remove these events, and the answers to them, everywhere. Returns how many.

    If Redis fails, this raises. The database is then done, and recovery finishes the rest.
    """
    event_ids = list(events.using(primary()).values_list("event_id", flat=True))
    erasing.erase(current_hub(), event_ids)
    return len(event_ids)


def search(text: str, batches: QuerySet[SentBatch] | None = None) -> QuerySet[SentBatch]:
    """Batches, by event id or webhook id, which are indexed; or by app id, tenant or text."""
    batches, text = SentBatch.objects.all() if batches is None else batches, printable(text.strip())
    if interpret(text)[0] == "webhook_id":
        return batches.filter(webhook_id=text.lower())
    owned = [one.app_id for one in current_hub().store.endpoints_of(text)]
    carried = WebhookEvent.objects.filter(matching(text)).values("pk")
    carrying = SentEvent.objects.filter(position__in=carried).values("batch")
    if interpret(text)[0] == "event_id" and carrying.exists():
        return batches.filter(pk__in=carrying)
    return batches.filter(
        Q(body__icontains=text) | Q(pk__in=carrying) | Q(app_id__in=[to_column(text), *owned])
    )
