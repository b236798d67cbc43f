"""An endpoint's `filter`, and a search by `data`: each dotted path must have one of its values.

The items of a list all have the list's path. 7, 7.0 and "7" are the same value.
"""

import json
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from typing import Any

from ...base.language import tr
from ...base.measuring import TooLarge
from ...base.plain_json import to_plain

MOST_VALUES = 200


def clean(wanted: object) -> dict[str, Any]:
    """Raises `ValueError` with the end of a sentence."""
    if not isinstance(wanted, Mapping):
        raise ValueError('must be a mapping from a dotted path to a value, as {"id": 7}')
    found, room = {}, MOST_VALUES
    for path, given in wanted.items():
        try:
            found[str(path).strip()] = plain = to_plain(given, most_items=MOST_VALUES)
        except TooLarge:
            raise ValueError(tr("takes at most {most} values", most=MOST_VALUES)) from None
        except TypeError as error:
            raise ValueError(f"has {path!r}, which cannot be compared: {error}") from None
        if any(isinstance(one, dict | list) for one in listed(plain)):
            raise ValueError(
                tr(
                    "needs a value or a list of them for {path}; use a dotted path to go deeper",
                    path=repr(path),
                )
            )
        if (room := room - max(len(listed(plain)), 1)) < 0:
            raise ValueError(tr("takes at most {most} values", most=MOST_VALUES))
    return found


def listed(values: Any) -> list[Any]:
    return values if isinstance(values, list) else [values]


def spelling(value: object) -> str:
    if isinstance(value, str):
        return value
    if type(value) is int or (isinstance(value, float) and value.is_integer()):
        return str(int(value))
    return "\0" if value is None else json.dumps(value)


class Data:
    """One event's data. It is decoded, and a path followed, once for all of its endpoints."""

    def __init__(self, event: str) -> None:
        self._event, self._found = event, dict[str, set[str]]()

    @cached_property
    def _data(self) -> Any:
        return json.loads(self._event)["data"]

    def passes(self, wanted: Mapping[str, Any]) -> bool:
        for path, values in wanted.items():
            if path not in self._found:
                self._found[path] = set(map(spelling, _values_at(self._data, f".{path}")))
            if self._found[path].isdisjoint(map(spelling, listed(values))):
                return False
        return True


def _values_at(data: Any, path: str) -> Iterator[Any]:
    """A key may itself have dots in it. Each value in the data is visited at most once."""
    waiting = [(data, path)]
    while waiting:
        value, rest = waiting.pop()
        if isinstance(value, list):
            waiting += ((item, rest) for item in value)
        elif isinstance(value, dict):
            waiting += [(value[key], left) for key, left in _first_keys(rest) if key in value]
        elif not rest:
            yield value


@lru_cache(maxsize=4096)
def _first_keys(path: str) -> list[tuple[str, str]]:
    """Each key that a path, which begins with a dot, can begin with; and what is left of it."""
    ends = (at for at in range(1, len(path) + 1) if path[at : at + 1] in (".", ""))
    return [(path[1:end], path[end:]) for end in ends]
