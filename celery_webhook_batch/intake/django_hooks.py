"""Ties events to a Django transaction, so that they are stored only if it commits.

This module is imported only in a process that has configured Django. Django has no hook that runs
before a commit, so a few methods of the connection object are wrapped for the length of one
transaction. No other module uses Django's private `run_on_commit` and `_from_testcase`.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from django.core.signals import setting_changed
from django.db import DEFAULT_DB_ALIAS, Error, connections
from django.utils.connection import ConnectionDoesNotExist

from ..buffer import Append
from ..errors import ConfigurationError, DatabaseUnavailable
from ..runtime.celery_apps import all_celery_apps
from ..runtime.core import forget_runtime
from .sink import Admissions, Prepare, Sink, confirm_or_cancel, is_aborted, prepare_all

_ATTRIBUTE = "webhook_batch_transaction"
_LOST = "Nothing was committed: the transaction was lost during a query of the webhook tables."
_WRAPPED = ("commit", "savepoint", "savepoint_commit", "savepoint_rollback", "set_autocommit")


def open_transaction(using: str | None) -> Any:
    """Return the connection of the database `using` if it is in a transaction, or else `None`.

    A connection is in a transaction inside an `atomic` block, and while autocommit is off.
    """
    try:
        connection = connections[using or DEFAULT_DB_ALIAS]
    except ConnectionDoesNotExist:
        raise ConfigurationError(f"using={using!r} is not in Django's DATABASES.") from None
    if connection.connection is None and connection.settings_dict["AUTOCOMMIT"]:
        # `get_autocommit` would open a connection, so it is avoided here.
        return connection if connection.in_atomic_block else None
    return connection if connection.in_atomic_block or not connection.get_autocommit() else None


def is_test_case(connection: Any) -> bool:
    """Return whether the outermost `atomic` block is a Django `TestCase`'s, which never commits."""
    return bool(connection.atomic_blocks and connection.atomic_blocks[0]._from_testcase)


class _Transaction:
    """Collects one Django transaction's events, and wraps the connection's commit to store them.

    The instance puts itself first in the connection's list of commit hooks. Django empties that
    list on a rollback or a close, which is how the instance learns that its transaction has ended.
    """

    def __init__(self, connection: Any) -> None:
        self.admissions = Admissions()
        #: The items to hand over just before the commit, each with the function that takes it.
        self.items: list[tuple[Prepare, object]] = []
        #: Whether the database has rolled the transaction back, or the connection is broken.
        self.is_lost = False
        self._connection = connection
        #: Whether the application commits by itself, and not by leaving an `atomic` block.
        self._is_manual = not (connection.in_atomic_block and connection.commit_on_exit)
        self._items_at_savepoint: dict[str, int] = {}
        self._originals = {name: getattr(connection, name) for name in _WRAPPED}
        #: Wrappers that other code had put on the connection, to be restored afterwards.
        self._shadowed = {
            name: vars(connection)[name] for name in _WRAPPED if name in vars(connection)
        }
        vars(connection).update(
            {name: getattr(self, name) for name in _WRAPPED}, **{_ATTRIBUTE: self}
        )
        connection.run_on_commit.insert(0, (set(), self, False))

    @classmethod
    def get_or_create(cls, connection: Any) -> "_Transaction":
        """Return the instance for the connection's current transaction, creating it if needed."""
        current: _Transaction | None = vars(connection).get(_ATTRIBUTE)
        if current and current._is_open():
            return current
        if current:
            current._unwrap()
        return cls(connection)

    def __call__(self) -> None:
        """Do nothing. The instance is callable only so that it can be among Django's hooks."""

    def savepoint(self) -> Any:
        name = self._originals["savepoint"]()
        self._items_at_savepoint[name] = len(self.items)
        return name

    def savepoint_commit(self, sid: str) -> None:
        if not self.is_lost:
            self._originals["savepoint_commit"](sid)

    def savepoint_rollback(self, sid: str) -> None:
        # In a lost transaction the call would fail, and Django would then roll back silently.
        if not self.is_lost:
            self._originals["savepoint_rollback"](sid)
        # A savepoint that is not on record was made before the first item, so all items go.
        del self.items[self._items_at_savepoint.get(sid, 0) :]

    def set_autocommit(self, autocommit: bool, *args: Any, **kwargs: Any) -> None:
        connection = self._connection
        if autocommit and self._is_open() and connection.vendor in ("sqlite", "mysql"):
            self.commit()  # These databases commit by themselves when autocommit is turned on.
        self._originals["set_autocommit"](autocommit, *args, **kwargs)
        if autocommit and vars(connection).get(_ATTRIBUTE) is self:
            self._unwrap()

    def commit(self) -> None:
        """Store the transaction's events in Redis, and then commit the transaction.

        If the commit succeeds, the events are queued for delivery. If it fails, they are deleted.
        If the database connection is lost, the outcome is unknown, so the events stay in Redis
        unqueued.
        """
        connection, commit = self._connection, self._originals["commit"]
        connection.validate_no_atomic_block()
        has_events = self._is_open() and not is_aborted(connection.connection)
        self._unwrap()
        try:
            if self.is_lost:
                raise DatabaseUnavailable(_LOST)
            callbacks = prepare_all(self.items if has_events else ())
        except BaseException:
            with suppress(Error):
                connection.rollback()  # `atomic` rolls back only after a database error.
            raise
        try:
            commit()
        except Error:
            # If the connection was lost, the commit may have happened. The events are then neither
            # confirmed nor cancelled, and stay in doubt.
            if callbacks and connection.is_usable():
                confirm_or_cancel(callbacks, committed=False)
            raise
        confirm = partial(confirm_or_cancel, callbacks, committed=True)
        if not self._is_manual:
            # Confirm before all other hooks, since Django skips the rest once a hook raises.
            connection.run_on_commit.insert(0, (set(), confirm, False))
        elif callbacks:
            confirm()
            with suppress(Error):
                commit()  # Commit what confirming wrote, such as the deletion of outbox rows.

    def _is_open(self) -> bool:
        hooks = self._connection.run_on_commit
        return bool(hooks) and hooks[0][1] is self

    def _unwrap(self) -> None:
        """Restore the connection's own methods, and remove this instance from its commit hooks."""
        if self._is_open():
            del self._connection.run_on_commit[0]
        for name in (*_WRAPPED, _ATTRIBUTE):
            vars(self._connection).pop(name, None)
        vars(self._connection).update(self._shadowed)


