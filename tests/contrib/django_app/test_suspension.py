"""A suspension covers the endpoints that Django's model makes, which know nothing of it."""

import pytest

from celery_webhook_batch.contrib.django import TenantWebhooks, publish
from celery_webhook_batch.contrib.django.models import WebhookEndpoint
from tests.hub.support import deliver


@pytest.mark.parametrize("how", ["save", "bulk_create"])
def test_an_endpoint_from_the_model_waits_too(site, how):
    staff = TenantWebhooks("t", staff=True)
    staff.suspend("Unpaid")
    endpoint = WebhookEndpoint(tenant="t", url=site.receiver.url, secret=site.receiver.secret)
    endpoint.save() if how == "save" else WebhookEndpoint.objects.bulk_create([endpoint])
    publish("a", 1, tenant="t")
    endpoint = WebhookEndpoint.objects.get()
    endpoint.max_events = 5
    endpoint.save()
    deliver()
    assert (site.receiver.requests, endpoint.status().paused_reason) == ([], "suspended")
    assert staff.health(endpoint.app_id).state == "suspended"
    staff.unsuspend()
    deliver()
    assert [event["data"] for event in site.receiver.events()] == [1]
