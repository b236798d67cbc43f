"""Brings Redis in line with an endpoint that was changed or deleted.

A row of the same transaction records that this is due, so a crash or an outage only delays it.
"""

import logging
from datetime import timedelta
from functools import partial
from typing import Any

from django.db import transaction
from django.db.models import Exists, F, OuterRef
from django.utils import timezone

from ... import operations
from ...buffer import Wakeup
from ...buffer.actions import act
from ...runtime.celery_apps import find_celery_app
from ...runtime.core import Runtime, runtime_for
from .event_log import has_deliveries
from .models import Delivery, PendingSync, Recovery, SentBatch, WebhookEndpoint
from .models.endpoint import endpoints, primary

logger = logging.getLogger(__name__)

#: A transaction that found an endpoint just before its deletion may append this much later.
_STRAGGLERS = timedelta(minutes=10)
#: The most batches or events that a request deletes itself. More are left to recovery.
_PURGE_IN_A_REQUEST = 1000
_POKES_AT_ONCE = 500


def on_change(
    instance: WebhookEndpoint, using: str, ends_any_pause: bool = False, **_: Any
) -> None:
    pending = PendingSync.objects.using(using).create(
        app_id=instance.app_id, ends_any_pause=ends_any_pause
    )
    transaction.on_commit(partial(_sync_after_commit, pending, using), using)


def on_delete(instance: WebhookEndpoint, using: str, **_: Any) -> None:
    on_change(instance, using)
    PendingSync.objects.using(using).create(
        app_id=instance.app_id, due_at=timezone.now() + _STRAGGLERS
    )


def sync_pending(runtime: Runtime) -> None:
    for pending in PendingSync.objects.using(primary()).filter(due_at__lte=timezone.now())[:500]:
        _sync(runtime, pending, _endpoint(pending, primary()))


def wake_the_waiting(runtime: Runtime) -> None:
    """Make good a wake-up that was lost, or the loss of everything in Redis."""
    is_recovering = Exists(
        Recovery.objects.filter(endpoint=OuterRef("app_id"), position__lt=F("last"))
    )
    running = endpoints().filter(enabled=True, paused_by=None)
    found = running.filter(has_deliveries(Delivery.State.WAITING) | is_recovering)
    app_ids = list(found.values_list("app_id", flat=True))
    for start in range(0, len(app_ids), _POKES_AT_ONCE):
        runtime.wake(runtime.window.poke(app_ids[start : start + _POKES_AT_ONCE], is_running=True))


def _endpoint(pending: PendingSync, using: str) -> WebhookEndpoint | None:
    return WebhookEndpoint.objects.using(using).filter(app_id=pending.app_id).first()


def _sync_after_commit(pending: PendingSync, using: str) -> None:
    try:
        endpoint = _endpoint(pending, using)
        stored = (
            SentBatch.objects.filter(app_id=pending.app_id),
            Delivery.objects.filter(endpoint__app_id=pending.app_id),
        )
        if endpoint or not any(rows[_PURGE_IN_A_REQUEST:].exists() for rows in stored):
            _sync(runtime_for(find_celery_app()), pending, endpoint)
    except Exception as error:
        logger.warning("Recovery will apply the change to app %r. %s", pending.app_id, error)


def _sync(runtime: Runtime, pending: PendingSync, endpoint: WebhookEndpoint | None) -> None:
    app_id = pending.app_id
    if endpoint is None:
        operations.purge(app_id, app=runtime.celery_app)
    elif endpoint.hold:
        act(runtime.store, "pause", app_id, reason=endpoint.hold, mirrored=True)
    else:
        action = "retry_corrected" if pending.ends_any_pause is False else "resume_or_retry"
        _, ticket = act(runtime.store, action, app_id)
        runtime.wake(
            [*([Wakeup(app_id, ticket)] if ticket else []), *runtime.window.poke([app_id])]
        )
    pending.delete()
