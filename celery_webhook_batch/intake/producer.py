"""The calls that put events into the buffer."""

import asyncio
from collections.abc import Callable, Iterable

from ..base.encoding import AppId
from ..buffer import Append
from ..runtime.celery_apps import django_is_configured, find_celery_app
from .intake import Intake, intake_for


def buffer_event(
    app_id: AppId,
    event: object,
    *,
    idempotency_key: AppId | None = None,
    ordering_key: AppId | None = None,
    using: str | None = None,
) -> None:
    """Store one event for delivery to the app's endpoint.

    An `idempotency_key` that this app has seen in the last day stores nothing. With a `concurrency`
    above 1, only events that share an `ordering_key` keep their order. Inside a transaction of the
    Django database `using`, the event is serialised now and stored on commit.
    """
    intake = intake_for(find_celery_app())
    intake.submit(intake.encode_one(app_id, event, idempotency_key, ordering_key), using)


def buffer_events(
    app_id: AppId,
    events: Iterable[object],
    *,
    idempotency_key: AppId | None = None,
    ordering_key: AppId | None = None,
    using: str | None = None,
) -> None:
    """Store many events, in order, all or none. Each key covers them all."""
    intake = intake_for(find_celery_app())
    intake.submit(intake.encode_many(app_id, events, idempotency_key, ordering_key), using)


async def abuffer_event(
    app_id: AppId,
    event: object,
    *,
    idempotency_key: AppId | None = None,
    ordering_key: AppId | None = None,
    using: str | None = None,
) -> None:
    """`buffer_event`, without blocking the event loop."""
    await _off_the_loop(
        lambda intake: intake.encode_one(app_id, event, idempotency_key, ordering_key), using
    )


async def abuffer_events(
    app_id: AppId,
    events: Iterable[object],
    *,
    idempotency_key: AppId | None = None,
    ordering_key: AppId | None = None,
    using: str | None = None,
) -> None:
    """`buffer_events`, without blocking the event loop."""
    await _off_the_loop(
        lambda intake: intake.encode_many(app_id, events, idempotency_key, ordering_key), using
    )


async def _off_the_loop(prepare: Callable[[Intake], Append], using: str | None) -> None:
    celery_app = find_celery_app()  # Here, since Celery's current app belongs to a thread.

    def submit() -> None:
        intake = intake_for(celery_app)
        intake.submit(prepare(intake), using)

    if django_is_configured():
        from asgiref.sync import sync_to_async

        # On the thread where the ORM runs, to see a transaction that is open there.
        await sync_to_async(submit)()
    else:
        await asyncio.to_thread(submit)
