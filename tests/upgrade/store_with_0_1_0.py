"""Writes stored_by_0.1.0.json: all that version 0.1.0 can store, made by that version itself.

git worktree add ../0.1.0 1c5a59a
PYTHONPATH=../0.1.0 python tests/upgrade/store_with_0_1_0.py
"""

import threading

import django
import snapshot
from celery import Celery
from django.conf import settings
from django.core.management import call_command
from django.db import transaction

from celery_webhook_batch import Control, buffer_event, buffer_events, flush_app, operations
from celery_webhook_batch.testing import Receiver
from harness.redis_server import RedisServer

APPS = ["waiting", "claimed", "retrying", "dead", "paused", "outbox"]
SECRET = "whsec_Zm9yIHRoZSB1cGdyYWRlIHRlc3QgYW5kIG5vIG90aGVy"


def store(app, receiver, folder):
    from celery_webhook_batch.contrib.django import publish
    from celery_webhook_batch.contrib.django.models import WebhookEndpoint

    def add(tenant, path, **fields):
        url = f"{receiver.url}/{path}"
        return WebhookEndpoint.objects.create(tenant=tenant, url=url, secret=SECRET, **fields)

    for name in APPS[:-1]:
        buffer_events(name, [f"{name} 1", {"é": 1e22}], idempotency_key="once")
    first, second = add("t", "first", headers={"X-Key": "k"}), add("t", "second")
    second.rotate_secret(grace=3600 * 24 * 3650)
    held = add("held", "held")
    ids = [publish("a", {"text": "MÜLLER"}, tenant="t"), publish("a", 0, tenant="held")]
    flush_app(first.app_id), flush_app(second.app_id)
    operations.pause("paused"), operations.pause(held.app_id)
    add("off", "off", enabled=False)

    receiver.fail(503)
    ids.append(publish("a", "retrying", tenant="t"))
    for name in ("retrying", "dead", first.app_id):
        flush_app(name)
    operations.skip("dead")
    receiver.succeed()
    arrived = threading.Event()
    receiver.respond = lambda _: arrived.set() or threading.Event().wait()
    threading.Thread(target=flush_app, args=["claimed"], daemon=True).start()
    arrived.wait()
    for name in APPS[:-1]:
        buffer_event(name, f"{name} 2")

    for n in range(3):
        app.send_task("project.note", [n])
    Control(app).delete_by_name("project.note", save=folder / "saved")
    return ids, publish


def main(folder):
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": folder / "db"}
    apps = ["celery_webhook_batch.contrib.django"]
    settings.configure(DATABASES={"default": database}, INSTALLED_APPS=apps, USE_TZ=True)
    with RedisServer(folder) as redis, Receiver(SECRET) as receiver:
        app = Celery("project", broker=redis.url)
        app.set_default()
        app.conf.webhook_batch_allowed_networks = ["127.0.0.0/8"]
        app.conf.webhook_batch_endpoints = {name: receiver.endpoint(f"/{name}") for name in APPS}
        django.setup()
        call_command("migrate", verbosity=0)
        ids, publish = store(app, receiver, folder)
        keys = snapshot.of_redis(redis.url)
        redis.kill()  # So that these stay in the outbox.
        with transaction.atomic():
            buffer_event("outbox", "outbox 1")
            ids.append(publish("a", "outbox", tenant="t"))
        return {
            "secret": SECRET,
            "receiver": receiver.url,
            "event_ids": ids,
            "requests": snapshot.of_requests(receiver),
            "redis": keys,
            "database": snapshot.of_database(folder / "db"),
            "save_file": (folder / "saved").read_text(),
        }


if __name__ == "__main__":
    snapshot.write("0.1.0", main)
