"""Records batches and attempts, searches them and prunes them."""

import logging
import re
import time
from datetime import timedelta
from typing import Any

from django.db import Error, connections, router, transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from ... import signals
from ...base.cooldown import Cooldown
from ...base.outcome import Outcome
from ...base.text import printable
from ...runtime.celery_apps import find_celery_app
from ...runtime.core import Runtime, runtime_for
from .models import BatchAttempt, SentBatch, SentEvent, endpoints, to_column

logger = logging.getLogger(__name__)

_PUBLISHED = re.compile(r'\{"id":"(evt_[0-9a-f]{32})","type":')
_PAGE = 500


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
    latest = {"last_attempt_at": now, "last_result": outcome.summary}
    batches = SentBatch.objects.using(using)
    # A write first: SQLite fails at once a transaction that reads and then finds a writer.
    same = batches.filter(webhook_id=attempt["webhook_id"])
    if same.update(**latest, **({"delivered": True} if delivered else {})):
        batch = same.only("pk").get()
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


def search(text: str, batches: QuerySet[SentBatch] | None = None) -> QuerySet[SentBatch]:
    """By event id or webhook id, which are indexed; or by app id, tenant or text in the body."""
    batches, text = SentBatch.objects.all() if batches is None else batches, printable(text.strip())
    if re.fullmatch(r"msg_[0-9a-f]{32}", text.lower()):
        return batches.filter(webhook_id=text.lower())
    indexed = SentEvent.objects.filter(event_id=text.lower())
    if text.lower().startswith("evt_") and indexed.exists():
        return batches.filter(pk__in=indexed.values("batch"))
    owned = endpoints().filter(tenant=text).values_list("app_id", flat=True)
    return batches.filter(Q(body__icontains=text) | Q(app_id__in=[to_column(text), *owned]))


def _delete(ids: list[int]) -> None:
    SentBatch.objects.filter(pk__in=ids).only("pk").delete()


def _primary() -> QuerySet[SentBatch]:
    return SentBatch.objects.using(router.db_for_write(SentBatch))


def prune(days: int, deadline: float) -> None:
    old = _primary().filter(last_attempt_at__lt=timezone.now() - timedelta(days=days))
    while time.monotonic() < deadline and (ids := list(old.values_list("pk", flat=True)[:_PAGE])):
        _delete(ids)


def purge(app_id: str) -> None:
    column = to_column(app_id)
    found = _primary().filter(app_id=column).values_list("pk", "app_id")
    ids = [pk for pk, owner in found if owner == column]
    for start in range(0, len(ids), _PAGE):
        _delete(ids[start : start + _PAGE])
