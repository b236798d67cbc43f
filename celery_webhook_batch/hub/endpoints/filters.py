"""Matches an event's data against an endpoint's `filter`, or against a search by `data`.

A filter and a search both map dotted paths to the accepted values. An event matches if, at every
path, its data has one of the accepted values. A path has no list indexes: `items.sku` looks at the
`sku` of each element of the list `items`.

The values 7, 7.0 and "7" are equal. In a filter, a number also equals any text that spells it, such
as "7.00", because a Decimal is sent as such a text.

A filter can also have the key `$for_type`, which maps event types or patterns to further filters.
Each of those applies only to the events of its types.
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
from ...config import catalogue

FOR_TYPE = "$for_type"
#: The path at which the `updated` event of a `watch` lists the fields that changed.
CHANGED = "changed"
MOST_VALUES = 200
#: A number as `str(Decimal)` spells it. This excludes "007" and the hexadecimal id "12e4".
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?(E[+-][0-9]{1,3})?")
#: Query or template syntax that remains in a path after its conversion to the dotted form.
_QUERY_SYNTAX = re.compile(r'[][<>=*"]|^@?\.|\.\.|\.$|\{\{|\?\.|\.(#|-[0-9]+)(\.|$)')
#: The start of a path that was copied from a request's body, such as `events.0.`.
_EVENT = re.compile(r"^events?(\.\d+)?\.")
#: A Django lookup at the end of a path, such as `__gt`.
_LOOKUP = re.compile(
    r"__(gte?|lte?|ne|in|isnull|range|i?(exact|contains|startswith|endswith|regex))$"
)


def clean(wanted: object) -> dict[str, Any]:
    """Validate a mapping from paths to values, and return it with plain JSON values.

    Raises a `ValueError` whose text completes a sentence such as "The filter ...".
    """
    if not isinstance(wanted, Mapping):
        raise ValueError('must be a mapping from a dotted path to a value, as {"id": 7}')
    cleaned, values_left = {}, MOST_VALUES
    for path, values in wanted.items():
        try:
            cleaned[str(path).strip()] = plain = to_plain(values, most_items=MOST_VALUES)
        except TooLarge:
            raise ValueError(tr("takes at most {most} values", most=MOST_VALUES)) from None
        except TypeError as error:
            raise ValueError(f"has {path!r}, which cannot be compared: {error}") from None
        if any(isinstance(value, dict | list) for value in as_list(plain)):
            raise ValueError(
                tr(
                    "needs a value or a list of them for {path}; use a dotted path to go deeper",
                    path=repr(path),
                )
            )
        if (values_left := values_left - max(len(as_list(plain)), 1)) < 0:
            raise ValueError(tr("takes at most {most} values", most=MOST_VALUES))
    return cleaned


def filters_by_type(wanted: Mapping[str, Any]) -> dict[str, Any]:
    """Return the value of a filter's key `$for_type`, which maps event types to further filters.

    Return an empty mapping if the key is missing, or if its value is not a mapping. A `$for_type`
    whose value is not a mapping is treated as an ordinary path into the event's data.
    """
    return by_type if isinstance(by_type := wanted.get(FOR_TYPE), dict) else {}


def as_list(values: Any) -> list[Any]:
    """Return a list unchanged, or wrap a single value in a list."""
    return values if isinstance(values, list) else [values]


def spelling(value: object) -> str:
    """Return the text by which a JSON value is compared. The values 7, 7.0 and "7" give "7"."""
    if isinstance(value, str):
        return value
    if type(value) is int or (isinstance(value, float) and value.is_integer()):
        return str(int(value))
    return "\0" if value is None else json.dumps(value)


def with_numbers(wanted: object) -> object:
    """Return a filter with its Decimals converted to floats, where that loses no precision.

    A Decimal would otherwise be stored as text, and would match only that exact spelling.
    """

    def number(value: Any, depth: int = 0) -> Any:
        if isinstance(value, Mapping) and depth < 3:  # As deep as the filters under `$for_type`.
            return {key: number(item, depth + 1) for key, item in value.items()}
        if not (isinstance(value, Decimal) and value.is_finite()):
            is_list = isinstance(value, list | tuple | set)
            return [number(item, 3) for item in value] if is_list else value
        return float(value) if Decimal(repr(float(value))) == value else value

    return number(wanted) if isinstance(wanted, Mapping) else wanted


def check_path(path: str) -> None:
    """Raise `ValueError` if a filter's path uses unsupported syntax, such as `$..sku` or `__gt`."""
    if _QUERY_SYNTAX.search(_dotted_forms(path)[-1]) or _LOOKUP.search(path):
        raise ValueError(
            tr("cannot follow {path}; write a plain path such as items.sku", path=repr(path))
        )


