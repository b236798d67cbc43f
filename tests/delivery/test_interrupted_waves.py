"""Tests of flushes that meet an operator, a lost reply, a lagging replica or a lack of threads."""

import threading

import pytest

from celery_webhook_batch import buffer_event, buffer_events, flush_app, operations
from celery_webhook_batch.buffer import Claims
from celery_webhook_batch.connection import NotReplicated
from celery_webhook_batch.delivery import flush, refusals
from celery_webhook_batch.delivery.pool import Pool
from harness.processes import wait_until


@pytest.fixture
def site(site):
    return site.configure(retry_base=0.001, retry_max=0.001, max_events=1)


def test_a_deferred_skip_is_for_the_batch_that_it_named(site):
    def skip_then_accept_the_first(request):
        if request.events == [1]:
            assert operations.skip("acme", app=site.current).deferred
        return 200 if request.events == [1] else 503

    site.configure(concurrency=2).app()
    buffer_events("acme", [1, 2])
    site.receiver.fail(503, delay=0.05)
    flush_app("acme")
    site.receiver.succeed()
    site.receiver.respond = skip_then_accept_the_first
    wait_until(lambda: flush_app("acme") or site.receiver.events())
    assert (operations.status("acme").events, operations.status("acme").dead_events) == (1, 0)


def test_a_repeated_acknowledgement_still_schedules_the_next_flush(site, relay):
    def add_one_and_lose_the_reply(_):
        site.current.set_current()
        buffer_event("acme", 2)
        site.redis.client.delete("celery")
        relay.once("lose-reply")

    site.configure(redis_url=relay.url, max_events=50).app()
    buffer_event("acme", 0)
    flush_app("acme")  # So that Redis knows the script.
    buffer_event("acme", 1)
    site.receiver.respond = add_one_and_lose_the_reply
    flush_app("acme")
    assert len(site.queued()) == 1


def test_a_lagging_replica_does_not_hide_that_a_batch_may_have_arrived(site, monkeypatch):
    def acknowledge_alone(*arguments):
        acknowledge(*arguments)
        raise NotReplicated("The replica lags.", maybe_stored=True)

    site.configure(concurrency=2).app()
    acknowledge, both_arrived = Claims.acknowledge, threading.Barrier(2)
    monkeypatch.setattr(Claims, "acknowledge", acknowledge_alone)
    monkeypatch.setattr(flush, "_retry_while_redis_restarts", lambda settle: settle())
    site.receiver.respond = lambda request: [both_arrived.wait(10), 200, 504][request.events[0]]
    buffer_events("acme", [1, 2])
    flush_app("acme")
    assert operations.status("acme").last_error == "HTTP 504"
    assert operations.skip("acme").maybe_accepted


def test_a_probe_keeps_its_claim_while_it_waits_for_a_slow_rate_limit(site, monkeypatch):
    monkeypatch.setitem(refusals._BY_STATUS, 400, refusals.Refusal("invalid", 1, 1))
    site.configure(rate_limit="20/m", set_aside_after=0, claim_timeout=2, timeout=1).app()
    site.receiver.respond = lambda request: 400 if request.events == [1] else 200
    buffer_events("acme", [1, 2])
    first = threading.Thread(target=site.current.tasks[flush_app.name], args=["acme"])
    first.start()
    wait_until(lambda: site.receiver.requests)
    wait_until(lambda: flush_app("acme") or not first.is_alive())
    assert (site.receiver.events(), operations.status("acme").dead_events) == ([2], 1)


def test_no_extra_slot_is_given_without_a_thread(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    pool, ran = Pool(8, print, print), []
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        assert not pool.run_on_extra_slot("quick", lambda: ran.append("refused"))
    assert pool.run_on_extra_slot("quick", lambda: ran.append("lent"))
    pool.close()
    pool.wait_until_empty(10)
    assert ran == ["lent"]
