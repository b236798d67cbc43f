"""Compares the real Lua scripts with an exact Python model, under lost, late and doubled calls.

The model covers an endpoint that is sent one batch at a time.
"""

import itertools
import json
from dataclasses import dataclass, field, replace
from functools import partial

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from celery_webhook_batch import WrongState
from celery_webhook_batch.base.outcome import Outcome
from celery_webhook_batch.buffer import BatchLimits, Claims, Failure, Wakeup, Wave, Window
from celery_webhook_batch.buffer.actions import act
from celery_webhook_batch.delivery import policy
from celery_webhook_batch.delivery.routes import Route
from tests.support.buffers import OpenBuffer
from tests.support.variants import first_and_variants

# Time moves in ticks, and every timeout falls between two ticks, so the real clock has no effect.
TICK = 10_000
CLAIM, WAIT, RETRY_FOR = 1.5 * TICK, 0.5 * TICK, 2.5 * TICK
LIMITS, EVENT_BYTES = BatchLimits(4, 10_000), 6
APPS = ["a", "a:b"]

apps, picks, lossy = st.sampled_from([APPS[0], *APPS]), st.integers(0, 5), st.booleans()


@dataclass
class Head:
    """The model of a batch: the one at the front of the backlog, or a dead letter."""

    id: str
    events: list
    token: str | None = None
    due: float = 0
    unsure: bool = False
    request: str | None = None
    is_replay: bool = False


