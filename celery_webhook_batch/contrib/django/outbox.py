"""The outbox: a table that keeps events from their transaction until they can be passed on.

To *relay* a row is to move its events on and delete it. Events from `buffer_event` go to Redis.
Events from `publish` use the outbox only on a database that lacks the event log, and go to that
log.

Any process may relay any row at any time, and holds the row's lock while doing so. An erasure takes
the same lock, so it either changes the row before the relay, or finds the events where they went.

A relay can die between appending a row to Redis and deleting it. Each append therefore leaves a
*receipt* in Redis, which makes a repeated append do nothing. The receipt lasts while the row might
still exist, and a few minutes more.
"""

import json
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from operator import itemgetter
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
from .databases import primary_alias
from .models import OutboxEntry, WebhookEvent
from .outbox_contents import PUBLISHED_APP_ID, as_append, events_of, publication_of, without_events
from .schemas import public_schema

logger = logging.getLogger(__name__)
T = TypeVar("T")

_RECEIPT_SECONDS, _RECEIPT_SECONDS_AFTER_DELETE = 7 * 86400, 180
_PAGE_ROWS, _PAGE_BYTES = 500, 4 * 2**20
HOW_TO_ADD = "Have the router's allow_migrate allow the app webhook_batch there, and migrate it."


def missing_from(alias: str) -> str:
    """Return the part of an error message which says that this database has no outbox table."""
    return f"a router keeps the webhook outbox out of the database {alias!r}"


def is_available(alias: str) -> bool:
    """Return whether the project's routers allow the outbox table in this database."""
    with public_schema(alias):
        return router.allow_migrate_model(alias, OutboxEntry)


def aliases() -> list[str]:
    """Return the aliases of the databases that may have an outbox, leaving out test mirrors."""
    return [
        alias
        for alias in connections
        if is_available(alias) and not connections[alias].settings_dict["TEST"]["MIRROR"]
    ]


