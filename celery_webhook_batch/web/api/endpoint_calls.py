"""The API's handlers for endpoints. Each returns the value to send as the response's JSON."""

import re
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any

from ...config.catalogue import PING
from ...hub.endpoints import changes
from ...hub.endpoints.changes import require_readable
from ...hub.endpoints.record import EndpointRecord
from ...hub.endpoints.validation import clean_event_type
from ...hub.errors import NotFound
from ...hub.history import activity
from . import endpoint_json
from .calls import KEY_HEADER, ApiCall, bad_cursor, iso
from .problems import invalid
from .schemas import FIELDS


def _cursor_of(endpoint: EndpointRecord) -> str:
    """Return the endpoint's position in the list, as text that sorts by the time of creation.

    The cursor stays valid even if the endpoint is deleted.
    """
    return f"{round(endpoint.created_at.timestamp() * 1e6):017d}{endpoint.app_id}"


def list_(call: ApiCall) -> Any:
    if not re.fullmatch(r"(\d{17}.+)?", after := call.values.get("cursor", "")):
        raise bad_cursor()
    endpoints = sorted(
        (endpoint for endpoint in call.service.endpoints() if _cursor_of(endpoint) > after),
        key=_cursor_of,
    )
    return call.paginate(endpoints, _cursor_of, lambda page: endpoint_json.to_json(call.hub, page))


def get(call: ApiCall, app_id: str) -> Any:
    return endpoint_json.to_json(call.hub, [call.service.endpoint(app_id)])[0]


def create(call: ApiCall) -> Any:
    return create_from_fields(
        call, endpoint_json.restore_masked(call.hub.settings, None, call.values)
    )


def create_from_fields(call: ApiCall, fields: dict[str, Any]) -> Any:
    """Add an endpoint with these fields, and return its JSON together with its secret.

    A repeat with the same idempotency key returns the same endpoint, or raises a 422 if the fields
    differ. The audit log records a repeat as a reading of the secret.
    """
    fields = {name: value for name, value in fields.items() if value is not None}
    endpoint, is_new = call.service.find_or_create(idempotency_key=call.idempotency_key, **fields)
    if is_new:
        return get(call, endpoint.app_id) | endpoint_json.secret_of(endpoint)
    # If staff have since made the endpoint theirs, `secret` refuses the call.
    if not endpoint.staff_owned and _differs(call, endpoint, fields):
        text = f"That {KEY_HEADER} was used for an endpoint with other values. Nothing was added."
        raise invalid({KEY_HEADER: text})
    return get(call, endpoint.app_id) | secret(call, endpoint.app_id)


def _differs(call: ApiCall, endpoint: EndpointRecord, fields: dict[str, Any]) -> bool:
    """Return whether the stored endpoint differs from the endpoint that `fields` would create."""
    requested = changes.build_endpoint(call.hub, fields | {"tenant": call.service.tenant})
    return bool(
        requested.differences(require_readable(endpoint)) & {"kind", "is_rest_hook", *FIELDS}
    )


def update(call: ApiCall, app_id: str) -> Any:
    stored = call.service.readable_endpoint(app_id)
    fields = endpoint_json.restore_masked(call.hub.settings, stored, call.values)
    if "url" in fields and fields["url"] is None:
        fields["url"] = ""
    call.service.update(app_id, **fields)
    return get(call, app_id)


def delete(call: ApiCall, app_id: str) -> None:
    call.service.delete(app_id)


def secret(call: ApiCall, app_id: str) -> Any:
    """Return the endpoint's public key if it has one, or else its shared secret.

    Reading a shared secret is recorded in the audit log.
    """
    endpoint = call.service.readable_endpoint(app_id)
    if not (endpoint.uses_ed25519 or endpoint.has_destination):
        endpoint = replace(endpoint, secret=call.service.secret(app_id))
    return endpoint_json.secret_of(endpoint)


def act(action: str, call: ApiCall, app_id: str) -> Any:
    """Call the `TenantWebhooks` method named `action`, and return the endpoint's JSON.

    The fields of the request's body are the method's keyword arguments.
    """
    call.run_once(
        action, app_id, partial(getattr(call.service, action), app_id=app_id, **call.values)
    )
    return get(call, app_id)


def verify(call: ApiCall, app_id: str) -> Any:
    """Verify the endpoint's URL now by sending it a challenge request. Return the endpoint's JSON.

    This call takes no idempotency key. Storing a key would keep a database transaction open until
    the URL responds.
    """
    call.service.verify(app_id)
    return get(call, app_id)


def send_test(call: ApiCall, app_id: str) -> Any:
    event_type = call.values.get("event_type")
    try:
        if event_type and event_type != PING:
            clean_event_type(call.hub.settings, event_type)
    except ValueError as error:
        raise invalid({"event_type": f"The event type {error}."}) from None
    attempt = call.service.send_test(app_id, event_type)
    names = ("delivered", "status", "error", "duration", "response")
    return {name: getattr(attempt, name) for name in names}


def recent_activity(call: ApiCall, app_id: str) -> Any:
    app_id = call.service.endpoint(app_id).app_id
    if not call.hub.settings.history:
        raise NotFound("This service keeps no history of attempts.")
    periods = [
        {
            "start": iso(period.start),
            "delivered": period.delivered,
            "failed": period.failed,
            "median_response_time": median(period.response_times)
            if period.response_times
            else None,
        }
        for period in activity.recent(call.hub, app_id).periods
    ]
    return {"periods": periods}
