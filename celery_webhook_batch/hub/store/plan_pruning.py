"""Queries that prune each tenant's history according to the `history_days` of its plan.

`hub/jobs/retention.py` runs these queries, and explains how the pruning works.
"""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple

from ...base.paging import PAGE, pages
from ..records import digest
from .database import Database, as_dict
from .deliveries import PARTS_IN_A_QUERY
from .history import requests_carrying, to_column
from .pruning import EVENTS_IN_A_PAGE, delete_some_requests, prune_locked_events
from .schema import TABLES
from .sql import ALWAYS, Sql
from .tenants import delete_if_empty

HistoryTable = Literal["requests", "events"]

#: For each table, the indexed column by which its rows age, and the column that names their owner.
_COLUMNS = {
    "requests": ("request.last_attempt_at", "app_id"),
    "events": ("event.prunable_from", "tenant"),
}
_ROWS_READ_AT_ONCE = 2000


class AgedRows(NamedTuple):
    """A page of requests or events that were read, oldest first, to see which can be pruned."""

    #: By row id, each request's app id as it is stored, or each event's tenant.
    owners: dict[int, str]
    #: The time of the latest row.
    through: datetime


class Review(NamedTuple):
    """The progress of pruning one tenant's history again after its `history_days` changed."""

    tenant: str
    history_days: int | None
    #: The row id of the last event that has been reviewed, or 0.
    position: int


