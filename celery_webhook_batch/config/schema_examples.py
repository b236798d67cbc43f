"""Collects the examples in a JSON schema, and assembles whole examples from those of its fields."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, get_args

#: Stands for a part of the data for which the schema has no example.
_NONE: Any = object()
#: The most nested objects in an example. Classes that all refer to each other could give millions.
_MOST_OBJECTS = 100
_EMPTY: tuple[Any, ...] = (None, {}, [])
#: The ways to assemble an example, best first. The first takes a nested object's own example if it
#: has one, the second takes the examples of its fields, and the last leaves optional fields out.
_Method = Literal["objects first", "fields first", "required only"]


def examples_of(schema: Mapping[str, Any]) -> Iterator[tuple[Any, bool]]:
    """Yield examples of the whole data, which together use every example of every field.

    Each comes with whether its author wrote it as a whole. An example that was assembled from the
    examples of fields may lack required fields.
    """
    definitions = schema.get("$defs", {})
    root_name = schema.get("$ref", "").rpartition("/")[2]  # A recursive class has a reference.
    root = definitions.get(root_name, schema)
    yield from ((example, True) for example in _listed(root))
    for method in get_args(_Method):
        assembler = _Assembler(definitions, method)
        while assembler.index < assembler.most_examples:
            if (example := assembler.from_parts(root, (root_name,))) is not _NONE:
                yield example, False
            assembler.index, assembler.objects_left = assembler.index + 1, _MOST_OBJECTS


def _listed(schema: Mapping[str, Any]) -> list[Any]:
    """Return the examples that a schema gives for itself, also under OpenAPI 3.0's `example`."""
    examples = schema.get("examples", [schema["example"]] if "example" in schema else [])
    return examples if isinstance(examples, list) else [examples]


class _Assembler:
    """Assembles an example from each field's example number `index`, or from its last example."""

    def __init__(self, definitions: Mapping[str, Any], method: _Method) -> None:
        self._definitions, self._method = definitions, method
        #: `most_examples` is the length of the longest list of examples that was seen so far.
        self.index, self.most_examples, self.objects_left = 0, 1, _MOST_OBJECTS

    def from_parts(self, schema: Mapping[str, Any], ancestors: tuple[str, ...]) -> Any:
        """Assemble an example of an object, a list or a union, or return `_NONE`.

        `ancestors` names the definitions that are being assembled, so that a recursion ends.
        """
        if "$ref" in schema:
            name = schema["$ref"].rpartition("/")[2]
            if name in ancestors or name not in self._definitions or not self.objects_left:
                return _NONE
            self.objects_left -= 1
            return self._example(self._definitions[name], (*ancestors, name))
        if schema.get("type") == "object":
            return self._object(schema, ancestors)
        if schema.get("type") == "array":
            item = self._example(schema.get("items"), ancestors)
            is_wanted = self._method != "required only" or schema.get("minItems")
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
            is_worth_adding = example not in _EMPTY and self._method != "required only"
            if example is not _NONE and (name in schema.get("required", ()) or is_worth_adding):
                fields[name] = example
        return _NONE if schema.get("minProperties") and not fields else fields

    def _example(self, schema: Any, ancestors: tuple[str, ...]) -> Any:
        if not isinstance(schema, Mapping):
            return _NONE
        examples = _listed(schema)
        if examples and not (self._method == "fields first" and "properties" in schema):
            self.most_examples = max(self.most_examples, len(examples))
            return examples[min(self.index, len(examples) - 1)]
        return schema["const"] if "const" in schema else self.from_parts(schema, ancestors)
