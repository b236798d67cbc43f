"""Keeps events as rows of their transaction until Redis has them.

Anyone may relay any row at any time. A row's receipt in Redis makes all appends but the first do
nothing. It lasts while the row might, and a few minutes more for those who read the row before.
"""

import json
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from django.db import DEFAULT_DB_ALIAS, Error, connections, router, transaction
from django.db.models import Min, Sum
from django.utils import timezone

from ...base.cooldown import Cooldown
from ...base.encoding import SEPARATOR
from ...base.entries import without_headings
from ...base.paging import pages_by_size
from ...buffer import Append, Wakeup
from ...buffer.appender import Receipts
from ...delivery.hub import Backlog
from ...errors import BufferFull, BufferUnavailable, DatabaseUnavailable, WebhookBatchError
from ...hub.context import Context, first_line
from ...hub.events import publishing
from ...hub.records import Publication
from ...hub.store.history import from_column, to_column
from ...intake import django_hooks
from ...intake.sink import Ending
from . import outbox_rows
from .connector import DjangoConnector
from .databases import primary
from .models import OutboxEntry, WebhookEvent
from .schemas import public_schema

logger = logging.getLogger(__name__)
T = TypeVar("T")

_RECEIPT_WHILE_ROW_LASTS, _RECEIPT_AFTERWARDS = 7 * 86400, 180
#: A row read longer ago than this may have been relayed since, and its receipt be gone.
_FRESH_FOR = 60
_PAGE_ROWS, _PAGE_BYTES = 500, 4 * 2**20
#: How much left by others a commit relays ahead of its own rows. More is left to recovery.
_MOST_OLDER_ROWS, _MOST_OLDER_BYTES = 100, 2**20
#: In place of an app id, which would be percent-encoded.
_FOR_THE_LOG = "(published)"
HOW_TO_ADD = "Have the router's allow_migrate allow the app webhook_batch there, and migrate it."


def missing_from(alias: str) -> str:
    return f"a router keeps the webhook outbox out of the database {alias!r}"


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
    return Append(from_column(row.app_id), joined.split(SEPARATOR), key)


