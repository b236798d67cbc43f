import json

import pytest

from celery_webhook_batch import buffer_event, flush_app
from harness.processes import QUICK_WORKER, celery, wait_until
from harness.site import DJANGO_PROJECT, QUICK

PRODUCER = """
from opentelemetry import baggage, context
from celery_webhook_batch import buffer_event
from celery_webhook_batch.contrib.django import TenantWebhooks, publish
from celery_webhook_batch.contrib.django.models import WebhookEndpoint
from tests.support.traced import tracer
WebhookEndpoint.objects.create(tenant="t", url="{0.url}/acme", secret="{0.secret}")
context.attach(baggage.set_baggage("user", "private"))
for n in range(3):
    with tracer.start_as_current_span("view"):
        {1}
"""


@pytest.mark.parametrize(
    "call", ["buffer_event('acme', n, ordering_key=n)", "publish('a', n, tenant='t')"]
)
def test_each_attempt_is_a_client_span_that_links_to_its_events(site, call):
    def spans(name):
        lines = (site.folder / "spans.jsonl").read_text().split("\n")[:-1]
        return [one for one in map(json.loads, lines) if one["name"] == name]

    site.configure(**QUICK).use_django(INSTALLED_APPS=["celery_webhook_batch.contrib.django"])
    site.receiver.fail(503, times=1)
    site.django(PRODUCER.format(site.receiver, call)).check()
    options = ["-c", 1, "-I", "tests.support.traced", *QUICK_WORKER]
    site.process(celery(DJANGO_PROJECT, "worker", *options))
    wait_until(lambda: len(spans("POST")) == 2)

    views = [one["context"]["span_id"] for one in spans("view")]
    for span, request in zip(spans("POST"), site.receiver.requests, strict=True):
        ids, attributes = span["context"], span["attributes"]
        assert (span["kind"], span["parent_id"]) == ("SpanKind.CLIENT", None)
        assert [link["context"]["span_id"] for link in span["links"]] == views
        assert (
            request.headers["traceparent"][:-3] == f"00-{ids['trace_id'][2:]}-{ids['span_id'][2:]}"
        )
        assert (attributes["webhook.id"], attributes["webhook.event_count"]) == (
            request.webhook_id,
            3,
        )
        assert attributes["http.response.status_code"] == request.status
        assert ("baggage" in request.headers, "/acme" in attributes["url.full"]) == (False, False)
    assert [one["status"]["status_code"] for one in spans("POST")] == ["ERROR", "UNSET"]
    assert len(site.receiver.events()) == 3


def test_with_no_provider_nothing_is_added(site):
    import opentelemetry.trace  # noqa: F401

    site.app()
    buffer_event("acme", 1)
    assert site.redis.client.lrange(site.redis.client.keys("*:events:acme")[0], 0, -1) == [b"1"]
    flush_app("acme")
    assert "traceparent" not in site.receiver.requests[0].headers
