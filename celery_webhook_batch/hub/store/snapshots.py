"""Reads the current endpoints, even inside a caller's transaction that sees an older snapshot.

At REPEATABLE READ, a transaction does not see an endpoint that was added after its first query.
That endpoint would never get the events which the transaction publishes. So the endpoints are also
read on a second connection, which sees the latest commits. That second result is used, except for
the rows that the caller's transaction has itself changed. No row is locked. The event types of the
tenant's plan are read in the same way.
"""

import json
from collections.abc import Sequence
from typing import Any

from ..records import digest
from .database import Database, Rows
from .sql import NEVER, Sql

_MATCHING = "FROM @endpoints AS endpoint WHERE :condition"
#: Returns one row even if no endpoint matches, so that the same query can always read the isolation
#: level too.
_MATCHING_OR_NULL = (
    "FROM (SELECT 1 AS one) AS anchor LEFT JOIN @endpoints AS endpoint ON :condition"
)
#: The key under which the plan's event types are kept among the endpoints' rows. No row has it.
_PLAN = -1
#: On PostgreSQL, this selects rows written by this transaction or a younger one. A snapshot hides
#: the younger ones, so what remains are this transaction's own changes.
_IS_OWN_WRITE = Sql("age(xmin) <= 0")


def sees_a_snapshot(db: Database) -> bool:
    """Return whether the application has an open transaction that reads from a snapshot.

    Such a transaction (REPEATABLE READ or stricter) does not see what other transactions commit
    after the snapshot was taken.
    """
    level = db.dialect.isolation_level
    return bool(
        level and db.is_in_callers_transaction and _is_snapshot(db.column(f"SELECT {level}")[0])
    )


def current_endpoints(db: Database, columns: Sequence[str], condition: Sql) -> Rows:
    """Return the endpoint rows that meet `condition`, even if the caller's snapshot misses some.

    The result has the latest committed rows, plus the uncommitted changes of the caller's own
    transaction. The first of `columns` must be the `id`.
    """
    return current_endpoints_and_plan(db, columns, condition, None)[0]


def current_endpoints_and_plan(
    db: Database, columns: Sequence[str], condition: Sql, tenant: str | None
) -> tuple[Rows, list[str] | None]:
    """Return the rows of the matching endpoints, and the event types of the tenant's plan.

    Both are up to date even if the caller's transaction sees an older snapshot. The plan needs no
    extra query. The types are `None` if the plan does not limit them. They may also be `None` if no
    endpoint is found.
    """
    values: dict[str, Any] = {"condition": condition}
    plan = "NULL"
    if tenant is not None:
        as_text = db.dialect.json_text.format("account.event_types")
        plan = f"(SELECT {as_text} FROM @tenants AS account WHERE account.digest = :digest)"
        values["digest"] = digest(tenant)
    columns = [*columns, plan]
    if not ((level := db.dialect.isolation_level) and db.is_in_callers_transaction):
        return _split(_by_id(db.select(columns, _MATCHING, **values)))
    rows = db.select([*columns, level], _MATCHING_OR_NULL, **values)
    seen = _by_id([row[:-1] for row in rows])
    if not _is_snapshot(rows[0][-1]):
        return _split(seen)
    query = db.query(columns, _MATCHING_OR_NULL, **values)
    committed = _by_id(_read_separately(db, columns, query))
    if seen == committed:
        return _split(seen)
    if db.dialect.name == "postgresql":
        changed_by_caller = _written_by_caller(db, condition)
        if tenant is not None and seen[_PLAN] != committed[_PLAN] and _has_set_plan(db, tenant):
            changed_by_caller.add(_PLAN)
    else:
        # On MySQL, a dirty read shows this transaction's changes. So where the snapshot agrees with
        # the dirty read, the snapshot has the newest version of the row.
        uncommitted = _by_id(_read_separately(db, columns, query, is_dirty=True))
        changed_by_caller = {
            pk for pk in {*seen, *committed} if seen.get(pk) == uncommitted.get(pk)
        }
    others = {pk: row for pk, row in committed.items() if pk not in changed_by_caller}
    return _split(others | {pk: row for pk, row in seen.items() if pk in changed_by_caller})


def _by_id(rows: Rows) -> dict[int, Any]:
    """Return the endpoints' rows keyed by id, and the plan's event types under the key `_PLAN`.

    The event types come from the last column of the rows, which is removed from each row.
    """
    endpoints = {row[0]: list(row[:-1]) for row in rows if row[0] is not None}
    plan = rows[0][-1] if rows else None
    return endpoints | {_PLAN: None if plan is None else json.loads(plan)}


def _split(by_id: dict[int, Any]) -> tuple[Rows, list[str] | None]:
    """Return the endpoints' rows and the plan's event types from a result of `_by_id`."""
    return [row for pk, row in by_id.items() if pk != _PLAN], by_id[_PLAN]


def _written_by_caller(db: Database, condition: Sql) -> set[int]:
    """Return the ids of the endpoints that the open PostgreSQL transaction wrote or deleted."""
    written = set(db.column(f"SELECT id {_MATCHING}", condition=condition & _IS_OWN_WRITE))
    # The only trace of an endpoint that this transaction has deleted is its row in `syncs`.
    synced = db.dialect.among(
        "app_id", db.column("SELECT app_id FROM @syncs WHERE :is_own", is_own=_IS_OWN_WRITE)
    )
    if synced is not NEVER:
        query = db.query(["id"], _MATCHING, condition=synced)
        written.update(pk for (pk,) in _read_separately(db, ["id"], query))
    return written


def _has_set_plan(db: Database, tenant: str) -> bool:
    """Return whether the open PostgreSQL transaction has changed the tenant's plan.

    The answer is read from the audit log. Removing a plan can delete the tenant's row, so the table
    of tenants may show no trace of the change.
    """
    condition = db.dialect.equals("tenant", tenant) & Sql("action = 'set_plan'") & _IS_OWN_WRITE
    return bool(db.column("SELECT id FROM @audit WHERE :condition LIMIT 1", condition=condition))


def _is_snapshot(level: str) -> bool:
    """Return whether this isolation level reads from a snapshot: REPEATABLE READ or stricter."""
    return not level.upper().startswith("READ")


def _read_separately(
    db: Database, columns: Sequence[str], query: Sql, is_dirty: bool = False
) -> Rows:
    """Run a query outside the caller's transaction, and return the rows.

    With `is_dirty`, the query also sees uncommitted changes.
    """

    def read() -> Rows:
        with (
            db.connector.connect_separately() as connection,
            db.deadlines.limit(connection.driver_connection),
            connection.transaction(),
        ):
            if is_dirty:
                connection.execute(Sql("SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED"))
            return db.converted(columns, connection.execute(query).rows)

    return db.connector.run_blocking(read)
