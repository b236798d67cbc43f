from celery_webhook_batch.buffer import Wakeup
from celery_webhook_batch.delivery import user_threads
from celery_webhook_batch.delivery.fair_queue import FairQueue, QueuedFlush
from celery_webhook_batch.delivery.memory_budget import MemoryBudget


def add(line, party, count=1):
    for number in range(count):
        line.add(QueuedFlush(0, Wakeup(f"{party}{number}", ""), "", party))


def take(line, count):
    return [line.take().party for _ in range(count)]


def test_a_party_with_thousands_of_turns_takes_no_more_seats_than_another():
    line = FairQueue()
    add(line, "flood", 5000), add(line, "other", 50)
    assert take(line, 100).count("other") == 50


def test_a_newcomer_goes_at_once_and_the_oldest_still_move():
    line = FairQueue()
    for party in range(100):
        add(line, f"old{party}", 100)
    take(line, 7)
    served = []
    for number in range(300):
        add(line, f"new{number}")
        served += take(line, 2)
        assert f"new{number}" in served[-2:]
    assert {f"old{party}" for party in range(100)} <= set(served)


def test_one_that_shared_a_message_with_the_end_of_a_burst_goes_at_once():
    line = FairQueue()
    for party in range(100):
        add(line, f"message{party}", 100)
    take(line, 7)
    line.add(last := QueuedFlush(1, Wakeup("quiet", "1"), "", "message99"))
    assert last in (line.take(), line.take())


def test_busy_apps_leave_room_and_a_quiet_one_is_never_held_back():
    allowance, apps = MemoryBudget(32 * 2**20), [str(number) for number in range(300)]
    while hungry := [one for one in apps if not allowance.is_spent(one)]:
        for app_id in hungry:
            allowance.take(app_id, 10_000)
    for _ in range(20):
        allowance.take("quiet", 300)
    assert (allowance.is_full, allowance.is_spent("quiet")) == (False, False)
    for app_id in apps[1:]:
        allowance.give_back(app_id, 60_000)
    assert not allowance.is_spent("0")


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
