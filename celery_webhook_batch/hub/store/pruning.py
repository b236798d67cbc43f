"""Deletes old rows, and all the rows of an endpoint that is purged, one page per transaction.

Each `prune_` method deletes one page, and returns whether it found any rows. It skips rows that
another transaction has locked. On MySQL and MariaDB, the deletion may still wait for a locked row:
if the page is a large part of the table, InnoDB scans the whole table.
"""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from ...base.paging import PAGE, pages_by_size
from ..records import UNFINISHED
from .database import Database
from .events import delete_with_deliveries, still_needed
from .history import delete_requests, to_column
from .jobs import IS_FINISHED, awaited_by_backfills
from .schema import TABLES
from .sql import Sql

#: These limits keep each page's transaction short.
EVENTS_IN_A_PAGE, _LINKS_IN_A_PAGE = 500, 10_000
#: The condition that a delivery is finished, and that no job has yet to come to it.
_IS_DONE = Sql(
    "state NOT IN :unfinished AND NOT EXISTS (SELECT 1 FROM @recoveries AS recovery "
    "WHERE recovery.endpoint_id = delivery.endpoint_id "
    "AND recovery.position < delivery.event_id AND recovery.last >= delivery.event_id)",
    unfinished=UNFINISHED,
)


class PurgedPage(NamedTuple):
    """What one page of a purge has deleted."""

    rows: int
    #: How many of the rows were deliveries that were waiting or set aside.
    unfinished: int = 0


def prune_locked_events(
    db: Database, positions: Collection[int], look_again_from: datetime
) -> None:
    """Delete or postpone old events that the caller has locked, as `prune_events` describes."""
    rest = "FROM @links AS link WHERE :among"
    carried = db.column_among("DISTINCT link.position", rest, "link.position", positions)
    unsent = set(positions).difference(carried)
    unneeded = unsent - still_needed(db, unsent, _IS_DONE) - awaited_by_backfills(db, unsent)
    db.update("events", set(positions) - unneeded, {"prunable_from": look_again_from})
    delete_with_deliveries(db, unneeded)


def delete_some_requests(db: Database, sizes: Sequence[Sequence[int]]) -> set[int]:
    """Delete requests from the start of `sizes`, as many as fit in one short transaction.

    Each item of `sizes` has a request's id and its number of events. Return the ids of the deleted
    requests. If another transaction has locked one of them, this call waits.
    """
    page = next(pages_by_size(sizes, lambda row: row[1], _LINKS_IN_A_PAGE), [])
    delete_requests(db, pks := {pk for pk, _ in page})
    return pks


