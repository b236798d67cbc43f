"""OAuth2, client certificates and ed25519."""

import base64
import ssl
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from urllib.parse import parse_qs

import pytest
from nacl.signing import SigningKey, VerifyKey
from standardwebhooks import Webhook, WebhookAsymmetric, WebhookVerificationError

from celery_webhook_batch import (
    ConfigurationError,
    Endpoint,
    endpoint_id,
    generate_secret,
    public_key,
)
from celery_webhook_batch.config.certificates import client_certificate
from celery_webhook_batch.config.loading import load_settings
from celery_webhook_batch.testing import Receiver
from harness.processes import wait_until
from tests.support.docs import run_example
from tests.support.posting import SECRET, post
from tests.support.raw_server import RawServer, read_request
from tests.support.token_server import TokenServer


@pytest.mark.parametrize(
    ("way", "refusal"), [("basic", 401), ("raw", 401), ("body", 400), ("body", 403), ("body", 200)]
)
def test_concurrent_requests_share_a_token_and_its_renewal(make_sender, way, refusal):
    def burst():
        with ThreadPoolExecutor(16) as pool:
            sent = pool.map(lambda _: post(sender, api.url, oauth2=server.client), range(16))
            return {outcome.status for outcome in sent}

    sender = make_sender()
    with (
        TokenServer("3600s", way, refusal) as server,
        Receiver(SECRET, respond=server.guard) as api,
    ):
        assert (burst(), burst(), len(server.tokens)) == ({200}, {200}, 1)
        server.tokens.append("revokes the first")
        asked = len(server.requests)
        assert (burst(), len(server.tokens), len(server.requests)) == ({200}, 3, asked + 1)


def test_further_parameters_go_with_the_token_request(make_sender):
    with TokenServer() as server, Receiver(SECRET) as api:
        more = {"Audience": " https://api ", "params": {"resource": ["a", "b"], "tenant": 7}}
        assert post(make_sender(), api.url, oauth2=server.client | more).delivered
    form = parse_qs(server.requests[0].body.decode())
    assert [form[key] for key in ("audience", "resource", "tenant")] == [
        *(["https://api"], ["a", "b"], ["7"])
    ]


@pytest.mark.parametrize("status", [401, 403])
def test_a_refused_token_is_replaced_but_not_at_every_attempt(make_sender, status):
    sender = make_sender()
    with TokenServer() as server, Receiver(SECRET) as api:
        api.fail(status, times=1)
        assert post(sender, api.url, oauth2=server.client).delivered
        assert len(server.tokens) == 2
        api.respond = lambda request: status if request.path == "/never" else 200
        for _ in range(10):
            assert post(sender, api.url + "/never", oauth2=server.client).status == status
            assert post(sender, api.url, oauth2=server.client).delivered
        assert len(server.tokens) == 3


def test_the_token_servers_code_and_retry_after_count(make_sender):
    sender = make_sender()
    with TokenServer() as server, Receiver(SECRET) as api:
        server.fail(429, body='{"error": "too_many_requests"}', headers={"Retry-After": "120"})
        outcomes = [post(sender, api.url, oauth2=server.client) for _ in range(3)]
    assert len(server.requests) == 1
    for outcome in outcomes:
        assert outcome.error == "the OAuth2 token request failed: HTTP 429, too_many_requests"
        assert 100 < float(outcome.retry_after) <= 120


def test_a_token_is_renewed_near_its_end(make_sender):
    sender = make_sender()
    with TokenServer(lifetime=0.3) as server, Receiver(SECRET) as api:
        wait_until(lambda: post(sender, api.url, oauth2=server.client) and len(server.tokens) == 2)
        assert len(api.requests) > 2


