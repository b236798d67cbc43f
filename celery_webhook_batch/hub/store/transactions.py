"""Runs statements in the caller's transaction if there is one, and otherwise in our own.

A failure here never harms the caller's transaction unnoticed, even if the caller catches the error.
Our statements run in a savepoint, so a call that fails or is interrupted leaves none of its writes
behind. After that, either the caller's own writes can still be committed, or the commit raises.
Only on SQLite does a single statement need no savepoint.

Outside the caller's transaction, each wait for the database has a deadline.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field

from ...base.concealing import drop_details
from ...errors import DatabaseUnavailable
from ...intake.sink import Prepare, confirm_or_cancel, prepare_all
from .connector import Connection, Connector, Result
from .deadlines import cut_off
from .dialects import Dialect
from .sql import Sql

#: A statement that reads a whole table gets this many times the usual deadline.
_LONG_WORK_FACTOR = 40


@dataclass
class _Block:
    """A transaction or a savepoint that we have begun."""

    connection: Connection
    #: Whether the block is nested in a transaction that the application began.
    is_in_callers: bool
    #: Looked up on first use, since asking the connector each time is slow.
    dialect: Dialect | None = None
    after_commit: list[tuple[Prepare, object]] = field(default_factory=list)
    #: An error after which PostgreSQL would answer the commit with a silent rollback.
    failure: Exception | None = None


class Transactions:
    """Runs statements, transactions and after-commit callbacks on a connector's connections."""

    def __init__(self, connector: Connector) -> None:
        self.connector, self.deadlines = connector, connector.deadlines
        self.errors: tuple[type[Exception], ...] = (*connector.errors, DatabaseUnavailable)
        self._block = ContextVar[_Block | None]("webhook_batch_block", default=None)
        self._deadline_factor = ContextVar("webhook_batch_patience", default=1)

    @property
    def dialect(self) -> Dialect:
        if not (block := self._block.get()):
            return self.connector.dialect
        block.dialect = block.dialect or self.connector.dialect
        return block.dialect

    @property
    def is_in_callers_transaction(self) -> bool:
        block = self._block.get()
        return block.is_in_callers if block else bool(self.connector.callers_connection())

    def execute(self, statement: Sql) -> Result:
        """Run a statement in the open transaction, or by itself if there is none."""
        if block := self._block.get():
            return self._execute(block, statement)
        if not (connection := self.connector.callers_connection()):
            with self.connector.connect() as connection:
                return self._execute(_Block(connection, is_in_callers=False), statement)
        block = _Block(connection, is_in_callers=True)
        with nullcontext() if self.dialect.name == "sqlite" else self._begin(block):
            return self._execute(block, statement)

    def transaction(self) -> AbstractContextManager[None]:
        """Return a context manager that runs its `with` block in a transaction.

        Inside an enclosing `atomic` or `transaction` block, the context manager does nothing, so no
        savepoint is added. Anywhere else, it is the same as `atomic`.
        """
        return nullcontext() if self._block.get() else self.atomic()

    @contextmanager
    def atomic(self) -> Iterator[None]:
        """Begin a transaction, or a savepoint in the open one."""
        write_lock = self.dialect.write_lock
        if outer := self._block.get():
            with self._begin(block := _Block(outer.connection, outer.is_in_callers)):
                yield
            outer.after_commit += block.after_commit
        elif connection := self.connector.callers_connection():
            # Take the lock before the savepoint, since Python's SQLite driver begins its
            # transaction only at the first write.
            if write_lock:
                self.execute(write_lock)
            with self._begin(block := _Block(connection, is_in_callers=True)):
                yield
            for prepare, item in block.after_commit:
                self.connector.after_commit(prepare, item)
        else:
            with (
                self.connector.connect() as connection,
                self._begin(block := _Block(connection, False)),
            ):
                if write_lock:
                    self.execute(write_lock)
                yield
            confirm_or_cancel(prepare_all(block.after_commit), committed=True)

    def after_commit(self, prepare: Prepare, item: object) -> None:
        """Arrange for `prepare(items).confirm()` to be called if the open transaction commits.

        `items` lists every `item` that the transaction registered with the same `prepare` function.
        `confirm()` is called after the commit. If no transaction is open, call
        `prepare([item]).confirm()` now.
        """
        if block := self._block.get():
            block.after_commit.append((prepare, item))
        elif self.connector.callers_connection():
            self.connector.after_commit(prepare, item)
        else:
            prepare([item]).confirm()

    @contextmanager
    def long_work(self) -> Iterator[None]:
        """Extend the database timeout inside the block, for statements that read a whole table."""
        token = self._deadline_factor.set(_LONG_WORK_FACTOR)
        try:
            yield
        finally:
            self._deadline_factor.reset(token)

    @contextmanager
    def _begin(self, block: _Block) -> Iterator[None]:
        """Open the block's transaction or savepoint. Commit at the end, or roll back on error."""
        stack, token = ExitStack(), self._block.set(block)
        try:
            with self._round_trip(block):
                stack.enter_context(block.connection.transaction())
            yield
            if block.failure:
                raise block.failure
        except BaseException as error:
            self._block.reset(token)
            # If the rollback fails too, the first error says more.
            with suppress(*self.errors), self._round_trip(block):
                stack.__exit__(type(error), error, error.__traceback__)
            raise
        self._block.reset(token)
        with self._round_trip(block):
            stack.close()

    def _execute(self, block: _Block, statement: Sql) -> Result:
        try:
            with self._round_trip(block):
                return block.connection.execute(statement)
        except self.errors as error:
            drop_details(error)
            if self.dialect.errors_abort:
                block.failure = error
            raise

    @contextmanager
    def _round_trip(self, block: _Block) -> Iterator[None]:
        """Protect one database round trip, made in the `with` block, from hangs and interruptions.

        The database timeout applies, unless the application opened the transaction itself. If the
        block raises anything but a database error or a `ValueError`, shut the connection down. A
        reply may still be unread, and the driver would take it for the reply to the next statement.
        """
        driver = block.connection.driver_connection
        seconds = self.deadlines.seconds * self._deadline_factor.get()
        try:
            with nullcontext() if block.is_in_callers else self.deadlines.limit(driver, seconds):
                yield
        except BaseException as error:
            # After an interruption, PyMySQL would take each reply for that of the next statement. A
            # ValueError is safe: the driver rejected a parameter before it sent anything.
            if not isinstance(error, (*self.errors, ValueError)):
                cut_off(driver)
            raise
