"""Requests side by side, ordering keys and rate limits, with two real workers."""

import threading
import time
from collections import Counter

import pytest

from celery_webhook_batch import (
    ConfigurationError,
    Endpoint,
    buffer_event,
    buffer_events,
    operations,
)
from celery_webhook_batch.testing import Reply
from harness.processes import wait_until
from harness.site import QUICK
from harness.tally import tally


class Watcher:
    """Answers after a moment, and notes what is in flight together. Events are `[key, number]`."""

    def __init__(self, answer=lambda delivery: 200):
        self._answer, self._lock, self._keys = answer, threading.Lock(), Counter()
        self.in_flight = self.most = self.clashes = 0

    def __call__(self, delivery):
        keys = Counter({key for key, _ in delivery.events})
        with self._lock:
            self.clashes += bool(keys & self._keys)
            self._keys += keys
            self.in_flight += 1
            self.most = max(self.most, self.in_flight)
        time.sleep(0.02)
        with self._lock:
            self._keys -= keys
            self.in_flight -= 1
        return self._answer(delivery)


@pytest.mark.parametrize("shape", [{"envelope": False}, {"max_events": 3}], ids=str)
@pytest.mark.thorough
def test_keys_keep_their_order_through_failures_and_a_change_of_concurrency(site, shape):
    failures = iter([503, 200, 200, 429, *[200] * 40] * 3)
    watcher = site.receiver.respond = Watcher(lambda delivery: next(failures, 200))
    site.use_resolver(acme=site.receiver.endpoint(concurrency=8, **shape))
    site.configure(**{**QUICK, "timeout": 30, "claim_timeout": 60}).app()
    for n in range(900):
        buffer_event("acme", [n % 30, n], ordering_key=n % 30)
    site.worker()
    site.worker("--pool", "threads")
    site.receiver.wait_for(300)
    site.use_resolver(acme=site.receiver.endpoint(concurrency=3, **shape))
    site.receiver.wait_for(900, timeout=90)
    sent = {key: range(key, 900, 30) for key in range(30)}
    result = tally(site.receiver.requests, sent, lambda path, event: event)
    assert (result.clean, result.repeated, watcher.clashes) == (True, 0, 0)
    assert 3 < watcher.most <= 8


def test_a_takeover_repeats_only_what_was_in_flight_with_the_same_bytes(site):
    hang = threading.Event()
    site.receiver.respond = lambda one: Reply(delay=60) if hang.is_set() else Reply(delay=0.05)
    site.configure(**QUICK, concurrency=4, max_events=2).app()
    for n in range(200):
        buffer_event("acme", [n % 10, n], ordering_key=n % 10)
    worker = site.worker()
    site.receiver.wait_for(20)
    hang.set()
    before = len(site.receiver.requests)
    wait_until(lambda: len(site.receiver.requests) > before)
    worker.kill()
    hang.clear()
    site.worker()
    site.beat()
    wait_until(lambda: not operations.statuses())
    sent = {key: range(key, 200, 10) for key in range(10)}
    result = tally(site.receiver.requests, sent, lambda path, event: event)
    assert result.clean, result
    assert 0 < result.repeated <= 4


def test_after_a_429_requests_resume_one_at_a_time(site):
    release = threading.Event()
    site.receiver.fail(429, times=16, delay=0.2)
    site.receiver.respond = lambda one: release.wait() and 200
    site.configure(concurrency=16, max_events=1, retry_base=0.05).app()
    buffer_events("acme", range(100))
    site.worker()
    wait_until(lambda: site.receiver.requests and site.receiver.requests[-1].status is None)
    wait_until(lambda: time.time() > site.receiver.requests[-1].arrived + 0.3)
    assert [one.status for one in site.receiver.requests].count(None) == 1
    release.set()
    assert sorted(site.receiver.wait_for(100)) == list(range(100))


@pytest.mark.parametrize("concurrency", [1, 8])
@pytest.mark.thorough
def test_a_rate_limit_holds_over_workers_retries_and_idle_gaps(site, concurrency):
    site.configure(rate_limit="10/s", concurrency=concurrency, delay=0, retry_base=0.001).app()
    site.worker()
    site.worker()
    site.receiver.fail(503, times=3)
    for n in range(10):  # The app is idle between these.
        buffer_event("acme", n)
        site.receiver.wait_for(n + 1)
    buffer_events("acme", range(10, 710))
    site.receiver.wait_for(710)
    times = [one.arrived for one in site.receiver.requests]
    assert len(times) == 3 + 10 + 14
    # A request leaves after the one before it has arrived, but may itself be noticed late.
    for earlier in range(12):
        for later in range(earlier + 2, len(times)):
            assert times[later] - times[earlier] >= (later - earlier - 1) / 10


def test_batches_get_fuller_under_a_rate_limit(site):
    site.configure(rate_limit="1/s", delay=0).app()
    site.worker()
    for n in range(40):
        buffer_event("acme", n)
        time.sleep(0.02)
    assert site.receiver.wait_for(40) == list(range(40))
    assert (
        len(site.receiver.requests)
        <= 2 + site.receiver.requests[-1].arrived - site.receiver.requests[0].arrived
    )


@pytest.mark.parametrize(
    ("spelling", "per_second"), [(" 120 / M", 2), ("0.5/s", 0.5), (7, 7), ("0", 0)]
)
def test_a_rate_is_spelled_as_in_celery(spelling, per_second):
    assert Endpoint("https://a.test", signer="none", rate_limit=spelling).rate_limit == per_second


@pytest.mark.parametrize("spelling", ["5/sec", "5 per second", "-1/s", "/s", "inf", True])
def test_a_bad_rate_names_the_right_spellings(spelling):
    with pytest.raises(ConfigurationError, match='"5/s", "100/m" or "1000/h"'):
        Endpoint("https://a.test", signer="none", rate_limit=spelling)