def test_a_second_401_is_a_failure_that_shows_no_token(make_sender):
    with TokenServer() as server, Receiver(SECRET) as api:
        api.fail(401, body="bad: token-number-1")
        outcome = post(make_sender(), api.url, oauth2=server.client)
        assert (outcome.status, outcome.response, len(api.requests)) == (401, "bad: ***", 2)


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        ("secret", "HTTP 401, invalid_client"),
        ("guard", "refused to connect to 127.0.0.1"),
        ("slow", "timed out after 0.3 s"),
        ("html", "the response has no access_token"),
    ],
)
def test_a_failure_at_the_token_url_is_a_failed_attempt_that_names_it(make_sender, fault, error):
    with TokenServer() as server, Receiver(SECRET) as api:
        sender = make_sender(**{"allowed_networks": []} if fault == "guard" else {})
        if fault == "secret":
            server.client["client_secret"] = "hunter2"
        else:
            server.fail(200, body="<html>", delay=5 * (fault == "slow"))
        outcome = post(sender, api.url, oauth2=server.client, timeout=0.3 if fault == "slow" else 9)
    assert outcome.error.startswith(f"the OAuth2 token request failed: {error}")
    assert (api.requests, outcome.our_fault, "hunter2" in repr(outcome)) == ([], False, False)


def test_the_token_request_goes_through_the_proxy(make_sender):
    heads, client = [], {"token_url": "http://id.example/t", "client_id": 1, "client_secret": "s"}
    with RawServer(lambda sock: heads.append(read_request(sock))) as proxy:
        post(make_sender(proxy=proxy.url), "http://hooks.example/", oauth2=client)
    assert heads[0].startswith(b"POST http://id.example/t ")


def test_a_certificates_connection_serves_no_other_endpoint(make_sender, authority, tmp_path):
    def serve(sock):
        with context.wrap_socket(sock, server_side=True) as tls:
            while path := read_request(tls).split()[1].decode():
                seen.append(
                    (path, (tls.getpeercert() or {}).get("subjectAltName", [[0, None]])[0][1])
                )
                tls.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")

    context, seen, sender = authority.context(), [], make_sender(ca_bundle=authority.path)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_OPTIONAL
    a, b = authority.issue_cert("a.example"), authority.issue_cert("b.example")
    a.private_key_and_cert_chain_pem.write_to_path(tmp_path / "a.pem")
    pair = (b.cert_chain_pems[0].bytes().decode(), b.private_key_pem.bytes())
    with RawServer(serve) as server:
        for path, cert in [("/a", tmp_path / "a.pem"), ("/b", pair), ("/none", None)] * 2:
            assert post(
                sender, f"https://127.0.0.1:{server.port}{path}", client_cert=cert
            ).delivered
    assert seen == [("/a", "a.example"), ("/b", "b.example"), ("/none", None)] * 2
    assert server.connections == 3
    with pytest.raises(ConfigurationError, match="its own private key"):
        Endpoint("https://a.example", SECRET, client_cert=(pair[0], a.private_key_pem.bytes()))


@pytest.mark.parametrize("size", [10, 4_000_000])
def test_a_server_may_ask_for_the_certificate_after_the_request(make_sender, authority, size):
    def serve(sock):
        with context.wrap_socket(sock, server_side=True) as tls:
            read_request(tls)
            tls.verify_client_post_handshake()
            tls.do_handshake()
            tls.settimeout(0.05)
            while not tls.getpeercert():
                with suppress(TimeoutError):
                    tls.recv(1)
            tls.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")

    context, sender = authority.context(), make_sender(ca_bundle=authority.path)
    authority.configure_trust(context)
    context.verify_mode, context.post_handshake_auth = ssl.CERT_REQUIRED, True
    issued = authority.create_child_ca().issue_cert("a.example")
    leaf, intermediate = (pem.bytes() for pem in issued.cert_chain_pems)
    backwards = intermediate + issued.private_key_pem.bytes() + leaf
    with RawServer(serve) as server:
        url = f"https://127.0.0.1:{server.port}"
        assert post(sender, url, client_cert=backwards, body=b"x" * size).delivered


@pytest.mark.parametrize(
    ("options", "flaw"),
    [
        ({}, "None"),
        ({"not_after": datetime(2020, 1, 1)}, "certificate has expired"),
        ({"not_before": datetime(2999, 1, 1)}, "certificate is not yet valid"),
    ],
)
def test_a_certificate_that_cannot_work_is_found_out(authority, options, flaw):
    issued = authority.create_child_ca().issue_cert("a.example", **options)
    assert flaw in str(client_certificate(issued.private_key_and_cert_chain_pem.bytes()).flaw())


