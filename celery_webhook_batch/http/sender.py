"""Builds a signed request, sends it, and reports the outcome with no secret in it."""

import errno
import re
import socket
import ssl
import time
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from ..base.concealing import conceals_variables
from ..base.outcome import Outcome
from ..base.text import printable
from ..config.endpoint import Endpoint
from ..config.settings import Settings
from ..config.urls import Url
from ..formats.format import ServiceRules
from . import excerpt
from .aws_sender import AwsSender, DestinationRequest
from .dialer import Dialer, ProxyDown, Refused
from .keepalive import KeepAlive, idle_seconds, pool_size
from .lookups import NameResolver, system_resolver
from .oauth import NoToken, Tokens
from .response import (
    MAX_BODY_BYTES,
    EndpointResponse,
    InvalidResponse,
    NoResponse,
    WriteHook,
    exchange,
)
from .signing import sign
from .streams import Stream, TimeLimit
from .tls import DEFAULT_TLS, TlsOptions

_USER_AGENT = "celery-webhook-batch"
#: How much is read of a response that is parsed, and not only quoted.
_MOST_PARSED_BYTES = 65_536
_OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)


@dataclass(frozen=True, repr=False)
class OutgoingRequest:
    """A signed request that is ready to send. `wire` has its bytes, headers included."""

    app_id: str
    endpoint: Endpoint
    wire: bytes
    timeout: float
    signer_headers: Mapping[str, str]
    success_statuses: Collection[int]
    rules: ServiceRules

    @property
    def tls(self) -> TlsOptions:
        return TlsOptions(self.endpoint.client_cert, self.endpoint.ca_cert)


Request = OutgoingRequest | DestinationRequest


class _Trip(NamedTuple):
    """Where a request goes, and until when its response is awaited."""

    url: Url
    tls: TlsOptions
    #: Says which requests may share a connection.
    owner: Hashable
    limit: TimeLimit
    most_body_bytes: int = MAX_BODY_BYTES


class RequestStyle(NamedTuple):
    """How a format or a custom signer makes a request differ from a standard webhook."""

    method: str = "POST"
    content_type: str = "application/json"
    #: Takes the timestamp, and returns the headers that replace the standard signature.
    sign: Callable[[int], Mapping[str, str]] | None = None
    rules: ServiceRules = ServiceRules()


_STANDARD = RequestStyle()


def _retry_after(response: EndpointResponse, rules: ServiceRules) -> str | None:
    """Return the value of the `Retry-After` header, or `None` if the response has none.

    Some services use a unit other than seconds in a 429 response. Such a number is converted to
    seconds, using the unit in `rules`.
    """
    header = response.headers.get("retry-after")
    if header and response.status == 429 and re.fullmatch(r"[0-9]+(\.[0-9]+)?", header.strip()):
        return f"{float(header) * rules.retry_after_unit:g}"
    return header


def _explain(error: Exception, timeout: float) -> str:
    """Return the text that is recorded for an attempt that failed with this exception."""
    if isinstance(error, Refused | ProxyDown | InvalidResponse | NoToken):
        return str(error)
    if isinstance(error, socket.gaierror):
        return f"DNS lookup failed: {error.strerror}"
    if isinstance(error, TimeoutError):
        return f"timed out after {timeout:g} s"
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"TLS certificate refused: {error.verify_message} "
            "(for a private authority, set the endpoint's ca_cert or webhook_batch_ca_bundle)"
        )
    if isinstance(error, ssl.SSLError):
        return f"TLS failed: {error.reason or type(error).__name__}"
    if isinstance(error, OSError):
        return f"connection failed: {error.strerror or error}"
    return f"the request could not be made ({type(error).__name__})"


def _is_our_fault(error: Exception) -> bool:
    """Return whether the error is on the sender's side: a proxy that is down, or no resources."""
    return isinstance(error, ProxyDown) or getattr(error, "errno", None) in _OUT_OF_RESOURCES