@dataclass
class App:
    """The model of one endpoint's state in Redis."""

    waiting: list = field(default_factory=list)
    head: Head | None = None
    dead: list = field(default_factory=list)
    replay: int = 0
    paused: str | None = None
    parked: bool = False
    failing_since: float | None = None
    #: How many events still go one by one, after an operator's split.
    singles: int = 0
    #: The size limit after a 413, and for how many more batches it holds.
    cap: int = 0
    capped: int = 0
    purged_tokens: set = field(default_factory=set, compare=False)

    def next_batch(self):
        """Return the first waiting events that fit the limits. Every event has the same size."""
        fitting = max((self.cap + 1) // (EVENT_BYTES + 1), 1) if self.capped else LIMITS.max_events
        return self.waiting[: min(fitting, 1 if self.singles else LIMITS.max_events)]

    def forget_limits_if_idle(self):
        if not (self.has_work or self.paused):
            self.singles = self.cap = self.capped = 0
            self.parked = False

    @property
    def has_work(self):
        return bool(self.waiting or self.head or self.replay)

    def unblock(self, request, by_operator=True):
        count = len(self.head.events)
        if request == "split" and by_operator:
            self.singles += count
        elif request == "split":
            self.cap, self.capped = count * (EVENT_BYTES + 1) // 2, 50
        if request == "skip":
            self.dead.append(self.head)
        else:
            self.waiting[:0] = self.head.events
        self.head = self.failing_since = None
        self.forget_limits_if_idle()


class Protocol(RuleBasedStateMachine):
    def __init__(self, redis):
        super().__init__()
        self.redis = redis.client
        self.redis.flushall()
        self.buffer = OpenBuffer(
            redis.url, claim_timeout=CLAIM, lock_timeout=WAIT, retry_for=RETRY_FOR
        )
        self.store = self.buffer.store
        self.buffer.claims = Claims(self.store, lookahead=TICK)
        self.now, self.numbers = 0, itertools.count(10 ** (EVENT_BYTES - 1))
        self.apps = {app_id: App() for app_id in APPS}
        self.bodies, self.messages, self.batches, self.past_calls = {}, [], [], []

    def send(self, call, lose_reply):
        """Make a call. With `lose_reply` it runs twice, and the caller sees the second reply."""
        link, execute = self.store.link, self.store.link.execute
        if lose_reply:
            link.execute = lambda *a, **k: (execute(*a, **k), execute(*a, **k))[1]
        try:
            return call()
        finally:
            vars(link).pop("execute", None)

    def follow(self, app_id, step):
        """Check a batch that a script returned against the model, or queue a flush message."""
        if isinstance(step, Wakeup | str):
            assert not self.apps[app_id].parked
            self.messages.append((app_id, getattr(step, "ticket", step)))
        if not isinstance(step, Wave):
            return
        [step] = step.batches
        app = self.apps[app_id]
        if app.head is None and app.replay:
            app.head, app.replay = (
                replace(app.dead.pop(0), unsure=True, request=None, is_replay=True),
                app.replay - 1,
            )
        elif app.head is None:
            assert step.webhook_id not in self.bodies
            app.head = Head(step.webhook_id, app.next_batch())
            app.singles, app.capped = max(app.singles - 1, 0), max(app.capped - 1, 0)
            del app.waiting[: step.size]
        assert (step.webhook_id, step.events) == (app.head.id, app.head.events)
        assert self.bodies.setdefault(step.webhook_id, step.body) == step.body
        app.head.token, app.head.due = step.token, self.now + CLAIM
        self.batches.insert(0, step)

    def do_claim(self, app_id, ticket, token, lose_reply=False):
        app, state = self.apps[app_id], self.store.keys.of_kind(app_id, b"state")
        valid = ticket is None or self.redis.hget(state, "ticket") == ticket.encode()
        step = self.send(
            partial(self.buffer.claims.claim, app_id, LIMITS, ticket, token=token), lose_reply
        )
        if app.head and app.head.token == token:
            assert step.batches[0].webhook_id == app.head.id
            app.head.due = self.now + CLAIM
            return
        free = valid and not app.paused and not (app.head and app.head.due > self.now)
        if free and app.head and app.head.token:
            app.head.unsure = True
            if app.failing_since is None:
                app.failing_since = self.now
            if app.head.request:
                app.unblock(app.head.request)
        assert isinstance(step, Wave) == (free and app.has_work)
        self.follow(app_id, step)

    def owns(self, batch):
        head = self.apps[batch.app_id].head
        return bool(head) and (head.id, head.token) == (batch.webhook_id, batch.token)

    def do_acknowledge(self, batch, wanted, lose_reply=False):
        app, owns = self.apps[batch.app_id], self.owns(batch)
        call = partial(self.buffer.claims.acknowledge, batch, Outcome(200), LIMITS, wanted)
        settlement = self.send(call, lose_reply)
        step = settlement.next_step
        assert settlement.owned == (owns and not lose_reply)
        if owns:
            app.head = app.failing_since = None
            app.forget_limits_if_idle()
            assert not (app.paused and step)
            self.follow(batch.app_id, step)

    def do_fail(self, batch, verdict, unsure, when_exhausted, lose_reply=False):
        app, expected = self.apps[batch.app_id], "stale"
        if self.owns(batch):
            head, expected = app.head, "retry"
            head.token, head.due, head.unsure = None, self.now + WAIT, head.unsure or unsure
            if app.failing_since is None:
                app.failing_since = self.now
            exhausted = self.now - app.failing_since > RETRY_FOR
            if head.request:
                expected = head.request
            elif verdict == "split" and head.is_replay:
                expected = "skip"
            elif verdict == "split" and len(head.events) > 1 and not head.unsure:
                expected = "split"
            elif verdict != "gone" and exhausted and when_exhausted == "skip":
                expected = "skip"
            elif not app.paused and (verdict == "gone" or exhausted):
                expected = app.paused = "gone" if verdict == "gone" else "exhausted"
            head.unsure = head.unsure and (unsure or verdict != "split")
            if verdict == "split" and len(head.events) == 1 and not head.is_replay:
                app.capped = 0
            if expected in ("skip", "split"):
                app.unblock(expected, by_operator=bool(head.request))
        outcome = Outcome({"retry": 503, "split": 413, "gone": 410}[verdict], unanswered=unsure)
        route = Route(replace(self.store.settings, when_exhausted=when_exhausted), None)
        wave, failures = Wave([batch]), [Failure(batch, outcome)]
        decision = policy.decide(wave, failures, route)._replace(wait=WAIT)
        settlement = self.send(
            partial(self.buffer.claims.release, wave, failures, decision), lose_reply
        )
        result, step = (
            settlement.paused or [*settlement.actions, settlement.result][0],
            settlement.next_step,
        )
        result = {"halve": "split", "return": "skip"}.get(result, result)
        if expected == "stale" and batch.token in app.purged_tokens:
            expected = "purged"
        assert result == expected or (lose_reply and result in ("stale", "purged"))
        self.follow(batch.app_id, step)

    def call(self, method, *arguments, lose_reply):
        self.past_calls.insert(0, partial(method, *arguments))
        method(*arguments, lose_reply)

    @rule(app_id=apps, count=st.integers(1, 5), lose_reply=lossy)
    def append(self, app_id, count, lose_reply):
        app, events = self.apps[app_id], list(itertools.islice(self.numbers, count))
        ticket = self.send(
            partial(self.buffer.append_and_check_schedule, app_id, *events), lose_reply
        )
        if ticket and not lose_reply:
            assert not app.paused
            assert not (app.head and app.head.due > self.now)
        app.waiting += events
        self.follow(app_id, ticket)

    @rule(app_id=apps, lose_reply=lossy)
    def claim_with_no_ticket(self, app_id, lose_reply):
        self.call(self.do_claim, app_id, None, f"t{next(self.numbers)}", lose_reply=lose_reply)

    @precondition(lambda self: self.messages)
    @rule(pick=picks, lose_reply=lossy)
    def deliver_a_message_perhaps_again(self, pick, lose_reply):
        message = self.messages[-1 - pick % len(self.messages)]
        self.call(self.do_claim, *message, f"t{next(self.numbers)}", lose_reply=lose_reply)

    @precondition(lambda self: self.batches)
    @rule(pick=st.integers(0, 1), wanted=st.sampled_from(["none", "full", "any"]), lose_reply=lossy)
    def acknowledge(self, pick, wanted, lose_reply):
        batch = self.batches[pick % len(self.batches)]
        self.call(self.do_acknowledge, batch, wanted, lose_reply=lose_reply)

    @precondition(lambda self: self.batches)
    @rule(
        verdict=st.sampled_from(["retry", "split", "gone"]),
        unsure=st.booleans(),
        when_exhausted=st.sampled_from(["pause", "skip"]),
        lose_reply=lossy,
    )
    def fail(self, verdict, unsure, when_exhausted, lose_reply):
        self.call(
            self.do_fail, self.batches[0], verdict, unsure, when_exhausted, lose_reply=lose_reply
        )

    @precondition(lambda self: self.past_calls)
    @rule(pick=picks)
    def a_delayed_copy_arrives(self, pick):
        self.past_calls[pick % len(self.past_calls)]()

    @rule(ticks=st.integers(1, 3))
    def time_passes(self, ticks):
        self.now += ticks * TICK
        shift = -ticks * TICK * 1000
        for app_id in APPS:
            key = partial(self.store.keys.of_kind, app_id)
            self.redis.delete(key(b"lock"))
            self.redis.zadd(key(b"index"), {app_id: shift}, xx=True, incr=True)
            for kind, name in [
                (b"batch", "due"),
                (b"state", "failing_since"),
            ]:
                if self.redis.hexists(key(kind), name):
                    self.redis.hincrby(key(kind), name, shift)

    @rule(app_id=apps)
    def the_sweep_runs(self, app_id):
        app, ticket = self.apps[app_id], self.buffer.should_schedule_flush(app_id)
        if ticket:
            assert app.has_work
            assert not app.paused
            assert not (app.head and app.head.due > self.now)
            assert not self.buffer.should_schedule_flush(app_id)
        self.follow(app_id, ticket)

    @rule(app_id=apps, has_a_used_ticket=st.booleans())
    def park(self, app_id, has_a_used_ticket):
        Window(self.store).park(Wakeup(app_id, "1.0" if has_a_used_ticket else ""))
        self.apps[app_id].parked |= not has_a_used_ticket
        self.apps[app_id].forget_limits_if_idle()

    @rule(app_id=apps, action=st.sampled_from(["skip", "split"]))
    def unblock(self, app_id, action):
        self.operate(app_id, action)

    @rule(
        app_id=apps,
        action=st.sampled_from(["replay", "resume", "retry", "restart", "pause", "purge"]),
    )
    def operate(self, app_id, action):
        app = self.apps[app_id]
        head = app.head
        in_flight = bool(head and head.token and head.due > self.now)
        applies = {
            "pause": not app.paused,
            "resume": app.paused,
            "retry": not app.paused and not in_flight and app.has_work,
            "skip": head and app.failing_since is not None,
            "split": head and app.failing_since is not None,
            "replay": len(app.dead) > app.replay,
        }.get(action, True)
        try:
            _, ticket = act(self.store, action, app_id)
        except WrongState:
            assert not applies
            return
        assert applies
        if action == "purge":
            self.apps[app_id] = App(purged_tokens=app.purged_tokens | {head and head.token})
        elif action == "pause":
            app.paused = "operator"
        elif action == "replay":
            app.replay = len(app.dead)
        elif action in ("skip", "split"):
            app.paused = None if app.paused == "exhausted" else app.paused
            if in_flight:
                head.request = action
            else:
                app.unblock(action)
        else:
            app.paused, app.parked = None, app.parked and action != "restart"
            if action != "retry" and app.failing_since is not None:
                app.failing_since = self.now
            if head and not head.token:
                head.due = self.now
            app.forget_limits_if_idle()
        self.follow(app_id, ticket)

    @invariant()
    def nothing_is_lost_order_holds_and_the_sweep_can_find_all_work(self):
        inspection = self.buffer.inspection
        for (app_id, app), status in zip(self.apps.items(), inspection.statuses(APPS), strict=True):
            live = (app.head.events if app.head else []) + app.waiting
            dead = [(letter.id, event) for letter in app.dead for event in letter.events]
            assert [json.loads(event.json) for event in inspection.undelivered(app_id)] == live
            assert [
                (e.webhook_id, json.loads(e.json)) for e in inspection.dead_letters(app_id)
            ] == dead
            assert status.bytes == sum(len(str(event)) for event in live + [e for _, e in dead])
            assert status.events == len(live) + sum(len(d.events) for d in app.dead[: app.replay])
            assert (status.paused_reason, status.dead_letters) == (
                app.paused,
                len(app.dead) - app.replay,
            )
            score = self.redis.zscore(self.store.keys.of_kind(app_id, b"index"), app_id)
            assert (score is not None) == bool(app.has_work or app.paused or app.dead)
            if app.has_work and not (app.paused or app.parked):
                assert score < (self.redis.time()[0] + 2 * TICK) * 1000

    def teardown(self):
        """Check that the sweep alone gets the rest delivered, and that no lasting key remains."""
        for app_id in APPS:
            self.operate(app_id, "restart")
        for _ in range(3):  # A skip that was waiting makes one more dead letter.
            for app_id in APPS:
                self.operate(app_id, "replay")
            self.time_passes(2)
            for app_id in self.buffer.due_apps():
                self.do_claim(app_id, self.buffer.should_schedule_flush(app_id), "last")
                while self.apps[app_id].head:
                    self.do_acknowledge(self.batches[0], "any")
        assert all(app == App() for app in self.apps.values())
        assert [key for key in self.redis.keys() if self.redis.ttl(key) == -1] == []
        self.store.link.close()


@pytest.mark.parametrize("walks", first_and_variants(50, 200))
def test_the_scripts_agree_with_the_model(redis, walks):
    # No shrinking: it takes minutes. Add Phase.shrink to study a failure.
    options = settings(max_examples=walks, stateful_step_count=50, phases=[Phase.generate])
    run_state_machine_as_test(lambda: Protocol(redis), settings=options)
