"""Builds published events, and writes them to the event log for the endpoints that want them."""

import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timezone
from functools import partial
from itertools import islice
from typing import Any

from ...base import entries, tracing
from ...base.encoding import (
    MAX_DEPTH,
    MAX_EVENTS_IN_A_CALL,
    PUBLISHED_PREFIX,
    clean_key,
    encode_event,
)
from ...base.language import tr
from ...base.published import with_tenant
from ...buffer import Append
from ...config import catalogue
from ...config.settings import Settings
from ...delivery.hub_protocol import StoredEndpoint
from ...errors import InvalidEvent
from ..context import HubContext
from ..endpoints import filters, validation
from ..endpoints.wanted_events import WantedEvents
from ..records import Event, NewDelivery, Publication, Subscriber, digest
from . import staleness, typed_events

#: Is called with the id of a typed event, and with its data as an instance of the event's class.
OnInstance = Callable[[str, object], None]


def compose(
    settings: Settings,
    items: object,
    tenant: object,
    idempotency_key: object,
    ordering_key: object,
    on_instance: OnInstance = lambda event_id, instance: None,
) -> Publication:
    """Validate the arguments of a publish call, and build its events without storing them.

    Each of the `items` is an `(event_type, data)` pair, or an instance of a Pydantic model or a
    dataclass that is registered as an event type. For each event whose type has such a class,
    `on_instance` is called with the event's id and the instance. Raise `InvalidEvent` for a bad
    argument.
    """
    is_one_event = isinstance(items, str | Mapping) or typed_events.is_instance(items)
    if is_one_event or not isinstance(items, Iterable):
        raise InvalidEvent("publish_many takes a list of (event_type, data) pairs or of instances.")
    tenant_name = validation.tenant_argument(tenant)
    clean_idempotency_key = clean_key("idempotency_key", idempotency_key)
    clean_ordering_key = clean_key("ordering_key", ordering_key)
    return Publication(
        tenant_name,
        list(_events(settings, items, on_instance)),
        time.time(),
        entries.key_digest(clean_ordering_key) if clean_ordering_key else "",
        clean_idempotency_key and digest(tenant_name, clean_idempotency_key),
        tracing.current_span() or "",
    )


def _events(
    settings: Settings, items: Iterable[Any], on_instance: OnInstance
) -> Iterator[tuple[str, str, str]]:
    """Validate each event that is being published, and yield its new id, its type and its JSON.

    Each of the `items` is an `(event_type, data)` pair, or an instance of an event type's class.
    """
    #: The event type for each name and each class that was seen so far.
    event_types: dict[str | type, str] = {}
    clean = partial(validation.clean_event_type, settings)
    for position, item in enumerate(islice(items, MAX_EVENTS_IN_A_CALL + 1)):
        if position == MAX_EVENTS_IN_A_CALL:
            raise InvalidEvent(f"One call takes at most {MAX_EVENTS_IN_A_CALL:,} events.")
        if isinstance(item, tuple | list) and len(item) == 2:
            key, data = item
            if not isinstance(key, str) or key not in event_types:
                event_types[key] = validation.clean_argument("event type", clean, key)
        elif typed_events.is_instance(item):
            key, data = type(item), item
            event_types[key] = event_types.get(key) or typed_events.type_of(settings, key)
        else:
            raise InvalidEvent(f"pairs[{position}] must be (event_type, data), or an instance.")
        name = f"events[{position}]" if position else "event"
        instance, data = typed_events.validated(settings, event_types[key], data, name)
        event = _event(settings, event_types[key], data, name)
        if instance is not None:
            on_instance(event[0], instance)
        yield event


def _event(settings: Settings, event_type: str, data: object, name: str) -> tuple[str, str, str]:
    """Build a new event, and return its id, type and JSON. Error messages call the event `name`."""
    now = datetime.now(timezone.utc)
    # The id starts with the time, so that its index grows at the end and stays small and quick.
    event_id = f"evt_{int(now.timestamp() * 1000):012x}{secrets.token_hex(10)}"
    event = {"id": event_id, "type": event_type, "timestamp": now, "data": data}
    body = encode_event(event, settings.max_event_bytes, name, MAX_DEPTH + 1)
    return event_id, event_type, body.decode()


def unstored_event(settings: Settings, event_type: str, data: object) -> str:
    """Return the JSON of a new event that is shaped like a published one, but is not stored."""
    return _event(settings, event_type, data, "example")[2]


