"""Sends events to a tenant's endpoints."""

import uuid
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timezone
from itertools import islice
from typing import Any

from asgiref.sync import sync_to_async

from ...base import entries, tracing
from ...base.encoding import MAX_EVENTS_IN_A_CALL, PUBLISHED, AppId, clean_key, encode_event
from ...buffer import Append
from ...config import catalogue
from ...errors import InvalidEvent
from ...intake.entry import Intake, intake_for
from ...runtime.celery_apps import find_celery_app
from . import outbox, validation
from .log_writing import LogWriter, Publication, subscribers_of
from .models import PublishKey
from .models.columns import digest
from .models.endpoint import primary


def publish(
    event_type: str,
    data: object,
    *,
    tenant: AppId,
    idempotency_key: AppId | None = None,
    ordering_key: AppId | None = None,
    using: str | None = None,
) -> str:
    """Send `{"id", "type", "timestamp", "data"}` to the tenant's matching endpoints.

    Returns the event's id; or, for an `idempotency_key` that the tenant has had in the last day,
    the earlier event's. Neither a dead endpoint nor Redis being down fails the call.
    """
    return _publish([(event_type, data)], tenant, idempotency_key, ordering_key, using)[0]


async def apublish(
    event_type: str,
    data: object,
    *,
    tenant: AppId,
    idempotency_key: AppId | None = None,
    ordering_key: AppId | None = None,
    using: str | None = None,
) -> str:
    """`publish`, without blocking the event loop."""
    run = sync_to_async(_publish)
    return (await run([(event_type, data)], tenant, idempotency_key, ordering_key, using))[0]


def publish_many(
    pairs: Iterable[tuple[str, object]],
    *,
    tenant: AppId,
    ordering_key: AppId | None = None,
    using: str | None = None,
) -> list[str]:
    """Publish each `(event_type, data)`, in order, all or none. Returns their ids."""
    if isinstance(pairs, str | Mapping) or not isinstance(pairs, Iterable):
        raise InvalidEvent("publish_many takes a list of (event_type, data) pairs.")
    return _publish(pairs, tenant, None, ordering_key, using)


def build_event(
    event_type: str, data: object, max_bytes: int, name: str = "event"
) -> tuple[str, str, str]:
    """A new event's id, its type and its JSON."""
    event_id = f"evt_{uuid.uuid4().hex}"
    event = {
        "id": event_id,
        "type": event_type,
        "timestamp": datetime.now(timezone.utc),
        "data": data,
    }
    return event_id, event_type, encode_event(event, max_bytes, name).decode()


def _events(pairs: Iterable[Any], max_bytes: int) -> Iterator[tuple[str, str, str]]:
    types: dict[str, str] = {}
    for position, pair in enumerate(islice(pairs, MAX_EVENTS_IN_A_CALL + 1)):
        if position == MAX_EVENTS_IN_A_CALL:
            raise InvalidEvent(f"One call takes at most {MAX_EVENTS_IN_A_CALL:,} events.")
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InvalidEvent(f"pairs[{position}] must be (event_type, data).")
        if not isinstance(pair[0], str) or pair[0] not in types:
            types[pair[0]] = validation.clean_argument(
                "event type", validation.clean_event_type, pair[0]
            )
        yield build_event(
            types[pair[0]], pair[1], max_bytes, f"events[{position}]" if position else "event"
        )


def _publish(
    pairs: Iterable[Any],
    tenant: object,
    idempotency_key: object,
    ordering_key: object,
    using: str | None,
) -> list[str]:
    intake, name = (
        intake_for(find_celery_app()),
        validation.clean_argument("tenant", validation.clean_tenant, tenant),
    )
    once, in_order = (
        clean_key("idempotency_key", idempotency_key),
        clean_key("ordering_key", ordering_key),
    )
    publication = Publication(
        name,
        list(_events(pairs, intake.runtime.settings.max_event_bytes)),
        datetime.now(timezone.utc).timestamp(),
        entries.key_digest(in_order) if in_order else "",
        once and digest(name, once),
        tracing.current_span() or "",
    )
    connection, event_ids = intake.transaction(using), [event[0] for event in publication.events]
    if not event_ids:
        return []
    if intake.is_live and (connection is None or connection.alias == primary()):
        earlier = intake.runtime.shared(LogWriter).write(publication)
        return [earlier] if earlier else event_ids
    if intake.is_live and publication.idempotency_digest:
        keys = PublishKey.objects.using(primary()).filter(pk=publication.idempotency_digest)
        if earlier_key := keys.first():
            return [earlier_key.event_id]
    if intake.is_live and outbox.is_available(connection.alias):
        intake.runtime.shared(outbox.Outbox).write_publication(connection, publication)
    else:
        _buffer_for_each_endpoint(intake, publication, ordering_key, using)
    return event_ids


def _buffer_for_each_endpoint(
    intake: Intake, publication: Publication, ordering_key: object, using: str | None
) -> None:
    """Past the log: under `capture_events`, or in a database that has none of our tables."""
    key, bodies = (
        publication.idempotency_digest,
        [(kind, body.encode()) for _, kind, body in publication.events],
    )
    if not intake.is_live:
        intake.submit(
            Append(PUBLISHED + publication.tenant, [body for _, body in bodies], key), using
        )
    for one in subscribers_of(publication.tenant):
        wanted = [
            body for kind, body in bodies if one.enabled and catalogue.matches(one.patterns, kind)
        ]
        intake.submit(Append.of(one.app_id, wanted, key, ordering_key), using)
