import asyncio
import datetime
import json
import threading
from contextlib import suppress

import pytest
from django.core.exceptions import ValidationError
from django.db import connection, connections, transaction
from django.http import QueryDict
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from django_countries.fields import Country

from celery_webhook_batch import InvalidEvent, WrongState, flush_app, operations, recover, signals
from celery_webhook_batch.contrib.django import (
    TenantWebhooks,
    apublish,
    endpoint_disabled,
    publish,
    publish_many,
)
from celery_webhook_batch.contrib.django.models import (
    Delivery,
    SentBatch,
    WebhookEndpoint,
    WebhookEvent,
)
from celery_webhook_batch.delivery import feeding
from celery_webhook_batch.testing import capture_events
from harness.processes import wait_until
from tests.contrib.django_app.helpers import data, deliver
from tests.support.docs import run_example

LONG_AGO = "2020-01-01"
CATALOGUE = {"order.paid": {"description": "Paid.", "example": {"order": 1}}, "order.sent": {}}


def publish_numbers(numbers, tenant="t"):
    return publish_many([("a", n) for n in numbers], tenant=tenant)


def deliver_all(site, count):
    wait_until(lambda: deliver() or len(data(site)) >= count)


def switch(endpoint, enabled):
    endpoint.enabled = enabled
    endpoint.save()


def queries_of_a_call(tenant):
    with CaptureQueriesContext(connection) as queries, transaction.atomic():
        publish("a", 1, tenant=tenant)
    return len([one for one in queries if one["sql"].startswith(("SELECT", "INSERT"))])


def test_queries_depend_on_neither_endpoints_nor_backlog(make_endpoint):
    make_endpoint("one")
    for _ in range(40):
        make_endpoint("many")
    publish_numbers(range(100), "many")
    assert list(map(queries_of_a_call, ["none", "one", "many"])) == [1, 3, 3]
    assert not WebhookEvent.objects.filter(tenant="none").exists()


def test_an_idempotency_key_counts_once_for_each_tenant(site, make_endpoint):
    make_endpoint(), make_endpoint("T", "/other")
    with suppress(ZeroDivisionError), transaction.atomic():
        publish("a", 0, tenant="t", idempotency_key=7)
        raise ZeroDivisionError
    first = publish("a", 1, tenant="t", idempotency_key=7)
    assert publish("a", 2, tenant="t", idempotency_key="7") == first
    assert publish("a", 3, tenant="T", idempotency_key=7) != first
    deliver()
    assert (data(site, "/"), data(site, "/other")) == ([1], [3])


def test_publish_many_is_all_or_none_and_apublish_follows_it(site, make_endpoint):
    make_endpoint()
    with pytest.raises(InvalidEvent, match=r"events\[1\]"):
        publish_many([("a", 0), ("a", object())], tenant="t")
    ids = [*publish_numbers([1, 2]), asyncio.run(apublish("a", 3, tenant="t"))]
    deliver()
    assert [(one["id"], one["data"]) for one in site.receiver.events()] == [
        *zip(ids, [1, 2, 3], strict=True)
    ]


def test_values_that_need_django_can_be_published(site, make_endpoint):
    make_endpoint()
    publish("a", [Country("NZ"), Country(""), QueryDict("a=1&a=2&b=3")], tenant="t")
    deliver()
    assert data(site) == [["NZ", None, {"a": ["1", "2"], "b": "3"}]]


def test_a_transaction_of_another_database_decides(site, make_endpoint):
    make_endpoint()
    with suppress(ZeroDivisionError), transaction.atomic("other"):
        publish("a", 0, tenant="t", using="other")
        raise ZeroDivisionError
    with transaction.atomic("other"):
        first = publish("a", 1, tenant="t", using="other", idempotency_key=1)
    with transaction.atomic("other"):
        assert publish("a", 2, tenant="t", using="other", idempotency_key=1) == first
    deliver()
    assert data(site) == [1]


def test_a_row_with_a_lower_id_that_commits_late_is_sent(site, make_endpoint):
    make_endpoint()
    publish_numbers([1, 2])
    late = Delivery.objects.earliest("event")
    Delivery.objects.filter(pk=late.pk).delete()
    deliver()
    late.save()
    recover()
    deliver()
    assert data(site) == [2, 1]


def test_a_dead_endpoint_holds_little_of_redis_and_is_not_disabled(site, make_endpoint):
    endpoint = make_endpoint()
    site.receiver.fail()
    for _ in range(4):
        publish_many([("a", "x" * 50_000)] * 50, tenant="t")
        deliver()
        operations.retry(endpoint.app_id)
    deliver()
    client = site.redis.client
    assert sum(client.memory_usage(key, samples=0) for key in client.keys("*ep_*")) < 2**20
    assert (endpoint.status().events, WebhookEndpoint.objects.get().enabled) == (200, True)
    site.receiver.succeed()
    operations.retry(endpoint.app_id)
    deliver_all(site, 200)


