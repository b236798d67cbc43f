"""Deletes what is old, or belongs to an app that is purged. Each page is a transaction.

A `prune_` operation deletes one page, waits for no lock, and returns whether it found anything.
"""

from datetime import datetime
from typing import Any

from ...base.paging import PAGE, pages_by_size
from ..records import UNFINISHED
from .database import Database
from .events import delete_with_deliveries, still_needed
from .history import delete_requests, to_column
from .schema import TABLES
from .sql import Sql

#: These keep a page's transaction short.
_EVENTS_IN_A_PAGE, _LINKS_IN_A_PAGE = 500, 10_000
_IS_DONE = Sql(
    "state NOT IN :owed AND NOT EXISTS (SELECT 1 FROM @recoveries AS recovery "
    "WHERE recovery.endpoint_id = delivery.endpoint_id "
    "AND recovery.position < delivery.event_id AND recovery.last >= delivery.event_id)",
    owed=UNFINISHED,
)


class Pruning:
    db: Database

    def prune_events(self, before: datetime, look_again_from: datetime) -> bool:
        """Delete old events. One that is still needed counts as published at `look_again_from`.

        An event is needed if it is owed, a recovery has yet to reach it, or a request carried it.
        """
        db = self.db
        with db.transaction():
            old = db.column(
                "SELECT id FROM @events WHERE prunable_from < :before ORDER BY prunable_from "
                f"LIMIT :most{db.dialect.lock_if_free}",
                before=before,
                most=_EVENTS_IN_A_PAGE,
            )
            rest = "FROM @links AS link WHERE :among"
            carried = db.select_among(["DISTINCT link.position"], rest, "link.position", old)
            unsent = set(old) - {position for (position,) in carried}
            unneeded = unsent - still_needed(db, unsent, _IS_DONE)
            db.update("events", set(old) - unneeded, {"prunable_from": look_again_from})
            delete_with_deliveries(db, unneeded)
        return bool(old)

    def prune_requests(self, before: datetime) -> bool:
        """Delete the oldest requests whose last attempt was before then."""
        with self.db.transaction():
            sizes = self.db.select(
                ["id", "event_count"],
                "FROM @requests WHERE last_attempt_at < :before ORDER BY last_attempt_at "
                f"LIMIT :most{self.db.dialect.lock_if_free}",
                before=before,
                most=PAGE,
            )
            page = next(pages_by_size(sizes, lambda row: row[1], _LINKS_IN_A_PAGE), [])
            delete_requests(self.db, [pk for pk, _ in page])
        return bool(page)

    def prune_keys(self, before: datetime) -> bool:
        """Delete a page each of old idempotency keys, counted actions and tombstones."""
        times = {"keys": "created_at", "limited_actions": "at", "tombstones": "until"}
        found = [
            self._delete_a_page(table, Sql(f"{column} < :before", before=before))
            for table, column in times.items()
        ]
        return any(found)

    def prune_recoveries(self, before: datetime) -> bool:
        finished = Sql("created_at < :before AND position >= last", before=before)
        return self._delete_a_page("recoveries", finished)

    def holds_more_than(self, app_id: str, count: int) -> bool:
        """Return whether the app has more requests, or more deliveries, than that."""
        return any(
            self.db.column(
                f"SELECT 1 FROM @{table} WHERE :own LIMIT 1 OFFSET :count",
                own=self.db.dialect.equals(column, to_column(app_id)),
                count=count,
            )
            for table, column in (("requests", "app_id"), ("deliveries", "endpoint_id"))
        )

    def purge(self, app_id: str) -> int:
        """Delete an app's history and deliveries, and the events that no other endpoint has.

        Return how many events it was still owed.
        """
        db, column, owed = self.db, to_column(app_id), 0
        while requests := self._page("requests", "id", db.dialect.equals("app_id", column)):
            with db.transaction():
                delete_requests(db, [pk for (pk,) in requests])
        own = db.dialect.equals("endpoint_id", column)
        db.delete("recoveries", "endpoint_id", [column], own)
        while deliveries := self._page("deliveries", "event_id, state", own):
            positions = sorted(position for position, _ in deliveries)
            with db.transaction():
                # Or two purges would each leave an event for the other's delivery.
                rest = f"FROM @events WHERE :among ORDER BY id{db.dialect.lock}"
                db.select_among(["id"], rest, "id", positions)
                db.delete("deliveries", "event_id", positions, own)
                rest = "FROM @deliveries WHERE :among"
                shared = db.select_among(["DISTINCT event_id"], rest, "event_id", positions)
                db.delete("events", "id", set(positions) - {position for (position,) in shared})
            owed += sum(state in UNFINISHED for _, state in deliveries)
        return owed

    def _page(self, table: str, columns: str, condition: Sql) -> list[Any]:
        rest = f"FROM @{table} WHERE :condition LIMIT :most"
        return list(self.db.select([columns], rest, condition=condition, most=PAGE))

    def _delete_a_page(self, table: str, condition: Sql) -> bool:
        key = TABLES[table].key
        keys = [value for (value,) in self._page(table, key, condition)]
        self.db.delete(table, key, keys, condition)
        return bool(keys)
