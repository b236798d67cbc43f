"""Converts values such as dates, decimals, dataclasses and models to plain JSON values.

It supports the types that common JSON encoders accept and that model fields hold. No third-party
library is imported for that, since a value of a library's type can exist only after the application
has imported the library.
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

_CONVERTED_BY_STR = (
    *(uuid.UUID, pathlib.PurePath, fractions.Fraction, zoneinfo.ZoneInfo, datetime.timezone),
    *(ipaddress.IPv4Address, ipaddress.IPv6Address, ipaddress.IPv4Network, ipaddress.IPv6Network),
)
_BINARY = (bytes, bytearray, memoryview)
_SCALARS = frozenset({str, int, float, bool, type(None)})


def _range(value: Any) -> dict[str, Any]:
    """Convert a PostgreSQL driver's range object to a dict.

    The keys are the fields of SQLAlchemy's `Range`, which is converted like any dataclass. A range
    therefore has the same JSON whichever library it came from.
    """
    bounds = "(["[value.lower_inc] + ")]"[value.upper_inc]
    return {"lower": value.lower, "upper": value.upper, "bounds": bounds, "empty": value.isempty}


#: Keyed by `<top-level package>.<class name>`, for a value's class or any of its bases.
_THIRD_PARTY_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(["psycopg.Range", "psycopg2.Range", "asyncpg.Range"], _range),
    **dict.fromkeys(["netaddr.BaseIP", "netaddr.EUI", "pytz.BaseTzInfo", "ulid.ULID"], str),
    **dict.fromkeys(["django.Promise", "hashid_field.Hashid", "moneyed.Currency"], str),
    "django.FieldFile": lambda file: file.name or None,
    "django_countries.Country": lambda country: country.code or None,
    "moneyed.Money": lambda money: {"amount": money.amount, "currency": money.currency},
    # The format 0 is E.164.
    "phonenumbers.PhoneNumber": lambda number: sys.modules["phonenumbers"].format_number(number, 0),
}


@lru_cache(maxsize=256)
def _converter(kind: type) -> Callable[[Any], Any] | None:
    """Return the function that converts a third-party type, or `None` if there is none."""
    names = (f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in kind.__mro__)
    return next(filter(None, map(_THIRD_PARTY_CONVERTERS.get, names)), None)


class NotJson(TypeError):
    """A value cannot be converted to JSON. `path` says where it is, as in `['items'][0]`."""

    path = ""


class NotLoaded(Exception):
    """A field of a database model is not loaded, and loading it failed."""


def _duration(delta: datetime.timedelta) -> str:
    """Format a `timedelta` as an ISO 8601 duration, such as `PT1H30M`."""
    size = abs(delta)
    hours, minutes = divmod(size.seconds // 60, 60)
    seconds = f"{size.seconds % 60}.{size.microseconds:06}".rstrip("0").rstrip(".")
    parts = zip((str(hours), str(minutes), seconds), "HMS", strict=True)
    time = "".join(number + unit for number, unit in parts if number != "0")
    days = f"{size.days}D" if size.days else ""
    return f"{'-' * (delta != size)}P{days}" + (f"T{time or '0S'}" if time or not days else "")


def simplify(value: object) -> Any:
    """Convert a value such as a date, an enum or a dataclass to a type that is closer to JSON.

    The result may itself need converting, as a dataclass's fields do. Raise `NotJson` for an
    unsupported type. Iterators are unsupported, because they can be read only once, and the caller
    may have to encode the event a second time.
    """
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, decimal.Decimal):
        if not value.is_finite():
            raise NotJson(f"Decimal {value} is not a finite number")
        return str(value)
    if isinstance(value, _CONVERTED_BY_STR):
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
    """Return whether the value is a pydantic model, which is iterable but counts as one value."""
    return hasattr(type(value), "model_dump") or hasattr(type(value), "__json_encoder__")


def to_plain(value: Any, most_items: int) -> Any:
    """Convert a value to dicts, lists, strings, numbers and `None`, reading each iterator once.

    Raise `NotJson` if a part has no JSON form, or `TooLarge` if there are over `most_items` items.
    """
    return _PlainConverter(most_items).plain(value)


class _PlainConverter:
    """Converts one value to plain JSON values recursively, and limits the number of its items."""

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
        """Convert a model, array, mapping or iterable. Return `NotImplemented` for other values."""
        kind = type(value)
        if isinstance(value, (*_BINARY, type)):
            return NotImplemented
        if is_model(value):
            prepare_for_dumping(value, self._items_left)
        if hasattr(kind, "__get_pydantic_core_schema__"):
            return self.plain(_dump_pydantic(value))
        if is_model(value):  # A model of pydantic 1.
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
        if isinstance(value, set | frozenset):
            # Sorted, so that the same set has the same JSON in every process.
            items.sort(
                key=lambda item: (0, item) if isinstance(item, int | float) else (1, str(item))
            )
        return items

    def _child(self, key_or_index: object, value: object) -> Any:
        """Convert an item of a container. If that fails, add its key or index to the error."""
        self._items_left -= 1
        if self._items_left < 0:
            raise TooLarge
        try:
            return self.plain(value)
        except NotJson as error:
            error.path = f"[{key_or_index!r}]{error.path}"
            raise

    def _key(self, key: object) -> str:
        if isinstance(key, tuple):
            return ",".join(map(self._key, key))
        plain = self.plain(key)
        if isinstance(plain, dict | list):
            raise NotJson(f"a {type(key).__name__} cannot be a key")
        return plain if isinstance(plain, str) else json.dumps(plain)


def _value_at(mapping: Any, key: object) -> Any:
    """Return the mapping's value for the key, or a list if the key has several values."""
    get_all = getattr(type(mapping), "getlist", None) or getattr(type(mapping), "getall", None)
    values = get_all(mapping, key) if get_all else [mapping[key]]
    return values[0] if len(values) == 1 else values


