"""Records each attempt in the history."""

import logging
import re
import time
from typing import Any

from django.db import Error, connections, router, transaction
from django.utils import timezone

from ... import signals
from ...base.cooldown import Cooldown
from ...base.outcome import Outcome
from ...base.text import printable
from ...runtime.celery_apps import find_celery_app
from ...runtime.core import Runtime, runtime_for
from .models import BatchAttempt, Delivery, SentBatch, SentEvent
from .models.columns import to_column

logger = logging.getLogger(__name__)

_PUBLISHED = re.compile(r'\{"id":"(evt_[0-9a-f]{32})","type":')


class _Recorder:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._cooldown = Cooldown()

    def record(self, attempt: dict[str, Any]) -> None:
        start, using = time.monotonic(), router.db_for_write(SentBatch)
        if not self._runtime.settings.history or self._cooldown.is_active or attempt["purged"]:
            return
        try:
            with transaction.atomic(using):
                _write(using, attempt)
        except Error as error:
            self._cooldown.note_failure(start)
            reason = str(error).partition("\n")[0]  # Later lines may quote the row.
            logger.warning(
                "Batch %s is missing from the history: %s", attempt["webhook_id"], reason
            )
            if not connections[using].in_atomic_block:
                connections[using].close_if_unusable_or_obsolete()


def record(**attempt: Any) -> None:
    """The receiver of `batch_delivered` and `batch_failed`."""
    runtime_for(find_celery_app()).shared(_Recorder).record(attempt)


def _write(using: str, attempt: dict[str, Any]) -> None:
    now, status, error = timezone.now(), attempt["status"], printable(attempt["error"] or "")
    outcome = Outcome(status, error)
    delivered, body = attempt["signal"] is signals.batch_delivered, attempt["body"].decode()
    latest: dict[str, Any] = {"last_attempt_at": now, "last_result": outcome.summary}
    if attempt["recut"]:
        latest["is_replaced"] = True
    batches = SentBatch.objects.using(using)
    # A write first: SQLite fails at once a transaction that reads and then finds a writer.
    same = batches.filter(webhook_id=attempt["webhook_id"])
    if same.update(**latest, **({"delivered": True} if delivered else {})):
        batch = same.only("pk").get()
        if delivered:  # If it was sent again from the history, its events are no longer set aside.
            rows = Delivery.objects.using(using).filter(
                endpoint__app_id=to_column(attempt["app_id"]), state=Delivery.State.SET_ASIDE
            )
            own = rows.filter(event__event_id__in=_PUBLISHED.findall(body))
            own.update(state=Delivery.State.DELIVERED)
    else:
        batch = batches.create(
            webhook_id=attempt["webhook_id"],
            app_id=to_column(attempt["app_id"]),
            body=body,
            event_count=attempt["events"],
            delivered=delivered,
            **latest,
        )
        ids = set(_PUBLISHED.findall(body))
        SentEvent.objects.using(using).bulk_create(
            SentEvent(batch=batch, event_id=one) for one in ids
        )
    BatchAttempt.objects.using(using).create(
        batch=batch,
        at=now,
        delivered=delivered,
        status=status,
        error=error,
        duration=attempt["duration"],
        response=printable(attempt["response"]),
    )