def example_event(
    settings: Settings, endpoint: StoredEndpoint | None, event_type: str | None = None
) -> bytes:
    """Return the JSON of a test event, with the example data that the settings give for its type.

    The default type is the ping event. Raise `ValueError` for an invalid `event_type`, and for a
    typed event with no example, since an empty event would not match its schema.
    """
    name = catalogue.PING
    if event_type and event_type != name:
        name = validation.clean_event_type(settings, event_type)
    catalogue_entry = settings.catalogue.get(name.casefold())
    if catalogue_entry and catalogue_entry.lacks_example:
        raise ValueError(tr("has no example to send"))
    example = (
        {}
        if catalogue_entry is None or catalogue_entry.example is None
        else catalogue_entry.example
    )
    event = unstored_event(settings, name, example)
    return (
        with_tenant(event, endpoint.tenant) if endpoint and endpoint.all_tenants else event
    ).encode()


def write(hub: HubContext, publication: Publication) -> list[str]:
    """Store a publish call's events and their deliveries atomically, and return the events' ids.

    If an earlier call had the same idempotency key, store nothing, and return only the id of that
    call's first event.
    """
    earlier = write_all(hub, [publication], publication.idempotency_digest)
    return [earlier] if earlier else [event[0] for event in publication.events]


def write_all(
    hub: HubContext, publications: Iterable[Publication], idempotency_digest: str | None = None
) -> str | None:
    """Store the events of several publish calls and their deliveries, atomically and in order.

    `idempotency_digest` is the hash of one idempotency key for the whole write. If an earlier write
    used the same key, store nothing, and return the id of that write's first event. Otherwise
    return `None`. The idempotency keys inside the `publications` are ignored.
    """
    events, deliveries, running = list[Event](), dict[str, list[NewDelivery]](), set[str]()
    subscribers: dict[str, list[Subscriber]] = {}
    with hub.store.atomic():
        for publication in publications:
            tenant, fields, published_at, ordering_digest, _, span = publication
            if tenant not in subscribers:
                subscribers[tenant] = hub.store.subscribers(tenant)
            if not subscribers[tenant]:
                continue
            created_at = hub.time_of(published_at)
            audiences = _audiences(publication, subscribers[tenant])
            for (event_id, event_type, body), audience in zip(fields, audiences, strict=True):
                if audience or hub.settings.history:
                    event = Event(
                        event_id, tenant, event_type, created_at, body, ordering_digest, span
                    )
                    events.append(event)
                    deliveries[event_id] = [
                        _delivery(hub, event, endpoint) for endpoint in audience
                    ]
                    running.update(endpoint.app_id for endpoint in audience if endpoint.is_running)
        if events and (earlier := hub.store.add_events(events, deliveries, idempotency_digest)):
            return earlier
        if events:
            hub.wake_after_commit(running)
    return None


def _delivery(hub: HubContext, event: Event, endpoint: Subscriber) -> NewDelivery:
    series = staleness.series_of(hub.settings, endpoint.app_id, event)
    return NewDelivery(endpoint.app_id, "waiting" if endpoint.enabled else "not_sent", series)


def _audiences(
    publication: Publication, subscribers: Sequence[Subscriber]
) -> Iterator[list[Subscriber]]:
    """Yield, for each event, the endpoints whose event types, plan and filter match the event."""
    subscriptions = [
        (endpoint, WantedEvents(endpoint.event_types, endpoint.filter, endpoint.plan_types))
        for endpoint in subscribers
    ]
    for _, event_type, body in publication.events:
        event = filters.FilterMatcher(body, publication.tenant)
        yield [endpoint for endpoint, wanted in subscriptions if wanted.has(event_type, event)]


def as_appends(hub: HubContext, publication: Publication, ordering_key: object) -> Iterator[Append]:
    """Yield what the test helper `capture_events` records for a publish call, storing nothing.

    The first item has all of the call's events. Then each enabled endpoint has an item with the
    events that it would get.
    """
    tenant, key = publication.tenant, publication.idempotency_digest
    bodies = [body for _, _, body in publication.events]
    yield Append(PUBLISHED_PREFIX + tenant, list(map(str.encode, bodies)), key)
    subscribers = hub.store.subscribers(tenant)
    audiences = [
        {endpoint.id for endpoint in audience} for audience in _audiences(publication, subscribers)
    ]
    for endpoint in filter(lambda subscriber: subscriber.enabled, subscribers):
        wanted = [body for body, ids in zip(bodies, audiences, strict=True) if endpoint.id in ids]
        sent = [with_tenant(body, tenant) for body in wanted] if endpoint.all_tenants else wanted
        yield Append.from_call(endpoint.app_id, list(map(str.encode, sent)), key, ordering_key)
