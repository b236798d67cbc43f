"""A SQLAlchemy connection as the store uses it. This module alone asks if it is in autocommit."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import datetime, timezone
from typing import Any

from sqlalchemy import Connection, inspect
from sqlalchemy.exc import StatementError

from ...errors import ConfigurationError
from ...hub.store.connector import Layout, Result
from ...hub.store.sql import PLACEHOLDER, Sql

HOW_TO_MIGRATE = (
    "Call add_tables on your metadata in a module that every process imports, and then make and "
    "run a migration, or run `celery webhooks migrate`."
)
#: By PostgreSQL's codes, MariaDB's numbers and SQLite's words.
_MISSING = re.compile(
    r"\b(42P01|42703|42704|3F000)\b|^\(?(1146|1054)\b|^no such (table|column)|has no column named"
)


class MissingTables(ConfigurationError):
    """The database lacks a table or a column of ours."""


class SqlAlchemyConnection:
    def __init__(self, connection: Connection, schema: str | None, *, is_own: bool) -> None:
        self.connection, self.schema, self._is_own = connection, schema, is_own
        self.driver_connection = connection.connection.dbapi_connection
        self._dialect, self._has_begun = connection.dialect, False
        self._prefix = (
            f"{self._dialect.identifier_preparer.quote_schema(schema)}." if schema else ""
        )

    def execute(self, statement: Sql) -> Result:
        text, values = statement.render(self._prefix)
        stored = (self._time(value) if isinstance(value, datetime) else value for value in values)
        is_alone = self._is_own and not self.connection.in_transaction()
        try:
            with self.connection.begin() if is_alone else nullcontext():
                result = self.connection.exec_driver_sql(self._for_driver(text), tuple(stored))
                if result.returns_rows:
                    return Result(result.all(), 0, None)
                has_id = self._dialect.name != "postgresql"
                return Result((), result.rowcount, result.lastrowid if has_id else None)
        except StatementError as error:
            error.hide_parameters, error.params = True, None
            codes = (getattr(error.orig, name, "") for name in ("sqlstate", "pgcode"))
            if _MISSING.search(" ".join(map(str, (error.orig, *codes)))):
                cause = str(error.orig).partition("\n")[0]
                raise MissingTables(
                    f"The database lacks a webhook table or column: {cause}. {HOW_TO_MIGRATE}"
                ) from None
            raise

    def transaction(self) -> Any:
        if self._is_own and not self.connection.in_transaction():
            return self.connection.begin()
        if not (self._is_own or self._has_begun) and self._is_in_autocommit():
            return self._despite_autocommit()
        return self._savepoint()

    def layout_of(self, table_name: str) -> Layout | None:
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

    def _is_in_autocommit(self) -> bool:
        """Autocommit can be set through SQLAlchemy or in the driver."""
        driver = self.driver_connection
        if self._dialect.name == "sqlite":  # The store has just written, to take the write lock.
            return not getattr(self.connection.connection.driver_connection, "in_transaction", True)
        return bool(
            self.connection._is_autocommit_isolation()
            or getattr(driver, "autocommit", None) is True
            or getattr(driver, "get_autocommit", bool)()
        )

    @contextmanager
    def _savepoint(self) -> Iterator[None]:
        savepoint, failure = self.connection.begin_nested(), None
        try:
            with savepoint:
                try:
                    yield
                except BaseException as error:
                    failure = error
                    raise
        except BaseException as error:
            if error is not failure:  # The transaction is lost, so its commit must raise.
                self.connection.invalidate()
            raise

    @contextmanager
    def _despite_autocommit(self) -> Iterator[None]:
        is_sqlite = self._dialect.name == "sqlite"
        self.connection.exec_driver_sql("BEGIN IMMEDIATE" if is_sqlite else "BEGIN")
        self._has_begun, ending = True, "ROLLBACK"
        try:
            yield
            ending = "COMMIT"
        finally:
            self.connection.exec_driver_sql(ending)

    def _for_driver(self, text: str) -> str:
        if self._dialect.paramstyle == "numeric_dollar":
            first, *others = text.split(PLACEHOLDER)
            return first + "".join(f"${number}{rest}" for number, rest in enumerate(others, 1))
        return text.replace(PLACEHOLDER, "?" if self._dialect.name == "sqlite" else "%s")

    def _time(self, value: datetime) -> datetime | str:
        """MariaDB and SQLite keep no zone. SQLite's times are text, always with microseconds."""
        if self._dialect.name == "postgresql":
            return value
        naive = value.astimezone(timezone.utc).replace(tzinfo=None)
        return naive.isoformat(" ", "microseconds") if self._dialect.name == "sqlite" else naive
