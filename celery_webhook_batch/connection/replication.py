"""Waits for a Redis primary's replicas, so that a failover does not undo a write."""

import re
import time
from collections.abc import Callable
from typing import Any, Literal

from ..errors import BufferUnavailable

#: How many replicas must confirm a write. "auto" means one, but only while a replica is online.
Replicas = int | Literal["auto"]
#: Sends one command on the connection that made the writes, and returns the reply.
SendCommand = Callable[[tuple[Any, ...]], Any]

#: The timeout for WAIT. It must stay well below the connection's timeout.
_WAIT_MS = 1000
#: How often to look for a replica while there is none, and how long to do without WAIT after Redis
#: has refused that command.
_RECOUNT_SECONDS, _RETRY_WAIT_SECONDS = 1, 60
_INFO = ("INFO", "replication")
_ONLINE = re.compile(rb"^slave\d+:.*state=online", re.MULTILINE)
#: Matches the errors of a server that forbids WAIT or lacks it. The `doctor` command reports that.
_WAIT_UNAVAILABLE = re.compile(
    "permission|unknown|support|allow|disabled|forbid|denied", re.IGNORECASE
)


class NotReplicated(BufferUnavailable):
    """A write succeeded on the Redis primary, but too few replicas have confirmed it."""


class Replication:
    """Tracks whether one Redis primary has replicas, and checks that they confirm writes."""

    def __init__(self, is_being_replaced: Callable[[], bool] = lambda: False) -> None:
        self._is_being_replaced = is_being_replaced
        self._has_a_replica = False
        self._recount_at = self._wait_again_at = 0.0

    def check_command(self, replicas: Replicas) -> tuple[Any, ...] | None:
        """Return the command to send after the writes, or `None` if no check is needed now.

        The command is WAIT, or INFO if it is time to see whether a replica has come online. Pass
        its reply to `check`.
        """
        now = time.monotonic()
        if not replicas or now < self._wait_again_at:
            return None
        if replicas == "auto" and not self._has_a_replica:
            return _INFO if now >= self._recount_at else None
        return ("WAIT", 1 if replicas == "auto" else replicas, _WAIT_MS)

    def check(
        self, replicas: Replicas, check_command: tuple[Any, ...], reply: Any, send: SendCommand
    ) -> None:
        """Raise `NotReplicated` if too few replicas have confirmed the caller's writes.

        `check_command` is the WAIT or INFO that was sent after the writes, and `reply` is Redis's
        reply to it. This method may call `send` to follow an INFO with a WAIT, or a WAIT with an
        INFO.

        Nothing is raised if the server does not offer WAIT, or if `replicas` is "auto" and no
        replica is online.
        """
        if check_command == _INFO:
            if not self._note_replicas(reply):
                return
            reply = send(check_command := ("WAIT", 1, _WAIT_MS))
        if isinstance(reply, Exception):
            if not _WAIT_UNAVAILABLE.search(str(reply)):
                raise NotReplicated(f"Redis did not wait for a replica: {reply}", maybe_stored=True)
            self._wait_again_at = time.monotonic() + _RETRY_WAIT_SECONDS
        elif reply < check_command[1] and (replicas != "auto" or self._note_replicas(send(_INFO))):
            raise NotReplicated(
                f"Only {reply} of {check_command[1]} Redis replicas confirmed the write in time.",
                maybe_stored=True,
            )

    def _note_replicas(self, info: bytes | Exception) -> bool:
        """Read the reply to INFO, and return whether writes must wait for a replica."""
        # A primary whose replica has just been promoted shows no replica, but it will lose any new
        # writes. So writes must still wait during a failover, which makes them fail.
        is_online = isinstance(info, bytes) and bool(_ONLINE.search(info))
        self._has_a_replica = is_online or self._is_being_replaced()
        self._recount_at = time.monotonic() + _RECOUNT_SECONDS
        return self._has_a_replica
