"""Queries on the rows that hold tenants' plans and suspensions."""

from collections.abc import Collection

from ..records import digest
from ..tenants.records import Plan, Standing
from .database import Database, Rows
from .schema import TABLES
from .sql import Sql, all_of, columns_of

_COLUMNS = columns_of("account", ["tenant", *Standing._fields[1:], *Plan._fields])
_AMONG = "FROM @tenants AS account WHERE :among"


class Tenants:
    """The store's operations on tenants' plans and suspensions."""

    db: Database

    def standings(self, tenants: Collection[str]) -> dict[str, Standing]:
        """Return the standing of each of these tenants. Those with no row are left out."""
        return _by_tenant(self.db.select_among(_COLUMNS, _AMONG, "digest", map(digest, tenants)))

    def standing(self, tenant: str) -> Standing:
        return self.standings([tenant]).get(tenant, Standing())

    def suspended_tenants(self) -> list[str]:
        return self.db.column("SELECT tenant FROM @tenants WHERE suspended_at IS NOT NULL")

    def lock_standing(self, tenant: str) -> Standing:
        """Lock the tenant's row until the transaction ends, adding it if need be, and read it."""
        db, key = self.db, digest(tenant)
        row = db.dialect.insertion("tenants", [{"digest": key, "tenant": tenant}])
        # The row is missing after the insert if another transaction has just deleted it.
        while True:
            db.execute(Sql(f":row{db.dialect.unless_duplicate}", row=row))
            if rows := db.select_among(_COLUMNS, _AMONG + db.dialect.lock, "digest", [key]):
                return _by_tenant(rows)[tenant]

    def save_standing(self, tenant: str, standing: Standing) -> None:
        """Write the tenant's row, which the caller has locked. A row with no content is deleted.

        If the tenant's `history_days` change, a review of its history becomes due.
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
    """Delete the tenant's row if it has no plan, no suspension and no unfinished review."""
    is_empty = all_of(Sql(f"{name} IS NULL") for name in TABLES["tenants"].optional)
    db.delete("tenants", "digest", [digest(tenant)], is_empty)


def _by_tenant(rows: Rows) -> dict[str, Standing]:
    return {tenant: Standing(Plan(*plan), at, reason) for tenant, at, reason, *plan in rows}
