"""The Celery project under test: this package, and what users would write instead."""

import base64
import hmac
import http.client
import json
import os
import ssl
import threading
import time
import uuid
from functools import cache
from urllib.parse import urlsplit

from celery import Celery

app = Celery("bench", set_as_current=False)
app.conf.update(json.loads(os.environ.get("PROJECT_SETTINGS", "{}")))


_local = threading.local()


def _connection():
    if getattr(_local, "port", None) != app.conf.receiver_port:
        _local.port = app.conf.receiver_port
        _local.connection = http.client.HTTPConnection("127.0.0.1", _local.port, timeout=15)
    return _local.connection


@cache
def tls_context():
    return ssl.create_default_context(cafile=app.conf.get("webhook_batch_ca_bundle"))


def signed_headers(body):
    webhook_id, timestamp = f"msg_{uuid.uuid4().hex}", str(int(time.time()))
    mac = hmac.digest(b"key", f"{webhook_id}.{timestamp}.".encode() + body, "sha256")
    return {
        "Content-Type": "application/json",
        "webhook-id": webhook_id,
        "webhook-timestamp": timestamp,
        "webhook-signature": "v1," + base64.b64encode(mac).decode(),
    }


def post_to_url(url, payload):
    """Send over the thread's open connection, or for HTTPS over a new connection to the host.

    The HTTPS benchmark has so many hosts that a thread would hardly ever reuse a connection.
    """
    body, target = json.dumps(payload, separators=(",", ":")).encode(), urlsplit(url)
    is_https = target.scheme == "https"
    connection = (
        http.client.HTTPSConnection(target.netloc, timeout=15, context=tls_context())
        if is_https
        else _connection()
    )
    connection.request("POST", target.path, body, signed_headers(body))
    connection.getresponse().read()
    if is_https:
        connection.close()


def post(app_id, payload):
    """Signed, on a kept-alive connection, with the quickest client in the standard library."""
    body = json.dumps(payload, separators=(",", ":")).encode()
    headers = signed_headers(body)
    name, _, delay = str(app_id).partition("@")  # As `rig.resolve` reads it.
    connection = _connection()
    if delay.startswith("-"):
        connection = http.client.HTTPConnection("127.0.0.1", int(os.environ["CLOSED_PORT"]))
    try:
        connection.request("POST", f"/{delay or 0}/{name}", body, headers)
        connection.getresponse().read()
    except OSError:
        connection.close()


@app.task(name="bench.one", ignore_result=True, shared=False)
def one(app_id, event):
    post(app_id, event)


@app.task(name="bench.sleep", ignore_result=True, shared=False)
def sleep(seconds):
    time.sleep(seconds)


if app.conf.get("with_batches"):
    from celery_batches import Batches

    @app.task(
        name="bench.batched", base=Batches, flush_every=500, flush_interval=0.25, ignore_result=True
    )
    def batched(requests):
        """500 at a time, so that each of ten apps gets requests of 50, as it does from us."""
        events = {}
        for request in requests:
            events.setdefault(request.args[0], []).append(request.args[1])
        for app_id, all_events in events.items():
            for start in range(0, len(all_events), 50):
                post(app_id, {"events": all_events[start : start + 50]})
