"""The event log beside a task for each delivery. Run with python -m benchmarks.event_log."""

import time
from functools import partial

from django.db import transaction

from celery_webhook_batch import flush_app
from harness.processes import free_port

from .hub_rig import django_on_postgres, hub_site, start_worker
from .rig import event
from .transactions import medians


def ms(function, times):
    start = time.perf_counter()
    for _ in range(times):
        function()
    return (time.perf_counter() - start) * 1000 / times


def call(publish, tenant):
    with transaction.atomic():
        publish("order.paid", event(0), tenant=tenant)


def drain(site, events):
    """Events a second, from the first request to the last, with a worker of two processes."""
    site.receiver.ask("reset")
    with start_worker(site, wait=False):
        site.receiver.wait_for(events)
    return events / (site.receiver.ask("last") - site.receiver.ask("first"))


def row(what, ours, theirs, unit):
    print(
        f"| {what} | {ours:,.2f} {unit} | {theirs:,.2f} {unit} | {ours / theirs:.2f} |", flush=True
    )


def compare(site):
    from celery_webhook_batch.contrib.django import publish, publish_many
    from celery_webhook_batch.contrib.django.models import WebhookEndpoint

    from .handwritten import models, tasks

    def add_endpoints(tenant, count, url=f"{site.receiver.url}/0/a"):
        models.Endpoint.objects.bulk_create(
            models.Endpoint(tenant=tenant, url=url) for _ in range(count)
        )
        return [WebhookEndpoint.objects.create(tenant=tenant, url=url) for _ in range(count)]

    print("| | The event log | Rows and a task | Ratio |\n|---|---:|---:|---:|")
    add_endpoints("drain", 10)
    for _ in range(150):
        call(tasks.publish, "drain")
    theirs, pairs = drain(site, 1500), [("order.paid", event(n)) for n in range(5000)]
    site.redis.client.flushall()
    publish_many(pairs, tenant="drain")
    row("Draining ten endpoints, a second", drain(site, 50_000), theirs, "")
    for count, times in [(1, 100), (200, 3)]:
        add_endpoints(str(count), count)
        calls = [partial(call, one, str(count)) for one in (publish, tasks.publish)]
        row(f"A call, {count} endpoints", *medians(*(partial(ms, c, times) for c in calls)), "ms")
    for n, one in enumerate(add_endpoints("filtered", 200)):
        one.filter = {"type": "order.paid", "order_id": [0, n, n + 1]}
        one.save()
    both = (partial(ms, partial(call, publish, one), 10) for one in ("filtered", "200"))
    filtered, plain = medians(*both)
    print(f"\nWith filters that all pass, 200 take {filtered / plain:.2f} times as long.")
    many, single = medians(
        partial(ms, partial(publish_many, pairs[:1000], tenant="1"), 1),
        partial(ms, partial(call, publish, "1"), 100),
    )
    print(f"\n`publish_many` of 1,000 is {single * 1000 / many:.1f} times as fast as single calls.")
    [dead] = add_endpoints("dead", 1, f"http://127.0.0.1:{free_port()}/")
    publish_many([("a", "x" * 100_000)] * 700, tenant="dead")
    flush_app(dead.app_id)
    client = site.redis.client
    held = sum(client.memory_usage(key, samples=0) for key in client.keys(f"*{dead.app_id}"))
    print(f"A dead endpoint with a backlog of 70 MB holds {held / 2**20:.2f} MiB of Redis.")


def main():
    with django_on_postgres(), hub_site() as site:
        compare(site)


if __name__ == "__main__":
    main()
