"""What the sender reuses between requests: addresses, TLS sessions and idle connections."""

import os
import queue
import socket
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil
import pytest
import trustme

from celery_webhook_batch.http import dialer, keepalive, lookups, tls
from harness.processes import ROOT, wait_until
from harness.relay import readable
from tests.support.posting import post
from tests.support.raw_server import RawServer, read_request

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
OK_AND_CLOSE = b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"


def answer_once(sock):
    read_request(sock)
    sock.sendall(OK_AND_CLOSE)


def answer_always(sock):
    while read_request(sock):
        sock.sendall(OK)


class Resolver:
    """Answers every name with `addresses`, and lists the names that were looked up."""

    def __init__(self, *addresses):
        self.addresses, self.names = list(addresses or ["127.0.0.1"]), []

    def __call__(self, name):
        self.names.append(name)
        return self.addresses


class TlsServer(RawServer):
    """Runs `answer` on each connection, and lists whether each handshake was resumed."""

    def __init__(self, context, answer=answer_once):
        self.context, self.answer, self.resumed = context, answer, []
        self.breaks_next_handshake = False
        super().__init__(self._serve)

    def _serve(self, sock):
        if self.breaks_next_handshake:
            self.breaks_next_handshake = False
            sock.recv(65536)
            sock.sendall(b"\x15\x03\x03\x00\x02\x02\x50")  # The alert "internal error".
            return
        with self.context.wrap_socket(sock, server_side=True) as secured:
            self.resumed.append(secured.session_reused)
            self.answer(secured)

    def url_for(self, name="a.shop.test"):
        return f"https://{name}:{self.port}"


@pytest.fixture(params=["TLSv1_2", "TLSv1_3"])
def context(request, authority):
    context = authority.context("*.shop.test")
    context.maximum_version = ssl.TLSVersion[request.param]
    return context


@pytest.fixture
def sender(make_sender, authority):
    return make_sender(ca_bundle=authority.path)


@pytest.fixture
def quick_checks(monkeypatch):
    monkeypatch.setattr(keepalive, "_CHECK_INTERVAL", 0.02)


def open_sockets(server):
    """Return the states of this process's connections to the server."""
    connections = psutil.Process().net_connections("tcp")
    return [found.status for found in connections if found.raddr[1:] == (server.port,)]


def test_a_host_is_looked_up_once_for_many_connections(make_sender):
    sender = make_sender(resolver := Resolver())
    with RawServer(answer_once) as server:
        for name in ["a.test", "b.test"] * 3:
            assert post(sender, f"http://{name}:{server.port}").delivered
    assert (resolver.names, server.connections) == (["a.test", "b.test"], 6)


def test_a_busy_hosts_addresses_still_expire(make_sender, monkeypatch):
    monkeypatch.setattr(dialer, "ADDRESS_SECONDS", 0.2)
    sender = make_sender(resolver := Resolver())
    with RawServer(answer_once) as server:
        wait_until(lambda: post(sender, f"http://a.test:{server.port}") and resolver.names[1:])


def test_the_oldest_hosts_addresses_are_dropped(make_sender, monkeypatch):
    monkeypatch.setattr(dialer, "MOST_HOSTS", 2)
    sender = make_sender(resolver := Resolver())
    with RawServer(answer_once) as server:
        for name in "abccba":
            assert post(sender, f"http://{name}:{server.port}").delivered
    assert resolver.names == list("abca")


def test_lookups_share_a_thread_unless_one_hangs_and_idle_threads_end(make_sender, monkeypatch):
    def resolve(name):
        threads.append(threading.current_thread())
        if name == "hangs":
            release.wait()
        return ["127.0.0.1"]

    monkeypatch.setattr(lookups, "_IDLE_SECONDS", 2)
    threads, release, sender = [], threading.Event(), make_sender(resolve)
    with RawServer(answer_once) as server:
        assert post(sender, f"http://a:{server.port}").delivered
        assert post(sender, "http://hangs", timeout=0.3).error == "DNS lookup failed: timed out"
        assert post(sender, f"http://b:{server.port}").delivered
        release.set()
        assert threads[0] is threads[1] is not threads[2]
        wait_until(lambda: not any(thread.is_alive() for thread in threads))
        assert post(sender, f"http://c:{server.port}").delivered


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_looks_up_names_on_its_own_thread(sender):
    with RawServer(answer_once) as server:
        assert post(sender, f"http://a:{server.port}").delivered
        if (pid := os.fork()) == 0:
            os._exit(0 if post(sender, f"http://b:{server.port}", timeout=5).delivered else 1)
        assert os.waitpid(pid, 0)[1] == 0


