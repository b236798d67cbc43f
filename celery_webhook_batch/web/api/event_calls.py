"""The calls about events. Each returns its answer's JSON."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from ...base import published
from ...errors import InvalidEvent
from ...hub.errors import NotFound
from ...hub.records import LoggedEvent, PastAttempt
from ...hub.search import search_terms
from .calls import Call, bad_cursor, iso
from .problems import invalid

#: In characters: of an event in a list, and of a body that a format made.
_LONGEST = 20_000


def list_(call: Call) -> Any:
    service, values = call.service, call.values
    for name in values.keys() & {"type", "event_type"}:
        if "*" in values[name]:
            raise invalid({name: f"{name} must be one type, and not a pattern."})
    filters: dict[str, Any] = {"event_type": values["type"]} if "type" in values else {}
    filters |= {name: values[name] for name in ("event_type", "state") if name in values}
    filters |= {name: call.time(name) for name in ("since", "until")}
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
    found = service.events(**filters, limit=values["limit"] + 1, length=_LONGEST + 1)
    return call.page(
        found,
        lambda one: one.event_id,
        lambda some: [_event(one, with_data=len(one.body) <= _LONGEST) for one in some],
    )


def get(call: Call, event_id: str) -> Any:
    event, own = call.service.event(event_id), _app_ids(call)
    sent = call.hub.store.rendered_starts(event.event_id, _LONGEST)
    return _event(event, with_data=True) | {"sent": {key: sent[key] for key in sent.keys() & own}}


def attempts(call: Call, event_id: str) -> Any:
    """A cursor has the time of the first page, so that new attempts do not shift the later ones."""
    event, now = call.service.event(event_id, length=1), call.hub.store.now()
    epoch, tick = datetime(2000, 1, 1, tzinfo=now.tzinfo), timedelta(microseconds=1)
    cursor = call.values.get("cursor", f"{(now - epoch) // tick}.0")
    if not (parts := re.fullmatch(r"([0-9]{1,16})\.([0-9]{1,7})", cursor)):
        raise bad_cursor()
    start, end = int(parts[2]), int(parts[2]) + call.values["limit"]
    found = call.hub.store.past_attempts(
        search_terms.id_query(event.event_id),
        _app_ids(call),
        slice(start, end + 1),
        until=epoch + int(parts[1]) * tick,
    )
    return call.page(found, lambda _: f"{parts[1]}.{end}", lambda some: _attempts(call, some))


def event_types(call: Call) -> Any:
    types, after = (call.hub.settings.event_types or {}).values(), call.values.get("cursor", "")
    found = sorted((one for one in types if one.name > after), key=lambda one: one.name)
    return call.page(found, lambda one: one.name, lambda some: [one._asdict() for one in some])


def _app_ids(call: Call) -> set[str]:
    return {one.app_id for one in call.service.endpoints()}


def _event(event: LoggedEvent, *, with_data: bool) -> dict[str, Any]:
    return {
        "id": event.event_id,
        "type": event.event_type,
        "timestamp": published.timestamp_of(event.body) or iso(event.created_at),
        **({"data": event.data} if with_data else {}),
        "deliveries": event.deliveries,
    }


def _attempts(call: Call, found: Sequence[PastAttempt]) -> list[Any]:
    return [
        {
            "endpoint": one.app_id,
            "webhook_id": one.webhook_id,
            "time": iso(one.at),
            "error": call.service.explain(one.error) if one.error else None,
            **{
                name: getattr(one, name) for name in ("delivered", "status", "duration", "response")
            },
        }
        for one in found
    ]
