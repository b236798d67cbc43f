"""The calls about endpoints. Each returns its answer's JSON."""

import re
from datetime import datetime
from functools import partial
from statistics import median
from typing import Any

from ...config.catalogue import PING
from ...errors import InvalidEvent
from ...hub.endpoints import changes
from ...hub.endpoints.changes import require_readable
from ...hub.endpoints.record import EndpointRecord
from ...hub.endpoints.validation import clean_event_type
from ...hub.errors import NotFound
from ...hub.history import activity
from ...hub.jobs import recovering
from ...hub.records import Recovery
from . import endpoint_json
from .calls import KEY_HEADER, Call, bad_cursor, iso
from .problems import invalid
from .schemas import FIELDS


def _place(endpoint: EndpointRecord) -> str:
    """It stays valid when that endpoint is deleted."""
    return f"{round(endpoint.created_at.timestamp() * 1e6):017d}{endpoint.app_id}"


def list_(call: Call) -> Any:
    if not re.fullmatch(r"(\d{17}.+)?", after := call.values.get("cursor", "")):
        raise bad_cursor()
    found = sorted((one for one in call.service.endpoints() if _place(one) > after), key=_place)
    return call.page(found, _place, lambda some: endpoint_json.each(call.hub, some))


def get(call: Call, app_id: str) -> Any:
    return endpoint_json.each(call.hub, [call.service.endpoint(app_id)])[0]


def create(call: Call) -> Any:
    return created(call, endpoint_json.unmasked(call.hub.settings, None, call.values))


def created(call: Call, fields: dict[str, Any]) -> Any:
    fields = {name: value for name, value in fields.items() if value is not None}
    endpoint = call.service.create(idempotency_key=call.key, **fields)
    if call.key and _differs(call, endpoint, fields):
        text = f"That {KEY_HEADER} has added an endpoint with other values, so nothing was added."
        raise invalid({KEY_HEADER: text})
    secret = endpoint_json.secret_of(call.service.readable_endpoint(endpoint.app_id))
    return get(call, endpoint.app_id) | secret


def _differs(call: Call, endpoint: EndpointRecord, fields: dict[str, Any]) -> bool:
    asked = changes.made(call.hub, fields | {"tenant": call.service.tenant})
    return bool(asked.differences(require_readable(endpoint)) & {"kind", "is_rest_hook", *FIELDS})


def update(call: Call, app_id: str) -> Any:
    stored = call.service.readable_endpoint(app_id)
    fields = endpoint_json.unmasked(call.hub.settings, stored, call.values)
    if "url" in fields and fields["url"] is None:
        fields["url"] = ""
    call.service.update(app_id, **fields)
    return get(call, app_id)


def delete(call: Call, app_id: str) -> None:
    call.service.delete(app_id)


def secret(call: Call, app_id: str) -> Any:
    return endpoint_json.secret_of(call.service.readable_endpoint(app_id))


def act(action: str, call: Call, app_id: str) -> Any:
    """Call the method of the service whose arguments are the body's fields."""
    call.once(action, app_id, partial(getattr(call.service, action), app_id=app_id, **call.values))
    return get(call, app_id)


def verify(call: Call, app_id: str) -> Any:
    """Like `act`, but with no key, whose transaction would stay open during the request."""
    call.service.verify(app_id)
    return get(call, app_id)


def send_test(call: Call, app_id: str) -> Any:
    event_type = call.values.get("event_type")
    try:
        if event_type and event_type != PING:
            clean_event_type(call.hub.settings, event_type)
    except ValueError as error:
        raise invalid({"event_type": f"The event type {error}."}) from None
    got = call.service.send_test(app_id, event_type)
    names = ("delivered", "status", "error", "duration", "response")
    return {name: getattr(got, name) for name in names}


def recover(call: Call, app_id: str) -> Any:
    since, everything = call.time("since") or datetime(1971, 1, 1), call.values["everything"]
    start = partial(call.service.recover, app_id, since, call.time("until"), everything=everything)
    try:
        started = call.once("recover", app_id, start) or call.hub.store.last_recovery(
            call.service.endpoint(app_id).app_id
        )
    except InvalidEvent as error:
        raise invalid({"since": str(error)}) from None
    # A recovery that found no event is not stored.
    return _progress(call, started) if started else recovering.Progress(0, 0, 0)._asdict()


def last_recovery(call: Call, app_id: str) -> Any:
    if not (last := call.hub.store.last_recovery(call.service.endpoint(app_id).app_id)):
        raise NotFound("This endpoint has had no recovery.")
    return _progress(call, last)


def _progress(call: Call, recovery: Recovery) -> Any:
    return recovering.progress(call.hub, recovery)._asdict()


def recent_activity(call: Call, app_id: str) -> Any:
    app_id = call.service.endpoint(app_id).app_id
    if not call.hub.settings.history:
        raise NotFound("No attempts are recorded here.")
    periods = [
        {
            "start": iso(one.start),
            "delivered": one.delivered,
            "failed": one.failed,
            "median_response_time": median(one.response_times) if one.response_times else None,
        }
        for one in activity.recent(call.hub, app_id).periods
    ]
    return {"periods": periods}
