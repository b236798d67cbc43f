"""The names, badges, counts and rows with which several pages show endpoints and events."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from ...base.language import tr, tr_later
from ...base.text import capitalised, milliseconds, sentences
from ...buffer.inspection import Attempt
from ...config.catalogue import EventType
from ...hub.endpoints.record import EndpointRecord
from ...hub.history.attempt_errors import answer_for_customers
from ...hub.jobs.progress import count_dropped
from ...hub.records import LoggedEvent, PastAttempt
from ...hub.search import excerpts
from ...hub.search.search_terms import Query
from ...hub.status.health import Health
from ..form_fields import has_secret_path, masked
from ..outcomes import describe_number
from .plan_limits import history_text
from .visit import Visit, Visitor

STATES = {
    "waiting": tr_later("Waiting"),
    "delivered": tr_later("Delivered"),
    "set_aside": tr_later("Set aside"),
    "not_sent": tr_later("Not sent"),
    "dismissed": tr_later("Dismissed"),
    "outdated": tr_later("Outdated"),
    "expired": tr_later("Expired"),
}
MEANINGS = {
    "set_aside": tr_later(
        "An event is set aside when your server keeps refusing it, or when someone skips it, so "
        "that later events can go. It is kept until you send it again or dismiss it."
    ),
    "not_sent": tr_later("An event is not sent if it is published while its endpoint is disabled."),
    "dismissed": tr_later("A dismissed event is no longer sent, unless you send it again."),
    "outdated": tr_later(
        "An event is outdated when a later event of the same type, about the same thing, replaces "
        "it while it waits. We then stop trying to deliver the earlier event."
    ),
    "expired": tr_later(
        "An event expires when it has not been delivered within the time that its type allows. We "
        "then stop trying to deliver it, but an earlier attempt may have reached you."
    ),
}
_LONGEST_NAME = 60


def meaning_of(state: str, endpoint: EndpointRecord) -> str:
    """Return the sentences that explain a delivery state at this endpoint, or "" if none does."""
    if state == "set_aside" and endpoint.polls:
        return tr(
            "An event is set aside if it cannot be put into the endpoint's format, so that you can "
            "fetch later events. It is kept until you send it again or dismiss it."
        )
    return tr(MEANINGS.get(state, ""))


def what_is_stored(visit: Visit) -> str:
    """Return the sentences that tell a customer which events are stored, and for how long."""
    how_long = history_text(visit.settings, visit.plan)
    return sentences(tr("Nothing is stored from before you added your first endpoint."), how_long)


def pretty(value: object) -> str:
    """Return the value as indented JSON, or "" for `None`."""
    text = "" if value is None else json.dumps(value, indent=2, ensure_ascii=False)
    # JSON can hold an unpaired surrogate, which UTF-8 cannot encode.
    return text.encode(errors="backslashreplace").decode()


def paragraphs_of(event_type: EventType) -> list[str]:
    """Return the paragraphs of a type's translated description, which may be a long docstring."""
    paragraphs = re.split(r"\n\s*\n", tr(event_type.description))
    return [" ".join(paragraph.split()) for paragraph in paragraphs if paragraph.strip()]


def anchor_of(event_type: EventType) -> str:
    """Return the id of the type's section on the page of event types."""
    return f"type-{event_type.name}"


def shortened(text: str, most: int) -> str:
    """Cut a text to `most` characters, and escape any surrogate, which UTF-8 cannot encode."""
    return text[:most].encode(errors="backslashreplace").decode() + "…" * (len(text) > most)


def address_of(visit: Visit, endpoint: EndpointRecord) -> str:
    """Return the endpoint's URL for display, without any part that may be a credential.

    A read-only visitor sees only the origin, as does everyone if the path itself is a secret.
    """
    is_hidden = not visit.may("change") or endpoint.is_unreadable or not endpoint.url
    if is_hidden or has_secret_path(visit.settings, endpoint):
        return endpoint.origin
    return re.split("[?#]", masked(endpoint.url))[0]


def names_of(visit: Visit, endpoints: Sequence[EndpointRecord]) -> dict[str, str]:
    """Return a display name for each endpoint, by app id: its description, or else its address.

    A name that is empty or not unique gets the start of the app id added.
    """
    names = {}
    for endpoint in endpoints:
        name = endpoint.description or address_of(visit, endpoint).split("//", 1)[-1].rstrip("/")
        names[endpoint.app_id] = shortened(name, _LONGEST_NAME)
        if endpoint.all_tenants:  # Only staff see such an endpoint.
            names[endpoint.app_id] += " (ours, for all tenants)"
    uses = Counter(names.values())
    return {
        app_id: name if name and uses[name] == 1 else f"{name} ({app_id[:11]})"
        for app_id, name in names.items()
    }


