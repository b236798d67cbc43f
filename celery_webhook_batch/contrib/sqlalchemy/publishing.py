"""Sends events to a tenant's endpoints, as a part of a session's transaction."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from sqlalchemy.orm import Session, scoped_session

from ...base.encoding import AppId
from ...hub.core import current_hub
from ...hub.events import publishing
from ...intake.intake import intake_for
from .sessions import as_async_session, hold_append, sync_session
from .wiring import connector_of

if TYPE_CHECKING:
    from .sessions import AnyAsyncSession


def publish(
    session: Session | scoped_session[Session],
    event_type: str,
    data: object,
    *,
    tenant: AppId,
    idempotency_key: AppId | None = None,
    ordering_key: AppId | None = None,
) -> str:
    """Send `{"id", "type", "timestamp", "data"}` to the tenant's endpoints, if `session` commits.

    Returns the event's id; or, for an `idempotency_key` that the tenant has had in the last day,
    the earlier event's. Neither a dead endpoint nor Redis being down fails the call.
    """
    return _publish(
        sync_session(session), [(event_type, data)], tenant, idempotency_key, ordering_key
    )[0]


def publish_many(
    session: Session | scoped_session[Session],
    pairs: Iterable[tuple[str, object]],
    *,
    tenant: AppId,
    ordering_key: AppId | None = None,
) -> list[str]:
    """Publish each `(event_type, data)`, in order, all or none. Returns their ids."""
    return _publish(sync_session(session), pairs, tenant, None, ordering_key)


async def apublish(
    session: "AnyAsyncSession",
    event_type: str,
    data: object,
    *,
    tenant: AppId,
    idempotency_key: AppId | None = None,
    ordering_key: AppId | None = None,
) -> str:
    """`publish` for an `AsyncSession`. Neither it nor the commit blocks the event loop."""
    run = as_async_session(session).run_sync
    return str(
        (await run(_publish, [(event_type, data)], tenant, idempotency_key, ordering_key))[0]
    )


async def apublish_many(
    session: "AnyAsyncSession",
    pairs: Iterable[tuple[str, object]],
    *,
    tenant: AppId,
    ordering_key: AppId | None = None,
) -> list[str]:
    """The same for many events."""
    return list(
        await as_async_session(session).run_sync(_publish, pairs, tenant, None, ordering_key)
    )


def _publish(
    session: Session, pairs: object, tenant: object, idempotency_key: object, ordering_key: object
) -> list[str]:
    hub = current_hub()
    publication = publishing.compose(hub.settings, pairs, tenant, idempotency_key, ordering_key)
    if not publication.events:
        return []
    intake = intake_for(hub.runtime.celery_app)
    if intake.is_live:
        with connector_of(hub).joining(session):
            return publishing.write(hub, publication)
    with connector_of(hub).joining_in_a_test(session):
        for append in publishing.as_appends(hub, publication, ordering_key):
            intake.look_up(append.app_id)
            hold_append(session, intake, append)
    return [event[0] for event in publication.events]
