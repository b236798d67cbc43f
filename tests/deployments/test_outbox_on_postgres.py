import pytest

from harness.databases import postgres
from harness.processes import QUICK_WORKER, celery, wait_until
from harness.site import DJANGO_PROJECT, QUICK
from harness.tally import tally

pytestmark = pytest.mark.slow

# Each life dies just after its last commit: before the append, or before the delete.
PRODUCER = """
import os, signal
from django.db import connection, transaction
from celery_webhook_batch import buffer_event

def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)

def die_at(verb):
    return lambda run, sql, *rest: die() if sql.startswith(verb) else run(sql, *rest)

for life in range(40):
    if pid := os.fork():
        assert os.waitpid(pid, 0)[1] == signal.SIGKILL
        continue
    for n in range(life * 10, life * 10 + 10):
        with transaction.atomic():
            for app_id in ("acme", "globex"):
                buffer_event(app_id, [%d, n])
            if n %% 10 == 9:
                connection.execute_wrappers.append(die_at(["SELECT", "DELETE"][life %% 2]))
    die()
"""
ROWS_LEFT = """
from celery_webhook_batch.contrib.django.models import OutboxEntry
exit(OutboxEntry.objects.exists())
"""
RELAY = """
from celery_webhook_batch import recover
while True:
    recover()
"""


def test_concurrent_relays_and_killed_producers_lose_and_double_nothing(site):
    with postgres() as database:
        site.configure(**QUICK).app()
        apps = ["celery_webhook_batch.contrib.django"]  # And no admin.
        site.use_django(DATABASES={"default": database}, INSTALLED_APPS=apps)
        others = [site.process(celery(DJANGO_PROJECT, "worker", "-c", 2, *QUICK_WORKER))]
        others += [site.django(RELAY) for _ in range(2)]
        for producer in [site.django(PRODUCER % n) for n in range(3)]:
            producer.check(170)
        site.receiver.wait_for(2400, timeout=60)
        wait_until(lambda: site.django(ROWS_LEFT).popen.wait() == 0)
        wait_until(lambda: not site.redis.client.keys("*:index"))
        assert all(process.running for process in others)
        for process in others:
            process.kill()
    sent = {(path, n): range(400) for path in ("/acme", "/globex") for n in range(3)}
    result = tally(site.receiver.requests, sent, lambda path, event: ((path, event[0]), event[1]))
    assert result.clean, result
