"""The CPU time that the HTTP client spends on one request, by the kind of connection.

Run with python -m benchmarks.connections. The comparison is with the standard library's
http.client, which signs nothing and checks no address. The two clients take turns, request by
request. Each host is a name for a loopback address, and has its own certificate.
"""

import asyncio
import http.client
import multiprocessing
import random
import socket
import ssl
import tempfile
import time
from contextlib import closing, contextmanager
from functools import cache

import trustme

from celery_webhook_batch import Endpoint, generate_secret
from celery_webhook_batch.config.loading import load_settings
from celery_webhook_batch.http import Sender

from .rig import paced

BODY = b'{"note":"%s"}' % (b"x" * 200)
IDLE_SECONDS = 5


class _Connection(asyncio.Protocol):
    """Answers each request. The paths /close and /body ask for a closed connection or a body."""

    def connection_made(self, transport):
        self._transport, self._data, self._idle_timer = transport, b"", None

    def data_received(self, data):
        if self._idle_timer:
            self._idle_timer.cancel()
        self._data += data
        if not self._data.endswith(BODY):
            return
        path, self._data = self._data.split(b" ", 2)[1], b""
        body = b'{"received":true}' if path == b"/body" else b""
        self._transport.write(
            b"HTTP/1.1 200 OK\r\nContent-Type: application/json; charset=utf-8\r\n"
            b"Connection: %s\r\nContent-Length: %d\r\n\r\n%s"
            % (b"close" if path == b"/close" else b"keep-alive", len(body), body)
        )
        idle = 0 if path == b"/close" else IDLE_SECONDS
        self._idle_timer = asyncio.get_running_loop().call_later(idle, self._transport.close)


def _serve(pipe, ca_path):
    (authority := trustme.CA()).cert_pem.write_to_path(ca_path)

    def tls_context(version):
        @cache
        def context_for(name):
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            authority.issue_cert(name).configure_cert(context)
            return context

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.maximum_version = version
        context.sni_callback = lambda tls, name, _: setattr(tls, "context", context_for(name))
        return context

    async def main():
        loop, ports = asyncio.get_running_loop(), {}
        for protocol, context in {
            "plain": None,
            "TLS 1.2": tls_context(ssl.TLSVersion.TLSv1_2),
            "TLS 1.3": tls_context(ssl.TLSVersion.TLSv1_3),
        }.items():
            server = await loop.create_server(_Connection, "127.0.0.1", 0, ssl=context)
            ports[protocol] = server.sockets[0].getsockname()[1]
        pipe.send(ports)
        await asyncio.Event().wait()

    asyncio.run(main())


@contextmanager
def servers(ca_path):
    """Serve in another process, and yield the port of each protocol."""
    context = multiprocessing.get_context("spawn")
    pipe, far_end = context.Pipe()
    process = context.Process(target=_serve, args=(far_end, ca_path), daemon=True)
    process.start()
    far_end.close()
    try:
        yield pipe.recv()
    finally:
        process.kill()
        process.join()


def resolve(_name):
    """Do a real lookup, but always of localhost."""
    return [info[4][0] for info in socket.getaddrinfo("localhost", 0, socket.AF_INET, 1)]


class Ours:
    def __init__(self, ca_path):
        self._settings = load_settings({"allowed_networks": "127.0.0.0/8", "ca_bundle": ca_path})
        self._sender = Sender(self._settings, resolve)

    def post(self, endpoint):
        request = self._sender.prepare("acme", endpoint, "msg_1", BODY, self._settings)
        assert self._sender.send(request).delivered

    def close(self):
        self._sender.close()


class HttpClient:
    """Keeps a plain connection alive, and opens a new connection for each HTTPS request."""

    def __init__(self, ca_path):
        self._context, self._plain = ssl.create_default_context(cafile=ca_path), None

    def post(self, endpoint):
        url = endpoint.location
        if url.scheme == "http":
            self._plain = self._plain or http.client.HTTPConnection(*resolve(url.host), url.port)
            return self._exchange(self._plain, url)
        with closing(http.client.HTTPConnection(*resolve(url.host), url.port)) as connection:
            connection.connect()
            connection.sock = self._context.wrap_socket(connection.sock, server_hostname=url.host)
            return self._exchange(connection, url)

    def _exchange(self, connection, url):
        connection.request("POST", url.target, BODY, {"Content-Type": "application/json"})
        with connection.getresponse() as response:
            response.read()
            assert response.status == 200

    def close(self):
        if self._plain:
            self._plain.close()


def compare(label, ca_path, urls, warm_up=(), rate=None):
    """Print each client's CPU time for a request. Background threads count as ours."""
    secret = generate_secret()
    endpoints = {url: Endpoint(url, secret) for url in {*urls, *warm_up}}
    with closing(Ours(ca_path)) as ours, closing(HttpClient(ca_path)) as theirs:
        for url in warm_up:
            ours.post(endpoints[url])
            theirs.post(endpoints[url])
        our_cpu, their_cpu = 0, 0
        other_threads_before = time.process_time() - time.thread_time()
        for url in paced(urls, rate):
            before = time.thread_time()
            ours.post(endpoints[url])
            between = time.thread_time()
            theirs.post(endpoints[url])
            our_cpu, their_cpu = (
                our_cpu + between - before,
                their_cpu + time.thread_time() - between,
            )
        our_cpu += time.process_time() - time.thread_time() - other_threads_before
    ours_ms, theirs_ms = (1000 * cpu / len(urls) for cpu in (our_cpu, their_cpu))
    print(f"| {label} | {ours_ms:.3f} ms | {theirs_ms:.3f} ms | {ours_ms / theirs_ms:.2f} |")


def main():
    print("| CPU for each request | Ours | http.client | Ratio |\n|---|---:|---:|---:|")
    with tempfile.NamedTemporaryFile() as ca_file, servers(ca_path := ca_file.name) as ports:
        for label, path in [("an empty response", "/"), ("a JSON response", "/body")]:
            url = f"http://shop.test:{ports['plain']}{path}"
            compare(f"Plain and kept alive, {label}", ca_path, [url] * 3000, [url])
        for protocol in ("TLS 1.3", "TLS 1.2"):
            urls = [f"https://shop{n}.test:{ports[protocol]}/close" for n in range(101)]
            compare(f"{protocol}, the first connection to a host", ca_path, urls[1:], urls[:1])
            compare(f"{protocol}, a later connection", ca_path, urls, urls)
        urls = [f"https://shop{n}.test:{ports['TLS 1.3']}/" for n in range(1000)]
        label = f"60 a second to 1,000 known hosts that close after {IDLE_SECONDS} s"
        warm_up = [url + "close" for url in urls]
        compare(label, ca_path, random.Random(1).choices(urls, k=900), warm_up, rate=60)


if __name__ == "__main__":
    main()
