"""Holds events until Django commits. Loaded only in a process that has configured Django.

This module alone uses Django's private `run_on_commit` and `_from_testcase`.
"""

from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any

from django.core.signals import setting_changed
from django.db import DEFAULT_DB_ALIAS, connections
from django.utils.connection import ConnectionDoesNotExist

from ..buffer import Append
from ..errors import ConfigurationError
from ..runtime.celery_apps import all_celery_apps
from ..runtime.core import forget_runtime
from .sink import Admissions, Sink, commit_all

_POSITION = "webhook_batch_hook_position"

Finish = Callable[[list[Any]], None]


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
    """The hook that finishes a transaction's items, after one hook for each has reported it."""

    def __init__(self) -> None:
        self.admissions = Admissions()
        self._survivors: dict[Finish, list[Any]] = {}

    def report(self, finish: Finish, item: object) -> None:
        self._survivors.setdefault(finish, []).append(item)

    def __call__(self) -> None:
        for finish, items in self._survivors.items():
            finish(items)


def _commit_hook(connection: Any) -> tuple[int, _Commit]:
    hooks = connection.run_on_commit
    # Where it was last time, unless a rollback or a commit has changed the list.
    guess = vars(connection).get(_POSITION, 0)
    for position in chain(range(guess, min(guess + 2, len(hooks))), range(len(hooks))):
        if isinstance(hooks[position][1], _Commit):
            break
    else:
        # Ours go before all other hooks: Django skips those after one that raises.
        position = 0
        hooks.insert(0, (set(), _Commit(), False))
    vars(connection)[_POSITION] = position
    return position, hooks[position][1]


def hold(connection: Any, finish: Finish, item: object) -> None:
    """On commit, call `finish` once, with all its items that were not rolled back."""
    if is_test_case(connection):
        connection.on_commit(partial(finish, [item]))  # As captureOnCommitCallbacks expects.
        return
    position, commit = _commit_hook(connection)
    # Django drops this one if any savepoint that is open now is rolled back.
    entry = (set(connection.savepoint_ids), partial(commit.report, finish, item), False)
    connection.run_on_commit.insert(position, entry)


def defer(connection: Any, sink: Sink, append: Append) -> None:
    admissions = (
        Admissions() if is_test_case(connection) else _commit_hook(connection)[1].admissions
    )
    admissions.admit(sink, append)
    hold(connection, commit_all, (sink, append))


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
