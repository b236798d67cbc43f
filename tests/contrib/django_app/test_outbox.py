from contextlib import contextmanager, nullcontext, suppress

import pytest
from django.db import transaction
from django.db.models import QuerySet
from django.test import TestCase, override_settings

from celery_webhook_batch import (
    BufferFull,
    DatabaseUnavailable,
    buffer_event,
    buffer_events,
    flush_app,
    operations,
    recover,
)
from celery_webhook_batch.contrib.django import outbox, publish
from celery_webhook_batch.contrib.django.models import OutboxEntry, WebhookEvent
from celery_webhook_batch.contrib.prometheus import WebhookCollector
from celery_webhook_batch.operations.doctor import diagnose
from celery_webhook_batch.testing import capture_events
from harness.processes import wait_until
from tests.contrib.django_app.helpers import data
from tests.hub.support import deliver_all


@pytest.fixture
def sent(site):
    """Return a function that flushes an endpoint until it is empty, and returns what arrived."""

    def flush(app_id="acme"):
        wait_until(lambda: flush_app(app_id) or not site.buffer.has_remaining(app_id))
        return site.receiver.events(f"/{app_id}")

    return flush


@contextmanager
def dying_after_the_commit(using="default"):
    """Commit the block's transaction but skip its commit hooks, as if the process had died."""
    with transaction.atomic(using):
        yield
        transaction.get_connection(using).run_on_commit.clear()


def test_a_commit_appends_in_order_and_leaves_no_row_and_no_lasting_guard(site, sent):
    with transaction.atomic():
        buffer_event("acme", 1)
        with suppress(ZeroDivisionError), transaction.atomic():
            buffer_event("acme", "rolled back")
            raise ZeroDivisionError
        buffer_events("acme", [2, "\x00é"], idempotency_key="\x00")
        buffer_event("acme", "repeat", idempotency_key="\x00")
        assert (OutboxEntry.objects.count(), site.redis.client.keys()) == (3, [])
    assert (sent(), OutboxEntry.objects.count()) == ([1, 2, "\x00é"], 0)
    lifetimes = [site.redis.client.ttl(key) for key in site.redis.client.keys("*:receipt:*")]
    assert len(lifetimes) == 3
    assert all(0 < seconds <= 300 for seconds in lifetimes)


def test_a_transactions_events_go_together(site, relay):
    site.configure(redis_url=relay.url).app()
    buffer_event("acme", 0)
    before = relay.chunks
    with transaction.atomic():
        for n in range(20):
            buffer_event("acme" if n % 2 else "globex", n)
    # The appends, the new flush for the due list, and the release of the appends' receipts.
    assert relay.chunks - before == 3


@pytest.mark.parametrize("using", ["default", "other"])
def test_recovery_relays_what_a_dead_process_left_oldest_first(sent, monkeypatch, using):
    monkeypatch.setattr(outbox, "_PAGE_ROWS", 2)
    for n in range(5):
        with dying_after_the_commit(using):
            buffer_event("acme", n, using=using)
    assert sent() == []
    recover()
    assert (sent(), OutboxEntry.objects.using(using).count()) == ([0, 1, 2, 3, 4], 0)


@pytest.mark.parametrize("left", [1, 150])
def test_a_commit_does_not_overtake_what_was_left(sent, left):
    with dying_after_the_commit():
        for n in range(left):
            buffer_event("acme", n)
    with transaction.atomic():
        buffer_event("acme", left)
        buffer_event("globex", "unhindered")
    assert (sent(), sent("globex")) == ([0, 1] if left == 1 else [], ["unhindered"])
    recover()
    assert sent() == list(range(left + 1))


def test_a_redis_outage_fails_no_request_and_loses_nothing(site, sent):
    site.redis.kill()
    with transaction.atomic():
        buffer_event("acme", 1)
    site.redis.start()
    recover()
    assert sent() == [1]


