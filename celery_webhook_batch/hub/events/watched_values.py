"""Says how the stored values of a watched model's fields are compared, sent and described."""

import base64
import math
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from ...base.plain_json import NotJson, to_plain

_BINARY = (bytes, bytearray, memoryview)
_MOST_ITEMS = 10_000_000


class ValueType(NamedTuple):
    """The JSON schema of the values that `as_sent` returns for a field, and an example value."""

    schema: Mapping[str, Any]
    example: Any

    def or_null(self) -> "ValueType":
        """Return the type of a field that may also be null."""
        if not self.schema:
            return self
        options = self.schema.get("anyOf", [self.schema])
        return self._replace(schema={"anyOf": [*options, {"type": "null"}]})

    def in_array(self) -> "ValueType":
        """Return the type of an array of such values."""
        return ValueType({"type": "array", "items": self.schema}, [self.example])


def _string(example: str, **keywords: str) -> ValueType:
    return ValueType({"type": "string", **keywords}, example)


#: For JSON columns, and for custom fields, whose values can be anything.
ANYTHING = ValueType({}, None)
BOOLEAN = ValueType({"type": "boolean"}, True)
INTEGER = ValueType({"type": "integer"}, 1)
FLOAT = ValueType(
    {"anyOf": [{"type": "number"}, {"type": "string", "enum": ["NaN", "Infinity", "-Infinity"]}]},
    1.5,
)
TEXT = _string("text")
DECIMAL = _string("19.90")
UUID = _string("3f2b8c1e-5d4a-4e7b-9c6f-0a1b2c3d4e5f", format="uuid")
DATE = _string("2025-01-31", format="date")
DATETIME = _string("2025-01-31T09:30:00+00:00", format="date-time")
# JSON Schema's formats demand an offset in a time, and allow no sign or fraction in a duration.
NAIVE_DATETIME = _string("2025-01-31T09:30:00")
TIME = _string("09:30:00")
DURATION = _string("PT1H30M")
BINARY = _string("aGVsbG8=", contentEncoding="base64")


def as_sent(value: Any) -> Any:
    """Convert a value that was read from a column to the value that goes into an event's data.

    A database can hold some values that `publish` would refuse, and that error would keep the row
    from being saved or deleted. Such values are therefore converted to strings. Bytes become
    base64, and NaN and the infinities become their names.
    """
    if isinstance(value, _BINARY):
        return base64.b64encode(bytes(value)).decode()
    if isinstance(value, Decimal):
        return format(value, "f")
    if isinstance(value, float) and not math.isfinite(value):
        return str(Decimal(value))
    if isinstance(value, list):
        return [as_sent(item) for item in value]
    return value


def is_same(old: Any, new: Any) -> bool:
    """Return whether two values that were read from a column mean the same to a receiver.

    Unlike with `==`, `True` differs from 1, NaN equals NaN, and two objects of a class without
    `__eq__` are equal if their JSON is.
    """
    if isinstance(old, bool) or isinstance(new, bool) or old is None or new is None:
        return old is new
    if isinstance(old, dict) and isinstance(new, dict):
        return old.keys() == new.keys() and all(is_same(old[key], new[key]) for key in old)
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(is_same, old, new))
    if isinstance(old, float | Decimal) and isinstance(new, float | Decimal):
        return old == new or as_sent(old) == as_sent(new) == "NaN"
    if isinstance(old, _BINARY) and isinstance(new, _BINARY):
        return bytes(old) == bytes(new)
    # The `==` of a NumPy array, which a vector column gives, returns an array.
    if isinstance(is_equal := old == new, bool) and (is_equal or isinstance(old, str | int)):
        return is_equal
    try:
        return bool(to_plain(old, _MOST_ITEMS) == to_plain(new, _MOST_ITEMS))
    except NotJson:
        return False


def detached(data: Any) -> Any:
    """Return a copy of an event's data as plain JSON values, which later writes cannot affect.

    Data that cannot be encoded as JSON is returned unchanged. The error is then raised later, when
    the event is published.
    """
    try:
        return to_plain(data, _MOST_ITEMS)
    except (NotJson, RecursionError):
        return data
