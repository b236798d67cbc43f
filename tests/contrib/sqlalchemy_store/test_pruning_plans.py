"""Checks that pruning and usage read few rows, however many a long plan keeps."""

from datetime import date, timedelta
from functools import partial

import pytest

from celery_webhook_batch import flush_app
from celery_webhook_batch.hub.jobs import maintenance
from celery_webhook_batch.hub.store.usage import UsageRow
from tests.hub.support import publish, staff_service

from .test_plans import MOST_READ, ROWS, add_copies, add_requests, analyze, rows_read

pytestmark = pytest.mark.usefixtures("no_dead_rows")


def add_old_events(store, tenant, days):
    start = store.now() - timedelta(days=days)
    times = enumerate(start + timedelta(seconds=number) for number in range(ROWS))
    add_copies(
        store,
        "events",
        (
            {
                "tenant": tenant,
                "event_id": f"evt_{tenant}{n}",
                "created_at": at,
                "prunable_from": at,
            }
            for n, at in times
        ),
    )


def test_what_a_long_plan_keeps_is_not_read_again(site, make_endpoint, monkeypatch):
    hub, store = site.runtime.hub, site.runtime.hub.store
    short, long = make_endpoint("short"), make_endpoint("long")
    publish(hub, 1, tenant="short")
    flush_app(short.app_id)
    add_old_events(store, "long", 1)
    add_requests(store, long)
    staff_service(hub, "long").set_plan(history_days=365)
    staff_service(hub, "short").set_plan(history_days=90)
    analyze(store)
    prune, now = partial(maintenance._prune, hub, float("inf")), store.now()

    def go_to(day):
        monkeypatch.setattr(store.db.connector, "now", lambda: now + timedelta(days=day))

    go_to(40)
    assert rows_read(store.db, prune) > ROWS
    counts = {}
    for day in (40, 40.9, 41.8, 42.7):
        go_to(day)
        counts[day] = rows_read(store.db, prune)
    staff_service(hub, "short").set_plan(history_days=30)
    counts["after a change of plan"] = rows_read(store.db, prune)
    middle = store.db.column("SELECT MAX(id) FROM @events")[0] - ROWS // 2
    reads = {
        "next_events_of": partial(store.next_events_of, "long", middle),
        "old_requests_of": partial(store.old_requests_of, "long", now - timedelta(days=9)),
    }
    counts |= {name: rows_read(store.db, read) for name, read in reads.items()}
    assert {name: count for name, count in counts.items() if count > MOST_READ} == {}
    assert store.db.column("SELECT DISTINCT tenant FROM @events") == ["long"]
    assert store.db.column("SELECT COUNT(*) FROM @events WHERE prunable_from = created_at") == [
        ROWS
    ]


def test_usage_is_merged_and_read_without_other_tenants_rows(site):
    store = site.runtime.hub.store
    rows = (
        UsageRow(str(tenant), 20_000 + day, 1) for day in range(4) for tenant in range(ROWS // 4)
    )
    store.db.insert("usage", [row._asdict() for row in rows])
    analyze(store)
    store.add_usage(UsageRow(str(tenant), 20_003, 1) for tenant in range(50))
    reads = {
        "merge": store.merge_usage,
        "read": partial(store.usage, "7", date(2020, 1, 1), date(2030, 1, 1)),
    }
    counts = {name: rows_read(store.db, read) for name, read in reads.items()}
    assert {name: count for name, count in counts.items() if count > MOST_READ} == {}
    assert [row.delivered for row in reads["read"]()] == [1, 1, 1, 2]