def test_a_death_between_the_append_and_the_delete_doubles_nothing(site, sent, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(QuerySet, "delete", lambda self: 1 / 0)
        with transaction.atomic():
            buffer_event("acme", 1)
    assert (sent(), OutboxEntry.objects.count()) == ([1], 1)
    [receipt] = site.redis.client.keys("*:receipt:*")
    assert site.redis.client.ttl(receipt) > 86400
    recover()
    assert (sent(), OutboxEntry.objects.count()) == ([1], 0)


def test_a_relay_that_stalled_after_reading_doubles_nothing(site, sent):
    with dying_after_the_commit():
        buffer_event("acme", 1)
    rows = list(OutboxEntry.objects.all())
    recover()
    site.redis.client.delete(*site.redis.client.keys("*:receipt:*"))  # As after three minutes.
    site.runtime.hub.outbox._move("default", rows)
    assert sent() == [1]


@pytest.mark.parametrize("left", [1, 150])
@pytest.mark.parametrize("is_in_a_transaction", [False, True])
def test_a_publish_does_not_overtake_what_its_database_left(
    site, make_endpoint, left, is_in_a_transaction
):
    make_endpoint()
    with dying_after_the_commit("other"):
        for n in range(left):
            publish("a", n, tenant="t", using="other")
    with transaction.atomic("other") if is_in_a_transaction else nullcontext():
        publish("a", left, tenant="t", using="other")
    recover()
    deliver_all()
    assert data(site) == list(range(left + 1))


def test_a_publish_is_refused_if_its_database_cannot_say_what_it_left(
    site, make_endpoint, monkeypatch
):
    make_endpoint()
    (other := transaction.get_connection("other")).close()
    monkeypatch.setitem(other.settings_dict, "NAME", str(site.folder / "missing" / "db"))
    with pytest.raises(DatabaseUnavailable, match="'other'"):
        publish("a", 1, tenant="t", using="other")
    monkeypatch.undo()
    assert not WebhookEvent.objects.exists()


def test_a_publish_for_a_database_with_no_outbox_joins_the_event_logs_transaction(
    site, make_endpoint
):
    make_endpoint()
    table, cursor = OutboxEntry._meta.db_table, transaction.get_connection("other").cursor()
    cursor.execute(f"ALTER TABLE {table} RENAME TO hidden")
    try:
        with transaction.atomic():
            publish("a", 1, tenant="t", using="other")
    finally:
        cursor.execute(f"ALTER TABLE hidden RENAME TO {table}")
    deliver_all()
    assert data(site) == [1]


def test_a_repeated_key_gives_the_id_of_an_event_that_is_still_in_the_outbox(site, make_endpoint):
    make_endpoint()
    with transaction.atomic("other"):
        ids = [publish("a", key, tenant="t", using="other", idempotency_key=key) for key in "kjk"]
    deliver_all()
    assert [event["id"] for event in site.receiver.events()] == ids[:2]
    assert ids[2] == ids[0]


@pytest.mark.parametrize("is_in_a_transaction", [False, True])
@pytest.mark.parametrize("is_rolled_back", [False, True])
def test_a_committed_publish_outlasts_a_transaction_of_the_event_logs_database(
    site, make_endpoint, is_rolled_back, is_in_a_transaction
):
    make_endpoint()
    with transaction.atomic():
        with transaction.atomic("other") if is_in_a_transaction else nullcontext():
            publish("a", 1, tenant="t", using="other")
        transaction.set_rollback(is_rolled_back)
    if is_rolled_back:
        recover()
    deliver_all()
    assert (data(site), OutboxEntry.objects.using("other").count()) == ([1], 0)


def test_a_full_app_keeps_its_order_and_holds_up_no_other(site, sent, monkeypatch):
    monkeypatch.setattr(outbox, "_PAGE_ROWS", 2)
    site.configure(max_backlog_bytes=10).app()
    with dying_after_the_commit():
        for event in (11111111, 222, 3, 4, 5):
            buffer_event("acme", event)
        buffer_event("globex", 1)
        with pytest.raises(BufferFull, match="can never fit"):
            buffer_event("acme", 12345678901)
    recover()
    assert (sent("globex"), sent()) == ([1], [11111111])
    recover()
    assert sent() == [11111111, 222, 3, 4, 5]


def test_any_app_id_has_its_own_rows_and_purge_takes_only_those(site):
    site.configure(endpoints=lambda app_id: site.receiver.endpoint()).app()
    with dying_after_the_commit():
        for app_id in ("a\x00", "A\x00", "é" * 127):
            buffer_events(app_id, [1, 2])
    assert operations.purge("a\x00").events == 2
    recover()
    assert {status.app_id for status in operations.statuses()} == {"A\x00", "é" * 127}


def test_a_database_that_a_router_keeps_the_outbox_from_still_defers(sent):
    class Router:
        def allow_migrate(self, db, app_label, **_):
            return db == "default"

    with override_settings(DATABASE_ROUTERS=[Router()]), transaction.atomic("other"):
        buffer_event("acme", 1, using="other")
        assert (sent(), OutboxEntry.objects.using("other").count()) == ([], 0)
    assert sent() == [1]


def test_a_read_only_database_is_not_relayed(sent, caplog):
    with dying_after_the_commit("other"):
        buffer_event("acme", 1, using="other")
    other = transaction.get_connection("other")
    other.cursor().execute("PRAGMA query_only = ON")
    try:
        recover()
    finally:
        other.close()
    assert sent() == []
    assert "Could not relay the outbox of database 'other'" in caplog.text


def test_a_row_that_commits_during_a_relay_is_not_passed(site, sent, monkeypatch):
    monkeypatch.setattr(outbox, "_PAGE_ROWS", 1)
    with dying_after_the_commit():
        for app_id, event in [("acme", 1), ("globex", 0), ("acme", 2)]:
            buffer_event(app_id, event)
    first, _, second = rows = list(OutboxEntry.objects.order_by("id"))
    OutboxEntry.objects.filter(app_id="acme").delete()  # As if not committed yet.
    append, late = outbox.DjangoOutbox._append_to_redis, [[first, second]]

    def commit_meanwhile(box, page):
        OutboxEntry.objects.bulk_create(late.pop() if late else [])
        return append(box, page)

    monkeypatch.setattr(outbox.DjangoOutbox, "_append_to_redis", commit_meanwhile)
    recover()
    assert (sent(), len(rows)) == ([1, 2], 3)


def test_rows_that_redis_refuses_are_logged_shown_and_not_overtaken(site, sent, caplog):
    app = site.configure(recovery_interval=0.001).app()
    site.redis.client.config_set("maxmemory", 1)
    with transaction.atomic():
        buffer_events("acme", [1, 2], ordering_key="k")
    assert "wait in the outbox. Redis uses" in caplog.text
    [status] = operations.statuses()
    assert (status.state, status.events, status.in_outbox) == ("scheduled", 2, 2)
    assert [(event.place, event.json) for event in operations.peek("acme")] == [
        ("outbox", "1"),
        ("outbox", "2"),
    ]
    assert any("outbox: 'acme'" in finding.message for finding in diagnose(app, 0.01))
    gauges = {metric.name: metric.samples for metric in WebhookCollector().collect()}
    assert gauges["webhook_batch_outbox_events"][0].value == 2
    site.redis.client.config_set("maxmemory", 0)
    buffer_event("acme", 3)
    assert sent() == [1, 2, 3]


def test_with_autocommit_off_a_commit_relays_its_rows(sent):
    transaction.set_autocommit(False)
    try:
        buffer_event("acme", "rolled back")
        transaction.rollback()
        buffer_event("acme", 1)
        transaction.commit()
        transaction.rollback()
    finally:
        transaction.set_autocommit(True)
    assert (sent(), OutboxEntry.objects.count()) == ([1], 0)


class TestInsideTestCase(TestCase):
    databases = "__all__"

    def test_capture_writes_no_row(self):
        with capture_events() as captured:
            buffer_event("acme", 1)
        assert (captured, OutboxEntry.objects.count()) == ([("acme", 1)], 0)

    def test_on_commit_callbacks_append(self):
        with self.captureOnCommitCallbacks(execute=True):
            buffer_event("acme", 1)
        assert operations.status("acme").events == 1
