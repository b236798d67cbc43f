"""Builds a signed request, sends it, and reports the outcome with no secret in it."""

import re
import socket
import ssl
import time
from contextlib import suppress
from dataclasses import dataclass
from http.client import HTTPException
from urllib.parse import unquote

from .. import parsing
from ..endpoint import Endpoint, clean_headers
from ..errors import ConfigurationError
from ..outcome import Outcome
from ..settings import Settings
from ..text import locate, printable
from .dialer import Dialer, NameResolver, Refused, system_resolver
from .keepalive import KeepAlive
from .response import NoResponse, Response, read_response
from .signing import sign
from .streams import Stream

EXCERPT_LENGTH = 500
_USER_AGENT = "celery-webhook-batch"


@dataclass(frozen=True, repr=False)
class Request:
    endpoint: Endpoint
    wire: bytes
    timeout: float
    signer_headers: dict[str, str]


def _call_signer(
    endpoint: Endpoint, webhook_id: str, timestamp: int, body: bytes
) -> dict[str, str]:
    if not callable(endpoint.signer):
        return {}
    try:
        headers = endpoint.signer(webhook_id, timestamp, body)
    except Exception as error:
        raise ConfigurationError(f"the signer raised {locate(error)}") from None
    return parsing.named("the signer's result", lambda value: clean_headers(value, ()), headers)


def _explain(error: Exception, timeout: float) -> str:
    if isinstance(error, Refused):
        return str(error)
    if isinstance(error, socket.gaierror):
        return f"DNS lookup failed: {error.strerror}"
    if isinstance(error, TimeoutError):
        return f"timed out after {timeout:g} s"
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"TLS certificate refused: {error.verify_message} "
            "(for a private authority, set webhook_batch_ca_bundle)"
        )
    if isinstance(error, ssl.SSLError):
        return f"TLS failed: {error.reason or type(error).__name__}"
    if isinstance(error, OSError):
        return f"connection failed: {error.strerror or error}"
    return f"the response is not valid HTTP ({type(error).__name__})"


class Sender:
    def __init__(self, settings: Settings, resolver: NameResolver = system_resolver) -> None:
        self._proxy = settings.proxy
        self._dialer = Dialer(settings, resolver)
        self._keepalive = KeepAlive()

    def prepare(self, endpoint: Endpoint, webhook_id: str, body: bytes, timeout: float) -> Request:
        """Sign a body. Raises `ConfigurationError` if the endpoint's own signer fails."""
        url, timestamp = endpoint.location, int(time.time())
        signer_headers = _call_signer(endpoint, webhook_id, timestamp, body)
        headers = {
            "Host": url.authority,
            "User-Agent": _USER_AGENT,
            "Content-Type": "application/json",
            "Content-Length": str(len(body)),
            "webhook-id": webhook_id,
            "webhook-timestamp": str(timestamp),
        }
        if endpoint.keys:
            headers["webhook-signature"] = sign(endpoint.keys, webhook_id, timestamp, body)
        if url.basic_auth:
            headers["Authorization"] = url.basic_auth
        target = url.target
        if self._proxy and url.scheme == "http":
            target = url.origin + target
            if self._proxy.basic_auth:
                headers["Proxy-Authorization"] = self._proxy.basic_auth
        lines = {
            name.lower(): f"{name}: {value}\r\n"
            for source in (headers, endpoint.headers, signer_headers)
            for name, value in source.items()
        }
        head = f"POST {target} HTTP/1.1\r\n{''.join(lines.values())}\r\n"
        return Request(endpoint, head.encode() + body, timeout, signer_headers)

    def send(self, request: Request) -> Outcome:
        url, start = request.endpoint.location, time.monotonic()
        deadline, unanswered, response = start + request.timeout, False, None
        stream = self._keepalive.take(url.origin)
        try:
            if stream:
                try:
                    response = self._exchange(stream, request, deadline)
                except NoResponse:
                    unanswered = True  # It was probably closed as idle just then: go again at once.
            if response is None:
                stream = self._dialer.open(url, deadline)
                response = self._exchange(stream, request, deadline)
        except (OSError, HTTPException, ValueError) as error:
            return Outcome(
                error=printable(_explain(error, request.timeout)),
                duration=time.monotonic() - start,
                unanswered=stream is not None,
            )
        excerpt = self._excerpt(response.body, request) if response.body else ""
        duration = time.monotonic() - start
        return Outcome(response.status, None, duration, excerpt, response.retry_after, unanswered)

    def close(self) -> None:
        self._keepalive.close()

    def _exchange(self, stream: Stream, request: Request, deadline: float) -> Response:
        reusable = False
        try:
            written = False
            # A server may answer (413, say) and close without reading the whole request.
            with suppress(ConnectionError):
                stream.write(request.wire, deadline)
                written = True
            response = read_response(stream, deadline)
            reusable = written and response.reusable
            return response
        finally:
            if reusable:
                self._keepalive.keep(request.endpoint.location.origin, stream)
            else:
                stream.sock.close()

    def _excerpt(self, body: bytes, request: Request) -> str:
        """The start of a body, less anything confidential that the endpoint echoed."""
        endpoint = request.endpoint
        values = [*endpoint.headers.values(), *request.signer_headers.values()]
        values += [secret.removeprefix("whsec_") for secret in endpoint.secrets]
        for url in filter(None, (endpoint.location, self._proxy)):
            if url.credentials:
                values += [
                    url.basic_auth or "",
                    *url.credentials.decode(errors="replace").split(":", 1),
                ]
        target = endpoint.location.target
        path, _, query = target.partition("?")
        values += [pair.split("=", 1)[-1] for pair in query.split("&")]
        values += [path, *(segment for segment in path.split("/") if len(segment) >= 8)]
        # The parts too, since JSON and HTML escape the punctuation between them.
        parts = [part for value in values for part in re.findall(r"[\w-]{8,}", value)]
        hidden = {form for value in values + parts for form in (value, unquote(value))}
        excerpt = body.decode(errors="replace")
        for value in sorted(hidden, key=len, reverse=True):
            if len(value) >= 4:
                excerpt = excerpt.replace(value, "***")
        return excerpt[:EXCERPT_LENGTH]