def test_a_failed_or_refused_lookup_is_not_cached(make_sender):
    answers = [socket.gaierror(socket.EAI_NONAME, "unknown"), ["127.0.0.2"], ["127.0.0.1"]]

    def resolve(name):
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    sender = make_sender(resolve, allowed_networks="127.0.0.1")
    with RawServer(answer_once) as server:
        failed, refused, sent = (post(sender, f"http://a.test:{server.port}") for _ in range(3))
    assert failed.error == "DNS lookup failed: unknown"
    assert "not a public address" in refused.error
    assert sent.delivered


def test_cached_addresses_pass_the_guard_at_every_use(make_sender):
    resolver = Resolver("127.0.0.2", "127.0.0.1")
    sender = make_sender(resolver, allowed_networks="127.0.0.1")
    with RawServer(answer_once) as server, socket.create_server(("127.0.0.2", server.port)) as trap:
        for _ in range(3):
            assert post(sender, f"http://a.test:{server.port}", timeout=2).delivered
        assert not readable(trap, timeout=0)
    assert resolver.names == ["a.test"]


@pytest.mark.parametrize("old_address", ["refuses", "is silent", "has another certificate"])
def test_a_host_that_moved_is_found_within_the_same_attempt(make_sender, authority, old_address):
    def serve_at_old_address(name):
        with authority.context(name).wrap_socket(old.accept()[0], server_side=True) as secured:
            answer_once(secured)

    def serve_another_name():
        with pytest.raises(OSError):  # noqa: PT011
            serve_at_old_address("other.test")

    resolver = Resolver("127.0.0.2")
    sender = make_sender(resolver, ca_bundle=authority.path)
    with TlsServer(authority.context("a.shop.test")) as new, ExitStack() as stack:
        old = stack.enter_context(socket.create_server(("127.0.0.2", new.port), backlog=0))
        threading.Thread(target=serve_at_old_address, args=["a.shop.test"], daemon=True).start()
        assert post(sender, new.url_for()).delivered
        resolver.addresses = ["127.0.0.1"]
        if old_address == "refuses":
            old.close()
        elif old_address == "is silent":  # A listener whose queue is full drops new connections.
            stack.enter_context(socket.create_connection(("127.0.0.2", new.port)))
        else:
            threading.Thread(target=serve_another_name, daemon=True).start()
        outcomes = [post(sender, new.url_for(), timeout=3) for _ in range(2)]
    assert [(outcome.status, outcome.unanswered) for outcome in outcomes] == [(200, False)] * 2
    assert (len(resolver.names), new.connections) == (2, 2)


def test_a_session_is_resumed_again_and_again(sender, context):
    with TlsServer(context) as server:
        assert all(post(sender, server.url_for()).delivered for _ in range(4))
    assert server.resumed == [False, True, True, True]


def test_a_session_survives_a_response_that_ends_with_an_abrupt_close(sender, context):
    with TlsServer(
        context, lambda sock: (read_request(sock), sock.sendall(OK[:17] + b"\r\n"))
    ) as server:
        assert all(post(sender, server.url_for()).delivered for _ in range(3))
    assert server.resumed == [False, True, True]


def test_a_session_is_offered_to_no_other_host_port_or_authority(sender, context):
    other_ca = trustme.CA().cert_pem.bytes().decode()
    # The servers share their ticket key, so they would resume any session that they were offered.
    with TlsServer(context) as server, TlsServer(context) as other_port:
        for _ in range(2):
            assert post(sender, server.url_for("a.shop.test")).delivered
            assert post(sender, server.url_for("b.shop.test")).delivered
            assert post(sender, server.url_for("a.shop.test"), ca_cert=other_ca).delivered
            assert post(sender, other_port.url_for("a.shop.test")).delivered
    assert (server.resumed, other_port.resumed) == ([False] * 3 + [True] * 3, [False, True])


def test_one_endpoints_authority_vouches_for_no_other_endpoint(make_sender, authority, context):
    sender = make_sender()
    with TlsServer(context) as server:
        assert post(sender, server.url_for(), ca_cert=authority.path).delivered
        assert "TLS certificate refused" in post(sender, server.url_for()).error


