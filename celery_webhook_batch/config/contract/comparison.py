"""Compares an old and a new schema, and finds the changes that could break a receiver.

We produce the data and receivers consume it, so the new schema may allow less than the old one, but
not more. A *shape* is one alternative that a schema allows, such as one member of a union. Each new
shape must fit an old shape, and must keep all of that old shape's fields.

Subschemas are compared in (old, new) pairs. A pair is assumed to be compatible until a breaking
change is found in it. The pairs that relied on that assumption are then examined again. Each pair
is marked as broken at most once. So the comparison ends even for a recursive schema, and a
definition that is used in many places takes no longer than one that is used once.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from typing import Any

from .graph import number_parts
from .shape_changes import Change, Pair, cannot_judge, changes_between
from .shapes import Shape, Shapes
from .spelling import CannotJudge, canonical, respell

#: The limit on comparisons of two shapes, for one event type.
_MOST_STEPS = 500_000
#: A definition that is used in many places is searched for changes under this many paths.
_MOST_PATHS = 20
_MOST_VALUES = 10


def breaking_changes(old: Any, new: Any) -> list[tuple[str, str]]:
    """Return (a field's path, what happened to it) for each change that could break a receiver.

    A change that cannot be judged is listed too. `None` stands for an event type with no schema.
    """
    try:
        if old is None or canonical(old) == canonical(new):
            return []
        if new is None:
            raise CannotJudge("it no longer has a schema")
        (before, after), parts = number_parts(_respell_recorded(old), respell(new))
        return _Comparison(Shapes(parts)).run((frozenset({before}), frozenset({after})))
    except CannotJudge as error:
        return [("data", cannot_judge(error))]
    except RecursionError:
        return [("data", cannot_judge("its schema is nested too deeply"))]


def _respell_recorded(schema: Any) -> Any:
    try:
        return respell(schema)
    except CannotJudge as error:
        raise CannotJudge(f"in the file, {error}") from None


class _Comparison:
    """Compares the old and the new schema of one event type."""

    def __init__(self, shapes: Shapes) -> None:
        self._shapes = shapes
        self._broken: set[Pair] = set()
        #: For each pair that was seen, the pairs that assumed it to be compatible.
        self._dependents: dict[Pair, dict[Pair, None]] = {}
        #: The pairs to examine in the next round, in order.
        self._waiting: dict[Pair, None] = {}
        self._steps = 0

    def run(self, root: Pair) -> list[tuple[str, str]]:
        self._waiting[root] = None
        while self._waiting:
            pairs, self._waiting = self._waiting, {}
            for pair in pairs:
                if pair not in self._broken and self._changes(pair):
                    self._broken.add(pair)
                    self._waiting.update(self._dependents.get(pair, {}))
            if self._steps > _MOST_STEPS:
                raise CannotJudge("its schema is too complex")
        if root not in self._broken:
            return []
        return sorted(set(self._findings(root))) or [("data", "no longer fits its earlier schema")]

    def _findings(self, root: Pair) -> Iterator[tuple[str, str]]:
        """Yield the path and the message of each breaking change between the two schemas in `root`.

        The search is breadth-first, so outer fields come before nested ones. It stops following a
        recursive definition once that leads back to itself.
        """
        changes: dict[Pair, frozenset[Change]] = {}
        visits = Counter[Pair]()
        waiting = deque([("data", root, frozenset[frozenset[Change]]())])
        while waiting:
            path, pair, route = waiting.popleft()
            if pair not in changes:
                changes[pair] = frozenset(self._changes(pair))
            if changes[pair] in route:
                continue  # A recursive definition has led back to itself.
            visits[pair] += 1
            for change in sorted(changes[pair], key=str):
                if isinstance(change.what, str):
                    yield path + change.step, change.what
                elif visits[pair] <= _MOST_PATHS:
                    waiting.append((path + change.step, change.what, route | {changes[pair]}))

    def _changes(self, pair: Pair) -> list[Change]:
        """Return the breaking changes between an old and a new schema, as far as they are known.

        A change in a nested schema is included only if that nested pair is already in `_broken`.
        """
        old, new = pair
        if old == new or not old:
            return []
        try:
            return list(self._union_changes(self._shapes.of(old), self._shapes.of(new), pair))
        except CannotJudge as error:
            return [Change("", cannot_judge(error))]

    def _union_changes(self, olds: list[Shape], news: list[Shape], pair: Pair) -> Iterator[Change]:
        """Yield the breaking changes between the alternatives (shapes) of an old and a new schema.

        Each new shape must be compatible with some old shape. If it is compatible with none, its
        differences from the most similar old shape are reported.
        """
        by_kind = defaultdict(list)
        for old in olds:
            by_kind[old.kind].append(old)
        new_kinds = {new.kind for new in news}
        if added := [new for new in news if new.kind not in by_kind]:
            yield Change("", _type_change(olds, added, is_kept=bool(new_kinds & by_kind.keys())))
        elif new_kinds <= {"null"} and by_kind.keys() - new_kinds:
            yield Change("", "is now always null" if news else "no longer allows any value")

        new_values: list[str] = []
        matched: set[int] = set()
        is_broken = False
        objects = [new for new in news if new.kind == "object"]
        for new in _single_values([new for new in news if new.kind in by_kind]):
            candidates = [
                old
                for old in by_kind[new.kind]
                if old.values is None or (new.values is not None and new.values <= old.values)
            ]
            if not candidates:
                if new.values is None:
                    yield Change("", "is no longer limited to its listed values")
                new_values += new.values or ()
                continue
            if new.kind == "object" and max(len(by_kind["object"]), len(objects)) > 1:
                candidates = [old for old in candidates if not self._shapes.differ_in_tag(old, new)]
            options = [(old, self._shape_changes(old, new, pair)) for old in candidates]
            fitting = {id(old) for old, changes in options if not changes}
            matched |= fitting
            if not fitting:
                is_broken = True
                yield from self._nearest(new, options)
        if new_values:
            yield Change("", _value_change(sorted(set(new_values))))
        if not is_broken:
            yield from self._hidden_changes(by_kind["object"], objects, matched, pair)

    def _nearest(self, new: Shape, options: list[tuple[Shape, list[Change]]]) -> list[Change]:
        """Return the changes between `new` and the old shape that is most similar to it.

        `options` has each candidate old shape, with the changes from that shape to `new`. If there
        is no plausible candidate, `new` is reported as a new member of the union.
        """
        if not options:
            message = "has a new union member"
            if tags := self._shapes.tags(new):
                name = min(tags, key=lambda name: len(tags[name]))
                message += f", whose {name} is {' or '.join(sorted(tags[name]))}"
            return [Change("", message)]
        old, changes = min(
            options, key=lambda option: (len(option[0].names ^ new.names), len(option[1]))
        )
        if len(options) > 1 and old.names and old.names.isdisjoint(new.names):
            return [Change("", "has a new union member")]
        return changes

    def _hidden_changes(
        self, olds: list[Shape], news: list[Shape], matched: set[int], pair: Pair
    ) -> Iterator[Change]:
        """Yield the changes to a union's member that are hidden because it matches another member.

        For example, take a union of objects with the fields {id} and {id, total}. If the second
        member loses `total`, it is compatible with the first, so no other check reports the loss.

        `matched` has the `id()` of each old shape with which some new shape is compatible. Any
        other old shape was either removed, which is harmless, or changed. It counts as changed in
        two cases:

        - The new shapes outnumber the matched old shapes.
        - One of its fields is in a new shape, but in none of the matched old shapes.
        """
        kept = [old for old in olds if id(old) in matched]
        kept_names = frozenset[str]().union(*(old.names for old in kept))
        for old in olds:
            if id(old) in matched:
                continue
            heirs = [
                new
                for new in news
                if (len(news) > len(kept) or (old.names & new.names) - kept_names)
                and not self._shapes.differ_in_tag(old, new)
            ]
            if heirs:
                heir = max(heirs, key=lambda new: len(old.names & new.names))
                yield from self._shape_changes(old, heir, pair)

    def _shape_changes(self, old: Shape, new: Shape, dependent: Pair) -> list[Change]:
        """Return the breaking changes that are known so far between an old and a new shape.

        The schemas of their fields and items are compared later: each such pair is queued when it
        is first seen. If one of those pairs proves incompatible, `dependent` is examined again.
        """
        self._steps += 1
        changes = list(changes_between(old, new, self._shapes))
        for _, inner in changes:
            if not isinstance(inner, str) and inner[0] != inner[1]:
                if inner not in self._dependents:
                    self._waiting[inner] = None
                self._dependents.setdefault(inner, {})[dependent] = None
        return [
            change
            for change in changes
            if isinstance(change.what, str) or change.what in self._broken
        ]


def _single_values(shapes: list[Shape]) -> Iterator[Shape]:
    """Yield the shapes, with each enum split into one shape for each of its values.

    The values are compared separately because each may be allowed by a different old shape.
    """
    for shape in shapes:
        if shape.values is None:
            yield shape
        else:
            yield from (replace(shape, values=frozenset({text})) for text in sorted(shape.values))


def _type_change(olds: list[Shape], added: list[Shape], is_kept: bool) -> str:
    before, after = (" or ".join(sorted(set(map(_type_name, shapes)))) for shapes in (olds, added))
    if not olds:
        return f"allowed no value, and can now be {after}"
    if not is_kept:
        return f"changed its type from {before} to {after}"
    return "became nullable" if after == "null" else f"was {before}, and can now also be {after}"


def _type_name(shape: Shape) -> str:
    return "integer" if shape.kind == "number" and shape.is_multiple_of(Fraction(1)) else shape.kind


def _value_change(values: list[str]) -> str:
    more = f" and {len(values) - _MOST_VALUES:,} more" * (len(values) > _MOST_VALUES)
    return f"has the new value{'s' * (len(values) > 1)} {', '.join(values[:_MOST_VALUES])}{more}"
