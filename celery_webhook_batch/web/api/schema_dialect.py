"""Rewrites one level of a JSON schema in the form that OpenAPI 3.1 and its generators accept.

A value that fits a schema also fits the rewritten schema.
"""

import re
from typing import Any

from .schema_references import DEFINITIONS
from .schemas import Schema

#: A generator would name a class after `title`, take a field with a `default` as always present,
#: and leave a `readOnly` field out of a request's body, which is what a webhook is.
_LEFT_OUT = DEFINITIONS | {
    *("$schema", "$id", "id", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$vocabulary"),
    *("$comment", "title", "default", "readOnly", "writeOnly", "nullable"),
}
ANNOTATIONS = ("description", "examples", "deprecated")
JSON_TYPES: dict[type, str] = {
    str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object",
    type(None): "null",
}  # fmt: skip


def rewritten(schema: Schema, *, is_alternative: bool) -> Schema:
    """Return a copy of the schema in a form that OpenAPI 3.1 and client generators accept.

    Only the top level is rewritten. The subschemas in the result are still the original objects.
    `is_alternative` says that the schema is a member of a union.
    """
    result = _from_older_drafts({key: schema[key] for key in schema if key not in _LEFT_OUT})
    if schema.get("nullable") is True and "type" in result:
        result["type"] = list(dict.fromkeys([*_types(result), "null"]))
    if result.get("format") == "binary":  # A generator would expect a file, and JSON has a string.
        del result["format"]
    if "array" in _types(result) and "prefixItems" not in result:
        result.setdefault("items", {})
    if result.get("items") is False and isinstance(result.get("prefixItems"), list):
        del result["items"]  # Hey API would add a member to the tuple.
        result.setdefault("maxItems", len(result["prefixItems"]))
    if is_alternative and "const" in result:
        # openapi-python-client gives up on a union at the first constant that does not match.
        result["enum"] = [result.pop("const")]
    elif "const" in result:
        result.pop("enum", None)
        if not isinstance(result["const"], list | dict):
            result.setdefault("type", JSON_TYPES[type(result["const"])])
    if "anyOf" in result or "oneOf" in result:
        return result
    if isinstance(result.get("enum"), list) and result["enum"]:
        return _with_plain_enums(result)
    if sorted(_types(result)) == ["null", "object"]:
        rest = {key: result.pop(key) for key in list(result) if key not in ANNOTATIONS}
        return result | {"anyOf": [rest | {"type": "object"}, {"type": "null"}]}
    return result


def becomes_a_class(schema: Schema) -> bool:
    """Return whether generators make a class for a rewritten schema: an object or an enum."""
    is_object = schema.get("type") == "object" or "properties" in schema
    return is_object or "enum" in schema or ("allOf" in schema and "type" not in schema)


def _types(schema: Schema) -> list[str]:
    types = schema.get("type", [])
    return [str(name) for name in (types if isinstance(types, list) else [types])]


def _from_older_drafts(schema: Schema) -> Schema:
    """Replace the keywords of drafts 3 to 7 with those of draft 2020-12, in place."""
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
        if "additionalItems" in schema:
            schema["items"] = schema["additionalItems"]
    schema.pop("additionalItems", None)
    for exclusive, bound in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")]:
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    if isinstance(schema.get("required"), bool):
        del schema["required"]
    if isinstance(dependencies := schema.pop("dependencies", None), dict):
        for name, needed in dependencies.items():
            keyword = "dependentRequired" if isinstance(needed, list) else "dependentSchemas"
            schema[keyword] = schema.get(keyword, {}) | {name: needed}
    if "example" in schema:
        schema.setdefault("examples", [schema.pop("example")])
    if not isinstance(schema.get("examples", []), list):
        schema["examples"] = [schema["examples"]]
    return schema


def _with_plain_enums(schema: Schema) -> Schema:
    """Rewrite a schema's `enum` so that client generators can handle it.

    An enum with values of several JSON types becomes a union with one enum for each type. An enum
    for which generators cannot write a class, such as one of floats, is moved under `allOf`.
    Generators ignore it there, but validators still apply it.
    """
    by_type: dict[str, list[Any]] = {}
    for value in schema["enum"]:
        by_type.setdefault(JSON_TYPES[type(value)], []).append(value)
    rest = {key: schema[key] for key in schema if key not in ("enum", "type")}
    if len(by_type) > 1:
        return rest | {"anyOf": [{"enum": values} for values in by_type.values()]}
    [(json_type, values)] = by_type.items()
    if json_type == "null":
        return rest | {"type": "null"}
    if json_type == "integer" or (json_type == "string" and _have_distinct_names(values)):
        return rest | {"type": json_type, "enum": values}
    # Validators still apply an enum under `allOf`, but generators make no class for it.
    items: Schema = {"items": {}} if json_type == "array" else {}
    return items | {"type": json_type, "allOf": [{"enum": values}]} | rest


def _have_distinct_names(values: list[str]) -> bool:
    """Return whether the values are still distinct if case and punctuation are ignored.

    Client generators need that in order to give each member of an enum a different name.
    """
    return len({re.sub(r"[\W_]", "", value).upper() for value in values}) == len(values)
