"""A listed flush always has a lease or a message that will take it."""

import random
from types import SimpleNamespace

import pytest

from celery_webhook_batch.buffer import Wakeup, due_lists
from celery_webhook_batch.buffer.due_lists import Lease


@pytest.fixture
def lists(site, monkeypatch):
    monkeypatch.setattr(due_lists, "_LEASE_MS", 600_000)
    site.app()
    lists = site.runtime.due_lists
    return SimpleNamespace(
        add=lists.add, take=without_owners(lists.take), give_up=without_owners(lists.give_up)
    )


def without_owners(take):
    def take_flushes(*arguments, **keywords):
        taken = take(*arguments, **keywords)
        return taken._replace(flushes=[wakeup for wakeup, _ in taken.flushes])

    return take_flushes


def flushes(*numbers):
    return [Wakeup(f"an endpoint {number}", "1.5") for number in numbers]


def test_callers_publish_nothing_while_a_worker_holds_the_lease(lists):
    assert lists.add("q", flushes(1, 2), is_busy=False) == flushes(1)
    lease = Lease("q")
    assert lists.take(lease, is_last=False) == (flushes(2), False, None)
    assert lists.add("q", flushes(3), is_busy=False) == []
    assert lists.add("other", flushes(4), is_busy=False) == flushes(4)
    assert lists.take(lease, is_last=True) == (flushes(3), True, None)
    assert lists.add("q", flushes(5), is_busy=False) == flushes(5)


def test_a_busy_endpoint_gets_its_own_message_but_many_do_not(lists):
    lists.take(Lease("q"), is_last=False)
    published = [len(lists.add("q", flushes(number), is_busy=True)) for number in range(50)]
    assert published == [1] * 15 + [0] * 35


def test_a_lease_ends_with_its_share_and_its_holder_asks_for_the_next(lists):
    assert lists.add("q", flushes(*range(150)), is_busy=False) == flushes(0, 1)
    assert lists.take(Lease("q"), is_last=False) == (flushes(*range(1, 101)), True, *flushes(101))


def test_a_process_that_is_stopping_takes_nothing_and_passes_the_list_on(lists):
    lists.add("q", flushes(1, 2, 3), is_busy=False)
    assert lists.give_up(Lease("q")) == ([], True, *flushes(2))
    assert lists.take(Lease("q"), is_last=True) == (flushes(3), True, None)


def test_flushes_that_were_added_together_share_an_owner(site, lists):
    lists.take(lease := Lease("q"), is_last=False)
    for numbers in [(1, 2), (3,)]:
        lists.add("q", flushes(*numbers), is_busy=False)
    first, second, third = dict(site.runtime.due_lists.take(lease, is_last=True).flushes).values()
    assert first == second != third


def test_a_huge_burst_needs_few_messages(lists):
    assert len(lists.add("q", flushes(*range(20_000)), is_busy=False)) == 16
    assert len(lists.take(Lease("q"), is_last=False).flushes) == 1250


def test_a_full_redis_still_hands_out_what_is_listed(site, lists):
    lists.add("q", flushes(1, 2), is_busy=False)
    site.redis.client.config_set("maxmemory", 1)
    try:
        assert lists.take(Lease("q"), is_last=False).flushes == flushes(2)
    finally:
        site.redis.client.config_set("maxmemory", 0)


@pytest.mark.parametrize("seed", range(20))
def test_no_flush_is_left_behind_however_callers_and_workers_interleave(lists, seed):
    luck, added, taken, messages, leases = random.Random(seed), [], [], [], []

    def work():
        if messages and (not leases or luck.random() < 0.5):
            taken.append(messages.pop(0))
            leases.append(Lease("q"))
        lease, is_last = luck.choice(leases), luck.random() < 0.3
        result = lists.give_up(lease) if luck.random() < 0.2 else lists.take(lease, is_last=is_last)
        taken.extend(result.flushes)
        messages.extend(filter(None, [result.next_flush]))
        if result.has_ended:
            leases.remove(lease)

    for _ in range(60):
        if (messages or leases) and luck.random() < 0.6:
            work()
        else:
            new = flushes(*range(len(added), len(added) + luck.choice([1, 1, 3, 130])))
            added += new
            messages += lists.add("q", new, is_busy=luck.random() < 0.1)
    while messages or leases:
        work()
    assert set(taken) == set(added)
