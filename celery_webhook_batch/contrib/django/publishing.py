"""Sends events to a tenant's endpoints."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from typing import Any, cast, overload

from asgiref.sync import sync_to_async
from django.db import DEFAULT_DB_ALIAS, connections, transaction

from ...base.encoding import AppId
from ...errors import ConfigurationError, InvalidEvent
from ...hub.core import DatabaseHub
from ...hub.events import publishing
from ...intake.intake import intake_for
from ...intake.subscriptions import Subscription, ToEvent, subscribe
from ...runtime.celery_apps import find_celery_app
from . import outbox
from .databases import primary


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
    return _publish(pairs, tenant, None, ordering_key, using)


async def apublish_many(
    pairs: Iterable[tuple[str, object]],
    *,
    tenant: AppId,
    ordering_key: AppId | None = None,
    using: str | None = None,
) -> list[str]:
    """Do what `publish_many` does, without blocking the event loop."""
    return await sync_to_async(_publish)(pairs, tenant, None, ordering_key, using)


@overload
def publish_on(signal: Any, to_event: ToEvent, *, sender: object = None) -> Subscription: ...
@overload
def publish_on(signal: Any, *, sender: object = None) -> Callable[[ToEvent], Subscription]: ...
def publish_on(signal: Any, to_event: ToEvent | None = None, *, sender: object = None) -> Any:
    """Like `connect`, for a function that returns `(tenant, event_type, data)` or `None`.

    The event is part of the transaction that sent the signal. Loading a fixture publishes nothing.
    """
    return subscribe(_publish_result, signal, to_event, sender)


def _publish_result(to_event: Callable[[], Any], keywords: Mapping[str, Any]) -> None:
    if keywords.get("raw") or (result := to_event()) is None:
        return
    if not isinstance(result, tuple | list) or len(result) != 3:
        raise InvalidEvent(
            "The function given to publish_on must return (tenant, event_type, data) or None."
        )
    publish(result[1], result[2], tenant=result[0], using=keywords.get("using"))


def _publish(
    pairs: object, tenant: object, idempotency_key: object, ordering_key: object, using: str | None
) -> list[str]:
    intake = intake_for(find_celery_app())
    hub = cast(DatabaseHub, intake.runtime.hub)
    publication = publishing.compose(hub.settings, pairs, tenant, idempotency_key, ordering_key)
    connection, event_ids = intake.transaction(using), [event[0] for event in publication.events]
    if not event_ids:
        return []
    if not intake.is_live:
        for append in publishing.as_appends(hub, publication, ordering_key):
            intake.submit(append, using)
        return event_ids
    alias, its_outbox = using or DEFAULT_DB_ALIAS, cast(outbox.DjangoOutbox, hub.outbox)
    if alias == primary() or not (connection or its_outbox.must_take_publications(alias)):
        return publishing.write(hub, publication)
    if not outbox.is_available(alias):
        raise ConfigurationError(
            f"Nothing was published: {outbox.missing_from(alias)}. {outbox.HOW_TO_ADD}"
        )
    if earlier_id := its_outbox.id_for_key(alias, publication.idempotency_digest):
        return [earlier_id]
    with nullcontext() if connection else transaction.atomic(alias):
        its_outbox.write_publication(connections[alias], publication)
    return event_ids
