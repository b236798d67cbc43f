"""Queries on the tenants' audit logs."""

import json
from collections.abc import Mapping
from typing import Any

from ..tenants.records import Actor, AuditEntry
from .database import Database
from .sql import Sql, all_of


class AuditLog:
    """The store's operations on audit entries."""

    db: Database

    def add_audit_entry(
        self,
        tenant: str,
        actor: Actor,
        action: str,
        app_id: str | None,
        changes: Mapping[str, Any],
        *,
        is_internal: bool,
    ) -> int:
        """Insert an entry, and return its row id. Only staff see an entry that `is_internal`."""
        row = {
            "tenant": tenant,
            "at": self.db.connector.now(),
            "actor": actor.name,
            "actor_for_customers": actor.name_for_customers,
            "action": action,
            "app_id": app_id,
            "changes": json.dumps(changes),
            "is_internal": is_internal,
        }
        return self.db.add("audit", row)

    def delete_audit_entry(self, entry_id: int) -> None:
        self.db.delete("audit", "id", [entry_id])

    def audit_entries(
        self, tenant: str, limit: int, before: int | None, *, for_staff: bool
    ) -> list[AuditEntry]:
        """Return the tenant's newest entries, or the newest of those before the row id `before`."""
        actor = "actor" if for_staff else "COALESCE(actor_for_customers, actor)"
        conditions = [
            self.db.dialect.equals("tenant", tenant),
            None if before is None else Sql("id < :before", before=before),
            None if for_staff else Sql("is_internal IS NOT TRUE"),
        ]
        rows = self.db.select(
            ["id", "entry.at", actor, "action", "app_id", "changes"],
            "FROM @audit AS entry WHERE :wanted ORDER BY tenant DESC, id DESC LIMIT :limit",
            wanted=all_of(conditions),
            limit=limit,
        )
        return [AuditEntry._make([*row[:-1], _changes_from(row[-1])]) for row in rows]


def _changes_from(text: str) -> dict[str, tuple[Any, Any]]:
    return {name: (old, new) for name, (old, new) in json.loads(text).items()}
