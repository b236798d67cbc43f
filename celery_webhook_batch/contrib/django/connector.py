"""Gives the store (the SQL layer) its connections in a Django project."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial
from math import ceil
from typing import Any, TypeVar

from django.conf import settings
from django.db import Error, connections, transaction
from django.utils import timezone
from django.utils.dateparse import parse_datetime

from ...errors import ConfigurationError, DatabaseUnavailable
from ...hub.store.connector import Layout, Result, address_from, is_only_in_public, schema_of
from ...hub.store.deadlines import Deadlines
from ...hub.store.dialects import Dialect, dialect_for
from ...hub.store.sql import PLACEHOLDER, Sql
from ...intake import django_hooks
from ...intake.sink import Prepare
from ...runtime.core import Runtime
from .databases import primary_alias

T = TypeVar("T")


def render_sql(statement: Sql, database: Any, prefix: str = "") -> tuple[str, list[Any]]:
    """Return the statement's SQL and parameters in the form that a Django cursor takes.

    `database` is a Django connection. `prefix` is put before table names, to name their schema.
    """
    text, values = statement.render(prefix)
    adapt = database.ops.adapt_datetimefield_value
    return text.replace(PLACEHOLDER, "%s"), [
        adapt(value) if isinstance(value, datetime) else value for value in values
    ]


class DjangoConnection:
    """Runs this package's SQL on a Django connection, with table names in `schema`."""

    def __init__(self, database: Any, schema: str | None = None) -> None:
        self._database = database
        self._prefix = f"{database.ops.quote_name(schema)}.".replace("%", "%%") if schema else ""

    @property
    def driver_connection(self) -> Any:
        return self._database.connection

    def execute(self, statement: Sql) -> Result:
        with self._database.cursor() as cursor:
            cursor.execute(*render_sql(statement, self._database, self._prefix))
            if cursor.description:
                return Result(cursor.fetchall(), 0, None)
            return Result((), cursor.rowcount, getattr(cursor, "lastrowid", None))

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Run the block in a transaction, or in a savepoint if a transaction is open.

        If the savepoint cannot be rolled back, the outer transaction's commit will raise.
        """
        database = self._database
        if database is not connections[database.alias]:
            # This is an extra connection from `connect_separately`, which is used only for reading.
            yield
            return
        is_savepoint = django_hooks.open_transaction(database.alias) and not database.needs_rollback
        try:
            with transaction.atomic(database.alias):
                yield
        except BaseException:
            if is_savepoint and database.needs_rollback:  # Rolling back the savepoint failed too.
                django_hooks.refuse_to_commit(database)
            raise

    def layout_of(self, table_name: str) -> Layout | None:
        """Return the table's columns and indexes, or `None` if the table does not exist."""
        introspection = self._database.introspection
        with self._database.cursor() as cursor:
            if table_name not in introspection.table_names(cursor):
                return None
            columns = introspection.get_table_description(cursor, table_name)
            constraints = introspection.get_constraints(cursor, table_name).values()
        return Layout(
            {column.name for column in columns},
            [
                constraint["columns"]
                for constraint in constraints
                if constraint["index"] or constraint["unique"]
            ],
        )


