"""What the outbox and the history cost, on PostgreSQL. Run with python -m benchmarks.outbox."""

import time
from statistics import median

import django
from django.conf import settings
from django.core.management import call_command
from django.db import connections, transaction

from celery_webhook_batch import buffer_event, buffer_events, flush_app, operations
from celery_webhook_batch.config import extension
from harness.postgres import postgres

from .rig import event, rig


def transactions(events, outbox):
    """Milliseconds for a transaction that updates one row and makes this many events."""
    extension.installed, start = outbox, time.perf_counter()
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


def main():
    with postgres() as database, rig() as site:
        apps = ["celery_webhook_batch.contrib.django"]
        settings.configure(DATABASES={"default": database}, INSTALLED_APPS=apps)
        django.setup()
        call_command("migrate", verbosity=0)
        connections["default"].cursor().execute("CREATE TABLE counter AS SELECT 0 AS n")
        site.app()
        outbox = extension.installed
        print("| Milliseconds | Without | With |\n|---|---:|---:|")
        for events in (1, 10):
            turns = [(transactions(events, None), transactions(events, outbox)) for _ in range(7)]
            without, within = map(median, zip(*turns, strict=True))
            print(f"| The outbox: a transaction of {events} | {without:.2f} | {within:.2f} |")
        turns = [(batches(site, False), batches(site, True)) for _ in range(5)]
        without, within = map(median, zip(*turns, strict=True))
        print(f"| The history: sending a batch of 50 | {without:.2f} | {within:.2f} |")
        connections.close_all()


if __name__ == "__main__":
    main()
