from django.test import TestCase

from celery_webhook_batch.contrib.django.models import WebhookEndpoint
from celery_webhook_batch.testing import capture_events

from .plans import change_plan


class WebhookTests(TestCase):
    def test_the_warehouse_and_the_partner_hear_of_an_order(self):
        endpoint = WebhookEndpoint.objects.create(tenant="acme", url="https://acme.example/hooks")
        with capture_events() as captured:
            response = self.client.post("/orders", {"partner": "acme", "total": "19.90"})
        [event] = captured.events(endpoint.app_id)
        assert event["data"] == {"id": response.json()["id"], "total": "19.90"}
        assert len(captured.events("warehouse")) == 1

    def test_a_partner_on_the_free_plan_hears_nothing_of_shipments(self):
        endpoint = WebhookEndpoint.objects.create(tenant="acme", url="https://acme.example/hooks")
        with capture_events() as captured:
            change_plan("acme", "free")
            order = self.client.post("/orders", {"partner": "acme", "total": "19.90"}).json()
            self.client.post(f"/orders/{order['id']}/shipment", {"status": "packed"})
        assert [event["type"] for event in captured.events(endpoint.app_id)] == ["order.placed"]

    def test_nobody_hears_of_a_declined_order(self):
        with capture_events() as captured:
            response = self.client.post("/orders", {"partner": "acme", "total": "5000"})
        assert response.status_code == 402
        assert captured == []

    def test_the_partner_hears_when_a_shipment_changes(self):
        order = self.client.post("/orders", {"partner": "acme", "total": "19.90"}).json()
        with capture_events() as captured:
            for status in ("packed", "packed", "shipped"):
                self.client.post(f"/orders/{order['id']}/shipment", {"status": status})
        created, updated = captured.published("acme")
        assert created["type"] == "shipment.created"
        assert updated["data"] == {
            "object": {"order_id": order["id"], "status": "shipped"},
            "changed": ["status"],
            "previous": {"status": "packed"},
        }