def badge_of(health: Health, *, is_unmatched: bool) -> dict[str, str]:
    """Return the CSS class (`kind`) and the label of the badge that shows an endpoint's health.

    `is_unmatched` means that the endpoint's types and filter match none of the recent events.
    """
    if health.state == "healthy" and (health.has_set_aside or health.not_sent):
        return {"kind": "late", "label": tr("Events left behind")}
    if health.state == "healthy" and is_unmatched:
        return {"kind": "late", "label": tr("No matching events")}
    return {"kind": health.state, "label": health.label}


def counts_of(visit: Visit, app_id: str, health: Health) -> list[dict[str, Any]]:
    """Return the endpoint's event counts for display, one for each of three delivery states.

    The states are "waiting", "set aside" (dead letters) and "not sent" (published while the
    endpoint was disabled). Each count links to its events, unless the count is known to be 0.
    """
    counts = [
        ("waiting", health.waiting, health.waiting_text),
        ("set_aside", health.set_aside, health.set_aside_text),
        ("not_sent", health.not_sent, health.not_sent_text),
    ]
    return [
        {
            "label": tr(STATES[state]),
            "text": capitalised(text),
            "url": "" if count == 0 else visit.url("events", endpoint=app_id, state=state),
        }
        for state, count, text in counts
    ]


def dropped_counts_of(visit: Visit, app_id: str) -> list[dict[str, Any]]:
    """Return the template's context for the endpoint's counts of outdated and of expired events.

    A count of 0 is left out.
    """
    return [
        {
            "label": tr(STATES[state]),
            "text": capitalised(describe_number(count)),
            "url": visit.url("events", endpoint=app_id, state=state),
        }
        for state, count in count_dropped(visit.hub, app_id).items()
        if count
    ]


def event_rows(
    visit: Visitor,
    events: Iterable[LoggedEvent],
    app_id: str | None,
    query: Query,
    names: Mapping[str, str] | None = None,
) -> list[dict[str, Any]]:
    """Return, for each event, the context for the template `_event.html`.

    Each row has an excerpt of the event, in which the text that matches the search `query` is
    highlighted. With `app_id`, a row shows the delivery state at that endpoint alone. Otherwise it
    shows the states at all endpoints, and `names` has the endpoints' display names.
    """
    rows = []
    for event in events:
        badges = _state_badges(
            {
                endpoint_id: state
                for endpoint_id, state in event.deliveries.items()
                if app_id in (None, endpoint_id)
            },
            names or {},
        )
        excerpt = excerpts.excerpt_of(event.body, query)
        rows.append(
            {
                "id": event.event_id,
                "type": event.event_type,
                "url": visit.url("event", event_id=event.event_id),
                "time": visit.format_time(event.created_at),
                "line": [{"text": text, "is_marked": is_marked} for text, is_marked in excerpt],
                "badges": badges,
            }
        )
    return rows


def attempt_row(visit: Visitor, attempt: Attempt | PastAttempt, at: datetime) -> dict[str, Any]:
    """Return the context for `_attempt.html` of an attempt that was made at the time `at`."""
    label = tr("Acknowledged") if attempt.delivered else tr("No answer")
    return {
        "kind": "delivered" if attempt.delivered else "failing",
        "label": f"HTTP {attempt.status}" if attempt.status else label,
        "error": attempt.error and capitalised(visit.explain(attempt.error)).rstrip("."),
        "response": answer_for_customers(attempt.response),
        "time": visit.format_time(at),
        "duration": milliseconds(attempt.duration),
    }


def _state_badges(deliveries: Mapping[str, str], names: Mapping[str, str]) -> list[dict[str, str]]:
    """Return a badge for each delivery state that an event has at its endpoints.

    If several endpoints share a state, the badge says how many. If only one endpoint has a state,
    the badge names the endpoint. The name is left out if the state is "delivered", or if the event
    has no other endpoint.
    """
    badges, states = [], sorted(set(deliveries.values()))
    for state in states:
        label = tr(STATES[state])
        app_ids = [
            app_id for app_id, delivery_state in deliveries.items() if delivery_state == state
        ]
        if app_ids[1:]:
            label += f" × {len(app_ids)}"
        elif states[1:] and state != "delivered" and app_ids[0] in names:
            label += f": {names[app_ids[0]]}"
        badges.append({"kind": state, "label": label})
    return badges
