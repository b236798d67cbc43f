"""Events that are part of a SQLAlchemy session's transaction.

This module alone uses SQLAlchemy's private `_connections`, `_flushing` and, before 2.1, its binds.
"""

import asyncio
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary, WeakSet

from sqlalchemy import Connection, Engine, RootTransaction, Table
from sqlalchemy.event import listen, listens_for
from sqlalchemy.exc import DBAPIError, IntegrityError, PendingRollbackError, UnboundExecutionError
from sqlalchemy.orm import Session, SessionTransaction, scoped_session
from sqlalchemy.util import await_only

from ...buffer import Append
from ...errors import ConfigurationError
from ...intake.intake import Intake
from ...intake.sink import (
    Admissions,
    Prepare,
    TransactionCallbacks,
    end_all,
    is_aborted,
    prepare_all,
)

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session

    AnyAsyncSession = AsyncSession | async_scoped_session[AsyncSession]

T = TypeVar("T")

_KEY = "celery_webhook_batch"
_lost_connections: WeakSet[Connection] = WeakSet()
#: Orders the calls that hold events, and the rollbacks that a database makes unasked.
_ticks = count()
_rolled_back_at: WeakKeyDictionary[Connection, int] = WeakKeyDictionary()
#: SQLite connections whose transaction began at once, and not with their first write.
_begun: WeakSet[Connection] = WeakSet()
#: What waits for the commit of a connection that a session has joined.
_outer: WeakKeyDictionary[Connection, list[tuple[Prepare, object]]] = WeakKeyDictionary()
_BEGINS_A_TRANSACTION = re.compile(r"\s*(insert|update|delete|replace)", re.IGNORECASE)
#: A deadlock; and with MariaDB's snapshot isolation, a row that has changed since it was read.
_MYSQL_ROLLBACKS, _POSTGRES_ABORTED = (1213, 1020), "25P02"


@dataclass
class _Pending:
    admissions: Admissions = field(default_factory=Admissions)
    #: What is not prepared yet: for the transaction, and for each savepoint that is open in it.
    held: dict[SessionTransaction | None, list[tuple[int, Prepare, object]]] = field(
        default_factory=dict
    )
    endings: list[TransactionCallbacks] = field(default_factory=list)
    #: False under `capture_events`, since tests often run inside a connection's transaction.
    is_live: bool = False
    #: open, committing, committed, or failed if preparing did.
    phase: str = "open"
    #: The savepoint that was open at the last `before_commit`.
    savepoint_at_commit: SessionTransaction | None = None


def sync_session(given: object) -> Session:
    session = given() if isinstance(given, scoped_session) else given
    if not isinstance(session, Session):
        raise ConfigurationError(
            f"The first argument must be a Session, not {type(given).__name__}. "
            "With an AsyncSession, await abuffer_event or apublish, or use its run_sync."
        )
    return session


def as_async_session(given: Any) -> Any:
    session = given() if hasattr(given, "registry") and callable(given) else given
    if not hasattr(session, "run_sync"):
        raise ConfigurationError(
            f"The first argument must be an AsyncSession, not {type(given).__name__}. "
            "With a Session, call buffer_event or publish."
        )
    return session


def off_the_loop(session: Session, function: Callable[[], T]) -> T:
    """An `AsyncSession` runs our code on its event loop, so that waits for a thread."""
    extension = sys.modules.get("sqlalchemy.ext.asyncio")
    if not (extension and extension.async_session(session)):
        return function()
    # Shielded, so that a cancelled request still confirms what it has committed.
    return await_only(asyncio.shield(asyncio.to_thread(function)))


def _innermost(session: Session) -> SessionTransaction | None:
    return session.get_nested_transaction() or session.get_transaction()


def _enclosing(savepoint: SessionTransaction) -> SessionTransaction:
    """The savepoint or the transaction that it lies in."""
    outer = savepoint.parent or savepoint
    while outer.parent and not outer.nested:
        outer = outer.parent
    return outer


def _connections(transaction: SessionTransaction | None) -> dict[Connection, bool]:
    """Each connection in use, and whether the session's commit will be a real one on it."""
    found = transaction._connections.values() if transaction else ()
    return {one: commits and isinstance(its, RootTransaction) for one, its, commits, _ in found}


