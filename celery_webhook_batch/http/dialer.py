"""Opens connections: resolves the host, checks its addresses, connects, tunnels and starts TLS."""

import math
import os
import selectors
import socket
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import cast

from ..config.settings import Settings
from ..config.urls import Url
from .expiring import ExpiringCache
from .guard import is_allowed
from .lookups import Lookups, NameResolver
from .response import exchange
from .streams import PlainStream, Stream, new_selector, remaining
from .tls import DEFAULT_TLS, TlsClients, TlsOptions

#: The seconds for which one address is tried alone before the next is tried as well.
_HEAD_START = 0.1
_MOST_ADDRESSES = 16
#: How many hosts' addresses are cached, and for how many seconds after their lookup. The lifetime
#: is a constant because `getaddrinfo` does not report a DNS record's own.
MOST_HOSTS, ADDRESS_SECONDS = 10_000, 30
#: If a host's cached addresses do not connect within this many seconds, it is looked up again.
_CACHED_CONNECT_SECONDS = 2
PROXY_REFUSES_US = "the proxy answered 407, so it wants other credentials"


class Refused(OSError):
    """The connection is not allowed: the address is not public, or the proxy refused a tunnel."""


class ProxyDown(OSError):
    """The sender's own outgoing proxy cannot be reached, or refuses the sender's credentials."""


class _CacheFailed(Exception):
    """A connection failed, and a cached address or a cached TLS session may be the reason."""


class Dialer:
    """Opens connections to endpoints, either directly or through the configured proxy."""

    def __init__(self, settings: Settings, resolver: NameResolver) -> None:
        self._settings = settings
        self._lookups = Lookups(resolver)
        self._tls_clients = TlsClients(settings)
        #: By `host:port`, the result of a lookup that led to a working connection.
        self._addresses = ExpiringCache[Sequence[str]](MOST_HOSTS)

    def open(self, url: Url, deadline: float, tls: TlsOptions = DEFAULT_TLS) -> Stream:
        """Connect to the URL's host before `deadline`, and return a stream for the request.

        Without a proxy, only public or explicitly allowed addresses are used. With a proxy, that
        check is left to the proxy. If connecting with cached addresses or a cached TLS session
        fails, the host is tried once more without them.
        """
        with suppress(_CacheFailed):
            return self._open(url, deadline, tls, use_caches=True)
        return self._open(url, deadline, tls, use_caches=False)

    def forget(self, url: Url, tls: TlsOptions) -> None:
        """Drop the cached addresses and TLS session of a host that did not answer a request."""
        self._addresses.discard(url.address)
        if url.scheme == "https":
            self._tls_clients.get(tls).sessions.discard(self._session_key(url))

    def _open(self, url: Url, deadline: float, tls: TlsOptions, *, use_caches: bool) -> Stream:
        proxy = self._settings.proxy
        peer, peer_tls = (proxy, DEFAULT_TLS) if proxy else (url, tls)
        cached = self._addresses.get(peer.address) if use_caches else None
        try:
            addresses = cached or self._lookups.resolve(peer.host, deadline)
            stream = self._connect(peer, addresses, _sooner(deadline) if cached else deadline)
        except OSError as error:
            if cached:
                self._addresses.discard(peer.address)
                raise _CacheFailed from None
            if proxy:
                raise ProxyDown(
                    f"cannot reach the proxy: {error.strerror or 'timed out'}"
                ) from None
            raise
        try:
            if peer.scheme == "https":
                stream = self._start_tls(
                    stream, peer, deadline, peer_tls, resume=use_caches, is_cached=bool(cached)
                )
            if not cached:
                self._addresses.put(peer.address, addresses, ADDRESS_SECONDS)
            if proxy and url.scheme == "https":
                self._tunnel(stream, proxy, url, deadline)
                stream = self._start_tls(
                    stream, url, deadline, tls, resume=use_caches, is_cached=False
                )
        except BaseException:
            stream.sock.close()
            raise
        return stream

    def _connect(self, peer: Url, addresses: Sequence[str], deadline: float) -> Stream:
        """Connect to one of the addresses of `peer`.

        Without a proxy, only public or explicitly allowed addresses are used. With a proxy, the
        addresses are the proxy's, and are not checked.
        """
        if not self._settings.proxy:
            addresses = self._allowed_addresses(peer.host, addresses)
        return PlainStream(_dial(_alternate_families(addresses), peer.port, deadline))

    def _start_tls(
        self,
        stream: Stream,
        url: Url,
        deadline: float,
        tls: TlsOptions,
        *,
        resume: bool,
        is_cached: bool,
    ) -> Stream:
        """Do the TLS handshake with the URL's host, and return the encrypted stream.

        With `resume`, try to resume the host's cached TLS session. `is_cached` says that the
        stream's IP address came from the DNS cache, so it may now belong to another server.
        """
        client, key = self._tls_clients.get(tls), self._session_key(url)
        session = client.sessions.get(key) if resume else None
        try:
            return client.start(stream, url.host, deadline, key, session)
        except OSError as error:
            self.forget(url, tls)
            if (session or is_cached) and not isinstance(error, TimeoutError):
                raise _CacheFailed from None
            raise

    def _session_key(self, url: Url) -> tuple[str, bool]:
        """Return the key under which the TLS session for this URL is cached.

        The key has the host and port, and whether the URL is that of the outgoing proxy.
        """
        return url.address, url is self._settings.proxy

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
        if status == 407:
            raise ProxyDown(PROXY_REFUSES_US)
        if not 200 <= status < 300:
            raise Refused(f"the proxy answered {status} when asked for {url.address}")


def _sooner(deadline: float) -> float:
    """Return an earlier deadline, for connecting to a host's cached addresses.

    If those addresses do not answer, time is left for a new DNS lookup and a second try.
    """
    return time.monotonic() + min(remaining(deadline) / 2, _CACHED_CONNECT_SECONDS)


def _dial(addresses: Sequence[str], port: int, deadline: float) -> socket.socket:
    """Connect to the addresses in parallel, and return the first socket that connects.

    As in RFC 8305 (Happy Eyeballs), each address gets a short head start on the next.
    """
    waiting, error = deque(addresses), OSError("no address")
    with new_selector() as selector:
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
