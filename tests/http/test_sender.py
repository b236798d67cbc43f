import base64
import datetime
import os
import socket
import ssl
import threading
import time
from contextlib import ExitStack

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from standardwebhooks import Webhook, WebhookVerificationError

from celery_webhook_batch import ConfigurationError, generate_secret
from celery_webhook_batch.testing import Receiver
from harness.relay import readable
from tests.support.posting import BODY, SECRET, post
from tests.support.raw_server import RawServer, read_request

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"


@pytest.mark.parametrize("tls", [False, True])
def test_the_official_library_verifies_each_secret_of_a_rotation(make_sender, authority, tls):
    secrets = [generate_secret(), SECRET]
    with Receiver(SECRET, tls=authority.context() if tls else None) as receiver:
        assert post(make_sender(ca_bundle=authority.path), receiver.url, secrets).delivered
    [request] = receiver.requests
    assert request.headers["content-type"] == "application/json"
    for secret in secrets:
        assert Webhook(secret).verify(request.body, request.headers) == {"text": "é😀"}
    with pytest.raises(WebhookVerificationError):
        Webhook(generate_secret()).verify(request.body, request.headers)


def test_a_large_body_arrives_whole_over_tls(make_sender, authority):
    body = b'"%s"' % (b"x" * 5_000_000)
    with Receiver(SECRET, tls=authority.context()) as receiver:
        assert post(make_sender(ca_bundle=authority.path), receiver.url, body=body).delivered
    assert receiver.requests[0].body == body


@pytest.mark.parametrize(("name", "trusted"), [("127.0.0.1", False), ("other.example", True)])
def test_a_bad_certificate_is_refused(make_sender, authority, name, trusted):
    with Receiver(SECRET, tls=authority.context(name)) as receiver:
        outcome = post(make_sender(ca_bundle=authority.path if trusted else None), receiver.url)
    assert "TLS certificate refused" in outcome.error
    assert not outcome.unanswered
    assert receiver.requests == []


def test_headers_credentials_and_a_custom_signer(make_sender):
    with Receiver(verify=False) as receiver:
        post(
            make_sender(),
            receiver.url.replace("://", "://us%40er:p%3Ass@") + "/é?a=b#c",
            None,
            signer=lambda webhook_id, timestamp, body: {"X-Sig": f"{webhook_id} {len(body)}"},
            headers={"x-sig": "forged", "X-Version": 2, "user-agent": "shop"},
        )
    [request] = receiver.requests
    assert request.path == "/%C3%A9?a=b"
    assert request.headers["authorization"] == "Basic " + base64.b64encode(b"us@er:p:ss").decode()
    assert request.headers["x-sig"] == f"msg_1 {len(BODY)}"
    assert (request.headers["x-version"], request.headers["user-agent"]) == ("2", "shop")
    assert "webhook-signature" not in request.headers


@pytest.mark.parametrize(
    "signer", [lambda *_: {"X": "hunter2\r\nY: z"}, lambda *_: None, lambda *_: int("hunter2")]
)
def test_a_broken_signer_sends_and_reveals_nothing(make_sender, receiver, signer):
    with pytest.raises(ConfigurationError, match="signer") as caught:
        post(make_sender(), receiver.url, None, signer=signer)
    assert "hunter2" not in str(caught.value)
    assert receiver.requests == []


@pytest.mark.parametrize("host", ["127.0.0.1", "[::ffff:127.0.0.1]", "hooks.example"])
def test_the_guard_judges_the_address_that_would_be_dialled(make_sender, receiver, host):
    url = receiver.url.replace("127.0.0.1", host)
    outcome = post(make_sender(allowed_networks=[]), url, receiver.secret)
    assert "webhook_batch_allowed_networks" in outcome.error
    assert receiver.requests == []


def test_a_refused_address_is_not_dialled_beside_an_allowed_one(make_sender, receiver):
    sender = make_sender(lambda host: ["127.0.0.1", "127.0.0.2"], allowed_networks="127.0.0.2")
    outcome = post(sender, receiver.url.replace("127.0.0.1", "hooks.example"), receiver.secret)
    assert "connection failed" in outcome.error
    assert receiver.requests == []


def test_the_next_address_is_tried_and_the_name_stays_in_host(make_sender, receiver):
    url = receiver.url.replace("127.0.0.1", "hooks.example")
    assert post(
        make_sender(lambda host: ["127.0.0.2", "127.0.0.1"]), url, receiver.secret
    ).delivered
    assert receiver.requests[0].headers["host"] == url.removeprefix("http://")


def test_a_hanging_resolver_is_cut_off(make_sender):
    release = threading.Event()
    outcome = post(make_sender(lambda host: release.wait()), "http://hooks.example", timeout=0.1)
    release.set()
    assert outcome.error == "DNS lookup failed: timed out"


