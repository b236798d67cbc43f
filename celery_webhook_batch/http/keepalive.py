"""Keeps a bounded number of idle HTTP connections for reuse, and closes those that have ended."""

import os
import re
import selectors
import threading
import time
from collections import OrderedDict
from collections.abc import Hashable
from contextlib import suppress
from typing import NamedTuple

from .locking import when_free
from .streams import Stream, is_quiet, new_selector

#: Less than the minute or so after which load balancers silently drop an idle connection.
MAX_IDLE_SECONDS = 30
#: A connection is given up this many seconds before the server said that it would close it, so
#: that a request and the server's close do not cross on the way.
_CLOSING_MARGIN = 0.5
#: The seconds between two checks for idle connections that have expired or been closed.
_CHECK_INTERVAL = 1

_ANNOUNCED_TIMEOUT = re.compile(r"\btimeout=([0-9]{1,9})", re.IGNORECASE)


def pool_size(max_in_flight: int) -> int:
    """Return how many idle connections this process may keep, given its limit on open files.

    The result is 768 if that limit is high enough, and otherwise 256. A worker always reserves file
    descriptors for 256 connections, which is the most that one endpoint's `concurrency` can use.
    The size stops at 768 so that some descriptors below 1,024 stay free, because `select()` in the
    application's own tasks fails with higher ones.
    """
    open_files = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else 0
    return 768 if open_files >= max(4096, 2 * max_in_flight) else 256


def idle_seconds(keep_alive_header: str) -> float:
    """Return how long a connection may stay idle after a response with this `Keep-Alive` header."""
    announced = _ANNOUNCED_TIMEOUT.search(keep_alive_header)
    if not announced:
        return MAX_IDLE_SECONDS
    return min(int(announced[1]) - _CLOSING_MARGIN, MAX_IDLE_SECONDS)


class _Idle(NamedTuple):
    stream: Stream
    owner: Hashable
    #: The `time.monotonic()` after which the connection is not used.
    expires: float

    @property
    def is_usable(self) -> bool:
        # `is_quiet` comes first since it reads the server's last bytes. Closing a socket with
        # unread bytes would reset the connection.
        return is_quiet(self.stream) and time.monotonic() < self.expires


class KeepAlive:
    """A pool of idle connections. Each is reused only for the `owner` key it was kept under.

    While the pool holds any connection, a thread closes those that the server has closed and those
    that have expired. The thread ends when the pool is empty.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.Lock()
        #: All idle connections, and each owner's idle connections. Both are oldest first.
        self._idle = OrderedDict[Stream, _Idle]()
        self._by_owner: dict[Hashable, list[Stream]] = {}
        self._is_watched = False

    def take(self, owner: Hashable) -> Stream | None:
        """Remove and return the owner's newest idle connection that is still usable, if any."""
        if self._pid != os.getpid():
            self._reset()
        while True:
            with when_free(self._lock):
                if not (streams := self._by_owner.get(owner)):
                    return None
                idle = self._remove(streams[-1])
            if idle.is_usable:
                return idle.stream
            idle.stream.sock.close()

    def keep(self, owner: Hashable, stream: Stream, seconds: float) -> None:
        """Keep a connection for up to `seconds`, and close the oldest one if the pool is full."""
        with when_free(self._lock):
            self._idle[stream] = _Idle(stream, owner, time.monotonic() + seconds)
            self._by_owner.setdefault(owner, []).append(stream)
            oldest = self._remove(next(iter(self._idle))) if len(self._idle) > self._size else None
            was_watched, self._is_watched = self._is_watched, True
        if oldest:
            oldest.stream.sock.close()
        if not was_watched:
            try:
                threading.Thread(target=self._watch, name="webhook-batch-idle", daemon=True).start()
            except RuntimeError:
                # The caller has a response to report, so a later call starts the thread.
                self._is_watched = False

    def close(self) -> None:
        with when_free(self._lock):
            while self._idle:
                self._remove(next(iter(self._idle))).stream.sock.close()

    def _remove(self, stream: Stream) -> _Idle:
        """Take a connection out of the pool. The caller holds the lock."""
        idle = self._idle.pop(stream)
        streams = self._by_owner[idle.owner]
        streams.remove(stream)
        if not streams:
            del self._by_owner[idle.owner]
        return idle

    def _watch(self) -> None:
        """Close idle connections as they become unusable, until the pool is empty."""
        while True:
            time.sleep(_CHECK_INTERVAL)
            with when_free(self._lock):
                if not self._idle:
                    self._is_watched = False
                    return
                suspects = [self._remove(stream) for stream in self._readable_or_expired()]
            for idle in suspects:
                if idle.is_usable:  # What arrived was a TLS message, such as a session ticket.
                    self.keep(idle.owner, idle.stream, idle.expires - time.monotonic())
                else:
                    idle.stream.sock.close()

    def _readable_or_expired(self) -> set[Stream]:
        """Return the idle connections that may have ended. The caller holds the lock."""
        now = time.monotonic()
        found = {idle.stream for idle in self._idle.values() if idle.expires <= now}
        with suppress(OSError), new_selector() as selector:
            for stream in self._idle:
                selector.register(stream.sock.fileno(), selectors.EVENT_READ, stream)
            found.update(key.data for key, _ in selector.select(0))
        return found
