"""Lets many apps share one flush message: the message names a list that others can still join.

A lost group costs only time, as a lost message does: recovery announces its apps again.
"""

import os
from collections.abc import Sequence

from .records import Wakeup
from .scripts import ScriptRunner, pack, script

_TAKE = script("take_group")
_LIFETIME_SECONDS = 86400


def _members(wakeups: Sequence[Wakeup]) -> list[str]:
    return [f"{one.ticket} {one.app_id}" for one in wakeups]


class Groups:
    def __init__(self, store: ScriptRunner) -> None:
        self._store = store

    def create(self, wakeups: Sequence[Wakeup]) -> str:
        """Returns the group's name."""
        key = self._store.keys.group(name := os.urandom(8).hex())
        self._store.run_commands(
            [("RPUSH", key, *_members(wakeups)), ("EXPIRE", key, _LIFETIME_SECONDS)]
        )
        return name

    def join(self, name: str, wakeups: Sequence[Wakeup]) -> int:
        """The group's new size, or 0 if a worker has taken it."""
        key = self._store.keys.group(name)
        return int(self._store.run_commands([("RPUSHX", key, *_members(wakeups))])[0])

    def take(self, name: str) -> list[Wakeup]:
        [reply] = self._store.run_all(_TAKE, [pack([self._store.keys.group(name)], {})])
        pairs = (member.decode().split(" ", 1) for member in reply["members"])
        return [Wakeup(app_id, ticket) for ticket, app_id in pairs]
