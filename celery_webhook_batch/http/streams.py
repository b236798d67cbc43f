"""Byte streams whose reads and writes all obey one overall deadline.

A socket's own timeout restarts with each byte, so it never cuts off a peer that sends very slowly.
"""

import selectors
import socket
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple, Protocol

#: Is called while a write is held up. Returning True ends the write with `ConnectionAbortedError`.
GiveUp = Callable[[], bool]

_READ_SIZE = 16384
_GIVE_UP_CHECK_SECONDS = 0.1
#: How many bytes are encrypted at a time. The TLS buffer never shrinks, even while it is idle.
_TLS_WRITE_SIZE = 65_536
#: A session holds the server's certificate and ticket, whose sizes the server chooses. No session
#: is taken from a server that has sent more than this many bytes besides its response.
_LARGEST_HANDSHAKE = 16_384


def new_selector() -> selectors.BaseSelector:
    """Return a selector that uses poll, which unlike epoll needs no file descriptor of its own."""
    return getattr(selectors, "PollSelector", selectors.SelectSelector)()


class TimeLimit(NamedTuple):
    """A timeout that several requests share. `start` is a value of `time.monotonic()`."""

    start: float
    seconds: float

    @property
    def deadline(self) -> float:
        return self.start + self.seconds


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
        self._stop_blocking()
        return self.sock.recv(_READ_SIZE)

    def write(self, data: bytes, deadline: float, give_up: GiveUp | None = None) -> None:
        view = memoryview(data)
        # Try a non-blocking send first: the data usually fits, which saves a system call or two.
        self._stop_blocking()
        with suppress(BlockingIOError):
            view = view[self.sock.send(view) :]
        while view:
            self.sock.settimeout(min(remaining(deadline), _GIVE_UP_CHECK_SECONDS))
            with suppress(TimeoutError):
                view = view[self.sock.send(view) :]
            if view and give_up and give_up():
                raise ConnectionAbortedError

    def _stop_blocking(self) -> None:
        if self.sock.gettimeout() != 0:  # Setting a timeout is a system call.
            self.sock.settimeout(0)


class TlsStream:
    """A TLS connection over another stream.

    TLS runs on memory buffers and not on the socket, so the deadline holds even within a record.
    The handshake offers to resume `session`. `keep_session` is called with the connection's own
    session when the first bytes of a response have been read, if that session can be resumed. TLS
    1.3 sends its session tickets after the handshake, so the session is not complete any earlier.
    """

    def __init__(
        self,
        inner: Stream,
        context: ssl.SSLContext,
        host: str,
        deadline: float,
        session: ssl.SSLSession | None = None,
        keep_session: Callable[[ssl.SSLSession], None] | None = None,
    ) -> None:
        self.sock = inner.sock
        self._inner = inner
        self._keep_session = keep_session
        self._bytes_received = 0
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(
            self._incoming, self._outgoing, False, host.rstrip("."), session
        )
        self._drive(self._tls.do_handshake, deadline)
        self._flush(deadline)

    @property
    def is_resumed(self) -> bool:
        return bool(self._tls.session_reused)

    def read(self, deadline: float) -> bytes:
        return self._decrypt(partial(self._receive, deadline))

    def poll(self) -> bytes:
        return self._decrypt(self._inner.poll)

    def write(self, data: bytes, deadline: float, give_up: GiveUp | None = None) -> None:
        for start in range(0, len(data), _TLS_WRITE_SIZE):
            remaining(deadline)
            self._drive(partial(self._tls.write, data[start : start + _TLS_WRITE_SIZE]), deadline)
            self._flush(deadline, give_up)

    def _flush(self, deadline: float, give_up: GiveUp | None = None) -> None:
        if self._outgoing.pending:
            self._inner.write(self._outgoing.read(), deadline, give_up)

    def _receive(self, deadline: float) -> bytes:
        self._flush(deadline)
        return self._inner.read(deadline)

    def _drive(self, operation: Callable[[], object], deadline: float) -> None:
        """Repeat a handshake or a write until it succeeds, receiving bytes as it needs them."""
        while True:
            try:
                operation()
                return
            except ssl.SSLWantReadError:
                if received := self._receive(deadline):
                    self._bytes_received += self._incoming.write(received)
                else:
                    self._incoming.write_eof()

    def _decrypt(self, receive: Callable[[], bytes]) -> bytes:
        """Return the next decrypted bytes, calling `receive` for as long as more are needed."""
        while True:
            if self._incoming.pending or self._tls.pending():
                try:
                    data = self._tls.read(_READ_SIZE)
                except ssl.SSLWantReadError:
                    pass
                except ssl.SSLZeroReturnError:
                    return b""
                else:
                    if data and self._keep_session:
                        self._report_session(len(data))
                    return data
            # OpenSSL is not told of an abrupt close, after which it would not resume the session.
            if not (received := receive()):
                return b""
            self._bytes_received += self._incoming.write(received)

    def _report_session(self, response_bytes: int) -> None:
        keep, self._keep_session = self._keep_session, None
        if self._bytes_received - self._incoming.pending - response_bytes > _LARGEST_HANDSHAKE:
            return
        session = self._tls.session
        if keep and session and (session.has_ticket or session.id):
            keep(session)


def is_quiet(stream: Stream) -> bool:
    """Return whether an idle connection is still open, and has no unexpected bytes waiting."""
    try:
        stream.poll()
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
