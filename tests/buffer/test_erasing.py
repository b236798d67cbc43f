"""An erasure takes many steps, and a flush or an operator can move events between any two."""

import json
from contextlib import suppress
from itertools import count
from random import Random

import pytest

from celery_webhook_batch import WrongState
from celery_webhook_batch.base.outcome import Outcome
from celery_webhook_batch.buffer import BatchDecision, Failure, Wave, WaveDecision
from celery_webhook_batch.buffer.actions import act
from celery_webhook_batch.buffer.eraser import Eraser, digest_of
from celery_webhook_batch.buffer.inspection import Inspection

ERASED, KEPT = "erased", ["kept 1", "kept 2", "kept 3"]


def fail_next_batch(buffer):
    if batch := buffer.claim("a"):
        failure, decision = Failure(batch, Outcome(500)), WaveDecision([BatchDecision("retry")])
        buffer.claims.release(Wave([batch]), [failure], decision)


def move_events(buffer, random):
    """Fail the next batch, or split, skip or replay as an operator would, chosen at random."""
    action = random.choice(["fail", "fail", "fail", "split", "skip", "replay"])
    with suppress(WrongState):
        fail_next_batch(buffer) if action == "fail" else act(buffer.store, action, "a")


class InterruptedScriptRunner:
    """Wraps a `ScriptRunner`, and calls `interrupt` before each round trip to Redis."""

    def __init__(self, scripts, interrupt):
        self._scripts, self._interrupt = scripts, interrupt

    def __getattr__(self, name):
        if name.startswith("run"):
            self._interrupt()
        return getattr(self._scripts, name)


def stored(buffer):
    inspection = Inspection(buffer.store)
    events = [*inspection.undelivered("a"), *inspection.dead_letters("a")]
    return sorted(json.loads(event.json) for event in events)


def erase(scripts, values):
    digests = [digest_of(json.dumps(value)) for value in values]
    Eraser(scripts).erase("a", [], digests, set())


def test_an_erasure_that_returns_has_missed_no_event_that_moved(make_buffer, redis):
    buffer, finished = make_buffer(max_events=2), 0
    for random in map(Random, range(400)):
        redis.client.flushall()
        buffer.append_and_check_schedule("a", *random.sample([ERASED, *KEPT], 4))
        for _ in range(random.randrange(20)):
            move_events(buffer, random)

        def interrupt(random=random):
            for _ in range(random.choice([0, 0, 1, 2])):
                move_events(buffer, random)

        with suppress(WrongState):
            erase(InterruptedScriptRunner(buffer.store, interrupt), [ERASED])
            finished += 1
            assert stored(buffer) == KEPT
    assert finished > 100


def fail_and_skip(buffer):
    fail_next_batch(buffer)
    act(buffer.store, "skip", "a")


def erase_with_one_interruption(buffer, step, interrupt):
    steps = count()
    erase(
        InterruptedScriptRunner(buffer.store, lambda: next(steps) == step and interrupt()), [ERASED]
    )


@pytest.mark.parametrize("step", range(1, 8))
class TestOneMoveBetweenAnyTwoSteps:
    def test_the_only_batch_is_skipped(self, make_buffer, step):
        (buffer := make_buffer()).append_and_check_schedule("a", ERASED)
        fail_next_batch(buffer)

        def skip():
            with suppress(WrongState):  # The erasure may have taken the batch already.
                act(buffer.store, "skip", "a")

        erase_with_one_interruption(buffer, step, skip)
        assert stored(buffer) == []

    @pytest.mark.parametrize("is_replayed", [False, True])
    def test_an_earlier_dead_letter_leaves(self, make_buffer, step, is_replayed):
        (buffer := make_buffer(max_events=1)).append_and_check_schedule("a", "other", ERASED)
        fail_and_skip(buffer)
        fail_and_skip(buffer)

        def replay():
            act(buffer.store, "replay", "a")
            buffer.acknowledge(buffer.claim("a"))

        remove = replay if is_replayed else lambda: erase(buffer.store, ["other"])
        erase_with_one_interruption(buffer, step, remove)
        assert stored(buffer) == []

    def test_an_earlier_waiting_event_is_erased(self, make_buffer, step):
        """A step reads 1,008 events, so the event to erase would be the first of the next step."""
        (buffer := make_buffer()).append_and_check_schedule("a", "other", *range(1007), ERASED)
        erase_with_one_interruption(buffer, step, lambda: erase(buffer.store, ["other"]))
        assert stored(buffer) == list(range(1007))
