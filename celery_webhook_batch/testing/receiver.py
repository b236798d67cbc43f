"""`Receiver`, a real webhook endpoint on the loopback interface, for tests and development."""

import json
import re
import socket
import ssl
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from ..config import parsing
from ..config.secrets import generate_secret, verifying_keys
from ..http import signing

#: The most seconds by which a signed timestamp may differ from the receiver's clock.
_TIMESTAMP_TOLERANCE = 300


@dataclass(frozen=True)
class Reply:
    """An HTTP response for the test `Receiver` to send, with optional delays."""

    status: int = 200
    body: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)
    #: Seconds to wait before answering.
    delay: float = 0
    #: Seconds between the bytes of the answer.
    drip: float = 0


@dataclass
class Delivery:
    """An HTTP request, as it arrived at a `Receiver`. Header names are in lower case."""

    path: str
    headers: dict[str, str] = field(repr=False)
    body: bytes
    #: Whether the request has a valid signature and a recent timestamp.
    verified: bool
    #: `time.time()` when it arrived.
    arrived: float
    #: The HTTP status that the receiver answered with, or `None` until it has decided.
    status: int | None = None
    method: str = "POST"

    @property
    def webhook_id(self) -> str:
        """Return the `webhook-id` header, or "" if the request has none."""
        return self.headers.get("webhook-id", "")

    @property
    def is_challenge(self) -> bool:
        """Return whether the request is a URL verification challenge, which carries no events.

        A challenge asks the receiver to prove that it has the endpoint's key.
        """
        return "webhook-challenge" in self.headers

    @cached_property
    def events(self) -> list[Any]:
        """Return the events in the JSON body. A body that is not a batch counts as one event."""
        body = json.loads(self.body)
        enveloped = isinstance(body, dict) and body.get("webhook_id") == self.webhook_id
        return list(body["events"]) if enveloped and "events" in body else [body]


