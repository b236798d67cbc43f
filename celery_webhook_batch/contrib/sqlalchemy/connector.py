"""Connects the store to SQLAlchemy: to the session that a caller has joined, or to our own pool."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import partial
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import URL, Connection, Engine, func, select
from sqlalchemy.exc import IntegrityError, SQLAlchemyError
from sqlalchemy.orm import Session

from ...errors import ConfigurationError
from ...hub.store.connector import is_only_in_public, schema_of
from ...hub.store.deadlines import Deadlines
from ...hub.store.dialects import Dialect, dialect_for
from ...intake.sink import Gathering, Prepare, TransactionCallbacks
from ...runtime.core import Runtime
from . import sessions, tables
from .connections import HOW_TO_MIGRATE, MissingTables, SqlAlchemyConnection
from .engines import OwnPool, place_of

T = TypeVar("T")


class _Location(NamedTuple):
    """Where a connection finds our tables."""

    dialect: Dialect
    schema: str | None


_joined = ContextVar[tuple[Session, _Location] | None]("webhook_batch_session", default=None)


@contextmanager
def _within(joined: tuple[Session, _Location] | None) -> Iterator[None]:
    token = _joined.set(joined)
    try:
        yield
    finally:
        _joined.reset(token)


class SqlAlchemyConnector:
    """`hub.store.connector` says what its methods do."""

    errors: tuple[type[Exception], ...] = (SQLAlchemyError, MissingTables)
    duplicate_error: type[Exception] = IntegrityError
    how_to_migrate = HOW_TO_MIGRATE

    def __init__(self, runtime: Runtime) -> None:
        if runtime.settings.database is None:
            raise ConfigurationError("This is for SQLAlchemy, and the project has the Django app.")
        self.deadlines = Deadlines(runtime.settings.database_timeout)
        self.pool = OwnPool(runtime.settings.database, self.deadlines, runtime.user_context.as_task)
        #: By the schema that `add_tables` was given.
        self._locations: dict[str | None, _Location] = {}
        self._checked_urls = set[URL]()

    @property
    def dialect(self) -> Dialect:
        joined = _joined.get()
        return (joined[1] if joined else self._workers_location()).dialect

    def now(self) -> datetime:
        return datetime.now(timezone.utc)

    def read_time(self, stored: Any) -> datetime:
        time = datetime.fromisoformat(stored) if isinstance(stored, str) else stored
        return time.astimezone(timezone.utc) if time.tzinfo else time.replace(tzinfo=timezone.utc)

    def joining(self, session: Session) -> AbstractContextManager[None]:
        """Make the store's statements part of the session's transaction. It flushes nothing."""
        connection = sessions.writing_connection(session, tables.events_table())
        if connection.engine.url not in self._checked_urls:
            self._refuse_another_database(session, connection)
        if (declared := tables.events_table().schema) not in self._locations:
            self._locations[declared] = self._without_asking(connection) or sessions.off_the_loop(
                session, self._workers_location
            )
        return _within((session, self._locations[declared]))

    def joining_in_a_test(self, session: Session) -> AbstractContextManager[None]:
        """Like `joining`, for `capture_events`, whose session may have a database of its own."""
        connection = sessions.writing_connection(session, tables.events_table())
        return _within((session, _Location(_dialect_of(connection), _named_schema(connection))))

    def callers_connection(self) -> SqlAlchemyConnection | None:
        if (joined := _joined.get()) is None:
            return None
        connection = sessions.writing_connection(joined[0], tables.events_table())
        return SqlAlchemyConnection(connection, joined[1].schema, is_own=False)

    def connect(self) -> AbstractContextManager[SqlAlchemyConnection]:
        return self._borrow(self._workers_location().schema)

    connect_beside = connect

    def after_commit(self, prepare: Prepare, item: object) -> None:
        if (joined := _joined.get()) is None:
            return prepare([item]).confirm()
        session = joined[0]
        connection = sessions.writing_connection(session, tables.events_table())
        if sessions.sees_commit(session, connection):
            sessions.hold(session, _Outside(prepare), item)
        elif isinstance(prepare, Gathering):
            # No event follows a connection's own commit. A flush waits its `delay`, so it can be
            # announced just before. All other work has a row, for which recovery looks.
            sessions.before_outer_commit(session, connection, _Outside(prepare), item)

    def run_blocking(self, function: Callable[[], T]) -> T:
        joined = _joined.get()
        return sessions.off_the_loop(joined[0], function) if joined else function()

    @contextmanager
    def _borrow(self, schema: str | None) -> Iterator[SqlAlchemyConnection]:
        connection = self.pool.connect()
        try:
            yield SqlAlchemyConnection(connection, schema, is_own=True)
        finally:
            self.pool.give_back(connection)

    def _workers_location(self) -> _Location:
        """Find our tables as a worker does, so that no tenant's schema can take their place."""

        def look(own: SqlAlchemyConnection) -> _Location:
            dialect = _dialect_of(own.connection)
            return _Location(dialect, _named_schema(own.connection) or schema_of(own, dialect))

        if (declared := tables.events_table().schema) not in self._locations:
            self._locations[declared] = self._ask_once(look)
        return self._locations[declared]

    def _without_asking(self, connection: Connection) -> _Location | None:
        """Return where workers find our tables, if a caller's connection to PostgreSQL can tell."""
        if connection.dialect.name != "postgresql":
            return None
        named = _named_schema(self.pool.engine)
        if named or is_only_in_public(SqlAlchemyConnection(connection, None, is_own=False)):
            return _Location(_dialect_of(connection), named or "public")
        return None

    def _ask_once(self, question: Callable[[SqlAlchemyConnection], T]) -> T:
        def ask() -> T:
            with self._borrow(None) as own, self.deadlines.limit(own.driver_connection):
                return question(own)

        answer: T = self.pool.as_a_worker(ask)
        self.pool.close()  # A process that only publishes needs no connection of ours.
        return answer

    def _refuse_another_database(self, session: Session, connection: Connection) -> None:
        """Workers would never see what is written there. Two hosts may well be one server."""
        urls = connection.engine.url, self.pool.engine.url
        given, ours = map(place_of, urls)
        if given == ours and ours[0] != "sqlite" and urls[0].database != urls[1].database:
            # A pooler can give one database several names.
            ask = partial(self._ask_once, lambda own: _database_of(own.connection))
            given = given[0], _database_of(connection)
            ours = ours[0], sessions.off_the_loop(session, ask)
        if given != ours:
            raise ConfigurationError(
                f"Nothing was stored: this session uses {' '.join(filter(None, given))}, but "
                f"workers read {' '.join(filter(None, ours))}. Correct webhook_batch_database."
            )
        self._checked_urls.add(urls[0])


def _dialect_of(connection: Connection) -> Dialect:
    dialect = connection.dialect
    name = "mariadb" if getattr(dialect, "is_mariadb", False) else dialect.name
    return dialect_for(name, dialect.server_version_info or ())


def _named_schema(connection: Connection | Engine) -> str | None:
    declared = tables.events_table().schema
    return (connection.get_execution_options().get("schema_translate_map") or {}).get(
        declared, declared
    )


def _database_of(connection: Connection) -> str:
    is_postgres = connection.dialect.name == "postgresql"
    return str(
        connection.scalar(select(func.current_database() if is_postgres else func.database()))
    )


@dataclass(frozen=True)
class _Outside:
    """A session that has just committed can run no statement, so what follows must not join it."""

    prepare: Prepare

    def __call__(self, items: list[Any]) -> TransactionCallbacks:
        return TransactionCallbacks(_within(None)(self.prepare(items).confirm))
