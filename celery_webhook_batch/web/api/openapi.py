"""Builds the API's OpenAPI 3.1 document.

Besides the API's calls, its section `webhooks` describes the request for each event type.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from ...config.catalogue import EventType, allows
from ...config.settings import Settings
from ...hub.endpoints.formats import format_choices, guide
from . import event_schemas, problems, schemas
from .authentication import security_scheme
from .calls import KEY_HEADER
from .components import class_name
from .event_schemas import EventSchemas
from .operation_table import OPERATIONS, Operation
from .schemas import TEXT, Schema, ref, typed

_JSON = "application/json"
_PROBLEMS = {
    400: "The body is not a JSON object, or is nested too deep.",
    401: "You are not signed in, or your key is not valid.",
    403: "Your access does not allow the call, our staff manage the endpoint, or the request may "
    "have been forged by another site.",
    404: "You have no such endpoint or event.",
    409: "The call does not apply to the endpoint in its current state, your webhooks are "
    "suspended, you have reached a limit of your plan or the limit of old secrets, or your search "
    "took too long and was stopped.",
    411: "This server does not accept a chunked body. Send `Content-Length`.",
    413: "The body is too large.",
    415: "The body is not JSON.",
    422: "A value is wrong, or asks for more than your plan includes. `errors` names its field.",
    429: "You made this call too often. `Retry-After` says when to try again.",
    503: "There is a problem on our side.",
}
#: The errors that are not listed for a GET.
_NOT_FOR_GET = (400, 409, 411, 413, 415, 429)
#: The errors that a search of the events can have, although it is a GET.
_FOR_A_SEARCH = (409, 429)
_WHO_MAY_CALL = {
    "limited readers": "Any access can make this call. If yours is limited to some event types, "
    "the answer has only those types.",
    "readers": "A read-only access can make this call, unless it is limited to some event types.",
    "writers": "This call needs full access.",
}


def document(
    settings: Settings, server: str, event_types: Sequence[str] | None = None
) -> dict[str, Any]:
    """Return the OpenAPI document. `server` is the address at which the API is mounted.

    `event_types` is for a caller who is limited to some event types. If it is given, the document
    describes only the types that match those patterns.
    """
    paths: dict[str, dict[str, Any]] = {}
    for operation in OPERATIONS:
        path = "/" + re.sub(r"{\w+}", "{id}", operation.path)
        paths.setdefault(path, {})[operation.method.lower()] = _describe_operation(
            settings, operation
        )
    types = [entry for entry in settings.catalogue.values() if allows(event_types, entry.name)]
    events = event_schemas.build(types, _names_of_the_api())
    method = guide(settings, settings.default_format).method.lower()
    bearer = {"type": "http", "scheme": "bearer"}
    info = {"title": f"{settings.product_name or ''} Webhooks".strip(), "version": "1"}
    if types and not settings.allowed_types:
        info["description"] = (
            "The list of webhooks may be incomplete. You can also get, and subscribe to, events of "
            "other types, which have the schema `UnknownEvent`."
        )
    return {
        "openapi": "3.1.0",
        "info": info,
        "servers": [{"url": server.rstrip("/") or "/"}],
        "security": [{"account": []}],
        "paths": paths,
        "webhooks": {
            event_type.name: {method: _describe_webhook(settings, event_type, events)}
            for event_type in types
        },
        "components": {
            "schemas": schemas.NAMED | events.named,
            "responses": {f"Problem{status}": _describe_problem(status) for status in _PROBLEMS},
            "securitySchemes": {
                "account": security_scheme(settings),
                "endpointSecret": bearer
                | {"description": "The secret of the endpoint that polls."},
            },
        },
    }


def _names_of_the_api() -> Iterator[str]:
    """Yield the schema names that the API itself uses, which event schemas must not take.

    They include the names that client generators make up for nested objects and enums.
    """
    bodies = {f"{class_name(call.name)}Body": call.request_schema for call in OPERATIONS}
    for name, schema in (schemas.NAMED | bodies).items():
        yield name
        for field, part in schema.get("properties", {}).items():
            if "enum" in part or part.get("type") == "object":
                yield name + class_name(field)


def _describe_operation(settings: Settings, operation: Operation) -> dict[str, Any]:
    """Return the OpenAPI description of one call: its parameters, its body and its responses."""
    request_schema, has_body = operation.request_schema, operation.method in ("POST", "PATCH")
    if "format" in request_schema["properties"]:
        format_schema = request_schema["properties"]["format"] | {
            "examples": list(format_choices(settings, None))
        }
        request_schema = request_schema | {
            "properties": request_schema["properties"] | {"format": format_schema}
        }
    parameters = [_parameter("id", "path", TEXT, True)] * ("{" in operation.path)
    if operation.takes_key:
        key = typed("string", "For at least a day, a repeat with the same key changes nothing.")
        parameters.append(_parameter(KEY_HEADER, "header", key, False))
    success: dict[str, Any] = {
        "description": "The requested data." if operation.method == "GET" else "The call succeeded."
    }
    if operation.response_schema:
        success["content"] = {_JSON: {"schema": operation.response_schema}}
    if operation.status == 201:
        location = {
            "description": "The address of the new resource.",
            "required": True,
            "schema": TEXT,
        }
        success["headers"] = {"Location": location}
    left_out = set(_NOT_FOR_GET if operation.method == "GET" else ())
    left_out -= set(_FOR_A_SEARCH if operation.name == "list_events" else ())
    statuses = (status for status in _PROBLEMS if status not in left_out)
    described: dict[str, Any] = {
        "operationId": operation.name,
        "summary": operation.summary,
        "tags": [operation.path.partition("/")[0]],
        "parameters": parameters,
        "responses": {str(operation.status): success}
        | {str(status): {"$ref": f"#/components/responses/Problem{status}"} for status in statuses},
    }
    if not has_body:
        required = request_schema.get("required", ())
        parameters += (
            _parameter(name, "query", schema, name in required)
            for name, schema in request_schema["properties"].items()
        )
    else:
        described["requestBody"] = {
            "required": "required" in request_schema,
            "content": {_JSON: {"schema": request_schema}},
        }
    if operation.name == "poll":
        described["security"] = [{"endpointSecret": []}]
    else:
        described["description"] = _WHO_MAY_CALL[operation.open_to]
    return described


def _parameter(name: str, place: str, schema: Schema, is_required: bool) -> dict[str, Any]:
    return {"name": name, "in": place, "required": is_required, "schema": schema}


def _describe_problem(status: int) -> dict[str, Any]:
    retry_after = {"headers": {"Retry-After": {"required": True, "schema": typed("integer")}}}
    return {
        "description": _PROBLEMS[status],
        "content": {problems.MEDIA_TYPE: {"schema": ref("Problem")}},
        **(retry_after if status in (429, 503) else {}),
    }


def _describe_webhook(
    settings: Settings, event_type: EventType, events: EventSchemas
) -> dict[str, Any]:
    """Describe the request that delivers an event type, in the format that new endpoints get."""
    format_guide = guide(settings, settings.default_format)
    event = events.events[event_type.name]
    schema = {"oneOf": [ref(event_schemas.BATCH), event]} if format_guide.can_batch else event
    if format_guide.body != "standard":
        schema = {
            "description": (
                f"The format {format_guide.label} makes the body from an event with this data."
            ),
            "x-data": events.data[event_type.name],
        }
    signature = {"standard": "webhook-signature"}.get(format_guide.signature, format_guide.header)
    headers = filter(None, ("webhook-id", "webhook-timestamp", signature))
    return {
        "operationId": "receive" + event["$ref"].rpartition("/")[2],
        "summary": event_type.description.partition("\n\n")[0] or event_type.name,
        **event_schemas.documentation(event_type),
        "security": [],
        "parameters": [_parameter(name, "header", TEXT, True) for name in headers],
        "requestBody": {
            "required": True,
            "content": {format_guide.content_type: {"schema": schema}},
        },
        "responses": {
            "2XX": {"description": "You have stored the events."},
            "410": {"description": "Nothing more is sent until the endpoint is resumed."},
            "default": {"description": "The events are sent again later, and newer ones wait."},
        },
    }
