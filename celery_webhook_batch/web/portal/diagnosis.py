"""The parts of the portal's pages that explain why events are not arriving at an endpoint."""

from collections.abc import Iterable
from typing import Any

from ...base.language import tr, tr_count
from ...base.text import sentences
from ...formats.format import STANDARD
from ...hub.endpoints.record import EndpointRecord
from ...hub.records import LoggedEvent
from ...hub.search import excerpts
from ...hub.search.search_terms import Query, published_id
from ...hub.status import stuck_request, unmatched
from ...hub.status.health import Health
from .visit import Visit
from .wording import attempt_row, event_rows, shortened

_MOST_EVENTS_SHOWN = 5
_MOST_ATTEMPTS_SHOWN = 5
#: How much is shown of an event that has no page of its own, because `buffer_event` made it.
_MOST_CHARACTERS_SHOWN = 200


def stuck_context(visit: Visit, endpoint: EndpointRecord, health: Health) -> dict[str, Any] | None:
    """Return the context for `_stuck.html`, which names the events that hold up an endpoint.

    Return `None` if no request is stuck.
    """
    app_id = endpoint.app_id
    bodies = stuck_request.events_of(visit.hub, app_id, health.stuck_webhook_id)
    if not bodies:
        return None
    logged: list[LoggedEvent] = []
    unlogged = []
    for body in bodies[:_MOST_EVENTS_SHOWN]:
        event_id, length = published_id(body), excerpts.MAX_CHARACTERS_READ
        if event_id and (found := visit.find_events(text=event_id, limit=1, length=length)):
            logged += found
        elif endpoint.format_name == STANDARD:  # Another format may withhold parts of the JSON.
            unlogged.append(shortened(body, _MOST_CHARACTERS_SHOWN))
    count, not_shown = len(bodies), len(bodies) - len(logged) - len(unlogged)
    return {
        "webhook_id": health.stuck_webhook_id,
        "heading": tr_count(
            "The request with this event is stuck, and later events wait behind it.",
            "A request with {count} events is stuck, and later events wait behind it.",
            count,
        ),
        "events": event_rows(visit, logged, app_id, Query()),
        "unlogged": unlogged,
        "more": not_shown
        and tr_count(
            "{count} event is not shown here.", "{count} events are not shown here.", not_shown
        ),
        "button": tr_count("Skip this event now", "Skip these {count} events now", count),
    }


def failures_context(
    visit: Visit, endpoint: EndpointRecord, health: Health
) -> dict[str, Any] | None:
    """Return the context that lists a failing endpoint's last attempts, with the server's answers.

    Return `None` unless the last attempt failed. If the attempts cannot be read, `attempts` is
    empty.
    """
    if endpoint.polls or health.has_failed_test:
        return None
    is_readable = health.set_aside is not None  # `waiting` is also unknown during a large job.
    attempts = stuck_request.last_attempts(visit.hub, endpoint.app_id) if is_readable else None
    if attempts is None:
        return {"attempts": []} if health.state in ("failing", "gone") else None
    if not attempts or attempts[0].delivered:
        return None
    shown = attempts[:_MOST_ATTEMPTS_SHOWN]
    return {"attempts": [attempt_row(visit, attempt, attempt.time) for attempt in shown]}


def unmatched_notes(visit: Visit, endpoints: Iterable[EndpointRecord]) -> dict[str, str]:
    """Return a warning for each endpoint that matches none of the recent events, by app id."""
    return {
        app_id: tr_count(
            "Your latest event does not match this endpoint's event types and filter.",
            "None of your latest {count} events matches this endpoint's event types and filter.",
            examined,
        )
        for app_id, examined in unmatched.find_unmatched(visit.hub, endpoints).items()
    }


def why_waiting(visit: Visit, event_id: str, endpoint: EndpointRecord, health: Health) -> str:
    """Return the sentences that say why this event still waits for the endpoint."""
    if health.state == "suspended":
        return sentences(health.why, health.what_next)
    if health.state == "disabled":
        what_next = tr("This event waits until the endpoint is enabled again.")
        return sentences(health.why, what_next)
    if health.state in ("paused", "gone"):
        return sentences(
            health.why,
            tr("This event waits until the endpoint is resumed."),
            tr("This endpoint gets no event until its URL is verified.") * endpoint.is_unverified,
        )
    if endpoint.polls:
        return sentences(tr("This event waits until you fetch and acknowledge it."), health.why)
    if bodies := stuck_request.events_of(visit.hub, endpoint.app_id, health.stuck_webhook_id):
        place = tr("This event waits behind a request that is stuck.")
        if event_id in map(published_id, bodies):
            place = tr("This event is in the request that is stuck.")
        return sentences(place, health.why)
    if health.state in ("healthy", "late") or health.has_failed_test:
        return sentences(
            tr("This event is queued, and is sent after any earlier events."),
            health.why if health.state == "late" else "",
            tr("The endpoint's rate limit may delay the event.")
            if endpoint.rate_limit or visit.plan.rate_limit
            else "",
        )
    return health.why
