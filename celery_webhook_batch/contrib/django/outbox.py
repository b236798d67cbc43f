"""Keeps events as rows of their transaction until Redis has them.

Anyone may relay any row at any time, and holds the row's lock while doing so. An erasure takes the
same lock, so it either changes the row before the relay, or finds the events where they went.

A relay can die between appending a row and deleting it, so a receipt in Redis makes all appends
but the first do nothing. It lasts while the row might, and a few minutes more.
"""

import json
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from django.db import DEFAULT_DB_ALIAS, Error, connections, router, transaction

from ...base.cooldown import Cooldown
from ...base.encoding import SEPARATOR
from ...base.paging import pages_by_size
from ...buffer import Append, Wakeup
from ...buffer.appender import Receipts
from ...delivery.hub_protocol import Backlog
from ...errors import BufferFull, BufferUnavailable, DatabaseUnavailable, WebhookBatchError
from ...hub.context import HubContext, first_line
from ...hub.events import publishing
from ...hub.records import Publication
from ...hub.store.history import from_column, to_column
from ...intake import django_hooks
from ...intake.sink import TransactionCallbacks
from . import outbox_rows
from .connector import DjangoConnector
from .databases import primary
from .models import OutboxEntry, PublishKey, WebhookEvent
from .outbox_contents import FOR_THE_LOG, as_append, events_of, publication_of, without_events
from .schemas import public_schema

logger = logging.getLogger(__name__)
T = TypeVar("T")

_RECEIPT_WHILE_ROW_LASTS, _RECEIPT_AFTERWARDS = 7 * 86400, 180
_PAGE_ROWS, _PAGE_BYTES = 500, 4 * 2**20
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


