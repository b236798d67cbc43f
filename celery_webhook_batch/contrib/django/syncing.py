"""Brings Redis in line with an endpoint that was changed or deleted.

The need is a row of the same transaction, so a crash or an outage only delays it.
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
#: A longer history is left to recovery.
_PURGE_IN_A_REQUEST = 1000


def request_sync(app_id: str, using: str) -> None:
    pending = PendingSync.objects.using(using).create(app_id=app_id)
    transaction.on_commit(partial(_try, pending, using), using)


def on_delete(instance: WebhookEndpoint, using: str, **_: Any) -> None:
    request_sync(instance.app_id, using)
    PendingSync.objects.using(using).create(
        app_id=instance.app_id, due_at=timezone.now() + _STRAGGLERS
    )


def sync_pending(app: Celery) -> None:
    using = router.db_for_write(WebhookEndpoint)
    for pending in PendingSync.objects.using(using).filter(due_at__lte=timezone.now())[:500]:
        _sync(pending, using, app)


def _try(pending: PendingSync, using: str) -> None:
    try:
        history = SentBatch.objects.filter(app_id=pending.app_id)
        gone = not WebhookEndpoint.objects.using(using).filter(app_id=pending.app_id).exists()
        if not (gone and history[_PURGE_IN_A_REQUEST:].exists()):
            _sync(pending, using, None)
    except Exception as error:
        logger.warning("Recovery will apply the change to app %r. %s", pending.app_id, error)


def _sync(pending: PendingSync, using: str, app: Celery | None) -> None:
    app_id = pending.app_id
    endpoint = WebhookEndpoint.objects.using(using).filter(app_id=app_id).first()
    if endpoint is None:
        operations.purge(app_id, app=app)
    elif endpoint.enabled or endpoint.disabled_reason:
        operations.revive(app_id, app=app)
    else:
        with suppress(WrongState):
            operations.pause(app_id, app=app)
    pending.delete()