def prepare_for_dumping(model: Any, most_items: int) -> None:
    """Load any unloaded database fields of a pydantic model and of the models inside it.

    An object that is referenced from several places is dumped once for each reference. Raise
    `TooLarge` if that would make more than `most_items` extra copies in all. An object's first copy
    does not count, because a custom serialiser may make a large field small.
    """
    counts: dict[int, int] = {}

    def count_parts(value: Any) -> int:
        if type(value) in _SCALARS:
            return 0
        if id(value) not in counts:
            counts[id(value)] = 0  # This ends a cycle here. Pydantic deals with the cycle later.
            counts[id(value)] = 1 + sum(map(count_parts, _parts_of(value)))
        return counts[id(value)]

    if count_parts(model) - len(counts) > most_items:
        raise TooLarge


def _parts_of(value: Any) -> Iterable[Any]:
    """Return the values directly inside a model, dict, dataclass or collection."""
    if is_model(value):
        return [*_fields_of(value), getattr(value, "__pydantic_extra__", None)]
    if isinstance(value, dict):
        return value.values()
    if fields := getattr(type(value), "__dataclass_fields__", None):
        return [getattr(value, name, None) for name in fields]
    return value if isinstance(value, list | tuple | set | frozenset | deque) else ()


def _fields_of(model: Any) -> list[Any]:
    """Return the values of a pydantic model's fields, loading any missing ones from the database.

    The model may also be a SQLAlchemy row, whose `__dict__` is emptied by a commit. Pydantic dumps
    only what is in `__dict__`, so the fields must be loaded first.

    Fields marked `exclude` are never loaded. They are returned only if the model has computed
    fields, which may expose their values.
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
    # A computed field may return the value of an excluded field, so then all fields count.
    return list(map(values.get, fields if getattr(kind, "model_computed_fields", 0) else names))


def _without_autoflush(row: Any) -> AbstractContextManager[object]:
    """Return a context manager that turns off autoflush in the row's SQLAlchemy session, if any.

    Otherwise, loading the row would write the caller's unfinished objects to the database.
    """
    sqlalchemy = sys.modules.get("sqlalchemy")
    session = sqlalchemy and getattr(sqlalchemy.inspect(row, raiseerr=False), "session", None)
    return session.no_autoflush if session else nullcontext()


def _dump_pydantic(value: Any) -> Any:
    """Dump a pydantic value to plain JSON values, using the model's own serialisers.

    Raise `NotJson` for a NaN in a model, which pydantic would silently turn into null.
    """
    if not is_model(value):
        return sys.modules["pydantic"].TypeAdapter(type(value)).dump_python(value, mode="json")
    chose_an_encoding = value.model_config.get("ser_json_bytes") in ("base64", "hex")
    _refuse_nan_and_bytes(value.model_dump(), bytes_too=not chose_an_encoding)
    return value.model_dump(mode="json")


def _refuse_nan_and_bytes(dumped: object, *, bytes_too: bool) -> None:
    """Raise `NotJson` if a dumped pydantic model holds NaN or infinity.

    If `bytes_too` is true, also raise if the model holds bytes.
    """
    if isinstance(dumped, dict | list | tuple | set | frozenset):
        for item in dumped.values() if isinstance(dumped, dict) else dumped:
            _refuse_nan_and_bytes(item, bytes_too=bytes_too)
    elif isinstance(dumped, (float, decimal.Decimal, *(_BINARY if bytes_too else ()))):
        to_plain(dumped, most_items=0)
