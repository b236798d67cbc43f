"""Reduces the values that common encoders take and model fields hold to plain JSON values.

None of those libraries is imported: a value of theirs can exist only once its library is loaded.
"""

import dataclasses
import datetime
import decimal
import enum
import fractions
import ipaddress
import json
import math
import pathlib
import re
import sys
import uuid
import zoneinfo
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from typing import Any

from .json_limits import TooLarge

_SPELLED_BY_STR = (
    *(uuid.UUID, pathlib.PurePath, fractions.Fraction, zoneinfo.ZoneInfo, datetime.timezone),
    *(ipaddress.IPv4Address, ipaddress.IPv6Address, ipaddress.IPv4Network, ipaddress.IPv6Network),
)
_BINARY = (bytes, bytearray, memoryview)
_SCALARS = frozenset({str, int, float, bool, type(None)})


def _range(value: Any) -> dict[str, Any]:
    """With the fields of SQLAlchemy's own range, which is a dataclass."""
    bounds = "(["[value.lower_inc] + ")]"[value.upper_inc]
    return {"lower": value.lower, "upper": value.upper, "bounds": bounds, "empty": value.isempty}


#: By the package and the name of a value's class, or of one of its bases.
_OTHER_PACKAGES: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(["psycopg.Range", "psycopg2.Range", "asyncpg.Range"], _range),
    **dict.fromkeys(["netaddr.BaseIP", "netaddr.EUI", "pytz.BaseTzInfo", "ulid.ULID"], str),
    **dict.fromkeys(["django.Promise", "hashid_field.Hashid", "moneyed.Currency"], str),
    "django.FieldFile": lambda file: file.name or None,
    "django_countries.Country": lambda country: country.code or None,
    "moneyed.Money": lambda money: {"amount": money.amount, "currency": money.currency},
    "phonenumbers.PhoneNumber": lambda number: sys.modules["phonenumbers"].format_number(
        number, 0
    ),  # E.164
}


@lru_cache(maxsize=256)
def _converter(kind: type) -> Callable[[Any], Any] | None:
    names = (f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in kind.__mro__)
    return next(filter(None, map(_OTHER_PACKAGES.get, names)), None)


class NotJson(TypeError):
    """`path` leads to the value, as in `['items'][0]`."""

    path = ""


class NotLoaded(Exception):
    """A database row lacks a field, and cannot read it."""


def _duration(delta: datetime.timedelta) -> str:
    """ISO 8601, such as `PT1H30M`."""
    size = abs(delta)
    hours, minutes = divmod(size.seconds // 60, 60)
    seconds = f"{size.seconds % 60}.{size.microseconds:06}".rstrip("0").rstrip(".")
    parts = zip((str(hours), str(minutes), seconds), "HMS", strict=True)
    time = "".join(number + unit for number, unit in parts if number != "0")
    days = f"{size.days}D" if size.days else ""
    return f"{'-' * (delta != size)}P{days}" + (f"T{time or '0S'}" if time or not days else "")


def simplify(value: object) -> Any:
    """One step towards JSON, for values that can be read twice. Raises `NotJson` for others."""
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, decimal.Decimal):
        if not value.is_finite():
            raise NotJson(f"Decimal {value} is not a finite number")
        return str(value)
    if isinstance(value, _SPELLED_BY_STR):
        return str(value)
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, datetime.timedelta):
        return _duration(value)
    kind: type = type(value)
    if convert := _converter(kind):
        return convert(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, re.Pattern):
        return value.pattern
    if isinstance(value, complex):
        return str(value).strip("()")
    raise NotJson(f"{kind.__name__} has no JSON form")


def is_model(value: object) -> bool:
    """Whether it is a pydantic model, which is iterable but is one value."""
    return hasattr(type(value), "model_dump") or hasattr(type(value), "__json_encoder__")


def to_plain(value: Any, most_items: int) -> Any:
    """Return all of `value`, read once. Raises `NotJson`, or `TooLarge` after `most_items`."""
    return _Reader(most_items).plain(value)


