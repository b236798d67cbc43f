"""The API's handlers for events. Each returns the value to send as the response's JSON."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from ...base import published
from ...config import catalogue
from ...errors import InvalidEvent
from ...hub.errors import NotFound
from ...hub.records import LoggedEvent, PastAttempt
from ...hub.search import search_terms
from ..stale_notes import stale_notes
from .calls import ApiCall, bad_cursor, iso
from .problems import invalid

#: A list leaves out the data of an event with more characters than this. A body that a format
#: rendered is cut to this length.
_MAX_CHARACTERS = 20_000


def list_(call: ApiCall) -> Any:
    service, values = call.service, call.values
    for name in values.keys() & {"type", "event_type"}:
        if "*" in values[name]:
            raise invalid({name: f"{name} must be one type, and not a pattern."})
    filters: dict[str, Any] = {"event_type": values["type"]} if "type" in values else {}
    filters |= {name: values[name] for name in ("event_type", "state") if name in values}
    filters |= {name: call.parse_time(name) for name in ("since", "until")}
    for name, as_query in [("words", search_terms.words_query), ("text", search_terms.text_query)]:
        try:
            if name in values:
                filters[name] = values[name]
                as_query(values[name])
        except InvalidEvent as error:
            raise invalid({name: str(error)}) from None
    if "endpoint" in values:
        filters["endpoint"] = service.endpoint(values["endpoint"]).app_id
    try:
        if "cursor" in values:
            filters["before"] = service.event(values["cursor"], length=1).event_id
    except NotFound:
        raise bad_cursor() from None
    events = service.events(**filters, limit=values["limit"] + 1, length=_MAX_CHARACTERS + 1)
    return call.paginate(
        events,
        lambda event: event.event_id,
        lambda page: [
            _event_json(event, with_data=len(event.body) <= _MAX_CHARACTERS) for event in page
        ],
    )


def get(call: ApiCall, event_id: str) -> Any:
    """Return an event's JSON, including its data.

    Some endpoints get the event in a custom request format. For each such endpoint, the field
    `sent` has the start of the last request body that carried the event. A caller who is limited to
    some event types does not get that field.
    """
    event = call.service.event(event_id)
    if call.service.access.event_types is not None:
        return _event_json(event, with_data=True)
    app_ids = _tenant_app_ids(call)
    sent = call.hub.store.rendered_starts(event.event_id, _MAX_CHARACTERS)
    return _event_json(event, with_data=True) | {
        "sent": {app_id: sent[app_id] for app_id in sent.keys() & app_ids}
    }


def attempts(call: ApiCall, event_id: str) -> Any:
    """Return a page of the attempts to deliver an event, newest first.

    The pagination cursor holds an offset and the time at which the first page was requested.
    Attempts after that time are left out, so that they do not shift the later pages.
    """
    event, now = call.service.event(event_id, length=1), call.hub.store.now()
    epoch, tick = datetime(2000, 1, 1, tzinfo=now.tzinfo), timedelta(microseconds=1)
    cursor = call.values.get("cursor", f"{(now - epoch) // tick}.0")
    if not (parts := re.fullmatch(r"([0-9]{1,16})\.([0-9]{1,7})", cursor)):
        raise bad_cursor()
    start, end = int(parts[2]), int(parts[2]) + call.values["limit"]
    past_attempts = call.hub.store.past_attempts(
        search_terms.id_query(event.event_id),
        _tenant_app_ids(call),
        slice(start, end + 1),
        until=epoch + int(parts[1]) * tick,
    )
    return call.paginate(
        past_attempts, lambda _: f"{parts[1]}.{end}", lambda page: _attempts_json(call, page)
    )


def event_types(call: ApiCall) -> Any:
    types, after = call.hub.settings.catalogue.values(), call.values.get("cursor", "")
    visible = call.service.access.event_types
    remaining = sorted(
        (entry for entry in types if entry.name > after and catalogue.allows(visible, entry.name)),
        key=lambda event_type: event_type.name,
    )
    listing = call.paginate(
        remaining,
        lambda event_type: event_type.name,
        lambda page: [_event_type_json(call, event_type) for event_type in page],
    )
    return listing | {"is_complete": bool(call.hub.settings.allowed_types)}


def _event_type_json(call: ApiCall, event_type: catalogue.EventType) -> dict[str, Any]:
    names = ("name", "description", "example", "schema", "keep_latest", "expires_after")
    return {name: getattr(event_type, name) for name in names} | {
        "deprecated": event_type.deprecated or None,
        "in_plan": call.is_in_plan(event_type.name),
        "changed_fields": list(event_type.changed_fields),
        "delivery_notes": stale_notes(event_type),
    }


def _tenant_app_ids(call: ApiCall) -> set[str]:
    return {endpoint.app_id for endpoint in call.service.endpoints()}


def _event_json(event: LoggedEvent, *, with_data: bool) -> dict[str, Any]:
    return {
        "id": event.event_id,
        "type": event.event_type,
        "timestamp": published.timestamp_of(event.body) or iso(event.created_at),
        **({"data": event.data} if with_data else {}),
        "deliveries": event.deliveries,
    }


def _attempts_json(call: ApiCall, past_attempts: Sequence[PastAttempt]) -> list[Any]:
    return [
        {
            "endpoint": attempt.app_id,
            "webhook_id": attempt.webhook_id,
            "time": iso(attempt.at),
            "error": call.service.explain(attempt.error) if attempt.error else None,
            **{
                name: getattr(attempt, name)
                for name in ("delivered", "status", "duration", "response")
            },
        }
        for attempt in past_attempts
    ]
