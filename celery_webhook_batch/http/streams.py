"""Byte streams whose reads and writes all obey one overall deadline.

A socket's own timeout restarts with each byte, so it never cuts off a peer that sends very slowly.
"""

import socket
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol, TypeVar

T = TypeVar("T")
#: Is called while a write is held up. Returning True ends the write with `ConnectionAbortedError`.
GiveUp = Callable[[], bool]

_READ_SIZE = 16384
_GIVE_UP_CHECK_SECONDS = 0.1


def remaining(deadline: float) -> float:
    """Return the seconds left until a `time.monotonic()` deadline, or raise `TimeoutError`."""
    left = deadline - time.monotonic()
    if left <= 0:
        raise TimeoutError
    return left


class Stream(Protocol):
    """A connection, with or without TLS, whose operations raise `TimeoutError` at a deadline."""

    sock: socket.socket

    def read(self, deadline: float) -> bytes:
        """Wait for some bytes and return them. The result is empty once the peer has closed."""

    def poll(self) -> bytes:
        """Return the bytes that have arrived, or raise `BlockingIOError` if there are none yet.

        The result is empty once the peer has closed.
        """

    def write(self, data: bytes, deadline: float, give_up: GiveUp | None = None) -> None: ...


class PlainStream:
    def __init__(self, sock: socket.socket) -> None:
        self.sock = sock

    def read(self, deadline: float) -> bytes:
        self.sock.settimeout(remaining(deadline))
        return self.sock.recv(_READ_SIZE)

    def poll(self) -> bytes:
        self.sock.settimeout(0)
        return self.sock.recv(_READ_SIZE)

    def write(self, data: bytes, deadline: float, give_up: GiveUp | None = None) -> None:
        view = memoryview(data)
        # Try a non-blocking send first: the data usually fits, which saves two system calls.
        if self.sock.gettimeout() == 0:
            with suppress(BlockingIOError):
                view = view[self.sock.send(view) :]
        while view:
            self.sock.settimeout(min(remaining(deadline), _GIVE_UP_CHECK_SECONDS))
            with suppress(TimeoutError):
                view = view[self.sock.send(view) :]
            if view and give_up and give_up():
                raise ConnectionAbortedError


class TlsStream:
    """A TLS connection over another stream.

    TLS runs on memory buffers and not on the socket, so the deadline holds even within a record.
    """

    def __init__(self, inner: Stream, context: ssl.SSLContext, host: str, deadline: float) -> None:
        self.sock = inner.sock
        self._inner = inner
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, False, host.rstrip("."))
        self._drive(self._tls.do_handshake, lambda: self._receive(deadline))
        self._inner.write(self._outgoing.read(), deadline)

    def read(self, deadline: float) -> bytes:
        return self._decrypt(lambda: self._receive(deadline))

    def poll(self) -> bytes:
        return self._decrypt(self._inner.poll)

    def write(self, data: bytes, deadline: float, give_up: GiveUp | None = None) -> None:
        self._drive(lambda: self._tls.write(data), lambda: self._receive(deadline))
        self._inner.write(self._outgoing.read(), deadline, give_up)

    def _receive(self, deadline: float) -> bytes:
        self._inner.write(self._outgoing.read(), deadline)
        return self._inner.read(deadline)

    def _decrypt(self, receive: Callable[[], bytes]) -> bytes:
        try:
            return self._drive(lambda: self._tls.read(_READ_SIZE), receive)
        except (ssl.SSLEOFError, ssl.SSLZeroReturnError):
            return b""

    def _drive(self, operation: Callable[[], T], receive: Callable[[], bytes]) -> T:
        """Repeat a TLS operation until it succeeds, feeding it bytes from `receive` as needed."""
        while True:
            try:
                return operation()
            except ssl.SSLWantReadError:
                if data := receive():
                    self._incoming.write(data)
                else:
                    self._incoming.write_eof()


def is_quiet(stream: Stream) -> bool:
    """Return whether an idle connection is still open, and has no unexpected bytes waiting."""
    try:
        stream.poll()
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
