"""Makes events, and writes them to the log for the endpoints that want them."""

import secrets
import time
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta, timezone
from functools import partial
from itertools import islice
from typing import Any

from ..base import entries, tracing
from ..base.encoding import MAX_EVENTS_IN_A_CALL, PUBLISHED, clean_key, encode_event
from ..buffer import Append
from ..config import catalogue
from ..config.settings import Settings
from ..errors import InvalidEvent
from . import validation
from .context import Context
from .records import Event, Publication, digest


def compose(
    settings: Settings, pairs: object, tenant: object, idempotency_key: object, ordering_key: object
) -> Publication:
    """From a caller's arguments. Raises `InvalidEvent`."""
    if isinstance(pairs, str | Mapping) or not isinstance(pairs, Iterable):
        raise InvalidEvent("publish_many takes a list of (event_type, data) pairs.")
    name = validation.tenant_argument(tenant)
    once = clean_key("idempotency_key", idempotency_key)
    in_order = clean_key("ordering_key", ordering_key)
    return Publication(
        name,
        list(_events(settings, pairs)),
        time.time(),
        entries.key_digest(in_order) if in_order else "",
        once and digest(name, once),
        tracing.current_span() or "",
    )


def _events(settings: Settings, pairs: Iterable[Any]) -> Iterator[tuple[str, str, str]]:
    types: dict[str, str] = {}
    clean = partial(validation.clean_event_type, settings)
    for position, pair in enumerate(islice(pairs, MAX_EVENTS_IN_A_CALL + 1)):
        if position == MAX_EVENTS_IN_A_CALL:
            raise InvalidEvent(f"One call takes at most {MAX_EVENTS_IN_A_CALL:,} events.")
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InvalidEvent(f"pairs[{position}] must be (event_type, data).")
        if not isinstance(pair[0], str) or pair[0] not in types:
            name = validation.clean_argument("event type", clean, pair[0])
            types[pair[0]] = name
        yield _event(
            settings, types[pair[0]], pair[1], f"events[{position}]" if position else "event"
        )


def _event(settings: Settings, event_type: str, data: object, name: str) -> tuple[str, str, str]:
    """A new event's id, its type and its JSON."""
    now = datetime.now(timezone.utc)
    # It starts with the time, so that an index grows at its end: that keeps it small and quick.
    event_id = f"evt_{int(now.timestamp() * 1000):012x}{secrets.token_hex(10)}"
    event = {"id": event_id, "type": event_type, "timestamp": now, "data": data}
    return event_id, event_type, encode_event(event, settings.max_event_bytes, name).decode()


def example_event(settings: Settings, event_type: str | None = None) -> bytes:
    """Shaped like a real one, with the catalogue's example for that type. Raises `ValueError`."""
    name = catalogue.PING
    if event_type and event_type != name:
        name = validation.clean_event_type(settings, event_type)
    known = (settings.event_types or {}).get(name.casefold())
    example = {} if known is None or known.example is None else known.example
    return _event(settings, name, example, "example")[2].encode()


def write(hub: Context, publication: Publication) -> list[str]:
    """Returns the events' ids, or the id of an earlier event that had the same idempotency key."""
    event_ids = [event[0] for event in publication.events]
    subscribers = hub.store.subscribers(publication.tenant) if event_ids else []
    audiences = {
        name: [one for one in subscribers if catalogue.matches(one.event_types, name)]
        for name in {event_type for _, event_type, _ in publication.events}
    }
    tenant, _, published, ordering_digest, key, span = publication
    created_at = hub.store.now() - timedelta(seconds=time.time() - published)
    events = [
        Event(event_id, tenant, event_type, created_at, body, ordering_digest, span)
        for event_id, event_type, body in publication.events
        if subscribers and (audiences[event_type] or hub.settings.history)
    ]
    if not events:
        return event_ids
    if earlier := hub.store.add_events(events, audiences, key):
        return [earlier]
    hub.wake_after_commit(
        {one.app_id for audience in audiences.values() for one in audience if one.is_running}
    )
    return event_ids


def as_appends(hub: Context, publication: Publication, ordering_key: object) -> Iterator[Append]:
    """For `capture_events`, which stores nothing: the call itself, and each endpoint's share."""
    key = publication.idempotency_digest
    bodies = [(event_type, body.encode()) for _, event_type, body in publication.events]
    yield Append(PUBLISHED + publication.tenant, [body for _, body in bodies], key)
    for one in hub.store.subscribers(publication.tenant):
        wanted = [body for name, body in bodies if catalogue.matches(one.event_types, name)]
        if one.enabled:
            yield Append.of(one.app_id, wanted, key, ordering_key)
