"""Tests of events that an endpoint refuses, and of the signals and messages about them."""

import pytest

from celery_webhook_batch import buffer_events, flush_app, operations, signals
from celery_webhook_batch.operations.doctor import diagnose
from harness.processes import wait_until


@pytest.fixture
def site(site):
    return site.configure(retry_base=0.001, retry_max=0.001)


def refuse(site, bad, status=400):
    site.receiver.respond = lambda request: status if set(request.events) & set(bad) else 200


def flush_until(condition):
    """Flush until `condition` is true of the endpoint's status.

    The timeout is long, because setting twenty events aside for a 500 takes 3,400 requests.
    """
    wait_until(lambda: flush_app("acme") or condition(operations.status("acme")), timeout=100)


def dead():
    return [int(event.json) for event in operations.peek("acme") if event.place == "dead"]


@pytest.mark.parametrize("status", [400, 422])
def test_a_refusal_narrows_to_its_event_and_those_before_it_go(site, status):
    app = site.app()
    refuse(site, [37], status)
    buffer_events("acme", range(120), ordering_key="k")
    flush_until(lambda now: now.attempts == 3)
    assert site.receiver.events() == list(range(37))
    assert (operations.status("acme").refused_event, dead()) == ("37", [])
    assert (
        "blocked by an event that its endpoint refuses: 37"
        in site.command("webhooks", "status").stdout
    )
    assert any(
        "Blocked" in finding.message and "'acme'" in finding.message
        for finding in diagnose(app, 0.01)
    )
    assert operations.skip("acme").events == 1
    flush_until(lambda now: not now.events)
    assert site.receiver.events() == [n for n in range(120) if n != 37]
    assert len(site.receiver.batches()[-2].events) == 50


@pytest.mark.parametrize("status", [400, 500])
@pytest.mark.parametrize("bad", [[0], [7, 8, 9], range(20, 40), [3, 60, 61]], ids=str)
@pytest.mark.parametrize("concurrency", [1, 4])
def test_set_aside_after_makes_dead_letters_of_bad_events_only(
    site, listen, bad, status, concurrency
):
    heard = listen(signals.events_set_aside)
    site.configure(set_aside_after=0.02, concurrency=concurrency).app()
    refuse(site, bad, status)
    buffer_events("acme", range(200), ordering_key="k")
    flush_until(lambda now: not now.events)
    assert site.receiver.events() == [n for n in range(200) if n not in bad]
    assert dead() == list(bad)
    assert [(signal["events"], signal["reason"]) for signal in heard] == [(1, "refused")] * len(bad)
    assert operations.status("acme").dead_events == len(bad)


@pytest.mark.parametrize("concurrency", [1, 8])
def test_an_endpoint_that_refuses_everything_loses_nothing_and_is_not_flooded(site, concurrency):
    site.configure(set_aside_after=0, concurrency=concurrency).app()
    site.receiver.fail(400)
    buffer_events("acme", range(1000), ordering_key="k" if concurrency == 1 else None)
    flush_until(lambda now: now.attempts == 1)
    for attempts in range(2, 12):
        before = len(site.receiver.requests)
        flush_until(lambda now, attempts=attempts: now.attempts == attempts)
        assert len(site.receiver.requests) - before <= 5
    site.receiver.succeed()
    flush_until(lambda now: not now.events)
    assert dead() == []
    arrived = site.receiver.events()
    assert (arrived if concurrency == 1 else sorted(arrived)) == list(range(1000))
    assert len(site.receiver.batches()) <= 20 + 2 * concurrency + 2


@pytest.mark.parametrize("status", [400, 500])
def test_when_exhausted_skip_sets_no_good_event_aside_with_a_bad_one(site, status):
    site.configure(retry_for=0.05, when_exhausted="skip").app()
    refuse(site, [11, 30], status)
    buffer_events("acme", range(50))
    flush_until(lambda now: not now.events)
    assert (dead(), len(site.receiver.events())) == ([11, 30], 48)


def test_a_replayed_letter_that_is_refused_again_goes_back_and_blocks_nothing(site):
    site.configure(set_aside_after=0).app()
    refuse(site, [0])
    buffer_events("acme", range(3))
    flush_until(lambda now: not now.events)
    [letter] = operations.peek("acme")
    site.configure(set_aside_after=None).app()
    operations.replay("acme")
    buffer_events("acme", [3])
    flush_until(lambda now: not now.events)
    assert (site.receiver.events(), list(operations.peek("acme"))) == ([1, 2, 3], [letter])


def test_an_incident_is_signalled_once_and_a_brief_failure_is_not(site, listen):
    failing, recovered = listen(signals.app_failing), listen(signals.app_recovered)
    site.app()
    for failures, incidents in [(3, 0), (15, 1), (2, 1), (8, 2)]:
        site.receiver.fail(503, times=failures)
        buffer_events("acme", [1])
        flush_until(lambda now: not now.events)
        assert (len(failing), len(recovered)) == (incidents, incidents)
    assert (failing[0]["app_id"], failing[0]["error"]) == ("acme", "HTTP 503")