class Outbox:
    """`delivery.hub.Outbox` says what its public methods do."""

    def __init__(self, hub: Context, connector: DjangoConnector) -> None:
        self._hub, self._runtime, self._connector = hub, hub.runtime, connector
        self._failing_aliases: set[str] = set()
        self._cooldown = Cooldown()
        #: The apps for which this process has left rows behind, and in which database.
        self._left_behind: dict[str, str] = {}

    def store(self, connection: Any, append: Append) -> bool:
        if connection is None:
            return self._write_if_behind(append)
        if not is_available(connection.alias):
            return False
        self._write(connection, self._row(append))
        return True

    def _row(self, append: Append) -> OutboxEntry:
        joined, limit = SEPARATOR.join(append.events), self._runtime.settings.max_backlog_bytes
        if (size := len(joined) - len(append.events) + 1) > limit:
            raise BufferFull(
                f"{size:,} bytes can never fit in webhook_batch_max_backlog_bytes ({limit:,}). "
                "Nothing was stored."
            )
        return OutboxEntry(
            app_id=to_column(append.app_id),
            events=joined,
            size=size,
            event_count=len(append.events),
            idempotency_key=json.dumps(append.idempotency_key),
        )

    def _write(self, connection: Any, row: OutboxEntry) -> None:
        """As part of the open transaction."""
        outbox_rows.insert(connection.alias, row)
        django_hooks.hold(connection, self._relay_after_commit, (connection.alias, row))

    def _write_if_behind(self, append: Append) -> bool:
        """Outside a transaction: queue up behind rows that this process left, if any remain."""
        alias = self._left_behind.get(to_column(append.app_id)) if self._left_behind else None
        if alias is None:
            return False
        if not OutboxEntry.objects.using(alias).filter(app_id=to_column(append.app_id)).exists():
            self._left_behind.pop(to_column(append.app_id), None)
            return False
        with transaction.atomic(alias):
            self._write(connections[alias], self._row(append))
        return True

    def write_publication(self, connection: Any, publication: Publication) -> None:
        """For `publish` in a transaction of a database other than the event log's."""
        self._connector.require_workers_table(connection.alias, OutboxEntry._meta.db_table)
        text, count = publication.to_json(), len(publication.events)
        row = OutboxEntry(
            app_id=_FOR_THE_LOG,
            events=text,
            size=len(text),
            event_count=count,
            idempotency_key="null",
        )
        self._write(connection, row)

    def relay(self, seconds: float) -> None:
        for alias in aliases():
            try:
                with self._connector.guarding(alias):
                    self._relay(alias, time.monotonic() + seconds)
                self._failing_aliases.discard(alias)
            except (Error, WebhookBatchError) as error:
                # Another database may be a replica, or never have been migrated.
                if alias == DEFAULT_DB_ALIAS or alias not in self._failing_aliases:
                    text = first_line(error)
                    logger.warning("Could not relay the outbox of database %r: %s", alias, text)
                self._failing_aliases.add(alias)

    def backlogs(self, app_ids: Sequence[str] | None) -> tuple[dict[str, Backlog], bool]:
        found, down = dict[str, Backlog](), list[str]()
        for alias in aliases():
            for app_id, backlog in self._read(alias, _backlogs, app_ids, if_down=down.append):
                events, age = found.get(app_id, (0, 0))
                found[app_id] = Backlog(events + backlog.events, max(age, backlog.oldest_age))
        return found, not down

    def peek(self, app_id: str) -> Iterator[bytes]:
        for alias in aliases():
            headings = self._read(alias, _headings, app_id)
            for page in pages_by_size(headings, lambda row: row.size, _PAGE_BYTES):
                rows = self._read(alias, outbox_rows.read, [row.id for row in page])
                yield from (bytes(row.events) for row in rows)

    def purge(self, app_id: str) -> int:
        def delete(alias: str) -> list[OutboxEntry]:
            outbox_rows.delete(alias, rows := _headings(alias, app_id))
            return rows

        return sum(row.event_count for alias in aliases() for row in self._read(alias, delete))

    def erase(
        self, is_erased: Callable[[str | None, str | None, str], bool], *, dry_run: bool
    ) -> None:
        def erase_in(alias: str) -> Iterable[None]:
            sizes = OutboxEntry.objects.using(alias).order_by("id").values_list("id", "size")
            for page in pages_by_size(sizes, lambda one: one[1], _PAGE_BYTES):
                for row in outbox_rows.read(alias, [row_id for row_id, _ in page]):
                    events, count = _without(row, is_erased)
                    if count < row.event_count and not dry_run:
                        outbox_rows.replace(alias, row, events, count)
            return ()

        for alias in aliases():
            self._read(alias, erase_in, if_down=_refuse_to_go_on)

    def _read(
        self,
        alias: str,
        function: Callable[..., Iterable[T]],
        *arguments: object,
        if_down: Callable[[str], None] = lambda alias: None,
    ) -> list[T]:
        """Return what `function(alias, *arguments)` finds.

        A further database may be one for reports, so its failure must stop nothing. If it answers
        but lacks the table, it was never migrated, and holds nothing.
        """
        try:
            with self._connector.guarding(alias):
                return list(function(alias, *arguments))
        except (Error, DatabaseUnavailable) as error:
            text = f"The database {alias!r} cannot be read: {first_line(error).rstrip('.')}."
            if alias in (DEFAULT_DB_ALIAS, primary()):
                raise DatabaseUnavailable(text) from None
            if connections[alias].connection is None or not connections[alias].is_usable():
                logger.warning("%s Its outbox is left out.", text)
                if_down(alias)
            return []

    def _relay(self, alias: str, deadline: float) -> None:
        """Oldest first. An app that is refused holds up no other."""
        table, blocked = OutboxEntry.objects.using(alias), set[str]()
        while time.monotonic() < deadline:
            read_at = time.monotonic()
            # Always from the start: a row with a lower id may have been committed since last time.
            page = table.exclude(app_id__in=blocked).order_by("id")
            sizes = page.values_list("id", "size")[:_PAGE_ROWS]
            ids = [
                one[0] for one in next(pages_by_size(sizes, lambda one: one[1], _PAGE_BYTES), [])
            ]
            if not ids:
                return
            table.filter(id=0).delete()  # Fails on a replica, whose rows may be long gone.
            rows = outbox_rows.read(alias, ids)
            done = self._move(alias, rows, read_at)
            blocked.update(row.app_id for row in rows if row.id not in done)

    def _relay_after_commit(self, written: list[tuple[str, OutboxEntry]]) -> Ending:
        own = {row.receipt: row for _, row in written}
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
        outbox_rows.delete(alias, logged)
        stored = self._append([row for row in rows if row.app_id != _FOR_THE_LOG])
        outbox_rows.delete(alias, stored)
        self._shorten_receipts(stored)  # Only now: while a row lasts, it may be relayed again.
        return {row.id for row in (*logged, *stored)}

    def _log(self, row: OutboxEntry) -> OutboxEntry:
        publication = Publication(*json.loads(bytes(row.events)))
        event_ids = [event[0] for event in publication.events[:_PAGE_ROWS]]
        if not WebhookEvent.objects.filter(event_id__in=event_ids).exists():
            publishing.write(self._hub, publication)
        return row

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


