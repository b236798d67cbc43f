"""Queries on the rows that hold tenants' plans and suspensions."""

from collections.abc import Collection
from datetime import datetime

from ...base.paging import PAGE
from ..records import digest
from ..tenants.records import Plan, Standing
from .database import Database, Rows, as_dict
from .schema import TABLES
from .sql import ALWAYS, Sql, all_of, columns_of

_COLUMNS = columns_of("account", ["tenant", *Standing._fields[1:], *Plan._fields])
_AMONG = "FROM @tenants AS account WHERE :among"


class Tenants:
    """The store's operations on tenants' plans and suspensions."""

    db: Database

    def standings(self, tenants: Collection[str]) -> dict[str, Standing]:
        """Return the plan and suspension of each of these tenants, leaving out any with no row."""
        return _by_tenant(self.db.select_among(_COLUMNS, _AMONG, "digest", map(digest, tenants)))

    def standing(self, tenant: str) -> Standing:
        return self.standings([tenant]).get(tenant, Standing())

    def suspensions(self, tenants: Collection[str] | None = None) -> dict[str, datetime]:
        """Return, by tenant, when each suspended tenant was suspended.

        `tenants` narrows the query, but the result may include other suspended tenants too.
        """
        is_few = tenants is not None and len(tenants) <= PAGE
        among = (
            self.db.dialect.among("digest", list(map(digest, tenants or ()))) if is_few else ALWAYS
        )
        columns, rest = ["tenant", "account.suspended_at"], f"{_AMONG} AND suspended_at IS NOT NULL"
        return as_dict(self.db.select(columns, rest, among=among))

    def external_id(self, tenant: str) -> str | None:
        found = self.db.column_among("external_id", _AMONG, "digest", [digest(tenant)])
        return found[0] if found else None

    def add_external_id(self, tenant: str, external_id: str) -> str:
        """Save the tenant's AWS external id, unless it already has one. Return the stored id."""
        db, key = self.db, digest(tenant)
        with db.transaction():
            self.lock_standing(tenant)
            [stored] = db.column_among("external_id", _AMONG + db.dialect.lock, "digest", [key])
            if not stored:
                db.update("tenants", [key], {"external_id": external_id})
        return str(stored or external_id)

    def lock_standing(self, tenant: str) -> Standing:
        """Lock the tenant's row until the transaction ends, adding it if need be, and read it."""
        db, key = self.db, digest(tenant)
        insertion = db.dialect.insertion_unless_present(
            "tenants", {"digest": key, "tenant": tenant}
        )
        # The row is missing after the insert if another transaction has just deleted it.
        while True:
            db.execute(insertion)
            if rows := db.select_among(_COLUMNS, _AMONG + db.dialect.lock, "digest", [key]):
                return _by_tenant(rows)[tenant]

    def save_standing(self, tenant: str, standing: Standing) -> None:
        """Save the tenant's plan and suspension in its row, which the caller has locked.

        The row is deleted if nothing is left in it. If the tenant's `history_days` change, its
        history is marked to be pruned again by the new value.
        """
        db = self.db
        db.run(
            "UPDATE @tenants SET review_at = :now, reviewed_position = 0 "
            "WHERE digest = :key AND COALESCE(history_days, 0) <> :days",
            now=db.connector.now(),
            key=digest(tenant),
            days=standing.plan.history_days or 0,
        )
        row = standing._asdict() | standing.plan._asdict()
        del row["plan"]
        db.update("tenants", [digest(tenant)], row)
        if standing == Standing():
            delete_if_empty(db, tenant)


def delete_if_empty(db: Database, tenant: str) -> None:
    """Delete the tenant's row if it holds nothing.

    The row is kept if it has a plan, a suspension or an AWS external id. It is also kept while the
    tenant's history is being pruned again after a change of `history_days`.
    """
    is_empty = all_of(Sql(f"{name} IS NULL") for name in TABLES["tenants"].optional)
    db.delete("tenants", "digest", [digest(tenant)], is_empty)


def _by_tenant(rows: Rows) -> dict[str, Standing]:
    return {tenant: Standing(Plan(*plan), at, reason) for tenant, at, reason, *plan in rows}
