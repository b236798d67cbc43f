"""Reads a request's body or query by its schema, and takes values as people type them."""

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

_LARGEST_BODY, _DEEPEST = 256 * 1024, 16
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def body_of(request: WebRequest, schema: Schema) -> dict[str, Any]:
    """No body at all stands for an empty object."""
    if misplaced := [name for name, _ in parse_qsl(request.query) if name in schema["properties"]]:
        raise invalid(
            {name: f"Give {name} in the JSON body, not in the query." for name in misplaced}
        )
    body = _body(request)
    given = _decoded(body) if body else {}
    if schema["additionalProperties"]:
        given = {name: value for name, value in given.items() if _is_meant_for_us(name, schema)}
    if unknown := sorted(given.keys() - schema["properties"].keys()):
        known = ", ".join(schema["properties"]) or "no fields"
        text = "There is no field {!r} here. It takes " + f"{known}."
        raise invalid({name[:50]: text.format(name[:50]) for name in unknown[:3]})
    return _checked(given, schema)


def query_of(request: WebRequest, schema: Schema) -> dict[str, Any]:
    """It passes over other names, since a tool may put its key there."""
    pairs = parse_qsl(request.query)
    given = {name: text for name, text in pairs if name in schema["properties"] and text.strip()}
    return _checked(given, schema)


def is_json(request: WebRequest) -> bool:
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    return bool(re.fullmatch(r"application/([\w.-]+\+)?json", media_type))


def _body(request: WebRequest) -> bytes:
    """Return the body, whether it came with its length, in chunks, or by HTTP/2 with neither."""
    too_large = Problem(413, f"The body can be at most {_LARGEST_BODY:,} bytes.")
    not_json = Problem(415, "Send JSON, with Content-Type: application/json.")
    if (request.length or 0) > _LARGEST_BODY:
        raise too_large
    # Before reading, since the framework may have taken a form out of the stream already.
    is_announced = request.length or "transfer-encoding" in request.headers
    if is_announced and request.headers.get("content-type") and not is_json(request):
        raise not_json
    if (body := request.read_body(_LARGEST_BODY + 1)) is None:
        raise Problem(411, "This server needs the length of the body in Content-Length.")
    if len(body) > _LARGEST_BODY:
        raise too_large
    if body and not is_json(request):
        raise not_json
    return body


def _is_meant_for_us(name: str, schema: Schema) -> bool:
    """Tell a field of ours, even a misspelt or misplaced one, from what a tool adds for itself."""
    ours = [*schema["properties"], *FIELDS, "kind", "secret"]
    return bool(difflib.get_close_matches(name[:50].lower(), map(str.lower, ours), cutoff=0.8))


def _decoded(body: bytes) -> dict[str, Any]:
    too_deep = Problem(400, f"The body can be nested at most {_DEEPEST} deep.")
    try:
        given = json.loads(body, parse_constant=_refuse)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        where = f" at character {error.pos}" if isinstance(error, json.JSONDecodeError) else ""
        raise Problem(400, f"The body is not valid JSON{where}.") from None
    if not isinstance(given, dict):
        raise Problem(400, "The body must be a JSON object.")
    waiting: list[tuple[str, Any, int]] = [(name, one, 1) for name, one in given.items()]
    while waiting:
        name, value, depth = waiting.pop()
        if depth > _DEEPEST:
            raise too_deep
        if isinstance(value, dict | list):
            inner = [*value, *value.values()] if isinstance(value, dict) else value
            waiting += ((name, one, depth + 1) for one in inner)
        elif isinstance(value, str) and _UNSTORABLE.search(value):
            raise invalid({name[:50]: "It cannot hold a NUL or half of a character."})
    return given


def _refuse(constant: str) -> None:
    raise ValueError(constant)


def _checked(given: Mapping[str, Any], schema: Schema) -> dict[str, Any]:
    properties = schema["properties"]
    values = {name: one["default"] for name, one in properties.items() if "default" in one}
    problems = {
        name: f"{name} is missing." for name in schema.get("required", ()) if name not in given
    }
    for name, value in given.items():
        try:
            values[name] = _value(value, properties[name])
        except ValueError as error:
            problems[name] = f"{name} {str(error).partition(', not ')[0]}."
    if problems:
        raise invalid(problems)
    return values


def _value(value: Any, schema: Schema) -> Any:
    """What is inside a list or an object is for the hub's own checks."""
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
