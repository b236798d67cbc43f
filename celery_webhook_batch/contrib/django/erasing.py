"""Erases events, and the answers to them, from the database and from Redis."""

from collections import defaultdict
from contextlib import suppress
from datetime import timedelta

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from ...base.encoding import SEPARATOR, build_body, split_body
from ...errors import WrongState
from ...runtime.core import Runtime
from . import pruning
from .models import BatchAttempt, Delivery, PendingErasure, SentBatch, SentEvent, WebhookEvent
from .models.columns import from_column
from .models.endpoint import primary

_PAGE = 500


def erase(runtime: Runtime, events: QuerySet[WebhookEvent]) -> int:
    found, pending = list(events.using(primary()).values_list("pk", "event_id")), []
    # Long enough for a worker to record the answer to a request that is in flight now.
    until = timezone.now() + timedelta(seconds=2 * runtime.settings.claim_timeout)
    for start in range(0, len(found), _PAGE):
        pks, event_ids = map(list, zip(*found[start : start + _PAGE], strict=True))
        deliveries = Delivery.objects.using(primary()).filter(event__in=pks)
        webhook_ids: dict[str, list[str]] = {
            app_id: [] for app_id in deliveries.values_list("endpoint__app_id", flat=True)
        }
        with transaction.atomic(primary()):
            pruning.delete_events(pks)
            webhook_ids |= _erase_from_batches(event_ids)
            row = PendingErasure(event_ids=event_ids, webhook_ids=webhook_ids, until=until)
            row.save(using=primary())
        pending.append(row)

    def erase_from_redis() -> None:
        for row in pending:
            _erase_from_redis(runtime, row, patience=runtime.settings.timeout)

    transaction.on_commit(erase_from_redis, primary())
    return len(found)


def repeat_pending(runtime: Runtime) -> None:
    """Reach what a worker held during an erasure, or what Redis was too far away for."""
    for row in PendingErasure.objects.using(primary()).order_by("until")[:20]:
        is_last_time = row.until < timezone.now()
        with transaction.atomic(primary()):
            row.webhook_ids |= _erase_from_batches(row.event_ids)
            row.save()
        with suppress(WrongState):  # One is in flight, so the next recovery tries again.
            _erase_from_redis(runtime, row, patience=0)
            if is_last_time:
                row.delete()


def _erase_from_redis(runtime: Runtime, row: PendingErasure, patience: float) -> None:
    for app_id, webhook_ids in row.webhook_ids.items():
        if wakeup := runtime.window.erase(app_id, row.event_ids, webhook_ids, patience):
            runtime.wake([wakeup])


def _erase_from_batches(event_ids: list[str]) -> dict[str, list[str]]:
    """Other events keep their batches and attempts. Returns the batches' ids for each app."""
    links = SentEvent.objects.using(primary()).filter(event_id__in=event_ids)
    starts = tuple(f'{{"id":"{event_id}"'.encode() for event_id in event_ids)
    webhook_ids = defaultdict(list)
    for pk in set(links.values_list("batch", flat=True)):
        batch = SentBatch.objects.using(primary()).get(pk=pk)
        webhook_ids[from_column(batch.app_id)].append(batch.webhook_id)
        time_ms, events = split_body(batch.webhook_id, batch.body.encode())
        if kept := [event for event in events if not event.startswith(starts)]:
            body = build_body(batch.webhook_id, time_ms or 0, SEPARATOR.join(kept), envelope=True)
            batch.body, batch.event_count, batch.is_replaced = body.decode(), len(kept), True
            batch.save()
            BatchAttempt.objects.using(primary()).filter(batch=batch).update(response="")
        else:
            pruning.delete_batches([pk])
    links.delete()
    return webhook_ids
