"""What erasing a tenant has to do in Django alone."""

import json

import pytest
from django.db import connection, transaction
from django.db.models import signals
from django.test.utils import CaptureQueriesContext

from celery_webhook_batch.contrib.django import history, publish
from celery_webhook_batch.contrib.django.models import OutboxEntry, Recovery, WebhookEndpoint
from celery_webhook_batch.contrib.django.outbox_contents import PUBLISHED_APP_ID, events_of
from celery_webhook_batch.hub.erasure import tenant_erasure
from celery_webhook_batch.hub.events import publishing
from tests.hub.support import LONG_AGO, add_endpoint
from tests.support.docs import run_example


def test_the_manuals_example(site, make_endpoint, capsys):
    make_endpoint("acme")
    run_example("erase_a_tenant.py")
    assert capsys.readouterr().out.startswith("1 0 0 False\nTenantErasure(tenant='acme'")
    assert not Recovery.objects.exists()


def test_the_usage_of_all_tenants(site):
    for tenant in "ba":
        row = {"tenant": tenant, "day": 20_000, "delivered": 1, "bytes": 2, "attempts": 3}
        site.runtime.hub.store.db.add("usage", row)
    assert [(row.tenant, row.bytes) for row in history.usage(LONG_AGO)] == [("a", 2), ("b", 2)]


def test_many_endpoints_go_through_the_model_in_few_statements(site):
    def note(instance, **_):
        deleted.append(instance.app_id)

    deleted, app_ids = [], [add_endpoint(site.runtime.hub).app_id for _ in range(200)]
    signals.post_delete.connect(note, WebhookEndpoint)
    with transaction.atomic(), CaptureQueriesContext(connection) as queries:
        assert history.erase_tenant("t").endpoints == 200
    assert sorted(deleted) == sorted(app_ids)
    assert len(queries) < 50 + 200 * (connection.vendor == "mysql")


def test_an_endpoint_that_the_application_protects_stops_the_erasure(site, make_endpoint):
    def protect(**_):
        raise PermissionError

    make_endpoint("acme")
    signals.pre_delete.connect(protect, WebhookEndpoint)
    try:
        with pytest.raises(PermissionError):
            history.erase_tenant("acme")
    finally:
        signals.pre_delete.disconnect(protect, WebhookEndpoint)
    assert (WebhookEndpoint.objects.count(), history.erasure_progress("acme")) == (1, None)


def test_an_old_idempotency_key_does_not_count_in_another_database(make_endpoint, monkeypatch):
    monkeypatch.setattr(tenant_erasure, "_SMALL", 0)  # The job has yet to reach the key.
    make_endpoint("acme")
    old = publish("a", 1, tenant="acme", idempotency_key="welcome")
    history.erase_tenant("acme")
    make_endpoint("acme")
    with transaction.atomic("other"):
        new = publish("a", 2, tenant="acme", idempotency_key="welcome", using="other")
    assert [event.event_id for event in history.events(tenant="acme")] == [new, old]


def test_the_outbox_loses_only_the_tenants_earlier_events(site, make_endpoint):
    def leave_in_the_outbox(app_id, events):
        OutboxEntry.objects.create(
            app_id=app_id, events=events, size=1, event_count=1, idempotency_key="null"
        )

    def published(tenant, data):
        publication = publishing.compose(site.runtime.settings, [("a", data)], tenant, None, None)
        leave_in_the_outbox(PUBLISHED_APP_ID, publication.to_json())

    leave_in_the_outbox(make_endpoint("acme").app_id, b'{"data":"buffered"}')
    published("acme", "earlier")
    published("Acme", "of another tenant")
    with transaction.atomic():
        history.erase_tenant("acme")
        published("acme", "later")
    rows = OutboxEntry.objects.order_by("id")
    left = [json.loads(event)["data"] for row in rows for _, _, event in events_of(row)]
    assert left == ["of another tenant", "later"]
