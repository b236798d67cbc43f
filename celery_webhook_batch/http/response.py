"""Sends one request on a stream, and reads the status, the headers and the start of the body."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

import httptools

from .streams import Stream

#: The limit for a response's headers, which is the same as curl's.
MAX_HEAD_BYTES = 300 * 1024
MAX_BODY_BYTES = 4096

#: Takes the deadline, and returns a context manager that is held while a request's first bytes are
#: written. It may delay the write, or cancel it by raising.
WriteHook = Callable[[float], AbstractContextManager[object]]
#: How many bytes are written inside the `WriteHook`: few enough to fit in a socket's buffer.
_FIRST_WRITE_BYTES = 4096

# Forms of the status line that curl accepts and httptools does not.
_LOOSE_STATUS_LINE = re.compile(
    rb"\A(?!HTTP/1\.\d \d{3}[ \r\n])(?i:http)/[\d.]+[ \t]+(\d{3})(?!\d)"
)


class NoResponse(ConnectionError):
    """The peer closed the connection without sending a single byte."""


class InvalidResponse(ValueError):
    """The peer's reply is not a usable HTTP response. The message never quotes the reply."""


class EndpointResponse:
    """An HTTP response, as far as it has arrived. The httptools parser calls the `on_` methods."""

    def __init__(self, most_body_bytes: int = MAX_BODY_BYTES) -> None:
        self._most_body_bytes = most_body_bytes
        #: 0 until the final response's head has ended. Interim responses (1xx) are passed over.
        self.status = 0
        #: By lower-case name.
        self.headers: dict[str, str] = {}
        self.body = b""
        #: Whether the connection may carry another request.
        self.reusable = False
        #: Whether there is nothing more to read.
        self.finished = False
        self._received = 0
        self._parser = httptools.HttpResponseParser(self)
        self._parser.set_dangerous_leniencies(
            lenient_headers=True,
            lenient_chunked_length=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )

    def feed(self, data: bytes) -> None:
        """Parse more bytes of the response. Empty `data` means that the peer has closed."""
        if not self._received:
            if not data:
                raise NoResponse("the connection was closed with no response")
            if loose := _LOOSE_STATUS_LINE.match(data):
                data = b"HTTP/1.0 %s %s" % (loose[1], data[loose.end() :])
        self._received += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            if isinstance(error, httptools.HttpParserInvalidStatusError) and not self.status:
                raise InvalidResponse("the response has no valid status") from None
            self._end_early("the response is not valid HTTP")
        if not data:
            self._end_early("the connection was closed in mid-response")
        elif len(self.body) > self._most_body_bytes or self._received > MAX_HEAD_BYTES:
            if not self.status:
                raise InvalidResponse("the response's headers are too long")
            self.finished, self.reusable = True, False

    def _end_early(self, problem: str) -> None:
        """Finish a response that broke off or became invalid. Raise if it has no final status yet.

        A final status counts as the endpoint's answer, whatever is wrong with the bytes after it.
        """
        if not self.status:
            if self._parser.get_status_code() < 200:
                raise InvalidResponse(problem) from None
            self.status = self._parser.get_status_code()
        self.finished, self.reusable = True, False

    def on_message_begin(self) -> None:
        # A message after the final response is one that no request asked for.
        self.reusable = False
        if not self.status:
            self.headers = {}

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:
            self.headers[name.decode("latin-1").lower()] = value.decode("latin-1").strip()

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if not self.status and (status >= 200 or status == 101):
            self.status = status

    def on_body(self, data: bytes) -> None:
        if self.status and not self.finished:
            self.body += data

    def on_message_complete(self) -> None:
        if self.status and not self.finished:
            self.finished = True
            # The parser expects no body after a 204 or a 304, though one may be announced.
            announced = self.headers.get("content-length", "0") != "0"
            self.reusable = self._parser.should_keep_alive() and (bool(self.body) or not announced)


def exchange(
    stream: Stream,
    request: bytes,
    deadline: float,
    *,
    write_hook: WriteHook | None = None,
    head_only: bool = False,
    most_body_bytes: int = MAX_BODY_BYTES,
) -> EndpointResponse:
    """Write a request to the stream, and read the response before `deadline`.

    Reading stops once more than `most_body_bytes` of the body have come, or after the headers with
    `head_only`. Once a status has arrived, a timeout or a broken connection is no error.
    """
    response, written = EndpointResponse(most_body_bytes), False

    def is_refused() -> bool:
        """Return whether the server has already answered with a status of 300 or above.

        A server may answer 413, say, and read no more, so writing must stop. After an early 2xx,
        the server still needs the rest of the request.
        """
        with suppress(BlockingIOError):
            while not response.finished:
                response.feed(stream.poll())
        return response.status >= 300

    with suppress(ConnectionError):
        if write_hook:
            with write_hook(deadline):
                stream.write(request[:_FIRST_WRITE_BYTES], deadline)
            request = request[_FIRST_WRITE_BYTES:]
        if request:
            stream.write(request, deadline, is_refused)
        written = True
    while not (response.finished or (head_only and response.status)):
        try:
            data = stream.read(deadline)
        except OSError as error:
            if not (response.status or isinstance(error, ConnectionError)):
                raise
            data = b""
        response.feed(data)
    response.reusable &= written
    return response
