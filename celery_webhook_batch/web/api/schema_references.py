"""Walks a JSON schema, and finds the part of it that each `$ref` points to."""

from collections.abc import Callable, Collection, Iterator
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin

from .schemas import Schema

#: The keywords whose value is a schema or a list of schemas.
_HOLD_SCHEMAS = frozenset(
    {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "contentSchema"}
    | {"items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"}
    | {"additionalProperties", "unevaluatedProperties", "propertyNames"}
)
DEFINITIONS = frozenset({"$defs", "definitions"})
#: The keywords whose value maps names to schemas.
_NAME_SCHEMAS = DEFINITIONS | {
    "properties",
    "patternProperties",
    "dependentSchemas",
    "dependencies",
}
REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
#: The address of a schema that has no `$id`. Nothing is ever fetched.
_BASE = "https://schema.invalid/"


def with_parts_replaced(schema: Schema, replace: Callable[[Any, str, str], Any]) -> Schema:
    """Return a copy of the schema in which `replace(part, keyword, name)` replaces each subschema.

    `name` is the subschema's key under a keyword such as `properties`, and is otherwise empty.
    """
    copy = dict(schema)
    for keyword, value in schema.items():
        if keyword in _NAME_SCHEMAS and isinstance(value, dict):
            copy[keyword] = {name: replace(part, keyword, name) for name, part in value.items()}
        elif keyword in _HOLD_SCHEMAS and isinstance(value, list):
            copy[keyword] = [replace(part, keyword, "") for part in value]
        elif keyword in _HOLD_SCHEMAS:
            copy[keyword] = replace(value, keyword, "")
    return copy


def follow_pointer(root: Any, pointer: str) -> tuple[Any, str]:
    """Return the part of `root` at a JSON pointer such as "/$defs/Line", and the part's key.

    The part is `None` if the pointer leads nowhere.
    """
    target, key = root, ""
    for step in unquote(pointer).split("/")[1:]:
        if isinstance(target, list):
            target = {str(index): item for index, item in enumerate(target)}
        key = step.replace("~1", "/").replace("~0", "~")
        target = target.get(key) if isinstance(target, dict) else None
    return target, key


def _parts(schema: Schema) -> Iterator[tuple[Schema, str, str]]:
    """Yield each direct subschema, except the boolean schemas `true` and `false`.

    Each comes with the keyword that holds it, such as `properties`, and with its key under that
    keyword. The key is empty under a keyword such as `items` or `anyOf`.
    """
    parts: list[tuple[Any, str, str]] = []
    with_parts_replaced(schema, lambda *part: parts.append(part))
    return (part for part in parts if isinstance(part[0], dict))


class References:
    """Resolves the references in one JSON schema.

    Subschemas are tracked by `id()`, so the same dict must not appear at two places in the schema.
    """

    def __init__(self, root: Schema) -> None:
        self._by_address: dict[str, Schema] = {_BASE: root}
        #: By the `id` of a part: the address that its references are relative to, and its key
        #: under `$defs` or `properties`.
        self._bases: dict[int, str] = {}
        self._keys: dict[int, str] = {}
        self._index(root, _BASE)

    def _index(self, schema: Schema, base: str) -> None:
        if isinstance(own_id := schema.get("$id", schema.get("id")), str):
            address = _join(base, own_id).removesuffix("#")
            self._by_address[address], base = schema, address.partition("#")[0]
        for keyword in schema.keys() & {"$anchor", "$dynamicAnchor"}:
            self._by_address[f"{base}#{schema[keyword]}"] = schema
        self._bases[id(schema)] = base
        for part, _, name in _parts(schema):
            self._keys[id(part)] = name
            self._index(part, base)

    def key_of(self, part: Schema) -> str:
        return self._keys.get(id(part), "")

    def target_of(self, part: Schema) -> Any:
        """Return what the part refers to, or `None` if that is nothing inside this schema."""
        reference = next((part[keyword] for keyword in REFERENCES if keyword in part), None)
        return self.resolve(reference, part)

    def resolve(self, reference: object, part: Schema) -> Any:
        """Return what a reference that is written in `part` points to, or `None`."""
        if not isinstance(reference, str):
            return None
        address = _join(self._bases.get(id(part), _BASE), reference).removesuffix("#")
        base, _, pointer = address.partition("#")
        if not pointer.startswith("/"):
            return self._by_address.get(address)
        target, key = follow_pointer(self._by_address.get(base), pointer)
        if isinstance(target, dict) and id(target) not in self._bases:
            # The target is under a keyword that JSON Schema does not define, such as `components`.
            self._keys[id(target)] = key
            self._index(target, base)
        return target

    def reachable(self, start: Schema, through: Collection[str] | None = None) -> list[Schema]:
        """Return `start` and all the parts that it uses, directly or by reference.

        With `through`, only the subschemas under those keywords are followed.
        """
        found, seen = [start], {id(start)}
        for schema in found:
            parts = [
                part
                for part, keyword, _ in _parts(schema)
                if keyword not in DEFINITIONS and (through is None or keyword in through)
            ]
            for part in (*parts, self.target_of(schema)):
                if isinstance(part, dict) and id(part) not in seen:
                    seen.add(id(part))
                    found.append(part)
        return found


def _join(base: str, reference: str) -> str:
    """Return the absolute form of a reference. Unlike `urljoin`, this accepts a URN as the base."""
    try:
        return urldefrag(base).url + reference if reference[:1] == "#" else urljoin(base, reference)
    except ValueError:
        return reference
