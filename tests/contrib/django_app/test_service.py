"""Checks that `TenantWebhooks` returns Django's models and querysets, and raises its errors."""

import pytest
from django.core.exceptions import ValidationError

from celery_webhook_batch import flush_app, operations
from celery_webhook_batch.contrib.django import TenantWebhooks, publish
from celery_webhook_batch.contrib.django.service import LimitReached
from tests.support.docs import run_example
from tests.support.searches import make_searches_endless


def test_the_docs_example(site):
    names = run_example("own_api.py", url=site.receiver.url)
    assert operations.status(names["endpoint"].app_id).state == "paused"


def test_a_refused_field_is_a_validation_error(make_endpoint):
    service, app_id = TenantWebhooks("t"), make_endpoint().app_id
    with pytest.raises(ValidationError, match="concurrency, tenant"):
        service.update(app_id, tenant="other", concurrency=9)
    with pytest.raises(ValidationError, match="public address"):
        service.create(url="http://10.0.0.1/")


def test_a_customers_models_have_no_metadata(make_endpoint):
    app_id = make_endpoint(metadata={"shop": "Lantern Works"}).app_id
    assert TenantWebhooks("t").endpoint(app_id).metadata is None


def test_a_customers_querysets_leave_out_an_endpoint_for_all_tenants(make_endpoint):
    endpoint, service = make_endpoint(), TenantWebhooks("t")
    make_endpoint(all_tenants=True)
    event_id = publish("a", 1, tenant="t")
    flush_app(endpoint.app_id)
    assert list(service.events(state="waiting")) == []
    deliveries = service.event(event_id).deliveries.order_by("pk")
    assert [delivery.endpoint_id for delivery in deliveries] == [endpoint.app_id]


def test_a_customers_search_runs_in_the_call_and_returns_a_queryset(make_endpoint, monkeypatch):
    make_endpoint()
    ids = [publish(event_type, "order", tenant="t") for event_type in "aab"]
    publish("a", "other", tenant="t")
    service = TenantWebhooks("t")
    found, nothing = service.events(words="order"), service.events(words="missing")
    assert [event.event_id for event in service.events(text="order", limit=1)] == ids[2:]
    make_searches_endless(monkeypatch)
    assert [event.event_id for event in found.filter(event_type="a")] == [ids[1], ids[0]]
    assert (found.count(), nothing.count()) == (3, 0)
    with pytest.raises(LimitReached, match="was stopped"):
        service.events(words="order")
