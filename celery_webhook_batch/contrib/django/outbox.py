"""Keeps events as rows of their transaction until Redis has them.

Anyone may relay any row at any time. A row's receipt in Redis makes all appends but the first do
nothing. It lasts while the row might, and a few minutes more for those who read the row before.
"""

import json
import logging
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from django.db import connections, router, transaction
from django.db.models import Min, Sum
from django.utils import timezone

from ...base.cooldown import Cooldown
from ...base.encoding import SEPARATOR
from ...base.entries import has_headings
from ...buffer import Append, Wakeup
from ...buffer.appender import Receipts
from ...config.plugins import Backlog
from ...errors import BufferFull, BufferUnavailable, WebhookBatchError
from ...intake import django_hooks
from ...intake.sink import Ending
from ...runtime.core import Runtime
from .log_writing import LogWriter, Publication
from .models import OutboxEntry, WebhookEvent
from .models.columns import from_column, to_column
from .models.endpoint import primary
from .schemas import public_schema

logger = logging.getLogger(__name__)

_RECEIPT_WHILE_ROW_LASTS, _RECEIPT_AFTERWARDS = 7 * 86400, 180
#: A row read longer ago than this may have been relayed since, and its receipt be gone.
_FRESH_FOR = 60
_PAGE_ROWS, _PAGE_BYTES = 500, 4 * 2**20
#: How much left by others a commit relays ahead of its own rows. More is left to recovery.
_MOST_OLDER_ROWS, _MOST_OLDER_BYTES = 100, 2**20
#: In place of an app id, which would be percent-encoded.
_FOR_THE_LOG = "(published)"


def is_available(alias: str) -> bool:
    with public_schema(alias):
        return router.allow_migrate_model(alias, OutboxEntry)


def aliases() -> list[str]:
    return [
        alias
        for alias in connections
        if is_available(alias) and not connections[alias].settings_dict["TEST"]["MIRROR"]
    ]


def _as_append(row: OutboxEntry) -> Append:
    joined, key = bytes(row.events), json.loads(row.idempotency_key)
    return Append(from_column(row.app_id), joined.split(SEPARATOR), key, has_headings(joined))


class Outbox:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._cooldown = Cooldown()
        #: The apps for which this process has left rows behind, and in which database.
        self._left_behind: dict[str, str] = {}

    def rows(self, appends: Sequence[Append]) -> list[OutboxEntry]:
        rows, limit = [], self._runtime.settings.max_backlog_bytes
        for app_id, events, key, *_ in appends:
            joined = SEPARATOR.join(events)
            if (size := len(joined) - len(events) + 1) > limit:
                raise BufferFull(
                    f"{size:,} bytes can never fit in webhook_batch_max_backlog_bytes ({limit:,}). "
                    "Nothing was stored."
                )
            rows.append(
                OutboxEntry(
                    app_id=to_column(app_id),
                    events=joined,
                    size=size,
                    event_count=len(events),
                    idempotency_key=json.dumps(key),
                )
            )
        return rows

    def write(self, connection: Any, rows: list[OutboxEntry]) -> None:
        """As part of the open transaction."""
        OutboxEntry.objects.using(connection.alias).bulk_create(rows)
        django_hooks.hold(connection, self._relay_after_commit, (connection.alias, rows))

    def write_if_behind(self, append: Append) -> bool:
        """Outside a transaction: queue up behind rows that this process left, if any remain."""
        alias = self._left_behind.get(to_column(append.app_id)) if self._left_behind else None
        if alias is None:
            return False
        if not OutboxEntry.objects.using(alias).filter(app_id=to_column(append.app_id)).exists():
            self._left_behind.pop(to_column(append.app_id), None)
            return False
        with transaction.atomic(alias):
            self.write(connections[alias], self.rows([append]))
        return True

    def write_publication(self, connection: Any, publication: Publication) -> None:
        """For `publish` in a transaction of a database other than the event log's."""
        text, count = publication.to_json(), len(publication.events)
        row = OutboxEntry(
            app_id=_FOR_THE_LOG,
            events=text,
            size=len(text),
            event_count=count,
            idempotency_key="null",
        )
        self.write(connection, [row])

    def relay(self, alias: str, deadline: float) -> None:
        """Append what was left behind, oldest first. An app that is refused holds up no other."""
        table, blocked = OutboxEntry.objects.using(alias), set[str]()
        while time.monotonic() < deadline:
            read_at = time.monotonic()
            # Always from the start: a row with a lower id may have been committed since last time.
            page = table.exclude(app_id__in=blocked).order_by("id")
            ids = list(_ids_that_fit_a_page(page.values_list("id", "size")[:_PAGE_ROWS]))
            if not ids:
                return
            table.filter(id=0).delete()  # Fails on a replica, whose rows may be long gone.
            rows = list(table.filter(id__in=ids).order_by("id"))
            done = self._move(alias, rows, read_at)
            blocked.update(row.app_id for row in rows if row.id not in done)

    def _relay_after_commit(self, written: list[tuple[str, list[OutboxEntry]]]) -> Ending:
        own = {row.receipt: row for _, rows in written for row in rows}
        return Ending(lambda: self._relay_own(written[0][0], own))

    def _relay_own(self, alias: str, own: dict[Any, OutboxEntry]) -> None:
        read_at, done = time.monotonic(), set[int]()
        try:
            if not self._cooldown.is_active:
                done = self._move(alias, _with_older_rows(alias, own), read_at)
        except Exception as error:
            logger.warning("Events wait in the outbox for recovery. %s", error)
        self._left_behind.update({row.app_id: alias for row in own.values() if row.id not in done})

    def _move(self, alias: str, rows: list[OutboxEntry], read_at: float) -> set[int]:
        if not rows or time.monotonic() > read_at + _FRESH_FOR:
            return set()
        logged = [self._log(row) for row in rows if row.app_id == _FOR_THE_LOG]
        _delete(alias, logged)
        stored = self._append([row for row in rows if row.app_id != _FOR_THE_LOG])
        _delete(alias, [row.id for row in stored])
        self._shorten_receipts(stored)  # Only now: while a row lasts, it may be relayed again.
        return {*logged, *(row.id for row in stored)}

    def _log(self, row: OutboxEntry) -> int:
        publication = Publication(*json.loads(bytes(row.events)))
        event_ids = [event[0] for event in publication.events[:_PAGE_ROWS]]
        if not WebhookEvent.objects.using(primary()).filter(event_id__in=event_ids).exists():
            self._runtime.shared(LogWriter).write(publication)
        return row.id

    def _append(self, rows: list[OutboxEntry]) -> list[OutboxEntry]:
        """Returns the rows that Redis now has."""
        if not rows:
            return []
        runtime, appends, start = self._runtime, list(map(_as_append, rows)), time.monotonic()
        receipts = Receipts(
            [row.receipt.hex.encode() for row in rows], b"1", _RECEIPT_WHILE_ROW_LASTS * 1000
        )
        try:
            results = runtime.appender.append(appends, receipts=receipts)
        except BufferUnavailable:
            self._cooldown.note_failure(start)
            raise
        stored, tickets = [], {}
        refusals: dict[str, WebhookBatchError] = {}
        for row, append, result in zip(rows, appends, results, strict=True):
            if isinstance(result, WebhookBatchError):
                refusals.setdefault(append.app_id, result)
            else:
                stored.append(row)
                if result:
                    tickets[append.app_id] = result
        for app_id, error in refusals.items():
            logger.warning("The events of app %r wait in the outbox. %s", app_id, error)
        runtime.wake([Wakeup(*pair) for pair in tickets.items()])
        return stored

    def _shorten_receipts(self, rows: list[OutboxEntry]) -> None:
        receipts = [(from_column(row.app_id), row.receipt.hex) for row in rows]
        with suppress(WebhookBatchError):  # They expire in the end anyway.
            self._runtime.appender.expire_receipts(receipts, _RECEIPT_AFTERWARDS)


