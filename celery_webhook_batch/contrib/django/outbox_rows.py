"""Writes, reads, locks and deletes the outbox's rows, which may be too large for one statement."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from django.db import connections, transaction
from django.db.models import Min, Sum
from django.utils import timezone

from ...base.paging import PAGE, STATEMENT_SIZE, pages
from ...delivery.hub_protocol import Backlog
from ...hub.store.history import from_column, to_column
from .databases import limits_statements
from .models import OutboxEntry, OutboxPart

_PART_BYTES = 4 * STATEMENT_SIZE
#: How much left by others a commit relays ahead of its own rows. More is left to recovery.
_MOST_OLDER_ROWS, _MOST_OLDER_BYTES = 100, 2**20


def insert(alias: str, row: OutboxEntry) -> None:
    """Add the row, inside a transaction."""
    with _long_events_in_parts(alias, row):
        OutboxEntry.objects.using(alias).bulk_create([row])


@contextmanager
def _long_events_in_parts(alias: str, row: OutboxEntry) -> Iterator[None]:
    """Store the row's events as parts if they are too long. It then lacks them inside the block."""
    key, events, row.part_count = row.idempotency_key, bytes(row.events), None
    if limits_statements(alias) and len(events) > _PART_BYTES:
        whole = key.encode() + b"\n" + events
        starts = range(0, len(whole), _PART_BYTES)
        for start in starts:
            part = OutboxPart(receipt=row.receipt, events=whole[start : start + _PART_BYTES])
            OutboxPart.objects.using(alias).bulk_create([part])
        row.idempotency_key, row.events, row.part_count = "", b"", len(starts)
    yield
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


@contextmanager
def locked(alias: str, rows: Sequence[OutboxEntry]) -> Iterator[list[OutboxEntry]]:
    """Lock these rows in a transaction, and give those that still exist as they are by now."""
    table, known = OutboxEntry.objects.using(alias), {row.id: row for row in rows}
    counts: dict[int, int] = {}
    with transaction.atomic(alias):
        if not connections[alias].features.has_select_for_update:
            table.filter(id=0).update(size=0)  # On SQLite, any write locks the whole database.
        for page in pages(sorted(known)):
            found = table.select_for_update().filter(id__in=page).order_by("id")
            counts.update(found.values_list("id", "event_count"))
        # A row changes only by losing events to an erasure.
        changed = [row_id for row_id in counts if counts[row_id] != known[row_id].event_count]
        known |= {row.id: row for page in pages(changed) for row in read(alias, page)}
        yield [known[row_id] for row_id in counts]


def replace(alias: str, row: OutboxEntry, events: bytes, count: int) -> None:
    """Leave a locked row with only these events, or delete it if there are none.

    The row keeps its place in line, and its receipt, so that it is still appended only once.
    """
    if not count:
        delete(alias, [row])
        return
    if row.part_count:
        OutboxPart.objects.using(alias).filter(receipt=row.receipt).delete()
    row.events, row.event_count, row.size = events, count, len(events) - count + 1
    # In place, since a relay that waits for the lock would pass over a row that was inserted anew.
    with _long_events_in_parts(alias, row):
        names = ("events", "event_count", "size", "part_count", "idempotency_key")
        changes = {name: getattr(row, name) for name in names}
        OutboxEntry.objects.using(alias).filter(id=row.id).update(**changes)


def delete(alias: str, rows: Sequence[OutboxEntry]) -> None:
    for page in pages(rows):
        entries = OutboxEntry.objects.using(alias).filter(id__in=[row.id for row in page])
        if receipts := [row.receipt for row in page if row.part_count]:
            with transaction.atomic(alias):
                entries.delete()
                OutboxPart.objects.using(alias).filter(receipt__in=receipts).delete()
        else:
            entries.delete()


def with_older_rows(alias: str, own: dict[Any, OutboxEntry]) -> list[OutboxEntry]:
    """The rows that a commit relays: its own, and the older ones that they must not overtake.

    An app with many older rows is left to recovery, so that a request stays quick.
    """
    table, app_ids = OutboxEntry.objects.using(alias), {row.app_id for row in own.values()}
    while app_ids:
        query = table.filter(app_id__in=app_ids).order_by("id")
        found = list(
            query.values_list("id", "receipt", "app_id", "size")[: len(own) + _MOST_OLDER_ROWS]
        )
        foreign = [entry for entry in found if entry[1] not in own]
        if (
            len(foreign) < _MOST_OLDER_ROWS
            and sum(entry[3] for entry in foreign) <= _MOST_OLDER_BYTES
        ):
            rows = {row.id: row for row in read(alias, [entry[0] for entry in foreign])}
            for row_id, receipt, *_ in found:
                if receipt in own:
                    rows[row_id], own[receipt].id = own[receipt], row_id
            return [rows[row_id] for row_id in sorted(rows)]
        [(worst, _)] = Counter(entry[2] for entry in foreign).most_common(1)
        # MySQL compares ids without case, so exclude every spelling.
        app_ids = {app_id for app_id in app_ids if app_id.lower() != worst.lower()}
    return []


def backlogs(alias: str, app_ids: Sequence[str] | None) -> Iterator[tuple[str, Backlog]]:
    table, now = OutboxEntry.objects.using(alias).order_by(), timezone.now()
    if app_ids is not None and len(app_ids) <= PAGE:
        table = table.filter(app_id__in=list(map(to_column, app_ids)))
    totals = table.values_list("app_id").annotate(Sum("event_count"), Min("created_at"))
    for column, events, oldest in totals:
        yield from_column(column), Backlog(events, (now - oldest).total_seconds())


def headings(alias: str, app_id: str) -> list[OutboxEntry]:
    """The app's rows, without their events."""
    rows = OutboxEntry.objects.using(alias).filter(app_id=to_column(app_id)).order_by("id")
    return [row for row in rows.defer("events") if row.app_id == to_column(app_id)]
