from django.test import TestCase

from celery_webhook_batch.testing import capture_events


class WebhookTests(TestCase):
    def test_the_partner_hears_of_an_order(self):
        with capture_events() as captured:
            response = self.client.post("/orders", {"partner": "acme", "total": "19.90"})
        [event] = captured.events("acme")
        assert (event["id"], event["total"]) == (response.json()["id"], "19.90")

    def test_nobody_hears_of_a_declined_order(self):
        with capture_events() as captured:
            response = self.client.post("/orders", {"partner": "acme", "total": "5000"})
        assert response.status_code == 402
        assert captured == []
