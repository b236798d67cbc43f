"""Writes, reads and deletes the outbox's rows, whose events may be more than a statement takes."""

from collections.abc import Sequence

from django.db import transaction

from ...base.paging import STATEMENT_SIZE, pages
from .databases import limits_statements
from .models import OutboxEntry, OutboxPart

_PART_BYTES = 4 * STATEMENT_SIZE


def insert(alias: str, row: OutboxEntry) -> None:
    """Inside a transaction. `row` keeps its events."""
    key, events = row.idempotency_key, bytes(row.events)
    if limits_statements(alias) and len(events) > _PART_BYTES:
        whole = key.encode() + b"\n" + events
        starts = range(0, len(whole), _PART_BYTES)
        for start in starts:
            part = OutboxPart(receipt=row.receipt, events=whole[start : start + _PART_BYTES])
            OutboxPart.objects.using(alias).bulk_create([part])
        row.idempotency_key, row.events, row.part_count = "", b"", len(starts)
    OutboxEntry.objects.using(alias).bulk_create([row])
    row.idempotency_key, row.events = key, events


def read(alias: str, ids: Sequence[int]) -> list[OutboxEntry]:
    """Oldest first, less those that another relay has deleted meanwhile."""
    rows = []
    for row in OutboxEntry.objects.using(alias).filter(id__in=ids).order_by("id"):
        if row.part_count:
            found = OutboxPart.objects.using(alias).filter(receipt=row.receipt).order_by("id")
            if len(parts := found.values_list("events", flat=True)) < row.part_count:
                continue
            key, _, row.events = b"".join(parts).partition(b"\n")
            row.idempotency_key = key.decode()
        rows.append(row)
    return rows


def replace(alias: str, row: OutboxEntry, events: bytes, count: int) -> None:
    """It keeps its place in line, and its receipt, so that it is still appended only once."""
    with transaction.atomic(alias):
        is_still_there = OutboxEntry.objects.using(alias).filter(id=row.id).update(size=0)
        delete(alias, [row])
        if is_still_there and count:
            row.events, row.event_count, row.part_count = events, count, None
            row.size = len(events) - count + 1
            insert(alias, row)


def delete(alias: str, rows: Sequence[OutboxEntry]) -> None:
    for page in pages(rows):
        entries = OutboxEntry.objects.using(alias).filter(id__in=[row.id for row in page])
        if receipts := [row.receipt for row in page if row.part_count]:
            with transaction.atomic(alias):
                entries.delete()
                OutboxPart.objects.using(alias).filter(receipt__in=receipts).delete()
        else:
            entries.delete()
