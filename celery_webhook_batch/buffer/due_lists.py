"""Due lists let workers get scheduled flushes without one Celery message for each flush.

A due list is a Redis list of the flushes that wait for a worker. Each Celery queue has one. A
Celery flush message names the list. The worker process that receives the message gets a short
lease, during which it takes flushes from the list. While a lease lasts, or a message is on its way,
callers only add their flushes to the list.

A flush that is lost from the list is only delayed: the periodic recovery sweep schedules it again.

Each item of a list is `<ticket>/<owner> <app id>`. The owner is a label that is shared by flushes
which were added together. It lets a worker take turns between such a group and other flushes.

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
    """A worker process's short-lived right to take flushes from the due list `name`.

    A due list is a Redis list of the scheduled flushes that wait for a worker of one Celery queue.
    """

    name: str
    token: str = field(default_factory=lambda: os.urandom(8).hex())
    #: How many flushes have been taken, or `None` before the first call to Redis.
    taken: int | None = None


class Taken(NamedTuple):
    """The flushes that a worker took from a due list, and whether it may go on taking more."""

    #: Each flush with its owner.
    flushes: list[tuple[Wakeup, str]]
    has_ended: bool
    #: If set, the worker must publish a message with this flush, so that the rest is taken too.
    next_flush: Wakeup | None


def _parse(member: bytes) -> tuple[Wakeup, str]:
    """Parse an item of a due list, `<ticket>/<owner> <app id>`, into its flush and its owner.

    The owner is a label that is shared by flushes which were added together. It is "" for an item
    that version 0.3.0 wrote.
    """
    heading, app_id = member.decode().split(" ", 1)
    ticket, _, owner = heading.partition("/")
    return Wakeup(app_id, ticket), owner


class DueLists:
    """Adds scheduled flushes to the due lists in Redis, and takes them out for workers."""

    def __init__(self, scripts: ScriptRunner) -> None:
        self._scripts = scripts

    def add(self, name: str, wakeups: Sequence[Wakeup], *, is_busy: bool) -> Sequence[Wakeup]:
        """Add flushes to the due list `name`, and return those that need a Celery message.

        The caller must publish a message for each returned flush. The workers that get those
        messages take the other flushes from the list.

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
        """Delete the note in Redis that a Celery message for this due list is on its way.

        Call this if the message could not be published. The next caller of `add` is then told to
        publish one.
        """
        self._scripts.run_commands([("DEL", self._scripts.keys.due_list(name)[1])])

    def take(self, lease: Lease, *, is_last: bool) -> Taken:
        """Take flushes from the Redis list on which the worker holds this lease.

        All calls with one lease together take at most `_SHARE` flushes. With `is_last`, this call
        also ends the lease.
        """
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
