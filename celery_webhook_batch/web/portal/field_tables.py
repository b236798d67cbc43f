"""Turns a JSON schema into the table of fields that `_fields.html` shows.

A nested field is a row with a path such as `lines[].sku`. The fields of an object are listed once,
and later uses refer to the first, so recursive and much-reused definitions stay short.
"""

import json
from collections.abc import Iterable
from typing import Any

from ...base.language import tr
from .schema_shapes import Shape, ShapeReader
from .wording import shortened

MOST_ROWS = 200
_MAX_DEPTH, _MOST_VALUES, _LONGEST_NAME, _LONGEST_DESCRIPTION = 10, 30, 100, 1000


def field_tables(
    schema: Any, root: Any = None, *, name: str = "data", shows_defaults: bool = False
) -> list[dict[str, Any]]:
    """Return the table of a schema's fields for `_fields.html`, as a list with one item.

    The list is empty if the schema describes nothing. It is a list because a `for` loop is the way
    to bind the variable `table` that works in both Django and Jinja templates.

    `root` is the document that references point into, by default the schema itself. `name` is what
    the table calls the whole value.
    """
    builder = _TableBuilder(ShapeReader(schema if root is None else root), name, shows_defaults)
    builder.add_whole(schema)
    return [{"rows": builder.rows, "is_cut": builder.reader.is_cut}] if builder.rows else []


