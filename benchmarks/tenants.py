"""One published event for each of many tenants. Run with python -m benchmarks.tenants."""

import secrets
import time
from contextlib import ExitStack
from statistics import median

from django.conf import settings
from django.db import transaction

from harness.processes import wait_until
from harness.relay import Relay

from .hub_rig import add_endpoints, django_on_postgres, hub_site, row, sql, start_worker
from .rig import event

TENANTS, DELAY_MS = 3000, 100
#: Without the benchmark's own, which all name a table of statistics or count rows.
STATEMENTS = """
SELECT sum(calls) FROM pg_stat_statements WHERE query !~ 'pg_stat|^SELECT count\\(\\*\\) FROM'
"""
CONNECTIONS = "SELECT count(*) - 1 FROM pg_stat_activity WHERE backend_type = 'client backend'"
#: With indexes, and with the dead rows that no vacuum has removed yet.
BYTES = """
SELECT sum(pg_total_relation_size(oid)) FROM pg_class
WHERE relkind = 'r' AND relname LIKE 'webhook_batch_%' AND relname NOT LIKE '%endpoint'
"""
OURS_DONE = """
SELECT count(*) FROM webhook_batch_delivery
WHERE state = 'delivered' AND (SELECT count(*) FROM webhook_batch_batchattempt) >= %s
"""
THEIRS_DONE = "SELECT count(*) FROM handwritten_delivery WHERE delivered AND %s > 0"


def drain(site, done, count, *options, workers=1):
    """From the first request until the database has the last one's fate and its attempt."""
    sql("SELECT pg_stat_statements_reset()")
    with ExitStack() as stack:
        for _ in range(workers):
            stack.enter_context(start_worker(site, *options, wait=False))
        site.receiver.wait_for(count)
        connections = sql(CONNECTIONS)
        wait_until(lambda: sql(done, [count]) == count, 600)
        rate = count / (time.time() - site.receiver.ask("first"))
    return {"rate": rate, "statements": sql(STATEMENTS) / count, "connections": connections}


def publish_to_each(publish, tenants):
    for number, tenant in enumerate(tenants):
        with transaction.atomic():
            publish("order.paid", event(number), tenant=tenant)


def ours(port=None):
    from celery_webhook_batch.contrib.django import publish

    with hub_site(port=port) as site:
        add_endpoints(range(TENANTS), f"{site.receiver.url}/{DELAY_MS}/a")
        publish_to_each(publish, range(TENANTS))
        return drain(site, OURS_DONE, TENANTS)


def ours_from_afar():
    with Relay(settings.DATABASES["default"]["PORT"]) as relay:
        relay.fault = lambda _: time.sleep(0.001)
        return ours(relay.port)


def theirs(workers, threads):
    from .handwritten import models, tasks

    with hub_site() as site:
        tenants, url = range(TENANTS), f"{site.receiver.url}/{DELAY_MS}/a"
        models.Endpoint.objects.bulk_create(models.Endpoint(tenant=n, url=url) for n in tenants)
        publish_to_each(tasks.publish, tenants)
        return drain(
            site, THEIRS_DONE, TENANTS, "--pool", "threads", "-c", threads, workers=workers
        )


def lone_events():
    """The waits of events that are published a while apart, in milliseconds."""
    from celery_webhook_batch.contrib.django import publish

    with hub_site() as site:
        add_endpoints(["a"], f"{site.receiver.url}/0/a")
        start_worker(site)
        for number, pause in enumerate([0.2, 1.5] * 10, 1):  # A thread closes an idle connection.
            publish("order.paid", event(number, timed=True), tenant="a")
            site.receiver.wait_for(number)
            time.sleep(pause)
        return [wait * 1000 for wait in site.receiver.ask("latencies")[""]]


def small_events():
    """The bytes of the database for each of the first 3,000 events, and of the next 9,000."""
    from celery_webhook_batch.contrib.django import publish

    with hub_site() as site:
        add_endpoints(range(TENANTS), f"{site.receiver.url}/0/a")
        sizes = [sql(BYTES)]
        for rounds in range(1, 5):
            publish_to_each(publish, range(TENANTS))
            drain(site, OURS_DONE, rounds * TENANTS)
            sizes.append(sql(BYTES))
        return (sizes[1] - sizes[0]) / TENANTS, (sizes[4] - sizes[1]) / (3 * TENANTS)


def one_large_event():
    """The bytes of the database for 100 kB that cannot be compressed, sent to 200 endpoints."""
    from celery_webhook_batch.contrib.django import publish

    with hub_site() as site:
        add_endpoints(["a"] * 200, f"{site.receiver.url}/0/a")
        empty = sql(BYTES)
        publish("order.paid", {"order_id": 1, "file": secrets.token_urlsafe(75_000)}, tenant="a")
        drain(site, OURS_DONE, 200)
        return sql(BYTES) - empty


def main():
    with django_on_postgres():
        found = {
            "`publish`": ours(),
            "The same with the database 1 ms away": ours_from_afar(),
            "Rows and a task, on 64 threads": theirs(1, 64),
            "Rows and a task, on two workers of 40 threads": (strongest := theirs(2, 40)),
        }
        row("", "Deliveries a second", "Ratio", "Statements for each", "Connections")
        print("|---|---:|---:|---:|---:|")
        for name, its in found.items():
            rates = f"{its['rate']:,.0f}", f"{its['rate'] / strongest['rate']:.2f}"
            row(name, *rates, f"{its['statements']:.2f}", str(its["connections"]))
        print("\nAn event takes {:,.0f} bytes at first, and then {:,.0f}.".format(*small_events()))
        print(f"One of 100 kB to 200 endpoints takes {one_large_event() / 10**6:.2f} MB.")
        first, *waits = lone_events()
        print(f"A lone event waits {median(waits):.0f} ms, and at most {max(waits):.0f} ms.")
        print(f"A worker's first waits {first:.0f} ms.")


if __name__ == "__main__":
    main()