@pytest.mark.parametrize("hold", ["paused", "disabled", "failing"])
def test_an_empty_redis_loses_neither_events_nor_a_pause(site, make_endpoint, hold):
    endpoint = make_endpoint()
    site.receiver.fail(times=1)
    publish_numbers(range(3))
    deliver()
    if hold == "paused":
        operations.pause(endpoint.app_id)
    switch(endpoint, hold != "disabled")
    site.redis.client.flushall()
    recover()
    deliver()
    assert data(site) == ([0, 1, 2] if hold == "failing" else [])
    switch(endpoint, True)
    if hold == "paused":
        operations.resume(endpoint.app_id)
    deliver()
    assert data(site) == [0, 1, 2]


def test_only_a_resume_ends_a_persons_pause(site, make_endpoint):
    endpoint = make_endpoint()
    operations.pause(endpoint.app_id)
    publish("a", 1, tenant="t")
    endpoint.url += "new"
    endpoint.save()
    endpoint.rotate_secret()
    switch(endpoint, False)
    publish("a", "not sent", tenant="t")
    switch(endpoint, True)
    deliver()
    assert (site.receiver.requests, endpoint.status().state) == ([], "paused")
    operations.resume(endpoint.app_id)
    deliver()
    assert [one["data"] for one in json.loads(site.receiver.requests[0].body)["events"]] == [1]


def test_saves_beside_rotations_undo_none(make_endpoint):
    def rotate():
        secrets.extend(WebhookEndpoint.objects.get().rotate_secret() for _ in range(10))
        connections.close_all()

    endpoint, thread = make_endpoint(), threading.Thread(target=rotate)
    secrets = [endpoint.secret]
    thread.start()
    while thread.is_alive():
        endpoint.description = str(timezone.now())
        endpoint.save()
    assert WebhookEndpoint.objects.get().as_endpoint().secrets == secrets[::-1]


@pytest.mark.parametrize("status", [410, 500])
def test_it_is_disabled_after_failing_for_history_days(site, make_endpoint, listen, status):
    site.configure(retry_for=0.001).app()
    endpoint, disabled = make_endpoint(), listen(endpoint_disabled)
    site.receiver.fail(status)
    publish("a", 1, tenant="t")
    for _ in range(8):
        deliver()
        if status == 500:
            operations.retry(endpoint.app_id)
    for days in (29, 31):
        assert disabled == []
        then = timezone.now() - datetime.timedelta(days=days)
        assert WebhookEndpoint.objects.exclude(failing_since=None).update(failing_since=then)
        recover()
    endpoint.refresh_from_db()
    assert ([one["endpoint"] for one in disabled], endpoint.enabled) == ([endpoint], False)
    site.receiver.succeed()
    switch(endpoint, True)
    deliver()
    assert data(site) == [1]


def test_an_endpoints_options_apply(site, make_endpoint):
    make_endpoint(path="/bare", envelope=False, success_statuses="409", rate_limit=" 500 /S")
    make_endpoint(path="/pairs", max_events="2")
    site.receiver.respond = lambda one: 409 if one.path == "/bare" else 200
    publish_numbers(range(4))
    wait_until(lambda: deliver() or not operations.statuses())
    bare = [json.loads(one.body)["data"] for one in site.receiver.requests if one.path == "/bare"]
    assert (bare, [len(one.events) for one in site.receiver.batches("/pairs")]) == (
        [0, 1, 2, 3],
        [2, 2],
    )
    with pytest.raises(ValidationError, match="concurrency"):
        make_endpoint(concurrency=1000)


def test_a_refused_event_is_set_aside_in_the_log_and_can_be_replayed(site, make_endpoint):
    site.configure(retry_base=0.01, retry_max=0.01).app()
    endpoint = make_endpoint(set_aside_after=0.02)
    site.receiver.respond = lambda one: 400 if b'"data":1' in one.body else 200
    publish_numbers(range(3))
    wait_until(lambda: deliver() or endpoint.status().dead_events)
    states = Delivery.objects.order_by("event").values_list("state", flat=True)
    assert list(states) == ["delivered", "set_aside", "delivered"]
    site.receiver.respond = lambda one: 200
    assert operations.replay(endpoint.app_id).events == 1
    deliver_all(site, 3)
    assert data(site) == [0, 2, 1]


@pytest.mark.parametrize("status", [400, 413, 500])
@pytest.mark.parametrize("how", ["replay", "recover", "send_again"])
def test_an_event_that_is_still_refused_goes_back_and_blocks_nothing(
    site, make_endpoint, listen, how, status
):
    endpoint, incidents = make_endpoint(), listen(signals.app_failing)
    site.receiver.fail(503, times=1)
    ids = publish_numbers(range(3))
    deliver()
    operations.skip(endpoint.app_id)
    deliver()
    site.receiver.respond = lambda one: status if b'"data":1' in one.body else 200
    if how == "replay":
        operations.replay(endpoint.app_id)
    elif how == "recover":
        endpoint.recover(LONG_AGO)
    else:
        for event_id in ids:
            TenantWebhooks("t").send_again(event_id, endpoint.app_id)
    publish_numbers([3, 4])
    deliver_all(site, 4)  # A retry would be ten minutes away.
    assert (data(site), endpoint.status().dead_events, incidents) == ([0, 2, 3, 4], 1, [])


