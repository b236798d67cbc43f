"""Queries on the tenants' usage."""

from datetime import date, timedelta

from ..tenants.records import Usage
from .database import Database
from .sql import Sql, all_of

_FIRST_DAY = date(1970, 1, 1)


class UsageCounts:
    """The store's operations on usage."""

    db: Database

    def usage(self, tenant: str | None, first_day: date, last_day: date) -> list[Usage]:
        """Return the usage of the tenant, or of all tenants, ordered by tenant and then by day."""
        first, last = ((day - _FIRST_DAY).days for day in (first_day, last_day))
        conditions = [
            Sql("day BETWEEN :first AND :last", first=first, last=last),
            None if tenant is None else self.db.dialect.equals("tenant", tenant),
        ]
        rows = self.db.select(
            ["tenant", "day", "delivered", "bytes", "attempts"],
            "FROM @usage WHERE :wanted",
            wanted=all_of(conditions),
        )
        # The rows are added up here, because MySQL would group "Acme" together with "acme".
        totals: dict[tuple[str, int], list[int]] = {}
        for name, day, *counts in rows:
            totals[name, day] = list(
                map(sum, zip(totals.get((name, day), (0, 0, 0)), counts, strict=True))
            )
        return [
            Usage(name, _FIRST_DAY + timedelta(days=day), *counts)
            for (name, day), counts in sorted(totals.items())
        ]
