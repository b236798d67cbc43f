"""Tells the user's code about attempts, and runs it outside a task as a task would."""

import sys
from collections.abc import Callable
from typing import TypeVar

from celery import Celery

from .. import signals
from ..base.outcome import Outcome
from ..buffer import Batch, Settlement
from .celery_apps import django_is_configured

T = TypeVar("T")


class SignalObserver:
    def attempted(self, batch: Batch, outcome: Outcome, settlement: Settlement) -> None:
        signal = signals.batch_delivered if outcome.delivered else signals.batch_failed
        if signal.receivers:
            signal.send(
                sender=batch.app_id,
                app_id=batch.app_id,
                webhook_id=batch.webhook_id,
                body=batch.body,
                attempt=batch.attempt,
                status=outcome.status,
                error=outcome.error,
                duration=outcome.duration,
                response=outcome.response,
                events=batch.size,
                settled=settlement.owned,
                purged=settlement.result == "purged",
            )

    def paused(self, app_id: str, reason: str) -> None:
        signals.app_paused.send(sender=app_id, app_id=app_id, reason=reason)


def as_task(celery_app: Celery, function: Callable[[], T]) -> T:
    """Call through the app's task class, which is where Flask pushes its app context."""
    body = {"name": "celery_webhook_batch.delivery.background", "run": staticmethod(function)}
    task = type("Background", (celery_app.Task,), body)
    task.bind(celery_app)  # type: ignore[attr-defined]
    result: T = task()()
    return result


def on_background_thread(celery_app: Celery, function: Callable[[], None]) -> None:
    celery_app.set_current()
    try:
        as_task(celery_app, function)
    finally:
        # Celery closes a task's database connections, but knows nothing of this thread.
        if django_is_configured():
            sys.modules["django.db"].connections.close_all()
