"""Where the rows and Redis could disagree, or one of them does not answer."""

import datetime
import zlib
from contextlib import contextmanager

import pytest
from django.core import mail
from django.core.exceptions import ValidationError
from django.db import connection
from django.utils import timezone

from celery_webhook_batch import (
    DatabaseUnavailable,
    buffer_event,
    flush_app,
    operations,
    recover,
    signals,
)
from celery_webhook_batch.contrib.django import TenantWebhooks, history, publish, publish_many
from celery_webhook_batch.contrib.django.models import (
    Delivery,
    OutboxEntry,
    SentBatch,
    WebhookEndpoint,
    WebhookEvent,
)
from celery_webhook_batch.contrib.prometheus import WebhookCollector
from celery_webhook_batch.hub.endpoints.record import new_app_id
from celery_webhook_batch.operations.doctor import diagnose
from harness.processes import wait_until
from tests.contrib.django_app.helpers import Customer, client_with, data, deliver
from tests.support.docs import run_example

ENDPOINTS = "/admin/webhook_batch/webhookendpoint/"


def stored(endpoint):
    return WebhookEndpoint.objects.get(pk=endpoint.pk)


def states():
    return list(Delivery.objects.order_by("event").values_list("state", flat=True))


def fail_for_a_while(site, endpoint):
    site.receiver.fail(503)
    publish("a", 1, tenant=endpoint.tenant)
    for _ in range(8):
        deliver()
        operations.retry(endpoint.app_id)
    deliver()


def subjects():
    return [one.subject.split()[-1] for one in mail.outbox]


def listed(state):
    return list(client_with().get(ENDPOINTS, {"state": state}).context["cl"].result_list)


@contextmanager
def without_the_table_of(model):
    connection.cursor().execute(f"ALTER TABLE {model._meta.db_table} RENAME TO away")
    try:
        yield
    finally:
        connection.cursor().execute(f"ALTER TABLE away RENAME TO {model._meta.db_table}")


class TestDelivered:
    def test_rows_whose_numbers_are_used_again_after_a_restore_are_sent(
        self, site, make_endpoint, back_up
    ):
        failing, _ = make_endpoint(path="/failing"), make_endpoint("other", "/other")
        restore = back_up()
        site.receiver.fail(503)
        publish_many([("a", "before")] * 6, tenant="t")
        deliver()
        numbers = set(Delivery.objects.values_list("pk", flat=True))
        restore()
        for tenant in ("t", "other"):
            publish_many([("a", n) for n in range(3)], tenant=tenant)
        assert set(Delivery.objects.values_list("pk", flat=True)) == numbers
        site.receiver.succeed()
        operations.retry(failing.app_id)
        wait_until(lambda: deliver() or not operations.statuses())
        assert (data(site, "/failing"), data(site, "/other")) == (
            ["before"] * 6 + [0, 1, 2],
            [0, 1, 2],
        )
        assert states() == ["delivered"] * 6

    @pytest.mark.parametrize("how", ["inside", "buffered", "resent"])
    def test_only_the_event_itself_counts_as_delivered(self, site, make_endpoint, how):
        endpoint = make_endpoint()
        site.receiver.fail(503, times=2)
        first = publish("a", 1, tenant="t")
        deliver()
        operations.skip(endpoint.app_id)
        if how == "inside":
            publish("a", {"id": first, "type": "x"}, tenant="t")
        else:
            buffer_event(endpoint.app_id, {"id": first, "type": "x"})
        deliver()
        operations.retry(endpoint.app_id)
        deliver()
        if how == "resent":
            SentBatch.objects.get(delivered=True).resend()
            deliver()
        event = WebhookEvent.objects.get(event_id=first)
        assert (states()[0], [one.status for one in history.attempts(event)]) == (
            "set_aside",
            [503],
        )
        SentBatch.objects.get(delivered=False).resend()
        deliver()
        assert states()[0] == "delivered"

    def test_a_window_of_format_2_opens_and_its_row_numbers_are_not_trusted(
        self, site, make_endpoint
    ):
        app_id, redis = make_endpoint().app_id, site.redis.client
        ids = publish_many([("a", n) for n in range(4)], tenant="t")
        rows = list(Delivery.objects.order_by("event").select_related("event"))
        entries = [f"\x01k{'e' * 16} r{one.pk}.0\x02{one.event.body}" for one in rows[:2]]
        webhook_id, bodies = "msg_" + "a" * 32, [one.event.body for one in rows]
        redis.flushall()

        def key(kind):
            return f"webhook-batch:{{{zlib.crc32(app_id.encode()) % 256}}}:{kind}:{app_id}"

        state = {"format": 2, "bytes": len("".join(entries)), "feed": "more", "taken": 1}
        redis.hset(key("state"), mapping=state | {"oldest": 1000, "marked": 1000})
        batch = {"id": webhook_id, "time": 1000, "form": "envelope", "count": 1, "oldest": 900}
        batch |= {"bytes": len(entries[0]), "size": len(bodies[0]), "events": entries[0], "due": 1}
        redis.hset(key("batch"), mapping=batch)
        redis.rpush(key("events"), entries[1])
        redis.sadd(key("rows"), *(f"{one.pk}.0" for one in rows[:3]))
        redis.rpush(key("settled"), f"delivered {rows[2].pk}.0")
        wait_until(lambda: deliver() or not operations.statuses())
        expected = f'{{"webhook_id":"{webhook_id}","time_ms":1000,"events":[{bodies[0]}]}}'
        assert (site.receiver.requests[0].body.decode(), data(site)) == (expected, [0, 1, 2, 3])
        assert (states(), redis.exists(key("rows"))) == (["delivered"] * 4, 0)
        assert history.search(ids[0]).get().links.get().position == history.events().last().pk

    def test_the_history_does_not_depend_on_the_public_signals(self, make_endpoint):
        assert signals.batch_delivered.receivers == []
        make_endpoint()
        publish("a", 1, tenant="t")
        deliver()
        assert SentBatch.objects.get().delivered


