"""Bounds how much of one format's code runs at once in a process.

That code runs on its flush's own thread, and each call may open a database connection. So only a
few run at once; but one that proves slow no longer counts among those, and so holds up nobody.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import ConfigurationError

_MOST_QUICK, _MOST_SLOW, _MOST_OF_A_PARTY = 4, 32, 4
_SLOW_SECONDS = 0.1
#: Each that waits holds a seat in the pool, and a claim.
_MOST_WAITING, _LONGEST_WAIT = 256, 5


class TooSlow(ConfigurationError):
    """The caller must come back later."""


class FormatLimiter:
    def __init__(self, name: str) -> None:
        self._name, self._left = name, threading.Condition()
        #: By thread: its party, and when it came in.
        self._inside: dict[int, tuple[str, float]] = {}
        self._waiting = 0

    @contextmanager
    def admitting(self, party: str) -> Iterator[None]:
        with self._left:
            self._wait_for_room(party)
            self._inside[threading.get_ident()] = party, time.monotonic()
        try:
            yield
        finally:
            with self._left:
                del self._inside[threading.get_ident()]
                self._left.notify()

    def _wait_for_room(self, party: str) -> None:
        deadline = time.monotonic() + _LONGEST_WAIT
        while True:
            now, inside = time.monotonic(), self._inside.values()
            slow = sum(now - since > _SLOW_SECONDS for _, since in inside)
            own = sum(its == party for its, _ in inside)
            if slow >= _MOST_SLOW or self._waiting >= _MOST_WAITING or now > deadline:
                raise TooSlow(
                    f"the format {self._name!r} is slow, with {len(inside)} calls under way"
                )
            if len(inside) - slow < _MOST_QUICK and own < _MOST_OF_A_PARTY:
                return
            self._waiting += 1
            self._left.wait(_SLOW_SECONDS)
            self._waiting -= 1
