"""Queries on the rows that record unfinished work, so that the work survives a crash.

The work is mails to customers (notices), endpoint changes that Redis has yet to get (syncs), and
erasures that Redis has yet to carry out. The erasures' tombstones are here too.
"""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import Any

from ..records import Erasure, Notice, Sync, Tombstone
from .database import Database, as_dict
from .history import from_column, to_column
from .sql import columns_of

_NOTICE_COLUMNS = columns_of("notice", Notice._fields)


class PendingWork:
    """The store's operations on unsent mails, unfinished updates of Redis, and tombstones."""

    db: Database

    def add_notices(self, notices: Sequence[Notice]) -> None:
        """Queue mails to customers, to be sent as soon as possible."""
        due = {"due_at": self.db.connector.now()}
        self.db.insert("notices", [_without_id(notice) | due for notice in notices])

    def has_notices(self, due_by: datetime) -> bool:
        return bool(
            self.db.column("SELECT id FROM @notices WHERE due_at <= :by LIMIT 1", by=due_by)
        )

    def take_notice(self, due_by: datetime, until: datetime) -> Notice | None:
        """Reserve and return the mail that has been due longest, or `None` if none is due.

        No other caller gets the same mail before `until`.
        """
        rest = (
            "FROM @notices AS notice WHERE due_at <= :by ORDER BY due_at, id LIMIT 1"
            f"{self.db.dialect.lock_if_free}"
        )
        with self.db.transaction():
            for notice in map(Notice._make, self.db.select(_NOTICE_COLUMNS, rest, by=due_by)):
                self.db.update("notices", [notice.id], {"due_at": until})
                return notice
        return None

    def notices_of(self, app_id: str) -> list[Notice]:
        """Return the endpoint's unsent mails, oldest first, whether or not they are due."""
        rest = "FROM @notices AS notice WHERE app_id = :app_id ORDER BY id"
        return list(map(Notice._make, self.db.select(_NOTICE_COLUMNS, rest, app_id=app_id)))

    def finish_notice(self, notice: Notice, again_at: datetime | None) -> None:
        """Delete a mail from the queue. With `again_at`, count a failure and retry then instead."""
        if again_at:
            self.db.update("notices", [notice.id], {"due_at": again_at, "tries": notice.tries + 1})
        else:
            self.db.delete("notices", "id", [notice.id])

    def add_sync(self, sync: Sync) -> Sync:
        return sync._replace(id=self.db.add("syncs", _without_id(sync)))

    def due_syncs(self, limit: int) -> list[Sync]:
        rows = self.db.select(
            columns_of("sync", Sync._fields),
            "FROM @syncs AS sync WHERE due_at <= :now ORDER BY id LIMIT :limit",
            now=self.db.connector.now(),
            limit=limit,
        )
        return list(map(Sync._make, rows))

    def delete_sync(self, sync: Sync) -> None:
        self.db.delete("syncs", "id", [sync.id])

    def add_erasure(self, erasure: Erasure) -> Erasure:
        return erasure._replace(
            id=self.db.add("erasures", _without_id(_rekeyed(erasure, to_column)))
        )

    def erasures(self, limit: int) -> list[Erasure]:
        """Return the oldest erasures that have yet to be carried out in Redis."""
        # In two steps, since MySQL can run out of memory sorting rows with large JSON.
        pks = self.db.column("SELECT id FROM @erasures ORDER BY until LIMIT :limit", limit=limit)
        return self.erasures_with(pks)

    def erasure_times(self) -> dict[int, datetime]:
        """Return the time of each erasure that has yet to be carried out in Redis, by row id."""
        return as_dict(self.db.select(["id", "erasure.until"], "FROM @erasures AS erasure"))

    def erasures_with(self, pks: Iterable[int]) -> list[Erasure]:
        """Return the unfinished erasures that have these row ids."""
        columns, rest = (
            columns_of("erasure", Erasure._fields),
            "FROM @erasures AS erasure WHERE :among",
        )
        erasures = map(Erasure._make, self.db.select_among(columns, rest, "id", pks))
        return [_rekeyed(erasure, from_column) for erasure in erasures]

    def delete_erasure(self, erasure: Erasure) -> None:
        self.db.delete("erasures", "id", [erasure.id])

    def add_tombstone(self, tombstone: Tombstone) -> Tombstone:
        row = _without_id(tombstone._replace(app_ids=list(map(to_column, tombstone.app_ids))))
        return tombstone._replace(id=self.db.add("tombstones", row))

    def close_tombstone(self, tombstone_id: int, until: datetime) -> None:
        """Set the end time of a tombstone, the row that keeps erased events out of the history.

        The tombstone does not apply to batches that a worker claims for sending after `until`.
        """
        self.db.update("tombstones", [tombstone_id], {"until": until})

    def tombstones(self, since: datetime) -> list[Tombstone]:
        """Return the tombstones (records of erasures) that apply until `since` or later."""
        rest = "FROM @tombstones AS tombstone WHERE until >= :since"
        rows = self.db.select(columns_of("tombstone", Tombstone._fields), rest, since=since)
        return [Tombstone(list(map(from_column, app_ids)), *fields) for app_ids, *fields in rows]


def _without_id(record: Erasure | Notice | Sync | Tombstone) -> dict[str, Any]:
    return {name: value for name, value in record._asdict().items() if name != "id"}


def _rekeyed(erasure: Erasure, convert: Callable[[str], str]) -> Erasure:
    """Return a copy of the erasure with `convert` applied to the keys of its two dictionaries.

    The dictionaries are `webhook_ids` and `digests`, and their keys are app ids.
    """
    webhook_ids, digests = (
        None if by_app is None else {convert(app_id): value for app_id, value in by_app.items()}
        for by_app in (erasure.webhook_ids, erasure.digests)
    )
    return erasure._replace(webhook_ids=webhook_ids or {}, digests=digests)
