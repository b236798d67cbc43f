"""What on-call staff wait for while 10,000 endpoints fail.

Run with python -m benchmarks.on_call [database]. The database is postgres, mariadb or, by default,
sqlite. Every endpoint has a tenant of its own, encrypted credentials and three waiting events.
"""

import os
import sys
from contextlib import ExitStack

import django
from cryptography.fernet import Fernet
from django.conf import settings
from django.core.management import call_command
from django.db import connection, transaction
from django.test import Client
from prometheus_client import CollectorRegistry, generate_latest

from celery_webhook_batch import flush_app, operations
from celery_webhook_batch.contrib.prometheus import WebhookCollector
from harness.databases import for_tests
from harness.processes import free_port

from .growth import PAGES, seconds_of
from .hub_rig import add_endpoints, row, sql
from .rig import event, rig

ENDPOINTS = 10_000
CONSOLE = "/admin/webhook_batch/console/"


def measure():
    from django.contrib.auth.models import User

    def open_page(path):
        assert client.get(CONSOLE + path).status_code == 200

    client, registry = Client(), CollectorRegistry()
    client.force_login(User.objects.get_or_create(is_staff=True, is_superuser=True)[0])
    registry.register(WebhookCollector())
    if connection.vendor == "postgresql":
        sql("ANALYZE")  # As autovacuum would, within a minute.
    calls = {
        "A scrape of the metrics": lambda: generate_latest(registry),
        "The console's first page": lambda: open_page(""),
        "The first page, filtered and sorted": lambda: open_page("?q=77&sort=since"),
        "A tenant's page": lambda: open_page("tenant/?tenant=77"),
        "The list of events": lambda: open_page("events/"),
    }
    return {label: seconds_of(call) for label, call in calls.items()}


def fail_all(endpoints):
    from celery_webhook_batch.contrib.django import publish_many

    with transaction.atomic():
        for endpoint in endpoints:
            publish_many([("order.paid", event(n)) for n in range(3)], tenant=endpoint.tenant)
    for endpoint in endpoints:
        flush_app(endpoint.app_id)
    assert sum(bool(status.attempts) for status in operations.statuses()) == ENDPOINTS


def main():
    os.environ["TEST_DATABASE"] = "".join(sys.argv[1:]).removeprefix("sqlite")
    with ExitStack() as stack:
        site = stack.enter_context(rig())
        sqlite = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(site.folder / "db")}
        settings.configure(DATABASES={"default": for_tests(stack) or sqlite}, **PAGES)
        django.setup()
        call_command("migrate", verbosity=0)
        keys = [Fernet.generate_key().decode()]
        site.configure(endpoints=None, retry_base=3600, retry_max=3600, encryption_keys=keys)
        site.app().set_default()
        endpoints = add_endpoints(range(ENDPOINTS), f"http://127.0.0.1:{free_port()}/")
        healthy = measure()
        fail_all(endpoints)
        row("Task", "All healthy", "All failing", "Ratio")
        print("|---|---:|---:|---:|")
        for label, seconds in measure().items():
            times = (f"{value * 1000:,.0f} ms" for value in (healthy[label], seconds))
            row(label, *times, f"{seconds / healthy[label]:.1f}×")
        connection.close()


if __name__ == "__main__":
    main()
