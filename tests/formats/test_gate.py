import threading
from contextlib import contextmanager

import pytest

from celery_webhook_batch.delivery import format_limiter
from harness.processes import wait_until


@contextmanager
def stuck(its, parties):
    def enter(party):
        with its.admitting(party):
            inside.append(party)
            end.wait(60)

    end, inside = threading.Event(), []
    for party in parties:
        threading.Thread(target=enter, args=[party]).start()
    try:
        yield inside
    finally:
        end.set()


def test_few_quick_calls_run_at_once(monkeypatch):
    monkeypatch.setattr(format_limiter, "_SLOW_SECONDS", 60)
    its = format_limiter.FormatLimiter("a")
    with stuck(its, range(9)) as inside:
        wait_until(lambda: len(inside) + its._waiting == 9)
        assert len(inside) == 4
    wait_until(lambda: len(inside) == 9)


def test_one_party_cannot_take_all_the_room():
    its = format_limiter.FormatLimiter("a")
    with stuck(its, "a" * 40) as inside:
        wait_until(lambda: len(inside) + its._waiting == 40)
        with its.admitting("b"):
            assert len(inside) == 4


def test_beyond_the_limit_a_caller_is_sent_away():
    its = format_limiter.FormatLimiter("a")
    with stuck(its, range(32)) as inside:
        wait_until(lambda: len(inside) == 32)
        with pytest.raises(format_limiter.TooSlow, match="'a' is slow"), its.admitting("other"):
            pass
