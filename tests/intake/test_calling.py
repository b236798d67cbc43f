"""Tests of `connect`, the async calls, third parties' formats and the testing helpers."""

import asyncio
import datetime
import gc
import threading
import urllib.error
import urllib.request

import blinker
import pusher
import pytest
from celery.signals import task_success
from celery.utils.dispatch import Signal

from celery_webhook_batch import (
    InvalidEvent,
    UnknownApp,
    abuffer_event,
    abuffer_events,
    buffer_event,
    connect,
    flush_app,
)
from celery_webhook_batch.testing import Receiver
from harness.processes import free_port
from tests.support.docs import run_example


@pytest.fixture
def offline(site):
    site.conf["broker_url"] = f"redis://127.0.0.1:{free_port()}"
    site.app()


@pytest.mark.parametrize("make_signal", [blinker.Signal, Signal])
def test_connect_holds_its_function_filters_senders_and_disconnects(
    offline, webhook_events, make_signal
):
    signal = make_signal()
    connect(signal, lambda sender, n, **_: ("globex", n) if n == 1 else None)
    gc.collect()

    @connect(signal, sender="shop")
    def to_event(sender, n, **_):
        return "acme", n

    assert connect(signal, to_event.__wrapped__, sender="shop") is to_event
    assert to_event("anyone", n=9) == ("acme", 9)
    signal.send("other", n=1)
    signal.send("shop", n=2)
    to_event.disconnect()
    signal.send("shop", n=3)
    assert webhook_events == [("globex", 1), ("acme", 2)]


def test_two_subscriptions_to_one_celery_signal_are_separate(offline, webhook_events):
    signal = Signal()
    connect(signal, lambda **_: ("acme", "first"))
    second = connect(signal, lambda **_: ("acme", "second"))
    signal.send(None)
    second.disconnect()
    signal.send(None)
    assert webhook_events.events() == ["first", "second", "first"]


def test_a_function_that_returns_only_the_event_is_told_so(offline):
    signal = blinker.Signal()
    connect(signal, lambda sender: {"a": 1, "b": 2})
    with pytest.raises(InvalidEvent, match="must return"):
        signal.send()


def test_our_own_tasks_make_no_events(site):
    site.conf["task_always_eager"] = True
    app = site.app()

    @app.task(name="work", shared=False)
    def work():
        return None

    subscription = connect(task_success, lambda sender, **_: ("acme", sender.name))
    try:
        work.delay()
    finally:
        subscription.disconnect()
    assert site.receiver.events() == ["work"]


def test_async_calls_leave_the_loop_running(site, relay):
    site.configure(redis_url=relay.url).app()
    arrived, loop_ran = threading.Event(), threading.Event()
    relay.fault = lambda chunk: (arrived.set(), loop_ran.wait(), None)[-1]

    async def main():
        call = asyncio.create_task(abuffer_event("acme", 1))
        while not arrived.is_set():
            await asyncio.sleep(0.001)
        loop_ran.set()
        await call
        await abuffer_events("acme", [2, 3])
        with pytest.raises(UnknownApp):
            await abuffer_event("nobody", 1)

    asyncio.run(main())
    flush_app("acme")
    assert site.receiver.events() == [1, 2, 3]


def test_capture_validates_as_production_does_and_needs_no_redis(offline, webhook_events):
    buffer_event("acme", {"day": datetime.date(2030, 1, 2)}, idempotency_key=1)
    buffer_event("acme", "repeat", idempotency_key=1)
    with pytest.raises(UnknownApp):
        buffer_event("nobody", 1)
    with pytest.raises(InvalidEvent):
        buffer_event("acme", float("nan"))
    assert webhook_events == [("acme", {"day": "2030-01-02"})]
    assert (webhook_events[0].app_id, webhook_events.events("globex")) == ("acme", [])


def test_the_receiver_refuses_a_bad_signature(site):
    site.configure(endpoints={"acme": {"url": site.receiver.url, "secret": "whsec_AAAA"}}).app()
    buffer_event("acme", 1)
    flush_app("acme")
    with pytest.raises(urllib.error.HTTPError, match="401"):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(site.receiver.url, b"{}")
    assert [request.status for request in site.receiver.requests] == [401, 401]
    assert site.receiver.events() == []


def test_the_pusher_library_accepts_the_documented_signer(site, monkeypatch):
    monkeypatch.setenv("PUSHER_KEY", "key")
    monkeypatch.setenv("PUSHER_SECRET", "secret")
    endpoint = run_example("pusher_style.py")["ENDPOINTS"]["chat"]
    with Receiver(verify=False) as receiver:
        site.configure(endpoints={"chat": {**endpoint, "url": receiver.url}}).app()
        buffer_event("chat", {"name": "channel_occupied", "channel": "é"})
        flush_app("chat")
    [request] = receiver.requests
    signed = (
        request.headers["x-pusher-key"],
        request.headers["x-pusher-signature"],
        request.body.decode(),
    )
    webhook = pusher.Pusher("1", "key", "secret").validate_webhook(*signed)
    assert webhook["events"] == [{"name": "channel_occupied", "channel": "é"}]
    assert pusher.Pusher("1", "key", "wrong").validate_webhook(*signed) is None


def test_the_docs_example_of_a_test(offline, webhook_events):
    names = run_example("test_orders.py", pay=lambda n: buffer_event("acme", {"paid": n}))
    names["test_paying_tells_the_partner"](webhook_events)


def test_the_docs_example_of_an_end_to_end_test(request, redis, webhook_receiver, monkeypatch):
    monkeypatch.setenv("REDIS_URL", redis.url)
    run_example("test_end_to_end.py")["test_delivery"](request, webhook_receiver)
