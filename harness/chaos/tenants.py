"""The fault run's tenants: their endpoints, a format, and the customer who polls."""

import json
import re
import time
import uuid
from contextlib import suppress
from datetime import datetime, timezone
from urllib.request import Request, urlopen

from standardwebhooks import Webhook

from celery_webhook_batch import Format
from celery_webhook_batch.testing import Delivery
from tests.support import fake_aws

KEYED, POLLING, ERASING, QUEUED, RESTLESS, STOCK, LEAVING = TENANTS = [
    *("keyed", "polling", "erasing", "queued"),
    # Customers keep changing the endpoints of these tenants.
    *("restless", "stock", "leaving"),
]
#: The tenants whose events have ordering keys.
WITH_KEYS = (KEYED, RESTLESS, STOCK)
EVENT_TYPES = {"a": "Any event.", "b": "Never published.", "stock": {"keep_latest": True}}
#: The tenant and the fields of each stored endpoint, by its path at the receiver.
ENDPOINTS = {
    "/keyed": (KEYED, {"concurrency": 4}),
    "/filtered": (KEYED, {"format": "cloudevents", "envelope": True, "filter": {"live": True}}),
    "/pushed": (POLLING, {}),
    "/polled": (POLLING, {"kind": "poll"}),
    "/erasing": (ERASING, {}),
    "/rendered": (ERASING, {"format": "stamped"}),
    "/queue": (
        QUEUED,
        {"kind": "sqs", "destination": {"queue_url": fake_aws.QUEUE, **fake_aws.KEY}},
    ),
    "/switched": (RESTLESS, {}),
    "/dismissing": (RESTLESS, {}),
    "/backfilled": (RESTLESS, {}),
    "/latest": (STOCK, {}),
    "/leaving": (LEAVING, {}),
}
#: It never renders the same twice, so a repeat has the same bytes only if they were kept.
STAMPED = Format(lambda event, endpoint: {**event, "stamp": time.time_ns()}, batch=True)
EVENTS_OF_A_PERSON = 10
MAIL = re.compile(r"p\d+n\d+@example\.com")


def mail_of(producer: int, number: int) -> str:
    return f"p{producer}n{number // EVENTS_OF_A_PERSON}@example.com"


def data_of(tenant: str, producer: int, number: int, key: int | None) -> dict:
    data = {"producer": producer, "number": number, "key": key, "live": number % 3 == 0}
    return data | ({"mail": mail_of(producer, number)} if tenant == ERASING else {})


def path_of(request: Delivery) -> str:
    return request.path.partition("?")[0]


def version_of(url: str) -> str:
    """Return the name of the call that set an endpoint's URL, or "" for the first URL."""
    return url.partition("?")[2]


def events_in(request: Delivery) -> list[dict]:
    """Return the events in a request to a stored endpoint, whichever format it has."""
    body = json.loads(request.body)
    return body if isinstance(body, list) else body["events"]


def is_owed(path: str, data: dict) -> bool:
    return data["live"] or "filter" not in ENDPOINTS[path][1]


def add_endpoints(receiver) -> dict:
    """Add the stored endpoints, and return their records by path."""
    from celery_webhook_batch.contrib.sqlalchemy import TenantWebhooks

    return {
        path: TenantWebhooks(tenant, staff=True).create(
            set_aside_after=None, **fields, **({} if "kind" in fields else receiver.endpoint(path))
        )
        for path, (tenant, fields) in ENDPOINTS.items()
    }


def poll(framework: str, token: str, url: str, secret: str) -> None:
    """Poll for ever, hand the events to the receiver at `url`, and acknowledge what it accepts."""
    post, cursor = _poll_call(framework, token), None
    while True:
        polled = {}
        with suppress(OSError):
            if polled := post({"ack": cursor, "limit": 500}):
                cursor = None
                if polled["events"]:
                    _hand_over(json.dumps(polled["events"]), url, secret)
                cursor = polled["cursor"]
        if not polled.get("has_more"):
            time.sleep(0.3)


def _poll_call(framework: str, token: str):
    if framework == "django":
        from django.conf import settings
        from django.test import Client

        settings.ROOT_URLCONF = "celery_webhook_batch.contrib.django.api.urls"
        client = Client()
    else:
        from flask import Flask

        from celery_webhook_batch.contrib.flask import api

        (site := Flask(__name__)).register_blueprint(api)
        site.testing, client = True, site.test_client()

    def post(values: dict) -> dict:
        headers, body = {"Authorization": f"Bearer {token}"}, json.dumps(values)
        answer = client.post("/poll", data=body, content_type="application/json", headers=headers)
        assert answer.status_code in (200, 503), answer.text
        return json.loads(answer.text) if answer.status_code == 200 else {}

    return post


def _hand_over(body: str, url: str, secret: str) -> None:
    name, now = uuid.uuid4().hex, datetime.now(timezone.utc)
    headers = {
        "webhook-id": name,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(secret).sign(name, now, body),
    }
    urlopen(Request(url, body.encode(), headers), timeout=1).close()
