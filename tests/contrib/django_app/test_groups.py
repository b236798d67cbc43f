"""A process does the hub's work in groups, and no part of it waits for another."""

import threading

import pytest
from django.db import OperationalError, connection, transaction
from django.test.utils import CaptureQueriesContext

from celery_webhook_batch import (
    buffer_event,
    buffer_events,
    flush_app,
    operations,
    recover,
    signals,
)
from celery_webhook_batch.buffer import Claims, Wakeup
from celery_webhook_batch.contrib.django import history, publish, publish_many
from celery_webhook_batch.contrib.django.models import (
    BatchAttempt,
    Delivery,
    PendingNotice,
    SentBatch,
    WebhookEndpoint,
)
from celery_webhook_batch.delivery import feeding, recording, settling
from celery_webhook_batch.runtime.flushing import _CallersThread, run_flush
from celery_webhook_batch.runtime.reporting import Reporter
from harness.processes import wait_until
from tests.contrib.django_app.helpers import data, deliver


@pytest.fixture
def pool(site):
    """Starts flushes as a worker's task does."""
    site.configure(delay=0).app()
    yield lambda *app_ids: site.runtime.flusher.accept([Wakeup(one, "") for one in app_ids], None)
    site.runtime.close()


@pytest.fixture
def gate(pool):
    yield (opened := threading.Event())
    opened.set()


def delivered():
    return Delivery.objects.filter(state="delivered").count()


def test_a_hundred_flushes_make_no_more_queries_than_two(site, make_endpoint):
    def queries_for(count):
        wakeups = [Wakeup(make_endpoint(count).app_id, "") for _ in range(count)]
        publish("a", count, tenant=count)
        runtime, hub = site.runtime, site.runtime.hub
        how = (
            Claims(runtime.store),
            Reporter(runtime.recording.add),
            _CallersThread(runtime, eager=False),
        )
        with CaptureQueriesContext(connection) as queries:
            routes = feeding.prepare(hub, runtime.routes, runtime.window, wakeups)
            ends = {one[0]: run_flush(runtime, one, routes[one[0]], *how)[1] for one in wakeups}
            settling.settle(hub, runtime.window, ends)
            runtime.recording.write()
        return len(queries)

    assert queries_for(100) - queries_for(2) in (0, 1)  # SQLite takes few parameters at once.
    assert (delivered(), BatchAttempt.objects.count(), len(data(site))) == (102, 102, 102)


def test_one_app_whose_keys_are_damaged_holds_up_none_of_its_group(site, make_endpoint, pool):
    damaged, other = make_endpoint(), make_endpoint(path="/other")
    publish("a", 1, tenant="t")
    site.redis.client.hset(site.runtime.store.keys.one(damaged.app_id, b"state"), "format", 99)
    pool(damaged.app_id, other.app_id)
    wait_until(delivered)
    assert [one.path for one in site.receiver.requests] == ["/other"]


def test_a_task_class_that_raises_for_a_while_stops_nothing(site, make_endpoint, pool, monkeypatch):
    def raise_at_first(function):
        if threading.current_thread().name.endswith("read") and next(failures, None):
            raise OperationalError
        return as_task(function)

    failures, as_task = iter([True]), site.runtime.user_context.as_task
    monkeypatch.setattr(site.runtime.user_context, "as_task", raise_at_first)
    endpoint = make_endpoint()
    publish("a", 1, tenant="t")
    pool(endpoint.app_id)
    wait_until(delivered)


def test_reading_goes_on_while_writing_hangs(site, make_endpoint, pool, gate, monkeypatch):
    store, endpoint = site.runtime.hub.store, make_endpoint()
    monkeypatch.setattr(store, "settle", lambda x, settle=store.settle: gate.wait() and settle(x))
    for count in range(1, 4):
        publish("a", count, tenant="t")
        pool(endpoint.app_id)
        site.receiver.wait_for(count)
        wait_until(lambda: site.runtime.window.conditions([endpoint.app_id])[0].is_empty)
    assert (delivered(), endpoint.status().events) == (0, 0)
    gate.set()
    wait_until(lambda: delivered() == BatchAttempt.objects.count() == 3)
    assert data(site) == [1, 2, 3]


