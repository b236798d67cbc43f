"""Versions of `buffer_event` that are part of a SQLAlchemy session's transaction."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from sqlalchemy.orm import Session, scoped_session

from ...base.encoding import AppId
from ...intake.intake import intake_for
from ...runtime.celery_apps import find_celery_app
from .commits import hold_append
from .sessions import as_async_session, sync_session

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
    """Send an event to the endpoint `app_id` if and when `session` commits.

    The event is serialised now, and a rollback discards it. Nothing is added if the endpoint has
    had the same `idempotency_key` in the last day. Events that share an `ordering_key` keep their
    order even when `concurrency` is above 1.

    Raises `UnknownApp` for a bad app id, `InvalidEvent` for an event that cannot be sent,
    `BufferFull` if the backlog has no room, and `BufferUnavailable` if Redis fails. If Redis fails
    just before the commit, the commit raises `BufferUnavailable` and is rolled back.
    """
    intake = intake_for(find_celery_app())
    append = intake.encode_one(app_id, event, idempotency_key, ordering_key)
    hold_append(sync_session(session), intake, append)


def buffer_events(
    session: Session | scoped_session[Session],
    app_id: AppId,
    events: Iterable[object],
    *,
    idempotency_key: AppId | None = None,
    ordering_key: AppId | None = None,
) -> None:
    """Send several events to the endpoint `app_id`, all or none, if and when `session` commits.

    `idempotency_key` and `ordering_key` each cover all the events together. Raises the same errors
    as `buffer_event`.
    """
    intake = intake_for(find_celery_app())
    append = intake.encode_many(app_id, events, idempotency_key, ordering_key)
    hold_append(sync_session(session), intake, append)


async def abuffer_event(
    session: "AnyAsyncSession",
    app_id: AppId,
    event: object,
    *,
    idempotency_key: AppId | None = None,
    ordering_key: AppId | None = None,
) -> None:
    """Send an event to the endpoint `app_id` if and when the `AsyncSession` commits.

    This is the async form of `buffer_event`, and raises the same errors. Neither the call nor the
    commit blocks the event loop.
    """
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
    """Send several events to the endpoint `app_id`, all or none, if the `AsyncSession` commits.

    This is the async form of `buffer_events`, and raises the same errors. Neither the call nor the
    commit blocks the event loop.
    """
    keys = {"idempotency_key": idempotency_key, "ordering_key": ordering_key}
    await as_async_session(session).run_sync(buffer_events, app_id, events, **keys)
