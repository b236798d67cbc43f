"""Searches in one tenant's 100,000 events. Run with python -m benchmarks.searching [database].

The database is postgres, mariadb or, by default, sqlite.
"""

import os
import sys
import time
from contextlib import ExitStack

import django
from django.conf import settings
from django.core.management import call_command
from django.db import connection

from harness.databases import for_tests

from .hub_rig import APPS, add_endpoints, row, sql
from .rig import event, rig

EVENTS = 100_000
#: Twenty words that every event has.
COMMON_WORDS = (
    "type order paid id customer cus 8f3a61c2d4 email customer@shop.example total 149.90 currency "
    "eur items sku quantity note leave at door"
)
SEARCHES = [
    {"text": "nobody@shop.example"},
    {"words": "order 4242"},
    {"words": "order paid door"},
    {"words": COMMON_WORDS},
    {"words": f"{COMMON_WORDS} 4242"},
    {"data": {"customer.id": "cus_8f3a61c2d4", "order_id": [7, 9]}},
]


def main():
    os.environ["TEST_DATABASE"] = "".join(sys.argv[1:]).removeprefix("sqlite")
    with ExitStack() as stack:
        site = stack.enter_context(rig())
        sqlite = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(site.folder / "db")}
        settings.configure(DATABASES={"default": for_tests(stack) or sqlite}, INSTALLED_APPS=APPS)
        django.setup()
        call_command("migrate", verbosity=0)
        site.configure(endpoints=None).app().set_default()
        from celery_webhook_batch.contrib.django import TenantWebhooks, history, publish_many

        add_endpoints(["a"], site.receiver.url, enabled=False)
        for start in range(0, EVENTS, 10_000):
            pairs = [("order.paid", event(number)) for number in range(start, start + 10_000)]
            publish_many(pairs, tenant="a")
        if connection.vendor == "postgresql":
            sql("ANALYZE")  # As autovacuum would, within a minute.
        row("Filter", "Found", "Time to count them", "Time for a customer's first 50")
        print("|---|---:|---:|---:|")
        for filters in SEARCHES:
            start = time.perf_counter()
            count = history.events(tenant="a", **filters).count()
            counted = time.perf_counter()
            list(TenantWebhooks("a").events(**filters, limit=50))
            times = counted - start, time.perf_counter() - counted
            label = f"`{filters}`".replace(COMMON_WORDS, "<20 common words>")
            row(label, f"{count:,}", *(f"{seconds * 1000:,.0f} ms" for seconds in times))
        connection.close()


if __name__ == "__main__":
    main()
