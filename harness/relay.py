"""A loopback TCP relay that breaks connections on request."""

import selectors
import socket
import socketserver
import threading
from collections.abc import Callable
from contextlib import suppress


def readable(*sockets: socket.socket, timeout: float | None = None) -> list[socket.socket]:
    """Wait until any of the sockets can be read, and return those that can, in the given order.

    `select.select` refuses a descriptor above 1,023, which a long test run can reach.
    """
    with selectors.PollSelector() as selector:
        for end in sockets:
            selector.register(end, selectors.EVENT_READ)
        ready = {key.fileobj for key, _ in selector.select(timeout)}
    return [end for end in sockets if end in ready]


class Relay(socketserver.ThreadingTCPServer):
    """`fault` sees each chunk that a client sends, and returns what to do with it:

    `None` passes it on; "reset" closes first; "lose-reply" passes it on and closes in mid-reply;
    "swallow" never answers; "hold" closes, and keeps the chunk for `release()`.
    """

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, upstream_port: int) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.port = self.server_address[1]
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.fault: Callable[[bytes], str | None] = lambda chunk: None
        self.chunks = 0
        self.upstream = ("127.0.0.1", upstream_port)
        self._held: list[bytes] = []
        self._open, self._frozen = set[socket.socket](), set[socket.socket]()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def once(self, fault: str, containing: bytes = b"EVALSHA") -> None:
        pending = [fault]
        self.fault = lambda chunk: pending.pop() if pending and containing in chunk else None

    def freeze(self) -> None:
        """Have the connections that are open now never answer again. New ones work."""
        self._frozen.update(self._open)

    def release(self) -> None:
        """Deliver the held chunks, late."""
        while self._held:
            with socket.create_connection(self.upstream) as server:
                server.sendall(self._held.pop(0))
                server.recv(65536)

    def finish_request(self, client: socket.socket, _: object) -> None:
        with suppress(OSError), socket.create_connection(self.upstream) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._open.add(client)
            while self._step(client, server):
                pass
        self._open.discard(client)

    def _step(self, client: socket.socket, server: socket.socket) -> bool:
        source = readable(client, server)[0]
        chunk = source.recv(2**20)
        if client in self._frozen:
            return bool(chunk)
        if source is server or not chunk:
            client.sendall(chunk)
            return bool(chunk)
        self.chunks += 1
        fault = self.fault(chunk)
        if fault in (None, "lose-reply"):
            server.sendall(chunk)
        if fault == "lose-reply" and readable(server, timeout=1):
            reply = server.recv(65536)
            client.sendall(reply[: len(reply) // 2])
        if fault == "hold":
            self._held.append(chunk)
        return fault in (None, "swallow")

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()