@lru_cache(maxsize=4096)
def _dotted_forms(path: str) -> list[str]:
    """Convert a path in the style of JSONPath, jq, JSON Pointer, SQL or Django to dotted paths.

    The first result treats `/` and `__` as parts of a key, as in `Status__c`. A second result, if
    it differs, treats them as separators.
    """
    path = re.sub(r"(->>?\s*)'([^']*)'", r"\1\2", path)
    path = re.sub(r"""\[\s*(?:([\w-]+)|"([^"]*)"|'([^']*)')\s*]""", r".\1\2\3", path)
    path = re.sub(r'\."([^"]*)"', r".\1", path)
    path = re.sub(r"\[\*?]|\.\*(?=\.|$)", "", path)
    whole_keys = re.sub(r"\s*(\.|->>?)\s*", ".", path)
    divided_keys = re.sub(r"\s*(/|(?<=[^\W_])__(?=[^\W_]))\s*", ".", whole_keys)
    return [re.sub(r"^\$?\.", "", form) for form in dict.fromkeys([whole_keys, divided_keys])]


def _number_in(value: object) -> Decimal | None:
    """Return the number that a value is or spells, or `None` if it is no number."""
    if isinstance(value, str):
        return Decimal(value) if _NUMBER.fullmatch(value) else None
    return Decimal(repr(value)) if type(value) in (int, float) else None


def spellings_to_index(value: object) -> list[str]:
    """Return the texts to index for a value in an event's data, so that searches can find it.

    A numeric string such as "19.90" is also indexed in its shortest form, so that a search for the
    number 19.9 finds it.
    """
    if isinstance(value, str) and (shortest := _shortest(value)) not in (None, value):
        return [value, f"\1{shortest}"]
    return [spelling(value)]


def spellings_to_search(value: object) -> list[str]:
    """Return the texts to look up in the search index, to find events with this value in `data`."""
    if isinstance(value, str) or (shortest := _shortest(value)) is None:
        return [spelling(value)]
    return list({spelling(value), shortest, f"\1{shortest}"})


def _shortest(value: object) -> str | None:
    """Spell a number with no exponent and no trailing zeros, or return `None` for a non-number."""
    if (number := _number_in(value)) is None:
        return None
    text = f"{number:f}" if number else "0"
    return text.rstrip("0").rstrip(".") if "." in text else text


class _Values:
    """Holds an event's values at one path, so that a filter can test `wanted in values`.

    Two strings match only if they are identical. A number also matches a string with the same
    numeric value, so 19.9 matches "19.90".
    """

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


class FilterMatcher:
    """Tests one event against the filters of many endpoints.

    The event is decoded once, and each path is looked up once.
    """

    def __init__(self, event: str, tenant: str) -> None:
        self._json, self._tenant, self._values_by_path = event, tenant, dict[str, _Values]()

    @cached_property
    def _event(self) -> Any:
        return {**json.loads(self._json), "tenant": self._tenant}

    def passes(self, wanted: Mapping[str, Any]) -> bool:
        """Return whether the event has one of the wanted values at every path of a filter."""
        for path, values in wanted.items():
            if isinstance(values, dict):  # Only `$for_type` can have a mapping.
                if not self._passes_for_its_type(values):
                    return False
                continue
            if path not in self._values_by_path:
                self._values_by_path[path] = _Values(self._follow(path))
            if not any(value in self._values_by_path[path] for value in as_list(values)):
                return False
        return True

    def _passes_for_its_type(self, by_type: Mapping[str, Any]) -> bool:
        event_type = self._event["type"]
        return all(
            self.passes(wanted)
            for pattern, wanted in by_type.items()
            if catalogue.matches([pattern], event_type)
        )

    def _follow(self, path: str) -> list[Any]:
        """Return the event's values at a path, trying three ways to read the path.

        First it is read as plain dotted keys in the event's `data`. Next it is read in another
        syntax, such as JSONPath. Last it is read from the top of the event instead of from `data`.
        The first way that finds any value is used.
        """
        data, dotted = self._event["data"], _dotted_forms(path)
        readings = [
            _values_at(data, path, has_indexes=False),
            *(_values_at(data, form, has_indexes=True) for form in dotted),
            *(_values_at(self._event, _EVENT.sub("", form), has_indexes=True) for form in dotted),
        ]
        return next(filter(None, map(list, readings)), [])


def _values_at(data: Any, path: str, *, has_indexes: bool) -> Iterator[Any]:
    """Yield the values at a dotted path, looking into every item of a list on the way.

    A key may itself contain dots. With `has_indexes`, a number in the path selects one item of a
    list. Each value in the data is visited at most once.
    """
    stack = [(data, f".{path}")]
    while stack:
        value, rest = stack.pop()
        if isinstance(value, list):
            if has_indexes and (index := re.match(r"\.([0-9]{1,9})(?=\.|$)", rest)):
                value, rest = value[int(index[1]) :][:1], rest[index.end() :]
            stack += ((item, rest) for item in value)
        elif isinstance(value, dict):
            stack += [(value[key], left) for key, left in _first_keys(rest) if key in value]
        elif not rest:
            yield value


@lru_cache(maxsize=4096)
def _first_keys(path: str) -> list[tuple[str, str]]:
    """Return every way to split a path into a first key and the rest.

    For `.a.b`, the result is `[("a", ".b"), ("a.b", "")]`.
    """
    ends = (at for at in range(1, len(path) + 1) if path[at : at + 1] in (".", ""))
    return [(path[1:end], path[end:]) for end in ends]
