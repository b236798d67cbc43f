"""Answers that are malformed, early, compressed or unasked for."""

import gzip
import threading

import pytest

from harness.processes import wait_until
from tests.support.posting import post
from tests.support.raw_server import RawServer, read_request

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"


def answer_with(make_sender, response):
    with RawServer(lambda sock: (read_request(sock), sock.sendall(response))) as server:
        return post(make_sender(), server.url)


@pytest.mark.parametrize(
    "head",
    [
        *(b"HTTP/1.1 200", b"HTTP/1.1  200 OK", b"HTTP/1.1 200\tOK", b"HTTP/1.1 200OK"),
        *(b"http/1.1 200 OK", b"HTTP/2 200", b"HTTP/1.1 200 \xe9"),
        b"HTTP/1.1 199 X\r\n\r\nHTTP/1.1 200 OK",
        *(
            b"HTTP/1.1 200 OK\r\n" + header
            for header in (
                *(b"Content-Length: 2", b"X : y", b"X y: z", b"X: a\r\n b", b"X: \x01\xff"),
                b"Connection: Upgrade\r\nUpgrade: h2",
                b"\r\n".join([b"Set-Cookie: " + b"x" * 1000] * 200),
            )
        ),
    ],
    ids=range(15),
)
def test_a_success_that_curl_accepts_is_a_success(make_sender, head):
    for rest in (b"\r\nContent-Length: 2\r\n\r\nok", b"\nContent-Length: 2\n\nok", b"\r\nA: b\r\n"):
        assert answer_with(make_sender, head + rest).delivered


@pytest.mark.parametrize(
    ("header", "body", "text"),
    [
        ("Content-Encoding: gzip", gzip.compress("größe".encode()), "größe"),
        ("Content-Encoding: gzip", gzip.compress(b"x" * 10**7), "x" * 500),
        ("Content-Type: text/html; charset=ISO-8859-1", "größe".encode("latin-1"), "größe"),
        ('Content-Type: text/plain; charset="Shift_JIS"', "失敗".encode("shift_jis"), "失敗"),
        ("Content-Encoding: br", b"\x8b\x01", "(a body in an encoding that cannot be shown)"),
    ],
    ids=range(5),
)
def test_an_errors_excerpt_is_readable(make_sender, header, body, text):
    head = f"HTTP/1.1 500 X\r\n{header}\r\nContent-Length: {len(body)}\r\n\r\n"
    assert answer_with(make_sender, head.encode() + body).response == text


@pytest.mark.parametrize("tls", [False, True])
@pytest.mark.parametrize("first", [b"HTTP/1.1 104 Upload\r\n\r\n", OK])
def test_no_request_takes_the_answer_to_an_earlier_one(make_sender, authority, tls, first):
    answers, sent = [[first, OK], [b"HTTP/1.1 500 X\r\n\r\n"]], threading.Event()

    def handle(sock):
        sock = authority.context().wrap_socket(sock, server_side=True) if tls else sock
        with sock:
            while answers and read_request(sock):
                for answer in answers.pop(0):
                    sock.sendall(answer)
                sent.set()

    sender = make_sender(ca_bundle=authority.path)
    with RawServer(handle) as server:
        url = f"{'https' if tls else 'http'}://127.0.0.1:{server.port}"
        assert post(sender, url).status == 200
        sent.wait()
        assert post(sender, url).status == 500


@pytest.mark.parametrize("tls", [False, True])
@pytest.mark.parametrize("status", [413, 200])
def test_an_answer_while_we_write_is_heard_and_only_a_refusal_ends_the_write(
    make_sender, authority, tls, status
):
    body, finished, received = b"1" * 30_000_000, threading.Event(), []

    def handle(sock):
        sock = authority.context().wrap_socket(sock, server_side=True) if tls else sock
        with sock:
            size = len(sock.recv(1000))
            sock.sendall(b"HTTP/1.1 %d X\r\nContent-Length: 0\r\n\r\n" % status)
            while status == 200 and size < len(body) and (data := sock.recv(2**20)):
                size += len(data)
            received.append(size)
            finished.wait()  # It neither reads on nor closes.

    with RawServer(handle) as server:
        url = f"{'https' if tls else 'http'}://127.0.0.1:{server.port}"
        outcome = post(make_sender(ca_bundle=authority.path), url, body=body)
        finished.set()
        assert outcome.status == status
        assert (wait_until(lambda: received)[0] >= len(body)) == (status == 200)