class DjangoOutbox:
    """Saves events as rows in the caller's transaction, and moves them on after the commit.

    Events go to Redis, or to the event log if they were published. This class implements the
    `Outbox` protocol in `delivery/hub_protocol.py`.
    """

    def __init__(self, hub: HubContext, connector: DjangoConnector) -> None:
        self._hub, self._runtime, self._connector = hub, hub.runtime, connector
        self._failing_aliases: set[str] = set()
        self._cooldown = Cooldown()
        #: The endpoints whose rows this process could not relay, each with the alias of the
        #: database that has the rows. The keys are app ids as the `app_id` column holds them.
        self._left_behind: dict[str, str] = {}

    def store(self, connection: Any, append: Append) -> bool:
        """Save the events as an outbox row, and return whether they were saved.

        The row is written in the connection's open transaction. Nothing is saved if that database
        has no outbox. `connection` is `None` outside a transaction. The events are then saved only
        if earlier events for their endpoint are still in the outbox, to keep the order.
        """
        if connection is None:
            return self._write_if_behind(append)
        if not is_available(connection.alias):
            return False
        self._write(connection, self._make_row(append))
        return True

    def _make_row(self, append: Append) -> OutboxEntry:
        """Return an unsaved outbox row for the events.

        Raises `BufferFull` if the events alone exceed `max_backlog_bytes`.
        """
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
        """Insert the outbox row, to be moved to Redis or the event log after the commit."""
        outbox_rows.insert(connection.alias, row)
        django_hooks.keep_until_commit(
            connection, self._relay_after_commit, (connection.alias, row)
        )

    def _write_if_behind(self, append: Append) -> bool:
        """Save the events in the outbox if earlier events for their endpoint are still there.

        Return whether the events were saved. This handles events that are sent outside any
        transaction. They normally go straight to Redis, where they would overtake the earlier
        events. The outbox is queried only if this process has failed to move some of the endpoint's
        rows out of it.
        """
        if not self._left_behind:
            return False
        app_id = to_column(append.app_id)
        if (alias := self._left_behind.get(app_id)) is None:
            return False
        if not OutboxEntry.objects.using(alias).filter(app_id=app_id).exists():
            self._left_behind.pop(app_id, None)
            return False
        with transaction.atomic(alias):
            self._write(connections[alias], self._make_row(append))
        return True

    def must_take_publications(self, alias: str) -> bool:
        """Return whether `publish` must use this database's outbox even outside a transaction.

        Normally such an event goes straight to the event log, which is in another database. The
        outbox is needed in two cases. If earlier published events wait in the outbox, the new event
        must not overtake them. If the event log's database has an open transaction, a rollback
        there would lose the new event.

        Raises `DatabaseUnavailable` if the outbox cannot be read.
        """

        def check(alias: str) -> list[bool]:
            rows = OutboxEntry.objects.using(alias).filter(app_id=PUBLISHED_APP_ID)
            return [rows.exists() or bool(_open_event_log_transaction())]

        # The result is empty, and so false, if the database has never been migrated.
        return is_available(alias) and any(
            self._run_query(alias, check, if_down=_raise_unavailable)
        )

    def id_for_key(self, alias: str, digest: str | None) -> str | None:
        """Return the id of the published event with this idempotency key digest, or `None`.

        Both this database's outbox and the event log are searched.
        """
        if digest is None:
            return None
        waiting = OutboxEntry.objects.using(alias).filter(
            app_id=PUBLISHED_APP_ID, idempotency_key=json.dumps(digest)
        )
        # Search the outbox first, so that an event that moves to the log meanwhile is still found.
        for row in outbox_rows.read(alias, list(waiting.values_list("id", flat=True)[:1])):
            return publication_of(row).events[0][0]
        return self._hub.store.event_with_key(digest)

    def write_publication(self, connection: Any, publication: Publication) -> None:
        """Save published events as an outbox row, in the connection's open transaction.

        This is for a database other than the one that holds the event log. The events are moved to
        the event log after the commit.
        """
        self._connector.require_workers_table(connection.alias, OutboxEntry._meta.db_table)
        text, count = publication.to_json(), len(publication.events)
        row = OutboxEntry(
            app_id=PUBLISHED_APP_ID,
            events=text,
            size=len(text),
            event_count=count,
            idempotency_key=json.dumps(publication.idempotency_digest),
        )
        self._write(connection, row)

    def relay(self, seconds: float) -> None:
        """Move the events left in every database's outbox to Redis or the event log.

        Each database gets about `seconds`. A failure is logged, not raised.
        """
        for alias in aliases():
            try:
                with self._connector.guarding(alias):
                    self._relay_database(alias, time.monotonic() + seconds)
                self._failing_aliases.discard(alias)
            except (Error, WebhookBatchError) as error:
                # A database other than the default may be a replica, or never have been migrated,
                # so its failure is logged only once.
                if alias == DEFAULT_DB_ALIAS or alias not in self._failing_aliases:
                    text = first_line(error)
                    logger.warning("Could not relay the outbox of database %r: %s", alias, text)
                self._failing_aliases.add(alias)

    def backlogs(self, app_ids: Sequence[str] | None) -> tuple[dict[str, Backlog], bool]:
        """Return each endpoint's outbox backlog by app id, and whether every database answered."""
        totals, unreachable = dict[str, Backlog](), list[str]()
        for alias in aliases():
            for app_id, backlog in self._run_query(
                alias, outbox_rows.backlogs, app_ids, if_down=unreachable.append
            ):
                events, age = totals.get(app_id, (0, 0))
                totals[app_id] = Backlog(events + backlog.events, max(age, backlog.oldest_age))
        return totals, not unreachable

    def peek(self, app_id: str) -> Iterator[bytes]:
        """Yield the endpoint's waiting events, one outbox row at a time, joined by newlines."""
        for alias in aliases():
            summaries = self._run_query(alias, outbox_rows.rows_without_events, app_id)
            for page in pages_by_size(summaries, lambda row: row.size, _PAGE_BYTES):
                rows = self._run_query(alias, outbox_rows.read, [row.id for row in page])
                yield from (bytes(row.events) for row in rows)

    def purge(self, app_id: str) -> int:
        """Delete the endpoint's outbox rows in all databases, and return their event count."""

        def delete(alias: str) -> list[OutboxEntry]:
            outbox_rows.delete(alias, rows := outbox_rows.rows_without_events(alias, app_id))
            return rows

        return sum(row.event_count for alias in aliases() for row in self._run_query(alias, delete))

    def erase(
        self, is_erased: Callable[[str | None, str | None, str], bool], *, dry_run: bool
    ) -> None:
        """Remove the events for which `is_erased` is true from every database's outbox.

        `is_erased` is called with an event's app id, tenant and JSON. The app id is `None` for an
        event from `publish`, and the tenant is `None` for an event from `buffer_event`. With
        `dry_run`, `is_erased` is still called, but nothing is removed.
        """

        def erase_in(alias: str) -> Iterable[None]:
            sizes = OutboxEntry.objects.using(alias).order_by("id").values_list("id", "size")
            for page in pages_by_size(sizes, itemgetter(1), _PAGE_BYTES):
                for row in outbox_rows.read(alias, [row_id for row_id, _ in page]):
                    erased = {event[2] for event in events_of(row) if is_erased(*event)}
                    if erased and not dry_run:
                        with outbox_rows.locked(alias, [row]) as current:
                            for unsent in current:
                                outbox_rows.replace(alias, unsent, *without_events(unsent, erased))
            return ()

        for alias in aliases():
            self._run_query(alias, erase_in, if_down=_raise_unavailable)

    def _run_query(
        self,
        alias: str,
        function: Callable[..., Iterable[T]],
        *arguments: object,
        if_down: Callable[[str], None] = lambda alias: None,
    ) -> list[T]:
        """Return the results of `function(alias, *arguments)` as a list, handling database errors.

        If the default database or the event log's database fails, raise `DatabaseUnavailable`.

        If any other database fails, return an empty list, because the application may use that
        database only for reporting. A warning is logged and `if_down(alias)` is called, unless the
        database is up and merely lacks the outbox table.
        """
        try:
            with self._connector.guarding(alias):
                return list(function(alias, *arguments))
        except (Error, DatabaseUnavailable) as error:
            text = f"The database {alias!r} cannot be read: {first_line(error).rstrip('.')}."
            if alias in (DEFAULT_DB_ALIAS, primary_alias()):
                raise DatabaseUnavailable(text) from None
            if not self._lacks_the_table(alias):
                logger.warning("%s Its outbox is left out.", text)
                if_down(alias)
            return []

    def _lacks_the_table(self, alias: str) -> bool:
        """Return whether the database answers but has no outbox table."""
        database = connections[alias]
        # With no connection, the database has just failed to answer.
        if database.connection is not None:
            with suppress(Error, DatabaseUnavailable), self._connector.guarding(alias):
                tables = database.introspection.table_names()
                return OutboxEntry._meta.db_table not in tables
        return False

    def _relay_database(self, alias: str, deadline: float) -> None:
        """Move this database's outbox rows to Redis or the event log, oldest first.

        Stop when none is left or `deadline` has passed. An endpoint whose rows cannot be moved is
        skipped, so that it holds up no other.
        """
        table, blocked = OutboxEntry.objects.using(alias), set[str]()
        while time.monotonic() < deadline:
            # Always read from the start: a row with a lower id may have been committed meanwhile.
            page = table.exclude(app_id__in=blocked).order_by("id")
            sizes = page.values_list("id", "size")[:_PAGE_ROWS]
            first_page = next(pages_by_size(sizes, itemgetter(1), _PAGE_BYTES), [])
            if not (ids := [row_id for row_id, _ in first_page]):
                return
            # This deletes nothing, but fails on a read-only replica. A replica's rows must not be
            # relayed, because they may have been deleted on the primary long ago.
            table.filter(id=0).delete()
            rows = outbox_rows.read(alias, ids)
            done = self._move(alias, rows)
            blocked.update(row.app_id for row in rows if row.id not in done)

    def _relay_after_commit(self, written: list[tuple[str, OutboxEntry]]) -> TransactionCallbacks:
        """Return an after-commit callback that moves the outbox rows to Redis or the event log."""
        new_rows = {row.receipt: row for _, row in written}
        return TransactionCallbacks(lambda: self._relay_committed(written[0][0], new_rows))

    def _relay_committed(self, alias: str, new_rows: dict[Any, OutboxEntry]) -> None:
        """Move the outbox rows that a transaction has just committed to Redis or the event log.

        `new_rows` is keyed by each row's `receipt`, a UUID. A failure is logged, not raised, and
        the rows wait for the periodic `recover` task. Published events cannot be moved while the
        event log's database is in an `atomic` block, so they are tried again after that block
        commits.
        """
        started, done, log_connection = time.monotonic(), set[int](), _open_event_log_transaction()
        published = {
            receipt: row for receipt, row in new_rows.items() if row.app_id == PUBLISHED_APP_ID
        }
        if published and log_connection and log_connection.in_atomic_block:
            log_connection.on_commit(partial(self._relay_committed, alias, published))
        try:
            if not self._cooldown.is_active:
                with self._connector.guarding(alias):
                    done = self._move(alias, outbox_rows.with_older_rows(alias, new_rows))
        except Exception as error:
            self._cooldown.note_failure(started)
            logger.warning("Events wait in the outbox for the next recovery sweep. %s", error)
        self._left_behind.update(
            {row.app_id: alias for row in new_rows.values() if row.id not in done}
        )

    def _move(self, alias: str, rows: list[OutboxEntry]) -> set[int]:
        """Move rows' events to the event log or to Redis, and return the ids of the finished rows.

        A row is finished if it was moved, or if another process had already deleted it.
        """
        done = set[int]()
        published = [row for row in rows if row.app_id == PUBLISHED_APP_ID]
        # Wait while the event log's database has an open transaction. Its rollback would lose the
        # events, because their outbox rows would already be deleted.
        if published and not _open_event_log_transaction():
            with outbox_rows.locked(alias, published) as current:
                outbox_rows.delete(alias, list(map(self._write_to_event_log, current)))
            done.update(row.id for row in published)
        if buffered := [row for row in rows if row.app_id != PUBLISHED_APP_ID]:
            wakeups = list[Wakeup]()
            try:
                with outbox_rows.locked(alias, buffered) as current:
                    stored, wakeups = self._append_to_redis(current)
                    outbox_rows.delete(alias, stored)
            finally:
                # Schedule the flushes after the row locks are released, because the broker may be
                # slow.
                self._runtime.dispatch_flushes(wakeups)
            # Only after the deletion: while a row exists, it may be relayed again.
            self._shorten_receipts(stored)
            refused = {row.id for row in current} - {row.id for row in stored}
            done.update(row.id for row in buffered if row.id not in refused)
        return done

    def _write_to_event_log(self, row: OutboxEntry) -> OutboxEntry:
        """Add the row's events to the event log, unless an earlier try did, and return the row."""
        publication = publication_of(row)
        event_ids = [event[0] for event in publication.events[:_PAGE_ROWS]]
        if not WebhookEvent.objects.filter(event_id__in=event_ids).exists():
            publishing.write(self._hub, publication)
        return row

    def _append_to_redis(self, rows: list[OutboxEntry]) -> tuple[list[OutboxEntry], list[Wakeup]]:
        """Append the outbox rows' events to Redis.

        Return (the rows that Redis accepted, a `Wakeup` for each endpoint that now needs a Celery
        task to send its events). The caller must schedule those tasks.
        """
        if not rows:
            return [], []
        runtime, appends, start = self._runtime, list(map(as_append, rows)), time.monotonic()
        receipts = Receipts(
            [row.receipt.hex.encode() for row in rows], b"1", _RECEIPT_SECONDS * 1000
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
            logger.warning("The events of endpoint %r wait in the outbox. %s", app_id, error)
        return stored, [Wakeup(*pair) for pair in tickets.items()]

    def _shorten_receipts(self, rows: list[OutboxEntry]) -> None:
        """Make the Redis receipts of these deleted outbox rows expire soon.

        A receipt is a key that keeps a row's events from being added to Redis twice. Once the row
        is deleted, its receipt is needed only briefly.
        """
        receipts = [(from_column(row.app_id), row.receipt.hex) for row in rows]
        with suppress(WebhookBatchError):  # If this fails, the receipts still expire later.
            self._runtime.appender.expire_receipts(receipts, _RECEIPT_SECONDS_AFTER_DELETE)


def _open_event_log_transaction() -> Any:
    """Return the event log's connection if the caller has a transaction open on it, or `None`.

    The transaction that Django's `TestCase` wraps around a test does not count.
    """
    connection = django_hooks.open_transaction(primary_alias())
    return None if connection is None or django_hooks.is_test_case(connection) else connection


def _raise_unavailable(alias: str) -> None:
    raise DatabaseUnavailable(f"The outbox of the database {alias!r} cannot be reached. Try again.")
