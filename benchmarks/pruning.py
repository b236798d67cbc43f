"""Whether pruning by plans outruns publishing. Run with python -m benchmarks.pruning.

10,000 tenants on PostgreSQL have one endpoint each, and keep their history for 3, 7, 30 (the
setting), 90 or 365 days. The tables hold what five such lengths would hold in a steady state: at
each age at which some tenants' events fall due, the tenants with longer plans have as many events,
which pruning must pass over. Each event was delivered, with five in a request.
"""

import time
import tracemalloc

from django.db import transaction

from celery_webhook_batch import recover
from celery_webhook_batch.hub.records import digest

from .growth import DELIVERIES, REQUESTS
from .hub_rig import add_endpoints, django_on_postgres, hub_site, row, sql
from .rig import event

TENANTS, LENGTHS = 10_000, (3, 7, None, 90, 365)
SETTING, EVENTS_DUE_EACH = 30, 10

#: Copies of the first event, a little over `days` old, for the tenants that keep them that long.
#: A tenant's number modulo five is the index of its length.
EVENTS = """
INSERT INTO webhook_batch_webhookevent (event_id, tenant, event_type, created_at, prunable_from,
    body, size, search_text, ordering_digest, span)
SELECT 'evt_' || lpad(to_hex(%(after)s + n), 12, '0') || left(md5(n::text || %(days)s), 20),
    (n / 5 %% %(tenants)s)::text, event_type, at, at, body, size, search_text, '', ''
FROM (SELECT * FROM webhook_batch_webhookevent ORDER BY id LIMIT 1) first,
    generate_series(0, %(count)s - 1) n,
    LATERAL (SELECT now() - interval '1 day' * (%(days)s + 0.5 - 0.4 * n / %(count)s) AS at) moment
WHERE n / 5 %% 5 >= %(index)s ORDER BY n
"""
USAGE = """
INSERT INTO webhook_batch_usagecount (tenant, day, delivered, bytes, attempts)
SELECT tenant::text, day, 1000 + tenant, 500000 + tenant, 300 + tenant
FROM generate_series(20000, 20030) day, generate_series(0, %(tenants)s - 1) tenant
"""


def count_events():
    return sql("SELECT count(*) FROM webhook_batch_webhookevent")


def add_plans():
    from celery_webhook_batch.contrib.django.models.tenants import Tenant

    Tenant.objects.bulk_create(
        Tenant(digest=digest(str(tenant)), tenant=tenant, history_days=days)
        for tenant in range(TENANTS)
        if (days := LENGTHS[tenant % len(LENGTHS)])
    )


def add_history():
    for index, days in reversed([*enumerate(LENGTHS)]):
        values = {
            "after": sql("SELECT last_value FROM webhook_batch_webhookevent_id_seq"),
            "count": TENANTS * EVENTS_DUE_EACH,
            "days": days or SETTING,
            "index": index,
            "tenants": TENANTS,
            "state": "delivered",
        }
        for statement in (EVENTS, DELIVERIES, REQUESTS):
            sql(statement, values)
    sql("VACUUM ANALYZE")


def publishing_rates():
    """Return the events in a second of `publish`, and of `publish_many` with 1,000 in a call."""
    from celery_webhook_batch.contrib.django import publish, publish_many

    pairs = [("order.paid", event(number)) for number in range(1000)]
    with transaction.atomic():
        start = time.perf_counter()
        for tenant in range(2000):
            publish("order.paid", event(tenant), tenant=tenant)
        middle = time.perf_counter()
        for tenant in range(20):
            publish_many(pairs, tenant=tenant)
        end = time.perf_counter()
        transaction.set_rollback(True)
    return 2000 / (middle - start), 20_000 / (end - middle)


def seconds_until(is_done):
    """Run the recovery sweep, which prunes, until `is_done`."""
    start = time.perf_counter()
    recover()
    while not is_done():
        recover()
    return time.perf_counter() - start


def main():
    with django_on_postgres(), hub_site() as site:
        from celery_webhook_batch.contrib.django import TenantWebhooks, publish
        from celery_webhook_batch.hub.tenants import usage

        add_endpoints(["first"], "https://a.example/", enabled=False)
        add_endpoints(range(TENANTS), "https://a.example/")
        publish("order.paid", event(0), tenant="first")
        add_plans()
        add_history()
        single, many = publishing_rates()
        stored, due = count_events(), TENANTS * EVENTS_DUE_EACH
        pruning = due / seconds_until(lambda: count_events() <= stored - due)
        assert count_events() == stored - due
        idle = min(seconds_until(lambda: True) for _ in range(5))
        for tenant in range(4, 5000, 5):
            TenantWebhooks(tenant, staff=True).set_plan(history_days=3)
        reviews = "SELECT count(review_at) FROM webhook_batch_tenant"
        lowering = seconds_until(lambda: not sql(reviews))
        lowered = stored - due - count_events()

        sql(USAGE, {"tenants": TENANTS})
        start = time.perf_counter()
        rows = len(usage.read(site.runtime.hub, None, "2024-01-01", None))
        reading = time.perf_counter() - start
        tracemalloc.start()
        usage.read(site.runtime.hub, None, "2024-01-01", None)
        memory = tracemalloc.get_traced_memory()[1] / 2**20

    row(f"{TENANTS:,} tenants, {stored:,} events", "Result")
    print("|---|---:|")
    row("Events that are pruned in a second, with their history", f"{pruning:,.0f}")
    row("Events that `publish` writes in a second", f"{single:,.0f}")
    row("Events that `publish_many` writes in a second", f"{many:,.0f}")
    row("Pruning against `publish`", f"{pruning / single:.1f} times")
    row("Pruning against `publish_many`", f"{pruning / many:.2f} times")
    row("A `recover` with nothing to prune", f"{idle * 1000:,.0f} ms")
    row(f"Pruning {lowered:,} events after 1,000 plans were lowered", f"{lowering:.1f} s")
    row(f"Reading a month of usage, {rows:,} rows", f"{reading:.1f} s, {memory:.0f} MiB")


if __name__ == "__main__":
    main()
