"""Limits how many calls of one format's `render` or `sign` run at once in a process.

Each call takes a thread and may need a database connection, so only a few calls may run at
once. A call that turns out to be slow stops counting toward that limit, and so holds up no other
call. Slow calls have a higher limit of their own.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import ConfigurationError

#: The most calls at once: quick ones, slow ones, and those of one owner.
_MOST_QUICK, _MOST_SLOW, _MOST_PER_OWNER = 4, 32, 4
_SLOW_SECONDS = 0.1
#: The most callers that may wait, and the most seconds. Each holds a pool slot and a claim.
_MOST_WAITING, _LONGEST_WAIT = 256, 5


class TooSlow(ConfigurationError):
    """Too many calls of a format's code are running or waiting. The caller must try again later."""


class FormatLimiter:
    """The concurrency limit for the code of one format."""

    def __init__(self, name: str) -> None:
        self._name, self._call_ended = name, threading.Condition()
        #: For each thread that is in a call: the call's owner, and when the call began.
        self._running: dict[int, tuple[str, float]] = {}
        self._waiting = 0

    @contextmanager
    def admitting(self, owner: str) -> Iterator[None]:
        """Wait for a place under the format's concurrency limit, and hold it in the `with` block.

        `owner` is the tenant, or the app id if there is no tenant. Each owner may hold only a few
        places. Raises `TooSlow` if the wait is too long, or if too many calls of the format's code
        are slow or waiting.
        """
        with self._call_ended:
            self._wait_for_capacity(owner)
            self._running[threading.get_ident()] = owner, time.monotonic()
        try:
            yield
        finally:
            with self._call_ended:
                del self._running[threading.get_ident()]
                self._call_ended.notify()

    def _wait_for_capacity(self, owner: str) -> None:
        deadline = time.monotonic() + _LONGEST_WAIT
        while True:
            now, running = time.monotonic(), self._running.values()
            slow = sum(now - since > _SLOW_SECONDS for _, since in running)
            same_owner = sum(call_owner == owner for call_owner, _ in running)
            if slow >= _MOST_SLOW or self._waiting >= _MOST_WAITING or now > deadline:
                raise TooSlow(
                    f"the format {self._name!r} is slow, with {len(running)} calls under way"
                )
            if len(running) - slow < _MOST_QUICK and same_owner < _MOST_PER_OWNER:
                return
            self._waiting += 1
            self._call_ended.wait(_SLOW_SECONDS)
            self._waiting -= 1
