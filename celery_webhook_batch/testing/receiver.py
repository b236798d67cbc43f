"""A real webhook endpoint on the loopback interface."""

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

_TOLERANCE = 300


@dataclass(frozen=True)
class Reply:
    status: int = 200
    body: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)
    #: Seconds to wait before answering.
    delay: float = 0
    #: Seconds between the bytes of the answer.
    drip: float = 0


@dataclass
class Delivery:
    """One request, as it arrived. Header names are in lower case."""

    path: str
    headers: dict[str, str] = field(repr=False)
    body: bytes
    verified: bool
    #: `time.time()` when it arrived.
    arrived: float
    #: What the receiver answered; `None` until it has decided.
    status: int | None = None
    method: str = "POST"

    @property
    def webhook_id(self) -> str:
        return self.headers.get("webhook-id", "")

    @property
    def is_challenge(self) -> bool:
        """It asks the URL to prove that it has the key, and is not a delivery."""
        return "webhook-challenge" in self.headers

    @cached_property
    def events(self) -> list[Any]:
        body = json.loads(self.body)
        enveloped = isinstance(body, dict) and body.get("webhook_id") == self.webhook_id
        return list(body["events"]) if enveloped and "events" in body else [body]


class Receiver:
    """Verifies signatures, records what arrives and can be told to fail. A context manager.

    `respond`, if set, gets each verified `Delivery` and returns a `Reply`, a status or `None`.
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
        self._accepted: dict[str, Delivery] = {}
        self._planned: deque[Reply] = deque()
        self._standing: Reply | None = None
        self._changed = threading.Condition()
        self._closed = threading.Event()
        self._server = _Server(self, port, tls)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_address[1]}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def endpoint(self, path: str = "/", **options: Any) -> dict[str, Any]:
        """An entry for `webhook_batch_endpoints`."""
        return {"url": self.url + path, "secret": self.secret, **options}

    def fail(self, status: int = 500, *, times: int | None = None, **reply: Any) -> None:
        """Answer `status` to the next `times` requests, or to all until `succeed()`."""
        if times is None:
            self._standing = Reply(status, **reply)
        else:
            self._planned.extend([Reply(status, **reply)] * times)

    def succeed(self) -> None:
        self._standing = None
        self._planned.clear()

    def batches(self, path: str | None = None) -> list[Delivery]:
        """What was accepted, in order, without repeats."""
        with self._changed:
            return [one for one in self._accepted.values() if path in (None, one.path)]

    def events(self, path: str | None = None) -> list[Any]:
        return [event for batch in self.batches(path) for event in batch.events]

    def wait_for(self, count: int, path: str | None = None, *, timeout: float = 30) -> list[Any]:
        """The accepted events, once there are at least `count`."""
        with self._changed:
            if not self._changed.wait_for(lambda: len(self.events(path)) >= count, timeout):
                raise AssertionError(
                    f"{len(self.events(path))} of {count} events arrived in {timeout} s "
                    f"({len(self.requests)} requests)."
                )
            return self.events(path)

    def close(self) -> None:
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
        timestamp = headers.get("webhook-timestamp", "")
        if not timestamp.isdecimal() or abs(time.time() - float(timestamp)) > _TOLERANCE:
            return False
        webhook_id, offered = headers.get("webhook-id", ""), headers.get("webhook-signature", "")
        return signing.verify(keys, webhook_id, int(timestamp), body, offered)

    def _proof(self, challenge: Delivery) -> dict[str, str]:
        """With the key that signed it. The body names the endpoint, which an ed25519 key needs."""
        headers, body = challenge.headers, challenge.body
        key = next(
            (one for one in self._keys if self._is_signed(headers, body, [one])), self._keys[0]
        )
        named = re.search(rb'"endpoint":"(\w+)"', body)
        app_id = named[1].decode() if named else "unknown"
        proof = signing.challenge_response(key, app_id, headers["webhook-challenge"])
        return {"webhook-challenge-response": proof}

    def _decide(self, delivery: Delivery) -> Reply:
        if self._verify and not delivery.verified:
            return Reply(401, "bad signature")
        with suppress(IndexError):
            return self._planned.popleft()
        answer = self._standing or (self.respond and self.respond(delivery)) or 200
        return answer if isinstance(answer, Reply) else Reply(answer)

    def _receive(self, method: str, path: str, headers: dict[str, str], body: bytes) -> Reply:
        delivery = Delivery(
            path, headers, body, self._is_signed(headers, body, self._keys), time.time()
        )
        delivery.method = method
        self.requests.append(delivery)
        reply = self._decide(delivery)
        if delivery.is_challenge:
            reply = replace(reply, headers={**self._proof(delivery), **reply.headers})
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
            with suppress(OSError):  # Senders time out, and are killed.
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
        """Quiet: `Receiver.requests` is the log."""
