"""Requests and their attempts."""

from collections.abc import Collection, Iterator, Sequence

from ....hub.records import Attempt, Request
from ..databases import pages
from ..models import BatchAttempt, SentBatch, SentEvent
from ..models.columns import from_column, to_column
from .writing import delete, execute, insert, joined_transaction, write_first, write_text

_BODIES_AT_ONCE = 20


def delete_batches(pks: Collection[int]) -> None:
    with joined_transaction():
        delete(SentEvent.objects.filter(batch__in=pks))
        delete(BatchAttempt.objects.filter(batch__in=pks))
        delete(SentBatch.objects.filter(pk__in=pks))


def _pks(webhook_ids: Collection[str]) -> dict[str, int]:
    return dict(
        SentBatch.objects.filter(webhook_id__in=webhook_ids).values_list("webhook_id", "pk")
    )


def _batches(attempts: Sequence[Attempt]) -> dict[str, SentBatch]:
    """By webhook id, as these attempts leave them."""
    batches: dict[str, SentBatch] = {}
    for attempt in attempts:
        webhook_id, app_id, body, event_count, _ = attempt.request
        new = SentBatch(
            webhook_id=webhook_id, app_id=to_column(app_id), body=body, event_count=event_count
        )
        batch = batches.setdefault(webhook_id, new)
        batch.last_attempt_at, batch.last_result = attempt.at, attempt.result
        batch.delivered = bool(batch.delivered or attempt.delivered)
        batch.is_replaced = batch.is_replaced or attempt.is_replaced or None
    return batches


def _update(batches: list[SentBatch]) -> None:
    SentBatch.objects.bulk_update(batches, ["last_attempt_at", "last_result"], batch_size=100)
    for flag in ("delivered", "is_replaced"):  # Neither is ever taken back.
        pks = [batch.pk for batch in batches if getattr(batch, flag)]
        SentBatch.objects.filter(pk__in=pks).update(**{flag: True})


def _add(attempts: Sequence[Attempt]) -> None:
    batches = _batches(attempts)
    pks = _pks(batches.keys())
    for webhook_id, pk in pks.items():
        batches[webhook_id].pk = pk
    new = {webhook_id: batch for webhook_id, batch in batches.items() if webhook_id not in pks}
    if pks:
        _update([batches[webhook_id] for webhook_id in pks])
    insert(list(new.values()), "webhook_id", ["body"])
    pks |= {webhook_id: batch.pk for webhook_id, batch in new.items()}
    if None in pks.values():  # MySQL does not return the ids of new rows.
        pks = _pks(batches.keys())
    carried = {one.request.webhook_id: one.request.event_ids for one in attempts}
    links = ((pks[webhook_id], one) for webhook_id in new for one in set(carried[webhook_id]))
    for page in pages(links):  # In SQL, since the ORM would take long over a row for each event.
        values = ", ".join(f"({pk:d}, %s)" for pk, _ in page)
        execute(
            f"INSERT INTO {SentEvent._meta.db_table} (batch_id, event_id) VALUES {values}",
            [event_id for _, event_id in page],
        )
    BatchAttempt.objects.bulk_create(
        BatchAttempt(
            batch_id=pks[one.request.webhook_id],
            at=one.at,
            delivered=one.delivered,
            status=one.status,
            error=one.error,
            duration=one.duration,
            response=one.response,
        )
        for one in attempts
    )


class History:
    def add_attempts(self, attempts: Sequence[Attempt]) -> None:
        with joined_transaction():
            write_first()
            for page in pages(attempts):
                _add(page)

    def requests_with(self, event_ids: Collection[str]) -> Iterator[Request]:
        write_first()
        links = SentEvent.objects.values_list("batch", flat=True)
        pks = {pk for page in pages(event_ids) for pk in links.filter(event_id__in=page)}
        rows = SentBatch.objects.values_list("webhook_id", "app_id", "body", "event_count")
        for page in pages(sorted(pks), _BODIES_AT_ONCE):
            for webhook_id, app_id, body, event_count in rows.filter(pk__in=page).order_by("pk"):
                yield Request(webhook_id, from_column(app_id), body, event_count)

    def replace_request(self, request: Request, removed: Collection[str]) -> None:
        with joined_transaction():
            write_first()
            pks = list(_pks([request.webhook_id]).values())
            if not request.event_count:
                delete_batches(pks)
                return
            row = SentBatch.objects.filter(pk__in=pks)
            row.update(event_count=request.event_count, is_replaced=True)
            write_text(row, "body", request.body)
            BatchAttempt.objects.filter(batch__in=pks).update(response="")
            delete(SentEvent.objects.filter(batch__in=pks, event_id__in=removed))
