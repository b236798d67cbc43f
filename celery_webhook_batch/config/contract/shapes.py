"""Expands a schema's `allOf`, `anyOf` and `oneOf` into a flat list of alternatives, called shapes.

A shape has a single JSON type. It refers to the schemas of its fields and items by the numbers that
the module `graph` gave them. Those schemas are expanded only on request, so a recursive schema
needs no special care.
"""

import json
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from itertools import combinations, product
from typing import Any

from .graph import Part
from .spelling import KINDS, CannotJudge, canonical

#: The numbers of the parts that a value must all satisfy. The empty set allows any value.
Schema = frozenset[int]
#: A keyword that is only compared for equality, and its value as JSON text.
Rule = tuple[str, str]

_MOST_SHAPES = 5_000
_KIND_OF = {dict: "object", list: "array", str: "string", bool: "boolean", type(None): "null"}
_ALL_VALUES = {"boolean": frozenset({"true", "false"}), "null": frozenset({"null"})}
#: The keywords for the lower and the upper limit of each JSON type.
LIMITS = {
    "number": ("minimum", "maximum"),
    "string": ("minLength", "maxLength"),
    "array": ("minItems", "maxItems"),
    "object": ("minProperties", "maxProperties"),
}
_RULES_OF_KIND = {
    "number": ("format",),
    "string": ("format", "pattern", "contentEncoding", "contentMediaType", "contentSchema"),
    "array": ("uniqueItems", "contains", "unevaluatedItems"),
    "object": ("propertyNames", "dependentRequired", "dependentSchemas", "unevaluatedProperties"),
}
#: The other keywords on which a keyword's meaning depends.
_COMPANIONS = {"if": ("then", "else"), "contains": ("minContains", "maxContains")}


@dataclass
class Shape:
    """One alternative that a schema allows: a single JSON type, with the constraints on it.

    For example, "a string or null" has two shapes. `parts` has the subschemas whose keywords a
    value must all satisfy. Their `allOf`, `anyOf` and `oneOf` are already expanded, so a shape does
    not look into those.
    """

    kind: str
    #: The only values that are allowed, as JSON text, or `None` if there is no such list.
    values: frozenset[str] | None
    parts: tuple[Part, ...] = ()
    #: The rules that are only compared for equality, each with the number of its part.
    rules: dict[Rule, int] = field(default_factory=dict)
    #: The result of `Shapes.tags`, once it is known.
    tags: dict[str, frozenset[str]] | None = field(default=None, init=False, compare=False)

    def keyword(self, name: str) -> list[Any]:
        """Return the values that the shape's subschemas (`parts`) have for the keyword `name`."""
        return [part[name] for part in self.parts if name in part]

    @cached_property
    def required(self) -> frozenset[str]:
        return frozenset().union(*self.keyword("required"))

    @cached_property
    def names(self) -> frozenset[str]:
        """The names of the fields that the object declares."""
        return self.required.union(*self.keyword("properties"))

    def field_schema(self, name: str) -> Schema:
        """Return the schema of an object's field, whether or not the field is declared."""
        numbers = []
        for part in self.parts:
            patterns = part.get("patternProperties", {})
            own = [number for pattern, number in patterns.items() if matches(pattern, name)]
            if name in part.get("properties", ()):
                own.append(part["properties"][name])
            if not own and "additionalProperties" in part:
                own.append(part["additionalProperties"])
            numbers += own
        return frozenset(numbers)

    def item_schema(self, index: int) -> Schema:
        """Return the schema of an array's item."""
        numbers = (
            part["prefixItems"][index]
            if index < len(part.get("prefixItems", ()))
            else part.get("items")
            for part in self.parts
        )
        return frozenset(number for number in numbers if number is not None)

    @cached_property
    def steps(self) -> list[Fraction]:
        """The shape's `multipleOf` values, with 1 added if the shape allows only integers."""
        is_integer = any("number" not in type_names(part) for part in self.parts)
        return [Fraction(str(step)) for step in self.keyword("multipleOf") + [1] * is_integer]

    def is_multiple_of(self, step: Fraction) -> bool:
        """Return whether every number of this shape is known to be a multiple of `step`."""
        if self.values is not None:
            return all(Fraction(value) % step == 0 for value in self.values)
        return any(own % step == 0 for own in self.steps)

    def limit(self, is_upper: bool) -> tuple[Fraction | float, bool]:
        """Return the shape's lower or upper bound, and whether that bound is exclusive.

        The bound applies to a number's value, or to the size of a string, an array or an object. An
        upper bound is negated, so that a greater result is always the stricter one.
        """
        sign, is_number = -1 if is_upper else 1, self.kind == "number"
        limits: list[tuple[Fraction | float, bool]] = [
            (-math.inf if is_upper or is_number else 0, False)
        ]
        for value in self.keyword(LIMITS[self.kind][is_upper]):
            limits.append((sign * Fraction(str(value)), False))
        if is_number:
            for value in self.keyword("exclusiveMaximum" if is_upper else "exclusiveMinimum"):
                limits.append((sign * Fraction(str(value)), True))
        if self.values:
            sizes = (Fraction(text) if is_number else len(json.loads(text)) for text in self.values)
            limits.append((min(sign * size for size in sizes), False))
        limit, is_excluded = max(limits)
        if is_number and limit != -math.inf and self.is_multiple_of(Fraction(1)):
            return (math.floor(limit) + 1 if is_excluded else math.ceil(limit)), False
        return limit, is_excluded


