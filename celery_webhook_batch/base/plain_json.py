"""Reduces the values that Django's, DRF's and pydantic's encoders take to plain JSON values.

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
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

_SPELLED_BY_STR = (
    *(uuid.UUID, pathlib.PurePath, fractions.Fraction),
    *(ipaddress.IPv4Address, ipaddress.IPv6Address, ipaddress.IPv4Network, ipaddress.IPv6Network),
)
_BINARY = (bytes, bytearray, memoryview)


class NotJson(TypeError):
    """`path` leads to the value, as in `['items'][0]`."""

    path = ""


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
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, re.Pattern):
        return value.pattern
    if isinstance(value, complex):
        return str(value).strip("()")
    lazy = sys.modules.get("django.utils.functional")
    if lazy and isinstance(value, lazy.Promise):
        return str(value)
    raise NotJson(f"{type(value).__name__} has no JSON form")


def is_model(value: object) -> bool:
    """Whether it is a pydantic model, which is iterable but is one value."""
    return hasattr(type(value), "model_dump") or hasattr(type(value), "__json_encoder__")


def to_plain(value: Any, most_items: int) -> Any:
    """The whole of `value`, read once. An endless iterator is cut after `most_items`."""
    if isinstance(value, float) and not math.isfinite(value):
        raise NotJson(f"{value} is not a finite number")
    if value is None or isinstance(value, str | int | float):
        return value
    try:
        value = simplify(value)
    except NotJson:
        if (plain := _container(value, most_items)) is NotImplemented:
            raise
        return plain
    return to_plain(value, most_items)


def _container(value: Any, most_items: int) -> Any:
    kind = type(value)
    if isinstance(value, (*_BINARY, type)):
        return NotImplemented
    if hasattr(kind, "__get_pydantic_core_schema__"):
        return to_plain(_dump_pydantic(value), most_items)
    if is_model(value):  # Of pydantic 1.
        _refuse_nan_and_bytes(value.dict(), bytes_too=True)
        return json.loads(value.json())
    if hasattr(kind, "tolist"):  # NumPy's arrays and numbers.
        return to_plain(value.tolist(), most_items)
    if isinstance(value, Mapping) or (hasattr(kind, "keys") and hasattr(kind, "__getitem__")):
        plain = {_key(key): _child(key, value[key], most_items) for key in value.keys()}
        if len(plain) < len(value.keys()):
            raise NotJson("two of its keys are the same as text")
        return plain
    if not isinstance(value, Iterable):
        return NotImplemented
    items = [_child(n, item, most_items) for n, item in enumerate(islice(value, most_items))]
    if isinstance(value, set | frozenset):  # The same set gives the same bytes in every process.
        items.sort(key=lambda item: (0, item) if isinstance(item, int | float) else (1, str(item)))
    return items


def _child(place: object, value: object, most_items: int) -> Any:
    try:
        return to_plain(value, most_items)
    except NotJson as error:
        error.path = f"[{place!r}]{error.path}"
        raise


def _key(key: object) -> str:
    if isinstance(key, tuple):
        return ",".join(map(_key, key))
    plain = to_plain(key, most_items=0)
    if isinstance(plain, dict | list):
        raise NotJson(f"a {type(key).__name__} cannot be a key")
    return plain if isinstance(plain, str) else json.dumps(plain)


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
