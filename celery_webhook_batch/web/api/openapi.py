"""The API's OpenAPI 3.1 document. Its `webhooks` say what is sent for each type of event."""

import json
import re
from typing import Any

from ...config.catalogue import EventType
from ...config.settings import Settings
from ...hub.endpoints.formats import format_choices, guide
from . import problems, schemas
from .calls import KEY_HEADER
from .operation_table import OPERATIONS, Operation
from .schemas import TEXT, TIME, Schema, giving, of, ref

_JSON = "application/json"
_PROBLEMS = {
    400: "The body is not a JSON object, or is nested too deep.",
    401: "The caller is not known.",
    403: "Another site made a browser send this.",
    404: "You have no such endpoint or event.",
    409: "That does not apply to the endpoint as it is now, or you have as many as you may.",
    411: "The body came in chunks, which this server does not take.",
    413: "The body is too large.",
    415: "The body is not JSON.",
    422: "A value is wrong. `errors` names its field.",
    429: "You did that too often. `Retry-After` says when to try again.",
    503: "There is a problem on our side.",
}
_OF_A_BODY = (400, 409, 411, 413, 415, 429)


def document(settings: Settings, server: str) -> dict[str, Any]:
    """`server` is the address of the API's mount."""
    paths: dict[str, dict[str, Any]] = {}
    for one in OPERATIONS:
        path = "/" + re.sub(r"{\w+}", "{id}", one.path)
        paths.setdefault(path, {})[one.method.lower()] = _operation(settings, one)
    types = list((settings.event_types or {}).values())
    keys = [
        f"Data{n}." + re.sub(r"[^\w.-]", "_", one.name, flags=re.ASCII)
        for n, one in enumerate(types, 1)
    ]
    data = {key: _placed(one.schema, key) for key, one in zip(keys, types, strict=True)}
    method = guide(settings, settings.default_format).method.lower()
    header = {"type": "apiKey", "in": "header", "name": "Authorization"}
    bearer = {"type": "http", "scheme": "bearer"}
    return {
        "openapi": "3.1.0",
        "info": {"title": f"{settings.product_name or ''} Webhooks".strip(), "version": "1"},
        "servers": [{"url": server.rstrip("/") or "/"}],
        "security": [{"account": []}],
        "paths": paths,
        "webhooks": {
            one.name: {method: _webhook(settings, one, key)}
            for key, one in zip(keys, types, strict=True)
        },
        "components": {
            "schemas": schemas.NAMED | data,
            "responses": {f"Problem{status}": _problem(status) for status in _PROBLEMS},
            "securitySchemes": {
                "account": header | {"description": "Authenticate as for the rest of our API."},
                "endpointSecret": bearer
                | {"description": "The secret of the endpoint that polls."},
            },
        },
    }


def _operation(settings: Settings, operation: Operation) -> dict[str, Any]:
    takes, has_body = operation.takes, operation.method in ("POST", "PATCH")
    if "format" in takes["properties"]:
        its = takes["properties"]["format"] | {"examples": list(format_choices(settings, None))}
        takes = takes | {"properties": takes["properties"] | {"format": its}}
    parameters = [_parameter("id", "path", TEXT, True)] * ("{" in operation.path)
    if operation.takes_key:
        key = of("string", "For at least a day, a repeat with the same key changes nothing.")
        parameters.append(_parameter(KEY_HEADER, "header", key, False))
    answer: dict[str, Any] = {
        "description": "Here it is." if operation.method == "GET" else "It was done."
    }
    if operation.gives:
        answer["content"] = {_JSON: {"schema": operation.gives}}
    if operation.status == 201:
        location = {"description": "Read or delete it here.", "required": True, "schema": TEXT}
        answer["headers"] = {"Location": location}
    statuses = (one for one in _PROBLEMS if operation.method != "GET" or one not in _OF_A_BODY)
    found: dict[str, Any] = {
        "operationId": operation.name,
        "summary": operation.summary,
        "tags": [operation.path.partition("/")[0]],
        "parameters": parameters,
        "responses": {str(operation.status): answer}
        | {str(one): {"$ref": f"#/components/responses/Problem{one}"} for one in statuses},
    }
    if not has_body:
        required = takes.get("required", ())
        parameters += (
            _parameter(name, "query", its, name in required)
            for name, its in takes["properties"].items()
        )
    else:
        found["requestBody"] = {
            "required": "required" in takes,
            "content": {_JSON: {"schema": takes}},
        }
    if operation.name == "poll":
        found["security"] = [{"endpointSecret": []}]
    return found


def _parameter(name: str, place: str, schema: Schema, is_required: bool) -> dict[str, Any]:
    return {"name": name, "in": place, "required": is_required, "schema": schema}


def _problem(status: int) -> dict[str, Any]:
    waiting = {"headers": {"Retry-After": {"required": True, "schema": of("integer")}}}
    return {
        "description": _PROBLEMS[status],
        "content": {problems.MEDIA_TYPE: {"schema": ref("Problem")}},
        **(waiting if status in (429, 503) else {}),
    }


def _placed(schema: Any, key: str) -> Any:
    """A schema's references to its own parts start at the document, once it is inside one."""
    if not isinstance(schema, dict) or "$id" in schema:
        return schema if isinstance(schema, dict | bool) else {}
    return json.loads(
        json.dumps(schema).replace('"$ref": "#', f'"$ref": "#/components/schemas/{key}')
    )


def _webhook(settings: Settings, event_type: EventType, key: str) -> dict[str, Any]:
    """In the format that a new endpoint gets."""
    its = guide(settings, settings.default_format)
    examples = {} if event_type.example is None else {"examples": [event_type.example]}
    event = giving(
        "test",
        id=of("string", "It is the same whenever this event is sent again."),
        type=of("string", const=event_type.name),
        timestamp=TIME,
        data=ref(key) | examples,
        test=of("boolean", "A test event has it, and must not be acted on."),
    )
    batch = giving(
        webhook_id=TEXT,
        time_ms=of("integer"),
        events=of(
            "array",
            "In order. Events of other types can be among them.",
            items=of("object"),
            contains=event,
        ),
    )
    schema = (
        {"oneOf": [batch | {"title": "A batch"}, event | {"title": "One event"}]}
        if its.can_batch
        else event
    )
    if its.body != "standard":
        schema = {
            "description": f"The format {its.label} makes the body from an event with this data.",
            "x-data": ref(key) | examples,
        }
    signature = {"standard": "webhook-signature"}.get(its.signature, its.header)
    headers = filter(None, ("webhook-id", "webhook-timestamp", signature))
    return {
        "summary": event_type.description or event_type.name,
        "security": [],
        "parameters": [_parameter(name, "header", TEXT, True) for name in headers],
        "requestBody": {"required": True, "content": {its.content_type: {"schema": schema}}},
        "responses": {
            "2XX": {"description": "You have stored the events."},
            "410": {"description": "Nothing more is sent until the endpoint is resumed."},
            "default": {"description": "The events are sent again later, and newer ones wait."},
        },
    }