class TestRecover:
    def test_it_sends_what_was_missed_in_order_and_once(self, site, make_endpoint, monkeypatch):
        monkeypatch.setattr(feeding, "_MOST_EVENTS", 7)
        site.configure(max_events=7).app()
        endpoint = make_endpoint()
        publish_numbers([0])
        deliver()
        switch(endpoint, False)
        ids = publish_numbers(range(1, 40))
        switch(endpoint, True)
        recovery = endpoint.recover(LONG_AGO)
        assert (endpoint.recover(LONG_AGO), recovery.remaining()) == (recovery, 39)
        publish_numbers([40])
        deliver()
        site.redis.client.flushall()
        recover()
        deliver_all(site, 41)
        assert data(site) == list(range(41))
        assert [one["id"] for one in site.receiver.events()[1:40]] == ids
        assert (recovery.remaining(), endpoint.recover(LONG_AGO).total) == (0, 0)

    def test_everything_in_a_period_goes_again_as_new_requests(self, site, make_endpoint):
        endpoint = make_endpoint()
        publish("a", 0, tenant="t")
        since = timezone.now()
        publish("a", 1, tenant="t")
        until = timezone.now()
        publish("a", 2, tenant="t")
        deliver()
        for _ in range(2):
            endpoint.recover(since, until, everything=True)
            flush_app(endpoint.app_id)
        assert data(site) == [0, 1, 2, 1]


class TestResend:
    def test_batches_go_in_the_order_asked_and_once(self, site, make_endpoint):
        endpoint = make_endpoint(max_events=1)
        publish_numbers(range(8))
        deliver_all(site, 8)
        operations.pause(endpoint.app_id)
        for batch in [*SentBatch.objects.order_by("pk")] * 2:
            batch.resend()
        operations.resume(endpoint.app_id)
        wait_until(lambda: deliver() or not operations.statuses())
        bodies = [one.body for one in site.receiver.requests]
        assert bodies[8:] == bodies[:8]

    @pytest.mark.parametrize("status", [413, 500])
    def test_a_batch_that_was_split_is_not_sent_again(self, site, make_endpoint, status):
        endpoint = make_endpoint()
        site.receiver.fail(status, times=1)
        publish_numbers(range(4))
        deliver()
        if status == 500:
            operations.split(endpoint.app_id)
        deliver_all(site, 4)
        with pytest.raises(WrongState, match="other batches"):
            SentBatch.objects.get(delivered=False).resend()


class TestCatalogue:
    @pytest.fixture(autouse=True)
    def _catalogue(self, site):
        site.configure(event_types=CATALOGUE).app()

    def test_a_mistyped_type_is_refused_with_the_nearest(self, make_endpoint):
        with pytest.raises(InvalidEvent, match="order.paid"):
            publish("order.payed", 1, tenant="t")
        for pattern in ("order.payed", "oder.*"):
            with pytest.raises(ValidationError, match="order."):
                make_endpoint(event_types=[pattern])

    def test_a_test_event_says_so_and_is_an_example_only_if_asked(self, site, make_endpoint):
        app_id = make_endpoint().app_id
        operations.ping(app_id)
        for event_type in (None, "webhook.ping", "Order.Paid"):
            TenantWebhooks("t").send_test(app_id, event_type)
        events = site.receiver.events()
        assert list(events[0]) == ["id", "type", "timestamp", "data", "test"]
        assert [(one["type"], one["data"], one["test"]) for one in events] == [
            *[("webhook.ping", {}, True)] * 3,
            ("order.paid", {"order": 1}, True),
        ]

    def test_the_docs_example(self, site, make_endpoint):
        types = run_example("catalogue_settings.py")["CELERY_WEBHOOK_BATCH_EVENT_TYPES"]
        site.configure(event_types=types).app()
        make_endpoint()
        publish("Order.Paid", 1, tenant="t")
        assert WebhookEvent.objects.get().event_type == "order.paid"


def test_status_names_tenant_and_host(site, make_endpoint):
    mine, _ = make_endpoint("a"), make_endpoint("A")
    publish("a", 1, tenant="a"), publish("a", 1, tenant="A")
    [status] = operations.statuses(tenant="a")
    assert (status.app_id, status.tenant, status.events) == (mine.app_id, "a", 1)
    assert status.host == site.receiver.url.partition("://")[2]
    flush_app(mine.app_id)
    assert mine.status().events == 0


def test_capture_shows_what_was_published_with_no_endpoint():
    with capture_events() as captured:
        publish("a", 1, tenant=7)
        with suppress(ZeroDivisionError), transaction.atomic():
            publish("a", 2, tenant=7)
            raise ZeroDivisionError
        publish("b", 3, tenant="other")
    assert [(one["type"], one["data"]) for one in captured.published(7)] == [("a", 1)]
    assert (len(captured.published()), captured) == (2, [])
