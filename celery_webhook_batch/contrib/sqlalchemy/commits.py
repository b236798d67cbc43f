"""Ties events to a SQLAlchemy session's transaction, so that only a commit sends them.

Events are held in memory until just before the commit, when they are *prepared*: stored in Redis,
but not yet sendable. After the commit they are confirmed, and after a failed commit they are
cancelled. If nobody can tell whether the commit happened, they stay in Redis, *in doubt*. Other
work that must follow a commit goes through the same steps.

Only this module uses SQLAlchemy's private `_connections`.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from sqlalchemy import Connection, Engine, RootTransaction
from sqlalchemy.event import listen, listens_for
from sqlalchemy.exc import DBAPIError, IntegrityError, PendingRollbackError
from sqlalchemy.orm import Session, SessionTransaction

from ...buffer import Append
from ...errors import ConfigurationError
from ...intake.intake import Intake
from ...intake.sink import (
    Admissions,
    Prepare,
    TransactionCallbacks,
    confirm_or_cancel,
    is_aborted,
    prepare_all,
)
from .connections import begins_before_a_write
from .sessions import INFO_PREFIX, binds_of, off_the_loop

_STATE_KEY = INFO_PREFIX
#: Connections that broke or were interrupted, so the outcome of their commit is unknown.
_lost_connections: WeakSet[Connection] = WeakSet()
#: Numbers each held item and each rollback that the database made by itself, to tell which was
#: first.
_sequence = count()
_rolled_back_at: WeakKeyDictionary[Connection, int] = WeakKeyDictionary()
#: SQLite connections whose transaction began at once, rather than with their first write.
_begun_eagerly: WeakSet[Connection] = WeakSet()
#: Work that waits for the commit of a Connection's transaction that a session has joined.
_waiting_for_outer_commit: WeakKeyDictionary[Connection, list[tuple[Prepare, object]]] = (
    WeakKeyDictionary()
)
_BEGINS_A_TRANSACTION = re.compile(r"\s*(insert|update|delete|replace)", re.IGNORECASE)
#: These MySQL errors roll back the whole transaction: 1213 is a deadlock, and 1020 is a row that
#: changed since it was read, under MariaDB's snapshot isolation. 25P02 is PostgreSQL's error for a
#: statement in a transaction that is already aborted.
_MYSQL_ROLLBACK_ERRORS, _POSTGRES_ABORTED = (1213, 1020), "25P02"


@dataclass
class _TransactionState:
    """The events and other work that wait for one session's transaction to commit."""

    admissions: Admissions = field(default_factory=Admissions)
    #: The items that are not prepared yet, keyed by the transaction or open savepoint that they
    #: belong to. Each is `(sequence number, prepare function, item)`.
    held: dict[SessionTransaction | None, list[tuple[int, Prepare, object]]] = field(
        default_factory=dict
    )
    #: The functions that confirm or cancel the items that have been prepared.
    callbacks: list[TransactionCallbacks] = field(default_factory=list)
    #: Whether real events are held, so that a session inside a Connection's transaction must be
    #: refused. It stays false under `capture_events`, because tests often use such sessions.
    is_live: bool = False
    #: One of "open", "committing", "committed", and "failed" (preparing the items raised).
    phase: str = "open"
    #: The savepoint that was open at the last `before_commit`.
    savepoint_at_commit: SessionTransaction | None = None


def _innermost_transaction(session: Session) -> SessionTransaction | None:
    return session.get_nested_transaction() or session.get_transaction()


def _enclosing_transaction(savepoint: SessionTransaction) -> SessionTransaction:
    """Return the savepoint or top-level transaction that directly contains this savepoint."""
    outer = savepoint.parent or savepoint
    while outer.parent and not outer.nested:
        outer = outer.parent
    return outer


def _connections(transaction: SessionTransaction | None) -> dict[Connection, bool]:
    """Map each connection in the transaction to whether the session's commit really commits it.

    The value is false if the session has only joined a transaction that the connection had begun.
    """
    entries = transaction._connections.values() if transaction else ()
    return {
        connection: commits and isinstance(db_transaction, RootTransaction)
        for connection, db_transaction, commits, _ in entries
    }


