"""Writes stored_by_<version>.json: what a version leaves in mid-work, made by that version itself.

git worktree add ../0.2.0 a1ca206  # 0.3.0 is a82874e.
PYTHONPATH=../0.2.0 python tests/upgrade/store_with_0_2_0_or_0_3_0.py 0.2.0
"""

import re
import sys
import threading
import time
from contextlib import suppress
from datetime import timedelta
from unittest.mock import patch

import django
import snapshot
from celery import Celery
from cryptography.fernet import Fernet
from django.conf import settings
from django.core.management import call_command
from django.db import transaction
from django.urls import include, path
from django.utils import timezone

from celery_webhook_batch import (
    BufferUnavailable,
    Control,
    buffer_event,
    buffer_events,
    flush_app,
    operations,
)
from celery_webhook_batch.testing import Receiver
from harness.processes import ROOT, wait_until
from harness.redis_server import RedisServer

SECRET = "whsec_Zm9yIHRoZSB1cGdyYWRlIHRlc3QgYW5kIG5vIG90aGVy"
APPS = {"wave": {"concurrency": 3, "max_events": 2}, "past": {}, "outbox": {}}
TENANTS = {
    "window": {"max_events": 2},
    "keyed": {"concurrency": 3, "max_events": 2},
    "recovering": {"max_events": 1},
    "history": {"headers": {"X-Key": "k"}},
    **{name: {} for name in ("aside", "off", "erasing", "gone")},
}
urlpatterns = []


class Answers:
    """It answers 200, or with the statuses that a path is given. `None` never answers."""

    def __init__(self, receiver):
        self._receiver, self._planned, self._hanging = receiver, {}, []
        receiver.respond = self._respond

    def _respond(self, one):
        if (status := next(self._planned.get(one.path, iter(())), 200)) is None:
            self._hanging.append(one)
            threading.Event().wait()
        return status

    def flush(self, app_id, name, *statuses):
        self._planned[f"/{name}"], hanging = iter(statuses), len(self._hanging)
        (thread := threading.Thread(target=flush_app, args=[app_id], daemon=True)).start()
        if None in statuses:
            wait_until(lambda: len(self._hanging) == hanging + statuses.count(None))
        else:
            thread.join()


def recovering_two_at_a_time():
    if sys.argv[1] == "0.2.0":
        return patch("celery_webhook_batch.contrib.django.event_log._RECOVERY_PAGE", 2)
    from celery_webhook_batch.hub import recovering

    advance = recovering.advance
    return patch.object(recovering, "advance", lambda hub, job, _: advance(hub, job, 2))


def store(receiver):
    """Returns the endpoints, and a function that publishes and notes the ids in a dict."""
    from celery_webhook_batch.contrib.django import publish
    from celery_webhook_batch.contrib.django.models import WebhookEndpoint

    def add(tenant, *values, **options):
        for value in values:
            ids.setdefault(tenant, []).append(publish("a", value, tenant=tenant, **options))

    def flush(name, *statuses):
        answers.flush(stored[name].app_id if name in stored else name, name, *statuses)

    answers, ids = Answers(receiver), {}
    stored = {
        name: WebhookEndpoint.objects.create(
            tenant=name, url=f"{receiver.url}/{name}", secret=SECRET, **fields
        )
        for name, fields in TENANTS.items()
    }
    stored["history"].rotate_secret(grace=3600 * 24 * 3650)

    add("history", {"order": 42, "name": "MÜLLER"}, "erika@example.com")
    buffer_events("past", ["Müller", 1e22])
    flush("history"), flush("past")

    add("window", *range(7))
    flush("window", 200, None)
    for number in range(9):
        add("keyed", number, ordering_key=number % 3)
        buffer_event("wave", number, ordering_key=number % 3)
    flush("keyed", 200, None, None), flush("wave", 200, None, None)

    add("aside", "refused")
    flush("aside", 422)
    operations.skip(stored["aside"].app_id)
    add("aside", "later")
    flush("aside")

    add("gone", "kept")
    flush("gone", 410)

    for name in ("off", "recovering"):
        stored[name].enabled = False
        stored[name].save()
        add(name, *range(5))
    stored["recovering"].enabled = True
    stored["recovering"].save()
    stored["recovering"].recover(timezone.now() - timedelta(days=1))
    add("recovering", 5)
    with recovering_two_at_a_time():
        flush("recovering", 200, None)

    add("erasing", "kim@example.com", "nika@example.com")
    flush("erasing", 503)
    operations.pause(stored["erasing"].app_id)
    return stored, add, ids


def main(folder):
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": folder / "db"}
    settings.configure(
        DATABASES={"default": database},
        INSTALLED_APPS=["celery_webhook_batch.contrib.django"],
        ROOT_URLCONF=__name__,
        SECRET_KEY="test",
        USE_TZ=True,
    )
    with RedisServer(folder) as redis, Receiver(SECRET) as receiver:
        app, key = Celery("project", broker=redis.url), Fernet.generate_key().decode()
        app.set_default()
        app.conf.webhook_batch_allowed_networks = ["127.0.0.0/8"]
        app.conf.webhook_batch_encryption_keys = [key]
        app.conf.webhook_batch_endpoints = {
            name: receiver.endpoint(f"/{name}", **options) for name, options in APPS.items()
        }
        django.setup()
        call_command("migrate", verbosity=0)
        from celery_webhook_batch.contrib.django import history, portal_link

        urlpatterns.append(path("", include("celery_webhook_batch.contrib.django.portal.urls")))
        stored, add, ids = store(receiver)
        for n in range(3):
            app.send_task("project.note", [n])
        Control(app).delete_by_name("project.note", save=folder / "saved")
        keys = snapshot.of_redis(redis.url)
        redis.kill()  # So that these stay half done.
        with suppress(BufferUnavailable):
            history.erase(history.events(text="nika@example.com"))
        with transaction.atomic():
            buffer_event("outbox", "outbox")
            add("window", 7)
        pages = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
        text = "".join(page.read_text() for page in pages)
        return {
            "secret": SECRET,
            "key": key,
            "receiver": receiver.url,
            "apps": APPS,
            "app_ids": {name: one.app_id for name, one in stored.items()},
            "event_ids": ids,
            "link": portal_link("history"),
            "time": time.time(),
            "requests": snapshot.of_requests(receiver),
            "unanswered": [one.webhook_id for one in receiver.requests if one.status is None],
            "redis": keys,
            "database": snapshot.of_database(folder / "db"),
            "save_file": (folder / "saved").read_text(),
            "examples": re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL),
        }


if __name__ == "__main__":
    snapshot.write(sys.argv[1], main)