class PlanPruning:
    """The store's operations that prune the history by tenants' plans."""

    db: Database

    def planned_history_days(self, above: int = 0) -> list[int]:
        """Return each distinct `history_days` among the plans that exceeds `above`, in order."""
        query = (
            "SELECT history_days FROM @tenants WHERE history_days > :days "
            "ORDER BY history_days LIMIT 1"
        )
        lengths = [above]
        while longer := self.db.column(query, days=lengths[-1]):
            lengths += longer
        return lengths[1:]

    def pruned_through(self, key: str) -> datetime | None:
        """Return how far a pruning pass has read its table, as the time of the last row read.

        `key` identifies the pass. There is one pass for each table and each distinct value of
        `history_days`. Return `None` if no time is saved for the pass.
        """
        rest = "FROM @keys AS publish_key WHERE digest = :key"
        rows = self.db.select(["publish_key.pruned_through"], rest, key=key)
        return rows[0][0] if rows else None

    def save_pruned_through(self, key: str, time: datetime) -> None:
        """Save the time up to which the pass of pruning that `key` identifies has read its table.

        The time is kept in the table of idempotency keys, so its row is deleted a day later.
        """
        db, row = self.db, {"created_at": self.db.connector.now(), "pruned_through": time}
        insertion = db.dialect.insertion_unless_present(
            "keys", row | {"digest": key, "event_id": ""}
        )
        with db.transaction():
            db.execute(insertion)
            db.update("keys", [key], row)

    def rows_aged(
        self, table: HistoryTable, after: datetime | None, before: datetime
    ) -> AgedRows | None:
        """Return the oldest rows whose time is between `after` and `before`, if there are any.

        A page never ends between two rows with the same time. So the caller can read the next page
        by passing the time of the last row as `after`. Nothing is locked.
        """
        db, (time, owner) = self.db, _COLUMNS[table]
        start = f"FROM @{table} AS {TABLES[table].alias} WHERE :is_later AND {time}"
        is_later = Sql(f"{time} > :after", after=after) if after else ALWAYS
        # A page ends after so many rows or, if there are fewer, with the last row.
        for ending in (f"LIMIT 1 OFFSET {_ROWS_READ_AT_ONCE - 1}", "DESC LIMIT 1"):
            rest = f"{start} < :before ORDER BY {time} {ending}"
            for (last,) in db.select([time], rest, is_later=is_later, before=before):
                rest = f"{start} <= :last ORDER BY {time}"
                rows = db.select(["id", owner], rest, is_later=is_later, last=last)
                return AgedRows(as_dict(rows), last)
        return None

    def prune_these_requests(self, pks: Collection[int], before: datetime) -> set[int]:
        """Delete those of the requests whose last attempt was before `before`.

        Return the ids of the requests that were skipped, because they are locked or gone.
        """
        db, rest = self.db, f"FROM @requests AS request WHERE :among{self.db.dialect.lock_if_free}"
        columns, skipped, left = ["id", "event_count", "request.last_attempt_at"], set(), set(pks)
        while left:
            with db.transaction():
                rows = db.select_among(columns, rest, "id", left)
                skipped |= left - {pk for pk, _, _ in rows}
                old = [(pk, size) for pk, size, at in rows if at < before]
                left = {pk for pk, _ in old} - delete_some_requests(db, old)
        return skipped

    def prune_these_events(
        self, positions: Collection[int], before: datetime, look_again_from: datetime
    ) -> set[int]:
        """Prune the events with these row ids, which are older than their tenants' plans allow.

        An event that is still needed is kept, as `prune_events` describes.

        First, the requests that carried the events are deleted, if their last attempt was before
        `before`. A request keeps its events from being pruned, and a request to an endpoint that
        gets all tenants' events could otherwise outlast this tenant's `history_days`.

        Return the row ids of the events that were skipped, because they are locked or gone.
        """
        db = self.db
        self.prune_these_requests(requests_carrying(db, positions), before)
        with db.transaction():
            locked = db.lock_free_rows("events", positions)
            prune_locked_events(db, locked, look_again_from)
        return set(positions) - set(locked)

    def due_reviews(self, limit: int) -> list[str]:
        """Return the tenants whose history is due to be pruned after a change of `history_days`.

        The tenants that have waited longest for their next page come first.
        """
        return self.db.column(
            "SELECT tenant FROM @tenants WHERE review_at <= :now ORDER BY review_at LIMIT :limit",
            now=self.db.connector.now(),
            limit=limit,
        )

    def lock_review(self, tenant: str) -> Review | None:
        """Lock the tenant's row, and return the progress of pruning after its plan changed.

        Return `None` if no such pruning is under way, or if another transaction has locked the row.
        """
        rows = self.db.select(
            ["history_days", "reviewed_position"],
            f"FROM @tenants WHERE digest = :key{self.db.dialect.lock_if_free}",
            key=digest(tenant),
        )
        return Review(tenant, *rows[0]) if rows and rows[0][1] is not None else None

    def continue_review(self, tenant: str, position: int, at: datetime) -> None:
        row = {"review_at": at, "reviewed_position": position}
        self.db.update("tenants", [digest(tenant)], row)

    def end_review(self, tenant: str) -> None:
        self.db.update("tenants", [digest(tenant)], {"review_at": None, "reviewed_position": None})
        delete_if_empty(self.db, tenant)

    def old_requests_of(self, tenant: str, before: datetime) -> list[int]:
        """Return the ids of some of the tenant's requests that were last tried before `before`."""
        db = self.db

        def oldest(app_id: Any, limit: Any) -> Sql:
            return Sql(
                "SELECT id, last_attempt_at FROM @requests WHERE :of_endpoint "
                "ORDER BY app_id, last_attempt_at LIMIT :limit",
                of_endpoint=db.dialect.index_prefix("app_id", app_id),
                limit=limit,
            )

        app_ids = db.column(
            "SELECT app_id FROM @endpoints AS endpoint "
            "WHERE :of_tenant AND endpoint.all_tenants IS NOT TRUE",
            of_tenant=db.dialect.equals("tenant", tenant),
        )
        for page in pages(map(to_column, app_ids), PARTS_IN_A_QUERY):
            if pks := db.column(
                "SELECT id FROM (:oldest) AS request WHERE last_attempt_at < :before",
                oldest=db.dialect.for_each(oldest, dict.fromkeys(page, PAGE // len(page))),
                before=before,
            ):
                return pks
        return []

    def next_events_of(self, tenant: str, position: int) -> tuple[dict[int, datetime], int | None]:
        """Read one page of the tenant's events after the row id `position`.

        Return their publication times by row id, and the row id after which the next page starts.
        That row id is `None` if this page is the last.
        """
        db = self.db
        pks = db.column(
            "SELECT id FROM @events WHERE :rest_of_tenant ORDER BY tenant, id LIMIT :limit",
            rest_of_tenant=db.dialect.index_range("tenant", tenant, "id", position),
            limit=EVENTS_IN_A_PAGE,
        )
        rest = "FROM @events AS event WHERE :among"
        rows = db.select_among(["id", "tenant", "event.created_at"], rest, "id", pks)
        # MariaDB's comparison ignores case.
        times = {pk: created_at for pk, name, created_at in rows if name == tenant}
        return times, pks[-1] if len(pks) == EVENTS_IN_A_PAGE else None

    def undo_postponement(self, positions: Sequence[int], earliest: datetime) -> None:
        """Move these events' `prunable_from` back, after their tenant's `history_days` changed.

        Pruning measures an event's age from `prunable_from`. When an old event is still needed,
        pruning moves that time forward, just far enough for the event to come up again a little
        later. The distance depends on `history_days`. If the tenant's `history_days` have grown
        since, the event would now be kept for too long.

        So the time is reset to the event's publication or to `earliest`, whichever is later. It is
        never moved forward. Events that another transaction has locked are skipped.
        """
        db = self.db
        rest = "FROM @events WHERE :among AND prunable_from > created_at AND prunable_from > :at"
        postponed = db.column_among("id", rest, "id", positions, at=earliest)
        db.run_among(
            "UPDATE @events SET prunable_from = "
            "CASE WHEN created_at > :at THEN created_at ELSE :at END WHERE :among",
            "id",
            db.lock_free_rows("events", postponed),
            at=earliest,
        )