def _refuse_if_joined(session: Session) -> None:
    """Raise `ConfigurationError` if the session joins a transaction that a `Connection` began.

    This includes a session that will join one when it first runs a statement. Such a session is not
    notified of the real commit, so its events could never be released for sending.
    """
    in_use, binds = _connections(session.get_transaction()), binds_of(session)
    with suppress(Exception):  # The user's own `get_bind` may need a mapper.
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
    """Check that Redis has room for the events, and keep them in memory until the session commits.

    If this is called from an `after_commit` listener, the events are stored in Redis at once.
    """
    if not append.events:
        return
    if not _innermost_transaction(session):
        session.begin()
    state: _TransactionState = session.info.setdefault(_STATE_KEY, _TransactionState())
    if state.phase == "committed":  # The caller is an after_commit listener.
        off_the_loop(session, partial(intake.store, append))
        return
    if intake.is_live:
        _refuse_if_joined(session)
        state.is_live = True
    off_the_loop(session, partial(state.admissions.admit, intake, append))
    hold(session, intake.prepare, append)


def hold(session: Session, prepare: Prepare, item: object) -> None:
    """Keep an item, such as a list of events, until the session commits. A rollback discards it.

    Just before the commit, `prepare` is called once, with all the items that were passed with that
    same `prepare`. It returns two callbacks: one to run if the commit succeeds, and one if it
    fails.
    """
    transaction = _innermost_transaction(session) or session.begin()
    state: _TransactionState = session.info.setdefault(_STATE_KEY, _TransactionState())
    state.held.setdefault(transaction, []).append((next(_sequence), prepare, item))
    if state.phase == "committing" and not transaction.nested:
        # The caller is a listener that runs after this module's `before_commit`.
        _prepare_held_items(session, state)


def sees_commit(session: Session, connection: Connection) -> bool:
    """Return whether committing the session really commits this connection.

    It does not if the session has only joined a transaction that the connection had begun.
    """
    return _connections(session.get_transaction()).get(connection, False)


def before_outer_commit(
    session: Session, connection: Connection, prepare: Prepare, item: object
) -> None:
    """Arrange to call `prepare([item]).confirm()` just before `connection` commits.

    This is for a session that runs inside a transaction which the connection began. The call
    belongs after the commit, but SQLAlchemy has no event for that moment.

    The call must be harmless if the transaction does not commit. The commit may still fail, and
    after a rollback the call is still made at the connection's next commit.
    """

    def on_commit(committing: Connection) -> None:
        items, _waiting_for_outer_commit[committing] = _waiting_for_outer_commit[committing], []
        if items:
            off_the_loop(session, lambda: confirm_or_cancel(prepare_all(items), committed=True))

    if connection not in _waiting_for_outer_commit:
        listen(connection, "commit", on_commit)
    _waiting_for_outer_commit.setdefault(connection, []).append((prepare, item))


def _is_aborted(connection: Connection) -> bool:
    """Return whether an error has aborted the connection's PostgreSQL transaction.

    A commit would then roll back silently. psycopg tracks this itself, but with other drivers it
    takes a test query.
    """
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
    """Return whether the error in this `handle_error` context rolled back the whole transaction.

    MySQL and SQLite do that for some errors, and SQLAlchemy does not notice.
    """
    error, dialect = context.original_exception, context.dialect.name
    if dialect in ("mysql", "mariadb"):
        return bool(error.args) and error.args[0] in _MYSQL_ROLLBACK_ERRORS
    if dialect != "sqlite" or not isinstance(context.sqlalchemy_exception, IntegrityError):
        return False
    driver = context.connection.connection.driver_connection
    if driver.in_transaction:
        return False
    # No transaction is open. Either ON CONFLICT ROLLBACK ended it, or there never was one.
    begins = begins_before_a_write(driver)
    had_begun = context.connection in _begun_eagerly
    _begun_eagerly.discard(context.connection)
    return had_begun or bool(begins and _BEGINS_A_TRANSACTION.match(context.statement or ""))


def _prepare_held_items(session: Session, state: _TransactionState) -> None:
    """Run the pre-commit step of each item that `hold` has kept for this transaction.

    For events, that step stores them in Redis. If a step fails, roll the database transaction back
    and raise, so that nothing is committed without its events.
    """
    connections = _connections(session.get_transaction())
    # If the database rolled back by itself, the items held before then were rolled back too. Later
    # ones belong to a new transaction.
    last_rollback = max(
        (_rolled_back_at.get(connection, -1) for connection in connections), default=-1
    )
    items = [
        (prepare, item)
        for held in state.held.values()
        for number, prepare, item in held
        if number > last_rollback
    ]
    state.held.clear()
    if not items or any(map(_is_aborted, connections)):
        return

    def store() -> None:
        state.callbacks.extend(prepare_all(items))
        if state.phase == "failed":  # An async commit was cancelled meanwhile.
            confirm_or_cancel(state.callbacks, committed=False)

    try:
        if state.is_live:
            _refuse_if_joined(session)
        off_the_loop(session, store)
    except BaseException:
        state.phase = "failed"
        for connection, session_commits_it in connections.items():
            if session_commits_it:
                # SQLAlchemy does not allow `session.rollback()` in the middle of a commit.
                connection.connection.rollback()
        raise


