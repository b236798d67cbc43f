"""The real flush and scripts against a simulated endpoint, which checks every promise as it goes.

Keys, concurrency, rate limits and refusals change at random, and workers die in mid-request.
"""

import itertools
import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from celery_webhook_batch import Endpoint, WrongState
from celery_webhook_batch.base.outcome import Outcome
from celery_webhook_batch.buffer import Append, Appender, Claims
from celery_webhook_batch.buffer.actions import act
from celery_webhook_batch.delivery.flush import Flush
from celery_webhook_batch.delivery.refusals import INVALID, is_time_to_test
from celery_webhook_batch.delivery.routes import Route
from celery_webhook_batch.runtime.reporter import Reporter
from tests.support.buffers import OpenBuffer

# Time moves in ticks, which are longer than every wait, so the real clock decides nothing.
TICK = 10_000
LONG = 0.5 * TICK


class Died(BaseException):
    pass


class Host:
    """A `FlushHost` that runs a flush's threads one after another, so that runs are repeatable."""

    slowest_pace, is_closing = "slow", False

    def __init__(self, on_wave, stop_after):
        self.note_claimed, self._threads, self._asked = on_wave, [], itertools.count()
        self._stop_after = stop_after

    def next_wave_wanted(self):
        return "any"

    def must_stop(self):
        return next(self._asked) >= self._stop_after

    def start_thread(self, function):
        self._threads.append(function)
        return True

    def call_user_code(self, function):
        return function()

    def wait(self, function):
        while getattr(function, "__name__", "") == "_join" and self._threads:
            self._threads.pop(0)()
        return function()


