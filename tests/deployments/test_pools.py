import itertools
import signal
import threading

import pytest

from celery_webhook_batch import buffer_event, operations
from celery_webhook_batch.testing import Reply
from harness.processes import wait_until
from harness.traffic import Traffic

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("pool", "whole_group"),
    [("prefork", False), ("prefork", True), ("threads", False), ("gevent", False), ("solo", False)],
)
def test_a_rolling_restart_sends_no_batch_twice(site, pool, whole_group):
    # An abandoned claim would outlast the test; a message that Celery drops would not.
    site.configure(claim_timeout=600, lock_timeout=2, recovery_interval=0.5, max_events=20).app()
    delays = itertools.cycle([0.05, 0.3, 0.9])
    site.receiver.respond = lambda one: Reply(delay=next(delays))
    site.beat()
    old = site.worker("--pool", pool)
    with Traffic(site, ["acme", "globex"], pause=0.01) as traffic:
        for _ in range(4):
            new, before = site.worker("--pool", pool), len(site.receiver.requests)
            wait_until(lambda before=before: len(site.receiver.requests) > before + 1)
            if whole_group:
                old.signal(signal.SIGTERM)
                old.popen.wait(60)
            old.stop()
            old = new
        site.receiver.respond = None
        result = traffic.finish()
    assert result.clean, result
    assert result.repeated == 0


@pytest.mark.parametrize("pool", ["threads", "gevent", "solo"])
def test_the_deadline_and_the_hand_off_hold_on_every_pool(site, pool):
    site.configure(timeout=2).app()
    site.receiver.respond = lambda one: Reply(drip=0.2)
    worker = site.worker("--pool", pool, "-c", 1)
    buffer_event("acme", 1)
    worker.wait_for_output("attempt 1: timed out after 2 s")
    worker.stop()

    # This endpoint answers only once the one slot has served another app, and another task.
    release = threading.Event()
    site.receiver.respond = lambda one: None if one.path == "/globex" else release.wait() and 200
    site.configure(timeout=170, claim_timeout=600)
    operations.purge("acme")
    site.worker("--pool", pool, "-c", 1)
    try:
        buffer_event("acme", 2)
        wait_until(lambda: site.receiver.requests[-1].events == [2])
        buffer_event("globex", 3)
        site.current.send_task("project.note")
        assert site.receiver.wait_for(1, "/globex") == [3]
        wait_until(site.notes)
    finally:
        release.set()
