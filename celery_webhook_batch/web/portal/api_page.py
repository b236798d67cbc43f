"""The portal's page about the API, and the OpenAPI document that visitors can download."""

import json
import shlex
from typing import Any

from ...base.language import ENGLISH, tr, using_language
from ...config.api_auth import ApiAuth
from ...hub.errors import NotFound
from ..api import openapi
from ..http_messages import WebResponse
from .field_tables import field_tables
from .schema_shapes import resolve
from .visit import Visit


def download(visit: Visit) -> WebResponse:
    headers = {
        "Content-Type": "application/json",
        "Content-Disposition": 'attachment; filename="openapi.json"',
    }
    return WebResponse(200, json.dumps(_document(visit), indent=2), headers)


def reference(visit: Visit) -> WebResponse:
    """Show the API's reference: its address, how to authenticate, an example, and each operation.

    Without the setting `api_tenant`, the API can be used only to poll for events, so only that
    operation is shown.
    """
    settings, document = visit.settings, _document(visit)
    is_open, auth = settings.api_tenant is not None, settings.api_auth
    named_responses: dict[str, Any] = {}
    groups: dict[str, list[dict[str, Any]]] = {}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            if is_open or operation["operationId"] == "poll":
                call = _call_context(document, operation, named_responses)
                call |= {"method": method.upper(), "path": path.removeprefix("/")}
                groups.setdefault(path.split("/")[1], []).append(call)
    return visit.render(
        "api",
        section="api",
        address=settings.api_url,
        is_open=is_open,
        is_basic=bool(auth and auth.http_scheme == "Basic"),
        header=auth and auth.header_line("…"),
        keys_url=settings.api_keys_url,
        first_call=_first_call(auth, f"{settings.api_url}endpoints"),
        download_url=visit.url("openapi"),
        groups=[{"name": name, "calls": calls} for name, calls in groups.items()],
        objects=[
            {"name": name, "tables": field_tables(schema, document, name=name)}
            for name, schema in named_responses.items()
        ],
        problems=_problems(document),
    )


def _document(visit: Visit) -> dict[str, Any]:
    """Return the OpenAPI document, or raise `NotFound` if the API's address is not set."""
    if not visit.settings.api_url:
        raise NotFound(tr("There is no such page."))
    with using_language(ENGLISH):
        return openapi.document(visit.settings, visit.settings.api_url)


def _first_call(auth: ApiAuth | None, url: str) -> str:
    """Return a shell command that calls the URL with credentials from environment variables."""
    if auth is None:
        option = '-H "$API_HEADER"'
    elif auth.http_scheme == "Basic":
        option = '-u "$API_USER:$API_PASSWORD"'
    else:
        option = f'-H "{auth.header_line("$API_KEY")}"'
    return f"curl {option} \\\n  {shlex.quote(url)}"


def _followed(document: dict[str, Any], part: dict[str, Any]) -> Any:
    """Return a part of the document, or the part that it refers to if it is a reference."""
    return resolve(document, part["$ref"]) if "$ref" in part else part


def _schema_of(document: dict[str, Any], message: dict[str, Any]) -> Any:
    """Return the schema of a request's or a response's body, or `None` if it has no body."""
    contents = _followed(document, message).get("content", {}).values()
    return next((content["schema"] for content in contents), None)


def _call_context(
    document: dict[str, Any], operation: dict[str, Any], named_responses: dict[str, Any]
) -> dict[str, Any]:
    """Return the template's context for one OpenAPI operation.

    If the operation's response refers to a named schema, add that schema to `named_responses`.
    """
    parameters = [_followed(document, parameter) for parameter in operation.get("parameters", ())]
    body = _schema_of(document, operation.get("requestBody", {}))
    request_parts = [
        (tr("Query"), _as_object(parameters, "query")),
        (tr("Headers"), _as_object(parameters, "header")),
        (tr("JSON body"), body),
    ]
    status = min(operation["responses"])
    response = _schema_of(document, operation["responses"][status]) or {}
    if name := response.get("$ref", "").rpartition("/")[2]:
        named_responses[name] = response
    return {
        "id": operation["operationId"],
        "summary": operation["summary"],
        "takes_secret": operation["operationId"] == "poll",
        "parts": [
            {"title": title, "tables": field_tables(schema, document, shows_defaults=True)}
            for title, schema in request_parts
            if schema and _followed(document, schema).get("properties") != {}
        ],
        "status": status,
        "response_name": name,
        "tables": [] if name else field_tables(response, document, name="body"),
    }


def _as_object(parameters: list[dict[str, Any]], place: str) -> dict[str, Any]:
    """Return an object schema with a field for each parameter whose OpenAPI `in` is `place`."""
    chosen = [parameter for parameter in parameters if parameter["in"] == place]
    return {
        "properties": {parameter["name"]: parameter["schema"] for parameter in chosen},
        "required": [parameter["name"] for parameter in chosen if parameter.get("required")],
    }


def _problems(document: dict[str, Any]) -> dict[str, Any]:
    """Return the meaning of each error status, and the table of an error's fields."""
    responses = {
        status: _followed(document, response)
        for operations in document["paths"].values()
        for operation in operations.values()
        for status, response in operation["responses"].items()
        if status >= "400"
    }
    return {
        "statuses": [
            {"status": status, "meaning": responses[status]["description"]}
            for status in sorted(responses)
        ],
        "tables": field_tables(_schema_of(document, responses["401"]), document),
    }
