"""The calls that put events into the buffer."""

from collections.abc import Iterable, Mapping

from .buffer import Append, Wakeup
from .encoding import AppId, clean_app_id, clean_idempotency_key, encode_event
from .errors import BufferFull, InvalidEvent
from .runtime.apps import find_app
from .runtime.core import Runtime, runtime_for
from .settings import Settings


def buffer_event(app_id: AppId, event: object, *, idempotency_key: AppId | None = None) -> None:
    """Store one event for delivery to the app's endpoint.

    An `idempotency_key` that this app has seen in the last day stores nothing.
    """
    runtime = runtime_for(find_app())
    encoded = encode_event(event, runtime.settings.max_event_bytes)
    _submit(runtime, app_id, [encoded], idempotency_key)


def buffer_events(
    app_id: AppId, events: Iterable[object], *, idempotency_key: AppId | None = None
) -> None:
    """Store many events, in order, all or none. One `idempotency_key` covers them all."""
    runtime = runtime_for(find_app())
    _submit(runtime, app_id, _encode_all(events, runtime.settings), idempotency_key)


def _encode_all(events: Iterable[object], settings: Settings) -> list[bytes]:
    if isinstance(events, str | bytes | Mapping) or not isinstance(events, Iterable):
        raise InvalidEvent(
            f"buffer_events takes a list of events, not {type(events).__name__}. "
            "For one event, call buffer_event."
        )
    encoded, size = [], 0
    for position, event in enumerate(events):
        encoded.append(encode_event(event, settings.max_event_bytes, f"events[{position}]"))
        size += len(encoded[-1])
        if size > settings.max_backlog_bytes:
            raise BufferFull(
                f"These events alone pass the limit of {settings.max_backlog_bytes:,} bytes. "
                "Nothing was stored. Send fewer at once, or raise webhook_batch_max_backlog_bytes."
            )
    return encoded


def _submit(runtime: Runtime, app_id: AppId, events: list[bytes], key: AppId | None) -> None:
    append = Append(clean_app_id(app_id), events, clean_idempotency_key(key))
    runtime.routes.check(append.app_id)
    if events and (ticket := runtime.buffer.appender.append(append)):
        runtime.wake(append.app_id, Wakeup(ticket, runtime.settings.delay))
