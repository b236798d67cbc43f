"""Publishing in Django's transactions, with Django's values, and from Django's signals."""

import asyncio
from contextlib import suppress

import pytest
from django.contrib.auth.models import Group
from django.db import transaction
from django.db.models.signals import post_delete, post_save
from django.http import QueryDict
from django_countries.fields import Country

from celery_webhook_batch import InvalidEvent, UnknownApp, connect, operations
from celery_webhook_batch.contrib.django import apublish, apublish_many, publish, publish_many
from celery_webhook_batch.testing import capture_events
from tests.contrib.django_app.helpers import data, deliver
from tests.hub.support import IS_POSTGRES
from tests.support.docs import run_example


def test_publish_follows_the_transaction(site, make_endpoint):
    make_endpoint()
    with suppress(ZeroDivisionError), transaction.atomic():
        publish("a", "rolled back", tenant="t")
        raise ZeroDivisionError
    with transaction.atomic():
        make_endpoint("new", "/new")
        publish("a", 1, tenant="new")
    deliver()
    assert data(site) == [1]


def test_publish_returns_the_first_id_for_a_key_and_refuses_bad_input(make_endpoint):
    make_endpoint()
    first = publish("a", 1, tenant="t", idempotency_key=7)
    assert publish("a", 2, tenant="t", idempotency_key="7") == first
    with pytest.raises(InvalidEvent):
        publish("a", 1, tenant=None)


def test_publish_adds_no_query_to_those_of_the_hub(make_endpoint, record_statements):
    make_endpoint()
    with record_statements() as statements, transaction.atomic():
        publish("a", 1, tenant="t")
    queries = sum(statement.startswith(("SELECT", "INSERT", "WITH")) for statement in statements)
    assert queries == (2 if IS_POSTGRES else 3)


def test_async_calls_keep_their_place_among_the_others(site, make_endpoint):
    make_endpoint()
    ids = publish_many([("a", 1), ("a", 2)], tenant="t")
    ids.append(asyncio.run(apublish("a", 3, tenant="t")))
    ids += asyncio.run(apublish_many([("a", 4), ("a", 5)], tenant="t", ordering_key=1))
    deliver()
    arrived = [(event["id"], event["data"]) for event in site.receiver.events()]
    assert arrived == list(zip(ids, [1, 2, 3, 4, 5], strict=True))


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


def test_capture_shows_what_was_published_with_no_endpoint():
    with capture_events() as captured:
        publish("a", 1, tenant=7)
        with suppress(ZeroDivisionError), transaction.atomic():
            publish("a", 2, tenant=7)
            raise ZeroDivisionError
        publish("b", 3, tenant="other")
    assert [(event["type"], event["data"]) for event in captured.published(7)] == [("a", 1)]
    assert (len(captured.published()), captured) == (2, [])


def test_capture_shows_what_each_endpoints_filter_lets_through(make_endpoint):
    make_endpoint(filter={"shop": 7})
    with capture_events() as captured:
        publish_many([("a", {"shop": 7}), ("a", {"shop": 70})], tenant="t")
    assert [event["data"] for event in captured.events()] == [{"shop": 7}]


def test_publishing_from_a_signal(site, make_endpoint, monkeypatch):
    make_endpoint(7)
    monkeypatch.setattr(Group, "account_id", 7, raising=False)
    subscription = run_example("publish_on_save.py", Order=Group)["order_saved"]
    try:
        with suppress(ZeroDivisionError), transaction.atomic():
            Group.objects.create(name="rolled back")
            raise ZeroDivisionError
        with monkeypatch.context() as patch:
            patch.delattr(Group, "account_id")  # As if a related row were still to come.
            Group(name="from a fixture").save_base(raw=True)
        (group := Group.objects.create(name="a")).save()
    finally:
        subscription.disconnect()
    deliver()
    assert [(event["type"], event["data"]) for event in site.receiver.events()] == [
        ("order.created", {"id": group.pk}),
        ("order.changed", {"id": group.pk}),
    ]


@pytest.mark.parametrize("result", [("7", {}), ("7", "a", {})])
def test_connect_points_to_publish_on(result):
    subscription = connect(post_save, lambda **_: result, sender=Group)
    try:
        with pytest.raises((UnknownApp, InvalidEvent), match="publish_on"):
            Group.objects.create(name="a")
    finally:
        subscription.disconnect()


def test_a_signal_for_every_model_leaves_out_the_apps_working_tables(site):
    subscriptions = [
        connect(signal, lambda sender, **_: ("acme", sender.__name__))
        for signal in (post_save, post_delete)
    ]
    try:
        Group.objects.create().delete()
        deliver()
    finally:
        for subscription in subscriptions:
            subscription.disconnect()
    assert (site.receiver.events(), operations.statuses()) == (["Group", "Group"], [])