@pytest.mark.parametrize(
    ("location", "where"),
    [
        ("/hunter2/?k=hunter2", "the same path with a trailing slash at {origin}"),
        ("https://www.shop.test/hunter2", "the same path at https://www.shop.test"),
        ("https://u:hunter2@login.test/hunter2new", "another path at https://login.test"),
        ("ftp://hunter2", "an invalid URL"),
    ],
)
def test_a_redirect_is_not_followed_and_says_where_it_points(
    make_sender, receiver, location, where
):
    receiver.fail(307, headers={"Location": location}, body=f"Go to {location}")
    outcome = post(make_sender(), receiver.url + "/hunter2", receiver.secret)
    assert (outcome.status, outcome.delivered, len(receiver.requests)) == (307, False, 1)
    assert outcome.summary == "HTTP 307, a redirect to " + where.format(origin=receiver.url)
    assert "hunter2" not in repr(outcome)


def drip(start, piece=b"x"):
    def handle(sock):
        sock.recv(65536)
        sock.sendall(start)
        while True:
            sock.sendall(piece)
            time.sleep(0.05)

    return handle


@pytest.mark.parametrize(
    ("scheme", "handle"),
    [
        ("http", drip(b"HTTP/1.1 200 ")),
        ("http", drip(b"HTTP/1.1 200 OK\r\nX: ")),
        ("http", drip(b"", b"HTTP/1.1 102 Processing\r\n\r\n")),
        ("https", drip(b"\x16\x03\x03\x3f\xff")),
    ],
)
def test_a_drip_is_cut_off(make_sender, scheme, handle):
    with RawServer(handle) as server:
        outcome = post(make_sender(), f"{scheme}://127.0.0.1:{server.port}", timeout=0.3)
    assert (outcome.status, outcome.error) == (None, "timed out after 0.3 s")
    assert outcome.unanswered == (scheme == "http")


def test_a_status_stands_when_only_the_body_drips(make_sender):
    with RawServer(drip(b"HTTP/1.1 200 OK\r\nContent-Length: 9999999\r\n\r\n")) as server:
        assert post(make_sender(), server.url, timeout=1).delivered


@pytest.mark.parametrize(
    ("response", "status", "text"),
    [
        (b"HTTP/1.1 103 Early\r\nLink: x\r\n\r\nHTTP/1.1 100 Go\r\n\r\n" + OK, 200, ""),
        (b"HTTP/1.1 500 X\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nno\r\n0\r\n\r\n", 500, "no"),
        (b"HTTP/1.1 500 X\r\nTransfer-Encoding: chunked\r\n\r\n-2\r\nno\r\n", 500, ""),
        (b"HTTP/1.0 202 Fine\n\nuntil close", 202, "until close"),
        (b"HTTP/1.1 20", None, ""),
        (b"HTTP/1.1 2000 OK\r\n\r\n", None, ""),
        (b"HTTP/1.1 100 Go\r\n\r\n", None, ""),
        (b"HTTP/1.1 101 X\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n" + OK, 101, ""),
        (b"HTTP/1.1 200 OK\r\nX: " + b"x" * 400_000 + b"\r\n\r\n", None, ""),
        (b"HTTP/1.1 201 X\r\nConnection: close\r\nContent-Length: 2\r\n\r\nok", 201, "ok"),
        (b"HTTP/1.1 200 X\r\nContent-Length: 2\r\n\r\nok and more", 200, "ok"),
        (b"SSH-2.0\r\n", None, ""),
        (b"", None, ""),
    ],
    ids=range(13),
)
def test_unusual_responses(make_sender, response, status, text):
    with RawServer(lambda sock: (read_request(sock), sock.sendall(response))) as server:
        outcome = post(make_sender(), server.url)
    assert (outcome.status, outcome.response) == (status, text)


def test_only_the_start_of_an_endless_body_is_read(make_sender):
    def flood(sock):
        read_request(sock)
        sock.sendall(b"HTTP/1.1 500 X\r\n\r\n")
        while True:
            sock.sendall(b"x" * 65536)

    with RawServer(flood) as server:
        outcome = post(make_sender(), server.url)
    assert (outcome.status, outcome.response) == (500, "x" * 500)


def test_an_answer_before_the_body_is_read_is_heard(make_sender):
    refusal = b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n"
    with RawServer(lambda sock: (sock.recv(1000), sock.sendall(refusal))) as server:
        assert post(make_sender(), server.url, body=b"1" * 20_000_000).status == 413


def serve(count):
    def handle(sock):
        for _ in range(count):
            read_request(sock)
            sock.sendall(OK)
        read_request(sock)  # And closes just as the next one arrives.

    return handle


