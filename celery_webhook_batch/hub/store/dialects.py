"""The pieces of SQL that differ between PostgreSQL, MariaDB, MySQL and SQLite."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from ..records import digest
from .schema import TABLES
from .sql import ALWAYS, NEVER, Sql, joined

Row = Mapping[str, Any]


def _escaped(text: str) -> str:
    return text.replace("/", "//").replace("%", "/%").replace("_", "/_")


class Dialect:
    """Provides the SQL that most databases accept. A subclass overrides what its database needs."""

    name: str
    #: Locking clauses for the end of a SELECT. The last two skip the rows that another transaction
    #: has locked.
    lock = " FOR UPDATE"
    lock_if_free = " FOR UPDATE SKIP LOCKED"
    share_if_free = " FOR SHARE SKIP LOCKED"
    #: A statement that takes the write lock at the start of a transaction, if the database needs
    #: that.
    write_lock: Sql | None = None
    #: An expression for the session's isolation level. It is `None` if no level can make the
    #: session miss what others have committed.
    isolation_level: str | None = None
    #: A query for the schema in which this connection finds the table `:name`. It is `None` if the
    #: database has no schemas.
    current_schema: str | None = None
    #: Whether a failed statement ends the whole transaction.
    errors_abort = False
    #: Whether a statement can be only a few megabytes long.
    limits_statements = False
    #: Whether one statement can insert rows, and also other rows that refer to the new ids.
    chains_inserts = False
    max_parameters = 30_000
    #: A template for the end of an INSERT, which makes it return these columns of the new rows.
    returning = ""
    #: A template that selects a JSON column as text, since drivers decode JSON differently.
    json_text = "{}"
    concatenation = "{} || :text"
    regular_expression = "{} REGEXP :pattern"
    like = "{} LIKE :pattern ESCAPE '/'"
    #: A template for the end of a DELETE of `count` rows by their primary key, `key`.
    deleting_by_key = ""
    #: A template for the end of an INSERT, which makes it do nothing if its `key` exists.
    unless_duplicate = " ON CONFLICT DO NOTHING"
    #: A query for the name by which the server knows the database.
    database_name: str

    def __init__(self, version: Sequence[Any] = ()) -> None:
        """Adapt to the server's `version`, which is a sequence of numbers."""

    def among(self, column: str, values: Collection[Any]) -> Sql:
        """Return the condition `column IN values`. Pass at most `PAGE` values."""
        return Sql(f"{column} IN :values", values=tuple(values)) if values else NEVER

    def equals(self, column: str, text: str) -> Sql:
        """Return the condition that the column equals `text` exactly.

        The condition uses BETWEEN, for queries that are ordered by an index which starts with this
        column. With `=`, PostgreSQL and SQLite drop the column from the ORDER BY, and may then walk
        a different index.
        """
        return Sql(f"{column} BETWEEN :text AND :text", text=text)

    def index_prefix(self, column: str, text: str) -> Sql:
        """Return the condition `column = text`, for a query that must read an index in order.

        `column` must be the first column of that index. The query may also limit the second column
        of the index to a range.
        """
        return Sql(f"{column} = :text", text=text)

    def index_range(self, column: str, text: str, id_column: str, after: int) -> Sql:
        """Return the condition `column = text AND id_column > after`.

        Use this in a query that is ordered by an index on those two columns. The database then
        starts to read the index just past `after`, and not at the first entry for `text`.
        """
        return self.index_prefix(column, text) & Sql(f"{id_column} > :after", after=after)

    def expect_few(self, column: str, value: Any) -> Sql:
        """Return a planner hint to add to a query that already requires `column = value`.

        The planner then expects few rows, whatever its statistics say, and so uses indexes. `value`
        is a text, or the `Sql` of an outer query's column. Only PostgreSQL needs the hint.
        """
        return ALWAYS

    def contains(self, column: str, text: str) -> Sql:
        """Return the condition that the column contains `text`, with LIKE's wildcards escaped."""
        return Sql(self.like.format(column), pattern=f"%{_escaped(text)}%")

    def matches_pattern(self, column: str, pattern: str) -> Sql:
        """Return the condition that the column matches a pattern like `order.*`, ignoring case."""
        like = "%".join(map(_escaped, pattern.split("*")))
        # SQLite's LOWER changes only ASCII letters, so the given spelling is tried too.
        as_given = NEVER if like.isascii() else Sql(self.like.format(column), pattern=like)
        return Sql(self.like.format(f"LOWER({column})"), pattern=like.lower()) | as_given

    def equals_in_any_case(self, column: str, text: str) -> Sql:
        return Sql(f"LOWER({column}) = LOWER(:text)", text=text)

    def insertion(self, table: str, rows: Sequence[Row]) -> Sql:
        """Return one INSERT statement for these rows, which must all have the same columns."""
        values = joined(", ", (tuple(row.values()) for row in rows))
        return Sql(f"INSERT INTO @{table} ({', '.join(rows[0])}) VALUES :values", values=values)

    def insertion_unless_present(self, table: str, row: Row) -> Sql:
        """Return an INSERT of the row that does nothing if its primary key exists."""
        ending = self.unless_duplicate.format(key=TABLES[table].key)
        return Sql(f":insertion{ending}", insertion=self.insertion(table, [row]))

    def server_id(self, ask: Callable[[str], list[Any]]) -> str:
        """Return an id of the server that outlasts its restarts, or "" if it has none.

        `ask` runs a query, and returns the values of its first column.
        """
        raise NotImplementedError

    def for_each(self, query: Callable[[Any, Any], Sql], limits: Mapping[str, int]) -> Sql:
        """Return the union of `query(app_id, limit)` for every item of `limits`, as one query."""
        parts = (
            Sql("SELECT * FROM (:query) AS part", query=query(app_id, limit))
            for app_id, limit in limits.items()
        )
        return joined(" UNION ALL ", parts)