def test_a_client_certificate_is_presented_on_every_connection(sender, authority, context):
    pem = authority.issue_cert("client.test").private_key_and_cert_chain_pem.bytes()
    with TlsServer(context) as server:
        for certificate in (pem, None, pem, pem, None):
            assert post(sender, server.url_for(), client_cert=certificate).delivered
    assert server.resumed == [False, False, False, False, True]


@pytest.mark.parametrize("proxy_has_tls", [False, True])
def test_each_host_behind_a_proxy_has_its_own_session(
    make_sender, authority, context, proxy_has_tls
):
    def tunnel(client):
        read_request(client)
        with socket.create_connection(("127.0.0.1", server.port)) as target:
            client.sendall(b"HTTP/1.1 200 Connected\r\n\r\n")
            while data := (ready := readable(client, target)[0]).recv(65536):
                (target if ready is client else client).sendall(data)

    proxy = TlsServer(context, tunnel) if proxy_has_tls else RawServer(tunnel)
    with TlsServer(context) as server, proxy:
        proxy_url = f"{'https' if proxy_has_tls else 'http'}://proxy.shop.test:{proxy.port}"
        sender = make_sender(resolver := Resolver(), proxy=proxy_url, ca_bundle=authority.path)
        targets = ["a.shop.test", "b.shop.test", "a.shop.test:444", f"proxy.shop.test:{proxy.port}"]
        for target in targets * 2:
            assert post(sender, f"https://{target}").delivered
        server.breaks_next_handshake = True
        assert post(sender, "https://a.shop.test").delivered
    assert server.resumed == [False] * 4 + [True] * 4 + [False]
    assert resolver.names == ["proxy.shop.test"] * 2
    if proxy_has_tls:
        assert proxy.resumed == [False] + [True] * 8 + [False]


def test_a_server_that_breaks_on_a_session_costs_no_attempt(sender, context, monkeypatch):
    monkeypatch.setattr(dialer, "ADDRESS_SECONDS", 0)
    with TlsServer(context) as server:
        assert post(sender, server.url_for()).delivered
        server.breaks_next_handshake = True
        outcome = post(sender, server.url_for())
    assert (outcome.status, outcome.unanswered) == (200, False)
    assert (server.resumed, server.connections) == ([False, False], 3)


def test_a_server_that_lost_its_ticket_key_is_verified_afresh(sender, authority, context):
    with TlsServer(context) as server:
        assert post(sender, server.url_for()).delivered
        server.context = authority.context("*.shop.test")
        assert all(post(sender, server.url_for()).delivered for _ in range(3))
        assert (server.resumed, server.connections) == ([False, False, False, True], 4)
        server.context = authority.context("other.test")
        assert "TLS certificate refused" in post(sender, server.url_for()).error


def test_a_request_with_no_answer_drops_the_address_and_session(make_sender, authority, context):
    sender = make_sender(resolver := Resolver(), ca_bundle=authority.path)
    with TlsServer(context) as server:
        for server.answer in (answer_once, read_request, answer_once):
            assert post(sender, server.url_for()).delivered == (server.answer is answer_once)
    assert (server.resumed, len(resolver.names)) == ([False, True, False], 2)


def test_resuming_does_not_extend_a_sessions_life(sender, context, monkeypatch):
    monkeypatch.setattr(tls, "SESSION_SECONDS", 0.3)
    with TlsServer(context) as server:
        wait_until(lambda: post(sender, server.url_for()) and server.resumed.count(False) == 2)


def test_the_oldest_session_is_dropped(make_sender, authority, context, monkeypatch):
    monkeypatch.setattr(tls, "MOST_SESSIONS", 2)
    sender = make_sender(ca_bundle=authority.path)
    with TlsServer(context) as server:
        for name in "abccba":
            assert post(sender, server.url_for(f"{name}.shop.test")).delivered
    assert server.resumed == [False, False, False, True, True, False]


def test_a_huge_session_is_not_kept(sender, authority):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(*(f"{n}.shop.test" for n in range(2000))).configure_cert(context)
    with TlsServer(context) as server:
        assert all(post(sender, server.url_for("0.shop.test")).delivered for _ in range(2))
    assert server.resumed == [False, False]


