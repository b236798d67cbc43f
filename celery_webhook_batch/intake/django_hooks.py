"""Holds events until Django commits. Loaded only in a process that has configured Django.

This module alone uses Django's private `run_on_commit` and `_from_testcase`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from django.core.signals import setting_changed
from django.db import DEFAULT_DB_ALIAS, connections
from django.utils.connection import ConnectionDoesNotExist

from ..buffer import Append
from ..errors import ConfigurationError
from ..runtime.apps import all_apps
from ..runtime.core import forget_runtime
from .sink import Admissions, Sink, commit_all


def open_transaction(using: str | None) -> Any:
    """The connection, if it is in an `atomic` block whose commit Django will announce."""
    try:
        connection = connections[using or DEFAULT_DB_ALIAS]
    except ConnectionDoesNotExist:
        raise ConfigurationError(f"using={using!r} is not in Django's DATABASES.") from None
    return (
        connection
        if connection.in_atomic_block and connection.settings_dict["AUTOCOMMIT"]
        else None
    )


def is_test_case(connection: Any) -> bool:
    """Whether the outermost block is `TestCase`'s, which never commits."""
    return bool(connection.atomic_blocks and connection.atomic_blocks[0]._from_testcase)


class _Commit:
    """The hook that stores a transaction's events, after one hook for each has reported it."""

    def __init__(self) -> None:
        self.admissions = Admissions()
        self.survivors: list[tuple[Sink, Append]] = []

    def __call__(self) -> None:
        commit_all(self.survivors)


def defer(connection: Any, sink: Sink, append: Append) -> None:
    if is_test_case(connection):
        # A plain hook, which is what captureOnCommitCallbacks expects.
        Admissions().admit(sink, append)
        connection.on_commit(partial(sink.commit, [append]))
        return
    # Ours go before all other hooks: Django skips those after one that raises.
    hooks = connection.run_on_commit
    at = next((n for n in reversed(range(len(hooks))) if isinstance(hooks[n][1], _Commit)), None)
    if at is None:
        at = 0
        hooks.insert(at, (set(), _Commit(), False))
    commit = hooks[at][1]
    commit.admissions.admit(sink, append)
    # Django drops this one if any savepoint that is open now is rolled back.
    report = partial(commit.survivors.append, (sink, append))
    hooks.insert(at, (set(connection.savepoint_ids), report, False))


def would_commit(connection: Any) -> Callable[[], bool]:
    """In a `TestCase`: a test of whether the present moment's work would be committed by now."""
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
        for app in all_apps():
            forget_runtime(app)


setting_changed.connect(_on_setting_changed)
