"""Checks that no worker or page reads many irrelevant rows, however skewed the tables are."""

from datetime import timedelta

import pytest
from django.db import connection, transaction
from django.utils import timezone

from celery_webhook_batch import flush_app, operations, recover
from celery_webhook_batch.contrib.django import history, publish
from celery_webhook_batch.contrib.django.models import (
    Delivery,
    SentBatch,
    WebhookEndpoint,
    WebhookEvent,
)
from celery_webhook_batch.hub.core import current_hub
from celery_webhook_batch.hub.history import activity
from celery_webhook_batch.hub.status import timeline
from celery_webhook_batch.web.console import surveys
from tests.contrib.django_app.helpers import Customer, client_with

ROWS, MOST_READ = 40_000, 4000
TABLES = [
    f"webhook_batch_{name}"
    for name in ("webhookevent", "delivery", "sentbatch", "sentevent", "batchattempt")
]


def execute(statement):
    with connection.cursor() as cursor:
        cursor.execute(statement)
        return cursor.fetchall() if cursor.description else []


def insert(table, rows):
    current_hub().store.db.insert(table, rows)


def rows_read(function):
    """Return how many rows the database reads while `function` runs.

    SQLite counts only steps, so its figure is an estimate, at about ten steps for each row.
    """
    if connection.vendor == "sqlite":
        steps = []
        connection.connection.set_progress_handler(lambda: steps.append(1), 100)
        function()
        connection.connection.set_progress_handler(None, 0)
        return len(steps) * 10
    query = (
        "SELECT 0, sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class "
        "WHERE relname LIKE 'webhook_batch%'"
        if connection.vendor == "postgresql"
        else "SHOW SESSION STATUS WHERE Variable_name REGEXP '^Handler_(read|icp_attempts)'"
    )
    with transaction.atomic():
        before = sum(int(count) for _, count in execute(query))
        function()
        return sum(int(count) for _, count in execute(query)) - before


def test_a_call_reads_only_its_own_endpoints_before_the_table_has_statistics(make_endpoint):
    WebhookEndpoint.objects.bulk_create(
        WebhookEndpoint(tenant=n, url="https://a.example/") for n in range(1500)
    )
    assert rows_read(lambda: publish("a", 1, tenant=7)) < 200


def add_events(endpoint, state):
    first = WebhookEvent.objects.values().first()
    del first["id"]
    events = [
        first | {"event_id": f"evt_{state}{n}", "tenant": endpoint.tenant} for n in range(ROWS)
    ]
    insert("events", events)
    pks = WebhookEvent.objects.filter(event_id__startswith=f"evt_{state}").order_by("pk")
    row = {"endpoint_id": endpoint.app_id, "state": state, "generation": 0}
    insert("deliveries", [row | {"event_id": pk} for pk in pks.values_list("pk", flat=True)])


def add_small_tenants():
    rows = (WebhookEndpoint(tenant="small", url="https://a.example/") for _ in range(200))
    row = {"event_id": 0, "state": "delivered", "generation": 0}
    app_ids = [endpoint.app_id for endpoint in WebhookEndpoint.objects.bulk_create(rows)]
    insert("deliveries", [row | {"endpoint_id": app_id} for app_id in app_ids * 10])


def add_requests(endpoint):
    first, now = SentBatch.objects.values().first(), timezone.now()
    del first["id"]
    times = (now - timedelta(seconds=ROWS - n) for n in range(ROWS))
    first["app_id"] = endpoint.app_id
    rows = [first | {"webhook_id": str(n), "last_attempt_at": at} for n, at in enumerate(times)]
    insert("requests", rows)
    new = f"FROM {TABLES[2]} WHERE app_id = '{endpoint.app_id}'"
    execute(f"INSERT INTO {TABLES[3]} (batch_id, position) SELECT id, id + 9 {new}")
    execute(
        f"INSERT INTO {TABLES[4]} (batch_id, at, delivered, error, duration, response) "
        f"SELECT id, last_attempt_at, delivered, '', 1, '' {new}",
    )


def analyze():
    for table in TABLES:
        execute(f"ANALYZE {'TABLE ' * (connection.vendor == 'mysql')}{table}")


STATISTICS = ["fresh", *["from before the backlog"] * (connection.vendor != "sqlite")]


@pytest.mark.parametrize("statistics", STATISTICS)
def test_with_skewed_tables(site, make_endpoint, monkeypatch, statistics):
    monkeypatch.setattr(activity, "_MOST_REQUESTS", 200)
    site.configure(max_events=5).app()
    monkeypatch.setattr("celery_webhook_batch.delivery.window_filler._MOST_EVENTS", 100)
    quiet, busy, dead = (make_endpoint(name, f"/{name}") for name in ("quiet", "busy", "dead"))
    site.receiver.respond = lambda request: 503 if request.path == "/dead" else 200
    event_id = publish("a", 1, tenant="quiet")
    flush_app(quiet.app_id)
    add_small_tenants()
    add_events(busy, "delivered")
    add_requests(busy)
    analyze()
    add_events(dead, "waiting")
    if statistics == "fresh":
        analyze()
    staff, customer, admin = client_with(), Customer("quiet"), "/admin/webhook_batch"
    busy_customer = Customer("busy")
    # Only these count the whole backlog: a sample each minute, and a survey that pages share.
    timeline.record_if_due(site.runtime.hub)
    monkeypatch.setattr(surveys, "_SECONDS_REUSED", 3600)
    surveys.fresh(site.runtime.hub)
    work = {
        "an empty flush": lambda: flush_app(quiet.app_id),
        "publishing": lambda: publish("a", 2, tenant="busy"),
        "a flush": lambda: flush_app(busy.app_id),
        "the dead one's flush": lambda: flush_app(dead.app_id),
        "recovery": recover,
        "status": lambda: operations.status(busy.app_id),
        **{
            f"{endpoint.tenant}: {page}": lambda v=visitor, p=page, a=arguments: v.read(p, *a)
            for visitor, endpoint in ((customer, quiet), (busy_customer, busy))
            for page, *arguments in [("home",), ("endpoint", endpoint.app_id), ("events",)]
        },
        "an event": lambda: customer.read("event", event_id),
        "set aside": lambda: busy_customer.read("events", state="set_aside"),
        **{
            path: lambda path=path: staff.get(f"{admin}/{path}")
            for path in [
                "webhookendpoint/?tenant=busy",
                "webhookendpoint/?state=disabled",
                f"webhookendpoint/{busy.pk}/change/",
                f"console/endpoints/{busy.app_id}/",
                "console/events/",
                "console/events/?tenant=quiet",
                "console/events/?tenant=busy",
                "console/events/?state=set_aside",
                "console/events/?state=waiting",
                f"console/events/?endpoint={quiet.app_id}",
                f"console/events/?q={event_id}",
                "console/requests/",
                "console/requests/?tenant=quiet",
                f"console/requests/?app_id={quiet.app_id}",
                f"console/requests/?app_id={busy.app_id}",
                f"console/requests/?q={event_id}",
            ]
        },
        "erasing": lambda: history.erase(history.events(text=event_id)),
    }
    counts = {name: rows_read(function) for name, function in work.items()}
    too_many = {name: count for name, count in counts.items() if count > MOST_READ}
    assert not too_many, str(too_many)
    assert rows_read(Delivery.objects.filter(generation=1).count) > MOST_READ