class DjangoConnector:
    """Lends Django's database connections to the store (the SQL layer).

    It implements the `Connector` protocol in `hub/store/connector.py`, which documents the methods.
    """

    errors: tuple[type[Exception], ...] = (Error,)
    how_to_migrate = "Run `manage.py migrate`, or restore what was dropped by hand."

    def __init__(self, runtime: Runtime) -> None:
        self.deadlines, self._workers_alias = Deadlines(runtime.settings.database_timeout), ""
        #: The dialect and schema in which workers find a table, keyed by the database's alias, the
        #: database's name and the table's name.
        self._schemas: dict[tuple[str, str, str], tuple[Dialect, str | None]] = {}

    @property
    def dialect(self) -> Dialect:
        return self._workers_location(self._database())[0]

    def address(self) -> str:
        entry = self._database().settings_dict
        return address_from(entry["HOST"], entry["PORT"], entry["OPTIONS"])

    def now(self) -> datetime:
        return timezone.now()

    def read_time(self, stored: Any) -> datetime:
        time: Any = parse_datetime(stored) if isinstance(stored, str) else stored
        is_converted = time.tzinfo or not settings.USE_TZ
        return time if is_converted else timezone.make_aware(time, self._database().timezone)

    def callers_connection(self) -> DjangoConnection | None:
        database = django_hooks.open_transaction(self._database().alias)
        return DjangoConnection(database, self._workers_location(database)[1]) if database else None

    @contextmanager
    def connect(self) -> Iterator[DjangoConnection]:
        schema = self._workers_location(database := self._database())[1]
        with self._using(database):
            yield DjangoConnection(database, schema)

    @contextmanager
    def connect_separately(self) -> Iterator[DjangoConnection]:
        schema = self._workers_location(database := self._database())[1]
        with self._fresh_connection(connections.create_connection(database.alias)) as other:
            yield DjangoConnection(other, schema)

    def after_commit(self, prepare: Prepare, item: object) -> None:
        django_hooks.keep_until_commit(self._database(), prepare, item)

    def run_blocking(self, function: Callable[[], T]) -> T:
        return function()

    @contextmanager
    def guarding(self, alias: str) -> Iterator[None]:
        """Protect the ORM queries in the block with a savepoint or a time limit.

        Inside a transaction they get a savepoint, so that a failure does not break the caller's
        transaction. Outside one, each query is limited to `database_timeout`.
        """

        def within_deadline(execute: Callable[..., Any], *arguments: Any) -> Any:
            with self.deadlines.limit(database.connection):
                return execute(*arguments)

        database = connections[alias]
        if django_hooks.open_transaction(alias):
            with DjangoConnection(database).transaction():
                yield
        else:
            with self._using(database), database.execute_wrapper(within_deadline):
                yield

    def require_workers_table(self, alias: str, table_name: str) -> None:
        """Raise `ConfigurationError` if the connection `alias` finds the table in the wrong schema.

        The right schema is the one that Celery workers read. Workers would never see rows that were
        written to a table of the same name in a tenant's schema.
        """
        dialect, schema = self._workers_location(database := connections[alias], table_name)
        if (callers_schema := schema_of(DjangoConnection(database), dialect, table_name)) != schema:
            raise ConfigurationError(
                f"Nothing was stored: this connection looks for {table_name} in the schema "
                f"{callers_schema!r}, but workers read {schema!r}. "
                "Keep the webhook tables only there."
            )

    def _database(self) -> Any:
        """Return the Django connection for the webhook tables.

        Raises `ConfigurationError` if Django's database routers pick one database for the calling
        code and another for Celery workers.
        """
        if (alias := primary_alias()) != self._workers_alias:
            self._workers_alias = self.deadlines.call_in_clean_context(primary_alias)
        if alias != self._workers_alias:
            raise ConfigurationError(
                f"A router sends the webhook tables to the database {alias!r} here, but workers "
                f"read {self._workers_alias!r}. Route the app webhook_batch there for all tenants."
            )
        return connections[alias]

    def _workers_location(self, database: Any, table_name: str = "") -> tuple[Dialect, str | None]:
        """Return the SQL dialect, and the schema in which Celery workers find the table.

        An empty `table_name` means the events table. The connection `database` may point to a
        tenant's schema that has a table of the same name. The lookup therefore opens a new
        connection, except on SQLite, or when an open PostgreSQL transaction shows that the table
        exists only in `public`.
        """

        def find_location(alias: str) -> tuple[Dialect, str | None]:
            with (
                self._fresh_connection(connections[alias]) as fresh,
                self.deadlines.limit(fresh.connection),
            ):
                dialect = dialect_of(fresh)
                return dialect, schema_of(DjangoConnection(fresh), dialect, table_name)

        key = (database.alias, database.settings_dict["NAME"], table_name)
        if key in self._schemas:
            return self._schemas[key]
        if database.vendor == "sqlite":
            location: tuple[Dialect, str | None] = dialect_of(database), None
        elif (
            database.vendor == "postgresql"
            and django_hooks.open_transaction(database.alias)
            and is_only_in_public(DjangoConnection(database), table_name)
        ):
            location = dialect_of(database), "public"
        else:
            location = self.deadlines.call_in_clean_context(partial(find_location, database.alias))
        return self._schemas.setdefault(key, location)

    @contextmanager
    def _using(self, database: Any) -> Iterator[None]:
        """Open the connection if necessary, and close it if it breaks during the block."""
        try:
            # Django also connects by itself, at the end of a transaction whose connection broke.
            with self._connecting_in_time(database, database.settings_dict["OPTIONS"]):
                yield
        except (Error, DatabaseUnavailable):
            with suppress(Error, DatabaseUnavailable), self.deadlines.limit(database.connection):
                if database.connection and not (database.in_atomic_block or database.is_usable()):
                    database.close()
            raise

    @contextmanager
    def _fresh_connection(self, database: Any) -> Iterator[Any]:
        """Open this Django connection without Django's pool, and close it after the block.

        A pooled connection may still have a tenant's `search_path`.
        """
        options = {
            key: value for key, value in database.settings_dict["OPTIONS"].items() if key != "pool"
        }
        database.settings_dict = {**database.settings_dict, "OPTIONS": options}
        try:
            with self._connecting_in_time(database, options):
                yield database
        finally:
            database.close()

    @contextmanager
    def _connecting_in_time(self, database: Any, options: dict[str, Any]) -> Iterator[None]:
        """Open the database connection if it is closed, with a time limit on connecting.

        The limit also applies if the connection is reopened inside the `with` block. It is the
        setting `database_timeout`, unless `options` sets a timeout. PyMySQL also needs a
        `read_timeout` for this, because its `connect_timeout` does not cover the handshake.
        """

        def restore_read_timeout() -> None:
            """Keep the queries on a newly opened connection from inheriting the read timeout."""
            if is_pymysql and database.connection not in (None, already_open):
                database.connection._read_timeout = options.get("read_timeout")

        original_settings, seconds = database.settings_dict, ceil(self.deadlines.seconds)
        is_pymysql, already_open = database.Database.__name__ == "pymysql", database.connection
        if database.vendor != "sqlite":
            timeouts = dict.fromkeys(["connect_timeout", *["read_timeout"] * is_pymysql], seconds)
            database.settings_dict = {**original_settings, "OPTIONS": timeouts | options}
        try:
            if already_open is None:
                database.ensure_connection()
                restore_read_timeout()
            yield
        finally:
            database.settings_dict = original_settings
            restore_read_timeout()


def dialect_of(database: Any) -> Dialect:
    if database.vendor == "mysql" and database.mysql_is_mariadb:
        return dialect_for("mariadb", database.mysql_version)
    return dialect_for(database.vendor, getattr(database.Database, "sqlite_version_info", ()))
