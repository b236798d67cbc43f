"""An endpoint's `filter`, and a search by `data`: each dotted path must have one of its values.

The items of a list all have the list's path. 7, 7.0 and "7" are the same value. To a filter, a
number also equals any text that spells it, such as "7.00", since that is how a Decimal is sent.
"""

import json
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any

from ...base.json_limits import TooLarge
from ...base.language import tr
from ...base.plain_json import to_plain

MOST_VALUES = 200
#: As a Decimal is sent. So "007" is no number, and nor is the hexadecimal id "12e4".
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?(E[+-][0-9]{1,3})?")
#: What is left of a query language or a template once a path has been made dotted.
_QUERY_SYNTAX = re.compile(r'[][<>=*"]|^@?\.|\.\.|\.$|\{\{|\?\.|\.(#|-[0-9]+)(\.|$)')
#: How a path to an event in a request's body begins.
_EVENT = re.compile(r"^events?(\.\d+)?\.")
_LOOKUP = re.compile(
    r"__(gte?|lte?|ne|in|isnull|range|i?(exact|contains|startswith|endswith|regex))$"
)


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
        if any(isinstance(value, dict | list) for value in listed(plain)):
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


def with_numbers(wanted: object) -> object:
    """Return a filter with numbers for its Decimals, which would otherwise be stored as texts."""

    def number(value: Any) -> Any:
        if not (isinstance(value, Decimal) and value.is_finite()):
            return [*map(number, value)] if isinstance(value, list | tuple | set) else value
        return float(value) if Decimal(repr(float(value))) == value else value

    if not isinstance(wanted, Mapping):
        return wanted
    return {path: number(values) for path, values in wanted.items()}


def check_path(path: str) -> None:
    """Raise `ValueError` for a path in a query language that filters do not speak."""
    if _QUERY_SYNTAX.search(_dotted_forms(path)[-1]) or _LOOKUP.search(path):
        raise ValueError(
            tr("cannot follow {path}; write a plain path such as items.sku", path=repr(path))
        )


@lru_cache(maxsize=4096)
def _dotted_forms(path: str) -> list[str]:
    """Return dotted forms of a path as JSONPath, jq, JSON Pointer, SQL or Django write it.

    The first takes `/` and `__` as parts of a key, as in `Status__c`. The last divides there too.
    """
    path = re.sub(r"(->>?\s*)'([^']*)'", r"\1\2", path)
    path = re.sub(r"""\[\s*(?:([\w-]+)|"([^"]*)"|'([^']*)')\s*]""", r".\1\2\3", path)
    path = re.sub(r'\."([^"]*)"', r".\1", path)
    path = re.sub(r"\[\*?]|\.\*(?=\.|$)", "", path)
    whole_keys = re.sub(r"\s*(\.|->>?)\s*", ".", path)
    divided_keys = re.sub(r"\s*(/|(?<=[^\W_])__(?=[^\W_]))\s*", ".", whole_keys)
    return [re.sub(r"^\$?\.", "", form) for form in dict.fromkeys([whole_keys, divided_keys])]


def _number_in(value: object) -> Decimal | None:
    if isinstance(value, str):
        return Decimal(value) if _NUMBER.fullmatch(value) else None
    return Decimal(repr(value)) if type(value) in (int, float) else None


def spellings_to_index(value: object) -> list[str]:
    """Return what a search can find a value by. A text such as "19.90" is found by 19.9 too."""
    if isinstance(value, str) and (shortest := _shortest(value)) not in (None, value):
        return [value, f"\1{shortest}"]
    return [spelling(value)]


def spellings_to_search(value: object) -> list[str]:
    if isinstance(value, str) or (shortest := _shortest(value)) is None:
        return [spelling(value)]
    return list({spelling(value), shortest, f"\1{shortest}"})


def _shortest(value: object) -> str | None:
    """Spell a number with no exponent, and with no zero at the end of its fraction."""
    if (number := _number_in(value)) is None:
        return None
    text = f"{number:f}" if number else "0"
    return text.rstrip("0").rstrip(".") if "." in text else text


class _Values:
    """The values at one path. Two texts are equal only if they are spelled alike."""

    def __init__(self, values: list[Any]) -> None:
        self._spellings = set(map(spelling, values))
        self._numbers = {_number_in(value) for value in values if not isinstance(value, str)}
        self._spelled_numbers = {_number_in(value) for value in values if isinstance(value, str)}

    def __contains__(self, wanted: object) -> bool:
        if spelling(wanted) in self._spellings:
            return True
        if (number := _number_in(wanted)) is None:
            return False
        is_text = isinstance(wanted, str)
        return number in self._numbers or (not is_text and number in self._spelled_numbers)


class Data:
    """One event's data. It is decoded, and a path followed, once for all of its endpoints."""

    def __init__(self, event: str, tenant: str) -> None:
        self._json, self._tenant, self._found = event, tenant, dict[str, _Values]()

    @cached_property
    def _event(self) -> Any:
        return {**json.loads(self._json), "tenant": self._tenant}

    def passes(self, wanted: Mapping[str, Any]) -> bool:
        for path, values in wanted.items():
            if path not in self._found:
                self._found[path] = _Values(self._follow(path))
            if not any(value in self._found[path] for value in listed(values)):
                return False
        return True

    def _follow(self, path: str) -> list[Any]:
        """Try the path letter for letter, then in other styles, and then from the event's top."""
        data, dotted = self._event["data"], _dotted_forms(path)
        tries = [
            _values_at(data, path, has_indexes=False),
            *(_values_at(data, form, has_indexes=True) for form in dotted),
            *(_values_at(self._event, _EVENT.sub("", form), has_indexes=True) for form in dotted),
        ]
        return next(filter(None, map(list, tries)), [])


def _values_at(data: Any, path: str, *, has_indexes: bool) -> Iterator[Any]:
    """A key may itself have dots in it. Each value in the data is visited at most once."""
    waiting = [(data, f".{path}")]
    while waiting:
        value, rest = waiting.pop()
        if isinstance(value, list):
            if has_indexes and (index := re.match(r"\.([0-9]{1,9})(?=\.|$)", rest)):
                value, rest = value[int(index[1]) :][:1], rest[index.end() :]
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
