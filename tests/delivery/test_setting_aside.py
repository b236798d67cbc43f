"""Tests of setting bad events aside, with real flushes and a simulated endpoint and clock."""

import json
import logging
import random

import pytest

from celery_webhook_batch import Endpoint, signals
from celery_webhook_batch.base.outcome import Outcome
from celery_webhook_batch.buffer import Append, Appender, Claims
from celery_webhook_batch.delivery import policy
from celery_webhook_batch.delivery.flush import Flush
from celery_webhook_batch.delivery.routes import Route
from celery_webhook_batch.runtime.inline_flush import _InlineHost
from celery_webhook_batch.runtime.reporter import Reporter


class Simulation:
    """Acts as the HTTP sender for one endpoint, and runs its flushes on a simulated clock.

    Each wait is skipped by moving the times that Redis holds into the past.
    """

    retry_after = None

    def __init__(self, buffer, redis, app_id, answer, **options):
        self.buffer, self.redis, self.app_id, self.answer = buffer, redis, app_id, answer
        self.endpoint = Endpoint("http://x.test", signer="none", set_aside_after=300, **options)
        self.clock, self.requests, self.accepted, self.response_seconds = 0, 0, [], 0.1

    def add(self, events):
        entries = [b"%d" % number for number in events]
        Appender(self.buffer.store).append_or_raise(
            Append.from_call(self.app_id, entries, None, "k")
        )

    def run(self, seconds=10**7):
        """Flush until no event waits or `seconds` pass, and return the simulated time used."""
        store, start = self.buffer.store, self.clock
        route = Route(self.endpoint.applied_to(store.settings), self.endpoint)
        while self.status().events and self.clock < start + seconds:
            self.skip(self.wait())
            # The pool stops a flush after 31 seconds.
            host, late = _InlineHost(None, eager=True), self.clock + 31
            host.must_stop = lambda late=late: self.clock > late
            Flush(self.app_id, route, Claims(store), self, Reporter(), host).run(None)
        return self.clock - start

    def wait(self):
        due = self.redis.hget(self.key(b"batch"), "due")
        seconds, microseconds = self.redis.time()
        return max(int(due or 0) / 1000 - seconds - microseconds / 10**6, 0)

    def skip(self, seconds):
        self.clock += seconds
        for kind, name in [
            (b"batch", "due"),
            (b"state", "refused_since"),
            (b"state", "failing_since"),
        ]:
            if seconds and self.redis.hexists(self.key(kind), name):
                self.redis.hincrby(self.key(kind), name, -int(seconds * 1000) - 1)

    def key(self, kind):
        return self.buffer.store.keys.of_kind(self.app_id, kind)

    def status(self):
        return self.buffer.inspection.statuses([self.app_id])[0]

    def dead(self):
        return [int(letter.json) for letter in self.buffer.inspection.dead_letters(self.app_id)]

    def prepare(self, app_id, endpoint, webhook_id, body, settings, traceparent, style):
        return json.loads(body)

    def send(self, body, write_hook):
        events = [body] if self.endpoint.envelope is False else body["events"]
        self.clock, self.requests = self.clock + self.response_seconds, self.requests + 1
        status = self.answer(events)
        self.accepted += events if status == 200 else []
        return Outcome(status, retry_after=self.retry_after)


@pytest.fixture
def simulate(make_buffer, redis, monkeypatch, caplog):
    caplog.set_level(logging.CRITICAL)
    monkeypatch.setattr(policy, "jitter", random.Random(0).uniform)
    buffer, names = make_buffer(), iter("abcdefgh")
    return lambda answer, **options: Simulation(
        buffer, redis.client, next(names), answer, **options
    )


def refusing(bad, status, chance=0, seed=0, by_chance=500):
    """Return an endpoint's behaviour: `status` for a batch with a bad event, and otherwise 200.

    With the probability `chance`, any batch gets the status `by_chance` in place of that.
    """
    luck = random.Random(seed).random
    return lambda events: by_chance if luck() < chance else status if set(events) & bad else 200


@pytest.mark.parametrize(("status", "rate"), [(500, 0.3), (500, 0.6), (500, 0.9), (404, 0.9)])
def test_random_refusals_set_nothing_aside_and_reorder_nothing(simulate, status, rate):
    shapes = [{}, {"envelope": False}, {"max_events": 5}, {"max_events": 2, "concurrency": 4}]
    for seed, options in enumerate(shapes):
        endpoint = simulate(refusing(set(), status, rate, seed, status), **options)
        endpoint.add(range(120))
        endpoint.run()
        assert (endpoint.accepted, endpoint.dead()) == (list(range(120)), [])


@pytest.mark.parametrize("status", [400, 500])
def test_among_random_500s_only_the_bad_events_are_set_aside(simulate, status):
    endpoint = simulate(refusing({20, 70}, status, 0.6))
    endpoint.add(range(120))
    endpoint.run()
    assert endpoint.dead() == [20, 70]
    assert endpoint.accepted == [n for n in range(120) if n not in (20, 70)]


