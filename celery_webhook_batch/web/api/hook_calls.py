"""REST hooks, as tools such as Zapier use them. A subscription is an endpoint of single events."""

from typing import Any

from ...base.published import decode_to_show
from ...config import catalogue
from ...delivery.composer import Unrenderable
from ...formats import Recipient
from ...hub.endpoints.formats import require_offered
from ...hub.endpoints.validation import clean_fields
from ...hub.errors import InvalidEndpoint, NotFound
from ...hub.events import formatted_events, publishing
from . import endpoint_calls
from .calls import Call
from .problems import invalid

#: Tools name the URL differently.
URL_FIELDS = ("target_url", "hookUrl", "url")
_SAMPLES = 3
#: For a pattern, so many of the newest events are looked at.
_LOOKED_AT = 200


def subscribe(call: Call) -> Any:
    values = call.values
    name = next((one for one in URL_FIELDS if values.get(one)), URL_FIELDS[0])
    fields = {"url": values.get(name, ""), "event_types": _patterns(call)}
    fields |= {one: values[one] for one in values.keys() - {"event", *URL_FIELDS}}
    try:
        return endpoint_calls.created(call, fields | {"envelope": False, "is_rest_hook": True})
    except InvalidEndpoint as error:
        raise invalid(
            {name if key == "url" else key: text for key, text in error.problems.items()}
        ) from None


def get(call: Call, app_id: str) -> Any:
    return endpoint_calls.get(call, _subscription(call, app_id))


def unsubscribe(call: Call, app_id: str) -> Any:
    call.service.delete(_subscription(call, app_id))
    return {}  # Zapier takes an answer with no JSON for a failure.


def _subscription(call: Call, app_id: str) -> str:
    if not call.service.endpoint(app_id).is_rest_hook:
        raise NotFound("There is no such endpoint.")
    return app_id


def samples(call: Call) -> Any:
    """The tenant's own newest events, or else the catalogue's examples."""
    settings, patterns = call.hub.settings, _patterns(call)
    name = (call.values.get("format") or settings.default_format).lower()
    require_offered(settings, name, None)
    types = (settings.event_types or {}).values()
    events = _newest(call, patterns) or [
        publishing.example_event(settings, None, one.name).decode()
        for one in [one for one in types if catalogue.matches(patterns, one.name)][:_SAMPLES]
    ]
    recipient = Recipient(f"ep_{0:032x}", "", {}, call.service.tenant)
    found, failure = [], None
    for event in events:
        try:
            found.append(decode_to_show(formatted_events.as_json(settings, name, recipient, event)))
        except Unrenderable as error:  # It would not be sent either.
            failure = error
    if failure and not found:
        raise failure
    return found


def _patterns(call: Call) -> list[str]:
    try:
        given = {"event_types": call.values["event"]}
        patterns: list[str] = clean_fields(call.hub.settings, given, None)["event_types"]
    except InvalidEndpoint as error:
        raise invalid({"event": str(error)}) from None
    if not patterns:
        raise invalid({"event": "Name an event type, or * for all."})
    return patterns


def _newest(call: Call, patterns: list[str]) -> list[str]:
    service = call.service
    if len(patterns) == 1 and "*" not in patterns[0]:
        return [one.body for one in service.events(event_type=patterns[0], limit=_SAMPLES)]
    found = service.events(limit=_LOOKED_AT, length=1)
    fitting = [one for one in found if catalogue.matches(patterns, one.event_type)]
    return [one.body for its in fitting[:_SAMPLES] for one in service.events(text=its.event_id)]
