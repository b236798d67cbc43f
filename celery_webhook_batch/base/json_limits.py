"""Detects a value that is too deep or too large for JSON, before any of it is encoded.

A value that refers to the same part many times is small in memory, but its JSON can be huge.
"""

import dataclasses
from collections import UserList, deque
from collections.abc import Iterable, Mapping, ValuesView
from functools import lru_cache
from typing import Any

#: The size of a part with at least this many bytes is cached, so it is measured once per depth.
_MIN_CACHED_BYTES = 256


class TooLarge(Exception):
    """A value's JSON would be over the limit on its bytes or on its number of items."""


class TooDeep(Exception):
    """A value has more levels of nesting than are allowed."""


@lru_cache(maxsize=256)
def _shape_of(kind: type) -> str:
    """Classify a type as "mapping", "multi-dict", "list", "dataclass" or "other"."""
    if issubclass(kind, Mapping):
        return "multi-dict" if hasattr(kind, "getlist") else "mapping"
    if issubclass(kind, list | tuple | set | frozenset | deque | UserList | ValuesView):
        return "list"
    return "dataclass" if dataclasses.is_dataclass(kind) else "other"


class SizeEstimator:
    """Computes a lower bound on the size of a value's JSON, without encoding the value.

    Iterators and pydantic models count as empty, and are not read.
    """

    __slots__ = ("_cache", "_max_bytes", "has_multi_dict")

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        #: Sizes, keyed by a part's `id()` and depth. The part is kept too, so that Python cannot
        #: give its `id()` to another object.
        self._cache: dict[tuple[int, int], tuple[int, object]] = {}
        #: Whether the value holds a dict with several values per key, such as a QueryDict. The C
        #: encoder would treat that as a plain dict, and drop all but one of the values.
        self.has_multi_dict = False

    def size(self, value: Any, levels: int) -> int:
        """Return the least number of bytes that the value's JSON can take.

        Raise `TooLarge` if that is over the limit, or `TooDeep` if the value has more than `levels`
        levels of nesting.
        """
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
        if self._cache and (cached := self._cache.get((id(value), levels))):
            return cached[0]
        for item in items:
            if (kind := type(item)) is str:
                size += len(item) + 1
            elif kind is int:
                size += item.bit_length() // 4 + 1
            elif kind is float or kind is bool or item is None:
                size += 2
            elif (size := size + self.size(item, levels - 1) + 1) > self._max_bytes:
                break
        if size > self._max_bytes:
            raise TooLarge
        if size >= _MIN_CACHED_BYTES:
            self._cache[id(value), levels] = size, value
        return size