def test_the_runbooks_recipe_silences_a_copy(site, make_endpoint):
    make_endpoint()
    publish("a", "waited", tenant="t")
    run_example("staging_copy.py")
    publish("a", "new", tenant="t")
    recover()
    deliver()
    assert site.receiver.requests == []


class TestAppIds:
    def test_one_that_nothing_could_be_sent_to_is_refused(self, make_endpoint):
        with pytest.raises(ValidationError, match="ep_ and 32 hex digits"):
            make_endpoint(app_id="wh_123")
        endpoint = make_endpoint(app_id=f" EP_{'A' * 32} ")
        assert endpoint.app_id == "ep_" + "a" * 32
        endpoint.app_id = new_app_id()
        with pytest.raises(ValidationError, match="cannot change"):
            endpoint.save()

    def test_a_stored_one_is_named_and_can_be_mended(self, site, make_endpoint):
        make_endpoint()
        WebhookEndpoint.objects.update(app_id="wh_123")
        publish("a", 1, tenant="t")
        [finding] = [one for one in diagnose(site.current, 0.01) if one.check == "database"]
        assert (finding.level, "'wh_123'" in finding.message) == ("problem", True)
        assert (TenantWebhooks("t").health("wh_123").state, listed("healthy")) == ("failing", [])
        endpoint = WebhookEndpoint.objects.get()
        endpoint.app_id = new_app_id()
        endpoint.save()
        flush_app(endpoint.app_id)
        assert data(site) == [1]


class TestFailing:
    @pytest.mark.parametrize("how", ["skip", "erase", "purge"])
    def test_it_ends_with_the_queue_and_the_next_outage_is_news(self, site, make_endpoint, how):
        endpoint, mail.outbox = make_endpoint(notify_email="ops@acme.example"), []
        fail_for_a_while(site, endpoint)
        assert stored(endpoint).failing_since
        if how == "erase":
            history.erase(history.events(tenant="t"))
        else:
            getattr(operations, how)(endpoint.app_id)
        if how != "skip":
            recover()
        assert stored(endpoint).failing_since is None
        fail_for_a_while(site, endpoint)
        assert subjects() == ["failing", "failing"]

    def test_one_failure_after_a_skip_is_no_incident(self, site, make_endpoint):
        endpoint, mail.outbox = make_endpoint(notify_email="ops@acme.example"), []
        buffer_event(endpoint.app_id, "Its dead letter keeps the app's state in Redis.")
        fail_for_a_while(site, endpoint)
        operations.skip(endpoint.app_id)
        publish("a", 1, tenant="t")
        deliver()
        assert subjects() == ["failing"]

    def test_neither_a_stale_save_nor_an_empty_redis_erases_it(self, site, make_endpoint):
        stale = make_endpoint()
        fail_for_a_while(site, stale)
        stale.url += "new"
        stale.save()
        assert (since := stored(stale).failing_since)
        site.redis.client.flushall()
        assert TenantWebhooks("t").health(stale.app_id).state == "failing"
        recover()
        deliver()
        assert stored(stale).failing_since == since

    def test_an_old_failure_does_not_let_one_503_disable_it(self, site, make_endpoint):
        endpoint = make_endpoint()
        WebhookEndpoint.objects.update(failing_since=timezone.now() - datetime.timedelta(days=40))
        recover()
        site.receiver.fail(503)
        publish("a", 1, tenant="t")
        deliver()
        recover()
        assert stored(endpoint).enabled

    def test_one_that_flaps_gets_three_mails_a_day_and_the_rest_later(self, site, make_endpoint):
        endpoint, mail.outbox = make_endpoint(notify_email="ops@acme.example"), []
        for _ in range(3):
            fail_for_a_while(site, endpoint)
            site.receiver.succeed()
            operations.retry(endpoint.app_id)
            deliver()
        assert subjects() == ["failing", "again", "failing"]
        WebhookEndpoint.objects.update(told_at=[then - 86400 for then in stored(endpoint).told_at])
        publish("a", 1, tenant="t")
        deliver()
        assert subjects()[3:] == ["again"]


