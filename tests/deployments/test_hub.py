"""The hub with real workers: beside another project, behind a pooler, and sending mail."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from harness.databases import postgres
from harness.processes import QUICK_WORKER, Process, celery, free_port, is_listening, wait_until
from harness.site import DJANGO_PROJECT, QUICK, Site
from harness.system import require

pytestmark = pytest.mark.slow

APPS = ["celery_webhook_batch.contrib.django"]
PUBLISH = """
from celery_webhook_batch.contrib.django import publish
from celery_webhook_batch.contrib.django.models import WebhookEndpoint
for n in range({2}):
    fields = dict(url={0.url!r} + {1!r}, secret={0.secret!r}, notify_email="ops@acme.example")
    WebhookEndpoint.objects.create(tenant=n, **fields)
    publish("a", n, tenant=n)
"""


def start(site, beat=True, **settings):
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(site.folder / "db")}
    databases = {"default": database | {"OPTIONS": {"timeout": 20}}}
    site.use_django(**{"DATABASES": databases, "INSTALLED_APPS": APPS, **settings})
    if beat:
        site.process(celery(DJANGO_PROJECT, "beat"))
    return site.process(celery(DJANGO_PROJECT, "worker", "-c", 1, "-l", "info", *QUICK_WORKER))


def test_two_projects_with_one_redis_leave_each_others_retries_alone(site, redis, receiver):
    (folder := site.folder / "second").mkdir()
    receiver.fail(503)
    with Site(folder, redis, receiver) as second:
        workers = []
        for number, project in enumerate([site, second], 1):
            project.conf["broker_url"] = redis.url.removesuffix("0") + str(number)
            # Each retry is too far off for a worker to wait for it, so recovery must announce it.
            project.configure(**QUICK | {"retry_base": 1, "retry_max": 1}, redis_url=redis.url)
            workers.append(start(project, beat=project is site))
            project.django(PUBLISH.format(receiver, f"/{number}", 5)).check()
        before = len(receiver.requests)
        wait_until(lambda: len(receiver.requests) > before + 30)
        receiver.succeed()
        assert [len(receiver.wait_for(5, path)) for path in ("/1", "/2")] == [5, 5]
        assert not any("no endpoint" in worker.output() for worker in workers)
        receiver.fail(503)
        second.django(PUBLISH.format(receiver, "/2", 1)).check()
        wait_until(lambda: receiver.requests[-1].status == 503)
        doctor = site.process(celery(DJANGO_PROJECT, "webhooks", "doctor", "--timeout", 0.1))
        doctor.wait_for_output("its own webhook_batch_prefix")


def test_a_worker_sends_each_mail_once(site, receiver):
    site.configure(**QUICK | {"retry_max": 0.05})
    worker = start(
        site,
        EMAIL_BACKEND="django.core.mail.backends.console.EmailBackend",
        TEMPLATES=[
            {"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}
        ],
    )
    receiver.fail(503)
    site.django(PUBLISH.format(receiver, "/", 1)).check()
    worker.wait_for_output("is failing")
    receiver.succeed()
    worker.wait_for_output("works again")
    assert worker.output().count("is failing") == 1


BEHIND_THE_POOLER = """
from django.db import connection, transaction
from celery_webhook_batch import buffer_events, operations
app_id = WebhookEndpoint.objects.get().app_id
with transaction.atomic():
    buffer_events("acme", range(3))
    connection.run_on_commit.clear()
assert operations.status("acme").in_outbox == len(list(operations.peek("acme"))) == 3
assert len(list(operations.peek(app_id))) == 1
assert operations.purge("acme").events == 3
"""


def test_all_is_seen_behind_pgbouncer_in_transaction_mode(site, receiver):
    port, user = free_port(), "nobody" if os.geteuid() == 0 else None  # It refuses to be root.
    with postgres() as database, tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "users").write_text('"test" ""\n')
        (folder / "ini").write_text(
            f"[databases]\npostgres = host=127.0.0.1 port={database['PORT']}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = trust\n"
            "auth_file = users\npool_mode = transaction\n"
            # Then no statement can rely on an earlier one's session.
            "server_reset_query_always = 1\n"
        )
        if user:
            shutil.chown(folder, user)
        with Process([require("pgbouncer"), "ini"], folder / "log", user=user):
            wait_until(lambda: is_listening(port))
            site.configure(**QUICK)
            site.use_django(DATABASES={"default": database | {"PORT": port}}, INSTALLED_APPS=APPS)
            site.django(PUBLISH.format(receiver, "/", 1) + BEHIND_THE_POOLER).check()
            worker = site.process(celery(DJANGO_PROJECT, "worker", "-c", 1, *QUICK_WORKER))
            receiver.wait_for(1)
            worker.stop()