@pytest.mark.parametrize("app_id", ["acme", "acme.example"])
def test_the_reference_library_verifies_ed25519_for_this_endpoint_alone(make_sender, app_id):
    private = generate_secret(ed25519=True)
    with Receiver(public_key(private)) as receiver:
        assert post(make_sender(), receiver.url, private, app_id=app_id).delivered
    [request], keys = receiver.requests, [public_key(private)]
    assert WebhookAsymmetric(endpoint_id(app_id), keys).verify(request.body, request.headers)
    with pytest.raises(WebhookVerificationError):
        WebhookAsymmetric(endpoint_id("acme.other"), keys).verify(request.body, request.headers)
    assert endpoint_id("acme") == "acme"


@pytest.mark.parametrize("with_public_half", [False, True])
def test_libsodium_verifies_ed25519_beside_a_shared_secret(make_sender, with_public_half):
    signing_key = SigningKey.generate()
    raw = bytes(signing_key) + bytes(signing_key.verify_key) * with_public_half
    private = "whsk_" + base64.b64encode(raw).decode()
    public = public_key(private)
    with Receiver(public) as receiver:
        assert post(make_sender(), receiver.url, [private, SECRET]).delivered
        assert post(make_sender(), receiver.url, generate_secret(ed25519=True)).status == 401
    request = receiver.requests[0]
    version, signature = request.headers["webhook-signature"].split()[0].split(",")
    content = f"msg_1.{request.headers['webhook-timestamp']}.".encode() + request.body
    VerifyKey(base64.b64decode(public[5:])).verify(content, base64.b64decode(signature))
    assert (version, public[:5]) == ("v1a", "whpk_")
    assert Webhook(SECRET).verify(request.body, request.headers)
    with pytest.raises(ConfigurationError, match="public key"):
        Endpoint(receiver.url, public)


def test_the_command_prints_both_halves(site):
    private, public = site.command("webhooks", "secret", "--ed25519").stdout.split()
    assert public_key(private) == public
    lines = site.command("webhooks", "secret", "--ed25519", "--for", "a.b").stdout.split()
    assert lines[2] == endpoint_id("a.b")


@pytest.mark.parametrize(
    "echo",
    [
        r"\/neo\/tok123",
        r"\\\/neo\\\/tok123",
        r"\u002fneo\u002Ftok123",
        "%2Fneo%2ftok123",
        "&#x2F;neo&#47;tok123",
        "tok123",
    ],
)
def test_a_path_is_hidden_however_the_answer_escapes_it(make_sender, receiver, echo):
    receiver.fail(404, body=f'{{"error": "no route for {echo}"}}')
    outcome = post(make_sender(), receiver.url + "/neo/tok123", receiver.secret)
    assert outcome.response == '{"error": "no route for ***"}'


def test_a_missing_extra_is_named(monkeypatch):
    for name in ("fernet", "hazmat.primitives.asymmetric.ed25519"):
        monkeypatch.setitem(sys.modules, f"cryptography.{name}", None)
    with pytest.raises(ConfigurationError, match=r"\[crypto\]"):
        Endpoint("https://a.example", generate_secret(ed25519=True))
    with pytest.raises(ConfigurationError, match=r"\[crypto\]"):
        load_settings({"encryption_keys": ["x"]})


def test_the_docs_example(authority, tmp_path, monkeypatch):
    authority.issue_cert("a").private_key_and_cert_chain_pem.write_to_path(tmp_path / "client.pem")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BANK_SIGNING_KEY", generate_secret(ed25519=True))
    monkeypatch.setenv("BANK_CLIENT_SECRET", "hunter2")
    bank = run_example("credentials.py")["bank"]
    assert "hunter2" not in repr([bank, bank.oauth2])
    assert "PRIVATE" not in repr(bank.client_cert)
