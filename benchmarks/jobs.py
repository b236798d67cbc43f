"""Jobs on a million events, beside live traffic. Run with python -m benchmarks.jobs [events].

One tenant has the million events. Meanwhile this process publishes an event every 20 ms for one of
2,000 other tenants, and measures how long each of those takes to arrive. A listing is the API's
`GET endpoints` for the large tenant.
"""

import json
import sys
import time
from datetime import timedelta
from statistics import median, quantiles

from django.test import Client
from django.utils import timezone

from celery_webhook_batch.testing import Receiver
from harness.processes import wait_until

from .growth import PAGES, add_events
from .hub_rig import add_endpoints, django_on_postgres, hub_site, row, sql, start_worker
from .rig import event

TENANTS, LIVE_SPACING = 2000, 0.02
#: A tenant's erasure counts as ended when it begins its wait for late writers.
UNFINISHED = """SELECT count(*) FROM webhook_batch_recovery
WHERE position < last AND kind <> 'await_late' OR kind IN ('delete', 'erase_tenant')"""


def ms(seconds):
    return f"{seconds * 1000:,.0f} ms"


def timed(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def tenant_of(request):
    return "big"


def measure(label, start_job, arrivals, seconds=0):
    """Start a job, and print its figures and those of the live events until the job has ended."""
    from celery_webhook_batch.contrib.django import publish

    def list_endpoints():
        assert Client().get("/api/endpoints").status_code == 200

    arrivals.clear()
    call, started, listings, sent = timed(start_job), time.monotonic(), [], 0
    while sql(UNFINISHED) or time.monotonic() - started < seconds:
        listings.append(timed(list_endpoints))
        for _ in range(100):
            publish("live", time.time(), tenant=str(sent % TENANTS))
            sent += 1
            time.sleep(LIVE_SPACING)
    duration, afterwards = time.monotonic() - started, timed(list_endpoints)
    wait_until(lambda: len(arrivals) >= sent)
    waits = [ms(median(arrivals)), ms(quantiles(arrivals, n=100)[-1])] if sent else ["", ""]
    times = ["", ""] if seconds else [ms(call), f"{duration:,.0f} s"]
    row(label, *times, ms(max(listings, default=0)), ms(afterwards), *waits)


def main():
    count = int("".join(sys.argv[1:]) or 1_000_000)
    with django_on_postgres(**PAGES), hub_site() as site, Receiver() as receiver:
        from celery_webhook_batch.contrib.django import TenantWebhooks, history, publish

        def note_arrival(request):
            arrivals.extend(
                time.time() - event["data"] for event in json.loads(request.body)["events"]
            )
            return 200

        arrivals, receiver.respond = [], note_arrival
        site.configure(api_tenant="benchmarks.jobs.tenant_of").app().set_default()
        add_endpoints(map(str, range(TENANTS)), receiver.url, secret=receiver.secret)
        # The big tenant's endpoints are paused, so that only the jobs load the machine.
        [first] = add_endpoints(["big"], receiver.url, enabled=False, paused_by="staff")
        publish("order.paid", event(0), tenant="big")
        add_events(count - 1, "not_sent", "big")
        [second] = add_endpoints(["big"], receiver.url, paused_by="staff")
        sql("VACUUM ANALYZE")
        start_worker(site, "--beat", "--schedule", site.folder / "beat")
        service, since = TenantWebhooks("big", staff=True), timezone.now() - timedelta(days=30)
        row("Job", "Call", "Duration", "Slowest listing", "Listing after", "Live wait", "p99")
        print("|---|---:|---:|---:|---:|---:|---:|")
        Client().get("/api/endpoints")  # The first request loads the API's modules.
        measure("None", lambda: None, arrivals, seconds=10)
        for label, start_job in {
            "Catch-up": lambda: service.enable(first.app_id, catch_up=True),
            "Dismissal": lambda: service.dismiss_all(first.app_id, waiting=True),
            "Backfill": lambda: service.backfill(second.app_id, since),
            "Deletion": lambda: service.delete(second.app_id),
            "Erasing the tenant": lambda: history.erase_tenant("big"),
        }.items():
            measure(label, start_job, arrivals)


if __name__ == "__main__":
    main()