class Pruning:
    """The store's operations that delete old or purged rows."""

    db: Database

    def prune_events(self, before: datetime, look_again_from: datetime) -> bool:
        """Delete one page of events published before `before`. Return whether any were that old.

        An event is kept if one of its deliveries is waiting or set aside, or if a request in the
        history contains the event. It is also kept if an unfinished job may still send it.
        Later pruning treats a kept event as if it had been published at `look_again_from`.
        """
        db = self.db
        with db.transaction():
            old = db.column(
                "SELECT id FROM @events WHERE prunable_from < :before ORDER BY prunable_from "
                f"LIMIT :limit{db.dialect.lock_if_free}",
                before=before,
                limit=EVENTS_IN_A_PAGE,
            )
            prune_locked_events(db, old, look_again_from)
        return bool(old)

    def prune_requests(self, before: datetime) -> bool:
        """Delete one page of the requests whose last attempt was before `before`.

        Return whether any request was deleted.
        """
        with self.db.transaction():
            sizes = self.db.select(
                ["id", "event_count"],
                "FROM @requests WHERE last_attempt_at < :before ORDER BY last_attempt_at "
                f"LIMIT :limit{self.db.dialect.lock_if_free}",
                before=before,
                limit=PAGE,
            )
            return bool(delete_some_requests(self.db, sizes))

    def prune_keys(self, before: datetime) -> bool:
        """Delete one page each of old idempotency keys, rate limit counts and tombstones.

        Return whether anything was deleted.
        """
        times = {"keys": "created_at", "limited_actions": "at", "tombstones": "until"}
        deleted = [
            self._delete_a_page(table, Sql(f"{column} < :before", before=before))
            for table, column in times.items()
        ]
        return any(deleted)

    def prune_jobs(self, before: datetime) -> bool:
        """Delete one page of old, finished jobs. Return whether there were any."""
        finished = Sql("created_at < :before", before=before) & IS_FINISHED
        return self._delete_a_page("recoveries", finished)

    def prune_audit_log(self, before: datetime) -> bool:
        """Delete one page of old audit entries. Return whether there were any."""
        return self._delete_a_page("audit", Sql("at < :before", before=before))

    def holds_more_than(self, app_id: str, count: int) -> bool:
        """Return whether the endpoint has over `count` requests, or over `count` deliveries."""
        return any(
            self.db.column(
                f"SELECT 1 FROM @{table} WHERE :of_endpoint LIMIT 1 OFFSET :count",
                of_endpoint=self.db.dialect.equals(column, to_column(app_id)),
                count=count,
            )
            for table, column in (("requests", "app_id"), ("deliveries", "endpoint_id"))
        )

    def purge(self, app_id: str) -> int:
        """Delete all of an endpoint's jobs, history and deliveries, as `purge_page` describes.

        Return how many of the deleted deliveries were waiting or set aside.
        """
        stored_id, unfinished = to_column(app_id), 0
        of_endpoint = self.db.dialect.equals("endpoint_id", stored_id)
        self.db.delete("recoveries", "endpoint_id", [stored_id], of_endpoint)
        while (page := self.purge_page(app_id)).rows:
            unfinished += page.unfinished
        return unfinished

    def purge_page(self, app_id: str) -> PurgedPage:
        """Delete one page of an endpoint's requests or, if there are none, of its deliveries.

        An event is deleted with its delivery, unless another endpoint has the event too, or is
        about to get the event from a backfill.
        """
        db, stored_id = self.db, to_column(app_id)
        if requests := self._page("requests", "id", db.dialect.equals("app_id", stored_id)):
            with db.transaction():
                delete_requests(db, [pk for (pk,) in requests])
            return PurgedPage(len(requests))
        of_endpoint = db.dialect.equals("endpoint_id", stored_id)
        if not (deliveries := self._page("deliveries", "event_id, state, id", of_endpoint)):
            return PurgedPage(0)
        positions = [position for position, _, _ in deliveries]
        with db.transaction():
            # Lock the events first. Otherwise two concurrent purges would each keep a shared event
            # for the sake of the other's delivery.
            db.lock_rows("events", positions)
            db.delete("deliveries", "id", [pk for _, _, pk in deliveries])
            rest = "FROM @deliveries WHERE :among"
            shared = db.column_among("DISTINCT event_id", rest, "event_id", positions)
            unshared = set(positions).difference(shared)
            db.delete("events", "id", unshared - awaited_by_backfills(db, unshared))
        return PurgedPage(len(deliveries), sum(state in UNFINISHED for _, state, _ in deliveries))

    def tenant_of_rows(self, app_id: str) -> str:
        """Return a tenant to record in the job that deletes a deleted endpoint's remaining rows.

        The endpoint's own row is gone, so the tenant is read from any one event that has a delivery
        to the endpoint. Return "" if there is no such event.
        """
        tenants = self.db.column(
            "SELECT tenant FROM @events "
            "WHERE id = (SELECT event_id FROM @deliveries WHERE endpoint_id = :app_id LIMIT 1)",
            app_id=app_id,
        )
        return str(tenants[0]) if tenants else ""

    def _page(self, table: str, columns: str, condition: Sql, lock: str = "") -> list[Any]:
        """Return the given columns of at most `PAGE` rows that meet the condition."""
        rest = f"FROM @{table} WHERE :condition LIMIT :limit{lock}"
        return list(self.db.select([columns], rest, condition=condition, limit=PAGE))

    def _delete_a_page(self, table: str, condition: Sql) -> bool:
        """Delete at most `PAGE` rows that meet the condition, and return whether there were any.

        A row that another transaction has locked is left for later.
        """
        db, key = self.db, TABLES[table].key
        with db.transaction():
            rows = self._page(table, key, condition, db.dialect.lock_if_free)
            db.delete(table, key, [value for (value,) in rows])
        return bool(rows)
