"""Turns app ids and events into what is stored, and stored events into a body."""

import dataclasses
import datetime
import decimal
import enum
import json
import re
import sys
import uuid
from typing import Any

from .errors import InvalidEvent, UnknownApp

AppId = str | int | uuid.UUID

MAX_APP_ID_BYTES = 255
#: Joins the events of a batch in Redis. Compact JSON never holds a raw newline.
SEPARATOR = b"\n"

_ENVELOPE = b'{"webhook_id":"%s","time_ms":%d,"events":[%s]}'
ENVELOPE_BYTES = len(_ENVELOPE % (b"msg_" + b"0" * 32, 10**12, b""))


def clean_app_id(app_id: object) -> str:
    if type(app_id) is not str:
        if isinstance(app_id, enum.Enum):
            return clean_app_id(app_id.value)
        if isinstance(app_id, bool) or not isinstance(app_id, AppId):
            raise UnknownApp(f"An app id is a string, int or UUID, not {type(app_id).__name__}.")
        app_id = str(app_id)
    try:
        size = len(app_id.encode())
    except UnicodeEncodeError:
        raise UnknownApp("An app id must be valid Unicode; this one has a surrogate.") from None
    if not 0 < size <= MAX_APP_ID_BYTES:
        raise UnknownApp(f"An app id has 1 to {MAX_APP_ID_BYTES} bytes; this one has {size}.")
    return app_id


def clean_idempotency_key(key: object) -> str | None:
    if key is None:
        return None
    if isinstance(key, bool) or not isinstance(key, AppId) or key == "":
        raise InvalidEvent("idempotency_key must be a non-empty string, an int or a UUID.")
    return str(key)


def _simplify(value: object) -> Any:
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, decimal.Decimal):
        if not value.is_finite():
            raise ValueError(f"Decimal {value} is not a finite number")
        return str(value)
    if isinstance(value, uuid.UUID):
        return str(value)
    if isinstance(value, enum.Enum):
        return value.value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    lazy = sys.modules.get("django.utils.functional")
    if lazy and isinstance(value, lazy.Promise):
        return str(value)
    raise TypeError(f"{type(value).__name__} has no JSON form")


_to_json = json.JSONEncoder(
    ensure_ascii=False,
    allow_nan=False,
    check_circular=False,
    separators=(",", ":"),
    default=_simplify,
).encode


def _culprit(value: object) -> str:
    """The path to the part of `value` that does not encode, such as `['items'][0]`."""
    path = ""
    for _ in range(8):
        if not isinstance(value, dict | list | tuple):
            break
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            try:
                _to_json(child)
            except (TypeError, ValueError, RecursionError):
                path, value = f"{path}[{key!r}]", child
                break
        else:
            break
    return path


def encode_event(event: object, max_bytes: int, name: str = "event") -> bytes:
    try:
        # backslashreplace writes a lone surrogate as its JSON escape.
        encoded = _to_json(event).encode("utf-8", "backslashreplace")
    except RecursionError:
        raise InvalidEvent(f"{name} holds itself, or is nested too deeply for JSON.") from None
    except (TypeError, ValueError) as error:
        raise InvalidEvent(
            f"{name}{_culprit(event)} cannot be sent as JSON: {error}. Convert it to a string, "
            "a finite number, a list or a dict (NaN, Infinity and bytes are not JSON)."
        ) from None
    if len(encoded) > max_bytes:
        raise InvalidEvent(
            f"{name} is {len(encoded):,} bytes of JSON, over the limit of {max_bytes:,}. "
            "Send a reference to the data, or raise webhook_batch_max_event_bytes."
        )
    return encoded


def build_body(webhook_id: str, time_ms: int, joined: bytes, *, envelope: bool) -> bytes:
    if not envelope:
        return joined
    return _ENVELOPE % (webhook_id.encode(), time_ms, joined.replace(SEPARATOR, b","))


def split_body(webhook_id: str, body: bytes) -> tuple[int | None, list[bytes]]:
    """The reverse of `build_body`: the time (`None` for a bare event), and each event's bytes."""
    text = body.decode()
    head = re.match(rf'\{{"webhook_id":"{re.escape(webhook_id)}","time_ms":(\d+),"events":\[', text)
    if not head:
        return None, [body]
    events, start = [], head.end()
    while start < len(text) - 1:
        _, end = json.JSONDecoder().raw_decode(text, start)
        events.append(text[start:end].encode())
        start = end + 1
    return int(head[1]), events
