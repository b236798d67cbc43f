"""Tests of how the flush queue and the memory for signals are shared among endpoints."""

from celery_webhook_batch.buffer import Wakeup
from celery_webhook_batch.delivery import user_threads
from celery_webhook_batch.delivery.fair_queue import FairQueue, QueuedFlush
from celery_webhook_batch.delivery.memory_budget import MemoryBudget


def add(queue, owner, count=1):
    for number in range(count):
        queue.add(QueuedFlush(0, Wakeup(f"{owner}{number}", ""), "", owner))


def take(queue, count):
    return [queue.take().owner for _ in range(count)]


def test_an_owner_with_thousands_of_flushes_takes_no_more_slots_than_another():
    queue = FairQueue()
    add(queue, "flood", 5000), add(queue, "other", 50)
    assert take(queue, 100).count("other") == 50


def test_a_newcomer_goes_at_once_and_the_oldest_still_move():
    queue = FairQueue()
    for owner in range(100):
        add(queue, f"old{owner}", 100)
    take(queue, 7)
    served = []
    for number in range(300):
        add(queue, f"new{number}")
        served += take(queue, 2)
        assert f"new{number}" in served[-2:]
    assert {f"old{owner}" for owner in range(100)} <= set(served)


def test_a_flush_that_shared_a_message_with_the_end_of_a_burst_goes_at_once():
    queue = FairQueue()
    for owner in range(100):
        add(queue, f"message{owner}", 100)
    take(queue, 7)
    queue.add(last := QueuedFlush(1, Wakeup("quiet", "1"), "", "message99"))
    assert last in (queue.take(), queue.take())


def test_busy_endpoints_leave_memory_free_and_a_quiet_one_is_never_held_back():
    budget, apps = MemoryBudget(32 * 2**20), [str(number) for number in range(300)]
    while hungry := [app_id for app_id in apps if not budget.is_over_share(app_id)]:
        for app_id in hungry:
            budget.take(app_id, 10_000)
    for _ in range(20):
        budget.take("quiet", 300)
    assert (budget.is_full, budget.is_over_share("quiet")) == (False, False)
    for app_id in apps[1:]:
        budget.give_back(app_id, 60_000)
    assert not budget.is_over_share("0")


def test_beyond_their_bound_only_signals_about_attempts_are_dropped(site, monkeypatch, caplog):
    monkeypatch.setattr(user_threads, "_MOST_BYTES", 3000)
    site.app()
    threads, sent = user_threads.UserThreads(site.runtime.user_context), []
    with threads._changed:  # No report is dealt with meanwhile.
        for number in range(5):
            threads.report(lambda number=number: sent.append(number), str(number), 0)
        threads.report(lambda: sent.append("paused"), "0", None)
    threads.close(30)
    assert (sent, caplog.text.count("too slow")) == ([0, 1, 2, "paused"], 1)
