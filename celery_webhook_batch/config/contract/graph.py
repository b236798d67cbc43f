"""Numbers the subschemas of several schemas, so that equivalent subschemas get the same number.

The number does not depend on the names of definitions, on the order of a union's members, or on
whether a subschema is inline or behind a `$ref`. Recursive schemas are numbered by partition
refinement, the algorithm that is used to minimise a finite automaton.
"""

import json
from collections.abc import Callable
from typing import Any

from .spelling import DEFINITIONS, UNORDERED, CannotJudge, map_subschemas

#: One schema's keywords, with a number in place of each subschema.
Part = dict[str, Any]


def number_parts(*schemas: Any) -> tuple[list[int], dict[int, Part]]:
    """Number the schemas and all their subschemas, so that equivalent ones share a number.

    Return the number of each of `schemas`, and a dict from each number to its *part*. A part is one
    schema's keywords, with a number in place of each subschema. In a part, a local `$ref` is
    written as a member of `allOf`, and the schema `false` as an empty `enum`.

    The schemas must have been normalised by `respell`.
    """
    parts: list[Part] = []
    roots = [_flatten(schema, parts) for schema in schemas]
    targets = [_skip_wrappers(index, parts) for index in range(len(parts))]
    children: dict[int, list[int]] = {index: [] for index in targets}
    parents: dict[int, set[int]] = {index: set() for index in children}
    for index in children:
        map_subschemas(parts[index], children[index].append)
        for child in children[index]:
            parents[targets[child]].add(index)

    numbers = dict.fromkeys(children, 0)

    def number_of(index: int) -> int:
        return numbers[targets[index]]

    # All parts start with one number. A group splits when its members turn out to differ, and then
    # only the parents of the renumbered parts need another look.
    groups, stale = [set(children)], set(children)
    while stale:
        splits: dict[int, dict[str, set[int]]] = {}
        for index in sorted(stale):
            text = json.dumps(_renumbered(parts[index], number_of), sort_keys=True)
            splits.setdefault(numbers[index], {}).setdefault(text, set()).add(index)
        stale = set()
        for number, by_text in splits.items():
            leaving = sorted(by_text.values(), key=len)
            if sum(map(len, leaving)) == len(groups[number]):
                leaving.pop()
            for members in leaving:
                groups[number] -= members
                numbers.update(dict.fromkeys(members, len(groups)))
                groups.append(members)
                stale.update(*(parents[index] for index in members))
    return list(map(number_of, roots)), {
        number: _renumbered(parts[min(members)], number_of) for number, members in enumerate(groups)
    }


def _renumbered(part: Part, number_of: Callable[[int], int]) -> Part:
    renumbered = map_subschemas(part, number_of)
    for keyword in renumbered.keys() & UNORDERED:
        renumbered[keyword].sort()
    return renumbered


def _flatten(root: Any, parts: list[Part]) -> int:
    """Append a schema and all its subschemas to `parts`, and return the index of the schema."""
    waiting: list[tuple[int, Any]] = []

    def reserve(schema: Any) -> int:
        waiting.append((len(parts), schema))
        parts.append({})
        return len(parts) - 1

    definitions = root.get("$defs", {}) if isinstance(root, dict) else {}
    references = {DEFINITIONS + name: reserve(schema) for name, schema in definitions.items()}
    root_index = reserve(root)
    while waiting:
        index, schema = waiting.pop()
        if isinstance(schema, bool):
            schema = {} if schema else {"enum": []}
        part = map_subschemas({key: schema[key] for key in schema.keys() - {"$defs"}}, reserve)
        if part.get("$ref") in references:
            part["allOf"] = [*part.get("allOf", ()), references[part.pop("$ref")]]
        parts[index] = part
    return root_index


def _skip_wrappers(index: int, parts: list[Part]) -> int:
    """Return the index of the schema that `parts[index]` wraps, or `index` if it is no wrapper.

    A wrapper is only a reference, or only an `allOf`, `anyOf` or `oneOf` with a single member.
    Nested wrappers are all skipped.
    """
    seen = set()
    while len(parts[index]) == 1:
        [(keyword, members)] = parts[index].items()
        if keyword not in UNORDERED or len(members) != 1:
            break
        if index in seen:
            raise CannotJudge("it has a reference that leads only to itself")
        seen.add(index)
        [index] = members
    return index