class TestGone:
    @pytest.fixture
    def gone(self, site, make_endpoint):
        endpoint = make_endpoint()
        site.receiver.fail(410, times=1)
        publish("a", 1, tenant="t")
        deliver()
        return endpoint

    @pytest.mark.parametrize("event", ["recover", "empty Redis", "description"])
    def test_only_a_resume_or_a_correction_ends_it(self, site, gone, event):
        if event == "recover":
            gone.recover("2020-01-01", everything=True)
        elif event == "description":
            TenantWebhooks("t").update(gone.app_id, description="new")
        else:
            site.redis.client.flushall()
        recover()
        flush_app(gone.app_id)
        assert (data(site), TenantWebhooks("t").health(gone.app_id).state) == ([], "gone")
        TenantWebhooks("t").resume(gone.app_id)
        deliver()
        assert data(site) == [1]

    def test_one_that_only_redis_knows_of_reaches_the_row(self, site, gone):
        WebhookEndpoint.objects.update(gone_at=None)
        site.redis.client.hdel(site.runtime.store.keys.one(gone.app_id, b"state"), "mirrored")
        recover()
        assert stored(gone).gone_at

    def test_a_copy_in_redis_does_not_outlast_the_row(self, site, make_endpoint):
        app_id = make_endpoint().app_id
        operations.pause(app_id)
        buffer_event(app_id, {"data": 1})
        WebhookEndpoint.objects.update(paused_by=None)
        recover()
        deliver()
        assert data(site) == [1]

    def test_a_410_from_the_old_url_does_not_stop_the_new_one(self, site, make_endpoint, beside):
        def move_meanwhile(request):
            if request.path == "/old":
                beside(lambda: TenantWebhooks("t").update(app_id, url=site.receiver.url)).result()
                return 410

        app_id, site.receiver.respond = make_endpoint(path="/old").app_id, move_meanwhile
        publish("a", 1, tenant="t")
        deliver(2)
        assert data(site) == [1]


class TestCounts:
    def test_without_redis_nothing_is_zero_or_healthy(self, site, make_endpoint):
        failing, idle = make_endpoint(), make_endpoint(event_types=["b"])
        site.receiver.fail(503)
        publish_many([("a", 1)] * 3, tenant="t")
        deliver()
        assert (listed("healthy"), listed("failing")) == ([idle], [failing])
        site.redis.kill()
        healths = [TenantWebhooks("t").health(one.app_id) for one in (failing, idle)]
        assert [(one.state, one.waiting) for one in healths] == [
            ("failing", None),
            ("unknown", None),
        ]
        assert (listed("healthy"), listed("failing")) == ([], [failing])
        customer, staff = Customer(), client_with()
        assert "At least 3" in customer.read("endpoint", failing.app_id)
        assert ">Unknown</a></dd>" in customer.read("endpoint", idle.app_id)
        for one, words in [(failing, "at least 3 events waiting"), (idle, "an unknown number")]:
            assert words in customer.read("delete", one.app_id)
            assert words in staff.get(f"{ENDPOINTS}{one.pk}/delete/").content.decode()

    @pytest.mark.parametrize("model", [Delivery, OutboxEntry])
    def test_a_database_error_is_not_good_news(self, site, make_endpoint, model):
        app_id = make_endpoint().app_id
        buffer_event("acme", 1)
        with without_the_table_of(model):
            health = TenantWebhooks("t").health(app_id)
            for ask in (operations.statuses, lambda: operations.status(app_id)):
                with pytest.raises(DatabaseUnavailable):
                    ask()
            [in_redis], acme = operations.statuses(redis_only=True), operations.status("acme")
            findings = {(one.level, one.check) for one in diagnose(site.current, 0.01)}
            [up] = WebhookCollector().collect()
        assert (health.state, health.waiting, up.samples[0].value) == ("unknown", None, 0)
        assert (in_redis.events, in_redis.in_outbox, acme.events) == (1, None, 1)
        assert acme.in_outbox == (None if model is OutboxEntry else 0)
        assert ("problem", "database") in findings
