"""The store through SQLAlchemy and through Django. Run with python -m benchmarks.stores."""

from django.conf import settings

from harness.databases import as_url

from .hub_rig import add_endpoints, django_on_postgres, hub_site, row
from .tenants import DELAY_MS, OURS_DONE, TENANTS, drain

#: Each runs in a process that has only its own framework, and defines `call` and `call_many`.
DJANGO = """
from django.db import transaction
from celery_webhook_batch.contrib.django import publish, publish_many as call_many
call = transaction.atomic(publish)
"""
SQLALCHEMY = """
from sqlalchemy import create_engine
from sqlalchemy.orm import sessionmaker
from celery_webhook_batch.contrib.sqlalchemy import publish, publish_many
Session = sessionmaker(create_engine(app.conf.webhook_batch_database))
def committing(function):
    def run(*arguments, **options):
        with Session.begin() as session:
            function(session, *arguments, **options)
    return run
call, call_many = committing(publish), committing(publish_many)
"""
CALLS = """
import time, statistics
from benchmarks.rig import event
times = []
for number, tenant in enumerate({}):
    start = time.perf_counter()
    call("order.paid", event(number), tenant=tenant)
    times.append(time.perf_counter() - start)
print(statistics.median(times) * 1000)
"""
BACKLOG = """
from benchmarks.rig import event
call_many([("order.paid", event(n)) for n in range(5000)], tenant="a")
print(0)
"""
#: It counts no deliveries, which would slow what it watches.
ALL_DELIVERED = """
SELECT sum(event_count) FROM webhook_batch_sentbatch WHERE %s > 0 AND NOT EXISTS (
    SELECT FROM webhook_batch_webhookendpoint p, LATERAL (
        SELECT FROM webhook_batch_delivery WHERE endpoint_id = p.app_id AND state >= 'waiting'
        ORDER BY state, event_id LIMIT 1
    ) d
)
"""


def publish(site, framework, code):
    """Gives the number that the code prints."""
    if framework is SQLALCHEMY:
        site.conf["imports"].remove("benchmarks.handwritten.tasks")
        site.configure(database=as_url(settings.DATABASES["default"]))
    process = (site.django if framework is DJANGO else site.python)(framework + code)
    process.check()
    return float(process.output().split()[-1])


def measure(framework):
    found = {}
    with hub_site() as site:
        add_endpoints(range(TENANTS), f"{site.receiver.url}/{DELAY_MS}/a")
        call = publish(site, framework, CALLS.format(range(TENANTS)))
        found["One event for each of 3,000 tenants, deliveries a second"] = drain(
            site, OURS_DONE, TENANTS
        )["rate"]
    with hub_site() as site:
        add_endpoints(["a"] * 10, f"{site.receiver.url}/0/a")
        publish(site, framework, BACKLOG)
        found["Draining ten endpoints, deliveries a second"] = drain(site, ALL_DELIVERED, 50_000)[
            "rate"
        ]
    found["A call and its commit with one endpoint, in ms"] = call
    with hub_site() as site:
        add_endpoints(["a"] * 200, f"{site.receiver.url}/0/a")
        found["The same with 200 endpoints"] = publish(site, framework, CALLS.format(["a"] * 100))
    return found


def main():
    with django_on_postgres():
        ours, djangos = measure(SQLALCHEMY), measure(DJANGO)
    row("", "SQLAlchemy", "Django", "Ratio")
    print("|---|---:|---:|---:|")
    for name in ours:
        figures = (f"{one[name]:,.{2 * (one[name] < 100)}f}" for one in (ours, djangos))
        row(name, *figures, f"{ours[name] / djangos[name]:.2f}")


if __name__ == "__main__":
    main()