def test_a_receiver_of_signals_that_hangs_costs_the_history_nothing(
    site, make_endpoint, pool, gate
):
    def hang(**_):
        gate.wait()

    signals.batch_delivered.connect(hang)
    try:
        app_ids = [make_endpoint().app_id for _ in range(20)]
        publish("a", 1, tenant="t")
        pool(*app_ids)
        wait_until(lambda: delivered() == BatchAttempt.objects.count() == 20)
    finally:
        signals.batch_delivered.disconnect(hang)


def test_a_row_that_an_open_erasure_has_locked_is_left_for_later(site, make_endpoint, pool, beside):
    loud, quiet = make_endpoint("loud"), make_endpoint("quiet")
    event_id = publish("a", 1, tenant="loud")
    publish("a", 2, tenant="quiet")
    with transaction.atomic():
        history.erase(history.events(text=event_id))
        pool(loud.app_id, quiet.app_id)
        wait_until(lambda: len(data(site)) == 2 and beside(delivered).result() == 1)
        wait_until(lambda: beside(BatchAttempt.objects.count).result() == 1)
        transaction.set_rollback(True)
    wait_until(lambda: delivered() == BatchAttempt.objects.count() == 2)
    assert len(site.receiver.requests) == 2


if connection.vendor == "sqlite":  # There a writer has the whole database.
    del test_a_row_that_an_open_erasure_has_locked_is_left_for_later


class TestAFailingDatabase:
    @pytest.fixture
    def refuse(self, site, pool, monkeypatch):
        """The history refuses what `refuse.when` says."""

        def refuse(attempts):
            if any(map(refuse.when, attempts)):
                raise OperationalError("the server has gone away")
            return add(attempts)

        site.configure(max_events=1).app()
        add, refuse.when = site.runtime.hub.store.add_attempts, lambda _: True
        monkeypatch.setattr(site.runtime.hub.store, "add_attempts", refuse)
        monkeypatch.setattr(recording, "_SECONDS_BETWEEN_RETRIES", 0)
        return refuse

    def test_attempts_are_recorded_afterwards_in_their_true_order(self, site, pool, refuse):
        site.receiver.fail(503, times=1)
        buffer_events("acme", range(3))
        pool("acme")
        wait_until(lambda: operations.status("acme").attempts)
        operations.retry("acme")
        pool("acme")
        site.receiver.wait_for(3)
        refuse.when = lambda one: not one.delivered
        wait_until(lambda: BatchAttempt.objects.count() == 3)
        refuse.when = lambda _: False
        wait_until(lambda: BatchAttempt.objects.count() == 4)
        assert (
            list(SentBatch.objects.values_list("delivered", "last_result"))
            == [(True, "HTTP 200")] * 3
        )

    def test_beyond_the_bound_delivery_goes_on_and_the_log_counts(
        self, site, refuse, monkeypatch, caplog
    ):
        monkeypatch.setattr(site.runtime.recording._allowance, "_free", 5000)
        buffer_events("acme", range(20))
        wait_until(lambda: deliver() or len(site.receiver.events()) == 20)
        assert not site.runtime.recording.holds_back("acme")
        refuse.when = lambda _: False
        site.runtime.recording.write()
        assert BatchAttempt.objects.count() == 5
        assert "15 attempts are missing from the history" in caplog.text