class DjangoOutbox:
    """`delivery.hub_protocol.Outbox` says what its public methods do."""

    def __init__(self, hub: HubContext, connector: DjangoConnector) -> None:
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

    def must_take_publications(self, alias: str) -> bool:
        """Return whether a `publish` outside this database's transactions must use its outbox.

        It must not overtake published events that wait there, or be lost to a rollback in the
        event log's database. Raises `DatabaseUnavailable`.
        """

        def look(alias: str) -> list[bool]:
            rows = OutboxEntry.objects.using(alias).filter(app_id=FOR_THE_LOG)
            return [rows.exists() or bool(_transaction_of_the_log())]

        # There is no answer if the database has never been migrated.
        return is_available(alias) and any(self._read(alias, look, if_down=_refuse_to_go_on))

    def id_for_key(self, alias: str, digest: str | None) -> str | None:
        """Return the id of the event that has this idempotency key, here or in the event log."""
        if digest is None:
            return None
        waiting = OutboxEntry.objects.using(alias).filter(
            app_id=FOR_THE_LOG, idempotency_key=json.dumps(digest)
        )
        # In the order in which an event moves.
        for row in outbox_rows.read(alias, list(waiting.values_list("id", flat=True)[:1])):
            return publication_of(row).events[0][0]
        return PublishKey.objects.filter(pk=digest).values_list("event_id", flat=True).first()

    def write_publication(self, connection: Any, publication: Publication) -> None:
        """Keep published events in the open transaction of a database that lacks the event log."""
        self._connector.require_workers_table(connection.alias, OutboxEntry._meta.db_table)
        text, count = publication.to_json(), len(publication.events)
        row = OutboxEntry(
            app_id=FOR_THE_LOG,
            events=text,
            size=len(text),
            event_count=count,
            idempotency_key=json.dumps(publication.idempotency_digest),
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
            for app_id, backlog in self._read(
                alias, outbox_rows.backlogs, app_ids, if_down=down.append
            ):
                events, age = found.get(app_id, (0, 0))
                found[app_id] = Backlog(events + backlog.events, max(age, backlog.oldest_age))
        return found, not down

    def peek(self, app_id: str) -> Iterator[bytes]:
        for alias in aliases():
            headings = self._read(alias, outbox_rows.headings, app_id)
            for page in pages_by_size(headings, lambda row: row.size, _PAGE_BYTES):
                rows = self._read(alias, outbox_rows.read, [row.id for row in page])
                yield from (bytes(row.events) for row in rows)

    def purge(self, app_id: str) -> int:
        def delete(alias: str) -> list[OutboxEntry]:
            outbox_rows.delete(alias, rows := outbox_rows.headings(alias, app_id))
            return rows

        return sum(row.event_count for alias in aliases() for row in self._read(alias, delete))

    def erase(
        self, is_erased: Callable[[str | None, str | None, str], bool], *, dry_run: bool
    ) -> None:
        def erase_in(alias: str) -> Iterable[None]:
            sizes = OutboxEntry.objects.using(alias).order_by("id").values_list("id", "size")
            for page in pages_by_size(sizes, lambda one: one[1], _PAGE_BYTES):
                for row in outbox_rows.read(alias, [row_id for row_id, _ in page]):
                    erased = {found[2] for found in events_of(row) if is_erased(*found)}
                    if erased and not dry_run:
                        with outbox_rows.locked(alias, [row]) as current:
                            for unsent in current:
                                outbox_rows.replace(alias, unsent, *without_events(unsent, erased))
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
            if not self._lacks_the_table(alias):
                logger.warning("%s Its outbox is left out.", text)
                if_down(alias)
            return []

    def _lacks_the_table(self, alias: str) -> bool:
        database = connections[alias]
        if database.connection is not None:  # Otherwise it has just failed to answer.
            with suppress(Error, DatabaseUnavailable), self._connector.guarding(alias):
                tables = database.introspection.table_names()
                return OutboxEntry._meta.db_table not in tables
        return False

    def _relay(self, alias: str, deadline: float) -> None:
        """Oldest first. An app that is refused holds up no other."""
        table, blocked = OutboxEntry.objects.using(alias), set[str]()
        while time.monotonic() < deadline:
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
            done = self._move(alias, rows)
            blocked.update(row.app_id for row in rows if row.id not in done)

    def _relay_after_commit(self, written: list[tuple[str, OutboxEntry]]) -> TransactionCallbacks:
        own = {row.receipt: row for _, row in written}
        return TransactionCallbacks(lambda: self._relay_own(written[0][0], own))

    def _relay_own(self, alias: str, own: dict[Any, OutboxEntry]) -> None:
        started, done, log = time.monotonic(), set[int](), _transaction_of_the_log()
        published = {receipt: row for receipt, row in own.items() if row.app_id == FOR_THE_LOG}
        if published and log and log.in_atomic_block:
            log.on_commit(partial(self._relay_own, alias, published))
        try:
            if not self._cooldown.is_active:
                with self._connector.guarding(alias):
                    done = self._move(alias, outbox_rows.with_older_rows(alias, own))
        except Exception as error:
            self._cooldown.note_failure(started)
            logger.warning("Events wait in the outbox for recovery. %s", error)
        self._left_behind.update({row.app_id: alias for row in own.values() if row.id not in done})

    def _move(self, alias: str, rows: list[OutboxEntry]) -> set[int]:
        """Move rows to the event log or to Redis. Return the ids of those that wait no longer."""
        done = set[int]()
        published = [row for row in rows if row.app_id == FOR_THE_LOG]
        # A rollback there would lose the events, since their rows would be gone from here.
        if published and not _transaction_of_the_log():
            with outbox_rows.locked(alias, published) as current:
                outbox_rows.delete(alias, list(map(self._log, current)))
            done.update(row.id for row in published)
        if buffered := [row for row in rows if row.app_id != FOR_THE_LOG]:
            wakeups = list[Wakeup]()
            try:
                with outbox_rows.locked(alias, buffered) as current:
                    stored, wakeups = self._append(current)
                    outbox_rows.delete(alias, stored)
            finally:
                self._runtime.wake(wakeups)  # After the lock, since the broker may be slow.
            self._shorten_receipts(stored)  # Only now: while a row lasts, it may be relayed again.
            refused = {row.id for row in current} - {row.id for row in stored}
            done.update(row.id for row in buffered if row.id not in refused)
        return done

    def _log(self, row: OutboxEntry) -> OutboxEntry:
        publication = publication_of(row)
        event_ids = [event[0] for event in publication.events[:_PAGE_ROWS]]
        if not WebhookEvent.objects.filter(event_id__in=event_ids).exists():
            publishing.write(self._hub, publication)
        return row

    def _append(self, rows: list[OutboxEntry]) -> tuple[list[OutboxEntry], list[Wakeup]]:
        """Append rows to Redis. Return those that it now has, and the flushes to announce."""
        if not rows:
            return [], []
        runtime, appends, start = self._runtime, list(map(as_append, rows)), time.monotonic()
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
        return stored, [Wakeup(*pair) for pair in tickets.items()]

    def _shorten_receipts(self, rows: list[OutboxEntry]) -> None:
        receipts = [(from_column(row.app_id), row.receipt.hex) for row in rows]
        with suppress(WebhookBatchError):  # They expire in the end anyway.
            self._runtime.appender.expire_receipts(receipts, _RECEIPT_AFTERWARDS)


def _transaction_of_the_log() -> Any:
    """Return the event log's connection if the caller has a transaction open on it."""
    connection = django_hooks.open_transaction(primary())
    return None if connection is None or django_hooks.is_test_case(connection) else connection


def _refuse_to_go_on(alias: str) -> None:
    raise DatabaseUnavailable(f"The outbox of the database {alias!r} cannot be reached. Try again.")