def type_names(part: Part) -> list[str]:
    names = part.get("type", KINDS)
    return [names] if isinstance(names, str) else list(names)


def matches(pattern: str, text: str) -> bool:
    """Return whether a schema's regular expression matches a text. Raises `CannotJudge`."""
    try:
        return re.search(pattern, text, re.ASCII) is not None
    except (re.error, ValueError):
        raise CannotJudge(f"Python cannot read the pattern {pattern!r}") from None


class Shapes:
    """Expands schemas into their alternatives (see `Shape`), and caches the results."""

    def __init__(self, parts: dict[int, Part]) -> None:
        self._parts = parts
        self._known: dict[Schema, list[Shape]] = {}
        self._started: set[int] = set()
        self._exclusive: dict[int, bool] = {}

    def of(self, schema: Schema) -> list[Shape]:
        """Return the shapes that a schema allows. Raises `CannotJudge` if there are too many."""
        if schema not in self._known:
            if len(schema) == 1:
                shapes = self._of_part(min(schema))
            else:
                shapes = [Shape(kind, _ALL_VALUES.get(kind)) for kind in KINDS]
                for number in sorted(schema):
                    shapes = _intersect(shapes, self._of_any([number]))
            self._known[schema] = shapes
        return self._known[schema]

    def forbids_all(self, schema: Schema) -> bool:
        """Return whether the schema includes the subschema `false`, which no value satisfies."""
        return any(self._parts[number].get("enum") == [] for number in schema)

    def tags(self, shape: Shape) -> dict[str, frozenset[str]]:
        """Return the allowed values of each required field that is an enum or a constant.

        Such a field can be the discriminator (the tag) that tells the members of a union apart.
        """
        if shape.tags is None:
            fields = {name: self.of(shape.field_schema(name)) for name in sorted(shape.required)}
            shape.tags = {
                name: frozenset(value for option in options for value in option.values or ())
                for name, options in fields.items()
                if all(option.values is not None for option in options)
            }
        return shape.tags

    def differ_in_tag(self, first: Shape, second: Shape) -> bool:
        """Return whether a discriminator field tells two object shapes apart.

        That is a field that both shapes require and limit to listed values, with no value in
        common.
        """
        others = self.tags(second)
        return any(
            name in others and values.isdisjoint(others[name])
            for name, values in self.tags(first).items()
        )

    def _are_disjoint(self, first: Shape, second: Shape, *, by_fields: bool = True) -> bool:
        """Return whether it is certain that no value fits both shapes.

        That is so if their JSON types differ, or if their enums have no value in common. With
        `by_fields`, it is also so for two objects that allow no common value in a required field.
        """
        if first.kind != second.kind:
            return True
        if first.values is not None and second.values is not None:
            return first.values.isdisjoint(second.values)
        if first.kind != "object" or not by_fields:
            return False
        return self.differ_in_tag(first, second) or any(
            all(
                self._are_disjoint(*pair, by_fields=False)
                for pair in product(
                    *(self.of(shape.field_schema(name)) for shape in (first, second))
                )
            )
            for name in sorted(first.required | second.required)
        )

    def is_exclusive(self, number: int) -> bool:
        """Return whether the members of a `oneOf` cannot overlap, as in a tagged union.

        `number` identifies the subschema that has the `oneOf`.
        """
        if number not in self._exclusive:
            own = self._own_shapes(number)
            members = [
                _intersect(own, self._of_any([member])) for member in self._parts[number]["oneOf"]
            ]
            self._exclusive[number] = all(
                self._are_disjoint(*pair)
                for two_members in combinations(members, 2)
                for pair in product(*two_members)
            )
        return self._exclusive[number]

    def _of_any(self, numbers: Iterable[int]) -> list[Shape]:
        return [shape for number in numbers for shape in self.of(frozenset({number}))]

    def _of_part(self, number: int) -> list[Shape]:
        if number in self._started:
            raise CannotJudge("a union has itself as a member")
        self._started.add(number)
        try:
            part, shapes = self._parts[number], self._own_shapes(number)
            for member in part.get("allOf", ()):
                shapes = _intersect(shapes, self._of_any([member]))
            for keyword in ("anyOf", "oneOf"):
                if keyword in part:
                    shapes = _intersect(shapes, self._of_any(part[keyword]))
            return shapes
        finally:
            self._started.remove(number)

    def _own_shapes(self, number: int) -> list[Shape]:
        """Return the shapes that the subschema `number` allows by its own keywords alone.

        Its `allOf`, `anyOf` and `oneOf` are ignored.
        """
        part, shapes = self._parts[number], []
        allowed = {"number" if name == "integer" else name for name in type_names(part)}
        for kind in filter(allowed.__contains__, KINDS):
            values = _ALL_VALUES.get(kind)
            if "enum" in part:
                values = frozenset(
                    canonical(value)
                    for value in part["enum"]
                    if _KIND_OF.get(type(value), "number") == kind
                )
            if values is None or values:
                rules = dict.fromkeys(self._rules(part, kind), number)
                shapes.append(Shape(kind, values, (part,), rules))
        return shapes

    def _rules(self, part: Part, kind: str) -> Iterable[Rule]:
        for keyword in ("$ref", "not", "if", "oneOf", *_RULES_OF_KIND.get(kind, ())):
            if keyword not in part:
                continue
            value = part[keyword]
            if keyword == "unevaluatedProperties" and self.forbids_all(frozenset({value})):
                continue  # A ban on other fields does not keep a field from being added.
            if keyword.startswith("unevaluated"):
                value = part
            elif keyword in _COMPANIONS:
                value = [value, *map(part.get, _COMPANIONS[keyword])]
            yield keyword, json.dumps(value, sort_keys=True)


def _intersect(firsts: list[Shape], seconds: list[Shape]) -> list[Shape]:
    """Return the shapes of the values that fit a shape in each of the two lists."""
    shapes = []
    for first, second in product(firsts, seconds):
        if first.kind != second.kind:
            continue
        values = second.values if first.values is None else first.values
        if values is not None and second.values is not None:
            values &= second.values
        if values is None or values:
            parts = {id(part): part for part in first.parts + second.parts}
            shapes.append(Shape(first.kind, values, (*parts.values(),), first.rules | second.rules))
        if len(shapes) > _MOST_SHAPES:
            raise CannotJudge(f"its unions have more than {_MOST_SHAPES:,} combinations")
    return shapes
