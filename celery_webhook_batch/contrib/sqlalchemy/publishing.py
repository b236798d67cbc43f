"""Publishes events to a tenant's endpoints, as part of a SQLAlchemy session's transaction."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, overload

from sqlalchemy.orm import Session, scoped_session

from ...base.encoding import AppId
from ...hub.core import current_hub
from ...hub.events import publishing, watched_publishing
from ...hub.events.typed_events import NO_DATA, PairOrInstance, TypedEvent, as_item
from ...hub.events.watching import Change
from ...intake.intake import intake_for
from .commits import hold_append
from .sessions import as_async_session, sync_session
from .wiring import connector_of

if TYPE_CHECKING:
    from .sessions import AnyAsyncSession


@overload
def publish(
    session: Session | scoped_session[Session],
    event_type: str,
    data: object,
    *,
    tenant: AppId,
    idempotency_key: AppId | None = None,
    ordering_key: AppId | None = None,
) -> str: ...
@overload
def publish(
    session: Session | scoped_session[Session],
    event: TypedEvent,
    /,
    *,
    tenant: AppId,
    idempotency_key: AppId | None = None,
    ordering_key: AppId | None = None,
) -> str: ...
def publish(
    session: Session | scoped_session[Session],
    event_type: str | TypedEvent,
    data: object = NO_DATA,
    *,
    tenant: AppId,
    idempotency_key: AppId | None = None,
    ordering_key: AppId | None = None,
) -> str:
    """Send an event to each of the tenant's matching endpoints if and when `session` commits.

    Pass the event's type and its data, or only an instance of a class in the catalogue.

    Endpoints receive `{"id", "type", "timestamp", "data"}`. Events that share an `ordering_key`
    keep their order even at an endpoint whose `concurrency` is above 1.

    Returns the event's id. If the tenant has used the same `idempotency_key` in the last day,
    nothing is sent and the earlier event's id is returned.

    Raises `InvalidEvent` for a bad event type, tenant, key or data, and `ConfigurationError` if the
    session's database is not the one that workers read, or lacks the webhook tables. The call does
    not fail when an endpoint or Redis is down.
    """
    return _publish(
        sync_session(session), [as_item(event_type, data)], tenant, idempotency_key, ordering_key
    )[0]


def publish_many(
    session: Session | scoped_session[Session],
    pairs: Iterable[PairOrInstance],
    *,
    tenant: AppId,
    ordering_key: AppId | None = None,
) -> list[str]:
    """Publish several events in order. All are sent if `session` commits, and otherwise none.

    Each item of `pairs` is an `(event_type, data)` pair, or an instance of an event class in the
    catalogue.

    Returns the events' ids in the same order. Raises the same errors as `publish`.
    """
    return _publish(sync_session(session), pairs, tenant, None, ordering_key)


@overload
async def apublish(
    session: "AnyAsyncSession",
    event_type: str,
    data: object,
    *,
    tenant: AppId,
    idempotency_key: AppId | None = None,
    ordering_key: AppId | None = None,
) -> str: ...
@overload
async def apublish(
    session: "AnyAsyncSession",
    event: TypedEvent,
    /,
    *,
    tenant: AppId,
    idempotency_key: AppId | None = None,
    ordering_key: AppId | None = None,
) -> str: ...
async def apublish(
    session: "AnyAsyncSession",
    event_type: str | TypedEvent,
    data: object = NO_DATA,
    *,
    tenant: AppId,
    idempotency_key: AppId | None = None,
    ordering_key: AppId | None = None,
) -> str:
    """Send an event to each of the tenant's matching endpoints if the `AsyncSession` commits.

    This is the async form of `publish`: it returns the event's id and raises the same errors.
    Neither the call nor the commit blocks the event loop.
    """
    run = as_async_session(session).run_sync
    return str(
        (await run(_publish, [as_item(event_type, data)], tenant, idempotency_key, ordering_key))[0]
    )


async def apublish_many(
    session: "AnyAsyncSession",
    pairs: Iterable[PairOrInstance],
    *,
    tenant: AppId,
    ordering_key: AppId | None = None,
) -> list[str]:
    """Publish several events in order. All are sent if the `AsyncSession` commits, or else none.

    This is the async form of `publish_many`: it returns the events' ids and raises the same errors.
    Neither the call nor the commit blocks the event loop.
    """
    return list(
        await as_async_session(session).run_sync(_publish, pairs, tenant, None, ordering_key)
    )


def publish_changes(session: Session, changes: Sequence[Change]) -> None:
    """Publish an event for each change to a watched model, in the session's transaction.

    The events keep the order of `changes`.
    """
    if not changes:
        return
    hub = current_hub()
    if intake_for(hub.runtime.celery_app).is_live:
        with connector_of(hub).joining(session):
            watched_publishing.write(hub, changes)
    else:
        for tenant, event_type, data, ordering_key in changes:
            _publish(session, [(event_type, data)], tenant, None, ordering_key)


def _publish(
    session: Session, pairs: object, tenant: object, idempotency_key: object, ordering_key: object
) -> list[str]:
    """Write the events to the event log in the session's transaction, and return their ids.

    Under `capture_events`, the events are captured instead of being stored.
    """
    hub = current_hub()
    intake = intake_for(hub.runtime.celery_app)
    publication = publishing.compose(
        hub.settings, pairs, tenant, idempotency_key, ordering_key, intake.note_instance
    )
    if not publication.events:
        return []
    if intake.is_live:
        with connector_of(hub).joining(session):
            return publishing.write(hub, publication)
    with connector_of(hub).joining_under_capture(session):
        for append in publishing.as_appends(hub, publication, ordering_key):
            intake.look_up(append.app_id)
            hold_append(session, intake, append)
    return [event[0] for event in publication.events]
