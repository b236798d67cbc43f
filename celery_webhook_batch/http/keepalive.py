"""Keeps a bounded number of idle HTTP connections for reuse."""

import os
import threading
import time
from collections.abc import Hashable

from .streams import Stream, is_quiet

#: As many connections as one endpoint's `concurrency` can use.
MAX_IDLE = 256
#: Less than the minute or so after which load balancers silently drop an idle connection.
MAX_IDLE_SECONDS = 30


class KeepAlive:
    """A pool of idle connections. Each is reused only for the `owner` key it was kept under."""

    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.Lock()
        #: Each connection with its owner and the time at which it became idle, oldest first.
        self._idle: list[tuple[Hashable, float, Stream]] = []

    def take(self, owner: Hashable) -> Stream | None:
        """Remove and return the owner's newest idle connection that is still usable, if any."""
        if self._pid != os.getpid():
            self._reset()
        while stream := self._pop(owner):
            if is_quiet(stream):
                return stream
            stream.sock.close()
        return None

    def _pop(self, owner: Hashable) -> Stream | None:
        with self._lock:
            expired = time.monotonic() - MAX_IDLE_SECONDS
            while self._idle and self._idle[0][1] < expired:
                self._idle.pop(0)[2].sock.close()
            for position in range(len(self._idle) - 1, -1, -1):
                if self._idle[position][0] == owner:
                    return self._idle.pop(position)[2]
        return None

    def keep(self, owner: Hashable, stream: Stream) -> None:
        """Keep a connection for reuse, and close the oldest one if the pool is full."""
        with self._lock:
            self._idle.append((owner, time.monotonic(), stream))
            if len(self._idle) > MAX_IDLE:
                self._idle.pop(0)[2].sock.close()

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop()[2].sock.close()
