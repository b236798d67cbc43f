"""What the store needs from a framework. A connector has no query and no rule of its own."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from typing import Any, NamedTuple, Protocol, TypeVar

from ...intake.sink import Prepare
from .deadlines import Deadlines
from .dialects import Dialect
from .schema import TABLES, Table
from .sql import Sql

T = TypeVar("T")


class Result(NamedTuple):
    rows: Sequence[Sequence[Any]]
    #: How many rows the statement changed, and the `id` of the one that it added.
    changed: int
    last_id: int | None


class Layout(NamedTuple):
    """A table as the database has it."""

    columns: Collection[str]
    #: The columns of each index, those of unique constraints included.
    indexes: Collection[Sequence[str]]

    def missing_indexes(self, table: Table) -> list[list[str]]:
        """Return the columns of each index that the table should have, and lacks."""
        return [
            wanted
            for wanted in map(str.split, [*table.unique, *table.indexes])
            if not any(list(index[: len(wanted)]) == wanted for index in self.indexes)
        ]


class Connection(Protocol):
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
    """Lends connections, which name our tables with the schema in which workers find them."""

    #: What the framework raises when the database fails, and for a row that breaks a constraint.
    errors: tuple[type[Exception], ...]
    duplicate_error: type[Exception]
    #: The fix for a missing table, column or index.
    how_to_migrate: str
    deadlines: Deadlines

    @property
    def dialect(self) -> Dialect: ...

    def now(self) -> datetime:
        """Return the time, with a zone unless the framework stores local times."""

    def read_time(self, stored: Any) -> datetime:
        """Convert a column's value, as the driver gives it, to the form of `now`."""

    def callers_connection(self) -> Connection | None:
        """Return the connection of the caller's open transaction, if there is one."""

    def connect(self) -> AbstractContextManager[Connection]:
        """Lend a connection to a caller that has no open transaction."""

    def connect_beside(self) -> AbstractContextManager[Connection]:
        """Lend a connection that is outside the caller's open transaction."""

    def after_commit(self, prepare: Prepare, item: object) -> None:
        """Have `prepare([item, ...]).confirm()` called once the caller's transaction commits."""

    def run_blocking(self, function: Callable[[], T]) -> T:
        """Call a function that takes long, without holding up an async caller's event loop."""


def is_only_in_public(connection: Connection, table: str = "") -> bool:
    """On PostgreSQL, return whether no other schema has this table, by default that of the events.

    Workers can then mean no other, so nobody need ask on a second connection. Behind PgBouncer,
    callers that all wait for a second one in their transactions would never get it.
    """
    query = Sql(
        "SELECT nspname FROM pg_class JOIN pg_namespace AS space ON space.oid = relnamespace "
        "WHERE relname = :name",
        name=table or TABLES["events"].name,
    )
    with connection.transaction():
        return [schema for (schema,) in connection.execute(query).rows] == ["public"]


def schema_of(connection: Connection, dialect: Dialect, table: str = "") -> str | None:
    """Return the schema in which this connection finds a table, by default that of the events."""
    if not dialect.current_schema:
        return None
    query = Sql(dialect.current_schema, name=table or TABLES["events"].name)
    return str(connection.execute(query).rows[0][0])
