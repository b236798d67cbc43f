"""Builds a signed request, sends it, and reports the outcome with no secret in it."""

import errno
import socket
import ssl
import time
from collections.abc import Collection
from dataclasses import dataclass

from ..base.outcome import Outcome
from ..base.text import name_and_line, printable
from ..config import parsing
from ..config.endpoint import Endpoint, clean_headers
from ..config.settings import Settings
from ..errors import ConfigurationError
from . import excerpt
from .dialer import Dialer, NameResolver, ProxyDown, Refused, system_resolver
from .keepalive import KeepAlive
from .response import Gate, InvalidResponse, NoResponse, Response, exchange
from .signing import sign
from .streams import Stream

_USER_AGENT = "celery-webhook-batch"
_OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)


@dataclass(frozen=True, repr=False)
class Request:
    endpoint: Endpoint
    wire: bytes
    timeout: float
    signer_headers: dict[str, str]
    success_statuses: Collection[int]


def _call_signer(
    endpoint: Endpoint, webhook_id: str, timestamp: int, body: bytes
) -> dict[str, str]:
    if not callable(endpoint.signer):
        return {}
    try:
        headers = endpoint.signer(webhook_id, timestamp, body)
    except Exception as error:
        raise ConfigurationError(f"the signer raised {name_and_line(error)}") from None
    return parsing.named("the signer's result", lambda value: clean_headers(value, ()), headers)


def _explain(error: Exception, timeout: float) -> str:
    if isinstance(error, Refused | ProxyDown | InvalidResponse):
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
    return f"the request could not be made ({type(error).__name__})"


def _is_our_fault(error: Exception) -> bool:
    return isinstance(error, ProxyDown) or getattr(error, "errno", None) in _OUT_OF_RESOURCES


class Sender:
    def __init__(self, settings: Settings, resolver: NameResolver = system_resolver) -> None:
        self._proxy = settings.proxy
        self._dialer = Dialer(settings, resolver)
        self._keepalive = KeepAlive()

    def prepare(
        self, endpoint: Endpoint, webhook_id: str, body: bytes, settings: Settings
    ) -> Request:
        """Sign a body. Raises `ConfigurationError` if the endpoint's own signer fails."""
        url, timestamp = endpoint.location, int(time.time())
        signer_headers = _call_signer(endpoint, webhook_id, timestamp, body)
        headers = {
            "Host": url.authority,
            "User-Agent": _USER_AGENT,
            "Accept-Encoding": "identity",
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
        return Request(
            endpoint,
            head.encode() + body,
            settings.timeout,
            signer_headers,
            settings.success_statuses,
        )

    def send(self, request: Request, gate: Gate | None = None) -> Outcome:
        url, start = request.endpoint.location, time.monotonic()
        deadline, unanswered, response = start + request.timeout, False, None
        stream = self._keepalive.take(url.origin)
        try:
            if stream:
                try:
                    response = self._exchange(stream, request, deadline, gate)
                except NoResponse:
                    unanswered = True  # It was probably closed as idle just then: go again at once.
            if response is None:
                stream = self._dialer.open(url, deadline)
                response = self._exchange(stream, request, deadline, gate)
        except (OSError, ValueError) as error:
            return Outcome(
                error=printable(_explain(error, request.timeout)),
                duration=time.monotonic() - start,
                unanswered=stream is not None,
                our_fault=stream is None and _is_our_fault(error),
            )
        # A redirect's body only repeats its target, tokens and all.
        redirect = excerpt.redirect(response, url)
        text = f"This is {redirect}, and is not followed." if redirect else ""
        if response.body and not redirect:
            signed = request.signer_headers.values()
            text = excerpt.redact(
                excerpt.body_text(response), request.endpoint, self._proxy, signed
            )
        return Outcome(
            response.status,
            duration=time.monotonic() - start,
            response=text,
            retry_after=response.headers.get("retry-after"),
            unanswered=unanswered,
            redirect=redirect,
            success_statuses=request.success_statuses,
        )

    def close(self) -> None:
        self._keepalive.close()

    def _exchange(
        self, stream: Stream, request: Request, deadline: float, gate: Gate | None
    ) -> Response:
        response = None
        try:
            response = exchange(stream, request.wire, deadline, gate=gate)
            return response
        finally:
            if response and response.reusable:
                self._keepalive.keep(request.endpoint.location.origin, stream)
            else:
                stream.sock.close()
