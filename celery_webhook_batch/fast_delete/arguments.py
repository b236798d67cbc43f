"""Matches a task's arguments against the text of `fast-delete --arg` and `--kwarg`."""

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
#: How to parse typed text for each type that a message can carry besides JSON's own. `datetime`
#: must come before `date`, since a datetime is also a date.
_TEXT_PARSERS: dict[type, Callable[[str], Any]] = {
    datetime.datetime: lambda text: _ISO.isoparse(text) if ":" in text else None,
    datetime.date: datetime.date.fromisoformat,
    datetime.time: _ISO.parse_isotime,
    decimal.Decimal: decimal.Decimal,
    uuid.UUID: uuid.UUID,
    bytes: str.encode,
    bool: lambda text: {"true": True, "false": False}.get(text.lower()),
}


def having(args: Sequence[str], kwargs: Mapping[str, str]) -> Predicate:
    """Return a predicate for the tasks whose arguments have the values that the user typed.

    `args` are compared with a task's first positional arguments, and "*" stands for any value. A
    key of `kwargs` may be a dotted path into an argument, such as "opts.sim".
    """

    def matches(task: QueuedTask) -> bool:
        task_args, task_kwargs = task.args, task.kwargs
        return (
            len(task_args) >= len(args)
            and all(
                text == "*" or _matches_text(value, text)
                for value, text in zip(task_args, args, strict=False)
            )
            and all(
                any(_matches_text(value, text) for value in _values_at(task_kwargs, path))
                for path, text in kwargs.items()
            )
        )

    return matches


def _values_at(value: object, path: str) -> Iterator[object]:
    """Yield each value that a dotted path leads to inside nested mappings and lists.

    There can be several, since a key may itself contain a dot. A list's keys are its indexes.
    """
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    for key, item in value.items() if isinstance(value, Mapping) else ():
        if path == str(key):
            yield item
        elif path.startswith(f"{key}."):
            yield from _values_at(item, path.removeprefix(f"{key}."))


def _matches_text(value: object, text: str) -> bool:
    """Return whether `text`, as a user typed it, spells `value`.

    `7` matches both the number and the string, while `"7"` matches only the string.
    """
    if str(value) == text:
        return True
    parse = next(
        (parse for kind, parse in _TEXT_PARSERS.items() if isinstance(value, kind)),
        _parse_exact_json,
    )
    try:
        return _equals(parse(text), value)
    except (ValueError, ArithmeticError, RecursionError):
        return False


def _parse_exact_json(text: str) -> Any:
    """Parse JSON, and return `Decimal`s in place of floats.

    Floats are rounded, so two large ids that differ only in their last digits could compare equal.
    """
    return json.loads(text, parse_float=decimal.Decimal)


def _equals(typed: Any, value: Any) -> bool:
    """Compare a parsed value with an argument like `==`, but never equate `True` and 1.

    Nested values follow the same rule.
    """
    if isinstance(typed, dict) and isinstance(value, Mapping):
        return typed.keys() == value.keys() and all(_equals(typed[k], value[k]) for k in typed)
    if isinstance(typed, list) and isinstance(value, list | tuple):
        return len(typed) == len(value) and all(map(_equals, typed, value))
    if isinstance(typed, decimal.Decimal) and isinstance(value, float):
        typed = float(typed)
    return bool(typed == value) and isinstance(typed, bool) == isinstance(value, bool)
