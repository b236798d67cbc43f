"""Validates app ids, encodes events as JSON, and builds request bodies from stored events."""

import enum
import json
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping

from ..errors import InvalidEvent, UnknownApp
from .json_limits import SizeEstimator, TooDeep, TooLarge
from .plain_json import NotLoaded, is_model, simplify, to_plain

AppId = str | int | uuid.UUID

MAX_APP_ID_BYTES = 255
#: A call such as `buffer_events` is one Redis command, which blocks Redis for about a microsecond
#: per event.
MAX_EVENTS_IN_A_CALL = 50_000
#: How deeply lists and objects may nest in an event's data. Many receivers' parsers have a similar
#: limit.
MAX_DEPTH = 100
#: The depth limit for a value that was validated earlier, or that wraps such a value. It is so high
#: that only Python's recursion limit applies.
ANY_DEPTH = 10_000
#: `capture_events` files a published event under this prefix plus its tenant, in place of an app
#: id. The prefix is a lone surrogate, which no real app id can contain.
PUBLISHED_PREFIX = "\ud800"
#: Joins the events of a batch in Redis. Compact JSON never holds a raw newline.
SEPARATOR = b"\n"

_ENDPOINT_APP_ID = re.compile(r"ep_[0-9a-f]{32}")
_ENVELOPE = b'{"webhook_id":"%s","time_ms":%d,"events":[%s]}'
ENVELOPE_BYTES = len(_ENVELOPE % (b"msg_" + b"0" * 32, 10**12, b""))


def clean_app_id(app_id: object) -> str:
    """Return the app id as a string. Raise `UnknownApp` if its type or length is invalid."""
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


def is_endpoint_id(app_id: str) -> bool:
    """Return whether an app id has the form of a stored endpoint's: `ep_` and 32 hex digits."""
    return bool(_ENDPOINT_APP_ID.fullmatch(app_id))


def clean_key(name: str, key: object) -> str | None:
    """Return an idempotency key or an ordering key as a string, or `None` if there is none.

    Raise `InvalidEvent` if the key is invalid. `name` is the argument's name, for the message.
    """
    if key is None:
        return None
    if isinstance(key, bool) or not isinstance(key, AppId) or key == "":
        raise InvalidEvent(f"{name} must be a non-empty string, an int or a UUID.")
    return str(key)


_to_json = json.JSONEncoder(
    ensure_ascii=False,
    allow_nan=False,
    check_circular=False,
    separators=(",", ":"),
    default=simplify,
).encode


def encode_event(
    event: object, max_bytes: int, name: str = "event", max_depth: int = MAX_DEPTH
) -> bytes:
    """Return the event as compact JSON, or raise `InvalidEvent` with the reason.

    `name` is what the error message calls the event, such as `events[3]`.
    """
    size_phrase = "larger as JSON than"
    try:
        # A lone surrogate becomes its JSON escape.
        encoded = _json_of(event, max_bytes, max_depth).encode("utf-8", "backslashreplace")
        if len(encoded) <= max_bytes:
            return encoded
        size_phrase = f"{len(encoded):,} bytes of JSON, over"
    except TooLarge:
        pass
    except (TooDeep, RecursionError):
        raise InvalidEvent(
            f"{name} holds itself, or its data is nested more than {MAX_DEPTH} levels deep."
        ) from None
    except NotLoaded as error:
        raise InvalidEvent(f"{name} cannot be sent: {error}.") from None
    except (TypeError, ValueError) as error:
        raise InvalidEvent(
            f"{name}{getattr(error, 'path', '')} cannot be sent as JSON: {error}. Convert it to a "
            "string, a finite number, a list or a dict (NaN, Infinity and bytes are not JSON)."
        ) from None
    raise InvalidEvent(
        f"{name} is {size_phrase} the limit of {max_bytes:,} bytes. "
        "Send a reference to the data, or raise webhook_batch_max_event_bytes."
    )


def _json_of(event: object, max_bytes: int, max_depth: int) -> str:
    """Return the event's JSON, using Python's fast C encoder where possible."""
    # Allow twice the limit, so that the error for a slightly large event can give its exact size.
    estimator = SizeEstimator(2 * max_bytes)
    estimator.size(event, max_depth)
    try:
        if not estimator.has_multi_dict:
            return _to_json(event)
    except (TypeError, ValueError):
        pass  # The C encoder has no hook for keys, and cannot say where a bad value is.
    plain = to_plain(event, most_items=max_bytes // 2)
    estimator.size(plain, max_depth)
    return _to_json(plain)


def encode_events(events: Iterable[object], max_bytes: int) -> Iterator[bytes]:
    """Yield each event's JSON.

    Raise `InvalidEvent` if `events` is a single event and not a collection, if there are too many
    events, or if an event cannot be encoded.
    """
    if (
        isinstance(events, str | bytes | Mapping)
        or is_model(events)
        or not isinstance(events, Iterable)
    ):
        raise InvalidEvent(
            f"buffer_events takes a list of events, not {type(events).__name__}. "
            "For one event, call buffer_event."
        )
    for position, event in enumerate(events):
        if position == MAX_EVENTS_IN_A_CALL:
            raise InvalidEvent(
                f"One call takes at most {MAX_EVENTS_IN_A_CALL:,} events. Nothing was stored. "
                "Make several calls; inside a transaction they are still stored together."
            )
        yield encode_event(event, max_bytes, f"events[{position}]")


def build_body(webhook_id: str, time_ms: int, joined: bytes, *, envelope: bool) -> bytes:
    """Return a request's body. `joined` is the JSON of its events, joined by newlines.

    With `envelope`, the events are wrapped in an object that also has the webhook id and the time.
    Without, the body is the single event itself.
    """
    if not envelope:
        return joined
    return _ENVELOPE % (webhook_id.encode(), time_ms, joined.replace(SEPARATOR, b","))


def split_body(webhook_id: str, body: bytes) -> tuple[int | None, list[bytes]]:
    """Take a request's body apart, and return its `time_ms` and each event's JSON.

    This reverses `build_body`. The time is `None` if the body is one event with no envelope.
    """
    text = body.decode()
    head = re.match(rf'\{{"webhook_id":"{re.escape(webhook_id)}","time_ms":(\d+),"events":\[', text)
    if not head:
        return None, [body]
    events, start = [], head.end()
    while start < len(text) - 2:
        _, end = json.JSONDecoder().raw_decode(text, start)
        events.append(text[start:end].encode())
        start = end + 1
    return int(head[1]), events
