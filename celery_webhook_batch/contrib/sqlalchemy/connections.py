"""Adapts a SQLAlchemy connection to the interface that the store (the SQL layer) uses.

All the code that detects autocommit mode is in this module.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import datetime, timezone
from typing import Any

from sqlalchemy import Connection, inspect
from sqlalchemy.exc import StatementError

from ...errors import ConfigurationError
from ...hub.store.connector import Layout, Result, describe_missing_table
from ...hub.store.sql import PLACEHOLDER, Sql

HOW_TO_MIGRATE = (
    "Call add_tables on your metadata in a module that every process imports, and then make and "
    "run a migration, or run `celery -A <your app> webhooks migrate`."
)


class MissingTables(ConfigurationError):
    """The database lacks one of the webhook tables, or a column in one."""


def is_in_autocommit(connection: Connection) -> bool:
    """Return whether autocommit is on, either through SQLAlchemy or directly in the driver."""
    driver: Any = connection.connection.dbapi_connection
    if connection.dialect.name == "sqlite":
        # Applications also turn the driver's transactions off in order to send BEGIN themselves.
        driver = connection.connection.driver_connection
        return not (driver.in_transaction or begins_before_a_write(driver))
    return bool(
        connection._is_autocommit_isolation()
        or getattr(driver, "autocommit", None) is True
        or getattr(driver, "get_autocommit", bool)()
    )


def begins_before_a_write(sqlite_driver: Any) -> bool:
    """Return whether a SQLite driver's connection begins a transaction by itself."""
    is_autocommit = getattr(sqlite_driver, "autocommit", None) is True
    return sqlite_driver.isolation_level is not None and not is_autocommit


class SqlAlchemyConnection:
    """Runs this package's SQL on a SQLAlchemy connection, with table names in `schema`.

    `is_from_our_pool` is false if the connection belongs to the caller's session, in which case the
    caller commits.
    """

    def __init__(
        self, connection: Connection, schema: str | None, *, is_from_our_pool: bool
    ) -> None:
        self.connection, self.schema, self._is_from_our_pool = connection, schema, is_from_our_pool
        self.driver_connection = connection.connection.dbapi_connection
        self._dialect, self._has_begun = connection.dialect, False
        self._prefix = (
            f"{self._dialect.identifier_preparer.quote_schema(schema)}." if schema else ""
        )

    def execute(self, statement: Sql) -> Result:
        """Run a statement, and raise `MissingTables` if it needs a table or column that is absent.

        A database error is stripped of the statement's parameters, which may hold credentials.
        """
        text, values = statement.render(self._prefix)
        parameters = (
            self._convert_time(value) if isinstance(value, datetime) else value for value in values
        )
        needs_transaction = self._is_from_our_pool and not self.connection.in_transaction()
        try:
            with self.connection.begin() if needs_transaction else nullcontext():
                result = self.connection.exec_driver_sql(
                    self._convert_placeholders(text), tuple(parameters)
                )
                if result.returns_rows:
                    return Result(result.all(), 0, None)
                has_id = self._dialect.name != "postgresql"
                return Result((), result.rowcount, result.lastrowid if has_id else None)
        except StatementError as error:
            error.hide_parameters, error.params = True, None
            if problem := describe_missing_table(error.orig, HOW_TO_MIGRATE):
                raise MissingTables(problem) from None
            raise

    def transaction(self) -> Any:
        """Return a context manager for a transaction, or for a savepoint if one is already open."""
        if self._is_from_our_pool and not self.connection.in_transaction():
            return self.connection.begin()
        if not (self._is_from_our_pool or self._has_begun) and is_in_autocommit(self.connection):
            return self._explicit_transaction()
        return self._savepoint()

    def layout_of(self, table_name: str) -> Layout | None:
        """Return the table's columns and usable indexes, or `None` if the table does not exist."""
        inspector = inspect(self.connection)
        if not inspector.has_table(table_name, self.schema):
            return None
        indexes = inspector.get_indexes(table_name, self.schema, include_auto_indexes=True)
        # PostgreSQL keeps an index whose building was interrupted, but does not use it.
        usable = (
            index
            for index in indexes
            if not index.get("dialect_options", {}).get("postgresql_invalid")
        )
        return Layout(
            {column["name"] for column in inspector.get_columns(table_name, self.schema)},
            [tuple(map(str, index["column_names"])) for index in usable],
        )

    @contextmanager
    def _savepoint(self) -> Iterator[None]:
        """Run the block in a savepoint.

        If the savepoint cannot be released or rolled back, the connection is invalidated.
        """
        savepoint, failure = self.connection.begin_nested(), None
        try:
            with savepoint:
                try:
                    yield
                except BaseException as error:
                    failure = error
                    raise
        except BaseException as error:
            if error is not failure:
                # Releasing or rolling back the savepoint failed. The outer transaction is lost,
                # so its commit must raise.
                self.connection.invalidate()
            raise

    @contextmanager
    def _explicit_transaction(self) -> Iterator[None]:
        """Run the block in a transaction despite autocommit, by sending `BEGIN` directly."""
        is_sqlite = self._dialect.name == "sqlite"
        self.connection.exec_driver_sql("BEGIN IMMEDIATE" if is_sqlite else "BEGIN")
        self._has_begun, final_statement = True, "ROLLBACK"
        try:
            yield
            final_statement = "COMMIT"
        finally:
            self.connection.exec_driver_sql(final_statement)

    def _convert_placeholders(self, text: str) -> str:
        if self._dialect.paramstyle == "numeric_dollar":
            first, *others = text.split(PLACEHOLDER)
            return first + "".join(f"${number}{rest}" for number, rest in enumerate(others, 1))
        return text.replace(PLACEHOLDER, "?" if self._dialect.name == "sqlite" else "%s")

    def _convert_time(self, value: datetime) -> datetime | str:
        """Convert a datetime to the form in which this database stores it.

        MariaDB and SQLite keep no time zone, so they get naive UTC. SQLite stores times as text,
        always with microseconds.
        """
        if self._dialect.name == "postgresql":
            return value
        naive = value.astimezone(timezone.utc).replace(tzinfo=None)
        return naive.isoformat(" ", "microseconds") if self._dialect.name == "sqlite" else naive
