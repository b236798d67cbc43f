"""Makes events part of a Django transaction. Loaded only in a process that has configured Django.

Django has no hook before a commit, so one transaction's connection object gets wrappers for a few
of its methods. This module alone uses its private `run_on_commit` and `_from_testcase`.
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
from .sink import Admissions, Prepare, Sink, end_all, is_aborted, prepare_all

_ATTRIBUTE = "webhook_batch_transaction"
_LOST = "Nothing was committed: the transaction was lost during a query of the webhook tables."
_WRAPPED = ("commit", "savepoint", "savepoint_commit", "savepoint_rollback", "set_autocommit")


def open_transaction(using: str | None) -> Any:
    """The connection, if it is in an `atomic` block or has autocommit off."""
    try:
        connection = connections[using or DEFAULT_DB_ALIAS]
    except ConnectionDoesNotExist:
        raise ConfigurationError(f"using={using!r} is not in Django's DATABASES.") from None
    if connection.connection is None and connection.settings_dict["AUTOCOMMIT"]:
        return connection if connection.in_atomic_block else None  # Without connecting.
    return connection if connection.in_atomic_block or not connection.get_autocommit() else None


def is_test_case(connection: Any) -> bool:
    """Whether the outermost block is `TestCase`'s, which never commits."""
    return bool(connection.atomic_blocks and connection.atomic_blocks[0]._from_testcase)


class _Transaction:
    """It is the first of the connection's commit hooks, so a rollback or a close discards it."""

    def __init__(self, connection: Any) -> None:
        self.admissions = Admissions()
        self.items: list[tuple[Prepare, object]] = []
        #: The database has rolled it back, or its connection is broken.
        self.is_lost = False
        self._connection = connection
        self._is_manual = not (connection.in_atomic_block and connection.commit_on_exit)
        self._items_at_savepoint: dict[str, int] = {}
        self._originals = {name: getattr(connection, name) for name in _WRAPPED}
        self._shadowed = {
            name: vars(connection)[name] for name in _WRAPPED if name in vars(connection)
        }
        vars(connection).update(
            {name: getattr(self, name) for name in _WRAPPED}, **{_ATTRIBUTE: self}
        )
        connection.run_on_commit.insert(0, (set(), self, False))

    @classmethod
    def of(cls, connection: Any) -> "_Transaction":
        current: _Transaction | None = vars(connection).get(_ATTRIBUTE)
        if current and current._is_open():
            return current
        if current:
            current._unwrap()
        return cls(connection)

    def __call__(self) -> None:
        """As a hook it does nothing: `commit` replaces it."""

    def savepoint(self) -> Any:
        name = self._originals["savepoint"]()
        self._items_at_savepoint[name] = len(self.items)
        return name

    def savepoint_commit(self, sid: str) -> None:
        if not self.is_lost:
            self._originals["savepoint_commit"](sid)

    def savepoint_rollback(self, sid: str) -> None:
        if not self.is_lost:  # It would fail, and Django would then roll back without an error.
            self._originals["savepoint_rollback"](sid)
        del self.items[self._items_at_savepoint.get(sid, 0) :]  # An unknown one came before all.

    def set_autocommit(self, autocommit: bool, *args: Any, **kwargs: Any) -> None:
        connection = self._connection
        if autocommit and self._is_open() and connection.vendor in ("sqlite", "mysql"):
            self.commit()  # These databases would commit unasked.
        self._originals["set_autocommit"](autocommit, *args, **kwargs)
        if autocommit and vars(connection).get(_ATTRIBUTE) is self:
            self._unwrap()

    def commit(self) -> None:
        connection, commit = self._connection, self._originals["commit"]
        connection.validate_no_atomic_block()
        has_events = self._is_open() and not is_aborted(connection.connection)
        self._unwrap()
        try:
            if self.is_lost:
                raise DatabaseUnavailable(_LOST)
            endings = prepare_all(self.items if has_events else ())
        except BaseException:
            with suppress(Error):
                connection.rollback()  # `atomic` does that only after a database's error.
            raise
        try:
            commit()
        except Error:
            # If the connection was lost, the commit may have happened, so the events stay in doubt.
            if endings and connection.is_usable():
                end_all(endings, committed=False)
            raise
        confirm = partial(end_all, endings, committed=True)
        if not self._is_manual:
            # Before all other hooks, since Django skips those after one that raises.
            connection.run_on_commit.insert(0, (set(), confirm, False))
        elif endings:
            confirm()
            with suppress(Error):
                commit()  # What confirming did in the database, such as deleting outbox rows.

    def _is_open(self) -> bool:
        hooks = self._connection.run_on_commit
        return bool(hooks) and hooks[0][1] is self

    def _unwrap(self) -> None:
        if self._is_open():
            del self._connection.run_on_commit[0]
        for name in (*_WRAPPED, _ATTRIBUTE):
            vars(self._connection).pop(name, None)
        vars(self._connection).update(self._shadowed)


def hold(connection: Any, prepare: Prepare, item: object) -> None:
    """Just before the commit, call `prepare` once, with all its items that were not rolled back."""
    if is_test_case(connection):  # As captureOnCommitCallbacks expects.
        connection.on_commit(lambda: prepare([item]).confirm())
    else:
        _Transaction.of(connection).items.append((prepare, item))


def refuse_to_commit(connection: Any) -> None:
    """Have the commit of a lost transaction raise. Django would roll back without a word."""
    if not is_test_case(connection):
        connection.needs_rollback, _Transaction.of(connection).is_lost = False, True


def defer(connection: Any, sink: Sink, append: Append) -> None:
    admissions = (
        Admissions() if is_test_case(connection) else _Transaction.of(connection).admissions
    )
    admissions.admit(sink, append)
    hold(connection, sink.prepare, append)


def would_commit(connection: Any) -> Callable[[], bool]:
    """In a `TestCase`: a function that tells whether the blocks now open ended with no rollback."""
    ran: list[bool] = []
    hook = partial(ran.append, True)
    connection.on_commit(hook)
    own_blocks = sum(not block._from_testcase for block in connection.atomic_blocks)
    outermost = connection.savepoint_ids[-own_blocks] if own_blocks else None

    def test() -> bool:
        if outermost and outermost in connection.savepoint_ids:
            return False
        return bool(ran) or any(entry[1] is hook for entry in connection.run_on_commit)

    return test


def _on_setting_changed(setting: str, **_: object) -> None:
    if "WEBHOOK_BATCH" in setting or setting.endswith("BROKER_URL"):
        for celery_app in all_celery_apps():
            forget_runtime(celery_app)


setting_changed.connect(_on_setting_changed)
