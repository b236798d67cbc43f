"""What the admin and the counts say when Redis or the outbox does not answer."""

from celery_webhook_batch import recover
from celery_webhook_batch.contrib.django import publish, publish_many
from celery_webhook_batch.contrib.django.models import WebhookEndpoint
from tests.contrib.django_app.helpers import client_with, deliver
from tests.hub.health_suite import check_that_a_missing_table_is_reported
from tests.hub.support import Project

ENDPOINTS = "/admin/webhook_batch/webhookendpoint/"


def listed(state):
    return list(client_with().get(ENDPOINTS, {"state": state}).context["cl"].result_list)


def test_without_redis_the_admin_calls_nothing_zero_or_healthy(site, make_endpoint):
    failing, idle = make_endpoint(), make_endpoint(event_types=["b"])
    site.receiver.fail(503)
    publish_many([("a", 1)] * 3, tenant="t")
    deliver()
    recover()  # Until a worker has run, no endpoint counts as healthy.
    assert (listed("healthy"), listed("failing")) == ([idle], [failing])
    site.redis.kill()
    assert (listed("healthy"), listed("failing")) == ([], [failing])
    staff = client_with()
    for endpoint, words in [(failing, "at least 3 events waiting"), (idle, "an unknown number")]:
        assert words in staff.get(f"{ENDPOINTS}{endpoint.pk}/delete/").content.decode()


def test_the_admin_does_not_call_an_endpoint_with_a_bad_app_id_healthy(make_endpoint):
    make_endpoint()
    WebhookEndpoint.objects.update(app_id="wh_123")
    publish("a", 1, tenant="t")
    recover()
    assert listed("healthy") == []


def test_an_outbox_that_cannot_be_read_is_not_good_news(site, sql):
    acme = check_that_a_missing_table_is_reported(Project(site, sql), "outboxentry")
    assert acme.in_outbox is None
