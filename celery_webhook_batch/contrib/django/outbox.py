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
from datetime import timedelta
from typing import Any

from django.db import connections, router, transaction
from django.db.models import Min, Sum
from django.utils import timezone

from ...base.cooldown import Cooldown
from ...base.encoding import SEPARATOR
from ...base.entries import has_headings
from ...buffer import Append, Wakeup
from ...buffer.appender import BacklogFull, Receipts
from ...config.plugins import Backlog
from ...errors import BufferFull, BufferUnavailable, WebhookBatchError
from ...intake import django_hooks
from ...intake.sink import Ending
from ...runtime.core import Runtime
from .models import ENDPOINT_APP_ID, OutboxEntry, WebhookEndpoint, endpoints, from_column, to_column
from .schemas import public_schema
from .signals import endpoint_disabled

logger = logging.getLogger(__name__)

_RECEIPT_WHILE_ROW_LASTS, _RECEIPT_AFTERWARDS = 7 * 86400, 180
#: A row read longer ago than this may have been relayed since, and its receipt be gone.
_FRESH_FOR = 60
_PAGE_ROWS, _PAGE_BYTES = 500, 4 * 2**20
#: How much left by others a commit relays ahead of its own rows. More is left to recovery.
_MOST_OLDER_ROWS, _MOST_OLDER_BYTES = 100, 2**20
#: Time for an endpoint that was enabled again to work its backlog off.
_GRACE = timedelta(minutes=5)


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

    def send_or_write(self, alias: str, rows: list[OutboxEntry]) -> None:
        """Outside a transaction: only what Redis does not take becomes a row."""
        stored: list[OutboxEntry] = []
        if not self._cooldown.is_active:
            try:
                stored = self._append(rows)
            except BufferUnavailable as error:
                logger.warning("Events wait in the outbox. %s", error)
        done = {row.receipt for row in stored}
        OutboxEntry.objects.using(alias).bulk_create(
            [row for row in rows if row.receipt not in done]
        )
        self._shorten_receipts(stored)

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
        stored = self._append(rows)
        _delete(alias, [row.id for row in stored])
        self._shorten_receipts(stored)  # Only now: while a row lasts, it may be relayed again.
        return {row.id for row in stored}

    def _append(self, rows: list[OutboxEntry]) -> list[OutboxEntry]:
        """Returns the rows that Redis now has."""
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
            if isinstance(result, BacklogFull):
                _disable(append.app_id, runtime.settings.max_backlog_bytes)
            elif isinstance(result, WebhookBatchError):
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


def _disable(app_id: str, limit: int) -> None:
    if not ENDPOINT_APP_ID.fullmatch(app_id):
        logger.warning("The backlog of app %r is full. Its events wait in the outbox.", app_id)
        return
    reason = f"Its backlog reached {limit:,} bytes on {timezone.now():%Y-%m-%d %H:%M}."
    endpoint = endpoints().filter(app_id=app_id)
    due = endpoint.filter(enabled=True).exclude(reenabled_at__gt=timezone.now() - _GRACE)
    if due.update(enabled=False, disabled_reason=reason):
        logger.error("Disabled the endpoint of app %r. %s", app_id, reason)
        endpoint_disabled.send_robust(WebhookEndpoint, endpoint=endpoint.first(), reason=reason)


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
