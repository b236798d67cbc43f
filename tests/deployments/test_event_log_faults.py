import itertools
import shutil

import pytest

from harness.databases import postgres
from harness.processes import QUICK_WORKER, celery, wait_until
from harness.site import DJANGO_PROJECT, QUICK

pytestmark = pytest.mark.slow

PUBLISHERS, EVENTS, PATHS = 3, 1200, ("/batches", "/keys", "/small")
ENDPOINTS = """
from celery_webhook_batch.contrib.django.models import WebhookEndpoint
for path, options in zip({1!r}, [{{}}, {{"concurrency": 4}}, {{"max_events": 7}}]):
    WebhookEndpoint.objects.create(tenant="t", url={0.url!r} + path, secret={0.secret!r}, **options)
"""
# A commit that fails may have happened, so it is repeated under its idempotency key.
PUBLISHER = """
import time
from django.db import Error, connection, transaction
from celery_webhook_batch.contrib.django import publish
for n in range({1}):
    while True:
        try:
            with transaction.atomic():
                publish("a", [{0}, n], tenant="t", idempotency_key=f"{0}:{{n}}", ordering_key={0})
            break
        except Error:
            connection.close()
            time.sleep(0.05)
    time.sleep(0.005)
"""


def test_every_event_outlasts_the_loss_of_redis_and_a_crash_of_the_database(site):
    redis, receiver = site.redis, site.receiver
    snapshot, kept = redis.directory / "dump.rdb", site.folder / "old.rdb"

    def roll_redis_back():
        redis.kill()
        shutil.copy(kept, snapshot)
        redis.start()

    def take_a_snapshot():
        redis.client.save()
        shutil.copy(snapshot, kept)

    def arrived():
        return {(one.path, *event["data"]) for one in receiver.batches() for event in one.events}

    with postgres() as database:
        site.configure(**QUICK).app()
        apps = ["celery_webhook_batch.contrib.django"]
        site.use_django(DATABASES={"default": database}, INSTALLED_APPS=apps)
        site.django(ENDPOINTS.format(receiver, PATHS)).check()
        command = celery(DJANGO_PROJECT, "worker", "-c", 2, *QUICK_WORKER)
        others = [site.process(command), site.process(celery(DJANGO_PROJECT, "beat"))]
        publishers = [site.django(PUBLISHER.format(n, EVENTS)) for n in range(PUBLISHERS)]
        faults = [take_a_snapshot, redis.client.flushall, roll_redis_back, database.crash] * 2
        total = PUBLISHERS * EVENTS * len(PATHS)
        for step, fault in enumerate(faults, 1):
            wait_until(lambda: len(arrived()) > total * step // 12, 60)  # noqa: B023
            fault()
        for publisher in publishers:
            publisher.check()
        wait_until(lambda: len(arrived()) == total, 90)
        for process in others:
            process.kill()

    ids = {(*event["data"], event["id"]) for event in receiver.events()}
    assert len(ids) == PUBLISHERS * EVENTS
    for path, publisher in itertools.product(PATHS, range(PUBLISHERS)):
        numbers = [one["data"][1] for one in receiver.events(path) if one["data"][0] == publisher]
        assert list(dict.fromkeys(numbers)) == list(range(EVENTS))
