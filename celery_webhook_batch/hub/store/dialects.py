"""Where the databases' SQL differs."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime
from typing import Any

from .sql import NEVER, Sql, joined

Row = Mapping[str, Any]


class Dialect:
    """The usual SQL. A subclass says where its database differs."""

    name: str
    #: These end a SELECT. The last two leave out the rows that another transaction has locked.
    lock = " FOR UPDATE"
    lock_if_free = " FOR UPDATE SKIP LOCKED"
    share_if_free = " FOR SHARE SKIP LOCKED"
    #: What begins a transaction that will write, if the database needs to be told that.
    write_lock: Sql | None = None
    #: Gives the session's isolation level, if that can make it miss what others have committed.
    isolation_level: str | None = None
    #: Gives the schema in which this connection finds the table `:name`, if it can have several.
    current_schema: str | None = None
    #: Whether a failed statement ends the whole transaction.
    errors_abort = False
    #: Whether a statement can be only a few megabytes long.
    limits_statements = False
    most_parameters = 30_000
    #: Ends an INSERT, so that it gives these columns of the new rows.
    returning = ""
    #: Reads a JSON column as text, whatever the driver would make of it.
    json_text = "{}"
    concatenation = "{} || :text"
    regular_expression = "{} REGEXP :pattern"
    like = "{} LIKE :pattern ESCAPE '/'"
    #: Ends an INSERT of an idempotency key, so that it does nothing if the key is there.
    unless_duplicate = " ON CONFLICT DO NOTHING"

    def __init__(self, version: Sequence[Any] = ()) -> None:
        """`version` is the server's, as a sequence of numbers."""

    def among(self, column: str, values: Collection[Any]) -> Sql:
        """Return the condition that the column has one of at most `PAGE` values."""
        return Sql(f"{column} IN :values", values=tuple(values)) if values else NEVER

    def equals(self, column: str, text: str) -> Sql:
        """Compare exactly, with the first column of an index that the query may be ordered by.

        With `=`, PostgreSQL and SQLite drop the column from the order, and may walk another index.
        """
        return Sql(f"{column} BETWEEN :text AND :text", text=text)

    def contains(self, column: str, text: str) -> Sql:
        escaped = text.replace("/", "//").replace("%", "/%").replace("_", "/_")
        return Sql(self.like.format(column), pattern=f"%{escaped}%")

    def equals_in_any_case(self, column: str, text: str) -> Sql:
        return Sql(f"LOWER({column}) = LOWER(:text)", text=text)

    def insertion(self, table: str, rows: Sequence[Row]) -> Sql:
        values = joined(", ", (tuple(row.values()) for row in rows))
        return Sql(f"INSERT INTO @{table} ({', '.join(rows[0])}) VALUES :values", values=values)

    def for_each(self, query: Callable[[Any, Any], Sql], limits: Mapping[str, int]) -> Sql:
        """Return one query for all the rows of `query(app_id, limit)`, for each of these pairs."""
        parts = (
            Sql("SELECT * FROM (:query) AS part", query=query(app_id, limit))
            for app_id, limit in limits.items()
        )
        return joined(" UNION ALL ", parts)


class Sqlite(Dialect):
    """SQLite locks no rows, and fails a transaction that reads and then meets a writer."""

    name = "sqlite"
    lock = lock_if_free = share_if_free = ""
    write_lock = Sql("UPDATE @deliveries SET generation = 0 WHERE 1 = 0")

    def __init__(self, version: Sequence[Any]) -> None:
        if tuple(version) < (3, 32):
            self.most_parameters = 999


class Postgres(Dialect):
    """Many values go as one parameter, since psycopg is slow to parse a long statement."""

    name = "postgresql"
    isolation_level = "current_setting('transaction_isolation')"
    current_schema = (
        "SELECT COALESCE((SELECT nspname FROM pg_class JOIN pg_namespace AS space "
        "ON space.oid = relnamespace WHERE pg_class.oid = to_regclass(:name)), "
        "current_schema(), 'public')"
    )
    errors_abort = True
    returning = " RETURNING {}"
    json_text = "CAST({} AS text)"
    regular_expression = "{} ~ :pattern"

    def among(self, column: str, values: Collection[Any]) -> Sql:
        if not (listed := list(values)):
            return NEVER
        kind = "bigint" if isinstance(listed[0], int) else "text"
        return Sql(f"{column} = ANY(CAST(:values AS {kind}[]))", values=listed)

    def insertion(self, table: str, rows: Sequence[Row]) -> Sql:
        if len(rows) == 1:
            return super().insertion(table, rows)
        names = ", ".join(rows[0])
        return Sql(
            f"INSERT INTO @{table} ({names}) SELECT {names} "
            f"FROM json_populate_recordset(CAST(NULL AS @{table}), CAST(:rows AS json))",
            rows=json.dumps(rows, ensure_ascii=False, default=datetime.isoformat),
        )

    def for_each(self, query: Callable[[Any, Any], Sql], limits: Mapping[str, int]) -> Sql:
        return Sql(
            "SELECT part.* FROM unnest(CAST(:app_ids AS text[]), CAST(:limits AS bigint[])) "
            "AS asked (app_id, most), LATERAL (:query) AS part",
            app_ids=list(limits),
            limits=list(limits.values()),
            query=query(Sql("asked.app_id"), Sql("asked.most")),
        )


class Mysql(Dialect):
    """The usual collations ignore case, accents and end spaces, so texts are compared as bytes."""

    name = "mysql"
    isolation_level = "@@transaction_isolation"
    current_schema = "SELECT DATABASE()"
    limits_statements = True
    concatenation = "CONCAT({}, :text)"
    regular_expression = "{} REGEXP CONCAT('(?-i)', :pattern)"
    like = "{} LIKE CAST(:pattern AS BINARY) ESCAPE '/'"
    # INSERT IGNORE would share a lock on the duplicate, and two such callers would then deadlock.
    unless_duplicate = " ON DUPLICATE KEY UPDATE digest = digest"

    def equals(self, column: str, text: str) -> Sql:
        """The plain test finds the index. MySQL drops the other unless both sides are cast."""
        as_bytes = f"CAST({column} AS BINARY) = CAST(:text AS BINARY)"
        return Sql(f"({column} = :text AND {as_bytes})", text=text)

    def equals_in_any_case(self, column: str, text: str) -> Sql:
        return Sql(f"LOWER({column}) = CAST(LOWER(:text) AS BINARY)", text=text)


class Mariadb(Mysql):
    name = "mariadb"
    isolation_level = "@@tx_isolation"

    def __init__(self, version: Sequence[Any]) -> None:
        skip = " SKIP LOCKED" if tuple(version) >= (10, 6) else ""
        self.lock_if_free, self.share_if_free = f" FOR UPDATE{skip}", f" LOCK IN SHARE MODE{skip}"


def dialect_for(name: str, version: Sequence[Any] = ()) -> Dialect:
    kinds = {kind.name: kind for kind in (Sqlite, Postgres, Mysql, Mariadb)}
    return kinds[name](version)
