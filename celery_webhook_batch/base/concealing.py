"""Keeps credentials out of error reports.

Django's error mail, Sentry and their like show the variables of every frame in a traceback, a
library's too, and each has its own way to opt out. An emptied frame has nothing to show to any.
"""

import traceback
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

MASK = "'********'"


class _Masked:
    """Mixed into a value's own type. Only what reports and error pages show of it differs."""

    def __repr__(self) -> str:
        return MASK

    __sentry_repr__ = __repr__


class _MaskedInt(_Masked, int):
    __str__ = int.__repr__


class _MaskedStr(_Masked, str): ...


class _MaskedBytes(_Masked, bytes): ...


class _MaskedDict(_Masked, dict[Any, Any]): ...


class _MaskedList(_Masked, list[Any]): ...


_MASKED_KINDS: dict[type, type] = {
    kind.__bases__[1]: kind
    for kind in (_MaskedInt, _MaskedStr, _MaskedBytes, _MaskedDict, _MaskedList)
}


def masked(value: Any) -> Any:
    """An equal value that shows as stars."""
    kind = _MASKED_KINDS.get(type(value))
    return kind(value) if kind else value


def conceals_variables(function: Callable[P, T]) -> Callable[P, T]:
    """An exception that leaves the function keeps its files and lines, but no variables."""

    @wraps(function)
    def concealed(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except BaseException as error:
            del args, kwargs
            for one in with_causes(error):
                traceback.clear_frames(one.__traceback__)
            raise

    return concealed


def drop_details(error: BaseException) -> None:
    """Of a database's error and its causes, whose later lines may quote a row."""
    for one in with_causes(error):
        one.args = tuple(
            part.partition("\n")[0] if isinstance(part, str) else part for part in one.args
        )


def with_causes(error: BaseException) -> Iterator[BaseException]:
    seen, waiting = set(), [error]
    while waiting:
        if id(one := waiting.pop()) not in seen:
            seen.add(id(one))
            waiting += filter(None, (one.__cause__, one.__context__))
            yield one
