"""Runs statements: in the caller's session if there is one, and otherwise on our own engine."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeVar

from sqlalchemy import (
    ARRAY,
    Connection,
    CursorResult,
    Engine,
    Executable,
    String,
    Table,
    Text,
    bindparam,
    cast,
    false,
    func,
    select,
)
from sqlalchemy.exc import DBAPIError, StatementError, UnboundExecutionError
from sqlalchemy.orm import Session

from ...base.concealing import drop_details
from ...base.paging import PAGE
from ...errors import ConfigurationError
from ...hub.store.rows import statements
from ...intake.sink import Ending, Gathering, Prepare, end_all, prepare_all
from . import sessions, tables

T = TypeVar("T")

HOW_TO_ADD = (
    "Call add_tables on your metadata in a module that every process imports, and then make and "
    "run a migration, or call create_all."
)
#: By PostgreSQL's codes, MariaDB's numbers and SQLite's words.
_MISSING = re.compile(
    r"\b(42P01|42703|3F000)\b|^\(?(1146|1054)\b|^no such (table|column)|has no column named"
)


class MissingTables(ConfigurationError):
    """The database lacks a table or a column of ours."""


@dataclass
class _Scope:
    """A transaction of our own, or a caller's session."""

    connect: Callable[[], Connection]
    session: Session | None = None
    #: What follows the commit, while a block of ours is open that could still roll it back.
    held: list[tuple[Prepare, object]] | None = None


_scope = ContextVar[_Scope | None]("webhook_batch_scope", default=None)


@contextmanager
def _within(scope: _Scope | None) -> Iterator[None]:
    token = _scope.set(scope)
    try:
        yield
    finally:
        _scope.reset(token)


def joining(session: Session) -> Any:
    """A block whose statements are part of the session's transaction. It flushes nothing."""
    return _within(_Scope(partial(connection_of, session), session))


def connection_of(session: Session) -> Connection:
    table = tables.projects_table()
    try:
        return session.connection(None if table is None else {"clause": table})
    except UnboundExecutionError:
        # With `binds={Base: engine}`, SQLAlchemy finds an engine only for a mapped class.
        binds = set(sessions.binds_of(session))
        if len(binds) == 1:
            return session.connection({"bind": binds.pop()})
        raise ConfigurationError(
            "This session has no engine for the webhook tables. Give it a `bind`, or add "
            'metadata.tables["webhook_batch_webhookevent"] to its `binds`.'
        ) from None


def array_of(column: Any, name: str | None = None, values: Any = None) -> Any:
    """One parameter for many values of a column, which costs PostgreSQL's drivers far less."""
    # Never as a type with a length, since a cast would cut a longer text short in silence.
    kind = ARRAY(Text if isinstance(column.type, String) else column.type)
    return cast(bindparam(name, values, kind), kind)


@cache
def _insert_arrays(table: Table, names: tuple[str, ...]) -> Executable:
    rows = select(*(func.unnest(array_of(table.c[one], f"all_{one}")) for one in names))
    return table.insert().from_select(names, rows)