def _ids_that_fit_a_page(sizes: Any) -> Iterator[int]:
    total = 0
    for row_id, size in sizes:
        yield row_id
        if (total := total + size) > _PAGE_BYTES:
            return


def _with_older_rows(alias: str, own: dict[Any, OutboxEntry]) -> list[OutboxEntry]:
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
            rows = table.in_bulk([entry[0] for entry in foreign])
            for row_id, receipt, *_ in found:
                if receipt in own:
                    rows[row_id], own[receipt].id = own[receipt], row_id
            return [rows[row_id] for row_id in sorted(rows)]
        [(worst, _)] = Counter(entry[2] for entry in foreign).most_common(1)
        # MySQL compares ids without case, so exclude every spelling.
        app_ids = {app_id for app_id in app_ids if app_id.lower() != worst.lower()}
    return []


def backlogs(alias: str, app_ids: Sequence[str] | None) -> Iterator[tuple[str, Backlog]]:
    table, now = OutboxEntry.objects.using(alias).all(), timezone.now()
    if app_ids is not None and len(app_ids) <= _PAGE_ROWS:
        table = table.filter(app_id__in=list(map(to_column, app_ids)))
    uncounted = Counter[str]()
    for column, joined in (
        table.filter(event_count=None).values_list("app_id", "events").iterator(100)
    ):
        uncounted[column] += bytes(joined).count(SEPARATOR) + 1
    totals = table.order_by().values_list("app_id").annotate(Sum("event_count"), Min("created_at"))
    for column, events, oldest in totals:
        backlog = Backlog((events or 0) + uncounted[column], (now - oldest).total_seconds())
        yield from_column(column), backlog


def peek(alias: str, app_id: str) -> Iterator[bytes]:
    rows = OutboxEntry.objects.using(alias).filter(app_id=to_column(app_id)).order_by("id")
    return (bytes(row.events) for row in rows.iterator(20) if row.app_id == to_column(app_id))


def purge(alias: str, app_id: str) -> int:
    """Delete the app's rows, and return how many events they held."""
    table, column, ids, events = OutboxEntry.objects.using(alias), to_column(app_id), [], 0
    for row in table.filter(app_id=column).iterator(100):
        if row.app_id == column:  # Some collations ignore case.
            ids.append(row.id)
            events += bytes(row.events).count(SEPARATOR) + 1
    _delete(alias, ids)
    return events


def _delete(alias: str, ids: list[int]) -> None:
    for start in range(0, len(ids), _PAGE_ROWS):
        OutboxEntry.objects.using(alias).filter(id__in=ids[start : start + _PAGE_ROWS]).delete()
