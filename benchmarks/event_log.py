"""The event log beside a task for each delivery. Run with python -m benchmarks.event_log."""

import time
from functools import partial

import django
from django.conf import settings
from django.core.management import call_command
from django.db import connection, transaction

from celery_webhook_batch import flush_app
from harness.databases import postgres
from harness.processes import QUICK_WORKER, celery, free_port
from harness.site import DJANGO_PROJECT

from .rig import event, rig
from .transactions import medians

APPS = ["celery_webhook_batch.contrib.django", "benchmarks.handwritten"]
MILLION = """
INSERT INTO webhook_batch_webhookevent (event_id, tenant, tenant_digest, event_type, created_at,
    body, size, search_text, ordering_digest, span, prunable_from)
SELECT 'evt_' || md5(n::text), n %% 1000, (%s::text[])[n %% 1000 + 1],
    'a', now(), %s, 200, %s, '', '', now()
FROM generate_series(1, 1000000) n
"""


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
    # Without the reuse, Celery would have each of their tasks open a database connection.
    site.conf.update(imports=["benchmarks.handwritten.tasks"], db_reuse_max=10**9)
    with site.process(celery(DJANGO_PROJECT, "worker", "-c", 2, *QUICK_WORKER)):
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
        models.Endpoint.objects.bulk_create(models.Endpoint(tenant=tenant) for _ in range(count))
        return [WebhookEndpoint.objects.create(tenant=tenant, url=url) for _ in range(count)]

    print("| | The event log | Rows and a task | Ratio |\n|---|---:|---:|---:|")
    add_endpoints("drain", 10)
    for _ in range(150):
        call(tasks.publish, "drain")
    theirs, pairs = drain(site, 1500), [("order.paid", event(n)) for n in range(5000)]
    site.redis.client.flushall()
    publish_many(pairs, tenant="drain")
    row("Draining 10 endpoints", drain(site, 50_000), theirs, "/s")
    for count, times in [(1, 100), (200, 3)]:
        add_endpoints(str(count), count)
        calls = [partial(call, one, str(count)) for one in (publish, tasks.publish)]
        row(f"A call, {count} endpoints", *medians(*(partial(ms, c, times) for c in calls)), "ms")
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


def look_up():
    from celery_webhook_batch.contrib.django import history
    from celery_webhook_batch.hub.records import digest

    with connection.cursor() as cursor:
        cursor.execute(MILLION, [[digest(str(n)) for n in range(1000)], "x" * 200, "x" * 200])
        cursor.execute("ANALYZE")
    event_id = history.events(tenant=7)[500].event_id
    by_id, listing = medians(
        partial(ms, lambda: history.events(text=event_id).get(), 5),
        partial(ms, lambda: list(history.events(tenant=7)[:50]), 5),
    )
    print(f"Among 1,000,000 events: {by_id:.1f} ms by id, {listing:.1f} ms for a tenant's last 50.")


def main():
    with postgres() as database, rig() as site:
        databases = {"default": {**database, "CONN_MAX_AGE": None}}
        settings.configure(DATABASES=databases, INSTALLED_APPS=APPS, USE_TZ=True)
        django.setup()
        call_command("migrate", run_syncdb=True, verbosity=0)
        site.use_django(DATABASES=databases, INSTALLED_APPS=APPS)
        site.configure(endpoints=None).app().set_default()
        compare(site)
        look_up()
        connection.close()


if __name__ == "__main__":
    main()