def test_connections_are_reused_and_one_closed_under_a_request_costs_no_failure(make_sender):
    sender = make_sender()
    with RawServer(serve(3)) as server:
        assert all(post(sender, server.url).delivered for _ in range(6))
        assert server.connections == 2


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_opens_its_own_connection(make_sender):
    sender = make_sender()
    with RawServer(serve(9)) as server:
        post(sender, server.url)
        if (pid := os.fork()) == 0:
            os._exit(0 if post(sender, server.url).delivered else 1)
        assert os.waitpid(pid, 0)[1] == 0
        assert post(sender, server.url).delivered
        assert server.connections == 2


def test_secrets_that_an_endpoint_echoes_are_hidden(make_sender):
    def echo(sock):
        request = read_request(sock) + SECRET.encode()
        sock.sendall(b"HTTP/1.0 400 Bad\r\n\r\n" + request)

    with RawServer(echo) as server:
        url = (
            f"http://bob:hunter2@127.0.0.1:{server.port}/in/hunter2?key=hunter2query&code=hunter2=="
        )
        response = post(make_sender(), url, headers={"X-Key": "Bearer hunter2header"}).response
    assert "X-Key: ***" in response
    for secret in ("hunter2", base64.b64encode(b"bob:hunter2").decode(), SECRET[6:20]):
        assert secret not in response


@pytest.mark.parametrize("tls", [False, True])
def test_a_proxy_carries_the_request_and_does_the_guarding(make_sender, authority, tls):
    heads = []

    def proxy(client):
        heads.append(read_request(client))
        with socket.create_connection(("127.0.0.1", int(receiver.url.split(":")[2]))) as server:
            if tls:
                client.sendall(b"HTTP/1.1 200 Connected\r\n\r\n")
            else:
                server.sendall(heads[0])
            while data := (ready := readable(client, server)[0]).recv(65536):
                (server if ready is client else client).sendall(data)

    context = authority.context("hooks.example") if tls else None
    with Receiver(SECRET, tls=context) as receiver, RawServer(proxy) as server:
        settings = {"proxy": f"http://u:p@127.0.0.1:{server.port}", "ca_bundle": authority.path}
        url = f"{'https' if tls else 'http'}://hooks.example/in"
        assert post(make_sender(allowed_networks=[], **settings), url).delivered
    assert heads[0].startswith(b"CONNECT hooks.example:443" if tls else b"POST " + url.encode())
    assert b"Proxy-Authorization: Basic dTpw" in heads[0]


def test_silent_addresses_do_not_use_up_the_attempt(make_sender, receiver):
    port, silent = int(receiver.url.split(":")[2]), [f"127.0.0.{n}" for n in range(2, 14)]
    with ExitStack() as stack:
        for ip in silent:  # A listener whose queue is full drops new connections unanswered.
            stack.enter_context(socket.create_server((ip, port), backlog=0))
            stack.enter_context(socket.create_connection((ip, port)))
        url = f"http://hooks.example:{port}"
        assert post(make_sender(lambda host: silent), url, timeout=0.5).error.startswith(
            "timed out"
        )
        assert post(
            make_sender(lambda host: [*silent, "127.0.0.1"]), url, receiver.secret
        ).delivered


def test_an_authority_without_the_extensions_that_strict_checking_wants(make_sender, tmp_path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now()

    def issue(subject, extension):
        issuer, name = (x509.Name.from_rfc4514_string(f"CN={n}") for n in ("authority", subject))
        dates = (now - datetime.timedelta(days=2), now + datetime.timedelta(days=2))
        builder = x509.CertificateBuilder(issuer, name, key.public_key(), len(subject), *dates)
        signed = builder.add_extension(extension, False).sign(key, hashes.SHA256())
        return signed.public_bytes(serialization.Encoding.PEM)

    (tmp_path / "ca").write_bytes(issue("authority", x509.BasicConstraints(True, None)))
    (tmp_path / "server").write_bytes(
        issue("server", x509.SubjectAlternativeName([x509.DNSName("hooks.example")]))
        + key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server")
    with Receiver(SECRET, tls=context) as receiver:
        url = receiver.url.replace("127.0.0.1", "hooks.example")
        assert post(make_sender(ca_bundle=tmp_path / "ca"), url).delivered


@pytest.mark.parametrize("media_type", ["application/json", "application/cloudevents+json"])
def test_an_endpoint_chooses_its_content_type(make_sender, receiver, media_type):
    post(make_sender(), receiver.url, receiver.secret, headers={"content-type": media_type})
    assert receiver.requests[0].headers["content-type"] == media_type


@pytest.mark.parametrize(
    "secret",
    [SECRET[6:], SECRET.rstrip("="), b"raw key " * 4, "url-safe_" * 5 + "x", f" {SECRET}\n"],
)
def test_secrets_are_read_as_the_reference_library_reads_them(make_sender, secret):
    with Receiver(verify=False) as receiver:
        post(make_sender(), receiver.url, [None, secret, "", b""])
    [request] = receiver.requests
    assert len(request.headers["webhook-signature"].split()) == 1
    Webhook(secret.strip() if isinstance(secret, str) else secret).verify(
        request.body, request.headers
    )
