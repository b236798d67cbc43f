"""`buffer_event` as a part of a session's transaction."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from sqlalchemy.orm import Session, scoped_session

from ...base.encoding import AppId
from ...intake.intake import intake_for
from ...runtime.celery_apps import find_celery_app
from .sessions import as_async_session, hold_append, sync_session

if TYPE_CHECKING:
    from .sessions import AnyAsyncSession


def buffer_event(
    session: Session | scoped_session[Session],
    app_id: AppId,
    event: object,
    *,
    idempotency_key: AppId | None = None,
    ordering_key: AppId | None = None,
) -> None:
    """Serialise an event now, and send it if and when `session` commits."""
    intake = intake_for(find_celery_app())
    hold_append(
        sync_session(session),
        intake,
        intake.encode_one(app_id, event, idempotency_key, ordering_key),
    )


def buffer_events(
    session: Session | scoped_session[Session],
    app_id: AppId,
    events: Iterable[object],
    *,
    idempotency_key: AppId | None = None,
    ordering_key: AppId | None = None,
) -> None:
    """The same for many events."""
    intake = intake_for(find_celery_app())
    hold_append(
        sync_session(session),
        intake,
        intake.encode_many(app_id, events, idempotency_key, ordering_key),
    )


async def abuffer_event(
    session: "AnyAsyncSession",
    app_id: AppId,
    event: object,
    *,
    idempotency_key: AppId | None = None,
    ordering_key: AppId | None = None,
) -> None:
    """`buffer_event` for an `AsyncSession`. Neither it nor the commit blocks the event loop."""
    keys = {"idempotency_key": idempotency_key, "ordering_key": ordering_key}
    await as_async_session(session).run_sync(buffer_event, app_id, event, **keys)


async def abuffer_events(
    session: "AnyAsyncSession",
    app_id: AppId,
    events: Iterable[object],
    *,
    idempotency_key: AppId | None = None,
    ordering_key: AppId | None = None,
) -> None:
    """The same for many events."""
    keys = {"idempotency_key": idempotency_key, "ordering_key": ordering_key}
    await as_async_session(session).run_sync(buffer_events, app_id, events, **keys)
