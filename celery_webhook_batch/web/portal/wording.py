"""Endpoints and events as several pages show them."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ...base.language import number, tr, tr_later
from ...hub.endpoints.record import EndpointRecord
from ...hub.records import LoggedEvent
from ...hub.search import excerpts
from ...hub.search.search_terms import Query
from ...hub.status.health import Health
from ..form_fields import has_secret_path, masked
from .visit import Visit

STATES = {
    "waiting": tr_later("Waiting"),
    "delivered": tr_later("Delivered"),
    "set_aside": tr_later("Set aside"),
    "not_sent": tr_later("Not sent"),
    "dismissed": tr_later("Dismissed"),
}
MEANINGS = {
    "set_aside": tr_later(
        "An event is set aside when your server keeps refusing it, or when someone skips it, so "
        "that later events can go. It is kept until you send it again or dismiss it."
    ),
    "not_sent": tr_later("An event is not sent if it is published while its endpoint is disabled."),
    "dismissed": tr_later("A dismissed event is no longer sent, unless you send it again."),
}
_LONGEST_NAME = 60


def pretty(value: object) -> str:
    text = "" if value is None else json.dumps(value, indent=2, ensure_ascii=False)
    return text.encode(errors="backslashreplace").decode()  # Half an emoji is valid JSON.


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def address_of(visit: Visit, endpoint: EndpointRecord) -> str:
    """Without what may be a credential: for a reader, that is the whole path."""
    is_hidden = visit.read_only or endpoint.is_unreadable or endpoint.polls
    if is_hidden or has_secret_path(visit.settings, endpoint):
        return endpoint.origin
    return masked(endpoint.url).partition("?")[0]


def names_of(visit: Visit, endpoints: Sequence[EndpointRecord]) -> dict[str, str]:
    """By app id. Where two would be the same, each has the start of its id."""
    names = {}
    for one in endpoints:
        name = one.description or address_of(visit, one).split("//", 1)[-1].rstrip("/")
        names[one.app_id] = name[:_LONGEST_NAME] + "…" * (len(name) > _LONGEST_NAME)
    uses = Counter(names.values())
    return {
        app_id: name if name and uses[name] == 1 else f"{name} ({app_id[:11]})"
        for app_id, name in names.items()
    }


def badge_of(health: Health) -> dict[str, str]:
    if health.state == "healthy" and (health.has_set_aside or health.not_sent):
        return {"kind": "late", "label": tr("Events left behind")}
    return {"kind": health.state, "label": health.label}


def counts_of(visit: Visit, app_id: str, health: Health) -> list[dict[str, Any]]:
    """Each has a link to its events, unless it is known that there are none."""
    not_sent = tr("unknown") if health.not_sent is None else number(health.not_sent)
    counts = [
        ("waiting", health.waiting, health.waiting_text),
        ("set_aside", health.set_aside, health.set_aside_text),
        ("not_sent", health.not_sent, not_sent),
    ]
    return [
        {
            "label": tr(STATES[state]),
            "text": capitalised(text),
            "url": "" if count == 0 else visit.url("events", endpoint=app_id, state=state),
        }
        for state, count, text in counts
    ]


def event_rows(
    visit: Visit,
    events: Iterable[LoggedEvent],
    app_id: str | None,
    query: Query,
    names: Mapping[str, str] | None = None,
) -> list[dict[str, Any]]:
    """For `_event.html`. With `app_id`, each has its fate there alone, and needs no `names`."""
    rows = []
    for event in events:
        fates = _fates(
            {key: one for key, one in event.deliveries.items() if app_id in (None, key)},
            names or {},
        )
        line = excerpts.line_of(event.body, query)
        rows.append(
            {
                "id": event.event_id,
                "type": event.event_type,
                "url": visit.url("event", event_id=event.event_id),
                "time": visit.time(event.created_at),
                "line": [{"text": text, "is_marked": is_marked} for text, is_marked in line],
                "fates": fates,
            }
        )
    return rows


def _fates(deliveries: Mapping[str, str], names: Mapping[str, str]) -> list[dict[str, str]]:
    """Where its endpoints differ, a fate that only one of them has says whose it is."""
    fates, states = [], sorted(set(deliveries.values()))
    for state in states:
        label, app_ids = tr(STATES[state]), [key for key, one in deliveries.items() if one == state]
        if app_ids[1:]:
            label += f" × {len(app_ids)}"
        elif states[1:] and state != "delivered" and app_ids[0] in names:
            label += f": {names[app_ids[0]]}"
        fates.append({"kind": state, "label": label})
    return fates
