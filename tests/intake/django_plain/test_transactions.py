from contextlib import suppress
from itertools import product
from unittest.mock import patch

import pytest
from asgiref.sync import async_to_sync
from celery import Celery
from django.contrib.auth.models import Group
from django.db import IntegrityError, connection, transaction
from django.db.models.signals import post_save
from django.test import TestCase, override_settings
from django.utils.translation import gettext_lazy

from celery_webhook_batch import (
    BufferFull,
    BufferUnavailable,
    ConfigurationError,
    InvalidEvent,
    UnknownApp,
    WrongState,
    abuffer_event,
    buffer_event,
    buffer_events,
    connect,
    flush_app,
    operations,
    recover,
    signals,
)
from celery_webhook_batch.testing import capture_events
from harness.processes import wait_until
from tests.support.docs import run_example


class Rollback(Exception):
    pass


@pytest.fixture
def sent(site):
    """Return a function that flushes an endpoint, and returns every event it has received."""
    site.app()
    return lambda app_id="acme": flush_app(app_id) or site.receiver.events(f"/{app_id}")


def test_events_are_serialised_at_the_call_and_appended_on_commit_in_order(sent):
    event = {"text": gettext_lazy("Yes")}
    with transaction.atomic():
        buffer_event("acme", event)
        event.clear()
        buffer_event("globex", 1)
        buffer_event("acme", 2, idempotency_key="k")
        buffer_event("acme", "repeat", idempotency_key="k")
        buffer_events("acme", [3, 4])
        with pytest.raises(InvalidEvent):
            buffer_event("acme", b"")
        assert sent() == []
    assert (sent(), sent("globex")) == ([{"text": "Yes"}, 2, 3, 4], [1])


def test_a_rollback_sends_nothing_also_of_a_savepoint(sent):
    with suppress(Rollback), transaction.atomic():
        buffer_event("acme", "rolled back")
        raise Rollback
    with transaction.atomic():
        for n in range(4):
            with suppress(Rollback), transaction.atomic():
                with transaction.atomic():
                    buffer_event("acme", n)
                if n % 2 == 0:
                    raise Rollback
    assert sent() == [1, 3]


@pytest.mark.parametrize(("app_ids", "round_trips"), [(["acme"], 3), (["acme", "globex"], 4)])
def test_redis_is_asked_once_for_each_app_then_to_prepare_and_to_confirm(
    site, relay, app_ids, round_trips
):
    site.configure(redis_url=relay.url).app()
    for _ in range(2):  # The first time, Redis has yet to cache the scripts.
        before = relay.chunks
        with transaction.atomic():
            for n, app_id in product(range(10), app_ids):
                buffer_event(app_id, n)
    assert relay.chunks - before == round_trips


def test_order_holds_when_redis_has_lost_its_scripts_by_the_commit(site, sent):
    with transaction.atomic():
        for n in range(5):
            buffer_event("acme", n, idempotency_key=n)
        site.redis.client.script_flush()
    assert sent() == [0, 1, 2, 3, 4]


def test_using_picks_the_database(sent):
    with suppress(Rollback), transaction.atomic(using="other"):
        buffer_event("acme", "rolled back", using="other")
        buffer_event("acme", "not in that transaction")
        raise Rollback
    assert sent() == ["not in that transaction"]
    with pytest.raises(ConfigurationError, match="'typo' is not in"):
        buffer_event("acme", 1, using="typo")


def test_connect_takes_the_database_from_a_model_signal(sent):
    subscription = connect(post_save, lambda instance, **_: ("acme", instance.name), sender=Group)
    with suppress(Rollback), transaction.atomic(using="other"):
        Group.objects.using("other").create(name="rolled back")
        raise Rollback
    Group.objects.using("other").create(name="kept")
    subscription.disconnect()
    Group.objects.using("other").create(name="unheard")
    assert sent() == ["kept"]


