"""Reads endpoints as they are now, even in a caller's transaction that sees an older snapshot.

At REPEATABLE READ, a transaction misses an endpoint that was added after its first query, and that
endpoint would never get the transaction's events. So the rows are also read on another connection,
and only those that the transaction itself has changed are taken from it. No row is locked.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from .database import Database, Rows
from .sql import NEVER, Sql

_MATCHING = "FROM @endpoints AS endpoint WHERE :condition"
#: It gives one row even if no endpoint matches, so that the isolation level costs no query.
_MATCHING_OR_NULL = (
    "FROM (SELECT 1 AS one) AS anchor LEFT JOIN @endpoints AS endpoint ON :condition"
)


def sees_a_snapshot(db: Database) -> bool:
    """Return whether the caller's transaction misses what others have committed since it began."""
    level = db.dialect.isolation_level
    return bool(
        level and db.is_in_callers_transaction and _is_snapshot(db.column(f"SELECT {level}")[0])
    )


def current_endpoints(db: Database, columns: Sequence[str], condition: Sql) -> Rows:
    """Return the committed rows, with the caller's own changes. The first column is the `id`."""
    if not ((level := db.dialect.isolation_level) and db.is_in_callers_transaction):
        return db.select(columns, _MATCHING, condition=condition)
    found = db.select([*columns, level], _MATCHING_OR_NULL, condition=condition)
    seen = {row[0]: list(row[:-1]) for row in found if row[0] is not None}
    if not _is_snapshot(found[0][-1]):
        return list(seen.values())
    read_beside = partial(
        _read_beside, db, columns, db.query(columns, _MATCHING, condition=condition)
    )
    committed = db.connector.run_blocking(read_beside)
    if seen == committed:
        return list(seen.values())
    if db.dialect.name == "postgresql":
        # A snapshot shows no other transaction's row that is as young as its own transaction.
        own = set(db.column(f"SELECT id {_MATCHING}", condition=condition & Sql("age(xmin) <= 0")))
        # An endpoint that the transaction has deleted has left only a sync.
        synced = db.dialect.among(
            "app_id", db.column("SELECT app_id FROM @syncs WHERE age(xmin) <= 0")
        )
        query = db.query(["id"], _MATCHING, condition=synced)
        if synced is not NEVER:
            own.update(db.connector.run_blocking(partial(_read_beside, db, ["id"], query)))
    else:
        uncommitted = db.connector.run_blocking(partial(read_beside, is_dirty=True))
        own = {pk for pk in {*seen, *committed} if seen.get(pk) == uncommitted.get(pk)}
    others = [row for pk, row in committed.items() if pk not in own]
    return others + [row for pk, row in seen.items() if pk in own]


def _is_snapshot(level: str) -> bool:
    return not level.upper().startswith("READ")


def _read_beside(
    db: Database, columns: Sequence[str], query: Sql, is_dirty: bool = False
) -> dict[int, list[Any]]:
    with (
        db.connector.connect_beside() as other,
        db.deadlines.limit(other.driver_connection),
        other.transaction(),
    ):
        if is_dirty:
            other.execute(Sql("SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED"))
        rows = other.execute(query).rows
    return {row[0]: list(row) for row in db.converted(columns, rows)}