class Waves(RuleBasedStateMachine):
    def __init__(self, redis):
        super().__init__()
        self.redis = redis.client
        self.redis.flushall()
        self.buffer = OpenBuffer(redis.url, claim_timeout=LONG, retry_base=LONG, retry_max=LONG)
        self.store, self.numbers = self.buffer.store, itertools.count()
        self.key_of, self.bad, self.accepted, self.bodies = {}, set(), {}, {}
        self.unanswered = set()
        self.next_of_key = defaultdict(list)
        self.ever_dead, self.mishaps, self.in_outage = set(), [], False
        self.requests_in_this_tick, self.may_have_probed = 0, False
        self.configure(concurrency=1, max_events=3, envelope=True, set_aside=False, limited=False)

    @rule(
        concurrency=st.sampled_from([1, 2, 5]),
        max_events=st.sampled_from([1, 3, 6]),
        envelope=st.booleans(),
        set_aside=st.booleans(),
        limited=st.sampled_from([False, False, False, True]),
    )
    def configure(self, concurrency, max_events, envelope, set_aside, limited):
        self.time_passes()
        self.settings = replace(
            self.store.settings,
            concurrency=concurrency,
            max_events=max_events,
            set_aside_after=LONG if set_aside else None,
            rate_limit=1 / LONG if limited else 0,
        )
        self.endpoint = Endpoint("http://x.test", signer="none", envelope=envelope)

    @rule(
        calls=st.lists(st.tuples(st.sampled_from([None, *"abc"]), st.integers(0, 11)), max_size=25)
    )
    def append(self, calls):
        for key, luck in calls:
            number = next(self.numbers)
            self.key_of[number] = key
            self.next_of_key[key].append(number)
            self.bad |= {number} if luck == 11 else set()
            Appender(self.store).append_or_raise(Append.from_call("a", [b"%d" % number], None, key))

    @rule(
        mishaps=st.lists(st.sampled_from([None, None, None, 429, 503, "lost", "die"]), max_size=6),
        stop_after=st.sampled_from([0, 2, 999, 999]),
    )
    def flush(self, mishaps, stop_after):
        self.mishaps = mishaps
        route, host = Route(self.settings, self.endpoint), Host(self.check_wave, stop_after)
        flush = Flush("a", route, Claims(self.store), self, Reporter(), host)
        if self.settings.rate_limit:  # A second request would really sleep for the rate limit.
            host.must_stop, host.is_closing = lambda: True, True
        with suppress(Died):
            flush.run(None)

    @rule(begins=st.booleans())
    def outage(self, begins):
        self.in_outage = begins

    @rule()
    def time_passes(self):
        self.requests_in_this_tick = 0
        keys = self.store.keys
        self.redis.delete(keys.of_kind("a", b"lock"), keys.of_kind("a", b"rate"))
        for kind, name in [
            (b"batch", "due"),
            (b"state", "refused_since"),
            (b"state", "not_before"),
        ]:
            if self.redis.hexists(keys.of_kind("a", kind), name):
                self.redis.hincrby(keys.of_kind("a", kind), name, -TICK * 1000)

    @rule(action=st.sampled_from(["skip", "replay", "retry", "pause", "resume", "resume"]))
    def operate(self, action):
        before = self.dead()
        with suppress(WrongState):
            act(self.store, action, "a")
        self.ever_dead |= self.dead() - before
        if action == "skip":  # If an attempt is in flight, it happens later.
            self.ever_dead |= {int(e.json) for e in self.stored() if e.place == "batch"}

    def check_wave(self, wave):
        chain_of_key = {}
        for batch in wave.batches:
            assert batch.maybe_accepted or batch.webhook_id not in self.unanswered
            for key in filter(None, map(self.key_of.get, batch.events)):
                assert chain_of_key.setdefault(key, batch.chain) == batch.chain
        if wave.batches[0].webhook_id not in self.bodies and wave.batches[0].role == "unsent":
            assert len({batch.chain for batch in wave.batches}) <= self.settings.concurrency
        self.may_have_probed |= is_time_to_test(INVALID, wave, self.settings)

    def prepare(self, app_id, endpoint, webhook_id, body, settings, traceparent, style):
        return webhook_id, body

    def send(self, request, write_hook):
        webhook_id, body = request
        assert self.bodies.setdefault(webhook_id, body) == body
        self.requests_in_this_tick += 1
        assert self.requests_in_this_tick == 1 or not self.settings.rate_limit
        events = json.loads(body)
        events = events["events"] if isinstance(events, dict) else [events]
        mishap = self.mishaps.pop(0) if self.mishaps else None
        if isinstance(mishap, int):
            return Outcome(mishap)
        is_refused = self.in_outage or bool(self.bad.intersection(events))
        if not is_refused:
            self.accept(webhook_id, events)
        if mishap:
            self.unanswered.add(webhook_id)
        if mishap == "die":
            raise Died
        return (
            Outcome(error="lost", unanswered=True)
            if mishap
            else Outcome(400 if is_refused else 200)
        )

    def accept(self, webhook_id, events):
        for number in events:
            if number in self.accepted:
                # Only set_aside_after may split a batch that may have been accepted.
                assert self.accepted[number] == webhook_id or self.may_have_probed
                continue
            self.accepted[number] = webhook_id
            if key := self.key_of[number]:
                earlier = {n for n in self.next_of_key[key] if n < number} - set(self.accepted)
                assert earlier <= self.ever_dead | self.dead() or self.may_have_probed

    def stored(self):
        return list(self.buffer.inspection.undelivered("a"))

    def dead(self):
        return {int(event.json) for event in self.buffer.inspection.dead_letters("a")}

    @invariant()
    def nothing_is_lost_and_only_bad_events_are_set_aside(self):
        stored, dead = [int(event.json) for event in self.stored()], self.dead()
        assert len(set(stored) | dead) == len(stored) + len(dead)
        assert set(self.key_of) == {*stored, *dead, *self.accepted}
        assert dead <= self.bad | self.ever_dead
        self.ever_dead |= dead
        [status] = self.buffer.inspection.statuses(["a"])
        assert status.events + status.dead_events == len(stored) + len(dead)
        heading = 19
        assert status.bytes == sum(
            len(str(n)) + heading * bool(self.key_of[n]) for n in [*stored, *dead]
        )
        for key in "abc":
            in_order = [n for n in stored if self.key_of[n] == key and n not in self.ever_dead]
            assert in_order == sorted(in_order)

    def teardown(self):
        """With set_aside_after, every good event gets through by itself."""
        self.in_outage = False
        self.configure(concurrency=5, max_events=6, envelope=True, set_aside=True, limited=False)
        self.operate("resume")
        for _ in range(6 * len(self.bad) + 10):
            self.append([(None, 0)])
            self.time_passes()
            self.flush([], 999)
        assert self.stored() == []
        assert set(self.key_of) - set(self.accepted) <= self.bad | self.ever_dead
        self.store.link.close()


def test_waves_keep_every_promise(redis):
    options = settings(max_examples=120, stateful_step_count=40, phases=[Phase.generate])
    run_state_machine_as_test(lambda: Waves(redis), settings=options)