@pytest.mark.parametrize("options", [{}, {"envelope": False}], ids=str)
@pytest.mark.parametrize("response_seconds", [0.01, 1.5])
def test_an_event_that_always_gets_500_is_set_aside_within_15_minutes(
    simulate, options, response_seconds
):
    endpoint = simulate(refusing({17}, 500), **options)
    endpoint.response_seconds = response_seconds
    endpoint.add(range(60))
    assert 300 < endpoint.run() < 900
    assert (endpoint.dead(), len(endpoint.accepted)) == ([17], 59)


@pytest.mark.parametrize("status", [401, 403, 404, 409, 413, 451])
def test_any_refusal_of_one_event_ends_with_that_event_set_aside(simulate, status):
    endpoint = simulate(refusing({17}, status))
    endpoint.add(range(60))
    assert 300 < endpoint.run(3600) < 900
    assert (endpoint.dead(), endpoint.accepted) == ([17], [n for n in range(60) if n != 17])


@pytest.mark.parametrize(
    ("status", "retry_after"), [(408, None), (429, None), (503, None), (409, "1"), (413, "1")]
)
def test_an_answer_that_is_no_refusal_sets_nothing_aside(simulate, status, retry_after):
    endpoint = simulate(refusing({0}, status), envelope=False)
    endpoint.retry_after = retry_after
    endpoint.add(range(3))
    endpoint.run(7200)
    assert (endpoint.dead(), endpoint.accepted) == ([], [])


@pytest.mark.parametrize(("status", "seconds_each"), [(400, 3), (422, 3), (500, 25)])
def test_after_the_first_bad_event_the_next_costs_seconds_and_is_no_incident(
    simulate, listen, status, seconds_each
):
    bad = set(range(7, 400, 20))
    endpoint = simulate(refusing(bad, status))
    endpoint.add(range(20))
    assert endpoint.run() > 300
    incidents = listen(signals.app_failing)
    endpoint.add(range(20, 400))
    assert endpoint.run() < 19 * seconds_each
    assert (endpoint.dead(), incidents) == (sorted(bad), [])
    assert endpoint.accepted == [n for n in range(400) if n not in bad]


def test_a_bad_event_that_came_last_is_tested_as_soon_as_another_comes(simulate):
    endpoint = simulate(refusing({0}, 400))
    endpoint.add([0])
    endpoint.run(3600)
    assert endpoint.dead() == []
    assert endpoint.wait() > 200
    endpoint.add([1])
    assert endpoint.run() < 2
    assert (endpoint.dead(), endpoint.accepted) == ([0], [1])


@pytest.mark.parametrize(
    ("status", "most_requests"), [(400, 140), (413, 140), (401, 330), (500, 330)]
)
def test_an_outage_of_an_endpoint_that_refused_single_events_sets_nothing_aside(
    simulate, status, most_requests
):
    endpoint = simulate(refusing({0}, status))
    endpoint.add(range(2))
    endpoint.run()
    endpoint.answer, endpoint.requests = lambda events: status, 0
    endpoint.add(range(2, 300))
    endpoint.run(3600)
    assert endpoint.requests < most_requests
    endpoint.answer = lambda events: 200
    endpoint.run()
    assert (endpoint.dead(), endpoint.accepted) == ([0], list(range(1, 300)))


def test_an_outage_that_ends_in_random_500s_sets_nothing_aside(simulate):
    for seed in range(8):
        endpoint = simulate(lambda events: 500)
        endpoint.add(range(30))
        endpoint.run(1200)
        endpoint.answer = refusing(set(), 500, 0.9, seed)
        endpoint.run()
        assert (sorted(endpoint.accepted), endpoint.dead()) == (list(range(30)), [])


@pytest.mark.parametrize("count", [5, 150])
def test_two_bad_events_in_a_row_are_set_aside_after_a_long_outage(simulate, count):
    endpoint = simulate(lambda events: 401)
    endpoint.add(range(count))
    endpoint.run(4 * 3600)
    endpoint.answer = refusing({0, 1}, 400)
    endpoint.run(3600)
    assert (endpoint.dead(), sorted(endpoint.accepted)) == ([0, 1], list(range(2, count)))


def test_two_bad_events_in_a_row_are_set_aside_when_a_flush_has_time_for_two_requests(simulate):
    endpoint = simulate(refusing({0, 1}, 400), envelope=False)
    endpoint.response_seconds = 20
    endpoint.add(range(3))
    endpoint.run(4 * 3600)
    assert (endpoint.dead(), endpoint.accepted) == ([0, 1], [2])


@pytest.mark.parametrize("statuses", [(404, 409), (400, 400, 409)], ids=str)
def test_an_event_whose_refusals_vary_is_set_aside(simulate, statuses):
    endpoint = simulate(lambda events: choose(statuses) if 0 in events else 200)
    choose = random.Random(0).choice
    endpoint.add(range(3))
    endpoint.run(3600)
    assert (endpoint.dead(), endpoint.accepted) == ([0], [1, 2])
