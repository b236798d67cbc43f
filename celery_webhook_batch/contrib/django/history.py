"""Finds published events and the requests that carried them, and erases events."""

from collections.abc import Iterable
from typing import Any

from django.db.models import Q, QuerySet

from ...base.encoding import AppId
from ...base.text import printable
from ...hub.endpoints.validation import tenant_argument
from ...hub.erasure import erasing, erasing_text
from ...hub.erasure.erasing_text import Erased
from ...hub.search import browsing, searching
from ...hub.store.rows import to_column
from .databases import primary
from .models import BatchAttempt, SentBatch, SentEvent, WebhookEvent
from .project import current_hub
from .searching import found_by, in_search_text

__all__ = ["Erased", "attempts", "erase", "erase_text", "events", "search"]


def events(**filters: Any) -> QuerySet[WebhookEvent]:
    """Published events in any state, newest first. Each has its fates in `deliveries`.

    The filters are `tenant`, `text`, `words`, `data`, `event_type`, `endpoint`, `state`, `since`,
    `until` and `before`. One that is blank matches nothing.
    """
    return found_by(browsing.search_of(filters))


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
    batches = SentBatch.objects.order_by("-last_attempt_at") if batches is None else batches
    if tenant is not None:
        own = current_hub().store.endpoints_of(tenant_argument(tenant))
        batches = batches.filter(app_id__in=[one.app_id for one in own])
    query, name = searching.words_query(text), printable(str(text).strip())
    if query.webhook_id:
        return batches.filter(webhook_id=query.webhook_id)
    published = events(words=text, **({} if tenant is None else {"tenant": tenant})).order_by()
    carrying = SentEvent.objects.filter(position__in=published.values("pk")).values("batch")
    if query.event_id and carrying.exists():
        return batches.filter(pk__in=carrying)
    if query.event_id:  # The log lacks it, but a request that has its whole body may not.
        return batches.filter(body__contains=query.event_id)
    owned = [one.app_id for one in current_hub().store.endpoints_of(name)]
    by_name = Q(app_id=to_column(name)) | Q(app_id__in=owned)
    return batches.filter(in_search_text(query) | Q(pk__in=carrying) | by_name)
