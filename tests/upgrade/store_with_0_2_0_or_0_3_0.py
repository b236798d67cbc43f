"""Writes stored_by_<name>.json: what a version leaves in mid-work, made by that version itself.

git worktree add ../0.3.0 a82874e  # 0.2.0 is a1ca206.
PYTHONPATH=../0.3.0 python tests/upgrade/store_with_0_2_0_or_0_3_0.py 0.3.0-django

The other names are 0.3.0-sqlalchemy and 0.2.0.
"""

import re
import sys
import threading
import time
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from unittest.mock import patch

import django
import snapshot
from celery import Celery
from cryptography.fernet import Fernet
from django.conf import settings
from django.core.management import call_command
from django.db import transaction
from project import Project
from sqlalchemy import MetaData, create_engine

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
#: Version 0.2.0 lacks some of what these further endpoints are left with.
LATER_APPS = {"held": {}, "left": {}}
LATER_TENANTS = {
    "catching": {"max_events": 1},
    "polling": {"kind": "poll"},
    **{name: {} for name in ("by_customer", "by_staff", "group0", "group1", "group2")},
}
IS_LATER = sys.argv[1] != "0.2.0"


class Answers:
    """Answers 200, or with the statuses that a flush is given. `None` never answers."""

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
    if not IS_LATER:
        return patch("celery_webhook_batch.contrib.django.event_log._RECOVERY_PAGE", 2)
    from celery_webhook_batch.hub import recovering

    advance = recovering.advance
    return patch.object(recovering, "advance", lambda hub, job, _: advance(hub, job, 2))


class Shop:
    """Leaves endpoints in every state, and remembers the ids of the events that it publishes."""

    def __init__(self, project, receiver):
        self.project, self.event_ids, self._answers = project, {}, Answers(receiver)
        self.endpoints = {
            name: self._create(
                name, **fields, **({} if "kind" in fields else receiver.endpoint(f"/{name}"))
            )
            for name, fields in (TENANTS | (LATER_TENANTS if IS_LATER else {})).items()
        }

    def _create(self, tenant, **fields):
        if IS_LATER:
            return self.project.staff(tenant).create(**fields)
        from celery_webhook_batch.contrib.django.models import WebhookEndpoint

        return WebhookEndpoint.objects.create(tenant=tenant, **fields)  # Only it takes a secret.

    def add(self, tenant, *values, **options):
        for value in values:
            published = self.project.publish_each([(tenant, value)], **options)
            self.event_ids.setdefault(tenant, []).extend(published)

    def flush(self, name, *statuses):
        app_id = self.endpoints[name].app_id if name in self.endpoints else name
        self._answers.flush(app_id, name, *statuses)

    def call(self, tenant, method, *arguments, **options):
        """Call a method of `TenantWebhooks` for the tenant's endpoint, as staff."""
        app_id = self.endpoints[tenant].app_id
        return getattr(self.project.staff(tenant), method)(app_id, *arguments, **options)

    def work(self):
        add, flush, call = self.add, self.flush, self.call
        call("history", "rotate_secret", grace=timedelta(days=3650))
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
        operations.skip(self.endpoints["aside"].app_id)
        add("aside", "later")
        flush("aside")

        add("gone", "kept")
        flush("gone", 410)

        for name in ("off", "recovering"):
            call(name, "disable")
            add(name, *range(5))
        call("recovering", "enable")
        call("recovering", "recover", datetime.now(timezone.utc) - timedelta(days=1))
        add("recovering", 5)
        with recovering_two_at_a_time():
            flush("recovering", 200, None)

        add("erasing", "kim@example.com", "nika@example.com")
        flush("erasing", 503)
        operations.pause(self.endpoints["erasing"].app_id)

    def work_since_0_3_0(self):
        """Do what is new in that version, and return what customers have been handed."""
        add, flush, call, project = self.add, self.flush, self.call, self.project
        project.contrib.TenantWebhooks("by_customer").pause(self.endpoints["by_customer"].app_id)
        call("by_staff", "pause"), operations.pause("held")
        add("by_customer", "kept"), add("by_staff", "kept")
        buffer_event("held", "kept"), buffer_event("left", "kept")
        flush("left", 410)

        call("catching", "disable")
        add("catching", *range(5))
        call("catching", "enable", catch_up=True)
        add("catching", 5)
        with recovering_two_at_a_time():
            flush("catching", 200, None)

        add("polling", *range(5))
        token = self.endpoints["polling"].secret
        cursor = project.poll(token, limit=2)["cursor"]

        tenants = [f"group{number}" for number in range(3)]  # These share one flush message.
        published = project.publish_each([(tenant, "shared") for tenant in tenants])
        self.event_ids |= {t: [event_id] for t, event_id in zip(tenants, published, strict=True)}

        links = {"revoked": project.portal_link("history")}
        project.staff("history").revoke_links()
        links["full"] = project.portal_link("history")
        links["read_only"] = project.portal_link("history", read_only=True)
        return {"poll": [token, cursor], "links": links}


