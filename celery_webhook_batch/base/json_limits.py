"""Refuses a value that is too deep or too large for JSON, before any of it is encoded.

A value that refers to the same part many times is small in memory and can be vast as JSON.
"""

import dataclasses
from collections import UserList, deque
from collections.abc import Iterable, Mapping, ValuesView
from functools import lru_cache
from typing import Any

#: A part of at least this many bytes is measured only once at each depth.
_WORTH_REMEMBERING = 256


class TooLarge(Exception):
    pass


class TooDeep(Exception):
    pass


@lru_cache(maxsize=256)
def _shape_of(kind: type) -> str:
    if issubclass(kind, Mapping):
        return "multi-dict" if hasattr(kind, "getlist") else "mapping"
    if issubclass(kind, list | tuple | set | frozenset | deque | UserList | ValuesView):
        return "list"
    return "dataclass" if dataclasses.is_dataclass(kind) else "other"


class Measure:
    """Works out the least that a value's JSON can take. It reads no iterator and no model."""

    __slots__ = ("_known", "_most_bytes", "has_multi_dict")

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        #: Sizes by a part's id and depth. The part is kept too, so that its id is not used again.
        self._known: dict[tuple[int, int], tuple[int, object]] = {}
        #: Whether it met a dict with several values to a key, such as a QueryDict. The C encoder
        #: would take that for any dict, and drop all but one value.
        self.has_multi_dict = False

    def size(self, value: Any, levels: int) -> int:
        """Return the bytes, or raise `TooLarge`, or `TooDeep` beyond so many levels of nesting."""
        kind: type = type(value)
        shape = "mapping" if kind is dict else _shape_of(kind)
        items: Iterable[Any]
        size = 0
        if shape == "mapping":
            items = value.values()
            try:
                size = len("".join(value))  # Many times as quick as a loop over the keys.
            except TypeError:
                items = (*value, *items)
        elif shape == "list":
            items = value
        elif shape == "dataclass":
            items = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
        else:
            self.has_multi_dict |= shape == "multi-dict"
            return 0
        if not levels:
            raise TooDeep
        if self._known and (known := self._known.get((id(value), levels))):
            return known[0]
        for item in items:
            if (kind := type(item)) is str:
                size += len(item) + 1
            elif kind is int:
                size += item.bit_length() // 4 + 1
            elif kind is float or kind is bool or item is None:
                size += 2
            elif (size := size + self.size(item, levels - 1) + 1) > self._most_bytes:
                break
        if size > self._most_bytes:
            raise TooLarge
        if size >= _WORTH_REMEMBERING:
            self._known[id(value), levels] = size, value
        return size
