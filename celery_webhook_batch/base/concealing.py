"""Keeps credentials out of error reports.

Django's error mail, Sentry and similar tools show the local variables of every frame in a
traceback, including a library's frames. Each tool has its own way to opt out, but clearing a
frame's variables hides them from all of these tools.
"""

import traceback
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

MASK = "'********'"


class _Masked:
    """A mixin for a built-in type that changes only the `repr`, which error reports show."""

    def __repr__(self) -> str:
        return MASK

    __sentry_repr__ = __repr__


class _MaskedInt(_Masked, int):
    __str__ = int.__repr__


class _MaskedStr(_Masked, str): ...


class _MaskedBytes(_Masked, bytes): ...


class _MaskedDict(_Masked, dict[Any, Any]): ...


class _MaskedList(_Masked, list[Any]): ...


_MASKED_TYPES: dict[type, type] = {
    masked_type.__bases__[1]: masked_type
    for masked_type in (_MaskedInt, _MaskedStr, _MaskedBytes, _MaskedDict, _MaskedList)
}


def masked(value: Any) -> Any:
    """Return an equal value whose `repr` is a row of stars.

    A value that is not an int, str, bytes, dict or list is returned unchanged.
    """
    masked_type = _MASKED_TYPES.get(type(value))
    return masked_type(value) if masked_type else value


def conceals_variables(function: Callable[P, T]) -> Callable[P, T]:
    """Decorate a function so that the tracebacks of its exceptions hold no local variables.

    The tracebacks keep their file names and line numbers.
    """

    @wraps(function)
    def concealed(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except BaseException as error:
            del args, kwargs
            for chained in with_causes(error):
                traceback.clear_frames(chained.__traceback__)
            raise

    return concealed


def drop_details(error: BaseException) -> None:
    """Cut the messages of a database error and of its causes down to their first lines.

    The later lines may quote the contents of a row.
    """
    for chained in with_causes(error):
        chained.args = tuple(
            part.partition("\n")[0] if isinstance(part, str) else part for part in chained.args
        )


def with_causes(error: BaseException) -> Iterator[BaseException]:
    """Yield the error and every exception that is chained to it as a cause or a context."""
    seen, pending = set(), [error]
    while pending:
        if id(current := pending.pop()) not in seen:
            seen.add(id(current))
            pending += filter(None, (current.__cause__, current.__context__))
            yield current
