"""Byte streams on which every read and write gets only the time that remains.

A socket's own timeout restarts with each byte, so a peer that drips is never cut off.
"""

import socket
import ssl
import time
from collections.abc import Callable
from typing import Protocol, TypeVar

T = TypeVar("T")


def remaining(deadline: float) -> float:
    left = deadline - time.monotonic()
    if left <= 0:
        raise TimeoutError
    return left


class Stream(Protocol):
    sock: socket.socket

    def read(self, size: int, deadline: float) -> bytes: ...

    def write(self, data: bytes, deadline: float) -> None: ...


class PlainStream:
    def __init__(self, sock: socket.socket) -> None:
        self.sock = sock

    def read(self, size: int, deadline: float) -> bytes:
        self.sock.settimeout(remaining(deadline))
        return self.sock.recv(size)

    def write(self, data: bytes, deadline: float) -> None:
        view = memoryview(data)
        while view:
            self.sock.settimeout(remaining(deadline))
            view = view[self.sock.send(view) :]


class TlsStream:
    """TLS in memory over another stream, so that the deadline holds inside a record too."""

    def __init__(self, inner: Stream, context: ssl.SSLContext, host: str, deadline: float) -> None:
        self.sock = inner.sock
        self._inner = inner
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, False, host.rstrip("."))
        self._drive(self._tls.do_handshake, deadline)

    def read(self, size: int, deadline: float) -> bytes:
        try:
            return self._drive(lambda: self._tls.read(size), deadline)
        except (ssl.SSLEOFError, ssl.SSLZeroReturnError):
            return b""

    def write(self, data: bytes, deadline: float) -> None:
        view = memoryview(data)
        while view:
            view = view[self._drive(lambda: self._tls.write(view), deadline) :]  # noqa: B023

    def _drive(self, operation: Callable[[], T], deadline: float) -> T:
        while True:
            try:
                result = operation()
            except ssl.SSLWantReadError:
                self._inner.write(self._outgoing.read(), deadline)
                if data := self._inner.read(16384, deadline):
                    self._incoming.write(data)
                else:
                    self._incoming.write_eof()
            else:
                self._inner.write(self._outgoing.read(), deadline)
                return result


def is_quiet(stream: Stream) -> bool:
    """Whether an idle connection is still open, with nothing unasked waiting on it."""
    try:
        stream.sock.settimeout(0)
        stream.sock.recv(1, socket.MSG_PEEK)
    except BlockingIOError:
        return True
    except OSError:
        pass
    return False
