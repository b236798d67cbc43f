"""Finds the breaking changes between an old and a new shape of the same JSON type.

A shape is one alternative that a schema allows, such as one member of a union.
"""

import json
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

from .shapes import LIMITS, Schema, Shape, Shapes, matches

#: An old schema and the new schema in its place.
Pair = tuple[Schema, Schema]


class Change(NamedTuple):
    """A change that could break a receiver, or a place that still has to be checked for one.

    `what` is either the change's message, or the (old, new) schemas of a nested value to compare.
    """

    #: The step from a value to the changed place, such as ".total" or "[]". Empty for the value.
    step: str
    what: str | Pair


def cannot_judge(reason: object) -> str:
    return f"cannot be judged, because {reason}"


def changes_between(old: Shape, new: Shape, shapes: Shapes) -> Iterator[Change]:
    """Yield the changes between an old and a new shape of the same JSON type.

    Their `enum` values are not compared here. The caller does that.
    """
    for message in (*_relaxed_limits(old, new), *_lost_rules(old, new, shapes)):
        yield Change("", message)
    if old.kind == "object":
        yield from _field_changes(old, new, shapes)
        yield from _mapping_changes(old, new, shapes)
    elif old.kind == "array":
        yield from _item_changes(old, new)


def _relaxed_limits(old: Shape, new: Shape) -> Iterator[str]:
    old = Shape(old.kind, None, old.parts)  # Its list of values is compared elsewhere.
    for is_upper, keyword in zip((False, True), LIMITS.get(old.kind, ()), strict=False):
        if new.limit(is_upper) < old.limit(is_upper):
            before, after = (_limit_text(shape, is_upper) for shape in (old, new))
            yield f'its "{keyword}" was {before}, and is now {after}'
    if old.kind == "number":
        for step in old.steps:
            if new.is_multiple_of(step):
                continue
            if step == 1:
                yield "was an integer, and can now have a fraction"
            else:
                yield f"is no longer always a multiple of {_number_text(step)}"


def _limit_text(shape: Shape, is_upper: bool) -> str:
    limit, is_excluded = shape.limit(is_upper)
    if limit == -math.inf:
        return "gone"
    return _number_text(-limit if is_upper else limit) + " (exclusive)" * is_excluded


def _number_text(number: Fraction | float) -> str:
    return str(int(number) if number == int(number) else float(number))


def _lost_rules(old: Shape, new: Shape, shapes: Shapes) -> Iterator[str]:
    """Yield a message for each constraint, such as a `pattern`, that was removed or changed."""
    for (keyword, text), number in old.rules.items():
        if (keyword, text) in new.rules or (keyword == "oneOf" and shapes.is_exclusive(number)):
            continue
        if (
            keyword == "pattern"
            and new.values is not None
            and all(matches(json.loads(text), json.loads(value)) for value in new.values)
        ):
            continue
        now = " and ".join(value for other, value in new.rules if other == keyword)
        if keyword in ("format", "contentEncoding", "contentMediaType"):
            yield f'its "{keyword}" was {text}, and is now {now or "gone"}'
        elif keyword == "uniqueItems":
            yield "can now have the same item twice"
        elif keyword == "oneOf":
            yield cannot_judge('its "oneOf" changed, and a value may fit several members')
        elif keyword.startswith("unevaluated"):
            yield cannot_judge(f'it had "{keyword}", and changed')
        else:
            yield cannot_judge(f'its "{keyword}" {"changed" if now else "is gone"}')


def _field_changes(old: Shape, new: Shape, shapes: Shapes) -> Iterator[Change]:
    for name in sorted(old.names | new.names):
        is_plain = name.replace("-", "_").isidentifier()
        step = f".{name}" if is_plain else f"[{json.dumps(name, ensure_ascii=False)}]"
        before, after = old.field_schema(name), new.field_schema(name)
        if name not in old.names:
            # A new field must fit what the old schema said of other fields, unless that was a ban.
            kept = frozenset(part for part in before if not shapes.forbids_all(frozenset({part})))
            yield Change(step, (kept, after))
        elif not shapes.forbids_all(before) and (
            name not in new.names or shapes.forbids_all(after)
        ):
            yield Change(step, "was removed or renamed")
        else:
            if name in old.required and name not in new.required:
                yield Change(step, "became optional")
            yield Change(step, (before, after))


def _mapping_changes(old: Shape, new: Shape, shapes: Shapes) -> Iterator[Change]:
    """Yield the changes to an object's `patternProperties` and `additionalProperties`."""
    new_patterns: dict[str, Schema] = {}
    for patterns in new.keyword("patternProperties"):
        for pattern, number in patterns.items():
            new_patterns[pattern] = new_patterns.get(pattern, frozenset()) | {number}
    new_others = frozenset(new.keyword("additionalProperties"))
    for part in old.parts:
        patterns = part.get("patternProperties", {})
        for pattern, number in patterns.items():
            if pattern in new_patterns:
                yield Change(".*", (frozenset({number}), new_patterns[pattern]))
            else:
                yield Change("", cannot_judge(f"its pattern {pattern!r} for keys is gone"))
        if "additionalProperties" in part and not shapes.forbids_all(
            others := frozenset({part["additionalProperties"]})
        ):
            yield Change(".*", (others, new_others))
            for pattern in sorted(new_patterns.keys() - patterns.keys()):
                yield Change(".*", (others, new_patterns[pattern]))


def _item_changes(old: Shape, new: Shape) -> Iterator[Change]:
    fixed = max(map(len, old.keyword("prefixItems") + new.keyword("prefixItems")), default=0)
    for index in range(fixed + 1):
        if index < -new.limit(is_upper=True)[0]:
            step = f"[{index}]" if index < fixed else "[]"
            yield Change(step, (old.item_schema(index), new.item_schema(index)))