class Sqlite(Dialect):
    """The SQL for SQLite, which has no row locks.

    SQLite fails a transaction that first reads and then finds another writer. So each of our
    transactions starts with an UPDATE of no rows, which takes the write lock.
    """

    name = "sqlite"
    lock = lock_if_free = share_if_free = ""
    write_lock = Sql("UPDATE @deliveries SET generation = 0 WHERE 1 = 0")
    database_name = "SELECT file FROM pragma_database_list WHERE name = 'main'"

    def __init__(self, version: Sequence[Any]) -> None:
        if tuple(version) < (3, 32):
            self.max_parameters = 999

    def server_id(self, ask: Callable[[str], list[Any]]) -> str:
        """Return a hash of `/etc/machine-id`, since the id itself must not be disclosed."""
        with suppress(OSError):
            return digest(Path("/etc/machine-id").read_text())[:12]
        return ""


class Postgres(Dialect):
    """The SQL for PostgreSQL.

    A list of values is passed as a single parameter, since psycopg is slow to parse a long
    statement.
    """

    name = "postgresql"
    isolation_level = "current_setting('transaction_isolation')"
    current_schema = (
        "SELECT COALESCE((SELECT nspname FROM pg_class JOIN pg_namespace AS space "
        "ON space.oid = relnamespace WHERE pg_class.oid = to_regclass(:name)), "
        "current_schema(), 'public')"
    )
    errors_abort = chains_inserts = True
    returning = " RETURNING {}"
    json_text = "CAST({} AS text)"
    regular_expression = "{} ~ :pattern"
    database_name = "SELECT current_database()"

    def server_id(self, ask: Callable[[str], list[Any]]) -> str:
        """Return the cluster's id, which its physical replicas and backups share."""
        [may_ask] = ask("SELECT has_function_privilege('pg_control_system()', 'EXECUTE')")
        return str(ask("SELECT system_identifier FROM pg_control_system()")[0]) if may_ask else ""

    def among(self, column: str, values: Collection[Any]) -> Sql:
        if not (listed := list(values)):
            return NEVER
        kind = "bigint" if isinstance(listed[0], int) else "text"
        return Sql(f"{column} = ANY(CAST(:values AS {kind}[]))", values=listed)

    def index_prefix(self, column: str, text: str) -> Sql:
        """Return `column = text` written as a range, so that PostgreSQL uses the intended index.

        With a plain `=`, outdated statistics can make the planner walk another index.
        """
        return self.equals(column, text)

    def expect_few(self, column: str, value: Any) -> Sql:
        """Return `column BETWEEN value AND value`, with the value hidden in a subquery.

        The planner cannot see the bounds of this range, so it assumes that one row in 200 matches.
        """
        hidden = Sql("(SELECT CAST(:value AS text))", value=value)
        return Sql(f"{column} BETWEEN :hidden AND :hidden", hidden=hidden)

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
    """The SQL for MySQL.

    MySQL's usual collations ignore case, accents and trailing spaces, so text is compared as bytes.
    """

    name = "mysql"
    isolation_level = "@@transaction_isolation"
    current_schema = database_name = "SELECT DATABASE()"
    limits_statements = True
    concatenation = "CONCAT({}, :text)"
    regular_expression = "{} REGEXP CONCAT('(?-i)', :pattern)"
    like = "{} LIKE CAST(:pattern AS BINARY) ESCAPE '/'"
    # Otherwise InnoDB scans a tiny table, and waits for the locks on rows that it does not delete.
    # It still does that if a full page is nearly all of the table.
    deleting_by_key = " ORDER BY {key} LIMIT {count}"
    # INSERT IGNORE would share a lock on the duplicate, and two such callers would then deadlock.
    unless_duplicate = " ON DUPLICATE KEY UPDATE {key} = {key}"
    _server_id = "@@server_uuid"

    def server_id(self, ask: Callable[[str], list[Any]]) -> str:
        return str(ask(f"SELECT {self._server_id}")[0])

    def equals(self, column: str, text: str) -> Sql:
        """Return the condition that the column equals `text` byte for byte.

        The plain comparison is there so that MySQL uses the index. Both sides of the binary
        comparison must be cast, or MySQL optimises that comparison away.
        """
        as_bytes = f"CAST({column} AS BINARY) = CAST(:text AS BINARY)"
        return Sql(f"({column} = :text AND {as_bytes})", text=text)

    def equals_in_any_case(self, column: str, text: str) -> Sql:
        return Sql(f"LOWER({column}) = CAST(LOWER(:text) AS BINARY)", text=text)

    def index_range(self, column: str, text: str, id_column: str, after: int) -> Sql:
        """Return `column = text AND id_column > after`, joined by OR to a range that is empty.

        Without the second range, MariaDB may ignore `after` when it chooses where to start in the
        index, and read from the first row that has `text`.
        """
        empty = Sql(f"{column} = '' AND {id_column} < 0")
        return super().index_range(column, text, id_column, after) | empty


class Mariadb(Mysql):
    """The SQL for MariaDB, which can skip locked rows only from version 10.6 on."""

    name = "mariadb"
    isolation_level = "@@tx_isolation"
    _server_id = "@@server_id"  # MariaDB's `server_uid` changes with a container's network card.

    def __init__(self, version: Sequence[Any]) -> None:
        skip = " SKIP LOCKED" if tuple(version) >= (10, 6) else ""
        self.lock_if_free, self.share_if_free = f" FOR UPDATE{skip}", f" LOCK IN SHARE MODE{skip}"


def dialect_for(name: str, version: Sequence[Any] = ()) -> Dialect:
    kinds = {kind.name: kind for kind in (Sqlite, Postgres, Mysql, Mariadb)}
    return kinds[name](version)