def _binds_of(session: Session) -> list[Any]:
    return [*(getattr(session, "binds", None) or vars(session).get("_Session__binds", {})).values()]


def writing_connection(session: Session, table: Table) -> Connection:
    """Return the connection on which a flush would insert into the table.

    A project's `get_bind` may send everything else to a replica.
    """
    was_flushing, session._flushing = session._flushing, True
    try:
        bind = session.get_bind(clause=table.insert())
    except UnboundExecutionError:
        # With `binds={Base: engine}`, SQLAlchemy finds an engine only for a mapped class.
        if len(binds := set(_binds_of(session))) != 1:
            raise ConfigurationError(
                "This session has no engine for the webhook tables. Give it a `bind`, or add "
                f'metadata.tables["{table.fullname}"] to its `binds`.'
            ) from None
        bind = binds.pop()
    finally:
        session._flushing = was_flushing
    return session.connection({"bind": bind})


def _refuse_if_joined(session: Session) -> None:
    in_use, binds = _connections(session.get_transaction()), _binds_of(session)
    with suppress(Exception):  # A project's own get_bind may need a mapper.
        binds.append(session.get_bind())
    will_join = session.join_transaction_mode != "control_fully" and any(
        isinstance(bind, Connection) and bind not in in_use and bind.in_transaction()
        for bind in binds
    )
    if will_join or not all(in_use.values()):
        raise ConfigurationError(
            "This Session has joined a Connection's transaction, whose commit it cannot see. "
            'Give it join_transaction_mode="control_fully" and commit through it, or bind it to '
            "the Engine."
        )


def hold_append(session: Session, intake: Intake, append: Append) -> None:
    if not append.events:
        return
    if not _innermost(session):
        session.begin()
    pending: _Pending = session.info.setdefault(_KEY, _Pending())
    if pending.phase == "committed":  # The caller is an after_commit listener.
        off_the_loop(session, partial(intake.store, append))
        return
    if intake.is_live:
        _refuse_if_joined(session)
        pending.is_live = True
    off_the_loop(session, partial(pending.admissions.admit, intake, append))
    hold(session, intake.prepare, append)


def hold(session: Session, prepare: Prepare, item: object) -> None:
    """Give the item to `prepare` just before the commit, unless it is rolled back first."""
    transaction = _innermost(session) or session.begin()
    pending: _Pending = session.info.setdefault(_KEY, _Pending())
    pending.held.setdefault(transaction, []).append((next(_ticks), prepare, item))
    if pending.phase == "committing" and not transaction.nested:  # The caller is a later listener.
        _prepare(session, pending)


def sees_commit(session: Session, connection: Connection) -> bool:
    """False if the session has only joined that connection's own transaction."""
    return _connections(session.get_transaction()).get(connection, False)


def before_outer_commit(
    session: Session, connection: Connection, prepare: Prepare, item: object
) -> None:
    """For what does no harm if it was rolled back, and is done all the same."""

    def on_commit(its: Connection) -> None:
        items, _outer[its] = _outer[its], []
        if items:
            off_the_loop(session, lambda: end_all(prepare_all(items), committed=True))

    if connection not in _outer:
        listen(connection, "commit", on_commit)
    _outer.setdefault(connection, []).append((prepare, item))


def _is_aborted(connection: Connection) -> bool:
    """psycopg knows that by itself. With PostgreSQL's other drivers, the server must be asked."""
    if connection.dialect.name != "postgresql" or connection.dialect.driver.startswith("psycopg"):
        return is_aborted(connection.connection.driver_connection)
    try:
        connection.exec_driver_sql("SELECT 1")
    except DBAPIError as error:
        if _POSTGRES_ABORTED not in f"{getattr(error.orig, 'sqlstate', '')} {error.orig}":
            raise
        return True
    return False


def _has_rolled_back(context: Any) -> bool:
    """Whether this error ended the whole transaction, which SQLAlchemy does not notice."""
    error, dialect = context.original_exception, context.dialect.name
    if dialect in ("mysql", "mariadb"):
        return bool(error.args) and error.args[0] in _MYSQL_ROLLBACKS
    if dialect != "sqlite" or not isinstance(context.sqlalchemy_exception, IntegrityError):
        return False
    driver = context.connection.connection.driver_connection
    if driver.in_transaction:
        return False
    # It was ON CONFLICT ROLLBACK, unless the statement ran outside any transaction.
    begins = driver.isolation_level is not None and getattr(driver, "autocommit", None) is not True
    had_begun = context.connection in _begun
    _begun.discard(context.connection)
    return had_begun or bool(begins and _BEGINS_A_TRANSACTION.match(context.statement or ""))


