"""How Django's admin shows events that are outdated or expired."""

import pytest

from celery_webhook_batch.contrib.django import publish
from celery_webhook_batch.contrib.django.models import Delivery, SentBatch, WebhookEvent
from tests.contrib.django_app.helpers import client_with, deliver

EVENTS = "/admin/webhook_batch/webhookevent/"


@pytest.mark.parametrize("state", ["outdated", "expired"])
def test_the_admin_finds_and_names_a_dropped_event(make_endpoint, state):
    make_endpoint()
    publish("a", 1, tenant="t")
    Delivery.objects.update(state=state)
    publish("a", 2, tenant="t")
    page = client_with().get(EVENTS, {"state": state})
    assert page.context["cl"].result_count == 1
    assert f"1 {state}" in page.content.decode()


@pytest.mark.parametrize("model", [WebhookEvent, SentBatch])
def test_the_admin_offers_to_send_again_only_until_the_time_has_passed(site, make_endpoint, model):
    make_endpoint()
    publish("a", 1, tenant="t")
    deliver()
    path = f"/admin/webhook_batch/{model._meta.model_name}/{model.objects.get().pk}/change/"
    client = client_with()
    assert "Send again" in client.get(path).content.decode()
    site.configure(event_types={"a": {"expires_after": 0.001}}).app()
    page = client.get(path).content.decode()
    assert ("Send again" in page, "can no longer be sent" in page) == (False, True)
