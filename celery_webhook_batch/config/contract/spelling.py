"""Normalises a JSON schema of any draft to draft 2020-12, and removes its documentation."""

import json
import math
import re
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin

#: How every reference inside a rewritten schema starts.
DEFINITIONS = "#/$defs/"
KINDS = ("object", "array", "string", "number", "boolean", "null")
UNORDERED = ("allOf", "anyOf", "oneOf")

_HOLD_A_SCHEMA = frozenset(
    "additionalItems additionalProperties contains contentSchema else if items not propertyNames "
    "then unevaluatedItems unevaluatedProperties".split()
)
_HOLD_A_LIST = frozenset({*UNORDERED, "prefixItems", "items"})
_HOLD_A_MAPPING = frozenset(
    "$defs definitions dependencies dependentSchemas patternProperties properties".split()
)
_NUMBERS = (
    "exclusiveMaximum exclusiveMinimum maxContains maximum maxItems maxLength maxProperties "
    "minContains minimum minItems minLength minProperties multipleOf".split()
)
#: The keywords that restrict data, with the types of their values. Validators ignore all others.
_RULES: dict[str, Any] = {
    **dict.fromkeys(_HOLD_A_SCHEMA, dict | bool),
    **dict.fromkeys([*UNORDERED, "prefixItems", "enum", "required", "type"], list),
    **dict.fromkeys(["dependentRequired", "dependentSchemas"], dict),
    **dict.fromkeys(["patternProperties", "properties"], dict),
    **dict.fromkeys(_NUMBERS, int | float),
    **dict.fromkeys(["$ref", "contentEncoding", "contentMediaType", "format", "pattern"], str),
    "uniqueItems": bool,
}
_UNSUPPORTED = ("$dynamicRef", "$recursiveRef", "disallow", "divisibleBy", "extends")
_DOCUMENTATION = frozenset(
    "$comment default deprecated description example examples externalDocs title".split()
)


class CannotJudge(Exception):
    """The check does not understand a schema. The message is a clause that says why."""


def canonical(value: Any) -> str:
    """Return a value's JSON in a normal form, so that values can be compared as text.

    1 and 1.0 give the same text. `true` and 1 do not, although they are equal in Python.
    """
    return json.dumps(json.loads(json.dumps(value), parse_float=_plain_number), sort_keys=True)


def _plain_number(text: str) -> float:
    return int(number) if (number := float(text)).is_integer() else number


def map_subschemas(schema: dict[str, Any], change: Callable[[Any], Any]) -> dict[str, Any]:
    """Return a copy of the schema, in which `change` has replaced each direct subschema."""
    changed = dict(schema)
    for keyword, value in sorted(schema.items()):
        if keyword in _HOLD_A_LIST and isinstance(value, list):
            changed[keyword] = [change(member) for member in value]
        elif keyword in _HOLD_A_MAPPING and isinstance(value, dict):
            changed[keyword] = {name: change(value[name]) for name in sorted(value)}
        elif keyword in _HOLD_A_SCHEMA:
            changed[keyword] = change(value)
    return changed


def without_documentation(schema: Any) -> Any:
    """Return the schema as it is written, less its descriptions, examples and the like."""
    if not isinstance(schema, dict):
        return schema
    kept = {
        keyword: value
        for keyword, value in schema.items()
        if keyword not in _DOCUMENTATION and not keyword.startswith("x-")
    }
    return map_subschemas(kept, without_documentation)


def respell(schema: Any) -> Any:
    """Return a schema normalised to draft 2020-12, with only the keywords that restrict data.

    The target of each local `$ref` moves to `$defs`, and unused definitions are dropped. Raises
    `CannotJudge` for a schema that the contract check does not understand.
    """
    return _Speller(schema).whole() if isinstance(schema, dict) else _boolean(schema)


def _boolean(schema: Any) -> bool:
    if not isinstance(schema, bool):
        raise CannotJudge(f"it has {canonical(schema)[:50]} in place of a schema")
    return schema


def _walk(schema: Any) -> Iterator[dict[str, Any]]:
    """Yield the schema and all the subschemas that are written inside it."""
    waiting = [schema]
    while waiting:
        if isinstance(subschema := waiting.pop(), dict):
            yield subschema
            map_subschemas(subschema, waiting.append)


def _id_of(schema: dict[str, Any]) -> str:
    return str(schema.get("$id", schema.get("id", "")))


