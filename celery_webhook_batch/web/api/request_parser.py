"""Parses a request's JSON body or its query, and validates the values against a schema.

The parser is lenient about types. For example, it accepts "true" for a boolean and "5" for an
integer.
"""

import difflib
import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl

from ...config import parsing
from ..http_messages import WebRequest
from .problems import Problem, invalid
from .schemas import FIELDS, Schema

_MAX_BODY_BYTES, _MAX_DEPTH = 256 * 1024, 16
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def parse_body(request: WebRequest, schema: Schema) -> dict[str, Any]:
    """Return the validated fields of the request's JSON body, or raise a `Problem`.

    A request with no body counts as an empty object.
    """
    if misplaced := [name for name, _ in parse_qsl(request.query) if name in schema["properties"]]:
        raise invalid(
            {name: f"Give {name} in the JSON body, not in the query." for name in misplaced}
        )
    body = _read_body(request)
    fields = _decode_object(body) if body else {}
    if schema["additionalProperties"]:
        fields = {
            name: value for name, value in fields.items() if _resembles_known_field(name, schema)
        }
    if unknown := sorted(fields.keys() - schema["properties"].keys()):
        known = ", ".join(schema["properties"]) or "no fields"
        text = "There is no field {!r} here. This call takes " + f"{known}."
        raise invalid({name[:50]: text.format(name[:50]) for name in unknown[:3]})
    return _validate(fields, schema)


def parse_query(request: WebRequest, schema: Schema) -> dict[str, Any]:
    """Return the validated parameters of the request's query, or raise a `Problem`.

    Names that the schema lacks are ignored, because a tool may put its API key in the query.
    """
    pairs = parse_qsl(request.query)
    fields = {name: text for name, text in pairs if name in schema["properties"] and text.strip()}
    return _validate(fields, schema)


def is_json(request: WebRequest) -> bool:
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    return bool(re.fullmatch(r"application/([\w.-]+\+)?json", media_type))


def _read_body(request: WebRequest) -> bytes:
    """Return the request's body, or raise a `Problem` if it is too large or not labelled as JSON.

    The body may come with its length, in chunks, or over HTTP/2 with neither.
    """
    too_large = Problem(413, f"The body can be at most {_MAX_BODY_BYTES:,} bytes.")
    not_json = Problem(415, "Send JSON, with Content-Type: application/json.")
    if (request.length or 0) > _MAX_BODY_BYTES:
        raise too_large
    # Check the type before reading, since the framework may already have read a form from the
    # stream.
    has_body = request.length or "transfer-encoding" in request.headers
    if has_body and request.headers.get("content-type") and not is_json(request):
        raise not_json
    if (body := request.read_body(_MAX_BODY_BYTES + 1)) is None:
        raise Problem(411, "This server needs the length of the body in Content-Length.")
    if len(body) > _MAX_BODY_BYTES:
        raise too_large
    if body and not is_json(request):
        raise not_json
    return body


def _resembles_known_field(name: str, schema: Schema) -> bool:
    """Return whether a field's name is, or is close to, a name that this API uses.

    Some calls ignore unknown fields, since tools such as Zapier add fields of their own. Those
    calls still refuse an unknown field with a familiar name, which is probably misspelt or
    misplaced.
    """
    known = [*schema["properties"], *FIELDS, "kind", "secret"]
    return bool(difflib.get_close_matches(name[:50].lower(), map(str.lower, known), cutoff=0.8))


def _decode_object(body: bytes) -> dict[str, Any]:
    """Return the body as a JSON object, or raise a `Problem`.

    Deep nesting is refused, as is text that a database cannot store.
    """
    too_deep = Problem(400, f"The body can be nested at most {_MAX_DEPTH} deep.")
    try:
        decoded = json.loads(body, parse_constant=_refuse_constant)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        where = f" at character {error.pos}" if isinstance(error, json.JSONDecodeError) else ""
        raise Problem(400, f"The body is not valid JSON{where}.") from None
    if not isinstance(decoded, dict):
        raise Problem(400, "The body must be a JSON object.")
    unchecked: list[tuple[str, Any, int]] = [(name, value, 1) for name, value in decoded.items()]
    while unchecked:
        name, value, depth = unchecked.pop()
        if depth > _MAX_DEPTH:
            raise too_deep
        if isinstance(value, dict | list):
            inner = [*value, *value.values()] if isinstance(value, dict) else value
            unchecked += ((name, child, depth + 1) for child in inner)
        elif isinstance(value, str) and _UNSTORABLE.search(value):
            raise invalid({name[:50]: "Text cannot hold a NUL or an unpaired surrogate."})
    return decoded


def _refuse_constant(constant: str) -> None:
    """Refuse NaN and Infinity, which Python's JSON parser would accept."""
    raise ValueError(constant)


def _validate(fields: Mapping[str, Any], schema: Schema) -> dict[str, Any]:
    """Return the fields, converted and with their defaults, or raise a 422 that has all errors."""
    properties = schema["properties"]
    values = {
        name: field_schema["default"]
        for name, field_schema in properties.items()
        if "default" in field_schema
    }
    problems = {
        name: f"{name} is missing." for name in schema.get("required", ()) if name not in fields
    }
    for name, value in fields.items():
        try:
            values[name] = _convert(value, properties[name])
        except ValueError as error:
            problems[name] = f"{name} {str(error).partition(', not ')[0]}."
    if problems:
        raise invalid(problems)
    return values


def _convert(value: Any, schema: Schema) -> Any:
    """Return one value converted to the type in its schema, or raise `ValueError`.

    The contents of a list or an object are not checked here, but when the endpoint is validated.
    """
    kind, *others = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
    if value is None and "null" in others:
        return None
    if kind == "boolean":
        return parsing.boolean(value)
    if kind == "integer":
        return parsing.whole(schema["minimum"], schema["maximum"])(value)
    accepted: Any = {"string": (str, int, float), "array": (list, str), "object": (dict, str)}[kind]
    if type(value) not in accepted:
        raise ValueError(f"must be {'a' if kind == 'string' else 'an'} {kind}")
    if kind != "string":
        return value
    text = str(value).strip()
    if _UNSTORABLE.search(text):
        raise ValueError("cannot hold a NUL")
    if "enum" in schema and text.lower() not in schema["enum"]:
        raise ValueError(f"must be one of {', '.join(schema['enum'])}")
    return text.lower() if "enum" in schema else text
