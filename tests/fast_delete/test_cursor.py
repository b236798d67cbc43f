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
    spam=st.lists(st.booleans(), min_size=5, max_size=40),
    moves=st.lists(st.lists(st.sampled_from(["push", "pop", "restore", "delete"]), max_size=5)),
    window=st.integers(1, 6),
    removals=st.integers(1, 3),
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
        patch.setattr(walk, "MAX_PAGE_ENTRIES", window)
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
    monkeypatch.setattr(walk, "MAX_PAGE_ENTRIES", 3)
    queue.before_each_call(
        monkeypatch, lambda: queue.redis.lpush("celery", *map(queue.message, [True] * 10))
    )
    queue.control.delete_by_name("spam")
    assert not set(original) & set(queue.contents())


def test_a_walk_that_cannot_finish_raises(queue, monkeypatch):
    queue.redis.rpush("celery", queue.message(False))
    monkeypatch.setattr(walk, "MAX_PAGE_ENTRIES", 2)
    queue.before_each_call(
        monkeypatch, lambda: queue.redis.rpush("celery", *map(queue.message, [False] * 3))
    )
    with pytest.raises(FastDeleteError, match="changed too fast"):
        queue.control.delete_by_name("spam")
