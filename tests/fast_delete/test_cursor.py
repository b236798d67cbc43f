"""Tests the cursor with tiny pages, while the list changes between any two of its calls."""

import itertools
import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from celery_webhook_batch import Control, FastDeleteError
from celery_webhook_batch.fast_delete import walk
from celery_webhook_batch.fast_delete.broker import Broker


class BusyQueue:
    def __init__(self, site):
        self.redis, self.control = site.redis.client, Control(site.app())
        site.current.send_task("NAME", task_id="ID")
        self._template = self.redis.rpop("celery")
        self._ids = itertools.count()

    def message(self, is_spam):
        raw = self._template.replace(b'"ID"', b'"%d"' % next(self._ids))
        return raw.replace(b'"NAME"', b'"spam"' if is_spam else b'"ham"')

    def contents(self):
        return self.redis.lrange("celery", 0, -1)

    def before_each_call(self, patch, disturb):
        run = Broker.run
        patch.setattr(Broker, "run", lambda *arguments: (disturb(), run(*arguments))[1])


@pytest.fixture
def queue(site):
    return BusyQueue(site)


def is_spam(raw):
    return json.loads(raw)["headers"]["task"] == "spam"


@settings(max_examples=300)
@given(
    spam=st.lists(st.booleans(), min_size=5, max_size=60),
    moves=st.lists(st.lists(st.sampled_from(["push", "pop", "restore", "delete"]), max_size=5)),
    window=st.integers(1, 6),
    removals=st.integers(1, 8),
    seed=st.integers(0, 99),
    deleting=st.booleans(),
)
def test_nothing_that_was_there_throughout_is_missed(
    queue, spam, moves, window, removals, seed, deleting
):
    redis, rng, steps = queue.redis, random.Random(seed), iter(moves)
    redis.delete("celery")
    original = [queue.message(flag) for flag in spam]
    redis.rpush("celery", *original)
    model, taken = list(original), []

    def disturb():
        for move in next(steps, ()):
            present = queue.contents()
            if move in ("push", "restore"):
                raw = queue.message(rng.random() < 0.5)
                (redis.lpush if move == "push" else redis.rpush)("celery", raw)
                model.insert(0 if move == "push" else len(model), raw)
            elif present:
                taken.append(present[-1] if move == "pop" else rng.choice(present))
                redis.lrem("celery", 1, taken[-1])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(walk, "MAX_SCAN_ENTRIES", window)
        patch.setattr(walk, "MAX_REMOVALS", removals)
        queue.before_each_call(patch, disturb)
        if deleting:
            removed = queue.control.delete_by_name("spam")
        else:
            found = [task.raw for task in queue.control.find_tasks("spam")]

    left = queue.contents()
    throughout = {raw for raw in original if is_spam(raw) and raw not in taken}
    assert left == [raw for raw in model if raw in left]
    if deleting:
        gone = set(model) - set(left) - set(taken)
        assert throughout <= gone
        assert all(map(is_spam, gone))
        assert len(gone) == removed
    else:
        assert throughout <= set(found)
        assert len(found) == len(set(found))
        assert all(map(is_spam, found))


def test_a_delete_ends_while_matches_are_pushed_faster_than_it_walks(queue, monkeypatch):
    original = [queue.message(True) for _ in range(30)]
    queue.redis.rpush("celery", *original)
    monkeypatch.setattr(walk, "MAX_SCAN_ENTRIES", 3)
    queue.before_each_call(
        monkeypatch, lambda: queue.redis.lpush("celery", *map(queue.message, [True] * 10))
    )
    queue.control.delete_by_name("spam")
    assert not set(original) & set(queue.contents())


def test_a_walk_that_cannot_finish_raises(queue, monkeypatch):
    queue.redis.rpush("celery", queue.message(False))
    monkeypatch.setattr(walk, "MAX_SCAN_ENTRIES", 2)
    queue.before_each_call(
        monkeypatch, lambda: queue.redis.rpush("celery", *map(queue.message, [False] * 3))
    )
    with pytest.raises(FastDeleteError, match="changed too fast"):
        queue.control.delete_by_name("spam")


def calls_of(queue, command):
    return queue.redis.info("commandstats").get(f"cmdstat_{command}", {"calls": 0})["calls"]


@pytest.mark.parametrize("workers_pop", [False, True])
@pytest.mark.parametrize("chosen_by", ["name", "where"])
def test_matches_of_many_scans_are_removed_together(queue, monkeypatch, chosen_by, workers_pop):
    original = [queue.message(chosen_by == "where" or n % 10 == 5) for n in range(1300)]
    matches, popped = set(original[5:1000:10]), []
    queue.redis.rpush("celery", *original)
    monkeypatch.setattr(walk, "MAX_SCAN_ENTRIES", 10)
    if workers_pop:
        queue.before_each_call(monkeypatch, lambda: popped.append(queue.redis.rpop("celery")))
    assert queue.control.delete_by_name("spam", where=lambda task: task.raw in matches) == 100
    assert queue.contents() == [raw for raw in original if raw not in matches and raw not in popped]
    # The matches lie in seven pages, of 1, 2, 4, ... 64 scans, and each removal calls LREM twice.
    assert calls_of(queue, "lrem") == 14


def test_a_missing_match_makes_only_the_rest_of_its_page_be_read_again(queue, monkeypatch):
    original = [queue.message(n % 2) for n in range(150)]
    queue.redis.rpush("celery", *original)
    monkeypatch.setattr(walk, "MAX_SCAN_ENTRIES", 10)
    seen = []

    def pop_after_the_last_scan(task):
        seen.append(task.raw)
        if task.raw == original[-1]:
            queue.redis.rpop("celery")
        return task.raw in original[1::4] or task.raw == original[-1]

    assert queue.control.delete_by_name("spam", where=pop_after_the_last_scan) == 37
    assert queue.contents() == [raw for raw in original if raw not in original[1::4]]
    assert {raw for raw in seen if seen.count(raw) > 1} <= set(original[-12:])


def test_a_removal_does_not_read_the_huge_messages_between_its_entries(queue, monkeypatch):
    monkeypatch.setattr(walk, "SCAN_BYTES", 20_000)
    huge = [queue.message(False) + b" " * walk.SCAN_BYTES for _ in range(15)]
    for raw in huge:
        queue.redis.rpush("celery", queue.message(True), queue.message(True), raw)
    run_remove_script, ranges = walk.Walk._run_remove_script, []

    def count_ranges(self, entries, *arguments):
        before = calls_of(queue, "lrange")
        result = run_remove_script(self, entries, *arguments)
        ranges.append((len(entries), calls_of(queue, "lrange") - before))
        return result

    monkeypatch.setattr(walk.Walk, "_run_remove_script", count_ranges)
    assert queue.control.delete_by_name("spam") == 30
    assert queue.contents() == huge
    assert {reads for removals, reads in ranges if removals > 6} == {0}
