"""Slow neighbours, shutdown, overload and a filling Redis."""

import re
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from celery_webhook_batch import BufferFull, buffer_event, buffer_events, operations, recover
from celery_webhook_batch.testing import Reply
from harness.processes import wait_until
from harness.site import QUICK
from tests.support.variants import first_and_variants

pytestmark = pytest.mark.thorough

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


def test_a_full_pool_keeps_room_for_new_apps_and_for_quick_ones(site, release):
    def set_pace(app_id, pace):
        site.redis.client.set(site.runtime.scripts.keys.of_kind(app_id, b"pace"), pace)

    def in_flight():
        return sorted(one.path[1] for one in site.receiver.requests if one.status is None)

    site.configure(max_in_flight=8).worker("-c", 1)
    set_pace("globex", "quick")
    for n in range(10):
        set_pace(f"slow{n}", "slow")
        buffer_event(f"slow{n}", "first")
    wait_until(lambda: len(in_flight()) == 4)
    for n in range(10):
        buffer_event(f"new{n}", "first")
    wait_until(lambda: len(in_flight()) == 6)
    buffer_event("globex", "healthy")
    site.current.send_task("project.note")
    assert site.receiver.wait_for(1) == ["healthy"]
    wait_until(site.notes)
    assert in_flight() == ["n"] * 2 + ["s"] * 4
    release.set()
    site.receiver.wait_for(21)
    assert len(site.receiver.requests) == 21


def test_one_slot_has_hundreds_of_attempts_in_flight_on_few_redis_connections(site, release):
    site.worker("-c", 1)
    for n in range(300):
        buffer_event(n, n)
    wait_until(lambda: len(site.receiver.requests) == 300)
    release.set()
    wait_until(lambda: not operations.statuses())
    assert site.redis.client.info()["total_connections_received"] < 60


def test_the_pool_stays_within_the_limit_on_open_files(site, release):
    for n in range(300):
        buffer_event(n, n)
    worker = site.python(
        "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (408, 408))\n"
        "app.worker_main(['worker', '-c', '1', '--without-mingle', '--without-gossip'])"
    )
    wait_until(lambda: len(site.receiver.requests) == 12)
    release.set()
    site.receiver.wait_for(300)
    assert "Too many open files" not in worker.output()


def test_waiting_holds_no_message_and_follows_no_clock_but_redis(site):
    site.conf["worker_eta_task_limit"] = 2
    site.use_resolver(**{"*": site.receiver.endpoint("/APP")})
    site.configure(retry_base=15, delay=1).app()
    site.receiver.fail()
    site.worker()
    started = time.time()
    site.python(
        "import time, datetime as dt, celery_webhook_batch as w; real = time.time\n"
        "time.time = lambda: real() + 3600\n"
        "app.now = lambda: dt.datetime.fromtimestamp(time.time(), dt.timezone.utc)\n"
        "for n in range(10): w.buffer_event(n, n)"
    ).check()
    wait_until(lambda: len({request.path for request in site.receiver.requests}) == 10)
    assert site.receiver.requests[0].arrived >= started + 1
    site.current.send_task("project.note")
    wait_until(lambda: site.notes() and not site.redis.client.hlen("unacked"), 10)


def test_a_signal_receiver_that_hangs_holds_back_only_a_busy_app_and_misses_nothing(site):
    site.conf["slow_receiver"] = True
    site.configure(timeout=0.5, claim_timeout=1, max_events=1, delay=0).app()
    worker = site.worker("-c", 1)
    buffer_events("acme", ["x" * 30_000] * 200)
    wait_until(lambda: len(site.receiver.requests) > 100)
    wait_until(
        lambda: (now := operations.status("acme")).state == "scheduled" and now.oldest_age > 2
    )
    assert len(site.receiver.requests) < 130  # Reports do not pile up without limit.
    for n in range(3):
        buffer_event("globex", n)
        site.receiver.wait_for(n + 1, "/globex")
    site.redis.client.rpush("go", 1)
    site.receiver.wait_for(203)
    worker.stop()
    assert (len(site.receiver.requests), len(site.notes())) == (203, 203)


