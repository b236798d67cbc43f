"""Reads the current endpoints, even inside a caller's transaction that sees an older snapshot.

At REPEATABLE READ, a transaction misses an endpoint that was added after its first query, and that
endpoint would never get the events which the transaction publishes. So the endpoints are also read
on a second connection. Only the rows that the transaction itself has changed are taken from its
snapshot. No row is locked.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from .database import Database, Rows
from .sql import NEVER, Sql

_MATCHING = "FROM @endpoints AS endpoint WHERE :condition"
#: Returns one row even if no endpoint matches, so that the same query can always read the isolation
#: level too.
_MATCHING_OR_NULL = (
    "FROM (SELECT 1 AS one) AS anchor LEFT JOIN @endpoints AS endpoint ON :condition"
)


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
    if not ((level := db.dialect.isolation_level) and db.is_in_callers_transaction):
        return db.select(columns, _MATCHING, condition=condition)
    rows = db.select([*columns, level], _MATCHING_OR_NULL, condition=condition)
    seen = {row[0]: list(row[:-1]) for row in rows if row[0] is not None}
    if not _is_snapshot(rows[0][-1]):
        return list(seen.values())
    read_separately = partial(
        _read_separately, db, columns, db.query(columns, _MATCHING, condition=condition)
    )
    committed = db.connector.run_blocking(read_separately)
    if seen == committed:
        return list(seen.values())
    if db.dialect.name == "postgresql":
        # `age(xmin) <= 0` selects rows written by this transaction or a younger one. A snapshot
        # hides the younger ones, so what remains are this transaction's own changes.
        changed_by_caller = set(
            db.column(f"SELECT id {_MATCHING}", condition=condition & Sql("age(xmin) <= 0"))
        )
        # The only trace of an endpoint that this transaction has deleted is its row in `syncs`.
        synced = db.dialect.among(
            "app_id", db.column("SELECT app_id FROM @syncs WHERE age(xmin) <= 0")
        )
        query = db.query(["id"], _MATCHING, condition=synced)
        if synced is not NEVER:
            changed_by_caller.update(
                db.connector.run_blocking(partial(_read_separately, db, ["id"], query))
            )
    else:
        # On MySQL, a dirty read shows this transaction's changes. So where the snapshot agrees with
        # the dirty read, the snapshot has the newest version of the row.
        uncommitted = db.connector.run_blocking(partial(read_separately, is_dirty=True))
        changed_by_caller = {
            pk for pk in {*seen, *committed} if seen.get(pk) == uncommitted.get(pk)
        }
    others = [row for pk, row in committed.items() if pk not in changed_by_caller]
    return others + [row for pk, row in seen.items() if pk in changed_by_caller]


def _is_snapshot(level: str) -> bool:
    """Return whether this isolation level reads from a snapshot: REPEATABLE READ or stricter."""
    return not level.upper().startswith("READ")


def _read_separately(
    db: Database, columns: Sequence[str], query: Sql, is_dirty: bool = False
) -> dict[int, list[Any]]:
    """Run a query outside the caller's transaction, and return the rows by their first column.

    With `is_dirty`, the query also sees uncommitted changes.
    """
    with (
        db.connector.connect_separately() as connection,
        db.deadlines.limit(connection.driver_connection),
        connection.transaction(),
    ):
        if is_dirty:
            connection.execute(Sql("SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED"))
        rows = connection.execute(query).rows
    return {row[0]: list(row) for row in db.converted(columns, rows)}