class _Speller:
    """Rewrites one schema, and collects the definitions that it refers to."""

    def __init__(self, root: dict[str, Any]) -> None:
        self._root = root
        self._ref_hides_siblings = bool(re.search(r"draft-0[3-7]", str(root.get("$schema"))))
        self._has_inner_ids = any(
            _id_of(part)[:1] not in ("", "#") for part in _walk(root) if part is not root
        )
        #: Each definition's name in `$defs`, by the fragment that referred to it.
        self._names: dict[str, str] = {}
        self._targets: dict[str, Any] = {}
        self._waiting: list[str] = []

    def whole(self) -> Any:
        root, definitions = self._rewrite(self._root), {}
        while self._waiting:
            name = self._waiting.pop()
            definitions[name] = self._rewrite(self._targets[name])
        return {**root, "$defs": definitions} if definitions else root

    def _rewrite(self, schema: Any) -> Any:
        if not isinstance(schema, dict):
            return _boolean(schema)
        is_nullable = schema.get("nullable") is True  # OpenAPI 3.0's spelling.
        if "$ref" in schema and self._ref_hides_siblings:
            schema = {"$ref": schema["$ref"]}
        rules = map_subschemas(_rules_of(schema), self._rewrite)
        if "$ref" in rules:
            rules["$ref"] = self._reference(rules["$ref"])
        for keyword in rules.keys() & {"enum", "required", "type"}:
            rules[keyword] = list(map(json.loads, sorted(set(map(canonical, rules[keyword])))))
        for keyword in rules.keys() & UNORDERED:
            rules[keyword].sort(key=canonical)
        if len(rules.get("type", ())) == 1:
            [rules["type"]] = rules["type"]
        return {"anyOf": sorted([rules, {"type": "null"}], key=canonical)} if is_nullable else rules

    def _reference(self, reference: str) -> str:
        """Return the `$ref` to use in the rewritten schema, in place of `reference`.

        If it points inside this schema, its target is queued to be rewritten under `$defs`.
        """
        if self._has_inner_ids:
            raise CannotJudge('it combines "$ref" with an inner "$id"')
        try:
            base = urldefrag(_id_of(self._root)).url
            address, fragment = urldefrag(urljoin(base, reference))
        except ValueError:
            raise CannotJudge(f"its reference {reference!r} is not a URI") from None
        if address not in ("", base):
            return urljoin(base, reference)
        if (fragment := unquote(fragment)) not in self._names:
            name = re.sub(r"[^\w.-]", "_", fragment.rpartition("/")[2]) or "root"
            while name in self._targets:
                name += "_"
            self._names[fragment], self._targets[name] = name, self._find(fragment)
            self._waiting.append(name)
        return DEFINITIONS + self._names[fragment]

    def _find(self, fragment: str) -> Any:
        """Return the subschema that a JSON pointer or an anchor names."""
        target: Any = self._root
        try:
            if fragment[:1] not in ("", "/"):
                [target] = (
                    part
                    for part in _walk(self._root)
                    if fragment in (part.get("$anchor"), _id_of(part)[1:])
                )
                return target
            for step in fragment.split("/")[1:]:
                key = step.replace("~1", "/").replace("~0", "~")
                target = target[int(key) if isinstance(target, list) else key]
        except (LookupError, TypeError, ValueError):
            raise CannotJudge(f"its reference {'#' + fragment!r} leads nowhere") from None
        return target


def _rules_of(schema: dict[str, Any]) -> dict[str, Any]:
    """Return the keywords of one schema that restrict data, as draft 2020-12 spells them."""
    for keyword in _UNSUPPORTED:
        if keyword in schema:
            raise CannotJudge(f'it uses "{keyword}"')
    rules = {key: value for key, value in _upgraded(schema).items() if key in _RULES}
    for keyword, value in rules.items():
        if not _is_well_formed(keyword, value):
            raise CannotJudge(f'its "{keyword}" has the invalid value {canonical(value)[:50]}')
    if "const" in schema:
        allowed = map(canonical, rules.get("enum", [schema["const"]]))
        rules["enum"] = [schema["const"]] if canonical(schema["const"]) in allowed else []
    if rules.get("items") is False:
        del rules["items"]
        rules["maxItems"] = min(len(rules.get("prefixItems", ())), rules.get("maxItems", math.inf))
    for keyword, default in (
        ("additionalProperties", True),
        ("items", True),
        ("required", []),
        ("uniqueItems", False),
    ):
        if rules.get(keyword) == default:
            del rules[keyword]
    return rules


def _upgraded(schema: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of one schema, with the keywords of drafts 4 to 2019-09 replaced."""
    schema = dict(schema)
    if isinstance(schema.get("type"), str):
        schema["type"] = [schema["type"]]
    later_items = schema.pop("additionalItems", True)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"], schema["items"] = schema["items"], later_items
    for exclusive, limit in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and limit in schema:
            schema[exclusive] = schema.pop(limit)
    if isinstance(schema.get("dependencies"), dict):
        for name, needed in schema["dependencies"].items():
            keyword = "dependentRequired" if isinstance(needed, list) else "dependentSchemas"
            if isinstance(others := schema.get(keyword, {}), dict):
                schema[keyword] = {**others, name: needed}
    return schema


def _is_well_formed(keyword: str, value: Any) -> bool:
    if not isinstance(value, _RULES[keyword]):
        return False
    if keyword in _NUMBERS:
        is_number = type(value) is int or (type(value) is float and math.isfinite(value))
        return is_number and (keyword != "multipleOf" or value > 0)
    if keyword == "type":
        return all(name in (*KINDS, "integer") for name in value)
    return keyword != "required" or all(isinstance(name, str) for name in value)
