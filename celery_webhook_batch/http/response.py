"""Reads the status, the headers and the start of the body of one response."""

import io
import re
from http.client import HTTPException, HTTPResponse
from typing import Any, NamedTuple

from .streams import Stream

MAX_HEAD_BYTES = 64 * 1024
MAX_BODY_BYTES = 4096

_SUCCESS = re.compile(rb"HTTP/1\.1 (2\d\d) ")
_FRAMING = re.compile(rb"\n((?:content-length|transfer-encoding|connection)[^\r\n]*)")


class Response(NamedTuple):
    status: int
    retry_after: str | None
    body: bytes
    #: Whether it was read to its end, on a connection that may carry another request.
    reusable: bool


class NoResponse(ConnectionError):
    """The peer closed the connection before its first byte."""


class _Source:
    """What `http.client` takes for a socket and for its file."""

    def __init__(self, stream: Stream, deadline: float) -> None:
        self._stream, self._deadline = stream, deadline
        self._received = 0
        self.unread = b""

    def makefile(self, mode: str) -> "_Source":
        return self

    def fill(self) -> bool:
        if self._received > MAX_HEAD_BYTES:
            raise HTTPException("too long")
        try:
            data = self._stream.read(io.DEFAULT_BUFFER_SIZE, self._deadline)
        except ConnectionError:
            data = b""
        if not data and not self._received:
            raise NoResponse("the connection was closed with no response")
        self._received += len(data)
        self.unread += data
        return bool(data)

    def readline(self, limit: int = -1) -> bytes:
        while not (end := self.unread.find(b"\n") + 1):
            if not self.fill():
                # http.client would take this for the end of the headers, and half a 200 for one.
                raise ConnectionError("the connection was closed in mid-response")
        return self.read(end)

    def read(self, size: int) -> bytes:
        while len(self.unread) < size and self.fill():
            pass
        data, self.unread = self.unread[:size], self.unread[size:]
        return data

    def flush(self) -> None:
        """The stream outlives the response, here and in `close`."""

    close = flush


def _plain_success(data: bytes) -> Response | None:
    """The usual answer: whole in one read, with a length. http.client is slow at it."""
    head, found, body = data.partition(b"\r\n\r\n")
    if not found or not (status := _SUCCESS.match(head)) or len(body) > MAX_BODY_BYTES:
        return None
    framing = [line for line in _FRAMING.findall(head.lower()) if line != b"connection: keep-alive"]
    if framing != [b"content-length: %d" % len(body)]:
        return None
    return Response(int(status[1]), None, body, reusable=True)


def read_response(stream: Stream, deadline: float, *, head_only: bool = False) -> Response:
    source: Any = _Source(stream, deadline)
    source.fill()
    if success := _plain_success(source.unread):
        return success
    while True:
        response = HTTPResponse(source, method="POST")
        response.begin()
        if response.status not in (102, 103):  # http.client skips only 100.
            break
    body, reusable = b"", False
    if not head_only:
        try:
            body = response.read(MAX_BODY_BYTES)
            reusable = response.isclosed() and not response.will_close and not source.unread
        except (OSError, HTTPException, ValueError):
            pass  # The status is the endpoint's answer, whatever becomes of the body.
    return Response(response.status, response.getheader("retry-after"), body, reusable)
