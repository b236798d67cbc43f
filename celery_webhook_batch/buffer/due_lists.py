"""The due lists, through which scheduled flushes reach workers without a Celery message each.

Each Celery queue has one list in Redis. A flush message names the list, and grants the worker
process that receives it one short lease, during which that process takes flushes from the list.
While a lease lasts, or a message is on its way, callers only add to the list.

The list is only a hint. A flush that it loses is scheduled again by the recovery sweep.

Each member of a list is `<ticket>/<owner> <app id>`. Flushes that were added together have the same
owner, so that a worker can let other flushes go between them.

The key `group-lease:<name>` holds the token of the latest lease, or the word `message` while a
message is on its way. The list itself is `group:<name>`, as in version 0.3.0, so a queued message
of that version is handled like a new one.
"""

import os
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .records import Wakeup
from .scripts import Argument, ScriptRunner, ms, pack, script

_ADD, _TAKE = script("add_flushes"), script("take_flushes")

#: How long one flush message lets a worker process take flushes.
LEASE_SECONDS = 1.0
#: Redis keeps a lease a little longer, so that its holder normally ends it first.
_LEASE_MS = ms(1.25 * LEASE_SECONDS)
#: How many flushes one lease covers. A burst is thus spread over the worker processes.
_SHARE = 100
#: The most messages that one call publishes, because other messages wait behind them.
_MOST_MESSAGES = 16


@dataclass
class Lease:
    """A worker process's right to take flushes from the due list `name`."""

    name: str
    token: str = field(default_factory=lambda: os.urandom(8).hex())
    #: How many flushes have been taken, or `None` before the first call to Redis.
    taken: int | None = None


class Taken(NamedTuple):
    """The flushes that a worker took from a due list, and what became of its lease."""

    #: Each flush with its owner.
    flushes: list[tuple[Wakeup, str]]
    has_ended: bool
    #: If set, the worker must publish a message with this flush, so that the rest is taken too.
    next_flush: Wakeup | None


def _parse(member: bytes) -> tuple[Wakeup, str]:
    """Return a listed flush and its owner. Version 0.3.0 stored no owner."""
    heading, app_id = member.decode().split(" ", 1)
    ticket, _, owner = heading.partition("/")
    return Wakeup(app_id, ticket), owner


class DueLists:
    """Adds scheduled flushes to the due lists in Redis, and takes them out for workers."""

    def __init__(self, scripts: ScriptRunner) -> None:
        self._scripts = scripts

    def add(self, name: str, wakeups: Sequence[Wakeup], *, is_busy: bool) -> Sequence[Wakeup]:
        """Add flushes to a list, and return the flushes for which the caller must publish messages.

        `is_busy` says that the flushes have much to send, and should go to different processes.
        """
        owner = f"{zlib.crc32(wakeups[0].app_id.encode()):x}"
        arguments: dict[str, Argument] = {
            "flushes": [f"{ticket}/{owner} {app_id}" for app_id, ticket in wakeups],
            "is_busy": is_busy,
            "lease_ms": _LEASE_MS,
            "share": _SHARE,
            "most_messages": _MOST_MESSAGES,
        }
        [reply] = self._scripts.run_all(_ADD, [pack(self._scripts.keys.due_list(name), arguments)])
        return wakeups[: reply["messages"]]

    def forget_message(self, name: str) -> None:
        """Note that a list's message could not be published, so that the next caller tries."""
        self._scripts.run_commands([("DEL", self._scripts.keys.due_list(name)[1])])

    def take(self, lease: Lease, *, is_last: bool) -> Taken:
        """Take the listed flushes, up to the lease's share. With `is_last`, end the lease too."""
        return self._take(lease, _SHARE - (lease.taken or 0), is_last)

    def give_up(self, lease: Lease) -> Taken:
        """End the lease without taking any more flushes."""
        return self._take(lease, 0, is_last=True)

    def _take(self, lease: Lease, most: int, is_last: bool) -> Taken:
        arguments: dict[str, Argument] = {
            "token": lease.token,
            "lease_ms": _LEASE_MS,
            "most": most,
            # A very long list must not need many more messages than one call publishes.
            "parts": _MOST_MESSAGES if most else None,
            "is_first": lease.taken is None,
            "is_last": is_last,
        }
        keys = self._scripts.keys.due_list(lease.name)[:2]
        [reply] = self._scripts.run_all(_TAKE, [pack(keys, arguments)])
        flushes = list(map(_parse, reply["flushes"]))
        lease.taken = (lease.taken or 0) + len(flushes)
        next_flush = _parse(reply["next_flush"])[0] if "next_flush" in reply else None
        return Taken(flushes, "has_ended" in reply, next_flush)
