"""The queries with which pruning follows each tenant's `history_days`.

`hub/jobs/retention.py` explains the walks and the reviews that use these queries.
"""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple

from ...base.paging import PAGE, pages
from ..records import digest
from .database import Database, as_dict
from .deliveries import PARTS_IN_A_QUERY
from .history import to_column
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
    """The requests or the events of one period of time."""

    #: By row id, each request's app id as it is stored, or each event's tenant.
    owners: dict[int, str]
    #: The time of the latest row.
    through: datetime


class Review(NamedTuple):
    """The unfinished review of the history of a tenant whose `history_days` have changed."""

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
        """Return the time that the walk with this key has reached, or `None` if it is new."""
        rest = "FROM @keys AS publish_key WHERE digest = :key"
        rows = self.db.select(["publish_key.pruned_through"], rest, key=key)
        return rows[0][0] if rows else None

    def save_pruned_through(self, key: str, time: datetime) -> None:
        """Save the time that a walk has reached. Like any key, the row is deleted a day later."""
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

        The result has every row with the same time as its latest row, so a walk can resume after
        that time. Nothing is locked.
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

    def history_days_of(self, tenants: Collection[str]) -> dict[str, int | None]:
        """Return the `history_days` of each of these tenants that has a row."""
        rest, keys = "FROM @tenants WHERE :among", map(digest, tenants)
        return as_dict(self.db.select_among(["tenant", "history_days"], rest, "digest", keys))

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
        """Prune the events with these row ids, whose tenants' days are over, like `prune_events`.

        First delete the requests that carried the events and were last attempted before `before`,
        since a request to an endpoint for all tenants would otherwise keep the events for longer.
        Return the row ids of the events that were skipped, because they are locked or gone.
        """
        db = self.db
        rest = "FROM @links AS link WHERE :among"
        carriers = db.select_among(["DISTINCT batch_id"], rest, "link.position", positions)
        self.prune_these_requests([pk for (pk,) in carriers], before)
        with db.transaction():
            rest = f"FROM @events WHERE :among{db.dialect.lock_if_free}"
            locked = [pk for (pk,) in db.select_among(["id"], rest, "id", positions)]
            prune_locked_events(db, locked, look_again_from)
        return set(positions) - set(locked)

    def due_reviews(self, limit: int) -> list[str]:
        """Return the tenants whose reviews have waited longest for their next page."""
        return self.db.column(
            "SELECT tenant FROM @tenants WHERE review_at <= :now ORDER BY review_at LIMIT :limit",
            now=self.db.connector.now(),
            limit=limit,
        )

    def lock_review(self, tenant: str) -> Review | None:
        """Lock the tenant's row and return its review, or `None` if it has none or is locked."""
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
        """Make the events' ages count from their publication again, or at most from `earliest`.

        This concerns the events that pruning has kept under shorter days. Locked ones are skipped.
        """
        db = self.db
        rest = "FROM @events WHERE :among AND prunable_from > created_at AND prunable_from > :at"
        postponed = [pk for (pk,) in db.select_among(["id"], rest, "id", positions, at=earliest)]
        rest = f"FROM @events WHERE :among{db.dialect.lock_if_free}"
        db.run_among(
            "UPDATE @events SET prunable_from = "
            "CASE WHEN created_at > :at THEN created_at ELSE :at END WHERE :among",
            "id",
            [pk for (pk,) in db.select_among(["id"], rest, "id", postponed)],
            at=earliest,
        )
