"""Expands a JSON schema into its alternatives, called shapes, so that a page can describe them.

A shape has no `$ref`, `allOf`, `anyOf` or `oneOf` at its top level. A schema may be hand-written
and invalid, so a keyword whose value has the wrong type is ignored. The expansion is limited, so
that a huge or recursive schema cannot hang a page.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..api.schema_dialect import JSON_TYPES
from ..api.schema_references import follow_pointer

_MOST_SHAPES, _MOST_STEPS, _MAX_DEPTH = 50, 10_000, 30


class Shape(NamedTuple):
    """One alternative that a JSON schema allows, such as one member of a union.

    A value has this shape if it fits all the schemas in `parts`.
    """

    #: The outermost schema comes first.
    parts: tuple[Mapping[str, Any], ...]
    #: Whether a part is missing, because it is invalid, is in another file or is nested too deep.
    is_partial: bool = False

    def all_of(self, keyword: str, kind: Any) -> list[Any]:
        """Return the keyword's value in each schema of `parts`, skipping any not of type `kind`."""
        values = (part[keyword] for part in self.parts if keyword in part)
        return [value for value in values if isinstance(value, kind)]

    def get(self, keyword: str, kind: Any) -> Any:
        """Return the keyword's value, or `None` if it has no value of the Python type `kind`.

        If several schemas in `parts` have such a value, the outermost schema's is returned.
        """
        return next(iter(self.all_of(keyword, kind)), None)

    @property
    def values(self) -> list[Any]:
        """The only values that are allowed, or an empty list if the schema lists none."""
        return self.all_of("const", object)[:1] or self.get("enum", list) or []

    @property
    def types(self) -> list[str]:
        """The value's possible JSON types, or an empty list if the schema does not say."""
        declared = [
            [names] if isinstance(names, str) else names
            for names in self.all_of("type", str | list)
        ]
        if declared:
            types = [
                name for name in JSON_TYPES.values() if all(_has(names, name) for names in declared)
            ]
            types = [name for name in types if name != "integer" or "number" not in types]
        elif self.values:
            types = [
                JSON_TYPES.get(kind, "string") for kind in dict.fromkeys(map(type, self.values))
            ]
        else:
            types = ["object"] * bool(self.get("properties", dict))
            types += ["array"] * bool(self.get("items", dict))
        return types + ["null"] * bool(types and self.get("nullable", bool))

    @property
    def fields(self) -> dict[str, Any]:
        """The schema of each field, if the value is an object."""
        fields: dict[str, Any] = {}
        for properties in self.all_of("properties", dict):
            for name, schema in properties.items():
                fields[name] = {"allOf": [fields[name], schema]} if name in fields else schema
        return fields

    @property
    def fields_key(self) -> tuple[int, ...]:
        """A key that is equal for shapes whose fields come from the same definitions."""
        return tuple(id(properties) for properties in self.all_of("properties", dict) if properties)

    @property
    def required(self) -> set[str]:
        lists = self.all_of("required", list)
        return {name for names in lists for name in names if isinstance(name, str)}


def _has(types: list[Any], name: str) -> bool:
    return name in types or (name == "integer" and "number" in types)


def resolve(root: Any, reference: object) -> Any:
    """Return the part of `root` that a reference such as "#/$defs/Line" names, or `None`."""
    is_pointer = isinstance(reference, str) and reference.partition("/")[0] == "#"
    return follow_pointer(root, str(reference)[1:])[0] if is_pointer else None


class ShapeReader:
    """Reads schemas whose references point into the document `root`."""

    def __init__(self, root: Any) -> None:
        self._root, self._steps = root, 0
        #: Whether a limit was reached, so that something was left out.
        self.is_cut = False

    def shapes(self, schema: Any, ancestors: tuple[int, ...] = ()) -> list[Shape]:
        """Return the shapes that the schema allows.

        `ancestors` has the `id()` of each enclosing schema, which stops a recursive schema from
        being followed forever.
        """
        if isinstance(schema, bool):
            return [Shape(({},))] * schema
        self._steps += 1
        if self._steps > _MOST_STEPS or len(ancestors) > _MAX_DEPTH:
            self.is_cut = True
            return [Shape((), is_partial=True)]
        if not isinstance(schema, dict) or id(schema) in ancestors:
            return [Shape((), is_partial=True)]
        own, ancestors = Shape((schema,)), (*ancestors, id(schema))
        choices = [[part] for part in own.get("allOf", list) or ()]
        choices += filter(None, (own.get("anyOf", list), own.get("oneOf", list)))
        if "$ref" in schema:
            choices.insert(0, [resolve(self._root, schema["$ref"])])
        shapes = [own]
        self.is_cut |= len(choices) > _MOST_SHAPES
        for options in choices[:_MOST_SHAPES]:
            options = options[: _MOST_SHAPES + 1]
            inner = [shape for option in options for shape in self.shapes(option, ancestors)]
            self.is_cut |= len(shapes) * len(inner) > _MOST_SHAPES
            shapes = [
                Shape(outer.parts + shape.parts, outer.is_partial or shape.is_partial)
                for outer in shapes
                for shape in inner[:_MOST_SHAPES]
            ][:_MOST_SHAPES]
        return shapes