class Database:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.is_sqlite, self.is_postgres = engine.name == "sqlite", engine.name == "postgresql"
        self.is_mysql = not (self.is_sqlite or self.is_postgres)

    @contextmanager
    def transaction(self, *, savepoint: bool = False) -> Iterator[Connection]:
        """Without `savepoint`, an error inside it must fail the caller's transaction too."""
        if (scope := _scope.get()) is None:
            held: list[tuple[Prepare, object]] = []
            with self.engine.begin() as connection, _within(_Scope(lambda: connection, None, held)):
                self.write_first()
                yield connection
            end_all(prepare_all(held), committed=True)
            return
        connection = scope.connect()
        if scope.held is None:
            self.write_first()
        if not savepoint:
            yield connection
            return
        inner = _Scope(scope.connect, scope.session, [])
        with connection.begin_nested(), _within(inner):
            yield connection
        for prepare, item in inner.held or ():
            self.hold(prepare, item)

    def write_first(self) -> None:
        """SQLite locks no rows, and fails a transaction that reads and then meets a writer."""
        if self.is_sqlite and _scope.get():
            deliveries = tables.current().deliveries
            self.run(deliveries.update().where(false()).values(generation=0))

    def hold(self, prepare: Prepare, item: object) -> None:
        """Until the open transaction has committed. With none, it is done now."""
        scope = _scope.get()
        if scope and scope.held is not None:
            scope.held.append((prepare, item))
        elif scope and scope.session and sessions.sees_commit(scope.session, scope.connect()):
            sessions.hold(scope.session, _Outside(prepare), item)
        elif scope and scope.session:
            # No event follows a connection's own commit. A flush waits its `delay`, so it can be
            # announced just before. All else has a row, for which recovery looks.
            if isinstance(prepare, Gathering):
                sessions.before_outer_commit(
                    scope.session, scope.connect(), _Outside(prepare), item
                )
        else:
            prepare([item]).confirm()

    def aside(self, function: Callable[[], T]) -> T:
        """For work that would hold up the event loop of an async session."""
        scope = _scope.get()
        return (
            sessions.off_the_loop(scope.session, function)
            if scope and scope.session
            else function()
        )

    def all(self, statement: Executable, parameters: Any = None) -> list[Any]:
        with self._connection() as connection:
            return list(connection.execute(statement, parameters).all())

    @property
    def reads_a_snapshot(self) -> bool:
        """Whether a session is joined that sees nothing which was committed since it first read."""
        scope = _scope.get()
        if self.is_sqlite or not (scope and scope.session):
            return False
        connection = scope.connect()
        level = connection.get_execution_options().get("isolation_level")
        return (level or connection.default_isolation_level) in ("REPEATABLE READ", "SERIALIZABLE")

    def current(self, statement: Executable, parameters: Any, key: str) -> list[Any]:
        """What is committed now, with the session's own changes. It takes no lock.

        MariaDB's sessions read a snapshot by default. Where that differs from what is committed, a
        dirty read tells whether the session itself has made the difference.
        """

        def beside(level: str | None) -> dict[Any, Any]:
            with self.engine.connect() as connection:
                if level:
                    connection.execution_options(isolation_level=level)
                return by_key(connection.execute(statement, parameters))

        def by_key(rows: Any) -> dict[Any, Any]:
            return {getattr(row, key): row for row in rows}

        rows = self.all(statement, parameters)
        if not (self.is_mysql and self.reads_a_snapshot):
            return rows
        seen, committed = by_key(rows), self.aside(partial(beside, None))
        if seen == committed:
            return rows
        dirty = self.aside(partial(beside, "READ UNCOMMITTED"))
        sources = {
            one: seen if seen.get(one) == dirty.get(one) else committed
            for one in {*seen, *committed}
        }
        return [source[one] for one, source in sources.items() if one in source]

    def column(self, statement: Executable) -> list[Any]:
        return [row[0] for row in self.all(statement)]

    def run(self, statement: Executable, parameters: Any = None) -> CursorResult[Any]:
        with self._connection() as connection:
            return connection.execute(statement, parameters)

    def add(self, table: Table, row: Mapping[str, Any]) -> int:
        """Returns its id."""
        key: Any = self.run(table.insert(), row).inserted_primary_key
        return int(key[0])

    def insert(self, table: Table, rows: Sequence[Mapping[str, Any]], key: str = "") -> None:
        """If a text may be longer than a statement, `key` names a unique column."""
        if not (self.is_postgres and rows[1:]):
            self._write_each(table.insert(), table, rows, key)
            return
        for page, _ in statements(rows, 5 * PAGE, is_limited=False):
            arrays = {f"all_{name}": [row[name] for row in page] for name in page[0]}
            self.run(_insert_arrays(table, tuple(page[0])), arrays)

    def update_each(self, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
        """Each row has an `id`, and the same columns to set."""
        renamed = [
            {"pk" if name == "id" else name: one for name, one in row.items()} for row in rows
        ]
        self._write_each(table.update().where(table.c.id == bindparam("pk")), table, renamed, "pk")

    def _write_each(
        self, statement: Executable, table: Table, rows: Sequence[Mapping[str, Any]], key: str
    ) -> None:
        for page, tails in statements(rows, PAGE, is_limited=self.is_mysql):
            self.run(statement, page)
            for name, text in tails:
                own = table.c["id" if key == "pk" else key] == page[-1][key]
                self.run(table.update().where(own).values({name: table.c[name] + text}))

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        try:
            if scope := _scope.get():
                yield scope.connect()
            else:
                with self.engine.begin() as connection:
                    yield connection
        except StatementError as error:
            error.hide_parameters, error.params = True, None
            drop_details(error)
            codes = (getattr(error.orig, name, "") for name in ("sqlstate", "pgcode"))
            cause = " ".join(map(str, (error.orig, *codes)))
            if isinstance(error, DBAPIError) and _MISSING.search(cause):
                raise MissingTables(
                    f"The database lacks a webhook table or column: {error.orig}. {HOW_TO_ADD}"
                ) from None
            raise


@dataclass(frozen=True)
class _Outside:
    """A session that has just committed can run no statement, so what follows must not join it."""

    prepare: Prepare

    def __call__(self, items: list[Any]) -> Ending:
        return Ending(_within(None)(self.prepare(items).confirm))
