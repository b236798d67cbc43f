"""The manual's examples for Django do what their pages say."""

import sys
import unittest
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth.models import AnonymousUser, Group, User
from django.db import transaction
from django.dispatch import Signal
from django.test import Client, RequestFactory

from celery_webhook_batch import InvalidEvent
from celery_webhook_batch.contrib.django import TenantWebhooks, apublish, publish, publish_on
from celery_webhook_batch.testing import capture_events
from tests.support.docs import run_example

from .helpers import Customer, data, deliver


def apply_settings(site, example_name):
    """Make a Celery app with the settings that an example adds to Django's."""
    prefix = "CELERY_WEBHOOK_BATCH_"
    settings = {
        name.removeprefix(prefix).lower(): value
        for name, value in run_example(example_name).items()
        if name.startswith(prefix)
    }
    site.configure(**settings).app()


def test_a_paid_order_is_published_only_if_its_transaction_commits(site, make_endpoint):
    mark_paid = run_example("publish_with_django.py")["mark_paid"]
    make_endpoint("acme")
    kept, undone = Group(name="kept"), Group(name="undone")
    kept.account_id = undone.account_id = "acme"
    with transaction.atomic():
        mark_paid(undone)
        transaction.set_rollback(True)
    event_id = mark_paid(kept)
    deliver()
    assert data(site) == [{"order": kept.id}]
    [event] = site.receiver.events()
    assert list(event) == ["id", "type", "timestamp", "data"]
    assert (event["id"], event["type"]) == (event_id, "order.paid")


def test_only_the_latest_stock_of_each_product_is_sent(site, make_endpoint):
    apply_settings(site, "stale_events_settings.py")
    report_stock = run_example("publish_stock.py")["report_stock"]
    make_endpoint("acme")
    for product, units in [(1, 5), (2, 9), (1, 4)]:
        report_stock("acme", product, units)
    deliver()
    assert data(site) == [{"product": 2, "units": 9}, {"product": 1, "units": 4}]


def test_a_partner_in_the_settings_gets_the_event_of_a_transaction(site, monkeypatch):
    monkeypatch.setenv("ACME_URL", f"{site.receiver.url}/partner")
    monkeypatch.setenv("ACME_SECRET", site.receiver.secret)
    apply_settings(site, "partners_settings.py")
    order = Group(name="order")
    run_example("transaction_with_django.py")["place"](order)
    deliver()
    assert site.receiver.events("/partner") == [{"type": "order.placed", "id": order.id}]


def test_the_example_test_case_passes_without_using_redis(site):
    case = run_example("test_publish_with_django.py", __name__=__name__)["PaymentTests"]
    result = unittest.defaultTestLoader.loadTestsFromTestCase(case).run(unittest.TestResult())
    assert (result.testsRun, result.errors, result.failures) == (1, [], [])
    assert site.redis.client.keys() == []


def test_the_view_redirects_only_a_signed_in_user_into_the_portal(site):
    apply_settings(site, "portal_settings.py")
    assert site.runtime.settings.portal_url == "https://shop.example/webhooks/"
    view = run_example("portal_redirect_with_django.py")["open_webhooks"]
    request = RequestFactory().get("/account/webhooks")
    request.user = AnonymousUser()
    assert "token" not in view(request).url
    request.user = User(username="someone")
    request.user.account_id = "acme"
    assert "acme" in Customer(link=view(request).url).read("home")


def test_the_api_uses_the_tenant_function_and_the_address_in_the_settings(site, monkeypatch):
    urls = SimpleNamespace(api_tenant=lambda request: "acme", __spec__=None)
    monkeypatch.setitem(sys.modules, "proj", SimpleNamespace(urls=urls, __spec__=None))
    monkeypatch.setitem(sys.modules, "proj.urls", urls)
    apply_settings(site, "api_settings.py")
    response = Client().post("/api/endpoints", {"url": site.receiver.url}, "application/json")
    app_id = TenantWebhooks("acme").endpoints()[0].app_id
    assert response["Location"] == f"https://shop.example/api/endpoints/{app_id}"


def test_the_typed_event_examples(site, make_endpoint, monkeypatch):
    events = SimpleNamespace(**run_example("shop_events.py", __name__="shop_events"), __spec__=None)
    monkeypatch.setitem(sys.modules, "shop_events", events)
    apply_settings(site, "typed_settings.py")
    make_endpoint("acme")
    order = SimpleNamespace(id=42, total="19.90", account_id="acme")
    announce = run_example("typed_with_django.py")["announce_payment"]
    run_example("test_typed_events.py", announce_payment=announce)["test_a_payment_is_announced"](
        order
    )
    announce(order)
    deliver()
    assert data(site) == [{"orderId": 42, "total": "19.90", "note": None}]


def test_typed_events_from_a_signal_and_in_a_capture(site):
    @dataclass
    class Paid:
        orders: list[int]

    site.configure(event_types={"paid": Paid}).app()
    signal, event = Signal(), Paid([1])
    subscription = publish_on(signal, lambda **_: ("acme", event))
    with capture_events() as captured:
        signal.send(None)
        event.orders.append(2)
        async_to_sync(apublish)("paid", {"orders": ["3"]}, tenant="globex")
        with transaction.atomic():
            publish(event, tenant="acme")
            transaction.set_rollback(True)
        with pytest.raises(InvalidEvent, match="A TypedDict is a plain dict"):
            publish({"orders": []}, tenant="acme")
    subscription.disconnect()
    assert captured.instances(Paid) == [Paid([1]), Paid([3])]
    assert captured.instances(Paid, "globex") == [Paid([3])]
    with pytest.raises(ValueError, match="not the class of any type"):
        captured.instances(dict)
