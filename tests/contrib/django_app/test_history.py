import datetime

import pytest
from django.db.models import F
from django.utils import timezone

from celery_webhook_batch import InvalidEvent, operations, recover
from celery_webhook_batch.contrib.django import history, publish, publish_many
from celery_webhook_batch.contrib.django.models import (
    Delivery,
    SentBatch,
    WebhookEvent,
)
from tests.contrib.django_app.helpers import data, deliver
from tests.support.docs import run_example


def test_the_tenant_filter_is_exact(make_endpoint):
    for tenant in ("acme", "ACME", "acme ", "acmé"):
        make_endpoint(tenant)
        publish("a", tenant, tenant=tenant)
    assert [one.data for one in history.events(tenant="acme")] == ["acme"]
    with pytest.raises(InvalidEvent):
        history.events(tenant=None)


def test_an_event_shows_its_fate_at_each_endpoint(site, make_endpoint):
    make_endpoint(path="/up"), make_endpoint(path="/down"), make_endpoint(enabled=False)
    site.receiver.respond = lambda one: 200 if one.path == "/up" else 503
    event_id = publish("a", 1, tenant="t")
    deliver()
    [event] = history.events(text=f" {event_id.upper()} ")
    states = [one.state for one in event.deliveries.order_by("endpoint__id")]
    assert states == ["delivered", "waiting", "not_sent"]
    assert sorted(one.status for one in history.attempts(event)) == [200, 503]


def test_pruning_keeps_what_is_young_or_owed(site, make_endpoint):
    endpoint = make_endpoint()
    publish_many([("a", "old")] * 1000, tenant="t")
    while endpoint.status().events:
        deliver()
    operations.pause(endpoint.app_id)
    publish("a", "owed", tenant="t")
    WebhookEvent.objects.update(prunable_from=F("prunable_from") - datetime.timedelta(days=31))
    SentBatch.objects.update(last_attempt_at=F("last_attempt_at") - datetime.timedelta(days=31))
    make_endpoint("u", enabled=False)
    publish("a", "young", tenant="u")
    recover()
    assert ([one.data for one in history.events()], Delivery.objects.count()) == (
        ["young", "owed"],
        2,
    )


def test_without_history_an_event_goes_once_it_is_delivered_everywhere(site, make_endpoint):
    site.configure(history=False).app()
    _, late = make_endpoint(), make_endpoint(path="/late")
    operations.pause(late.app_id)
    publish("a", 1, tenant="t")
    deliver()
    assert WebhookEvent.objects.count() == 1
    operations.resume(late.app_id)
    deliver()
    assert (data(site, "/late"), WebhookEvent.objects.count(), Delivery.objects.count()) == (
        [1],
        0,
        0,
    )


def test_the_docs_examples(make_endpoint, capsys):
    endpoint = make_endpoint("acme")
    publish("order.paid", {"order": 42, "by": "erika@example.com"}, tenant="acme")
    run_example("find_an_event.py")
    assert endpoint.recover(since=timezone.now() - datetime.timedelta(days=2)).remaining() == 0
    run_example("erase_a_person.py")
    found, preview, erased = capsys.readouterr().out.splitlines()
    assert ("waiting" in found, preview[:2], erased[:2]) == (True, "1 ", "1 ")
    assert not history.events()


def test_deleting_events_through_the_orm_leaves_no_delivery_to_block_others(make_endpoint):
    endpoint = make_endpoint()
    publish("a", 1, tenant="t")
    history.events().delete()
    assert not endpoint.deliveries.exists()
