"""Gives the store (the SQL layer) its connections in a SQLAlchemy application.

A statement runs on the caller's session if one has been joined, and otherwise on a connection from
this package's own pool.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from functools import partial
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import URL, Connection, Engine
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from ...errors import ConfigurationError
from ...hub.store.connector import address_from, is_only_in_public, schema_of
from ...hub.store.deadlines import Deadlines
from ...hub.store.dialects import Dialect, dialect_for
from ...intake.sink import MergedCallback, Prepare, TransactionCallbacks
from ...runtime.core import Runtime
from . import commits, sessions, tables
from .connections import HOW_TO_MIGRATE, MissingTables, SqlAlchemyConnection
from .engines import ConnectionPool, backend_and_file

T = TypeVar("T")


class _TableLocation(NamedTuple):
    """The SQL dialect of the database that has the webhook tables, and their schema."""

    dialect: Dialect
    schema: str | None


_joined_session = ContextVar[tuple[Session, _TableLocation] | None](
    "webhook_batch_session", default=None
)


@contextmanager
def _using_session(joined: tuple[Session, _TableLocation] | None) -> Iterator[None]:
    """Make webhook queries in the block use the session in `joined`.

    If `joined` is `None`, the queries use this package's own connection pool.
    """
    token = _joined_session.set(joined)
    try:
        yield
    finally:
        _joined_session.reset(token)


class SqlAlchemyConnector:
    """Lends SQLAlchemy connections to the store (the SQL layer).

    It implements the `Connector` protocol in `hub/store/connector.py`, which documents the methods.
    """

    errors: tuple[type[Exception], ...] = (SQLAlchemyError, MissingTables)
    how_to_migrate = HOW_TO_MIGRATE

    def __init__(self, runtime: Runtime) -> None:
        if runtime.settings.database is None:
            raise ConfigurationError(
                "This function is for SQLAlchemy, but the webhook tables belong to the Django app. "
                "Use celery_webhook_batch.contrib.django instead."
            )
        self.deadlines = Deadlines(runtime.settings.database_timeout)
        self.pool = ConnectionPool(
            runtime.settings.database, self.deadlines, runtime.user_context.as_task
        )
        #: Where workers find the tables, keyed by the schema that was passed to `add_tables`.
        self._locations: dict[str | None, _TableLocation] = {}
        self._checked_urls = set[URL]()

    @property
    def dialect(self) -> Dialect:
        joined = _joined_session.get()
        return (joined[1] if joined else self._workers_location()).dialect

    def address(self) -> str:
        url = self.pool.engine.url
        return address_from(url.host, url.port, url.query)

    def now(self) -> datetime:
        return datetime.now(timezone.utc)

    def read_time(self, stored: Any) -> datetime:
        time = datetime.fromisoformat(stored) if isinstance(stored, str) else stored
        return time.astimezone(timezone.utc) if time.tzinfo else time.replace(tzinfo=timezone.utc)

    def joining(self, session: Session) -> AbstractContextManager[None]:
        """Return a context manager in which webhook queries join the session's transaction.

        The session's pending ORM changes are not flushed. Raises `ConfigurationError` if the
        session uses a different database from the workers.
        """
        connection = sessions.writing_connection(session, tables.events_table())
        if connection.engine.url not in self._checked_urls:
            self._refuse_another_database(session, connection)
        if (declared := tables.events_table().schema) not in self._locations:
            self._locations[declared] = self._infer_location(connection) or sessions.off_the_loop(
                session, self._workers_location
            )
        return _using_session((session, self._locations[declared]))

    def joining_under_capture(self, session: Session) -> AbstractContextManager[None]:
        """Return a context manager in which webhook queries run in a test session's transaction.

        This is for the test helper `capture_events`. It skips the usual check that the session uses
        the same database as the Celery workers, because a test may have its own database.
        """
        connection = sessions.writing_connection(session, tables.events_table())
        return _using_session(
            (session, _TableLocation(_dialect_of(connection), _named_schema(connection)))
        )

    def callers_connection(self) -> SqlAlchemyConnection | None:
        if (joined := _joined_session.get()) is None:
            return None
        connection = sessions.writing_connection(joined[0], tables.events_table())
        return SqlAlchemyConnection(connection, joined[1].schema, is_from_our_pool=False)

    def connect(self) -> AbstractContextManager[SqlAlchemyConnection]:
        return self._borrow(self._workers_location().schema)

    connect_separately = connect

    def after_commit(self, prepare: Prepare, item: object) -> None:
        """Run `prepare([item]).confirm()` after the current session commits.

        The current session is the application's session in which webhook queries are now running.
        If there is none, the call is made at once.

        The session may be inside an outer transaction that was begun on a `Connection`. SQLAlchemy
        has no hook that runs after such a transaction commits. In that case, what happens depends
        on `prepare`:

        - A `MergedCallback` runs just before the commit.
        - Any other function never runs. Its work is recorded in the database, and periodic
          maintenance does it later.
        """
        if (joined := _joined_session.get()) is None:
            return prepare([item]).confirm()
        session = joined[0]
        connection = sessions.writing_connection(session, tables.events_table())
        if commits.sees_commit(session, connection):
            commits.hold(session, _OutsideSession(prepare), item)
        elif isinstance(prepare, MergedCallback):
            # The session runs inside a Connection's transaction, and SQLAlchemy has no event for
            # after that commit. `MergedCallback` work schedules flushes, which can be scheduled
            # just before the commit if they wait a moment. All other work is recorded in a row,
            # which the maintenance after the next recovery sweep finds.
            early = _OutsideSession(replace(prepare, is_early=True))
            commits.before_outer_commit(session, connection, early, item)

    def run_blocking(self, function: Callable[[], T]) -> T:
        joined = _joined_session.get()
        return sessions.off_the_loop(joined[0], function) if joined else function()

    @contextmanager
    def _borrow(self, schema: str | None) -> Iterator[SqlAlchemyConnection]:
        connection = self.pool.connect()
        try:
            yield SqlAlchemyConnection(connection, schema, is_from_our_pool=True)
        finally:
            self.pool.give_back(connection)

    def _workers_location(self) -> _TableLocation:
        """Return the dialect and schema in which workers find the webhook tables.

        The lookup uses a connection of its own. The caller's may point to a tenant's schema that
        has tables of the same names.
        """

        def find_location(pooled: SqlAlchemyConnection) -> _TableLocation:
            dialect = _dialect_of(pooled.connection)
            return _TableLocation(
                dialect, _named_schema(pooled.connection) or schema_of(pooled, dialect)
            )

        if (declared := tables.events_table().schema) not in self._locations:
            self._locations[declared] = self._query_as_worker(find_location)
        return self._locations[declared]

    def _infer_location(self, connection: Connection) -> _TableLocation | None:
        """Deduce the dialect and schema of the workers' webhook tables from an open connection.

        This saves opening a second connection. It works only on PostgreSQL, and only if the schema
        is configured or the tables exist only in `public`. Otherwise, return `None`.
        """
        if connection.dialect.name != "postgresql":
            return None
        configured_schema = _named_schema(self.pool.engine)
        if configured_schema or is_only_in_public(
            SqlAlchemyConnection(connection, None, is_from_our_pool=False)
        ):
            return _TableLocation(_dialect_of(connection), configured_schema or "public")
        return None

    def _query_as_worker(self, query: Callable[[SqlAlchemyConnection], T]) -> T:
        """Call `query` with a connection like a Celery worker's, and return its result.

        The connection comes from this package's own pool, so the application's session and request
        context cannot affect it. The pool's idle connections are closed afterwards.
        """

        def ask() -> T:
            with self._borrow(None) as pooled, self.deadlines.limit(pooled.driver_connection):
                return query(pooled)

        result: T = self.pool.call_in_clean_context(ask)
        self.pool.close()  # A process that only publishes should not keep an extra connection open.
        return result

    def _refuse_another_database(self, session: Session, connection: Connection) -> None:
        """Raise `ConfigurationError` if the session uses a different database from the workers.

        Workers would never see events that were written there. Hosts are not compared, because two
        host names can belong to one server.
        """
        urls = connection.engine.url, self.pool.engine.url
        session_db, workers_db = map(backend_and_file, urls)
        if (
            session_db == workers_db
            and workers_db[0] != "sqlite"
            and urls[0].database != urls[1].database
        ):
            # A connection pooler can give one database several names, so ask for the real ones.
            query_name = partial(
                self._query_as_worker, lambda pooled: _database_name(pooled.connection)
            )
            session_db = session_db[0], _database_name(connection)
            workers_db = workers_db[0], sessions.off_the_loop(session, query_name)
        if session_db != workers_db:
            raise ConfigurationError(
                f"Nothing was stored: this session uses {' '.join(filter(None, session_db))}, but "
                f"workers read {' '.join(filter(None, workers_db))}. "
                "Correct webhook_batch_database."
            )
        self._checked_urls.add(urls[0])


def _dialect_of(connection: Connection) -> Dialect:
    dialect = connection.dialect
    name = "mariadb" if getattr(dialect, "is_mariadb", False) else dialect.name
    return dialect_for(name, dialect.server_version_info or ())


def _named_schema(connection: Connection | Engine) -> str | None:
    """Return the schema given to `add_tables`, after applying any `schema_translate_map`."""
    declared = tables.events_table().schema
    return (connection.get_execution_options().get("schema_translate_map") or {}).get(
        declared, declared
    )


def _database_name(connection: Connection) -> str:
    return str(connection.exec_driver_sql(_dialect_of(connection).database_name).scalar())


@dataclass(frozen=True)
class _OutsideSession:
    """Wraps `prepare`, so that its after-commit callback queries on this package's own pool.

    The callback cannot use the application's session, because a session that has just committed
    cannot run statements.
    """

    prepare: Prepare

    def __call__(self, items: list[Any]) -> TransactionCallbacks:
        return TransactionCallbacks(_using_session(None)(self.prepare(items).confirm))