class Receiver:
    """A local HTTP server that verifies and records webhooks, and can be made to fail.

    It listens from the moment it is created. Use it as a context manager, or call `close`. With no
    `secret` it generates one. A request with a bad signature gets a 401, unless `verify` is false.
    `respond`, if set, is called with each other `Delivery` while no `fail` is in effect, and
    returns a `Reply`, a status, or `None` for 200.
    """

    def __init__(
        self,
        secret: str | list[str] | None = None,
        *,
        port: int = 0,
        verify: bool = True,
        tls: ssl.SSLContext | None = None,
        respond: Callable[[Delivery], Reply | int | None] | None = None,
    ) -> None:
        self.secret: Any = secret or generate_secret()
        self.respond = respond
        #: Every request, refused and repeated ones included.
        self.requests: list[Delivery] = []
        self._keys = parsing.named("secret", verifying_keys, self.secret)
        self._verify = verify
        #: The first accepted request for each webhook id.
        self._accepted: dict[str, Delivery] = {}
        #: What `fail` has set: the replies to the next few requests, and the reply to all others.
        self._next_replies: deque[Reply] = deque()
        self._lasting_reply: Reply | None = None
        self._changed = threading.Condition()
        self._closed = threading.Event()
        self._server = _Server(self, port, tls)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_address[1]}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def endpoint(self, path: str = "/", **options: Any) -> dict[str, Any]:
        """Return an entry for `webhook_batch_endpoints` that points at `path` on this receiver.

        `options` are further fields of the endpoint, such as `max_events`.
        """
        return {"url": self.url + path, "secret": self.secret, **options}

    def fail(self, status: int = 500, *, times: int | None = None, **reply: Any) -> None:
        """Answer `status` to the next `times` requests, or to all requests until `succeed()`.

        Further keywords are fields of `Reply`: `body`, `headers`, `delay` and `drip`.
        """
        if times is None:
            self._lasting_reply = Reply(status, **reply)
        else:
            self._next_replies.extend([Reply(status, **reply)] * times)

    def succeed(self) -> None:
        """Cancel all failures that `fail` has set up."""
        self._lasting_reply = None
        self._next_replies.clear()

    def batches(self, path: str | None = None) -> list[Delivery]:
        """Return the requests that got a 2xx, in order, and only the first for each webhook id.

        With `path`, only requests to that path are included.
        """
        with self._changed:
            return [batch for batch in self._accepted.values() if path in (None, batch.path)]

    def events(self, path: str | None = None) -> list[Any]:
        """Return the events of the requests that got a 2xx, in order.

        Requests with the same webhook id count once. With `path`, only requests to that path are
        included.
        """
        return [event for batch in self.batches(path) for event in batch.events]

    def wait_for(self, count: int, path: str | None = None, *, timeout: float = 30) -> list[Any]:
        """Wait until at least `count` events have been accepted, and return all accepted events.

        Raises `AssertionError` if that takes more than `timeout` seconds.
        """
        with self._changed:
            if not self._changed.wait_for(lambda: len(self.events(path)) >= count, timeout):
                raise AssertionError(
                    f"{len(self.events(path))} of {count} events arrived in {timeout} s "
                    f"({len(self.requests)} requests)."
                )
            return self.events(path)

    def close(self) -> None:
        """Stop the server, and close its open connections."""
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self._server.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def __enter__(self) -> "Receiver":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _is_signed(self, headers: dict[str, str], body: bytes, keys: Iterable[Any]) -> bool:
        """Return whether a request has a recent timestamp and is signed by one of `keys`."""
        timestamp = headers.get("webhook-timestamp", "")
        if not timestamp.isdecimal() or abs(time.time() - float(timestamp)) > _TIMESTAMP_TOLERANCE:
            return False
        webhook_id, offered = headers.get("webhook-id", ""), headers.get("webhook-signature", "")
        return signing.verify(keys, webhook_id, int(timestamp), body, offered)

    def _answer_challenge(self, challenge: Delivery) -> dict[str, str]:
        """Return the response header that answers a URL verification challenge.

        The answer uses the key that signed the challenge. An ed25519 key also needs the endpoint's
        id, which is read from the challenge's body.
        """
        headers, body = challenge.headers, challenge.body
        key = next(
            (key for key in self._keys if self._is_signed(headers, body, [key])), self._keys[0]
        )
        match = re.search(rb'"endpoint":"(\w+)"', body)
        app_id = match[1].decode() if match else "unknown"
        proof = signing.challenge_response(key, app_id, headers["webhook-challenge"])
        return {"webhook-challenge-response": proof}

    def _choose_reply(self, delivery: Delivery) -> Reply:
        """Return the reply to a request.

        A bad signature gets a 401, if signatures are verified. Otherwise the reply is a failure
        that `fail` set up, or else the result of the `respond` callback, or else a 200.
        """
        if self._verify and not delivery.verified:
            return Reply(401, "bad signature")
        with suppress(IndexError):
            return self._next_replies.popleft()
        answer = self._lasting_reply or (self.respond and self.respond(delivery)) or 200
        return answer if isinstance(answer, Reply) else Reply(answer)

    def _receive(self, method: str, path: str, headers: dict[str, str], body: bytes) -> Reply:
        """Record a request, wait out any delay, and return the reply to send."""
        delivery = Delivery(
            path, headers, body, self._is_signed(headers, body, self._keys), time.time()
        )
        delivery.method = method
        self.requests.append(delivery)
        reply = self._choose_reply(delivery)
        if delivery.is_challenge:
            reply = replace(reply, headers={**self._answer_challenge(delivery), **reply.headers})
        with self._changed:
            delivery.status = reply.status
            if 200 <= reply.status < 300 and not delivery.is_challenge:
                self._accepted.setdefault(delivery.webhook_id or str(id(delivery)), delivery)
            self._changed.notify_all()
        if reply.delay:
            self._closed.wait(reply.delay)
        return reply


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, receiver: Receiver, port: int, tls: ssl.SSLContext | None) -> None:
        self.receive = receiver._receive
        self.connections: set[socket.socket] = set()
        super().__init__(("127.0.0.1", port), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, True, do_handshake_on_connect=False)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        try:
            with suppress(OSError):  # A sender may time out or be killed during a request.
                super().handle()
        finally:
            self.server.connections.discard(self.connection)

    def do_POST(self) -> None:
        length = int(self.headers.get("content-length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            raise ConnectionError
        headers = {name.lower(): value for name, value in self.headers.items()}
        reply = self.server.receive(self.command, self.path, headers, body)
        content = reply.body.encode()
        fields = {**reply.headers, "Content-Length": len(content)}
        head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        answer = f"HTTP/1.1 {reply.status} Test\r\n{head}\r\n".encode() + content
        step = 1 if reply.drip else len(answer)
        for start in range(0, len(answer), step):
            self.wfile.write(answer[start : start + step])
            time.sleep(reply.drip)

    do_PUT = do_PATCH = do_POST

    def log_message(self, format: str, *args: Any) -> None:
        """Print nothing, since `Receiver.requests` already records every request."""