def test_a_connection_that_the_server_closed_is_not_written_to(sender, context):
    with TlsServer(context, lambda sock: (read_request(sock), sock.sendall(OK))) as server:
        assert post(sender, server.url_for()).delivered
        wait_until(lambda: psutil.CONN_ESTABLISHED not in open_sockets(server))
        outcome = post(sender, server.url_for())
    assert (outcome.status, outcome.unanswered, server.resumed) == (200, False, [False, True])


@pytest.mark.usefixtures("quick_checks")
def test_closed_connections_go_with_no_further_request_and_then_the_thread_ends(sender, context):
    def answer_and_wait(sock):
        read_request(sock)
        sock.sendall(OK)
        may_close.get()

    may_close, earlier_threads = queue.Queue(), set(threading.enumerate())
    with TlsServer(context, answer_and_wait) as server:
        for _ in range(2):
            assert all(post(sender, server.url_for(f"{n}.shop.test")).delivered for n in range(3))
            [watcher] = [
                thread
                for thread in set(threading.enumerate()) - earlier_threads
                if thread.name == "webhook-batch-idle"
            ]
            for left in (2, 1, 0):
                may_close.put(True)
                expected = [psutil.CONN_ESTABLISHED] * left
                wait_until(lambda expected=expected: open_sockets(server) == expected, 10)
            watcher.join(10)
            assert not watcher.is_alive()


@pytest.mark.usefixtures("quick_checks")
def test_a_connection_is_closed_before_the_timeout_that_the_server_announces(sender):
    def answer(sock):
        while read_request(sock):
            sock.sendall(OK.replace(b"OK\r\n", b"OK\r\nKeep-Alive: timeout=1, max=100\r\n"))

    with RawServer(answer) as server:
        assert post(sender, server.url).delivered
        wait_until(lambda: not open_sockets(server), 10)


@pytest.mark.parametrize(
    ("header", "seconds"),
    [("", 30), ("timeout=5", 4.5), ("max=9, Timeout=600", 30), ("timeout=x", 30), ("max=5", 30)],
)
def test_how_long_a_connection_may_stay_idle(header, seconds):
    assert keepalive.idle_seconds(header) == seconds


@pytest.mark.parametrize(
    ("open_files", "max_in_flight", "size"),
    [(1024, 2048, 256), (1024, 10, 256), (4096, 2048, 768), (8192, 20_000, 256), (10**6, 1, 768)],
)
def test_the_pool_is_larger_only_with_file_descriptors_to_spare(
    monkeypatch, open_files, max_in_flight, size
):
    monkeypatch.setattr("os.sysconf", {"SC_OPEN_MAX": open_files}.get)
    assert keepalive.pool_size(max_in_flight) == size


def test_a_full_pool_closes_its_oldest_connections(make_sender, monkeypatch):
    monkeypatch.setattr("celery_webhook_batch.http.sender.pool_size", lambda _: 10)
    sender = make_sender()
    with RawServer(answer_always) as server:
        for number in [*range(14), *range(4, 14)]:
            assert post(sender, f"http://host{number}.test:{server.port}").delivered
        assert (server.connections, len(open_sockets(server))) == (14, 10)
        sender.close()
        assert open_sockets(server) == []


def test_threads_never_share_a_connection_while_the_pool_is_checked(sender, monkeypatch):
    def echo(sock):
        for _ in range(5):
            body = read_request(sock).partition(b"\r\n\r\n")[2]
            sock.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))

    def send(number):
        return post(
            sender, f"http://h{number % 3}.test:{server.port}", body=b"%d" % number
        ).response

    monkeypatch.setattr(keepalive, "_CHECK_INTERVAL", 0.001)
    with RawServer(echo) as server, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(send, range(600))) == list(map(str, range(600)))


def test_closed_connections_go_under_gevent_too():
    script = """
from gevent import monkey; monkey.patch_all()
from celery_webhook_batch.config.loading import load_settings
from celery_webhook_batch.http import Sender
from tests.http.test_reuse import *
sender = Sender(load_settings({"allowed_networks": "127.0.0.1"}), Resolver())
with RawServer(lambda sock: (read_request(sock), sock.sendall(OK))) as server:
    assert all(post(sender, f"http://host{n}.test:{server.port}").delivered for n in range(5))
    wait_until(lambda: not open_sockets(server), 10)
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True, timeout=60)
