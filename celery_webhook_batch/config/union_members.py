"""Finds the classes that are members of unions, anywhere in a Pydantic core schema."""

from collections.abc import Iterator, Mapping
from typing import Any

_CLASSES = ("model", "dataclass", "typed-dict")
#: The validators that can change a value before the schema inside them sees it.
_CONVERTERS = ("function-before", "function-wrap", "function-plain")
#: The keys under which a core schema holds no further schema for the input.
_OTHER_KEYS = ("default", "metadata", "config", "expected", "serialization", "definitions")


def union_members(core_schema: Mapping[str, Any]) -> list[type]:
    """Return the classes that are members of any union in a Pydantic core schema.

    A class inside a member that is a list or a mapping counts too, as `B` does in `A | list[B]`.

    A class is left out if it might accept different input inside this schema than when it is
    validated alone. That happens if a validator converts the input before the class sees it, or if
    the class inherits the configuration of an outer class.
    """
    definitions = {part["ref"]: part for part in core_schema.get("definitions", ())}
    followed = set[tuple[str, bool]]()

    def classes_in(part: object, is_in_union: bool) -> Iterator[type]:
        if isinstance(part, list | tuple):
            for item in part:
                yield from classes_in(item, is_in_union)
        elif isinstance(part, dict):
            # A mapping of fields can have the key "type" too, but then its value is no text.
            kind = part["type"] if isinstance(part.get("type"), str) else None
            inner = [value for key, value in part.items() if not (kind and key in _OTHER_KEYS)]
            if kind in _CLASSES and is_in_union and _is_independent(part):
                yield part["cls"]
            if kind == "definition-ref" and (part["schema_ref"], is_in_union) not in followed:
                followed.add((part["schema_ref"], is_in_union))
                inner = [definitions.get(part["schema_ref"])]
            if kind not in _CONVERTERS:
                is_union = kind in ("union", "tagged-union")
                yield from classes_in(inner, is_union or (is_in_union and kind not in _CLASSES))

    return list(dict.fromkeys(classes_in(core_schema, False)))


def _is_independent(class_schema: Mapping[str, Any]) -> bool:
    """Return whether a class takes none of its configuration from an outer class."""
    if (cls := class_schema.get("cls")) is None:
        return False
    has_its_own = class_schema["type"] == "model" or hasattr(cls, "__pydantic_config__")
    return has_its_own or class_schema.get("config", {}).keys() <= {"title"}
