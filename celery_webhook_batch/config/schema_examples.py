"""Collects the examples in a JSON schema, and assembles whole examples from those of its fields."""

from collections.abc import Iterator, Mapping
from typing import Any

#: Stands for a part of the data for which the schema has no example.
_NONE: Any = object()


def examples_of(schema: Mapping[str, Any]) -> Iterator[tuple[Any, bool]]:
    """Yield examples of the whole data, which together use every example of every field.

    Each comes with whether its author wrote it as a whole. An example that was assembled from the
    examples of fields may lack required fields.
    """
    definitions = schema.get("$defs", {})
    root = definitions[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
    yield from ((example, True) for example in _listed(root))
    for prefers_fields in (False, True):
        assembler = _Assembler(definitions, prefers_fields)
        while assembler.index < assembler.most_examples:
            if (example := assembler.from_parts(root, ())) is not _NONE:
                yield example, False
            assembler.index += 1


def _listed(schema: Mapping[str, Any]) -> list[Any]:
    """Return the examples that a schema gives for itself, also under OpenAPI 3.0's `example`."""
    examples = schema.get("examples", [schema["example"]] if "example" in schema else [])
    return examples if isinstance(examples, list) else [examples]


class _Assembler:
    """Assembles an example from each field's example number `index`, or from its last example."""

    def __init__(self, definitions: Mapping[str, Any], prefers_fields: bool) -> None:
        """With `prefers_fields`, use a nested object's fields, and not its own examples."""
        self._definitions, self._prefers_fields = definitions, prefers_fields
        #: `most_examples` is the length of the longest list of examples that was seen so far.
        self.index, self.most_examples = 0, 1

    def from_parts(self, schema: Mapping[str, Any], ancestors: tuple[str, ...]) -> Any:
        """Assemble an example of an object, a list or a union, or return `_NONE`.

        `ancestors` names the definitions that are being assembled, so that a recursion ends.
        """
        if "$ref" in schema:
            name = schema["$ref"].rpartition("/")[2]
            if name in ancestors or name not in self._definitions:
                return _NONE
            return self._example(self._definitions[name], (*ancestors, name))
        if "properties" in schema:
            required = schema.get("required", ())
            fields = {
                name: value
                for name, field in schema["properties"].items()
                if (value := self._example(field, ancestors)) is not _NONE
                and (value not in ({}, []) or name in required)
            }
            return fields
        if schema.get("type") == "array" and "items" in schema:
            item = self._example(schema["items"], ancestors)
            return _NONE if item is _NONE or item == {} else [item]
        options = (
            self._example(option, ancestors)
            for option in schema.get("anyOf", schema.get("oneOf", ()))
        )
        return next((option for option in options if option not in (_NONE, {})), _NONE)

    def _example(self, schema: Any, ancestors: tuple[str, ...]) -> Any:
        if not isinstance(schema, Mapping):
            return _NONE
        examples = _listed(schema)
        if examples and not (self._prefers_fields and "properties" in schema):
            self.most_examples = max(self.most_examples, len(examples))
            return examples[min(self.index, len(examples) - 1)]
        return schema["const"] if "const" in schema else self.from_parts(schema, ancestors)
