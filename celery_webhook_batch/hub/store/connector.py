"""The interface that Django and SQLAlchemy each implement to lend connections to the store.

A connector only adapts a framework. It has no queries and no business rules of its own.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from typing import Any, NamedTuple, Protocol, TypeVar

from ...intake.sink import Prepare
from .deadlines import Deadlines
from .dialects import Dialect
from .schema import TABLES, Table
from .sql import Sql

T = TypeVar("T")

#: Matches the error for a missing table or column: PostgreSQL's SQLSTATE codes, MariaDB's error
#: numbers and SQLite's messages.
_MISSING_TABLE_ERROR = re.compile(
    r"\b(42P01|42703|42704|3F000)\b|^\(?(1146|1054)\b|^no such (table|column)|has no column named"
)


class Result(NamedTuple):
    """The result of one SQL statement."""

    rows: Sequence[Sequence[Any]]
    #: How many rows the statement changed, and the `id` of the row that it inserted.
    changed: int
    last_id: int | None


class Layout(NamedTuple):
    """The columns and indexes that a table actually has in the database."""

    columns: Collection[str]
    #: The columns of each index, those of unique constraints included.
    indexes: Collection[Sequence[str]]

    def missing_indexes(self, table: Table) -> list[list[str]]:
        """Return the columns of each index that `table` specifies and the database lacks."""
        return [
            wanted
            for wanted in map(str.split, [*table.unique, *table.indexes])
            if not any(list(index[: len(wanted)]) == wanted for index in self.indexes)
        ]


class Connection(Protocol):
    """A framework's database connection, on which the store can run statements."""

    @property
    def driver_connection(self) -> Any: ...

    def execute(self, statement: Sql) -> Result:
        """Run a statement. Outside a transaction, it is committed at once."""

    def transaction(self) -> AbstractContextManager[object]:
        """Begin a transaction, or a savepoint in the open one.

        If a savepoint cannot be rolled back, the commit of the open transaction must raise.
        """

    def layout_of(self, table_name: str) -> Layout | None:
        """Describe a table, or return `None` if the database lacks it."""


class Connector(Protocol):
    """Lends Django's or SQLAlchemy's database connections to the code that runs our SQL.

    Each connection prefixes our table names with the database schema that the Celery workers use.
    So the application and the workers always use the same tables.
    """

    #: The exceptions that the framework raises when the database fails.
    errors: tuple[type[Exception], ...]
    #: The advice to show when a table, a column or an index is missing.
    how_to_migrate: str
    deadlines: Deadlines

    @property
    def dialect(self) -> Dialect: ...

    def address(self) -> str:
        """Return the host and port at which this process reaches the database, or ""."""

    def now(self) -> datetime:
        """Return the current time, with a time zone unless the framework stores local times."""

    def read_time(self, stored: Any) -> datetime:
        """Convert a time column's raw value to a `datetime` of the same kind as `now` returns."""

    def callers_connection(self) -> Connection | None:
        """Return the connection of the caller's open transaction, if there is one."""

    def connect(self) -> AbstractContextManager[Connection]:
        """Lend a connection to a caller that has no open transaction."""

    def connect_separately(self) -> AbstractContextManager[Connection]:
        """Lend a second connection, which is not part of the caller's open transaction."""

    def after_commit(self, prepare: Prepare, item: object) -> None:
        """Arrange for `prepare(items).confirm()` to be called if the open transaction commits.

        The transaction is the application's own, and `prepare` is called once for it. `items` lists
        every `item` that was registered with the same `prepare` function. `confirm()` is called
        after the commit.
        """

    def run_blocking(self, function: Callable[[], T]) -> T:
        """Call a slow function without blocking the event loop of an async caller."""


def address_from(host: object, port: object, options: Mapping[str, Any]) -> str:
    """Join a database's host and port into the text that `Connector.address` returns.

    `options` are the database driver's connection options. Any host, port, service or Unix socket
    that they name is included too.
    """
    named = (options.get(name) for name in ("host", "port", "service", "unix_socket"))
    return ":".join(str(part) for part in (host, port, *named) if part)


def is_only_in_public(connection: Connection, table: str = "") -> bool:
    """Return whether `public` is the only PostgreSQL schema that has this table.

    The default is the events table. If the result is true, workers must be using `public` too, so
    no second connection is needed to look up their schema. That matters behind PgBouncer, where
    callers that each hold one connection and wait for a second would wait for ever.
    """
    query = Sql(
        "SELECT nspname FROM pg_class JOIN pg_namespace AS space ON space.oid = relnamespace "
        "WHERE relname = :name",
        name=table or TABLES["events"].name,
    )
    with connection.transaction():
        return [schema for (schema,) in connection.execute(query).rows] == ["public"]


def schema_of(connection: Connection, dialect: Dialect, table: str = "") -> str | None:
    """Return the schema in which this connection finds a table, by default the events table.

    Return `None` if the database has no schemas.
    """
    if not dialect.current_schema:
        return None
    query = Sql(dialect.current_schema, name=table or TABLES["events"].name)
    return str(connection.execute(query).rows[0][0])


def describe_missing_table(driver_error: object, how_to_migrate: str) -> str:
    """If the error is about a missing table or column, return a message that says how to migrate.

    Return "" for any other error.
    """
    codes = (getattr(driver_error, name, "") for name in ("sqlstate", "pgcode"))
    if not _MISSING_TABLE_ERROR.search(" ".join(map(str, (driver_error, *codes)))):
        return ""
    cause = str(driver_error).partition("\n")[0]
    return f"The database lacks a webhook table or column: {cause}. {how_to_migrate}"