def test_a_batch_that_ends_its_worker_each_time_is_given_up(site):
    endpoint = {"url": site.receiver.url, "signer": "harness.hooks.child_killing_signer"}
    site.configure(**{**QUICK, "timeout": 0.2, "claim_timeout": 0.4}, retry_for=0.1)
    site.configure(endpoints={"acme": endpoint}).app()
    site.worker()
    site.beat()
    buffer_event("acme", 1)
    wait_until(lambda: operations.status("acme").paused_reason == "exhausted", 60)
    assert operations.metrics().attempts["abandoned"] == 2


def test_a_warm_shutdown_hands_over_the_flushes_that_wait(site):
    site.configure(delay=3, lock_timeout=600).app()
    worker = site.worker()
    buffer_event("acme", 1)
    worker.wait_for_output("succeeded")
    worker.stop()
    site.worker()
    assert site.receiver.wait_for(1) == [1]


@pytest.fixture(params=first_and_variants("fork", "spawn"))
def _each_start_method(request, site):
    site.conf["worker_pool_start_method"] = request.param  # Celery before 5.7 forks regardless.


@pytest.mark.usefixtures("_each_start_method")
def test_a_child_that_waits_to_be_recycled_is_given_no_task(site, release):
    worker = site.worker("--max-tasks-per-child", 2)
    buffer_event("acme", 1)
    wait_until(lambda: site.receiver.requests)
    for n in range(1, 9):
        site.current.send_task("project.note")
        worker.wait_until(lambda n=n: len(site.notes()) == n, 20)


@pytest.mark.usefixtures("_each_start_method")
def test_a_warm_shutdown_finishes_its_attempts_and_hands_over(site, release):
    worker = site.worker()
    buffer_events("acme", range(200))
    wait_until(lambda: site.receiver.requests)
    worker.popen.terminate()
    worker.wait_for_output("Warm shutdown")
    wait_until(
        lambda: time.time() > site.receiver.requests[0].arrived + 1.5
    )  # Its slice has ended.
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


def test_a_child_that_is_finishing_is_not_cut_off_by_another_sigterm(site, release):
    """Autoscale sends one each time that it looks for an idle child."""
    worker = site.worker("-c", 1)
    buffer_event("acme", 1)
    wait_until(lambda: site.receiver.requests)
    [child] = psutil.Process(worker.popen.pid).children()
    child.terminate()
    wait_until(lambda: ignores_sigterm(child.pid))
    child.terminate()
    release.set()
    wait_until(lambda: operations.status("acme").state == "idle")
    assert len(site.receiver.requests) == 1


def ignores_sigterm(pid):
    mask = re.search(r"SigIgn:\s(\w+)", Path(f"/proc/{pid}/status").read_text())[1]
    return int(mask, 16) >> (signal.SIGTERM - 1) & 1


@pytest.mark.usefixtures("_each_start_method")
def test_a_recycled_child_finishes_its_attempts(site):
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


def test_a_dead_endpoint_leaves_room_in_redis_for_the_others_and_drains_later(site):
    site.configure(retry_base=0.05, retry_max=0.1).app()
    site.receiver.respond = lambda one: 503 if one.path == "/acme" else None
    worker, client, count = site.worker(), site.redis.client, 1
    client.config_set("maxmemory", limit := 20 * 2**20)
    buffer_event("acme", [0])
    wait_until(lambda: operations.status("acme").attempts)
    with suppress(BufferFull):
        while count < 10_000:
            buffer_event("acme", [count, "x" * 5000])
            count += 1
    assert 0.6 < client.info()["used_memory"] / limit < 0.77
    for n in range(20):
        buffer_event("globex", n)
        with pytest.raises(
            BufferFull, match="failing, slow or paused endpoint are refused above 70%"
        ):
            buffer_event("acme", "x" * 2**20)
    assert site.receiver.wait_for(20) == list(range(20))
    with pytest.raises(BufferFull, match="events are refused above 90% of maxmemory"):
        buffer_event("globex", "x" * 4 * 2**20)
    site.current.send_task("project.note")
    wait_until(site.notes)
    site.receiver.respond = None
    assert [event[0] for event in site.receiver.wait_for(count, "/acme")] == list(range(count))
    buffer_event("globex", "x" * 2**20)
    assert worker.running