class _TableBuilder:
    def __init__(self, reader: ShapeReader, name: str, shows_defaults: bool) -> None:
        self.reader, self._name, self._shows_defaults = reader, name, shows_defaults
        self.rows: list[dict[str, Any]] = []
        #: The words for where each object's fields are listed, by its `fields_key`.
        self._listed_at: dict[tuple[int, ...], str] = {}

    def add_whole(self, schema: Any) -> None:
        """Add the rows for the top-level schema.

        An object gets a row for each field. Any other value, such as an array, first gets a row for
        the value itself.
        """
        shapes = self.reader.shapes(schema)
        if all(shape.types == ["object"] and shape.fields for shape in shapes):
            self._add_contents(shapes, "", {"notes": []}, "", ())
        elif any(shape.types for shape in shapes):
            self._add_field(schema, self._name, True, "", ())

    def _add_field(
        self, schema: Any, path: str, is_required: bool, variant: str, ancestors: tuple[int, ...]
    ) -> None:
        if len(self.rows) >= MOST_ROWS:
            self.reader.is_cut = True
        elif shapes := self.reader.shapes(schema):
            descriptions = {
                shape.get("description", str) or ""
                for shape in shapes
                if _allows_more_than_null(shape)
            }
            row = {
                "path": path,
                "type": self._type_text(shapes),
                "is_optional": not is_required,
                "is_deprecated": all(shape.get("deprecated", bool) for shape in shapes),
                # The variants of a union may each have a description, which is not the field's.
                "description": shortened(tr(descriptions.pop()), _LONGEST_DESCRIPTION)
                if len(descriptions) == 1
                else "",
                "notes": [*filter(None, [variant]), *self._rules(shapes)],
            }
            self.rows.append(row)
            self._add_contents(shapes, path, row, variant, ancestors)

    def _add_contents(
        self,
        shapes: list[Shape],
        path: str,
        row: dict[str, Any],
        variant: str,
        ancestors: tuple[int, ...],
    ) -> None:
        """Add rows for what the value at `path` holds. `row` is the value's own row.

        `variant` is the sentence that says in which variant of a union the value exists, if any.
        `ancestors` has the ids of the schemas around the value, so that a recursion ends.
        """
        if len(ancestors) >= _MAX_DEPTH:
            self.reader.is_cut |= any({"object", "array"} & {*shape.types} for shape in shapes)
            return
        objects: dict[tuple[int, ...], list[Shape]] = {}
        for shape in filter(lambda shape: shape.fields_key, shapes):
            objects.setdefault(shape.fields_key, []).append(shape)
        for position, (key, alike) in enumerate(objects.items(), 1):
            condition = self._condition(alike[0], path, position) if len(objects) > 1 else ""
            if key in self._listed_at:
                row["notes"].append(_same_fields_text(self._listed_at[key], len(objects) > 1))
                continue
            place = f"`{path or self._name}`"
            self._listed_at[key] = (
                tr("{field} if {condition}", field=place, condition=condition)
                if condition
                else place
            )
            only_if = condition and tr("Only if {condition}.", condition=condition)
            required = set.intersection(*(shape.required for shape in alike))
            for name, schema in alike[0].fields.items():
                inner_path = f"{path}." * bool(path) + shortened(name, _LONGEST_NAME)
                self._add_field(
                    schema, inner_path, name in required, only_if or variant, (*ancestors, 0)
                )
        for shape in shapes:
            for suffix, keyword in (("[]", "items"), (".*", "additionalProperties")):
                if (schema := shape.get(keyword, dict)) and id(schema) not in ancestors:
                    inner, inner_path = self.reader.shapes(schema), (path or self._name) + suffix
                    row["notes"] += self._rules(inner)
                    self._add_contents(inner, inner_path, row, variant, (*ancestors, id(schema)))
            for index, schema in enumerate(shape.get("prefixItems", list) or ()):
                self._add_field(schema, f"{path}[{index}]", True, variant, (*ancestors, 0))
        row["notes"] = list(dict.fromkeys(row["notes"]))[:_MOST_VALUES]

    def _condition(self, shape: Shape, path: str, position: int) -> str:
        """Return a phrase that identifies one variant of a union, such as '`kind` is "card"'.

        The phrase uses a field that is constant in this variant. If there is no such field, it uses
        the variant's title or its position.
        """
        for name, schema in shape.fields.items():
            inner = self.reader.shapes(schema)
            if len(inner) == 1 and len(inner[0].values) == 1:
                field = f"{path}." * bool(path) + shortened(name, _LONGEST_NAME)
                return tr("`{field}` is {value}", field=field, value=_listed(inner[0].values))
        titles = shape.all_of("title", str)
        return tr(
            "`{field}` is the variant {variant}",
            variant=shortened(titles[-1], _LONGEST_NAME) if titles else position,
            field=path or self._name,
        )

    def _type_text(self, shapes: list[Shape], depth: int = 0) -> str:
        """Return the value's types in words, as in "array of string or null"."""
        texts = []
        for shape in shapes:
            if not shape.types:
                is_unknown = shape.is_partial or shape.all_of("type", object)
                texts.append(tr("unknown") if is_unknown else tr("any"))
            texts += (self._one_type_text(shape, name, depth) for name in shape.types)
        return shortened(f" {tr('or')} ".join(dict.fromkeys(texts)), 3 * _LONGEST_NAME)

    def _one_type_text(self, shape: Shape, name: str, depth: int) -> str:
        if name == "string" and (string_format := shape.get("format", str)):
            return f"string ({shortened(string_format, _LONGEST_NAME)})"
        keyword = {"array": "items", "object": "additionalProperties"}.get(name, "")
        if depth > 1 or shape.fields_key or not (keyword and (schema := shape.get(keyword, dict))):
            return name
        inner = self._type_text(self.reader.shapes(schema), depth + 1)
        inner = f"({inner})" if f" {tr('or')} " in inner else inner
        if name == "array":
            return tr("array of {type}", type=inner)
        return tr("map of {type}", type=inner)

    def _rules(self, shapes: list[Shape]) -> list[str]:
        """Return a sentence each about the allowed values, the limits and the default."""
        rules, shapes = [], [shape for shape in shapes if _allows_more_than_null(shape)]
        if shapes and all(shape.values for shape in shapes):
            values = [value for shape in shapes for value in shape.values]
            if len(values) == 1:
                rules.append(tr("Value: {value}.", value=_listed(values)))
            else:
                rules.append(tr("Values: {values}.", values=_listed(values)))
        if len(shapes) == 1:
            if least := shapes[0].all_of("minimum", int | float)[:1]:
                rules.append(tr("At least {value}.", value=_listed(least)))
            if most := shapes[0].all_of("maximum", int | float)[:1]:
                rules.append(tr("At most {value}.", value=_listed(most)))
        if shapes and self._shows_defaults and (default := shapes[0].all_of("default", object)[:1]):
            rules.append(tr("Default: {value}.", value=_listed(default)))
        return rules


def _allows_more_than_null(shape: Shape) -> bool:
    """Return whether the shape allows a value other than `null`."""
    return shape.types != ["null"]


def _same_fields_text(place: str, is_one_variant: bool) -> str:
    if is_one_variant:
        return tr("Can have the same fields as {place}.", place=place)
    return tr("Has the same fields as {place}.", place=place)


def _listed(values: Iterable[Any]) -> str:
    """Return the first few values as JSON in backticks, and say how many more there are."""
    values = list(values)
    texts = [json.dumps(value, ensure_ascii=False) for value in values[:_MOST_VALUES]]
    shown = ", ".join(f"`{shortened(text, _LONGEST_NAME)}`" for text in texts)
    if more := len(values) - len(texts):
        return tr("{values} and {count} more", values=shown, count=more)
    return shown
