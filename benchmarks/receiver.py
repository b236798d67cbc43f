"""A receiver in a process of its own, quick enough not to be the bottleneck. It counts every event.

A path `/<milliseconds>/<app>` answers after that long. An event with `"at"` is also timed,
under the name in its `"probe"`. With HTTPS, each host has its own certificate, and closes a
connection that has been idle for five seconds, as Node and Apache do.
"""

import asyncio
import multiprocessing
import re
import resource
import ssl
import time
from collections import defaultdict

import trustme

from harness.processes import free_port, wait_until

_OK = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)
_SENT_AT = re.compile(rb'"at":([\d.]+)(?:,"probe":"([\w-]+))?')


class _Counts:
    def __init__(self):
        self.events = self.requests = 0
        self.first = self.last = 0.0
        self.latencies = defaultdict(list)
        self.cpu = time.process_time()


class _Connection(asyncio.Protocol):
    counts = _Counts()

    def connection_made(self, transport):
        self._transport, self._data, self._idle_timer = transport, b"", None
        self._is_https = transport.get_extra_info("sslcontext") is not None

    def data_received(self, data):
        self._data += data
        if self._idle_timer:
            self._idle_timer.cancel()
        head, found, body = self._data.partition(b"\r\n\r\n")
        if not found or len(body) < int(_LENGTH.search(head)[1]):
            return
        self._data, counts, now = b"", self.counts, time.time()
        path = head.split(b" ", 2)[1].decode()
        events = body.count(b'"order_id"')
        counts.events, counts.requests = counts.events + events, counts.requests + 1
        counts.first, counts.last = counts.first or now, now
        if b'"at"' in body:
            for at, probe in _SENT_AT.findall(body):
                counts.latencies[probe.decode()].append(now - float(at))
        if delay := int(path.split("/")[1]):
            asyncio.get_running_loop().call_later(delay / 1000, self._answer)
        else:
            self._answer()

    def _answer(self):
        self._transport.write(_OK)
        if self._is_https:
            self._idle_timer = asyncio.get_running_loop().call_later(5, self._transport.close)


def host(number):
    return f"127.0.{number // 250}.{number % 250 + 1}"


def _serve(pipe, port, hosts, ca_path):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))

    def answer():
        question, counts = pipe.recv(), _Connection.counts
        if question == "reset":
            _Connection.counts = _Counts()
        pipe.send(
            time.process_time() - counts.cpu if question == "cpu" else vars(counts).get(question)
        )

    async def main():
        loop = asyncio.get_running_loop()
        if ca_path:
            (authority := trustme.CA()).cert_pem.write_to_path(ca_path)
        for address in map(host, range(hosts)):
            if context := ca_path and ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER):
                authority.issue_cert(address).configure_cert(context)
            await loop.create_server(_Connection, address, port, backlog=4096, ssl=context)
        loop.add_reader(pipe.fileno(), answer)
        await asyncio.Event().wait()

    asyncio.run(main())


class CountingReceiver:
    secret = "whsec_YmVuY2htYXJrLWJlbmNobWFyay1iZW5jaG1hcms="

    def __init__(self, hosts=1, ca_path=None):
        """With `ca_path`, serve HTTPS, and write the certificate authority to that file."""
        context, self.port = multiprocessing.get_context("spawn"), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(
            target=_serve, args=(far_end, self.port, hosts, ca_path), daemon=True
        )
        self._process.start()
        far_end.close()
        self.ask("reset")

    def endpoint(self, path):
        return {"url": f"{self.url}/0{path}", "secret": self.secret}

    def ask(self, question):
        self._pipe.send(question)
        return self._pipe.recv()

    def wait_for(self, events, timeout=600):
        wait_until(lambda: time.sleep(0.02) or self.ask("events") >= events, timeout)
        if self.ask("events") != events:
            raise SystemExit(f"{self.ask('events')} events arrived, not {events}.")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.join()
