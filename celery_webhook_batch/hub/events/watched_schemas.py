"""Builds the catalogue's entries for the three event types of a watched model."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...config.catalogue import EventType
from .watched_values import ValueType


def event_types(
    prefix: str, value_types: Mapping[str, ValueType], fields: Sequence[str], *, has_own_data: bool
) -> list[EventType]:
    """Return the types `created`, `updated` and `deleted`, with their schemas and examples.

    `value_types` has the schema and an example for the primary key and for each of the watched
    `fields`. Each event carries the row under the key `object`. `has_own_data` says that the
    application passed a `data` function to `watch`. That function builds the value of `object`, so
    the schema cannot describe it.
    """
    whole = {"object": ValueType({}, {}) if has_own_data else _object(value_types)}
    names = {"type": "string", "enum": list(fields)}
    update = {**whole, "changed": ValueType({"type": "array", "items": names}, [fields[0]])}
    if not has_own_data:
        update["previous"] = ValueType(
            {"type": "object", "properties": {name: value_types[name].schema for name in fields}},
            {fields[0]: value_types[fields[0]].example},
        )

    def entry(action: str, parts: Mapping[str, ValueType], **details: Any) -> EventType:
        schema, example = _object(parts)
        noun = prefix.replace("_", " ").replace(".", " ")
        description = f"The {noun} was {action}."
        return EventType(f"{prefix}.{action}", description, example, schema, **details)

    return [
        entry("created", whole),
        entry("updated", update, changed_fields=tuple(fields)),
        entry("deleted", whole),
    ]


def _object(parts: Mapping[str, ValueType]) -> ValueType:
    """Return the schema and an example of a JSON object that has every key of `parts`."""
    properties = {name: part.schema for name, part in parts.items()}
    return ValueType(
        {"type": "object", "properties": properties, "required": list(parts)},
        {name: part.example for name, part in parts.items()},
    )
