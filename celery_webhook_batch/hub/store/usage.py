"""Adds to the tenants' usage, and reads it.

A tenant's usage on a day is the sum of its rows for that day. A writer only appends rows, so it
never waits for a lock. Maintenance later replaces the rows of a tenant and a day by their sum, in
one transaction. Sums are made in Python, because MySQL would group "Acme" together with "acme".
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import date, timedelta
from functools import lru_cache
from typing import Any, NamedTuple

from ...base.paging import PAGE
from ..tenants.records import Usage
from .database import Database, Rows, as_dict
from .sql import Sql

_FIRST_DAY, _SECONDS_IN_A_DAY = date(1970, 1, 1), 86_400
_COUNTED = Sql("endpoint.all_tenants IS NOT TRUE")
#: A subquery for the tenant whose usage the outer query's `delivery` adds to. It is NULL if the
#: endpoint is for all tenants, or has been deleted.
TENANT_TO_COUNT = Sql(
    "(SELECT endpoint.tenant FROM @endpoints AS endpoint "
    "WHERE endpoint.app_id = delivery.endpoint_id AND :counted)",
    counted=_COUNTED,
)


class UsageRow(NamedTuple):
    """Counts that add to a tenant's usage on one day. A day can have several such rows."""

    tenant: str
    #: The number of days in UTC since 1970-01-01.
    day: int
    delivered: int = 0
    bytes: int = 0
    attempts: int = 0


def today(db: Database) -> int:
    """Return the current day in UTC, as the number of days since 1970-01-01.

    The result is the same if the database stores local times.
    """
    return int(db.connector.now().timestamp() // _SECONDS_IN_A_DAY)


def append_usage(db: Database, parts: Iterable[Sequence[Any]]) -> None:
    """Add up `parts` by tenant and day, and insert one row of usage for each sum.

    Each of the `parts` has the fields of `UsageRow`.
    """
    _insert_sums(db, parts, is_new=True)


class UsageCounts:
    """The store's operations on usage."""

    db: Database

    def usage(self, tenant: str | None, first_day: date, last_day: date) -> list[Usage]:
        """Return the usage of the tenant, or of all tenants, ordered by tenant and then by day."""
        first, last = ((day - _FIRST_DAY).days for day in (first_day, last_day))
        by_tenant = defaultdict[str, list[Usage]](list)
        for rows in self._read(tenant, first, last):
            for (name, day), counts in sorted(_sums(rows).items()):
                days = by_tenant[name]
                # All of a tenant's days share one string, and all tenants share each date.
                days.append(Usage(days[0].tenant if days else name, _as_date(day), *counts))
        return [usage for name in sorted(by_tenant) for usage in by_tenant[name]]

    def tenants_of_endpoints(self, app_ids: Collection[str]) -> dict[str, str]:
        """Return each endpoint's tenant, by app id. Endpoints for all tenants are left out."""
        rest = "FROM @endpoints AS endpoint WHERE :among AND :counted"
        return as_dict(
            self.db.select_among(["app_id", "tenant"], rest, "app_id", app_ids, counted=_COUNTED)
        )

    def add_usage(self, parts: Iterable[UsageRow]) -> None:
        append_usage(self.db, parts)

    def merge_usage(self) -> bool:
        """Replace a page of newly added usage rows with one total for each tenant and day.

        An existing total for the same tenant and day is merged into the new one. A row that another
        transaction has locked is skipped. Return whether more new rows may be left.
        """
        db = self.db
        new = db.select(
            ["id", "tenant", "day"],
            "FROM @usage WHERE is_new BETWEEN TRUE AND TRUE ORDER BY is_new LIMIT :limit",
            limit=PAGE,
        )
        if not new:
            return False
        pks, tenants_by_day = [pk for pk, _, _ in new], defaultdict(set)
        for _, tenant, day in new:
            tenants_by_day[day].add(tenant)
        rest = "FROM @usage WHERE day = :day AND :among AND COALESCE(is_new, FALSE) = FALSE"
        for day, tenants in tenants_by_day.items():
            pks += db.column_among("id", rest, "tenant", tenants, day=day)
        with db.transaction():
            # Lock by `id` alone, so that InnoDB locks no gap into which a writer would insert.
            rest = f"FROM @usage WHERE :among{db.dialect.lock_if_free}"
            rows = db.select_among(["id", *UsageRow._fields], rest, "id", set(pks))
            db.delete("usage", "id", [row[0] for row in rows])
            _insert_sums(db, (row[1:] for row in rows), is_new=None)
        return len(new) == PAGE and not {row[0] for row in rows}.isdisjoint(pks[:PAGE])

    def _read(self, tenant: str | None, first: int, last: int) -> Iterator[Rows]:
        """Yield the period's rows in parts, earlier days first.

        One query reads all the rows of a day, so a concurrent merge cannot change their sum.
        """
        db, columns = self.db, UsageRow._fields
        if tenant is not None:
            # The addition keeps the planner from using the index that starts with the day.
            yield db.select(
                columns,
                "FROM @usage WHERE :of_tenant AND day + 0 BETWEEN :first AND :last",
                of_tenant=db.dialect.equals("tenant", tenant),
                first=first,
                last=last,
            )
            return
        next_day = "SELECT day FROM @usage WHERE day BETWEEN :first AND :last ORDER BY day LIMIT 1"
        while days := db.column(next_day, first=first, last=last):
            yield db.select(columns, "FROM @usage WHERE day = :day", day=days[0])
            first = days[0] + 1


@lru_cache(maxsize=1024)
def _as_date(day: int) -> date:
    return _FIRST_DAY + timedelta(days=day)


def _sums(parts: Iterable[Sequence[Any]]) -> dict[tuple[str, int], tuple[int, int, int]]:
    """Add up rows with the fields of `UsageRow`, by tenant and day."""
    sums: dict[tuple[str, int], tuple[int, int, int]] = {}
    for tenant, day, delivered, size, attempts in parts:
        before = sums.get((tenant, day), (0, 0, 0))
        sums[tenant, day] = before[0] + delivered, before[1] + size, before[2] + attempts
    return sums


def _insert_sums(db: Database, parts: Iterable[Sequence[Any]], *, is_new: bool | None) -> None:
    rows = [
        dict(zip(UsageRow._fields, key + counts, strict=True), is_new=is_new)
        for key, counts in _sums(parts).items()
    ]
    db.insert("usage", rows)
