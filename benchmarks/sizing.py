"""What steady traffic to stored endpoints takes. Run with python -m benchmarks.sizing."""

import time
from contextlib import suppress

import psutil
from django.db import transaction

from harness.processes import celery
from harness.site import DJANGO_PROJECT

from .hub_rig import add_endpoints, django_on_postgres, hub_site, row, sql, start_worker
from .rig import event, paced, percentile
from .tenants import BYTES, DELAY_MS

SECONDS, TENANTS, CALLS_A_SECOND = 15, 100, 100


def cpu_seconds(pid):
    total, parent = 0, psutil.Process(pid)
    for one in [parent, *parent.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            total += sum(one.cpu_times()[:4])
    return total


def measure(events_in_a_call):
    from celery_webhook_batch.contrib.django import publish_many

    def used():
        servers = (worker.popen.pid, database, site.redis.popen.pid)
        return [time.process_time(), *map(cpu_seconds, servers), sql(BYTES)]

    with hub_site() as site:
        add_endpoints(range(TENANTS), f"{site.receiver.url}/{DELAY_MS}/a")
        worker = start_worker(site)
        site.process(celery(DJANGO_PROJECT, "beat"))
        database = psutil.Process(sql("SELECT pg_backend_pid()")).ppid()
        before, start, calls = used(), time.time(), SECONDS * CALLS_A_SECOND
        for number in paced(range(calls), CALLS_A_SECOND):
            pairs = [("order.paid", event(n, timed=not n)) for n in range(events_in_a_call)]
            with transaction.atomic():
                publish_many(pairs, tenant=number % TENANTS)
        site.receiver.wait_for(count := calls * events_in_a_call)
        seconds = site.receiver.ask("last") - start
        time.sleep(1)  # For the last attempts to be recorded.
        *cores, size = (after - earlier for after, earlier in zip(used(), before, strict=True))
        row(
            f"{CALLS_A_SECOND * events_in_a_call:,}",
            f"{count / seconds:,.0f}",
            f"{count / site.receiver.ask('requests'):.0f}",
            *(f"{one / count * CALLS_A_SECOND * events_in_a_call:.2f}" for one in cores),
            f"{site.redis.client.info()['used_memory_peak'] / 2**20:.0f}",
            f"{size / count:,.0f}",
            f"{percentile(site.receiver.ask('latencies')[''], 0.99):.2f}",
        )


def main():
    with django_on_postgres():
        cores = (f"Cores: {one}" for one in ("callers", "worker", "PostgreSQL", "Redis"))
        more = ("Redis (MiB)", "Bytes of the database for each", "p99 wait (s)")
        row("Events a second", "Reached", "In a request", *cores, *more)
        print("|---:" * 10 + "|")
        for events_in_a_call in (1, 10, 100):
            measure(events_in_a_call)


if __name__ == "__main__":
    main()
