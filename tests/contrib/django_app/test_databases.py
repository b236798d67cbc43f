"""Database routers, projects with several databases, and limits on the size of a statement."""

import json
import pickle
from contextvars import ContextVar
from datetime import timedelta
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from django.core import checks
from django.db import connection, connections, transaction
from django.test import override_settings
from django.utils import timezone

from celery_webhook_batch import (
    ConfigurationError,
    buffer_event,
    buffer_events,
    operations,
    recover,
)
from celery_webhook_batch.cli.webhooks import webhooks
from celery_webhook_batch.contrib.django import TenantWebhooks, history, publish, publish_many
from celery_webhook_batch.contrib.django.models import (
    Delivery,
    OutboxEntry,
    OutboxPart,
    WebhookEndpoint,
    WebhookEvent,
)
from tests.contrib.django_app.helpers import client_with, filled_in
from tests.hub.support import needs_postgres

SECOND = timedelta(seconds=1)
ENDPOINTS = "/admin/webhook_batch/webhookendpoint/"


def test_a_transaction_may_hold_more_events_than_a_statement(site):
    events = [f"{n} {'é' * 50_000}" for n in range(200)]
    with transaction.atomic():
        buffer_events("acme", events, idempotency_key="k")
        connection.run_on_commit.clear()  # As if the process died.
    assert [json.loads(event.json) for event in operations.peek("acme")] == events
    recover()
    assert [json.loads(event.json) for event in operations.peek("acme")] == events
    assert (OutboxEntry.objects.count(), OutboxPart.objects.count()) == (0, 0)


def test_another_database_that_is_down_stops_nothing_else(site, make_endpoint, monkeypatch):
    endpoint, other = make_endpoint(), connections["other"]
    buffer_event(endpoint.app_id, 1)
    other.close()
    monkeypatch.setitem(other.settings_dict, "NAME", str(site.folder / "missing" / "db"))
    assert (endpoint.status().events, endpoint.status().in_outbox) == (1, None)
    endpoint.delete()
    monkeypatch.undo()
    assert site.redis.client.keys(f"*{endpoint.app_id}") == []


def test_nothing_is_read_from_a_replica(site):
    class Router:
        def db_for_read(self, model, **_):
            return "other" if model._meta.app_label == "webhook_batch" else None

        def db_for_write(self, model, **_):
            return "default"

    staff, add = client_with(), f"{ENDPOINTS}add/"
    with override_settings(DATABASE_ROUTERS=[Router()]):
        form = filled_in(staff.get(add).context["adminform"].form, tenant="t")
        assert staff.post(add, form | {"url": site.receiver.url}).status_code == 302
        endpoint = WebhookEndpoint.objects.get()
        TenantWebhooks("t").disable(endpoint.app_id)
        with transaction.atomic():
            publish("a", 1, tenant="t")
            TenantWebhooks("t").enable(endpoint.app_id)
            endpoint.refresh_from_db()
            assert endpoint.recover("2020-01-01").remaining() == 1
        assert (endpoint.recoveries.count(), endpoint.deliveries.count()) == (1, 1)


def test_a_database_without_the_outbox_is_refused_for_publishing(make_endpoint):
    class Router:
        def __init__(self, is_replica):
            self.is_replica = is_replica

        def allow_migrate(self, db, app_label, **_):
            return db == "default" or not (self.is_replica or app_label == "webhook_batch")

    make_endpoint()
    with override_settings(DATABASE_ROUTERS=[Router(is_replica=True)]):
        assert checks.run_checks() == []
    with override_settings(DATABASE_ROUTERS=[Router(is_replica=False)]):
        [error] = checks.run_checks()
        with transaction.atomic("other"), pytest.raises(ConfigurationError, match="router"):
            publish("a", 1, tenant="t", using="other")
    assert (error.id, "'other'" in error.msg) == ("webhook_batch.E003", True)


def test_a_router_that_gives_each_tenant_its_own_webhook_tables_is_refused(make_endpoint):
    class Router:
        def db_for_write(self, model, **_):
            return current_tenant.get()

    current_tenant = ContextVar("tenant", default="default")
    make_endpoint()
    with override_settings(DATABASE_ROUTERS=[Router()]):
        current_tenant.set("other")
        with pytest.raises(ConfigurationError, match="'other' here, but workers read 'default'"):
            publish("a", 1, tenant="t")


@needs_postgres
def test_the_model_is_not_saved_in_a_tenants_schema(make_endpoint, sql):
    table = WebhookEndpoint._meta.db_table
    with transaction.atomic():
        sql(f"CREATE SCHEMA customer; CREATE TABLE customer.{table} (LIKE {table} INCLUDING ALL)")
        sql("SET LOCAL search_path = customer, public")
        with pytest.raises(ConfigurationError, match="'customer', but workers read 'public'"):
            make_endpoint()
        transaction.set_rollback(True)


@pytest.mark.parametrize("use_tz", [True, False])
def test_the_store_and_the_models_read_each_others_times(make_endpoint, use_tz):
    with override_settings(USE_TZ=use_tz):
        saved, service = make_endpoint(), TenantWebhooks("t")
        created = service.create(url=saved.url)
        assert service.endpoint(saved.app_id).created_at == saved.created_at
        assert WebhookEndpoint.objects.get(created_at=created.created_at) == created
        before = timezone.now()
        publish_many([("a", 1), ("a", 2)], tenant="t")
        assert (
            WebhookEvent.objects.filter(
                created_at__range=(before - SECOND, before + 60 * SECOND)
            ).count()
            == 2
        )


def test_a_search_works_inside_other_querysets(make_endpoint):
    make_endpoint()
    ids = publish_many([("a", "nika"), ("a", "kim")], tenant="t")
    matches = history.events(tenant="t", text="nika", state="waiting")
    assert Delivery.objects.get(event__in=matches).event.event_id == ids[0]
    assert pickle.loads(pickle.dumps(matches)).get().event_id == ids[0]
    assert (matches | history.events(text="kim")).count() == 2
    assert (matches.update(span="x"), matches.delete()[0], history.events().get().event_id) == (
        1,
        2,
        ids[1],
    )


def test_the_command_migrate_points_to_djangos(site):
    result = CliRunner().invoke(webhooks, ["migrate"], obj=SimpleNamespace(app=site.current))
    assert (result.exit_code, "manage.py migrate" in result.output) == (1, True)
