"""Finds published events and the requests that carried them, and erases events."""

from collections.abc import Iterable
from typing import Any

from django.db.models import QuerySet

from ...base.encoding import AppId
from ...hub.core import current_hub
from ...hub.erasure import event_erasure, text_erasure
from ...hub.erasure.findings import Erased
from ...hub.search import event_search
from .databases import primary
from .models import BatchAttempt, SentBatch, SentEvent, WebhookEvent
from .search_conditions import MeetsCondition, found_by

__all__ = ["Erased", "attempts", "erase", "erase_text", "events", "search"]


def events(**filters: Any) -> QuerySet[WebhookEvent]:
    """Published events in any state, newest first. Each has its fates in `deliveries`.

    The filters are `tenant`, `text`, `words`, `data`, `event_type`, `endpoint`, `state`, `since`,
    `until` and `before`. One that is blank matches nothing.
    """
    return found_by(event_search.search_of(filters))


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
    return event_erasure.erase(current_hub(), event_ids).events


def erase_text(
    text: AppId,
    *,
    tenant: AppId | None = None,
    app_ids: Iterable[AppId] = (),
    dry_run: bool = False,
) -> Erased:
    """Remove every event that has these whole words in a row, and say what was where.

    By default it reaches everything. Otherwise it reaches the published events of `tenant`, or of
    all tenants, and all that their endpoints and the apps of `app_ids` got from `buffer_event`.
    """
    return text_erasure.erase_text(current_hub(), text, tenant, app_ids, dry_run)


def search(
    text: str, batches: QuerySet[SentBatch] | None = None, *, tenant: str | None = None
) -> QuerySet[SentBatch]:
    """Batches, by event id or webhook id, which are indexed; or by app id, tenant or `words`."""
    batches = SentBatch.objects.order_by("-last_attempt_at") if batches is None else batches
    return batches.filter(
        MeetsCondition(event_search.request_condition(current_hub(), text, tenant))
    )
