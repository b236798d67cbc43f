"""Opens connections: resolves, checks the address, dials it, tunnels and starts TLS."""

import ipaddress
import socket
import ssl
import threading
from collections.abc import Callable, Sequence
from concurrent import futures
from functools import cached_property

from ..settings import Settings
from ..urls import Url
from .guard import is_allowed
from .response import read_response
from .streams import PlainStream, Stream, TlsStream, remaining

NameResolver = Callable[[str], Sequence[str]]


class Refused(OSError):
    """The guard or the proxy did not allow the connection."""


def system_resolver(host: str) -> list[str]:
    return [str(info[4][0]) for info in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]


class Dialer:
    def __init__(self, settings: Settings, resolver: NameResolver = system_resolver) -> None:
        self._settings = settings
        self._resolver = resolver

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        if self._settings.ca_bundle:
            context.load_verify_locations(self._settings.ca_bundle)
        return context

    def open(self, url: Url, deadline: float) -> Stream:
        proxy = self._settings.proxy
        peer = proxy or url
        addresses = self._resolve(peer.host, deadline)
        if not proxy:
            addresses = self._guard(url.host, addresses)
        stream: Stream = PlainStream(self._dial(addresses, peer.port, deadline))
        try:
            if peer.scheme == "https":
                stream = TlsStream(stream, self._tls, peer.host, deadline)
            if proxy and url.scheme == "https":
                self._tunnel(stream, proxy, url, deadline)
                stream = TlsStream(stream, self._tls, url.host, deadline)
        except BaseException:
            stream.sock.close()
            raise
        return stream

    def _resolve(self, host: str, deadline: float) -> Sequence[str]:
        try:
            return [str(ipaddress.ip_address(host))]
        except ValueError:
            pass
        # On a thread of its own, since getaddrinfo obeys no deadline.
        answer: futures.Future[Sequence[str]] = futures.Future()

        def look_up() -> None:
            try:
                answer.set_result(self._resolver(host))
            except Exception as error:
                answer.set_exception(error)

        threading.Thread(target=look_up, name="webhook-batch-dns", daemon=True).start()
        if not futures.wait([answer], remaining(deadline)).done:
            raise socket.gaierror(socket.EAI_AGAIN, "timed out")
        return answer.result()

    def _guard(self, host: str, addresses: Sequence[str]) -> list[str]:
        allowed = [ip for ip in addresses if is_allowed(ip, self._settings.allowed_networks)]
        if not allowed:
            raise Refused(
                f"refused to connect to {host} ({', '.join(addresses[:3])}), which is not a public "
                "address; to allow it, add its network to webhook_batch_allowed_networks"
            )
        return allowed

    @staticmethod
    def _dial(addresses: Sequence[str], port: int, deadline: float) -> socket.socket:
        for ip in addresses[:-1]:
            try:
                # Half of the time, so that a silent address leaves some for the next.
                return _connect(ip, port, remaining(deadline) / 2)
            except OSError:
                continue
        return _connect(addresses[-1], port, remaining(deadline))

    @staticmethod
    def _tunnel(stream: Stream, proxy: Url, url: Url, deadline: float) -> None:
        head = f"CONNECT {url.address} HTTP/1.1\r\nHost: {url.address}\r\n"
        if proxy.basic_auth:
            head += f"Proxy-Authorization: {proxy.basic_auth}\r\n"
        stream.write(f"{head}\r\n".encode(), deadline)
        status = read_response(stream, deadline, head_only=True).status
        if not 200 <= status < 300:
            raise Refused(f"the proxy answered {status} when asked for {url.address}")


def _connect(ip: str, port: int, timeout: float) -> socket.socket:
    # By number, so that the address that was checked is the one that is dialled.
    sock = socket.create_connection((ip, port), timeout)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return sock
