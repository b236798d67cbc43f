"""Finds published events and the requests that carried them, and erases events."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, cast

from django.db.models import Exists, OuterRef, Q, QuerySet

from ...base.encoding import AppId
from ...base.text import printable
from ...hub import erasing, erasing_text, searching
from ...hub.erasing_text import Erased
from ...hub.validation import tenant_argument
from .databases import primary
from .models import BatchAttempt, Delivery, SentBatch, SentEvent, WebhookEndpoint, WebhookEvent
from .models.columns import to_column
from .project import current_hub
from .searching import in_search_text, of_events, of_tenant

__all__ = ["Erased", "attempts", "erase", "erase_text", "events", "search"]


class _Any:
    """A filter that was not given. A blank one matches nothing: the result may be erased."""


def events(
    *,
    tenant: AppId | type[_Any] = _Any,
    text: AppId | type[_Any] = _Any,
    words: AppId | type[_Any] = _Any,
    data: Mapping[str, Any] | type[_Any] = _Any,
    event_type: str | type[_Any] = _Any,
    endpoint: WebhookEndpoint | type[_Any] = _Any,
    state: str | type[_Any] = _Any,
    since: datetime | None = None,
    until: datetime | None = None,
) -> QuerySet[WebhookEvent]:
    """Published events in any state, newest first. Each has its fates in `deliveries`.

    `text` is whole words in a row, and `words` is whole words anywhere; either may be an event id
    or a webhook id instead. `data` maps a dotted path to its value, or to a list of values.
    """
    found: QuerySet[WebhookEvent] = WebhookEvent.objects.order_by("-pk").defer("search_text")
    if tenant is not _Any:
        found = of_tenant(found, tenant_argument(tenant))
    if None in (text, words, data) or not all((event_type, endpoint, state)):
        return found.none()
    for given, as_query in [
        (text, searching.text_query),
        (words, searching.words_query),
        (data, searching.data_query),
    ]:
        if given is not _Any:
            found = found.filter(of_events(as_query(given)))
    if event_type is not _Any:
        found = found.filter(event_type__iexact=printable(str(event_type).strip()))
    fate = {} if endpoint is _Any else {"endpoint": cast(WebhookEndpoint, endpoint).app_id}
    if fate := fate | ({} if state is _Any else {"state": str(state)}):
        found = found.filter(Exists(Delivery.objects.filter(event=OuterRef("pk"), **fate)))
    if since:
        found = found.filter(created_at__gte=since, prunable_from__gte=since)
    return found.filter(created_at__lte=until) if until else found


def attempts(event: WebhookEvent) -> QuerySet[BatchAttempt]:
    """Every attempt that carried the event, newest first. `batch.app_id` tells the endpoint."""
    batches = SentEvent.objects.filter(position=event.pk).values("batch")
    found = BatchAttempt.objects.filter(batch__in=batches).select_related("batch")
    return found.defer("batch__body", "batch__search_text", "batch__rendered").order_by(
        "-at", "-pk"
    )


def erase(events: QuerySet[WebhookEvent]) -> int:
    """Remove these events, and the answers to them, everywhere. Returns how many.

    If Redis cannot be reached, that is logged, and recovery finishes the erasure there.
    """
    event_ids = list(events.using(primary()).values_list("event_id", flat=True))
    return erasing.erase(current_hub(), event_ids).events


def erase_text(
    text: AppId,
    *,
    tenant: AppId | None = None,
    app_ids: Iterable[AppId] = (),
    dry_run: bool = False,
) -> Erased:
    """Remove every event that has these whole words in a row, and say what was where.

    It reaches the published events of `tenant`, by default of all tenants, and all that their
    endpoints and the apps of `app_ids` got from `buffer_event`.
    """
    return erasing_text.erase_text(current_hub(), text, tenant, app_ids, dry_run)


def search(
    text: str, batches: QuerySet[SentBatch] | None = None, *, tenant: str | None = None
) -> QuerySet[SentBatch]:
    """Batches, by event id or webhook id, which are indexed; or by app id, tenant or `words`."""
    batches = SentBatch.objects.all() if batches is None else batches
    query, name = searching.words_query(text), printable(str(text).strip())
    if query.webhook_id:
        return batches.filter(webhook_id=query.webhook_id)
    published = events(words=text, tenant=_Any if tenant is None else tenant).order_by()
    carrying = SentEvent.objects.filter(position__in=published.values("pk")).values("batch")
    if query.event_id and carrying.exists():
        return batches.filter(pk__in=carrying)
    if query.event_id:  # The log lacks it, but a request that has its whole body may not.
        return batches.filter(body__contains=query.event_id)
    owned = [one.app_id for one in current_hub().store.endpoints_of(name)]
    by_name = Q(app_id=to_column(name)) | Q(app_id__in=owned)
    return batches.filter(in_search_text(query) | Q(pk__in=carrying) | by_name)
