"""Brings Redis in line with an endpoint that was changed or deleted.

A row of the same transaction records that this is due, so a crash or an outage only delays it.
"""

import logging
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any

from celery import Celery
from django.db import router, transaction
from django.utils import timezone

from ... import operations
from ...errors import WrongState
from .models import PendingSync, SentBatch, WebhookEndpoint

logger = logging.getLogger(__name__)

#: A transaction that found an endpoint just before its deletion may append this much later.
_STRAGGLERS = timedelta(minutes=10)
#: The most batches of history that a request deletes itself. More are left to recovery.
_PURGE_IN_A_REQUEST = 1000


def on_change(instance: WebhookEndpoint, using: str, **_: Any) -> None:
    pending = PendingSync.objects.using(using).create(app_id=instance.app_id)
    transaction.on_commit(partial(_sync_after_commit, pending, using), using)


def on_delete(instance: WebhookEndpoint, using: str, **_: Any) -> None:
    on_change(instance, using)
    PendingSync.objects.using(using).create(
        app_id=instance.app_id, due_at=timezone.now() + _STRAGGLERS
    )


def sync_pending(celery_app: Celery) -> None:
    using = router.db_for_write(WebhookEndpoint)
    for pending in PendingSync.objects.using(using).filter(due_at__lte=timezone.now())[:500]:
        _sync(pending, _endpoint(pending, using), celery_app)


def _endpoint(pending: PendingSync, using: str) -> WebhookEndpoint | None:
    return WebhookEndpoint.objects.using(using).filter(app_id=pending.app_id).first()


def _sync_after_commit(pending: PendingSync, using: str) -> None:
    try:
        endpoint = _endpoint(pending, using)
        history = SentBatch.objects.filter(app_id=pending.app_id)
        if endpoint or not history[_PURGE_IN_A_REQUEST:].exists():
            _sync(pending, endpoint, None)
    except Exception as error:
        logger.warning("Recovery will apply the change to app %r. %s", pending.app_id, error)


def _sync(
    pending: PendingSync, endpoint: WebhookEndpoint | None, celery_app: Celery | None
) -> None:
    if endpoint is None:
        operations.purge(pending.app_id, app=celery_app)
    elif endpoint.enabled or endpoint.disabled_reason:  # A full backlog must still drain.
        operations.resume_or_retry(pending.app_id, app=celery_app)
    else:
        with suppress(WrongState):
            operations.pause(pending.app_id, app=celery_app)
    pending.delete()
