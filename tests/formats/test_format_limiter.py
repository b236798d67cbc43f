import threading
from contextlib import contextmanager

import pytest

from celery_webhook_batch.delivery import format_limiter
from harness.processes import wait_until


@contextmanager
def stuck(limiter, owners):
    """Start a call that hangs for each owner, and yield a list of the owners that were admitted."""

    def enter(owner):
        with limiter.admitting(owner):
            admitted.append(owner)
            end.wait(60)

    end, admitted = threading.Event(), []
    for owner in owners:
        threading.Thread(target=enter, args=[owner]).start()
    try:
        yield admitted
    finally:
        end.set()


def test_few_quick_calls_run_at_once(monkeypatch):
    monkeypatch.setattr(format_limiter, "_SLOW_SECONDS", 60)
    limiter = format_limiter.FormatLimiter("a")
    with stuck(limiter, range(9)) as admitted:
        wait_until(lambda: len(admitted) + limiter._waiting == 9)
        assert len(admitted) == 4
    wait_until(lambda: len(admitted) == 9)


def test_one_owner_cannot_take_all_the_capacity():
    limiter = format_limiter.FormatLimiter("a")
    with stuck(limiter, "a" * 40) as admitted:
        wait_until(lambda: len(admitted) + limiter._waiting == 40)
        with limiter.admitting("b"):
            assert len(admitted) == 4


def test_beyond_the_limit_a_caller_gets_too_slow():
    limiter = format_limiter.FormatLimiter("a")
    with stuck(limiter, range(32)) as admitted:
        wait_until(lambda: len(admitted) == 32)
        with pytest.raises(format_limiter.TooSlow, match="'a' is slow"), limiter.admitting("other"):
            pass