def test_an_app_that_outruns_the_history_waits_for_it(site, pool, gate, monkeypatch):
    site.configure(max_events=1).app()
    store = site.runtime.hub.store
    monkeypatch.setattr(site.runtime.recording._allowance, "_free", 1_000_000)
    monkeypatch.setattr(recording, "_PATIENCE", 600)
    monkeypatch.setattr(
        store, "add_attempts", lambda x, add=store.add_attempts: gate.wait() and add(x)
    )
    buffer_events("acme", ["x" * 10_000] * 60)
    pool("acme")
    wait_until(lambda: site.runtime.recording.holds_back("acme"))
    buffer_event("globex", 1)
    pool("globex")
    site.receiver.wait_for(1, "/globex")
    assert len(site.receiver.requests) < 20
    gate.set()
    wait_until(lambda: pool("acme") or BatchAttempt.objects.count() == 61)


class TestMail:
    @pytest.fixture
    def gone(self, site, make_endpoint):
        site.receiver.respond = lambda request: 410 if request.path == "/gone" else 200
        endpoint = make_endpoint("loud", "/gone", notify_email="ops@loud.example")
        publish("a", 0, tenant="loud")
        return endpoint

    def test_one_that_hangs_holds_nothing_up(self, site, make_endpoint, pool, gate, gone):
        began, quiet = threading.Event(), make_endpoint("quiet")
        site.runtime.hub.mail = lambda *_: began.set() or gate.wait()
        pool(gone.app_id)
        assert began.wait(30)
        publish("a", 1, tenant="quiet")
        site.redis.client.flushall()
        site.runtime.recover(stand_in=False, in_a_worker=True)
        wait_until(site.queued)
        pool(quiet.app_id)
        wait_until(lambda: delivered() == 1)
        gate.set()
        wait_until(lambda: not PendingNotice.objects.exists())

    @pytest.mark.parametrize("is_mended_meanwhile", [False, True])
    def test_one_that_fails_is_tried_again_while_it_is_true(self, site, gone, is_mended_meanwhile):
        def mail(_, words):
            kinds.append(words.kind)
            assert len(kinds) > 1

        kinds, site.runtime.hub.mail = [], mail
        flush_app(gone.app_id)
        recover()
        assert kinds == ["failing"]
        if is_mended_meanwhile:
            site.receiver.respond = lambda _: 200
            operations.resume(gone.app_id)
            flush_app(gone.app_id)
        PendingNotice.objects.update(due_at=gone.created_at)
        recover()
        assert kinds == ["failing"] * (1 if is_mended_meanwhile else 2)
        assert not PendingNotice.objects.exists()


def test_recovery_asks_redis_nothing_about_each_waiting_endpoint(site, make_endpoint):
    def scripts():
        site.redis.client.config_resetstat()
        recover()
        return site.redis.client.info("commandstats")["cmdstat_evalsha"]["calls"]

    site.receiver.fail(503)
    recover()
    idle, endpoints = scripts(), [make_endpoint() for _ in range(20)]
    publish("a", 1, tenant="t")
    deliver()
    for endpoint in endpoints[:10]:
        operations.pause(endpoint.app_id)
    assert (scripts(), WebhookEndpoint.objects.exclude(failing_since=None).count()) == (idle, 20)


@pytest.mark.parametrize("shape", ["batch", "bare", "mixed"])
def test_a_request_is_stored_as_its_events_and_goes_again_the_same(site, make_endpoint, shape):
    endpoint = make_endpoint(envelope=shape != "bare")
    if shape == "mixed":
        buffer_event(endpoint.app_id, "first")
    publish_many([("a", "é\u2028" + "x" * 9000), ("a", {"n": 1e22})], tenant="t")
    wait_until(lambda: deliver() or delivered() == 2)
    first, batch = site.receiver.requests[0], SentBatch.objects.order_by("pk").first()
    batch.save()
    assert bool(SentBatch.objects.exclude(body="").exists()) == (shape == "mixed")
    assert batch.body.encode() == SentBatch.objects.defer("body").get(pk=batch.pk).body.encode()
    batch.resend()
    deliver()
    again = site.receiver.requests[-1]
    assert (again.webhook_id, again.body, batch.body.encode()) == (
        first.webhook_id,
        first.body,
        first.body,
    )
    assert (again is not first, batch.attempts.count()) == (True, 2)