def keep_until_commit(connection: Any, prepare: Prepare, item: object) -> None:
    """Have `item` passed to `prepare` just before the connection's transaction commits.

    `prepare` is called once for the transaction. It gets a list of all the items that were
    registered with that function, except any whose savepoint was rolled back.
    """
    if is_test_case(connection):  # Use an ordinary hook, which `captureOnCommitCallbacks` can run.
        connection.on_commit(lambda: prepare([item]).confirm())
    else:
        _Transaction.get_or_create(connection).items.append((prepare, item))


def refuse_to_commit(connection: Any) -> None:
    """Make any attempt to commit the connection's current transaction raise an error.

    This is for a transaction that Django has marked for rollback. Django would roll it back
    silently, and the application would believe that the transaction had committed.
    """
    if not is_test_case(connection):
        connection.needs_rollback, _Transaction.get_or_create(connection).is_lost = False, True


def defer(connection: Any, sink: Sink, append: Append) -> None:
    """Check that the events fit in the endpoint's backlog, and store them on commit."""
    admissions = (
        Admissions()
        if is_test_case(connection)
        else _Transaction.get_or_create(connection).admissions
    )
    admissions.admit(sink, append)
    keep_until_commit(connection, sink.prepare, append)


def would_commit(connection: Any) -> Callable[[], bool]:
    """Return a function that says whether the current `atomic` blocks have ended successfully.

    This stands in for a commit inside a Django `TestCase`, where nothing really commits. The blocks
    that count are those open when `would_commit` is called, except the test case's own. The
    returned function returns True once they have all ended without a rollback.
    """
    ran: list[bool] = []
    hook = partial(ran.append, True)
    connection.on_commit(hook)
    application_blocks = sum(not block._from_testcase for block in connection.atomic_blocks)
    outermost = connection.savepoint_ids[-application_blocks] if application_blocks else None

    def has_committed() -> bool:
        if outermost and outermost in connection.savepoint_ids:
            return False
        return bool(ran) or any(entry[1] is hook for entry in connection.run_on_commit)

    return has_committed


def _on_setting_changed(setting: str, **_: object) -> None:
    """Drop the cached settings and connections when a test overrides a relevant setting."""
    if "WEBHOOK_BATCH" in setting or setting.endswith("BROKER_URL"):
        for celery_app in all_celery_apps():
            forget_runtime(celery_app)


setting_changed.connect(_on_setting_changed)
