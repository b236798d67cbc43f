"""Finds published events and the requests that carried them, and erases events."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from ... import operations
from ...base.encoding import AppId
from ...base.text import printable
from ...hub.core import current_hub
from ...hub.erasure import event_erasure, text_erasure
from ...hub.erasure.findings import Erased
from ...hub.history import past_requests
from ...hub.records import LoggedEvent, PastAttempt
from ...hub.search import event_search, search_terms

__all__ = ["Erased", "attempts", "erase", "erase_text", "events", "resend", "search"]


@dataclass(frozen=True)
class SentBatch:
    webhook_id: str
    app_id: str
    #: What was sent.
    body: str = field(repr=False)
    event_count: int
    delivered: bool
    last_result: str
    last_attempt_at: datetime


def events(*, limit: int | None = None, **filters: Any) -> list[LoggedEvent]:
    """Published events in any state, newest first. Each has its fates in `deliveries`.

    The filters are `tenant`, `text`, `words`, `data`, `event_type`, `endpoint`, `state`, `since`,
    `until` and `before`. One that is blank matches nothing.
    """
    with (hub := current_hub()).store.long_work():
        return event_search.events(hub, filters, limit)


def attempts(record: LoggedEvent | SentBatch | str) -> list[PastAttempt]:
    """Every attempt at an event or a batch, which may be given by its id. Newest first."""
    name = getattr(record, "event_id", None) or getattr(record, "webhook_id", record)
    return current_hub().store.past_attempts(search_terms.id_query(name))


def search(text: str, *, tenant: AppId | None = None, limit: int | None = 100) -> list[SentBatch]:
    """Batches, newest first: by event id or webhook id; or by app id, tenant or `words`."""
    hub = current_hub()
    with hub.store.long_work():
        found = hub.store.find_requests(event_search.request_condition(hub, text, tenant), limit)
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
        for request, at, result, delivered, _ in hub.store.past_requests(found)
    )
    return sorted(batches, key=lambda one: one.last_attempt_at, reverse=True)


def resend(batch: SentBatch | str) -> operations.Change:
    """Send a batch again with its id and bytes, after earlier resends and before new events."""
    name = getattr(batch, "webhook_id", batch)
    return past_requests.resend(current_hub(), printable(str(name).strip()))


def erase(events: Iterable[LoggedEvent]) -> int:
    """Remove these events, and the answers to them, everywhere. Returns how many.

    If Redis cannot be reached, that is logged, and recovery finishes the erasure there.
    """
    return event_erasure.erase(current_hub(), [one.event_id for one in events]).events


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
