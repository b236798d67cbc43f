"""Matches a task's arguments against values as people type them."""

import datetime
import decimal
import json
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from dateutil.parser import isoparser

from .message import QueuedTask
from .selection import Predicate

_ISO = isoparser()
#: For the types that a message can carry besides JSON's own. A datetime is also a date.
_READERS: dict[type, Callable[[str], Any]] = {
    datetime.datetime: lambda text: _ISO.isoparse(text) if ":" in text else None,
    datetime.date: datetime.date.fromisoformat,
    datetime.time: _ISO.parse_isotime,
    decimal.Decimal: decimal.Decimal,
    uuid.UUID: uuid.UUID,
    bytes: str.encode,
    bool: lambda text: {"true": True, "false": False}.get(text.lower()),
}


def having(args: Sequence[str], kwargs: Mapping[str, str]) -> Predicate:
    """Matches the tasks whose first arguments, and named ones, have the values that were typed.

    Among `args`, a star stands for any value. A name with dots leads into an argument.
    """

    def matches(task: QueuedTask) -> bool:
        its_args, its_kwargs = task.args, task.kwargs
        return (
            len(its_args) >= len(args)
            and all(
                text == "*" or _is(one, text) for one, text in zip(its_args, args, strict=False)
            )
            and all(
                any(_is(one, text) for one in _values_at(its_kwargs, path))
                for path, text in kwargs.items()
            )
        )

    return matches


def _values_at(value: object, path: str) -> Iterator[object]:
    """A key may itself hold a dot, and a list's keys are its positions."""
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    for key, item in value.items() if isinstance(value, Mapping) else ():
        if path == str(key):
            yield item
        elif path.startswith(f"{key}."):
            yield from _values_at(item, path.removeprefix(f"{key}."))


def _is(value: object, text: str) -> bool:
    """`7` is the number or the string, and `"7"` the string alone."""
    if str(value) == text:
        return True
    read = next((read for kind, read in _READERS.items() if isinstance(value, kind)), _exact_json)
    try:
        return _equals(read(text), value)
    except (ValueError, ArithmeticError, RecursionError):
        return False


def _exact_json(text: str) -> Any:
    """As a float, one large id would be taken for its neighbour."""
    return json.loads(text, parse_float=decimal.Decimal)


def _equals(typed: Any, value: Any) -> bool:
    """As `==`, but true is not 1, however deep it lies."""
    if isinstance(typed, dict) and isinstance(value, Mapping):
        return typed.keys() == value.keys() and all(_equals(typed[k], value[k]) for k in typed)
    if isinstance(typed, list) and isinstance(value, list | tuple):
        return len(typed) == len(value) and all(map(_equals, typed, value))
    if isinstance(typed, decimal.Decimal) and isinstance(value, float):
        typed = float(typed)
    return bool(typed == value) and isinstance(typed, bool) == isinstance(value, bool)
