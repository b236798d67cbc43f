"""Opens connections: resolves the host, checks its addresses, connects, tunnels and starts TLS."""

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

#: The seconds for which one address is tried alone before the next is tried as well.
_HEAD_START = 0.1
_MOST_ADDRESSES = 16
#: How many SSL contexts are cached. Each holds its own copy of the trusted authorities.
_MOST_CONTEXTS = 128


class TlsOptions(NamedTuple):
    """An endpoint's TLS options: the client certificate to present, and an extra trusted CA."""

    certificate: ClientCertificate | None = None
    ca_cert: str | None = None


_DEFAULT_TLS = TlsOptions()


class Refused(OSError):
    """The connection is not allowed: the address is not public, or the proxy refused a tunnel."""


class ProxyDown(OSError):
    """The sender's own outgoing proxy cannot be reached."""


def system_resolver(host: str) -> list[str]:
    return [str(info[4][0]) for info in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]


class Dialer:
    """Opens connections to endpoints, either directly or through the configured proxy."""

    def __init__(self, settings: Settings, resolver: NameResolver = system_resolver) -> None:
        self._settings = settings
        self._resolver = resolver
        # Two caches with separate locks, so that endpoints with their own TLS options do not hold
        # up the others.
        self._default_cache = lru_cache(1)(self._make_context), threading.Lock()
        self._custom_cache = lru_cache(_MOST_CONTEXTS)(self._make_context), threading.Lock()

    def _context(self, tls: TlsOptions) -> ssl.SSLContext:
        make, lock = self._default_cache if tls == _DEFAULT_TLS else self._custom_cache
        # Creating a context is slow, and without the lock a burst would create one in each thread.
        with lock:
            return make(tls)

    def _make_context(self, tls: TlsOptions) -> ssl.SSLContext:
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

    def open(self, url: Url, deadline: float, tls: TlsOptions = _DEFAULT_TLS) -> Stream:
        """Connect to the URL's host before `deadline`, and return a stream for the request.

        Without a proxy, only public or explicitly allowed addresses are used. With a proxy, that
        check is left to the proxy.
        """
        proxy = self._settings.proxy
        peer = proxy or url
        try:
            addresses = self._resolve(peer.host, deadline)
            if not proxy:
                addresses = self._allowed_addresses(url.host, addresses)
            stream: Stream = PlainStream(_dial(_alternate_families(addresses), peer.port, deadline))
        except OSError as error:
            if proxy:
                raise ProxyDown(
                    f"cannot reach the proxy: {error.strerror or 'timed out'}"
                ) from None
            raise
        try:
            if proxy and proxy.scheme == "https":
                stream = TlsStream(stream, self._context(_DEFAULT_TLS), proxy.host, deadline)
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
        # Resolve on another thread, since getaddrinfo obeys no deadline.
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

    def _allowed_addresses(self, host: str, addresses: Sequence[str]) -> list[str]:
        """Return the addresses that may be connected to. Raises `Refused` if there are none."""
        allowed = [ip for ip in addresses if is_allowed(ip, self._settings.allowed_networks)]
        if not allowed:
            raise Refused(
                f"refused to connect to {host} ({', '.join(addresses[:3])}), which is not a public "
                "address; to allow it, add its network to webhook_batch_allowed_networks"
            )
        return allowed

    @staticmethod
    def _tunnel(stream: Stream, proxy: Url, url: Url, deadline: float) -> None:
        """Ask the proxy for a CONNECT tunnel to the URL's host. Raises `Refused` if it declines."""
        head = f"CONNECT {url.address} HTTP/1.1\r\nHost: {url.address}\r\n"
        if proxy.basic_auth:
            head += f"Proxy-Authorization: {proxy.basic_auth}\r\n"
        status = exchange(stream, f"{head}\r\n".encode(), deadline, head_only=True).status
        if not 200 <= status < 300:
            raise Refused(f"the proxy answered {status} when asked for {url.address}")


def _dial(addresses: Sequence[str], port: int, deadline: float) -> socket.socket:
    """Connect to the addresses in parallel, and return the first socket that connects.

    As in RFC 8305 (Happy Eyeballs), each address gets a short head start on the next.
    """
    waiting, error = deque(addresses), OSError("no address")
    # poll, unlike epoll, uses no file descriptor of its own.
    with getattr(selectors, "PollSelector", selectors.SelectSelector)() as selector:
        try:
            while waiting or selector.get_map():
                if waiting:
                    try:
                        selector.register(
                            _start_connecting(waiting.popleft(), port), selectors.EVENT_WRITE
                        )
                    except OSError as refused:
                        error = refused
                        continue
                timeout = min(remaining(deadline), _HEAD_START if waiting else math.inf)
                for key, _ in selector.select(timeout):
                    sock = cast(socket.socket, selector.unregister(key.fileobj).fileobj)
                    if not (code := sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)):
                        return sock
                    error = OSError(code, os.strerror(code))
                    sock.close()
        finally:
            for key in list(selector.get_map().values()):
                cast(socket.socket, selector.unregister(key.fileobj).fileobj).close()
    raise error


def _start_connecting(ip: str, port: int) -> socket.socket:
    """Begin a non-blocking connection to an IP address, and return the socket."""
    sock = socket.socket(socket.AF_INET6 if ":" in ip else socket.AF_INET)
    try:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.setblocking(False)
        with suppress(BlockingIOError):
            # Connect by IP address, not by name, so that the address used is the one that was
            # checked.
            sock.connect((ip, port))
    except BaseException:
        sock.close()
        raise
    return sock


def _alternate_families(addresses: Sequence[str]) -> list[str]:
    """Return the addresses with IPv6 and IPv4 alternating, up to `_MOST_ADDRESSES` of them.

    If one family is broken for a host, the connection is then delayed by only one address.
    """
    first = [ip for ip in addresses if (":" in ip) == (":" in addresses[0])]
    second = [ip for ip in addresses if ip not in first]
    return [ip for pair in zip_longest(first, second) for ip in pair if ip][:_MOST_ADDRESSES]