def test_refusals_come_at_the_call(site):
    site.configure(max_backlog_bytes=10).app()
    buffer_event("acme", 12345)
    with suppress(Rollback), transaction.atomic():
        buffer_event("acme", 1234)
        with pytest.raises(BufferFull):
            buffer_event("acme", 12)
        site.redis.kill()
        with pytest.raises(BufferUnavailable, match="Nothing was stored"):
            buffer_event("globex", 1)
        raise Rollback


def test_an_admitted_event_is_appended_whatever_the_backlog(site):
    site.configure(max_backlog_bytes=10).app()
    with transaction.atomic():
        buffer_event("acme", 12345678)
        site.buffer.append_and_check_schedule("acme", 87654321)
        site.redis.client.config_set("maxmemory", 1)
    flush_app("acme")
    assert site.receiver.events() == [87654321, 12345678]


def test_redis_down_before_the_commit_raises_and_rolls_back(site, sent):
    def order():
        with transaction.atomic():
            Group.objects.create(name="never")
            buffer_event("acme", 1)
            site.redis.kill()

    with pytest.raises(BufferUnavailable, match="not committed"):
        order()
    assert not Group.objects.filter(name="never").exists()
    assert "commit" not in vars(transaction.get_connection())


def just_after_the_commit(action):
    commit = connection.commit
    return patch.object(connection, "commit", lambda: (commit(), action()))


@pytest.mark.parametrize("next_call", [False, True])
def test_redis_down_after_the_commit_skips_no_hook_and_the_events_follow(site, sent, next_call):
    ran = []
    with just_after_the_commit(site.redis.kill), transaction.atomic():
        transaction.on_commit(lambda: ran.append("before"))
        buffer_events("acme", [{"n": 1}, 2])
        transaction.on_commit(lambda: ran.append("after"))
    assert ran == ["before", "after"]
    site.redis.start()
    if next_call:
        buffer_event("acme", 3)
    wait_until(lambda: sent() == [{"n": 1}, 2, 3][: 2 + next_call])


def test_a_confirmation_whose_replies_are_all_lost_is_stored_once(site, relay, sent):
    def lose_replies():
        relay.fault = lambda chunk: "lose-reply" if b"EVAL" in chunk else None

    site.configure(redis_url=relay.url).app()
    with just_after_the_commit(lose_replies), transaction.atomic():
        buffer_event("acme", 1)
    relay.fault = lambda chunk: None
    buffer_event("acme", 2)
    assert sent() == [1, 2]


@pytest.mark.parametrize("replayed", [False, True])
def test_a_late_confirmation_delivers_once(site, sent, listen, replayed):
    def stall_until_in_doubt():
        wait_until(lambda: recover() or operations.status("acme").in_doubt)
        if replayed:
            with pytest.raises(WrongState, match="only events in doubt"):
                operations.replay("acme")
            assert operations.replay_in_doubt("acme").events == 2

    heard = listen(signals.events_set_aside)
    site.configure(timeout=0.01, claim_timeout=0.05).app()
    with just_after_the_commit(stall_until_in_doubt), transaction.atomic():
        buffer_events("acme", [1, 2], ordering_key="k")
    site.configure(timeout=15, claim_timeout=60).app()
    assert (sent(), operations.statuses()) == ([1, 2], [])
    assert [(call["reason"], call["body"]) for call in heard] == [("in_doubt", b"[1,2]")]


def test_a_commit_that_the_database_refuses_leaves_nothing_in_doubt(site, sent):
    def break_a_deferred_constraint():
        with transaction.atomic():
            Group.permissions.through.objects.create(group_id=999, permission_id=999)
            buffer_event("acme", 1)

    with pytest.raises(IntegrityError):
        break_a_deferred_constraint()
    assert site.redis.client.keys() == []


def test_with_autocommit_off_only_a_commit_sends(sent):
    transaction.set_autocommit(False)
    try:
        buffer_event("acme", "rolled back")
        transaction.rollback()
        Group.objects.create(name="manual")
        with transaction.atomic():
            buffer_event("acme", 1)
        assert sent() == []
        transaction.commit()
        assert sent() == [1]
        buffer_event("acme", "closed")
        connection.close()
    finally:
        transaction.set_autocommit(True)
    buffer_event("acme", 2)
    assert sent() == [1, 2]


