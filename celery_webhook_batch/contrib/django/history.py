"""Finds published events and the requests that carried them, reports usage, and erases data."""

from collections.abc import Mapping

from django.db.models import QuerySet

from ...base.encoding import AppId
from ...hub.core import current_hub
from ...hub.erasure import event_erasure
from ...hub.erasure.findings import Erased
from ...hub.erasure.tenant_erasure import TenantErasure
from ...hub.history.shared_api import erase_tenant, erase_text, erasure_progress, usage
from ...hub.records import State
from ...hub.search import event_search
from ...hub.search.event_search import NOT_GIVEN, HasAppId, HasEventId, NotGiven, Time
from ...hub.tenants.records import Usage
from .databases import primary_alias
from .models import BatchAttempt, SentBatch, SentEvent, WebhookEvent
from .search_conditions import MeetsCondition, events_meeting, with_clean_period

__all__ = [
    "Erased",
    "TenantErasure",
    "Usage",
    "attempts",
    "erase",
    "erase_tenant",
    "erase_text",
    "erasure_progress",
    "events",
    "search",
    "usage",
]


def events(
    *,
    tenant: AppId | NotGiven = NOT_GIVEN,
    text: AppId | NotGiven = NOT_GIVEN,
    words: AppId | NotGiven = NOT_GIVEN,
    data: Mapping[str, object] | NotGiven = NOT_GIVEN,
    event_type: str | NotGiven = NOT_GIVEN,
    endpoint: str | HasAppId | NotGiven = NOT_GIVEN,
    state: State | NotGiven = NOT_GIVEN,
    since: Time | None = None,
    until: Time | None = None,
    before: str | HasEventId | None = None,
) -> QuerySet[WebhookEvent]:
    """Find published events, newest first. An event's `deliveries` give its delivery states.

    An event must match every filter that is given. A blank filter matches nothing.

    - `text`: these whole words in a row, in the event's type or data.
    - `words`: each of these whole words, anywhere in the event's type or data.
    - `data`: these values at these dotted paths, such as `{"shop.id": [7, 9]}`.
    - `endpoint` and `state`: a delivery to this endpoint, in this state.
    - `since` and `until`: the period in which the event was published.
    - `before`: only events older than this event or event id, to get the next page.
    """
    filters = {
        "tenant": tenant,
        "text": text,
        "words": words,
        "data": data,
        "event_type": event_type,
        "endpoint": endpoint,
        "state": state,
        "since": since,
        "until": until,
        "before": before,
    }
    wanted = with_clean_period(event_search.build_search(filters))
    return events_meeting(current_hub().store.event_condition(wanted), wanted)


def attempts(event: WebhookEvent) -> QuerySet[BatchAttempt]:
    """Return every attempt to send the event, newest first.

    An attempt's `batch.app_id` names the endpoint that it went to.
    """
    batches = SentEvent.objects.filter(position=event.pk).values("batch")
    all_attempts = BatchAttempt.objects.filter(batch__in=batches).select_related("batch")
    return all_attempts.defer("batch__body", "batch__search_text", "batch__rendered").order_by(
        "-at", "-pk"
    )


def erase(events: QuerySet[WebhookEvent]) -> int:
    """Erase these events from the database and from Redis, and return how many there were.

    The endpoints' recorded responses to the events are erased too. If Redis cannot be reached, a
    warning is logged, and the periodic `recover` task removes the events from Redis later.
    """
    event_ids = list(events.using(primary_alias()).values_list("event_id", flat=True))
    return event_erasure.erase(current_hub(), event_ids).events


def search(
    text: str, batches: QuerySet[SentBatch] | None = None, *, tenant: str | None = None
) -> QuerySet[SentBatch]:
    """Find recorded requests, newest first.

    `text` is an event id, a webhook id, an app id, a tenant, or words in the request's events. Only
    a search for an event id or a webhook id uses an index. Pass `batches` to search within a
    queryset, which keeps its own order.
    """
    batches = SentBatch.objects.order_by("-last_attempt_at") if batches is None else batches
    return batches.filter(
        MeetsCondition(event_search.request_condition(current_hub(), text, tenant))
    )
