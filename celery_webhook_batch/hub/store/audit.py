"""Queries on the tenants' audit logs."""

import json
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from ...base.paging import PAGE, STATEMENT_SIZE, pages_by_size
from ..tenants.records import Actor, AuditEntry
from .database import Database
from .jobs import erased_through
from .sql import Sql, all_of


class NewEntry(NamedTuple):
    """An audit entry that is about to be stored."""

    tenant: str
    actor: Actor
    action: str
    app_id: str | None
    changes: Mapping[str, Any]
    #: Whether only staff see the entry.
    is_internal: bool


class AuditLog:
    """The store's operations on audit entries."""

    db: Database

    def add_audit_entry(self, entry: NewEntry) -> int:
        """Insert an entry, and return its row id."""
        return self.db.add("audit", _as_row(entry, self.db.connector.now()))

    def add_audit_entries(self, entries: Iterable[NewEntry]) -> None:
        """Insert any number of entries, in few statements."""
        now = self.db.connector.now()
        rows = [_as_row(entry, now) for entry in entries]
        for page in pages_by_size(rows, lambda row: len(row["changes"]), STATEMENT_SIZE, PAGE):
            self.db.insert("audit", page)

    def delete_audit_entry(self, entry_id: int) -> None:
        self.db.delete("audit", "id", [entry_id])

    def audit_entries(
        self, tenant: str, limit: int, before: int | None, *, for_staff: bool
    ) -> list[AuditEntry]:
        """Return the tenant's newest entries, or the newest of those before the row id `before`."""
        actor = "actor" if for_staff else "COALESCE(actor_for_customers, actor)"
        erased = erased_through(tenant, "first_position")
        conditions = [
            self.db.dialect.equals("tenant", tenant),
            None if before is None else Sql("id < :before", before=before),
            None if for_staff else Sql("is_internal IS NOT TRUE AND id > :erased", erased=erased),
        ]
        rows = self.db.select(
            ["id", "entry.at", actor, "action", "app_id", "changes"],
            "FROM @audit AS entry WHERE :wanted ORDER BY tenant DESC, id DESC LIMIT :limit",
            wanted=all_of(conditions),
            limit=limit,
        )
        return [AuditEntry._make([*row[:-1], _changes_from(row[-1])]) for row in rows]


def _as_row(entry: NewEntry, at: datetime) -> dict[str, Any]:
    return entry._asdict() | {
        "at": at,
        "actor": entry.actor.name,
        "actor_for_customers": entry.actor.name_for_customers,
        "changes": json.dumps(entry.changes),
    }


def _changes_from(text: str) -> dict[str, tuple[Any, Any]]:
    return {name: (old, new) for name, (old, new) in json.loads(text).items()}