class _Reader:
    def __init__(self, most_items: int) -> None:
        self._items_left = most_items

    def plain(self, value: Any) -> Any:
        if isinstance(value, float) and not math.isfinite(value):
            raise NotJson(f"{value} is not a finite number")
        if value is None or isinstance(value, str | int | float):
            return value
        try:
            value = simplify(value)
        except NotJson:
            if (plain := self._container(value)) is NotImplemented:
                raise
            return plain
        return self.plain(value)

    def _container(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, (*_BINARY, type)):
            return NotImplemented
        if is_model(value):
            _ready_for_dumping(value, self._items_left)
        if hasattr(kind, "__get_pydantic_core_schema__"):
            return self.plain(_dump_pydantic(value))
        if is_model(value):  # Of pydantic 1.
            _refuse_nan_and_bytes(value.dict(), bytes_too=True)
            return json.loads(value.json())
        if hasattr(kind, "tolist"):  # NumPy's arrays and numbers.
            return self.plain(value.tolist())
        if isinstance(value, Mapping) or (hasattr(kind, "keys") and hasattr(kind, "__getitem__")):
            keys = dict.fromkeys(value.keys())
            plain = {self._key(key): self._child(key, _value_at(value, key)) for key in keys}
            if len(plain) < len(keys):
                raise NotJson("two of its keys are the same as text")
            return plain
        if not isinstance(value, Iterable):
            return NotImplemented
        items = [self._child(position, item) for position, item in enumerate(value)]
        if isinstance(
            value, set | frozenset
        ):  # The same set gives the same bytes in every process.
            items.sort(
                key=lambda item: (0, item) if isinstance(item, int | float) else (1, str(item))
            )
        return items

    def _child(self, place: object, value: object) -> Any:
        self._items_left -= 1
        if self._items_left < 0:
            raise TooLarge
        try:
            return self.plain(value)
        except NotJson as error:
            error.path = f"[{place!r}]{error.path}"
            raise

    def _key(self, key: object) -> str:
        if isinstance(key, tuple):
            return ",".join(map(self._key, key))
        plain = self.plain(key)
        if isinstance(plain, dict | list):
            raise NotJson(f"a {type(key).__name__} cannot be a key")
        return plain if isinstance(plain, str) else json.dumps(plain)


def _value_at(mapping: Any, key: object) -> Any:
    """A list, if the key has several values."""
    get_all = getattr(type(mapping), "getlist", None) or getattr(type(mapping), "getall", None)
    values = get_all(mapping, key) if get_all else [mapping[key]]
    return values[0] if len(values) == 1 else values


def _ready_for_dumping(model: Any, most_items: int) -> None:
    """Load the fields that a model and its parts lack, and refuse parts that repeat without end.

    Only repeats count against `most_items`, since a serialiser may make a large field small.
    """
    counts: dict[int, int] = {}

    def count_parts(value: Any) -> int:
        if type(value) in _SCALARS:
            return 0
        if id(value) not in counts:
            counts[id(value)] = 0  # Pydantic deals with a value that holds itself.
            counts[id(value)] = 1 + sum(map(count_parts, _parts_of(value)))
        return counts[id(value)]

    if count_parts(model) - len(counts) > most_items:
        raise TooLarge


def _parts_of(value: Any) -> Iterable[Any]:
    if is_model(value):
        return [*_fields_of(value), getattr(value, "__pydantic_extra__", None)]
    if isinstance(value, dict):
        return value.values()
    if fields := getattr(type(value), "__dataclass_fields__", None):
        return [getattr(value, name, None) for name in fields]
    return value if isinstance(value, list | tuple | set | frozenset | deque) else ()


def _fields_of(model: Any) -> list[Any]:
    """Return the values of the fields that are sent.

    Pydantic dumps a model's `__dict__`, which SQLAlchemy empties when a commit expires the row.
    """
    kind, values = type(model), vars(model)
    fields = kind.model_fields if hasattr(kind, "model_fields") else kind.__fields__
    names = [name for name, field in fields.items() if not getattr(field, "exclude", False)]
    for name in names:
        if name not in values:
            try:
                with _without_autoflush(model):
                    getattr(model, name, None)
            except Exception as error:
                raise NotLoaded(
                    f"the field {name!r} of {kind.__name__} is not loaded, and loading it raised "
                    f"{type(error).__name__}. Refresh the row first, or publish before the commit"
                ) from None
    # A computed field may hand out an excluded one.
    return list(map(values.get, fields if getattr(kind, "model_computed_fields", 0) else names))


def _without_autoflush(row: Any) -> AbstractContextManager[object]:
    """Keep a row's session from writing the caller's unfinished objects while the row loads."""
    sqlalchemy = sys.modules.get("sqlalchemy")
    session = sqlalchemy and getattr(sqlalchemy.inspect(row, raiseerr=False), "session", None)
    return session.no_autoflush if session else nullcontext()


def _dump_pydantic(value: Any) -> Any:
    """As pydantic would, with the model's own serialisers; but NaN does not become null."""
    if not is_model(value):
        return sys.modules["pydantic"].TypeAdapter(type(value)).dump_python(value, mode="json")
    chose_an_encoding = value.model_config.get("ser_json_bytes") in ("base64", "hex")
    _refuse_nan_and_bytes(value.model_dump(), bytes_too=not chose_an_encoding)
    return value.model_dump(mode="json")


def _refuse_nan_and_bytes(dumped: object, *, bytes_too: bool) -> None:
    if isinstance(dumped, dict | list | tuple | set | frozenset):
        for item in dumped.values() if isinstance(dumped, dict) else dumped:
            _refuse_nan_and_bytes(item, bytes_too=bytes_too)
    elif isinstance(dumped, (float, decimal.Decimal, *(_BINARY if bytes_too else ()))):
        to_plain(dumped, most_items=0)
