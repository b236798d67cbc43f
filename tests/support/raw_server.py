"""A loopback TCP server for endpoints that misbehave below HTTP."""

import re
import socketserver
import threading
from contextlib import suppress


class RawServer(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, handle):
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.port = self.server_address[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.connections = 0
        self._handle = handle
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def finish_request(self, sock, _):
        self.connections += 1
        with suppress(OSError):
            self._handle(sock)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def read_request(sock):
    """One whole request."""
    data = b""
    while True:
        head, found, body = data.partition(b"\r\n\r\n")
        length = re.search(rb"Content-Length: (\d+)", head)
        if found and len(body) >= int(length[1] if length else 0):
            return data
        if not (chunk := sock.recv(65536)):
            raise ConnectionError
        data += chunk
