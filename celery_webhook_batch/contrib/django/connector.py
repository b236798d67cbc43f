"""Connects the store to Django's connection to the database that has our tables."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial
from math import ceil
from typing import Any, TypeVar

from django.conf import settings
from django.db import Error, IntegrityError, connections, transaction
from django.utils import timezone
from django.utils.dateparse import parse_datetime

from ...errors import ConfigurationError, DatabaseUnavailable
from ...hub.store.connector import Layout, Result, is_only_in_public, schema_of
from ...hub.store.deadlines import Deadlines
from ...hub.store.dialects import Dialect, dialect_for
from ...hub.store.sql import PLACEHOLDER, Sql
from ...intake import django_hooks
from ...intake.sink import Prepare
from ...runtime.core import Runtime
from .databases import primary

T = TypeVar("T")


def rendered(statement: Sql, database: Any, prefix: str = "") -> tuple[str, list[Any]]:
    """Return the text and the parameters, as a cursor of this Django connection takes them."""
    text, values = statement.render(prefix)
    adapt = database.ops.adapt_datetimefield_value
    return text.replace(PLACEHOLDER, "%s"), [
        adapt(value) if isinstance(value, datetime) else value for value in values
    ]


class DjangoConnection:
    def __init__(self, database: Any, schema: str | None = None) -> None:
        self._database = database
        self._prefix = f"{database.ops.quote_name(schema)}.".replace("%", "%%") if schema else ""

    @property
    def driver_connection(self) -> Any:
        return self._database.connection

    def execute(self, statement: Sql) -> Result:
        with self._database.cursor() as cursor:
            cursor.execute(*rendered(statement, self._database, self._prefix))
            if cursor.description:
                return Result(cursor.fetchall(), 0, None)
            return Result((), cursor.rowcount, getattr(cursor, "lastrowid", None))

    @contextmanager
    def transaction(self) -> Iterator[None]:
        database = self._database
        if database is not connections[database.alias]:  # One beside the caller's only reads.
            yield
            return
        is_savepoint = django_hooks.open_transaction(database.alias) and not database.needs_rollback
        try:
            with transaction.atomic(database.alias):
                yield
        except BaseException:
            if is_savepoint and database.needs_rollback:  # Its rollback has failed too.
                django_hooks.refuse_to_commit(database)
            raise

    def layout_of(self, table_name: str) -> Layout | None:
        introspection = self._database.introspection
        with self._database.cursor() as cursor:
            if table_name not in introspection.table_names(cursor):
                return None
            columns = introspection.get_table_description(cursor, table_name)
            constraints = introspection.get_constraints(cursor, table_name).values()
        return Layout(
            {column.name for column in columns},
            [found["columns"] for found in constraints if found["index"] or found["unique"]],
        )


class DjangoConnector:
    """`hub.store.connector` says what its methods do."""

    errors: tuple[type[Exception], ...] = (Error,)
    duplicate_error: type[Exception] = IntegrityError
    how_to_migrate = "Run `manage.py migrate`, or restore what was dropped by hand."

    def __init__(self, runtime: Runtime) -> None:
        self.deadlines, self._workers_alias = Deadlines(runtime.settings.database_timeout), ""
        #: By a database's alias and name, and a table's name.
        self._schemas: dict[tuple[str, str, str], tuple[Dialect, str | None]] = {}

    @property
    def dialect(self) -> Dialect:
        return self._as_workers_see(self._database())[0]

    def now(self) -> datetime:
        return timezone.now()

    def read_time(self, stored: Any) -> datetime:
        time: Any = parse_datetime(stored) if isinstance(stored, str) else stored
        is_converted = time.tzinfo or not settings.USE_TZ
        return time if is_converted else timezone.make_aware(time, self._database().timezone)

    def callers_connection(self) -> DjangoConnection | None:
        database = django_hooks.open_transaction(self._database().alias)
        return DjangoConnection(database, self._as_workers_see(database)[1]) if database else None

    @contextmanager
    def connect(self) -> Iterator[DjangoConnection]:
        schema = self._as_workers_see(database := self._database())[1]
        with self._using(database):
            yield DjangoConnection(database, schema)

    @contextmanager
    def connect_beside(self) -> Iterator[DjangoConnection]:
        schema = self._as_workers_see(database := self._database())[1]
        with self._opened_anew(connections.create_connection(database.alias)) as other:
            yield DjangoConnection(other, schema)

    def after_commit(self, prepare: Prepare, item: object) -> None:
        django_hooks.hold(self._database(), prepare, item)

    def run_blocking(self, function: Callable[[], T]) -> T:
        return function()

    @contextmanager
    def guarding(self, alias: str) -> Iterator[None]:
        """Give the ORM's queries in the block what the store's have: a savepoint or a deadline."""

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
        """Refuse to let the ORM write to a table of that name which workers do not read."""
        dialect, schema = self._as_workers_see(database := connections[alias], table_name)
        if (found := schema_of(DjangoConnection(database), dialect, table_name)) != schema:
            raise ConfigurationError(
                f"Nothing was stored: this connection looks for {table_name} in the schema "
                f"{found!r}, but workers read {schema!r}. Keep the webhook tables only there."
            )

    def _database(self) -> Any:
        if (alias := primary()) != self._workers_alias:
            self._workers_alias = self.deadlines.as_a_worker(primary)
        if alias != self._workers_alias:
            raise ConfigurationError(
                f"A router sends the webhook tables to the database {alias!r} here, but workers "
                f"read {self._workers_alias!r}. Route the app webhook_batch there for all tenants."
            )
        return connections[alias]

    def _as_workers_see(self, database: Any, table_name: str = "") -> tuple[Dialect, str | None]:
        """Find a table as a worker does, so that no tenant's schema can take its place."""

        def look(alias: str) -> tuple[Dialect, str | None]:
            with self._opened_anew(connections[alias]) as own, self.deadlines.limit(own.connection):
                dialect = dialect_of(own)
                return dialect, schema_of(DjangoConnection(own), dialect, table_name)

        key = (database.alias, database.settings_dict["NAME"], table_name)
        if key in self._schemas:
            return self._schemas[key]
        if database.vendor == "sqlite":
            found: tuple[Dialect, str | None] = dialect_of(database), None
        elif (
            database.vendor == "postgresql"
            and django_hooks.open_transaction(database.alias)
            and is_only_in_public(DjangoConnection(database), table_name)
        ):
            found = dialect_of(database), "public"
        else:
            found = self.deadlines.as_a_worker(partial(look, database.alias))
        return self._schemas.setdefault(key, found)

    @contextmanager
    def _using(self, database: Any) -> Iterator[None]:
        """Connect in time if need be, and afterwards let go of a connection that has broken."""
        if database.connection is None:
            self._open(database, database.settings_dict["OPTIONS"])
        try:
            yield
        except (Error, DatabaseUnavailable):
            with suppress(Error, DatabaseUnavailable), self.deadlines.limit(database.connection):
                if database.connection and not (database.in_atomic_block or database.is_usable()):
                    database.close()
            raise

    @contextmanager
    def _opened_anew(self, database: Any) -> Iterator[Any]:
        """Bypass Django's pool, whose connections may keep a tenant's `search_path`."""
        options = {
            key: value for key, value in database.settings_dict["OPTIONS"].items() if key != "pool"
        }
        database.settings_dict = {**database.settings_dict, "OPTIONS": options}
        try:
            self._open(database, options)
            yield database
        finally:
            database.close()

    def _open(self, database: Any, options: dict[str, Any]) -> None:
        """Connect with a timeout. PyMySQL's `connect_timeout` does not cover its handshake."""
        usual, seconds = database.settings_dict, ceil(self.deadlines.seconds)
        is_pymysql = database.Database.__name__ == "pymysql"
        if database.vendor != "sqlite":
            timeouts = dict.fromkeys(["connect_timeout", *["read_timeout"] * is_pymysql], seconds)
            database.settings_dict = {**usual, "OPTIONS": timeouts | options}
        try:
            database.ensure_connection()
        finally:
            database.settings_dict = usual
        if is_pymysql:  # The project's own queries must not get our timeout.
            database.connection._read_timeout = options.get("read_timeout")


def dialect_of(database: Any) -> Dialect:
    if database.vendor == "mysql" and database.mysql_is_mariadb:
        return dialect_for("mariadb", database.mysql_version)
    return dialect_for(database.vendor, getattr(database.Database, "sqlite_version_info", ()))
