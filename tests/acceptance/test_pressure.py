"""Slow neighbours, shutdown, overload and a filling Redis."""

import threading
from contextlib import suppress

import pytest

from celery_webhook_batch import BufferFull, buffer_event, buffer_events, operations, recover
from celery_webhook_batch.testing import Reply
from harness.processes import wait_until

PATIENT = {"timeout": 170, "claim_timeout": 600, "delay": 0.01}


@pytest.fixture
def release(site):
    """Endpoints other than /globex hang until this is set."""
    release = threading.Event()
    site.receiver.respond = lambda one: None if one.path == "/globex" else release.wait() and 200
    site.use_resolver(**{"*": site.receiver.endpoint("/APP")})
    site.configure(**PATIENT).app()
    yield release
    release.set()


def test_hanging_endpoints_stop_neither_other_apps_nor_other_tasks(site, release):
    site.worker()
    for n in range(10):
        buffer_events(n, range(60))
    wait_until(lambda: len(site.receiver.requests) == 10)
    buffer_event("globex", "healthy")
    site.current.send_task("project.note", ["ran"])
    assert site.receiver.wait_for(1) == ["healthy"]
    wait_until(site.notes)
    release.set()
    site.receiver.wait_for(601)
    assert all(site.receiver.events(f"/{n}") == list(range(60)) for n in range(10))
    assert len(site.receiver.requests) == 21


def test_background_attempts_are_bounded_and_slow_apps_take_turns(site, release):
    for n in range(6):
        buffer_event(n, "first")
        site.redis.client.set(site.runtime.store.keys.one(str(n), b"pace"), "slow")
    site.python(
        "from celery_webhook_batch.delivery import background; background.MAX_KNOWN_SLOW = 2\n"
        "app.worker_main(['worker', '-c', '1', '--without-mingle', '--without-gossip'])"
    )
    wait_until(lambda: len(site.receiver.requests) == 2)
    buffer_event("globex", "healthy")
    site.receiver.wait_for(1)
    assert len(site.receiver.requests) == 3
    release.set()
    site.receiver.wait_for(7)


def test_a_warm_shutdown_finishes_background_attempts_and_hands_over(site, release):
    worker = site.worker()
    buffer_events("acme", range(200))
    worker.wait_for_output("succeeded")
    worker.popen.terminate()
    worker.wait_for_output("Warm shutdown")
    release.set()
    assert worker.popen.wait(60) == 0
    status = operations.status("acme")
    assert (status.state, status.events, len(site.queued())) == ("scheduled", 150, 1)


def test_sigterm_to_a_child_between_the_claim_and_the_post_abandons_no_batch(site):
    endpoint = {"url": site.receiver.url, "signer": "harness.hooks.terminating_signer"}
    site.configure(**PATIENT, endpoints={"acme": endpoint}).app()
    site.worker()
    buffer_event("acme", 1)
    wait_until(lambda: operations.log("acme"))
    assert len(site.receiver.requests) == 1


def test_a_recycled_child_finishes_its_background_attempts(site):
    site.receiver.respond = lambda one: Reply(delay=1)
    site.configure(**PATIENT).app()
    site.worker("--max-tasks-per-child", 1)
    buffer_events("acme", range(120))
    assert site.receiver.wait_for(120) == list(range(120))
    wait_until(lambda: operations.status("acme").state == "idle")
    assert len(site.receiver.requests) == 3


def test_with_workers_down_messages_level_off_and_then_one_of_them_sends(site):
    site.configure(lock_timeout=0.005, delay=0, max_events=10_000).app()
    count = 0
    while len(site.queued()) < 9:
        buffer_event("acme", count)
        recover()
        count += 1
    # Each announcement held the lock twice as long as the last.
    assert operations.status("acme").oldest_age >= 0.005 * (2**8 - 1)
    assert len({message["kwargsrepr"] for message in site.queued()}) == 1
    worker = site.worker()
    wait_until(lambda: worker.output().count("succeeded") == 9)
    assert site.receiver.wait_for(count) == list(range(count))
    assert len(site.receiver.requests) == 1


def test_near_maxmemory_callers_are_refused_the_worker_lives_and_the_backlog_drains(site):
    site.configure(retry_base=0.05, retry_max=0.1).app()
    site.receiver.fail(503)
    worker, client, count = site.worker(), site.redis.client, 0
    client.config_set("maxmemory", limit := 20 * 2**20)
    with suppress(BufferFull):
        while count < 10_000:
            buffer_event("acme", [count, "x" * 5000])
            count += 1
    assert 0.8 < client.info()["used_memory"] / limit < 0.97
    with pytest.raises(BufferFull, match="above 90% of maxmemory"):
        buffer_event("globex", "x" * 2**20)
    site.current.send_task("project.note")
    wait_until(site.notes)
    site.receiver.succeed()
    assert [event[0] for event in site.receiver.wait_for(count)] == list(range(count))
    buffer_event("globex", "x" * 2**20)
    assert worker.running