def _prepare(session: Session, pending: _Pending) -> None:
    connections = _connections(session.get_transaction())
    # What was held before such a rollback went with it. What came after is in a new transaction.
    since = max((_rolled_back_at.get(one, -1) for one in connections), default=-1)
    items = [(way, one) for held in pending.held.values() for at, way, one in held if at > since]
    pending.held.clear()
    if not items or any(map(_is_aborted, connections)):
        return

    def store() -> None:
        pending.endings.extend(prepare_all(items))
        if pending.phase == "failed":  # An async commit was cancelled meanwhile.
            end_all(pending.endings, committed=False)

    try:
        if pending.is_live:
            _refuse_if_joined(session)
        off_the_loop(session, store)
    except BaseException:
        pending.phase = "failed"
        for connection, is_ours in connections.items():
            if is_ours:  # SQLAlchemy allows no session.rollback() in the middle of a commit.
                connection.connection.rollback()
        raise


@listens_for(Session, "after_begin")
def _after_begin(session: Session, transaction: SessionTransaction, connection: Any) -> None:
    if (
        connection.dialect.name == "sqlite"
        and connection.connection.driver_connection.in_transaction
    ):
        _begun.add(connection)


@listens_for(Session, "before_commit")
def _before_commit(session: Session) -> None:
    pending: _Pending = session.info.setdefault(_KEY, _Pending())
    if pending.phase == "failed":
        raise PendingRollbackError("This transaction's events were not stored. Call rollback().")
    savepoint, earlier = session.get_nested_transaction(), pending.savepoint_at_commit
    pending.savepoint_at_commit = savepoint
    # Twice for one savepoint means that the transaction is committing with that still open.
    if savepoint is None or savepoint is earlier:
        if pending.held:
            session.flush()  # So that a row which is refused leaves nothing to cancel.
        pending.phase = "committing"
    # It may be only an enclosing savepoint that is, so wait until no other can be rolled back.
    if pending.phase == "committing" and not (savepoint and _enclosing(savepoint).nested):
        _prepare(session, pending)


# First in line, so that a listener that raises cannot lose events.
@listens_for(Session, "after_commit", insert=True)
def _after_commit(session: Session) -> None:
    pending: _Pending = session.info.setdefault(_KEY, _Pending())
    if savepoint := session.get_nested_transaction():
        outer = _enclosing(savepoint)
        if items := pending.held.pop(savepoint, None):
            pending.held.setdefault(outer, []).extend(items)
        if pending.phase == "committing" and not outer.nested:
            _prepare(session, pending)
        return
    pending.phase = "committed"
    if pending.endings:
        off_the_loop(session, partial(end_all, pending.endings, committed=True))


@listens_for(Session, "after_transaction_end")
def _after_end(session: Session, transaction: SessionTransaction) -> None:
    if transaction.parent is not None:
        if pending := session.info.get(_KEY):
            pending.held.pop(transaction, None)
        return
    pending = session.info.pop(_KEY, None)
    if pending and pending.endings and pending.phase != "committed":
        # After a lost or interrupted commit, or with several databases, it may have happened.
        connections = _connections(transaction)
        is_certain = len(connections) <= 1 and not any(
            one in _lost_connections for one in connections
        )
        if is_certain or pending.phase == "failed":
            off_the_loop(session, partial(end_all, pending.endings, committed=False))


@listens_for(Engine, "handle_error")
def _on_error(context: Any) -> None:
    # An error that is not the driver's, such as a task's time limit, can follow a real commit.
    is_the_drivers = isinstance(context.original_exception, context.dialect.loaded_dbapi.Error)
    was_interrupted = context.statement is None and not is_the_drivers
    if (context.is_disconnect or was_interrupted) and context.connection is not None:
        _lost_connections.add(context.connection)
    elif context.connection is not None and _has_rolled_back(context):
        _rolled_back_at[context.connection] = next(_ticks)