def _without(
    row: OutboxEntry, is_erased: Callable[[str | None, str | None, str], bool]
) -> tuple[bytes, int]:
    """What is left of its events, and how many."""
    if row.app_id == _FOR_THE_LOG:
        whole = Publication(*json.loads(bytes(row.events)))
        events = [one for one in whole.events if not is_erased(None, whole.tenant, one[2])]
        return whole._replace(events=events).to_json(), len(events)
    app_id, entries = from_column(row.app_id), bytes(row.events).split(SEPARATOR)
    kept = [one for one in entries if not is_erased(app_id, None, without_headings(one).decode())]
    return SEPARATOR.join(kept), len(kept)


def _refuse_to_go_on(alias: str) -> None:
    raise DatabaseUnavailable(f"The outbox of the database {alias!r} cannot be reached. Try again.")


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
            rows = {row.id: row for row in outbox_rows.read(alias, [entry[0] for entry in foreign])}
            for row_id, receipt, *_ in found:
                if receipt in own:
                    rows[row_id], own[receipt].id = own[receipt], row_id
            return [rows[row_id] for row_id in sorted(rows)]
        [(worst, _)] = Counter(entry[2] for entry in foreign).most_common(1)
        # MySQL compares ids without case, so exclude every spelling.
        app_ids = {app_id for app_id in app_ids if app_id.lower() != worst.lower()}
    return []


def _backlogs(alias: str, app_ids: Sequence[str] | None) -> Iterator[tuple[str, Backlog]]:
    table, now = OutboxEntry.objects.using(alias).order_by(), timezone.now()
    if app_ids is not None and len(app_ids) <= _PAGE_ROWS:
        table = table.filter(app_id__in=list(map(to_column, app_ids)))
    totals = table.values_list("app_id").annotate(Sum("event_count"), Min("created_at"))
    for column, events, oldest in totals:
        yield from_column(column), Backlog(events, (now - oldest).total_seconds())


def _headings(alias: str, app_id: str) -> list[OutboxEntry]:
    """The app's rows, without their events."""
    rows = OutboxEntry.objects.using(alias).filter(app_id=to_column(app_id)).order_by("id")
    return [row for row in rows.defer("events") if row.app_id == to_column(app_id)]