def create_tables(app, path):
    """Set up the framework that the command line names, and return its project."""
    if sys.argv[1].endswith("sqlalchemy"):
        from celery_webhook_batch.contrib.sqlalchemy import add_tables

        app.conf.webhook_batch_database = url = f"sqlite:///{path}"
        app.conf.webhook_batch_secret_key = snapshot.SIGNING_KEY
        app.conf.webhook_batch_portal_url = "http://localhost/webhooks/"
        add_tables(metadata := MetaData())
        metadata.create_all(create_engine(url))
        return Project(url)
    settings.configure(
        ALLOWED_HOSTS=["*"],
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": path}},
        INSTALLED_APPS=["celery_webhook_batch.contrib.django"],
        SECRET_KEY="test",
        USE_TZ=True,
    )
    django.setup()
    call_command("migrate", verbosity=0)
    return Project()


def main(folder):
    with RedisServer(folder) as redis, Receiver(SECRET) as receiver:
        app, key = Celery("project", broker=redis.url), Fernet.generate_key().decode()
        app.set_default()
        apps = APPS | (LATER_APPS if IS_LATER else {})
        app.conf.webhook_batch_allowed_networks = ["127.0.0.0/8"]
        app.conf.webhook_batch_encryption_keys = [key]
        app.conf.webhook_batch_endpoints = {
            name: receiver.endpoint(f"/{name}", **options) for name, options in apps.items()
        }
        shop = Shop(create_tables(app, folder / "db"), receiver)
        shop.work()
        handed_out = shop.work_since_0_3_0() if IS_LATER else {}
        for n in range(3):
            app.send_task("project.note", [n])
        Control(app).delete_by_name("project.note", save=folder / "saved")
        keys, history = snapshot.of_redis(redis.url), shop.project.history
        redis.kill()  # So that these stay half done.
        with suppress(BufferUnavailable):
            history.erase(history.events(text="nika@example.com"))
        shop.add("window", 7)
        examples = []
        if settings.configured:  # Only Django has an outbox, and the examples are needed once.
            with transaction.atomic():
                buffer_event("outbox", "outbox")
            pages = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
            text = "".join(page.read_text() for page in pages)
            examples = re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
        return {
            "secret": SECRET,
            "key": key,
            "receiver": receiver.url,
            "apps": apps,
            "app_ids": {name: endpoint.app_id for name, endpoint in shop.endpoints.items()},
            "event_ids": shop.event_ids,
            **handed_out,
            "time": time.time(),
            "requests": snapshot.of_requests(receiver),
            "unanswered": [one.webhook_id for one in receiver.requests if one.status is None],
            "redis": keys,
            "database": snapshot.of_database(folder / "db"),
            "save_file": (folder / "saved").read_text(),
            "examples": examples,
        }


if __name__ == "__main__":
    snapshot.write(sys.argv[1], main)
