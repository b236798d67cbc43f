"""An outage's backlog of stock updates. Run with python -m benchmarks.stale_events [events].

One endpoint is paused while the updates for 500 products are published. The time runs from the end
of the pause until the receiver has the last update. Meanwhile this process publishes an event every
20 ms for one of 2,000 other tenants, and measures how long each of those takes to arrive.
"""

import json
import sys
import time
from statistics import median

from django.db import transaction

from celery_webhook_batch.base.paging import pages
from celery_webhook_batch.hub.core import current_hub
from celery_webhook_batch.hub.events import publishing
from celery_webhook_batch.testing import Receiver
from harness.processes import wait_until

from .hub_rig import add_endpoints, django_on_postgres, hub_site, row, sql, start_worker
from .jobs import LIVE_SPACING, TENANTS, ms, timed

PRODUCTS, TIMED_CALLS = 500, 2000
EVENT_TYPES = {"latest": {"keep_latest": True}, "every": "", "live": ""}
WAITING = "SELECT count(*) FROM webhook_batch_delivery WHERE state = 'waiting'"


def publish_updates(event_type, count):
    hub = current_hub()
    for numbers in pages(range(count), 5000):
        calls = [
            publishing.compose(hub.settings, [(event_type, n)], "big", None, n % PRODUCTS)
            for n in numbers
        ]
        publishing.write_all(hub, calls)
    sql("VACUUM ANALYZE")


def compare_publishing():
    """Print the time of one call for each type. The calls alternate, so that noise hits both."""
    from celery_webhook_batch.contrib.django import publish

    def call(event_type, number):
        with transaction.atomic():
            publish(event_type, number, tenant="big", ordering_key=number % PRODUCTS)

    with hub_site() as site:
        site.configure(event_types=EVENT_TYPES).app().set_default()
        add_endpoints(["big"], site.receiver.url, paused_by="staff")
        times = {"every": [], "latest": []}
        for number in range(TIMED_CALLS):
            for event_type, seconds in times.items():
                seconds.append(timed(lambda t=event_type, n=number: call(t, n)))
    every, latest = map(median, times.values())
    print(f"`publish` takes {latest * 1e6:,.0f} µs, or {latest / every:.2f} times as long.\n")


def measure(label, event_type, count, *, workers_run_meanwhile):
    from celery_webhook_batch.contrib.django import TenantWebhooks, publish

    def note_arrival(request):
        for event in json.loads(request.body)["events"]:
            if event["type"] == "live":
                waits.append(time.time() - event["data"])
            else:
                updates.append(event["data"])
        return 200

    with hub_site() as site, Receiver() as receiver:
        updates, waits, receiver.respond = [], [], note_arrival
        site.configure(event_types=EVENT_TYPES).app().set_default()
        add_endpoints(map(str, range(TENANTS)), receiver.url, secret=receiver.secret)
        [big] = add_endpoints(["big"], receiver.url, secret=receiver.secret, paused_by="staff")
        publish_updates(event_type, count)
        start_worker(site, *["--beat", "--schedule", site.folder / "beat"] * workers_run_meanwhile)
        if workers_run_meanwhile:
            wait_until(lambda: time.sleep(1) or sql(WAITING) == PRODUCTS, timeout=3600)
        started, sent = time.monotonic(), 0
        TenantWebhooks("big", staff=True).resume(big.app_id)
        while count - 1 not in updates[-1:]:
            publish("live", time.time(), tenant=str(sent % TENANTS))
            sent += 1
            time.sleep(LIVE_SPACING)
        seconds = time.monotonic() - started
        wait_until(lambda: len(waits) >= sent)
    assert updates == list(range(count - len(updates), count))
    row(label, f"{len(updates):,}", f"{seconds:,.1f} s", ms(median(waits)))


def main():
    count = int("".join(sys.argv[1:]) or 100_000)
    with django_on_postgres():
        compare_publishing()
        row("Backlog", "Events received", "Time", "Live wait")
        print("|---|---:|---:|---:|")
        measure("Without `keep_latest`", "every", count, workers_run_meanwhile=False)
        measure("Dropped at the end of the outage", "latest", count, workers_run_meanwhile=False)
        measure("Dropped during the outage", "latest", count, workers_run_meanwhile=True)


if __name__ == "__main__":
    main()
