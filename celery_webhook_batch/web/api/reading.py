"""Reads a request's body or query by its schema, and takes values as people type them."""

import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl

from ...config import parsing
from ..exchange import Request
from .problems import Problem, invalid
from .schemas import Schema

LARGEST_BODY, _DEEPEST = 256 * 1024, 16
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def body_of(request: Request, schema: Schema) -> dict[str, Any]:
    """No body at all stands for an empty object."""
    length = request.length
    if misplaced := [name for name, _ in parse_qsl(request.query) if name in schema["properties"]]:
        raise invalid(
            {name: f"Give {name} in the JSON body, not in the query." for name in misplaced}
        )
    # HTTP/2 needs neither header.
    if length is None and ("transfer-encoding" in request.headers or request.read_body()):
        raise Problem(411, "Give the length of the body in Content-Length.")
    if length and length > LARGEST_BODY:
        raise Problem(413, f"The body can be at most {LARGEST_BODY:,} bytes.")
    if length and not is_json(request):
        raise Problem(415, "Send JSON, with Content-Type: application/json.")
    given = _decoded(request.read_body()) if length else {}
    if unknown := sorted(given.keys() - schema["properties"].keys()):
        known = ", ".join(schema["properties"]) or "no fields"
        text = "There is no field {!r} here. It takes " + f"{known}."
        raise invalid({name[:50]: text.format(name[:50]) for name in unknown[:3]})
    return _checked(given, schema)


def query_of(request: Request, schema: Schema) -> dict[str, Any]:
    """It passes over other names, since a tool may put its key there."""
    pairs = parse_qsl(request.query)
    given = {name: text for name, text in pairs if name in schema["properties"] and text.strip()}
    return _checked(given, schema)


def is_json(request: Request) -> bool:
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    return bool(re.fullmatch(r"application/([\w.-]+\+)?json", media_type))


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
