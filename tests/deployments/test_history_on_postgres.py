import threading

import psycopg
import pytest

from harness.databases import postgres
from harness.processes import QUICK_WORKER, celery, wait_until
from harness.site import DJANGO_PROJECT

pytestmark = pytest.mark.slow

PUBLISH = """
from celery_webhook_batch.contrib.django import publish
from celery_webhook_batch.contrib.django.models import WebhookEndpoint
for n in range(200):
    WebhookEndpoint.objects.create(tenant=n, url={0.url!r}, secret={0.secret!r})
    publish("a", n, tenant=n)
"""
CONNECTIONS = "SELECT count(*) - 1 FROM pg_stat_activity WHERE backend_type = 'client backend'"


@pytest.mark.parametrize("options", [{}, {"pool": True}], ids=str)
def test_slow_attempts_that_end_together_take_few_connections_and_lose_no_row(site, options):
    release, most = threading.Event(), 0
    site.receiver.respond = lambda one: release.wait() and 200
    site.configure(timeout=50).app()
    with (
        postgres() as database,
        psycopg.connect(
            f"postgresql://test@127.0.0.1:{database['PORT']}/postgres", autocommit=True
        ) as db,
    ):
        databases = {"default": {**database, "OPTIONS": options}}
        site.use_django(DATABASES=databases, INSTALLED_APPS=["celery_webhook_batch.contrib.django"])
        site.django(PUBLISH.format(site.receiver)).check()
        worker = site.process(celery(DJANGO_PROJECT, "worker", "-c", 1, *QUICK_WORKER))
        wait_until(lambda: len(site.receiver.requests) == 200, 60)
        release.set()

        def all_recorded():
            nonlocal most
            site.current.send_task("celery.accumulate")  # Celery closes the pool at each task.
            most = max(most, db.execute(CONNECTIONS).fetchone()[0])
            return db.execute("SELECT count(*) FROM webhook_batch_batchattempt").fetchone() == (
                200,
            )

        wait_until(all_recorded)
        worker.kill()
    assert 0 < most <= 3
