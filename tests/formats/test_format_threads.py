import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

import pytest

from celery_webhook_batch.delivery import format_threads
from celery_webhook_batch.delivery.format_limiter import TooSlow
from harness.processes import wait_until


class Context:
    """Records the threads that close their database connections."""

    def __init__(self):
        self.released = []

    def enter_thread(self):
        pass

    def call(self, function):
        return function()

    def release(self):
        self.released.append(threading.current_thread())


@pytest.fixture
def context():
    return Context()


@pytest.fixture
def threads(context, monkeypatch):
    monkeypatch.setattr(format_threads, "_IDLE_SECONDS", 60)
    threads = format_threads.FormatThreads(context)
    yield threads
    threads.close(60)


def test_calls_in_a_row_share_one_thread_and_its_connections(threads, context):
    [thread] = {threads.call(threading.current_thread) for _ in range(200)}
    assert context.released == []
    threads.close(60)
    assert context.released == [thread]


def test_a_hanging_call_holds_up_no_other_and_spare_threads_stay_idle(threads):
    all_running = threading.Barrier(5)
    with ThreadPoolExecutor(5) as callers:
        list(callers.map(threads.call, [lambda: all_running.wait(60)] * 5))
    assert len({threads.call(threading.current_thread) for _ in range(20)}) == 1


def test_idle_threads_close_their_connections_and_lose_no_call(threads, context, monkeypatch):
    monkeypatch.setattr(format_threads, "_IDLE_SECONDS", 0.0001)
    with ThreadPoolExecutor(4) as callers:
        used = set(callers.map(threads.call, [threading.current_thread] * 1000))
    wait_until(lambda: set(context.released) == used)


def test_the_caller_gets_the_error_and_lends_its_context_variables(threads):
    with pytest.raises(ZeroDivisionError):
        threads.call(lambda: 1 / 0)
    span = ContextVar("span")
    span.set("the attempt")
    assert threads.call(span.get) == "the attempt"


def test_a_call_that_gets_no_thread_is_postponed(threads, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    with pytest.raises(TooSlow):
        threads.call(int)