class Sender:
    """Signs and sends webhook requests, and reuses connections and OAuth2 tokens between them."""

    def __init__(self, settings: Settings, resolver: NameResolver = system_resolver) -> None:
        self._proxy = settings.proxy
        self._dialer = Dialer(settings, resolver)
        self._keepalive = KeepAlive(pool_size(settings.max_in_flight))
        self._tokens = Tokens()
        self.aws = AwsSender(self._transfer_for_aws)

    @conceals_variables
    def prepare(
        self,
        app_id: str,
        endpoint: Endpoint,
        webhook_id: str,
        body: bytes,
        settings: Settings,
        traceparent: str | None = None,
        style: RequestStyle = _STANDARD,
    ) -> OutgoingRequest:
        """Sign a body, and return the complete request for the endpoint."""
        timestamp = int(time.time())
        headers = {
            "Content-Type": style.content_type,
            "webhook-id": webhook_id,
            "webhook-timestamp": str(timestamp),
        }
        signed = style.sign(timestamp) if style.sign else {}
        if not style.sign and endpoint.keys:
            headers["webhook-signature"] = sign(endpoint.keys, app_id, webhook_id, timestamp, body)
        if traceparent:
            headers["traceparent"] = traceparent
        url, rules = endpoint.location, style.rules
        if rules.user_agent:
            headers["User-Agent"] = rules.user_agent
        if rules.target:
            url = replace(url, target=rules.target)
        wire = self._serialize(style.method, url, body, headers, endpoint.headers, signed)
        statuses = settings.success_statuses
        return OutgoingRequest(app_id, endpoint, wire, settings.timeout, signed, statuses, rules)

    @conceals_variables
    def send(self, request: Request, write_hook: WriteHook | None = None) -> Outcome:
        """Send a request and return its outcome. A network error is returned, not raised.

        Fetching an OAuth2 token counts toward the request's timeout. After a 401 or a 403, the
        request may be repeated once with a new token.
        """
        if isinstance(request, DestinationRequest):
            return self.aws.send(request, write_hook)
        limit, client = TimeLimit(time.monotonic(), request.timeout), request.endpoint.oauth2
        if client is None:
            return self._send(request, write_hook, limit)
        endpoint, deadline, token, unanswered = request.endpoint, limit.deadline, "", False
        post = partial(self._post_token_request, client.token_url, request.tls, deadline)
        renewals = self._tokens.renewals((client, endpoint.location))
        for _ in range(2 if renewals.are_allowed else 1):
            try:
                token = self._tokens.get((client, request.tls), client, post, deadline, token)
            except (OSError, ValueError) as error:
                reason = printable(_explain(error, request.timeout))
                return Outcome(
                    error=f"the OAuth2 token request failed: {reason}",
                    duration=time.monotonic() - limit.start,
                    retry_after=error.retry_after if isinstance(error, NoToken) else None,
                    unanswered=unanswered,
                    our_fault=_is_our_fault(error) and not unanswered,
                    host=endpoint.location.authority,
                    ended=time.time(),
                )
            outcome = self._send(request, write_hook, limit, token)
            unanswered |= outcome.unanswered
            if is_accepted := outcome.delivered or outcome.status not in (401, 403):
                break
        renewals.note(token_was_accepted=is_accepted)
        return outcome._replace(unanswered=unanswered)

    def close(self) -> None:
        self._keepalive.close()

    def _serialize(self, method: str, url: Url, body: bytes, *headers: Mapping[str, str]) -> bytes:
        """Return the bytes of an HTTP request. Of two headers with one name, the later is used."""
        default_headers = {
            "Host": url.authority,
            "User-Agent": _USER_AGENT,
            "Accept-Encoding": "identity",
            "Content-Length": str(len(body)),
        }
        if url.basic_auth:
            default_headers["Authorization"] = url.basic_auth
        target = url.target
        if self._proxy and url.scheme == "http":
            target = url.origin + target
            if self._proxy.basic_auth:
                default_headers["Proxy-Authorization"] = self._proxy.basic_auth
        lines = {
            name.lower(): f"{name}: {value}\r\n"
            for source in (default_headers, *headers)
            for name, value in source.items()
        }
        return f"{method} {target} HTTP/1.1\r\n{''.join(lines.values())}\r\n".encode() + body

    def _post_token_request(
        self,
        url: Url,
        tls: TlsOptions,
        deadline: float,
        headers: dict[str, str],
        body: bytes,
    ) -> EndpointResponse:
        stream = self._dialer.open(url, deadline, tls)
        with stream.sock:
            wire = self._serialize("POST", url, body, headers)
            try:
                return exchange(stream, wire, deadline, most_body_bytes=_MOST_PARSED_BYTES)
            except (OSError, ValueError):
                self._dialer.forget(url, tls)
                raise

    def _send(
        self,
        request: OutgoingRequest,
        write_hook: WriteHook | None,
        limit: TimeLimit,
        token: str = "",
    ) -> Outcome:
        """Send a webhook request once, and return the outcome."""
        endpoint, wire = request.endpoint, request.wire
        url, tls = endpoint.location, request.tls
        if token:
            wire = wire.replace(b"\r\n", f"\r\nAuthorization: Bearer {token}\r\n".encode(), 1)
        # A connection made with an endpoint's own client certificate or CA serves only that
        # endpoint.
        owner = (request.app_id, url, tls) if any(tls) else url.origin
        response, outcome = self._transfer(_Trip(url, tls, owner, limit), wire, write_hook)
        if response is None:
            return outcome
        # A redirect's body only repeats its target, tokens and all.
        redirect = excerpt.describe_redirect(response, url)
        text = f"This is {redirect}, and is not followed." if redirect else ""
        if response.body and not redirect:
            sent = [*request.signer_headers.values(), token]
            text = excerpt.redact(excerpt.body_text(response), endpoint, self._proxy, sent)
        return outcome._replace(
            response=text,
            retry_after=_retry_after(response, request.rules),
            gone_statuses=request.rules.gone_statuses,
            redirect=redirect,
            challenge_response=response.headers.get("webhook-challenge-response"),
            success_statuses=request.success_statuses,
        )

    def _transfer_for_aws(
        self,
        method: str,
        url: Url,
        headers: Mapping[str, str],
        body: bytes,
        limit: TimeLimit,
        write_hook: WriteHook | None,
    ) -> tuple[EndpointResponse | None, Outcome]:
        trip = _Trip(url, DEFAULT_TLS, url.origin, limit, _MOST_PARSED_BYTES)
        return self._transfer(trip, self._serialize(method, url, body, headers), write_hook)

    def _transfer(
        self, trip: _Trip, wire: bytes, write_hook: WriteHook | None
    ) -> tuple[EndpointResponse | None, Outcome]:
        """Send the bytes on an idle connection or a new one.

        Return the response, or `None` if none came, and an `Outcome`. The outcome has the
        response's status or the connection's error, but nothing from the response's headers or
        body.
        """
        unanswered, response, error_text, our_fault = False, None, None, False
        stream = self._keepalive.take(trip.owner)
        try:
            if stream:
                try:
                    response = self._exchange(stream, trip, wire, write_hook)
                except NoResponse:
                    # The server probably closed the idle connection just then, so try a new one at
                    # once.
                    unanswered = True
            if response is None:
                stream = self._dialer.open(trip.url, trip.limit.deadline, trip.tls)
                response = self._exchange(stream, trip, wire, write_hook)
        except (OSError, ValueError) as error:
            if stream:
                self._dialer.forget(trip.url, trip.tls)
            error_text = printable(_explain(error, trip.limit.seconds))
            unanswered = stream is not None
            our_fault = stream is None and _is_our_fault(error)
        return response, Outcome(
            response.status if response else None,
            error_text,
            time.monotonic() - trip.limit.start,
            unanswered=unanswered,
            our_fault=our_fault,
            host=trip.url.authority,
            ended=time.time(),
        )

    def _exchange(
        self, stream: Stream, trip: _Trip, wire: bytes, write_hook: WriteHook | None
    ) -> EndpointResponse:
        """Send the bytes and read the response, then keep the connection for reuse or close it."""
        response, deadline = None, trip.limit.deadline
        try:
            response = exchange(
                stream, wire, deadline, write_hook=write_hook, most_body_bytes=trip.most_body_bytes
            )
            return response
        finally:
            if response and response.reusable:
                seconds = idle_seconds(response.headers.get("keep-alive", ""))
                self._keepalive.keep(trip.owner, stream, seconds)
            else:
                stream.sock.close()
