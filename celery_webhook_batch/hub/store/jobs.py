"""Queries on the rows of jobs.

The table is named `recoveries` after the first kind of job that existed, but holds every kind.
"""

from collections.abc import Collection
from dataclasses import asdict, fields, replace
from typing import Any, Literal

from ...base.paging import pages
from ..records import DELETING_KINDS, Job, JobKind, digest
from .database import Database
from .sql import Sql, columns_of

_NAMES = ("endpoint_id", *(field.name for field in fields(Job)[1:]), "only_missed")
_COLUMNS = columns_of("recovery", _NAMES)
#: The kinds of row that belong to no existing endpoint. A row of the kind `erased_endpoint` is not
#: a job, but a part of a tenant's erasure.
KINDS_WITHOUT_ENDPOINT = (*DELETING_KINDS, "erased_endpoint")
_UNFINISHED = Sql(
    "(recovery.position < recovery.last AND COALESCE(recovery.kind, '') <> 'erased_endpoint' "
    "OR recovery.kind IN :deleting)",
    deleting=DELETING_KINDS,
)
#: The condition that a job is finished. The row of a deletion is removed when its work is done.
IS_FINISHED = Sql(
    "position >= last AND COALESCE(kind, '') NOT IN :kinds", kinds=KINDS_WITHOUT_ENDPOINT
)
#: The condition that a job has yet to queue, or to dismiss, events that would otherwise be sent.
HOLDS_DELIVERIES = Sql(
    "recovery.position < recovery.last "
    "AND (COALESCE(recovery.kind, '') <> 'dismiss' OR recovery.everything)"
)


def erased_through(tenant: str, column: Literal["last", "first_position"] = "last") -> Sql:
    """Return a subquery for the row id of the last event that the tenant's erasure covers.

    With `column="first_position"`, the subquery is for the last audit entry instead. Its value is 0
    if the tenant is not being erased.
    """
    return Sql(
        f"(SELECT COALESCE(MAX(erasing.{column}), 0) FROM @recoveries AS erasing "
        "WHERE erasing.endpoint_id = :key)",
        key=digest(tenant),
    )


def being_dismissed(app_id: str, position_column: str) -> Sql:
    """Return the condition that an unfinished job will dismiss the outer query's delivery.

    `position_column` names the outer query's column that has the event's row id.
    """
    return Sql(
        "EXISTS (SELECT 1 FROM @recoveries AS recovery WHERE recovery.endpoint_id = :app_id "
        f"AND recovery.kind = 'dismiss' AND recovery.position < {position_column} "
        f"AND recovery.last >= {position_column} "
        "AND (resent_at IS NULL OR resent_at < recovery.created_at) AND (recovery.everything "
        "OR state <> 'waiting' AND (set_aside_at IS NULL OR set_aside_at <= recovery.created_at)))",
        app_id=app_id,
    )


def awaited_by_backfills(db: Database, positions: Collection[int]) -> set[int]:
    """Return the row ids, among these, of the events that an unfinished backfill has yet to reach.

    An event is normally protected from deletion by its waiting delivery. These events need this
    separate check, because the backfill has not added their deliveries yet.
    """
    ranges = db.select(
        ["recovery.position", "recovery.last", "endpoint.tenant", "endpoint.all_tenants"],
        "FROM @recoveries AS recovery JOIN @endpoints AS endpoint "
        "ON endpoint.app_id = recovery.endpoint_id "
        "WHERE recovery.kind = 'backfill' AND recovery.position < recovery.last",
    )
    rest = "FROM @events WHERE :among"
    return {
        position
        for position, tenant in db.select_among(
            ["id", "tenant"], rest, "id", positions if ranges else ()
        )
        if any(
            cursor < position <= last and (all_tenants or owner == tenant)
            for cursor, last, owner, all_tenants in ranges
        )
    }


class Jobs:
    """The store's operations on the rows of jobs."""

    db: Database

    def job(self, job_id: int, *, lock: bool = False) -> Job | None:
        """Return the job, or `None` if it has no row.

        With `lock`, lock the row until the transaction ends, and return `None` if another
        transaction has locked it.
        """
        ending = self.db.dialect.lock_if_free if lock else ""
        return next(iter(self._jobs(Sql("id = :id", id=job_id), ending)), None)

    def lock_job_of(self, app_id: str) -> Job | None:
        """Lock and return the oldest job with this app id, waiting if necessary."""
        pks = self.db.row_ids("recoveries", "endpoint_id", [app_id])
        self.db.lock_rows("recoveries", pks)
        return self.job(pks[0]) if pks else None

    def unfinished_jobs(self, app_ids: Collection[str] | None = None) -> list[Job]:
        """Return the unfinished jobs of these endpoints or of all, each endpoint's oldest first."""
        if app_ids is None:
            return self._jobs(_UNFINISHED)
        among = (self.db.dialect.among("endpoint_id", page) for page in pages(app_ids))
        return [job for of_endpoints in among for job in self._jobs(of_endpoints & _UNFINISHED)]

    def last_job(self, app_id: str, kinds: Collection[JobKind]) -> Job | None:
        """Return the endpoint's latest job of these kinds, unless that job found no event."""
        condition = Sql(
            "endpoint_id = :app_id AND COALESCE(kind, 'recover') IN :kinds "
            "AND (total > 0 OR position < last)",
            app_id=app_id,
            kinds=tuple(kinds),
        )
        return next(iter(self._jobs(condition, " DESC LIMIT 1")), None)

    def add_job(self, job: Job) -> Job:
        """Insert the job, and return it with its row id."""
        row = asdict(job) | {"endpoint_id": job.app_id, "only_missed": job.kind == "catch_up"}
        del row["id"], row["app_id"]
        return replace(job, id=self.db.add("recoveries", row))

    def save_job(self, job: Job) -> None:
        """Save all the fields of a job that has a row."""
        row = asdict(job)
        del row["id"], row["app_id"]
        self.db.update("recoveries", [job.id], row)

    def delete_job(self, job: Job) -> None:
        self.db.delete("recoveries", "id", [job.id])

    def delete_finished_jobs(self, app_id: str, kind: JobKind) -> None:
        of_kind = Sql("kind = :kind", kind=kind)
        self.db.delete("recoveries", "endpoint_id", [app_id], of_kind & IS_FINISHED)

    def _jobs(self, condition: Sql, ending: str = "") -> list[Job]:
        rest = f"FROM @recoveries AS recovery WHERE :condition ORDER BY id{ending}"
        rows = self.db.select(_COLUMNS, rest, condition=condition)
        return [job_from_row(dict(zip(_NAMES, row, strict=True))) for row in rows]


def job_from_row(row: dict[str, Any]) -> Job:
    """Convert a row to a `Job`, filling in the columns that versions before 0.4 left empty."""
    values = {name: value for name, value in row.items() if value is not None}
    values.setdefault("kind", "catch_up" if values.get("only_missed") else "recover")
    values.pop("only_missed", None)
    return Job(app_id=values.pop("endpoint_id"), **values)
