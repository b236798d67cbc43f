"""What transactions, replicas and the history cost. Run with python -m benchmarks.transactions."""

import time
from functools import partial
from statistics import median

import django
from django.conf import settings
from django.core.management import call_command
from django.db import connections, transaction

from celery_webhook_batch import buffer_event, buffer_events, flush_app, operations
from celery_webhook_batch.runtime.celery_apps import find_celery_app
from celery_webhook_batch.runtime.core import runtime_for
from harness.databases import postgres
from harness.processes import wait_until
from harness.redis_server import RedisServer

from .rig import event, rig


def transactions(events, outbox):
    """Milliseconds for a transaction that updates one row and makes this many events."""
    runtime_for(find_celery_app()).hub.outbox, start = outbox, time.perf_counter()
    for _ in range(100):
        with transaction.atomic():
            connections["default"].cursor().execute("UPDATE counter SET n = n + 1")
            for n in range(events):
                buffer_event("a", event(n))
    return (time.perf_counter() - start) * 10


def batches(site, history):
    """Milliseconds to send a batch of 50."""
    site.configure(history=history).app()
    buffer_events("b", map(event, range(10_000)))
    start = time.perf_counter()
    while operations.status("b").events:
        flush_app("b")
    return (time.perf_counter() - start) * 5


def calls(site, replicas):
    """Microseconds for a call outside a transaction."""
    site.configure(replicas=replicas).app()
    buffer_event("c", event(0))
    start = time.perf_counter()
    for n in range(2000):
        buffer_event("c", event(n))
    return (time.perf_counter() - start) * 500


def medians(*measures, turns=7):
    return map(median, zip(*([one() for one in measures] for _ in range(turns)), strict=True))


def main():
    with postgres() as database, rig() as site:
        apps = ["celery_webhook_batch.contrib.django"]
        settings.configure(DATABASES={"default": database}, INSTALLED_APPS=apps)
        django.setup()
        call_command("migrate", verbosity=0)
        connections["default"].cursor().execute("CREATE TABLE counter AS SELECT 0 AS n")
        site.app()
        outbox = site.runtime.hub.outbox
        print(
            "| Milliseconds | No event | Prepare and confirm | The outbox |\n|---|---:|---:|---:|"
        )
        for events in (1, 10):
            cases = [(0, None), (events, None), (events, outbox)]
            figures = medians(*(partial(transactions, *case) for case in cases))
            print(f"| A transaction of {events} | {' | '.join(f'{one:.2f}' for one in figures)} |")
        without, within = medians(
            partial(batches, site, False), partial(batches, site, True), turns=5
        )
        print(f"\nSending a batch of 50: {without:.2f} ms, and {within:.2f} ms with the history.")
        with RedisServer(site.folder, "--replicaof", "127.0.0.1", site.redis.port) as replica:
            wait_until(lambda: replica.client.info()["master_link_status"] == "up")
            without, within = medians(partial(calls, site, 0), partial(calls, site, "auto"))
        print(f"A call beside a replica: {without:.0f} µs, and {within:.0f} µs with WAIT.")
        connections.close_all()


if __name__ == "__main__":
    main()
