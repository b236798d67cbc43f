"""The API's handlers for REST hooks, by which tools such as Zapier subscribe to events.

A subscription is a stored endpoint that gets one event in each request.
"""

from typing import Any

from ...base.published import decode_to_show
from ...config import catalogue
from ...delivery.composer import Unrenderable
from ...formats import Recipient
from ...hub.endpoints.formats import require_offered
from ...hub.endpoints.validation import clean_fields
from ...hub.errors import InvalidEndpoint, NotFound
from ...hub.events import formatted_events, publishing
from ...hub.tenants.plans import outside_plan_text
from . import endpoint_calls
from .calls import ApiCall
from .problems import invalid

#: Each tool has its own name for the field that holds the URL.
URL_FIELDS = ("target_url", "hookUrl", "url")
_SAMPLE_COUNT = 3
#: To find samples for a pattern such as `order.*`, this many of the newest events are searched.
_EVENTS_TO_SEARCH = 200


def subscribe(call: ApiCall) -> Any:
    values = call.values
    url_field = next((field for field in URL_FIELDS if values.get(field)), URL_FIELDS[0])
    fields = {"url": values.get(url_field, ""), "event_types": _patterns(call)}
    fields |= {field: values[field] for field in values.keys() - {"event", *URL_FIELDS}}
    try:
        return endpoint_calls.create_from_fields(
            call, fields | {"envelope": False, "is_rest_hook": True}
        )
    except InvalidEndpoint as error:
        # Name each field as this call does. The call has no field for the endpoint's kind.
        names = {"url": url_field, "event_types": "event", "kind": ""}
        raise invalid({names.get(key, key): text for key, text in error.problems.items()}) from None


def get(call: ApiCall, app_id: str) -> Any:
    return endpoint_calls.get(call, _require_rest_hook(call, app_id))


def unsubscribe(call: ApiCall, app_id: str) -> Any:
    call.service.delete(_require_rest_hook(call, app_id))
    return {}  # Zapier takes an answer with no JSON for a failure.


def _require_rest_hook(call: ApiCall, app_id: str) -> str:
    """Return the app id unchanged, or raise `NotFound` if its endpoint is not a REST hook."""
    if not call.service.endpoint(app_id).is_rest_hook:
        raise NotFound("There is no such endpoint.")
    return app_id


def samples(call: ApiCall) -> Any:
    """Return a few sample events, in the format in which a REST hook would get them.

    The samples are the tenant's newest matching events, or else the catalogue's examples.
    """
    settings, patterns = call.hub.settings, _patterns(call)
    format_name = (call.values.get("format") or settings.default_format).lower()
    require_offered(settings, format_name, None)
    events = _newest_events(call, patterns) or _examples(call, patterns)
    recipient = Recipient(f"ep_{0:032x}", "", {}, call.service.tenant)
    rendered, failure = [], None
    for event in events:
        try:
            rendered.append(
                decode_to_show(formatted_events.as_json(settings, format_name, recipient, event))
            )
        except Unrenderable as error:  # Such an event would not be sent either.
            failure = error
    if failure and not rendered:
        raise failure
    return rendered


def _patterns(call: ApiCall) -> list[str]:
    """Return the event types or patterns in the request's field `event`, or raise a 422."""
    try:
        fields = {"event_types": call.values["event"]}
        patterns: list[str] = clean_fields(call.hub.settings, fields, None)["event_types"]
    except InvalidEndpoint as error:
        raise invalid({"event": str(error)}) from None
    if not patterns:
        raise invalid({"event": "Name an event type, or * for all."})
    return patterns


def _examples(call: ApiCall, patterns: list[str]) -> list[str]:
    """Return the JSON of example events for the first few event types that match `patterns`.

    Only the types that the tenant's plan includes are used. Raises a 422 if some types in the
    catalogue match, but the plan includes none of them.
    """
    settings = call.hub.settings
    types = [
        entry for entry in settings.catalogue.values() if catalogue.matches(patterns, entry.name)
    ]
    included = [entry for entry in types if call.is_in_plan(entry.name)]
    if types and not included:
        raise invalid({"event": outside_plan_text(call.plan, ", ".join(patterns))})
    names = [entry.name for entry in included if not entry.lacks_example][:_SAMPLE_COUNT]
    return [publishing.example_event(settings, None, name).decode() for name in names]


def _newest_events(call: ApiCall, patterns: list[str]) -> list[str]:
    """Return the JSON of the tenant's newest few events whose type matches one of `patterns`.

    Events of a type that the tenant's plan does not include are left out.
    """
    service = call.service
    if len(patterns) == 1 and "*" not in patterns[0]:
        limit = _SAMPLE_COUNT if call.is_in_plan(patterns[0]) else 0
        return [event.body for event in service.events(event_type=patterns[0], limit=limit)]
    recent = service.events(limit=_EVENTS_TO_SEARCH, length=1)
    matches = [
        event
        for event in recent
        if catalogue.matches(patterns, event.event_type) and call.is_in_plan(event.event_type)
    ]
    return [
        event.body
        for match in matches[:_SAMPLE_COUNT]
        for event in service.events(text=match.event_id)
    ]
