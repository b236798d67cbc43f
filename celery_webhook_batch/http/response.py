"""Sends one request on a stream, and reads the status, the headers and the start of the body."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

import httptools

from .streams import Stream

#: curl's limit.
MAX_HEAD_BYTES = 300 * 1024
MAX_BODY_BYTES = 4096

#: Takes the deadline, and is entered while a request's first bytes are written.
Gate = Callable[[float], AbstractContextManager[object]]
#: Few enough to fit in a socket's buffer at once.
_GATED_BYTES = 4096

# Spellings of the status line that curl takes and the parser does not.
_LOOSE_STATUS_LINE = re.compile(
    rb"\A(?!HTTP/1\.\d \d{3}[ \r\n])(?i:http)/[\d.]+[ \t]+(\d{3})(?!\d)"
)


class NoResponse(ConnectionError):
    """The peer closed the connection before its first byte."""


class InvalidResponse(ValueError):
    """What came back has no HTTP status. The message never quotes it."""


class EndpointResponse:
    """The final response, as far as it has arrived. httptools calls the `on_` methods."""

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
        """Empty `data` means that the peer has closed."""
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
        """A final status is the endpoint's answer, whatever is wrong with what follows it."""
        if not self.status:
            if self._parser.get_status_code() < 200:
                raise InvalidResponse(problem) from None
            self.status = self._parser.get_status_code()
        self.finished, self.reusable = True, False

    def on_message_begin(self) -> None:
        self.reusable = False  # After the final response, this would be one that nobody asked for.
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
    gate: Gate | None = None,
    head_only: bool = False,
    most_body_bytes: int = MAX_BODY_BYTES,
) -> EndpointResponse:
    response, written = EndpointResponse(most_body_bytes), False

    def is_refused() -> bool:
        """A server may answer 413, say, and read no more. After an early 2xx it needs the rest."""
        with suppress(BlockingIOError):
            while not response.finished:
                response.feed(stream.poll())
        return response.status >= 300

    with suppress(ConnectionError):
        if gate:
            with gate(deadline):
                stream.write(request[:_GATED_BYTES], deadline)
            request = request[_GATED_BYTES:]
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
