"""Finds the classes that are members of unions, anywhere in a Pydantic core schema."""

from collections.abc import Iterator, Mapping
from typing import Any

_CLASSES = ("model", "dataclass", "typed-dict")
#: The keys under which a core schema holds the author's own values, and no further schemas.
_VALUES = ("default", "metadata", "config", "expected")


def union_members(core_schema: Mapping[str, Any]) -> list[type]:
    """Return each class that a union allows, whether by itself or inside a list or a mapping."""
    definitions = {part["ref"]: part for part in core_schema.get("definitions", ())}

    def classes_in(part: object, is_in_union: bool) -> Iterator[type]:
        if isinstance(part, list | tuple):
            for item in part:
                yield from classes_in(item, is_in_union)
        elif isinstance(part, dict):
            # A mapping of fields can have the key "type" too, but then its value is no text.
            kind = part["type"] if isinstance(part.get("type"), str) else None
            if kind in _CLASSES and is_in_union and "cls" in part:
                yield part["cls"]
            if kind == "definition-ref" and is_in_union:
                # Follow each reference once, since a definition can refer to itself.
                yield from classes_in(definitions.pop(part["schema_ref"], None), is_in_union)
            is_in_union = kind in ("union", "tagged-union") or (
                is_in_union and kind not in _CLASSES
            )
            inner = [value for key, value in part.items() if not (kind and key in _VALUES)]
            yield from classes_in(inner, is_in_union)

    return list(dict.fromkeys(classes_in(core_schema, False)))
