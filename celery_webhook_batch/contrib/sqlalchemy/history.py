"""Finds published events and the requests that carried them, reports usage, and erases data."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime

from ... import operations
from ...base.encoding import AppId
from ...base.text import printable
from ...hub.core import current_hub
from ...hub.erasure import event_erasure
from ...hub.erasure.findings import Erased
from ...hub.erasure.tenant_erasure import TenantErasure
from ...hub.history import past_requests
from ...hub.history.shared_api import erase_tenant, erase_text, erasure_progress, usage
from ...hub.records import LoggedEvent, PastAttempt, State
from ...hub.search import event_search, search_terms
from ...hub.search.event_search import NOT_GIVEN, HasAppId, HasEventId, NotGiven, Time
from ...hub.tenants.records import Usage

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
    "resend",
    "search",
    "usage",
]


@dataclass(frozen=True)
class SentBatch:
    """A request in the history, with the result of its last attempt."""

    webhook_id: str
    app_id: str
    #: The body that was sent.
    body: str = field(repr=False)
    event_count: int
    delivered: bool
    last_result: str
    last_attempt_at: datetime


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
    limit: int | None = None,
) -> list[LoggedEvent]:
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
    with (hub := current_hub()).store.long_work():
        return event_search.events(hub, filters, limit)


def attempts(record: LoggedEvent | SentBatch | str) -> list[PastAttempt]:
    """Return every attempt to send an event or a batch, newest first.

    `record` can also be an event id or a webhook id.
    """
    record_id = getattr(record, "event_id", None) or getattr(record, "webhook_id", record)
    return current_hub().store.past_attempts(search_terms.id_query(record_id))


def search(text: str, *, tenant: AppId | None = None, limit: int | None = 100) -> list[SentBatch]:
    """Find recorded requests, newest first.

    `text` is an event id, a webhook id, an app id, a tenant, or words in the request's events. Only
    a search for an event id or a webhook id uses an index.
    """
    hub = current_hub()
    with hub.store.long_work():
        condition = event_search.request_condition(hub, text, tenant)
        request_ids = hub.store.find_requests(condition, event_search.parse_limit(limit))
    batches = (
        SentBatch(
            request.webhook_id,
            request.app_id,
            request.rendered or past_requests.standard_body(hub, request),
            request.event_count,
            delivered,
            result,
            at,
        )
        for request, at, result, delivered, _ in hub.store.past_requests(request_ids)
    )
    return sorted(batches, key=lambda batch: batch.last_attempt_at, reverse=True)


def resend(batch: SentBatch | str) -> operations.Change:
    """Send a past batch again, with the same webhook id and the same body.

    `batch` can also be a webhook id. The batch goes after earlier resends and before new events.
    """
    webhook_id = getattr(batch, "webhook_id", batch)
    return past_requests.resend(current_hub(), printable(str(webhook_id).strip()))


def erase(events: Iterable[LoggedEvent]) -> int:
    """Erase these events from the database and from Redis, and return how many there were.

    The endpoints' recorded responses to the events are erased too. If Redis cannot be reached, a
    warning is logged, and the periodic `recover` task removes the events from Redis later.
    """
    return event_erasure.erase(current_hub(), [event.event_id for event in events]).events
