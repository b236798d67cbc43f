import email.utils
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from celery_webhook_batch.base.outcome import Outcome
from celery_webhook_batch.buffer import Batch, Failure, Wave
from celery_webhook_batch.config.settings import Settings
from celery_webhook_batch.delivery import policy
from celery_webhook_batch.delivery.pacer import Pacer
from celery_webhook_batch.delivery.routes import Route
from celery_webhook_batch.http.retry_after import retry_after


@pytest.mark.parametrize(("attempt", "most"), [(1, 1), (2, 2), (5, 16), (10, 300), (10**6, 300)])
def test_backoff_doubles_with_jitter_up_to_its_limit(attempt, most):
    waits = {policy.backoff(attempt, 1, 300) for _ in range(50)}
    assert len(waits) > 1
    assert all(most * 0.75 <= wait <= most for wait in waits)


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        *[(None, 0), ("120", 120), (" 7 ", 7), ("999999", 3600), ("-5", 0), ("nan", 0)],
        *[("soon", 0), ("Wed, 21 Oct 2015 07:28:00 GMT", 0), ("1 Jan 99999999999 00:00 GMT", 0)],
    ],
)
def test_retry_after(header, seconds):
    assert retry_after(header) == seconds


def test_retry_after_may_be_a_date():
    header = email.utils.formatdate(time.time() + 600, usegmt=True)
    assert retry_after(header) == pytest.approx(600, abs=30)


@pytest.mark.parametrize(
    ("status", "size", "in_doubt", "overdue", "action", "still_in_doubt"),
    [
        (500, 2, False, False, "retry", False),
        (500, 2, True, False, "retry", True),
        (500, 2, True, True, "narrow", True),
        (503, 2, False, True, "retry", False),
        (504, 2, False, False, "retry", True),
        (400, 2, False, False, "narrow", False),
        (422, 2, True, False, "retry", True),
        (400, 1, False, True, "retry", False),
        (413, 2, False, False, "halve", False),
        (413, 2, True, False, "retry", False),
        (413, 1, False, False, "retry", False),
    ],
)
def test_what_a_status_means(status, size, in_doubt, overdue, action, still_in_doubt):
    batch = Batch("a", "token", "id", 0, "envelope", size, b"", 1, in_doubt)
    wave, route = Wave([batch], refused_for=60 * overdue), Route(Settings(set_aside_after=60), None)
    [verdict] = policy.decide(wave, [Failure(batch, Outcome(status))], route).batch_decisions
    assert (verdict.action, verdict.maybe_accepted) == (action, still_in_doubt)


def test_the_pacer_keeps_writes_apart_however_threads_arrive():
    pacer, times = Pacer(0.01, first_wait=0), []

    def write(_):
        with pacer.writing(deadline=time.monotonic() + 60):
            times.append(time.monotonic())

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(write, range(20)))
    assert min(later - earlier for earlier, later in pairwise(times)) >= 0.01
