"""Publishes events to a tenant's endpoints, as part of the current Django transaction."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from typing import Any, cast, overload

from asgiref.sync import sync_to_async
from django.db import DEFAULT_DB_ALIAS, connections, transaction

from ...base.encoding import AppId
from ...errors import ConfigurationError, InvalidEvent
from ...hub.core import DatabaseHub
from ...hub.events import publishing
from ...hub.events.typed_events import NO_DATA, PairOrInstance, TypedEvent, as_item, is_instance
from ...intake.intake import intake_for
from ...intake.subscriptions import Subscription, ToEvent, subscribe
from ...runtime.celery_apps import find_celery_app
from . import outbox
from .databases import primary_alias


@overload
def publish(
    event_type: str,
    data: object,
    *,
    tenant: AppId,
    idempotency_key: AppId | None = None,
    ordering_key: AppId | None = None,
    using: str | None = None,
) -> str: ...
@overload
def publish(
    event: TypedEvent,
    /,
    *,
    tenant: AppId,
    idempotency_key: AppId | None = None,
    ordering_key: AppId | None = None,
    using: str | None = None,
) -> str: ...
def publish(
    event_type: str | TypedEvent,
    data: object = NO_DATA,
    *,
    tenant: AppId,
    idempotency_key: AppId | None = None,
    ordering_key: AppId | None = None,
    using: str | None = None,
) -> str:
    """Send an event to each of the tenant's matching endpoints, and return the event's id.

    Pass the event's type and its data, or only an instance of a class in the catalogue.

    Endpoints receive `{"id", "type", "timestamp", "data"}`. If the database `using` (by default the
    default one) has an open transaction, the event is sent only when that commits.

    If the tenant has used the same `idempotency_key` in the last day, nothing is sent and the
    earlier event's id is returned. Events that share an `ordering_key` keep their order even at an
    endpoint whose `concurrency` is above 1.

    Raises `InvalidEvent` for a bad event type, tenant, key or data, and `ConfigurationError` if the
    settings or a router keep the event from being stored where workers read it. The call does not
    fail when an endpoint or Redis is down.
    """
    return _publish([as_item(event_type, data)], tenant, idempotency_key, ordering_key, using)[0]


@overload
async def apublish(
    event_type: str,
    data: object,
    *,
    tenant: AppId,
    idempotency_key: AppId | None = None,
    ordering_key: AppId | None = None,
    using: str | None = None,
) -> str: ...
@overload
async def apublish(
    event: TypedEvent,
    /,
    *,
    tenant: AppId,
    idempotency_key: AppId | None = None,
    ordering_key: AppId | None = None,
    using: str | None = None,
) -> str: ...
async def apublish(
    event_type: str | TypedEvent,
    data: object = NO_DATA,
    *,
    tenant: AppId,
    idempotency_key: AppId | None = None,
    ordering_key: AppId | None = None,
    using: str | None = None,
) -> str:
    """Send an event to each of the tenant's matching endpoints, and return the event's id.

    This runs `publish` on a thread, so as not to block the event loop, and raises the same errors.
    """
    run = sync_to_async(_publish)
    return (await run([as_item(event_type, data)], tenant, idempotency_key, ordering_key, using))[0]


def publish_many(
    pairs: Iterable[PairOrInstance],
    *,
    tenant: AppId,
    ordering_key: AppId | None = None,
    using: str | None = None,
) -> list[str]:
    """Publish several events in order, so that either all or none are stored.

    Each item of `pairs` is an `(event_type, data)` pair, or an instance of an event class in the
    catalogue.

    Returns the events' ids in the same order. Transactions and errors work as for `publish`.
    """
    return _publish(pairs, tenant, None, ordering_key, using)


async def apublish_many(
    pairs: Iterable[PairOrInstance],
    *,
    tenant: AppId,
    ordering_key: AppId | None = None,
    using: str | None = None,
) -> list[str]:
    """Publish several events in order, all or none, and return their ids.

    This runs `publish_many` with the same arguments on a thread, so as not to block the event loop.
    """
    return await sync_to_async(_publish)(pairs, tenant, None, ordering_key, using)


@overload
def publish_on(signal: Any, to_event: ToEvent, *, sender: object = None) -> Subscription: ...
@overload
def publish_on(signal: Any, *, sender: object = None) -> Callable[[ToEvent], Subscription]: ...
def publish_on(signal: Any, to_event: ToEvent | None = None, *, sender: object = None) -> Any:
    """Publish an event whenever `signal` is sent, or only when `sender` sends it.

    `to_event` takes the arguments of a signal receiver. It returns `(tenant, event_type, data)`,
    `(tenant, instance)` for a typed event, or `None` to publish nothing. Without `to_event`, this
    function is a decorator. The event is part of the transaction that sent the signal, and loading
    a fixture publishes nothing.

    Returns a subscription that has `disconnect()`. Raises `ConfigurationError` if `signal` is not a
    signal or `to_event` is async.
    """
    return subscribe(_publish_result, signal, to_event, sender)


def _publish_result(to_event: Callable[[], Any], keywords: Mapping[str, Any]) -> None:
    """Handle a Django signal for `publish_on`, by publishing the event that `to_event` returns.

    `keywords` holds the signal's arguments. Nothing is published if `to_event` returns `None`, or
    if the signal came from loading a fixture.
    """
    if keywords.get("raw") or (result := to_event()) is None:
        return
    match result:
        case [tenant, event_type, data]:
            publish(event_type, data, tenant=tenant, using=keywords.get("using"))
        case [tenant, instance] if is_instance(instance):
            publish(instance, tenant=tenant, using=keywords.get("using"))
        case _:
            raise InvalidEvent(
                "The function given to publish_on must return (tenant, event_type, data), "
                "(tenant, instance) or None."
            )


def _publish(
    pairs: object, tenant: object, idempotency_key: object, ordering_key: object, using: str | None
) -> list[str]:
    """Store the events and return their ids.

    The events normally go straight to the event log. If `using` names a different database from the
    event log's, they go to its outbox when it has an open transaction, or when
    `must_take_publications` requires that. Inside the test helper `capture_events`, the events are
    captured and not stored.
    """
    intake = intake_for(find_celery_app())
    hub = cast(DatabaseHub, intake.runtime.hub)
    publication = publishing.compose(
        hub.settings, pairs, tenant, idempotency_key, ordering_key, intake.note_instance
    )
    connection, event_ids = intake.transaction(using), [event[0] for event in publication.events]
    if not event_ids:
        return []
    if not intake.is_live:
        for append in publishing.as_appends(hub, publication, ordering_key):
            intake.submit(append, using)
        return event_ids
    alias, django_outbox = using or DEFAULT_DB_ALIAS, cast(outbox.DjangoOutbox, hub.outbox)
    if alias == primary_alias() or not (connection or django_outbox.must_take_publications(alias)):
        return publishing.write(hub, publication)
    if not outbox.is_available(alias):
        raise ConfigurationError(
            f"Nothing was published: {outbox.missing_from(alias)}. {outbox.HOW_TO_ADD}"
        )
    if earlier_id := django_outbox.id_for_key(alias, publication.idempotency_digest):
        return [earlier_id]
    with nullcontext() if connection else transaction.atomic(alias):
        django_outbox.write_publication(connections[alias], publication)
    return event_ids
