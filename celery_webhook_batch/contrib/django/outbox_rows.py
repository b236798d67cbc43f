"""Writes, reads, locks and deletes the outbox's rows.

MySQL limits the size of a statement, so there the events of a large row are stored in several
`OutboxPart` rows.
"""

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
from .models import OutboxEntry, OutboxPart

_PART_BYTES = 4 * STATEMENT_SIZE
#: Limits on the older rows that a commit passes on ahead of its own. A larger backlog is left to
#: the recovery sweep.
_MAX_OLDER_ROWS, _MAX_OLDER_BYTES = 100, 2**20


def insert(alias: str, row: OutboxEntry) -> None:
    """Insert the outbox row.

    The caller must have a transaction open, because a large row takes several statements.
    """
    with _long_events_in_parts(alias, row):
        OutboxEntry.objects.using(alias).bulk_create([row])


@contextmanager
def _long_events_in_parts(alias: str, row: OutboxEntry) -> Iterator[None]:
    """Store the row's events as `OutboxPart` rows if they are too large for one statement.

    In that case the row's `events` and `idempotency_key` are blank inside the block, where the
    caller saves the row, and are restored afterwards.
    """
    key, events, row.part_count = row.idempotency_key, bytes(row.events), None
    if connections[alias].vendor == "mysql" and len(events) > _PART_BYTES:
        whole = key.encode() + b"\n" + events
        starts = range(0, len(whole), _PART_BYTES)
        for start in starts:
            part = OutboxPart(receipt=row.receipt, events=whole[start : start + _PART_BYTES])
            OutboxPart.objects.using(alias).bulk_create([part])
        row.idempotency_key, row.events, row.part_count = "", b"", len(starts)
    yield
    row.idempotency_key, row.events = key, events


def read(alias: str, ids: Sequence[int]) -> list[OutboxEntry]:
    """Return the outbox rows with these ids, oldest first, with any parts joined together.

    Rows that another process has deleted meanwhile are left out.
    """
    rows = []
    for row in OutboxEntry.objects.using(alias).filter(id__in=ids).order_by("id"):
        if row.part_count:
            part_rows = OutboxPart.objects.using(alias).filter(receipt=row.receipt).order_by("id")
            if len(parts := part_rows.values_list("events", flat=True)) < row.part_count:
                continue
            key, _, row.events = b"".join(parts).partition(b"\n")
            row.idempotency_key = key.decode()
        rows.append(row)
    return rows


@contextmanager
def locked(alias: str, rows: Sequence[OutboxEntry]) -> Iterator[list[OutboxEntry]]:
    """Lock these outbox rows in a transaction, and yield up-to-date copies of those that remain."""
    table, rows_by_id = OutboxEntry.objects.using(alias), {row.id: row for row in rows}
    counts: dict[int, int] = {}
    with transaction.atomic(alias):
        if not connections[alias].features.has_select_for_update:
            table.filter(id=0).update(size=0)  # On SQLite, any write locks the whole database.
        for page in pages(sorted(rows_by_id)):
            locking_query = table.select_for_update().filter(id__in=page).order_by("id")
            counts.update(locking_query.values_list("id", "event_count"))
        # Only an erasure changes a row, and it lowers `event_count`. Read such rows again.
        changed = [row_id for row_id in counts if counts[row_id] != rows_by_id[row_id].event_count]
        rows_by_id |= {row.id: row for page in pages(changed) for row in read(alias, page)}
        yield [rows_by_id[row_id] for row_id in counts]


def replace(alias: str, row: OutboxEntry, events: bytes, count: int) -> None:
    """Replace an outbox row's events with `events`, or delete the row if `count` is 0.

    The caller must have locked the row. `count` is the number of events in `events`. The row keeps
    its id, and so its place in the queue. It also keeps its `receipt`, the UUID that stops Redis
    from accepting the same row twice.
    """
    if not count:
        delete(alias, [row])
        return
    if row.part_count:
        OutboxPart.objects.using(alias).filter(receipt=row.receipt).delete()
    row.events, row.event_count, row.size = events, count, len(events) - count + 1
    # Update in place: a relay that is waiting for the lock would miss a newly inserted row.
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


def with_older_rows(alias: str, new_rows: dict[Any, OutboxEntry]) -> list[OutboxEntry]:
    """Return a commit's new outbox rows and the older rows of the same endpoints, in id order.

    The older rows must leave the outbox first, to keep the events in order. If there are too many
    older rows, all the rows of the endpoints with the most are omitted, so that the commit stays
    quick. The periodic `recover` task moves those rows later.

    `new_rows` is keyed by each row's `receipt`, a UUID. The `id` of each returned row is filled in.
    """
    table, app_ids = OutboxEntry.objects.using(alias), {row.app_id for row in new_rows.values()}
    while app_ids:
        query = table.filter(app_id__in=app_ids).order_by("id")
        entries = list(
            query.values_list("id", "receipt", "app_id", "size")[: len(new_rows) + _MAX_OLDER_ROWS]
        )
        older = [entry for entry in entries if entry[1] not in new_rows]
        if len(older) < _MAX_OLDER_ROWS and sum(entry[3] for entry in older) <= _MAX_OLDER_BYTES:
            rows = {row.id: row for row in read(alias, [entry[0] for entry in older])}
            for row_id, receipt, *_ in entries:
                if receipt in new_rows:
                    rows[row_id], new_rows[receipt].id = new_rows[receipt], row_id
            return [rows[row_id] for row_id in sorted(rows)]
        [(busiest_app_id, _)] = Counter(entry[2] for entry in older).most_common(1)
        # MySQL compares app ids case-insensitively, so exclude every spelling.
        app_ids = {app_id for app_id in app_ids if app_id.lower() != busiest_app_id.lower()}
    return []


def backlogs(alias: str, app_ids: Sequence[str] | None) -> Iterator[tuple[str, Backlog]]:
    """Yield each app id in this database's outbox, with its event count and oldest event's age.

    `app_ids` narrows the query only if the list is short, so other endpoints may be included.
    """
    table, now = OutboxEntry.objects.using(alias).order_by(), timezone.now()
    if app_ids is not None and len(app_ids) <= PAGE:
        table = table.filter(app_id__in=list(map(to_column, app_ids)))
    totals = table.values_list("app_id").annotate(Sum("event_count"), Min("created_at"))
    for column, events, oldest in totals:
        yield from_column(column), Backlog(events, (now - oldest).total_seconds())


def rows_without_events(alias: str, app_id: str) -> list[OutboxEntry]:
    """Return the endpoint's outbox rows, oldest first, without loading their `events` column."""
    rows = OutboxEntry.objects.using(alias).filter(app_id=to_column(app_id)).order_by("id")
    return [row for row in rows.defer("events") if row.app_id == to_column(app_id)]