@listens_for(Session, "after_begin")
def _after_begin(session: Session, transaction: SessionTransaction, connection: Any) -> None:
    """Record a SQLite connection whose transaction began at once, not at its first write.

    After an error, `_has_rolled_back` needs to know whether a transaction had been open.
    """
    if (
        connection.dialect.name == "sqlite"
        and connection.connection.driver_connection.in_transaction
    ):
        _begun_eagerly.add(connection)


@listens_for(Session, "before_commit")
def _before_commit(session: Session) -> None:
    """Store the transaction's events in Redis just before the database commits.

    The events are not sent until the commit is confirmed. Other items that `hold` has kept get
    their pre-commit step too.

    SQLAlchemy also calls this listener when it releases a savepoint, so the listener must work out
    whether the call is for a real commit.
    """
    state: _TransactionState = session.info.setdefault(_STATE_KEY, _TransactionState())
    if state.phase == "failed":
        raise PendingRollbackError("This transaction's events were not stored. Call rollback().")
    savepoint, earlier = session.get_nested_transaction(), state.savepoint_at_commit
    state.savepoint_at_commit = savepoint
    # A second call for the same savepoint means that an outer level is committing while that
    # savepoint is still open.
    if savepoint is None or savepoint is earlier:
        if state.held:
            session.flush()  # Flush first: if the database refuses a row, nothing needs cancelling.
        state.phase = "committing"
    # The outer level may be only another savepoint. Wait until no enclosing savepoint is left that
    # could still be rolled back.
    if state.phase == "committing" and not (savepoint and _enclosing_transaction(savepoint).nested):
        _prepare_held_items(session, state)


# Registered ahead of other listeners, so that one of them raising cannot lose events.
@listens_for(Session, "after_commit", insert=True)
def _after_commit(session: Session) -> None:
    """Release the transaction's events for sending, and run its other after-commit callbacks.

    SQLAlchemy also calls this listener when it releases a savepoint. The savepoint's events and
    callbacks then pass to the enclosing savepoint or transaction instead.
    """
    state: _TransactionState = session.info.setdefault(_STATE_KEY, _TransactionState())
    if savepoint := session.get_nested_transaction():
        outer = _enclosing_transaction(savepoint)
        if items := state.held.pop(savepoint, None):
            state.held.setdefault(outer, []).extend(items)
        if state.phase == "committing" and not outer.nested:
            _prepare_held_items(session, state)
        return
    state.phase = "committed"
    if state.callbacks:
        off_the_loop(session, partial(confirm_or_cancel, state.callbacks, committed=True))


@listens_for(Session, "after_transaction_end")
def _after_end(session: Session, transaction: SessionTransaction) -> None:
    """Discard the events of a savepoint or transaction that has ended without committing.

    If a commit failed in a way that leaves its outcome unknown, such as a lost connection, the
    events stay in Redis unsent.
    """
    if transaction.parent is not None:
        if state := session.info.get(_STATE_KEY):
            state.held.pop(transaction, None)
        return
    state = session.info.pop(_STATE_KEY, None)
    if state and state.callbacks and state.phase != "committed":
        # The commit may have happened after all if it was interrupted, if its connection was lost,
        # or if it spanned several databases. The events are then left in Redis, in doubt.
        connections = _connections(transaction)
        is_certain = len(connections) <= 1 and not any(
            connection in _lost_connections for connection in connections
        )
        if is_certain or state.phase == "failed":
            off_the_loop(session, partial(confirm_or_cancel, state.callbacks, committed=False))


@listens_for(Engine, "handle_error")
def _on_error(context: Any) -> None:
    """Record that a database error lost the connection or rolled back its transaction."""
    # An error that is not the driver's, such as a task's time limit, can follow a real commit.
    is_driver_error = isinstance(context.original_exception, context.dialect.loaded_dbapi.Error)
    was_interrupted = context.statement is None and not is_driver_error
    if (context.is_disconnect or was_interrupted) and context.connection is not None:
        _lost_connections.add(context.connection)
    elif context.connection is not None and _has_rolled_back(context):
        _rolled_back_at[context.connection] = next(_sequence)
