"""Opens connections: resolves, checks the address, dials it, tunnels and starts TLS."""

import ipaddress
import math
import os
import selectors
import socket
import ssl
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent import futures
from contextlib import suppress
from functools import lru_cache
from itertools import zip_longest
from typing import NamedTuple, cast

from ..config.certificates import ClientCertificate
from ..config.settings import Settings
from ..config.urls import Url
from .guard import is_allowed
from .response import exchange
from .streams import PlainStream, Stream, TlsStream, remaining

NameResolver = Callable[[str], Sequence[str]]

_HEAD_START = 0.1
_MOST_ADDRESSES = 16
#: One for each `Tls`. Each holds a copy of the trusted authorities.
_MOST_CONTEXTS = 128


class Tls(NamedTuple):
    """What one endpoint shows, and what it trusts besides the usual authorities."""

    certificate: ClientCertificate | None = None
    ca_cert: str | None = None


_USUAL = Tls()


class Refused(OSError):
    """The guard or the proxy did not allow the connection."""


class ProxyDown(OSError):
    """Our own egress proxy cannot be reached."""


def system_resolver(host: str) -> list[str]:
    return [str(info[4][0]) for info in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]


class Dialer:
    def __init__(self, settings: Settings, resolver: NameResolver = system_resolver) -> None:
        self._settings = settings
        self._resolver = resolver
        # Apart, so that endpoints with contexts of their own hold up none of the others.
        self._usual = lru_cache(1)(self._make_context), threading.Lock()
        self._own = lru_cache(_MOST_CONTEXTS)(self._make_context), threading.Lock()

    def _context(self, tls: Tls) -> ssl.SSLContext:
        make, lock = self._usual if tls == _USUAL else self._own
        with lock:  # Making one takes long, and a burst would make one in each thread.
            return make(tls)

    def _make_context(self, tls: Tls) -> ssl.SSLContext:
        context = ssl.create_default_context()
        # Python 3.13 would refuse a private authority made by a plain `openssl req -x509`.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if self._settings.ca_bundle:
            context.load_verify_locations(self._settings.ca_bundle)
        if tls.ca_cert:
            context.load_verify_locations(cadata=tls.ca_cert)
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # It need not be a root.
        if tls.certificate:
            tls.certificate.load_into(context)
            context.post_handshake_auth = True  # A TLS 1.3 server may ask once it knows the path.
        return context

    def open(self, url: Url, deadline: float, tls: Tls = _USUAL) -> Stream:
        proxy = self._settings.proxy
        peer = proxy or url
        try:
            addresses = self._resolve(peer.host, deadline)
            if not proxy:
                addresses = self._guard(url.host, addresses)
            stream: Stream = PlainStream(_dial(_alternate_families(addresses), peer.port, deadline))
        except OSError as error:
            if proxy:
                raise ProxyDown(
                    f"cannot reach the proxy: {error.strerror or 'timed out'}"
                ) from None
            raise
        try:
            if proxy and proxy.scheme == "https":
                stream = TlsStream(stream, self._context(_USUAL), proxy.host, deadline)
            if url.scheme == "https":
                if proxy:
                    self._tunnel(stream, proxy, url, deadline)
                stream = TlsStream(stream, self._context(tls), url.host, deadline)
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
    def _tunnel(stream: Stream, proxy: Url, url: Url, deadline: float) -> None:
        head = f"CONNECT {url.address} HTTP/1.1\r\nHost: {url.address}\r\n"
        if proxy.basic_auth:
            head += f"Proxy-Authorization: {proxy.basic_auth}\r\n"
        status = exchange(stream, f"{head}\r\n".encode(), deadline, head_only=True).status
        if not 200 <= status < 300:
            raise Refused(f"the proxy answered {status} when asked for {url.address}")


def _dial(addresses: Sequence[str], port: int, deadline: float) -> socket.socket:
    """The first address to accept, as in RFC 8305: each has a short head start on the next."""
    waiting, error = deque(addresses), OSError("no address")
    # poll, unlike epoll, takes no file of its own.
    with getattr(selectors, "PollSelector", selectors.SelectSelector)() as selector:
        try:
            while waiting or selector.get_map():
                if waiting:
                    try:
                        selector.register(_start(waiting.popleft(), port), selectors.EVENT_WRITE)
                    except OSError as refused:
                        error = refused
                        continue
                patience = min(remaining(deadline), _HEAD_START if waiting else math.inf)
                for key, _ in selector.select(patience):
                    sock = cast(socket.socket, selector.unregister(key.fileobj).fileobj)
                    if not (code := sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)):
                        return sock
                    error = OSError(code, os.strerror(code))
                    sock.close()
        finally:
            for key in list(selector.get_map().values()):
                cast(socket.socket, selector.unregister(key.fileobj).fileobj).close()
    raise error


def _start(ip: str, port: int) -> socket.socket:
    sock = socket.socket(socket.AF_INET6 if ":" in ip else socket.AF_INET)
    try:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.setblocking(False)
        with suppress(BlockingIOError):
            sock.connect((ip, port))  # By number, so that what was checked is what is dialled.
    except BaseException:
        sock.close()
        raise
    return sock


def _alternate_families(addresses: Sequence[str]) -> list[str]:
    """So that a host whose IPv6 is broken, or whose IPv4 is, costs one head start."""
    first = [ip for ip in addresses if (":" in ip) == (":" in addresses[0])]
    second = [ip for ip in addresses if ip not in first]
    return [ip for pair in zip_longest(first, second) for ip in pair if ip][:_MOST_ADDRESSES]