def test_savepoints_made_by_hand_are_followed(sent):
    with transaction.atomic():
        before_any = transaction.savepoint()
        buffer_event("acme", "rolled back")
        transaction.savepoint_rollback(before_any)
        buffer_event("acme", 1)
        later = transaction.savepoint()
        buffer_event("acme", "rolled back")
        transaction.savepoint_rollback(later)
    assert sent() == [1]


def test_another_hook_that_raises_loses_no_event(sent):
    with suppress(ZeroDivisionError), transaction.atomic():
        transaction.on_commit(lambda: 1 / 0)
        buffer_event("acme", 1)
    assert sent() == [1]


def test_an_async_call_sees_the_transaction_around_it(sent):
    with suppress(Rollback), transaction.atomic():
        async_to_sync(abuffer_event)("acme", "rolled back")
        raise Rollback
    async_to_sync(abuffer_event)("acme", 1)
    assert sent() == [1]


def test_capture_follows_real_transactions(site):
    site.app()
    with capture_events() as captured:
        with suppress(Rollback), transaction.atomic():
            buffer_event("acme", "rolled back")
            raise Rollback
        with transaction.atomic():
            buffer_event("acme", 1)
            assert captured == []
    assert captured == [("acme", 1)]


def test_override_settings_takes_effect(site):
    app = Celery("overridden", broker=site.redis.url)
    app.config_from_object("django.conf:settings", namespace="CELERY")
    for app_id, other in [("a", "b"), ("b", "a")]:
        with override_settings(CELERY_WEBHOOK_BATCH_ENDPOINTS={app_id: site.receiver.endpoint()}):
            buffer_event(app_id, 1)
            with pytest.raises(UnknownApp):
                buffer_event(other, 1)


def test_the_docs_examples(site):
    site.app()
    with capture_events() as captured:
        names = run_example("signals.py", Order=Group)
        group = Group.objects.create(name="documented")
        names["order_saved"].disconnect()
        async_to_sync(run_example("async_views.py")["ping"])(None)
    assert captured.events() == [{"type": "order.created", "id": group.pk}, {"type": "ping"}]


class TestInsideTestCase(TestCase):
    @pytest.fixture(autouse=True)
    def _site(self, site):
        self.site = site
        site.app()

    def test_capture_gives_what_a_commit_would_send(self):
        with capture_events() as captured:
            buffer_event("acme", 1)
            with suppress(Rollback), transaction.atomic():
                buffer_event("acme", "rolled back")
                raise Rollback
            with transaction.atomic():
                with transaction.atomic():
                    buffer_event("acme", 2)
                assert captured.events() == [1]
            with self.captureOnCommitCallbacks(execute=True):
                buffer_event("acme", 3)
        assert captured.events() == [1, 2, 3]
        assert self.site.redis.client.keys() == []

    def test_capture_on_commit_callbacks_really_appends(self):
        buffer_event("acme", "never committed")
        with self.captureOnCommitCallbacks(execute=True):
            buffer_event("acme", 1)
        flush_app("acme")
        assert self.site.receiver.events() == [1]


def test_a_commit_may_hold_more_events_than_one_call(site, monkeypatch):
    monkeypatch.setattr("celery_webhook_batch.intake.sink.MAX_EVENTS_IN_A_CALL", 4)
    site.app()
    with transaction.atomic():
        for start in range(0, 20, 2):
            buffer_events("acme", [start, start + 1])
    assert site.redis.client.info("commandstats")["cmdstat_rpush"]["calls"] == 5
    flush_app("acme")
    assert site.receiver.events() == list(range(20))


def test_a_queryset_of_values_is_an_event(sent):
    Group.objects.create(name="listed")
    buffer_event("acme", {"groups": Group.objects.filter(name="listed").values("name")})
    assert sent() == [{"groups": [{"name": "listed"}]}]
