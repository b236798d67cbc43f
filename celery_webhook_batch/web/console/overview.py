"""The console's first page, an overview of delivery.

It says whether the sending side is at fault, shows charts, and lists the endpoints, worst first.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from ...base.text import capitalised, format_duration, plural, printable
from ...hub.endpoints.record import EndpointRecord
from ...hub.records import DeliveryCounts
from ...hub.search.search_terms import LONGEST_QUERY
from ...hub.status import health, timeline
from ...hub.status.health import Health
from ...hub.status.roster import Entry
from ...operations import Metrics
from ..http_messages import WebResponse
from ..portal import forms, paging
from ..portal.wording import badge_of
from . import lists, surveys, timeline_charts
from .visit import StaffVisitor

#: The states in which somebody has chosen that events wait, or in which the customer has to act.
_DELIBERATE = ("paused", "disabled", "suspended", "unverified", "unpolled")
_STATES = ("failing", "gone", "late", "aside", *_DELIBERATE, "unknown", "healthy")
_LABELS = {**health.LABELS, "aside": "Events set aside"}


def _by_backlog(entry: Entry) -> tuple[Any, ...]:
    is_fine = entry.state in ("healthy", "unknown")
    return entry.state in _DELIBERATE, is_fine, -entry.status.events, *_by_failure(entry)


def _by_failure(entry: Entry) -> tuple[Any, ...]:
    """Return a sort key that puts the endpoint that has been failing longest first.

    The key uses the time when the failures began, and not an age. The endpoints' ages are read at
    slightly different moments, so sorting by age would shuffle the rows between page loads.
    """
    since = entry.status.failing_since
    return since.timestamp() if since else math.inf, entry.app_id


def _by_tenant(entry: Entry) -> tuple[Any, ...]:
    return (entry.tenant or entry.app_id).casefold(), entry.app_id


_ORDERS: dict[str, tuple[str, Callable[[Entry], tuple[Any, ...]]]] = {
    "waiting": ("Most events waiting", _by_backlog),
    "since": ("Failing for longest", _by_failure),
    "tenant": ("Tenant", _by_tenant),
}


def show(visitor: StaffVisitor) -> WebResponse:
    """Show the page. The query parameters `q`, `state` and `sort` choose the endpoints."""
    hub, page_request = visitor.hub, visitor.page_request
    verdict, metrics = survey = surveys.fresh(hub)
    page_request.verdict = verdict
    if any(fault.cause == "database" for fault in verdict.faults):
        return visitor.render("console/overview", 503, figures=_figures(None))
    entries = survey.entries(hub)
    filters = {name: page_request.query.last(name).strip() for name in ("q", "state", "sort")}
    chosen = _chosen(visitor, entries, filters["q"], filters["state"])
    _, order = _ORDERS.get(filters["sort"], _ORDERS["waiting"])
    shown = sorted(chosen, key=order)[paging.page_part(visitor)]
    return visitor.render(
        "console/overview",
        figures=_figures(metrics),
        activity=metrics and timeline_charts.context(visitor, metrics.apps),
        counts=_counts(visitor, entries),
        fields=_filter_fields(visitor),
        summary=f"{len(chosen):,} of {plural(len(entries), 'endpoint')}",
        rows=_rows(visitor, shown[: paging.PAGE_SIZE], is_live=metrics is not None),
        nothing="No endpoint matches." if any(filters.values()) else "No endpoint needs attention.",
        pages=paging.page_links(visitor, shown, filters),
    )


def _chosen(visitor: StaffVisitor, entries: list[Entry], text: str, state: str) -> list[Entry]:
    """Return the entries of the endpoints that match the search text and the state.

    If neither is given, return only the endpoints that need attention.
    """
    if text:
        found = set(visitor.hub.store.app_ids_mentioning(printable(text)[:LONGEST_QUERY]))
        wanted = text.casefold()
        entries = [
            entry
            for entry in entries
            if entry.app_id in found or (entry.tenant is None and wanted in entry.app_id.casefold())
        ]
    if state in _STATES:
        return [entry for entry in entries if entry.is_in(state)]
    return entries if text or state == "all" else list(filter(_needs_attention, entries))


def _needs_attention(entry: Entry) -> bool:
    if entry.state == "unknown":
        return bool(entry.status.events or entry.status.dead_events)
    return entry.state != "healthy" or entry.is_in("aside")


def _figures(metrics: Metrics | None) -> list[dict[str, str]]:
    """Return the figures for the top of the overview, such as the number of waiting events.

    Every count is of events, and not of attempts.
    """
    labels = ("Events waiting", "Oldest has waited", "Delay on our side", "Held on purpose")
    texts = ["Unknown"] * len(labels)
    if metrics:
        running = [status for status in metrics.apps if not status.is_stopped_on_purpose]
        oldest = max((status.oldest_age or 0 for status in running if status.events), default=None)
        backlog = timeline.backlog_of(running)
        held = sum(status.events for status in metrics.apps) - backlog
        texts = [
            "At least " * any(not status.is_exact for status in running) + f"{backlog:,}",
            "Nothing waits" if oldest is None else format_duration(oldest),
            format_duration(metrics.sender_delay) if metrics.sender_delay >= 1 else "None",
            plural(held, "event"),
        ]
    return [{"label": label, "text": text} for label, text in zip(labels, texts, strict=True)]


def _counts(visitor: StaffVisitor, entries: Sequence[Entry]) -> list[dict[str, str]]:
    """Return a badge with a link for each state that some endpoint is in."""
    counts = Counter(entry.state for entry in entries)
    counts["aside"] = sum(entry.is_in("aside") for entry in entries)
    return [
        {
            "kind": "set_aside" if state == "aside" else state,
            "label": f"{_LABELS[state]}: {counts[state]:,}",
            "url": visitor.url("overview", state=state) + "#endpoints",
        }
        for state in _STATES
        if counts[state]
    ]


def _filter_fields(visitor: StaffVisitor) -> list[dict[str, Any]]:
    states = {"": "Needs attention", "all": "Any"} | {state: _LABELS[state] for state in _STATES}
    fields = {
        "q": lists.search_box("Search", "A tenant, a host, a description or an app id"),
        "state": lists.select("State", states),
        "sort": lists.select("Order", {name: label for name, (label, _) in _ORDERS.items()}),
    }
    return list(map(forms.field_context, forms.build_form(fields, visitor.page_request.query, {})))


def _rows(visitor: StaffVisitor, entries: list[Entry], *, is_live: bool) -> list[dict[str, Any]]:
    """Return the rows of the table of endpoints. `is_live` is false if Redis could not be read."""
    hub, links = visitor.hub, lists.endpoint_links(visitor, [entry.app_id for entry in entries])
    stored = hub.store.endpoints([entry.app_id for entry in entries if entry.tenant is not None])
    # Each page load must not wait for Redis a second time while Redis is down.
    assessed = zip(stored, health.assess(hub, stored, staff=True), strict=True) if is_live else ()
    details = {endpoint.app_id: (endpoint, state) for endpoint, state in assessed}
    return [
        _row(visitor, entry, *details.get(entry.app_id, (None, _health_of(entry, is_live))))
        | {"endpoint": links[entry.app_id]}
        for entry in entries
    ]


def _health_of(entry: Entry, is_live: bool) -> Health:
    """Return a partial `Health` with only the state and the counts that the entry has."""
    status = entry.status
    if is_live:
        return Health(entry.state, waiting=status.events, set_aside=status.dead_events)
    return Health(entry.state, at_least=DeliveryCounts(status.events, status.dead_events))


def _row(
    visitor: StaffVisitor, entry: Entry, endpoint: EndpointRecord | None, endpoint_health: Health
) -> dict[str, Any]:
    status = entry.status
    endpoint_health = surveys.in_light_of(visitor.page_request.verdict, endpoint_health)
    since = status.failing_since or (endpoint.gone_at if endpoint else None)
    error = status.last_error or (endpoint and endpoint.failing_since and endpoint.last_error)
    why = "" if endpoint_health.state in ("healthy", "unknown") else endpoint_health.why
    return {
        "badge": badge_of(endpoint_health, is_unmatched=False),
        "failing_for": since and format_duration(max(time.time() - since.timestamp(), 0)),
        "since": since and f"{visitor.local_time(since):%Y-%m-%d %H:%M %Z}",
        "waiting": capitalised(endpoint_health.waiting_text),
        "oldest": status.events and status.oldest_age and format_duration(status.oldest_age),
        "set_aside": endpoint_health.has_set_aside and endpoint_health.set_aside_text,
        "error": capitalised(error) if error else why,
    }
