"""The public functions that put events into the Redis buffer: `buffer_event` and its variants."""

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
    """Store one event for delivery to the endpoint with this app id.

    Nothing is stored if the same `idempotency_key` was used for this endpoint in the last day. If
    the endpoint's `concurrency` is above 1, only events that share an `ordering_key` keep their
    order. If the Django database `using` is in a transaction, the event is serialised now and
    stored on commit.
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
    """Store many events for one endpoint, in order, and either all of them or none.

    The arguments work as in `buffer_event`. The idempotency key and the ordering key each apply to
    all the events together.
    """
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
    """Store one event as `buffer_event` does, without blocking the event loop."""
    await _submit_in_thread(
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
    """Store many events as `buffer_events` does, without blocking the event loop."""
    await _submit_in_thread(
        lambda intake: intake.encode_many(app_id, events, idempotency_key, ordering_key), using
    )


async def _submit_in_thread(encode: Callable[[Intake], Append], using: str | None) -> None:
    # Look the Celery app up before changing threads, since Celery's current app is thread-local.
    celery_app = find_celery_app()

    def submit() -> None:
        intake = intake_for(celery_app)
        intake.submit(encode(intake), using)

    if django_is_configured():
        from asgiref.sync import sync_to_async

        # Use the thread where the ORM runs, to see a transaction that is open there.
        await sync_to_async(submit)()
    else:
        await asyncio.to_thread(submit)
