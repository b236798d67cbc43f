"""Collects the examples in a JSON schema, and assembles whole examples from those of its fields."""

from collections.abc import Iterator, Mapping
from typing import Any

#: Stands for a part of the data for which the schema has no example.
_NONE: Any = object()
#: The most nested objects in an example. Classes that all refer to each other could give millions.
_MOST_OBJECTS = 100
_EMPTY: tuple[Any, ...] = (None, {}, [])


def examples_of(schema: Mapping[str, Any]) -> Iterator[tuple[Any, list[Any]]]:
    """Yield (an example of an event's data, the values in it that the schema's author wrote).

    The examples that the schema gives for the whole data come first. The others are assembled from
    the examples of the fields, first with optional fields and then without. An assembled example
    may be incomplete.
    """
    definitions = schema.get("$defs", {})
    root_name = schema.get("$ref", "").rpartition("/")[2]  # A recursive class has a reference.
    root = definitions.get(root_name, schema)
    yield from ((example, [example]) for example in _listed(root))
    for has_optional_fields in (True, False):
        index, most_examples = 0, 1
        while index < most_examples:
            assembler = _Assembler(definitions, index, has_optional_fields)
            if (example := assembler.from_parts(root, (root_name,))) is not _NONE:
                yield example, assembler.written_parts
            index, most_examples = index + 1, max(most_examples, assembler.most_examples)


def has_examples(schema: Mapping[str, Any]) -> bool:
    """Return whether any part of the schema may have an example."""
    return any(isinstance(part, dict) and _listed(part) for part in _parts_of(schema))


def _parts_of(value: Any) -> Iterator[Any]:
    """Yield a JSON value and all the values inside it, except empty ones."""
    if value not in _EMPTY:
        yield value
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _parts_of(item)


def _listed(schema: Mapping[str, Any]) -> list[Any]:
    """Return a schema's `examples`, or else its `example`, which is OpenAPI 3.0's keyword."""
    examples = schema.get("examples", [schema["example"]] if "example" in schema else [])
    return examples if isinstance(examples, list) else [examples]


class _Assembler:
    """Builds one example of an event's data from the examples of its fields.

    Each field contributes its example at position `index`, or its last one if it has too few.
    """

    def __init__(
        self, definitions: Mapping[str, Any], index: int, has_optional_fields: bool
    ) -> None:
        self._definitions, self._index = definitions, index
        self._has_optional_fields, self._objects_left = has_optional_fields, _MOST_OBJECTS
        #: The length of the longest list of examples that was seen, and the values that were used.
        self.most_examples, self.written_parts = 1, list[Any]()

    def from_parts(self, schema: Mapping[str, Any], ancestors: tuple[str, ...]) -> Any:
        """Assemble an example of an object, a list or a union, or return `_NONE`.

        `ancestors` names the definitions that are being assembled, so that a recursion ends.
        """
        if "$ref" in schema:
            name = schema["$ref"].rpartition("/")[2]
            if name in ancestors or name not in self._definitions or not self._objects_left:
                return _NONE
            self._objects_left -= 1
            return self._example(self._definitions[name], (*ancestors, name))
        if schema.get("type") == "object":
            return self._object(schema, ancestors)
        if schema.get("type") == "array":
            item = self._example(schema.get("items"), ancestors)
            is_wanted = self._has_optional_fields or schema.get("minItems")
            if is_wanted and item is not _NONE and item not in _EMPTY:
                return [item] * max(schema.get("minItems", 1), 1)
            return _NONE if schema.get("minItems") else []
        options = schema.get("anyOf", schema.get("oneOf", ()))
        for option in options:
            if (example := self._example(option, ancestors)) not in (_NONE, *_EMPTY):
                return example
        return None if {"type": "null"} in options else _NONE

    def _object(self, schema: Mapping[str, Any], ancestors: tuple[str, ...]) -> Any:
        fields = {}
        for name, field in schema.get("properties", {}).items():
            example = self._example(field, ancestors)
            # A constant may be the tag that tells the members of a union apart.
            is_worth_adding = example not in _EMPTY and (
                self._has_optional_fields or "const" in field
            )
            if example is not _NONE and (name in schema.get("required", ()) or is_worth_adding):
                fields[name] = example
        return _NONE if schema.get("minProperties") and not fields else fields

    def _example(self, schema: Any, ancestors: tuple[str, ...]) -> Any:
        if not isinstance(schema, Mapping):
            return _NONE
        if examples := _listed(schema):
            example = examples[min(self._index, len(examples) - 1)]
            self.most_examples = max(self.most_examples, len(examples))
            self.written_parts += _parts_of(example)
            return example
        return schema["const"] if "const" in schema else self.from_parts(schema, ancestors)
