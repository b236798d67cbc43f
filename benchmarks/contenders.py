"""The ways of sending webhooks that `benchmarks.live` compares.

Each adds one endpoint for each URL, for the tenants "0", "1" and so on, and starts its workers.
`publish` runs in the caller's transaction. `finished` counts the deliveries that the database knows
to be done.
"""

import json
import sys

from django.db import connection

from .hub_rig import database_url, sql, start_worker


def _add_handwritten_endpoints(urls):
    from .handwritten.models import Endpoint

    Endpoint.objects.bulk_create(Endpoint(tenant=n, url=url) for n, url in enumerate(urls))
    return Endpoint


def _start_async_worker(site, name):
    worker = site.process([sys.executable, "-m", "benchmarks.async_workers", name, database_url()])
    worker.wait_for_output("ready")
    return worker


class Publish:
    label = "`publish`"

    def __init__(self, site, urls):
        from celery_webhook_batch.contrib.django import publish
        from celery_webhook_batch.contrib.django.models import WebhookEndpoint

        endpoints = (WebhookEndpoint(tenant=n, url=url) for n, url in enumerate(urls))
        WebhookEndpoint.objects.bulk_create(endpoints, batch_size=500)
        self.publish, self.workers = publish, [start_worker(site)]

    def finished(self):
        return sql(
            "SELECT least((SELECT count(*) FROM webhook_batch_delivery WHERE state = 'delivered'),"
            " (SELECT sum(event_count) FROM webhook_batch_sentbatch))"
        )


class Tasks:
    label = "Rows and a task, on 2 × 40 threads"

    def __init__(self, site, urls):
        from .handwritten.tasks import publish

        _add_handwritten_endpoints(urls)
        self.publish = publish
        self.workers = [
            start_worker(site, "--pool", "threads", "-c", 40, "-n", name) for name in ("a", "b")
        ]

    def finished(self):
        return sql("SELECT count(*) FROM handwritten_delivery WHERE delivered")


class PgQueuer:
    """Looks the tenant's endpoints up as the hand-written tasks do, and queues a job for each."""

    label = "PgQueuer with aiohttp"

    def __init__(self, site, urls):
        from pgqueuer.db import SyncPsycopgDriver
        from pgqueuer.queries import SyncQueries

        self._endpoints = _add_handwritten_endpoints(urls).objects
        self.workers = [_start_async_worker(site, "pgqueuer")]
        self._queries, self._queued = SyncQueries(SyncPsycopgDriver(connection.connection)), 0

    def publish(self, event_type, data, *, tenant):
        for endpoint in self._endpoints.filter(tenant=tenant):
            job = {"url": endpoint.url, "payload": {"type": event_type, "data": data}}
            self._queries.enqueue("deliver", json.dumps(job).encode())
            self._queued += 1

    def finished(self):
        return self._queued - sql("SELECT count(*) FROM pgqueuer")


class Floor:
    """The least that any sender on PostgreSQL must do: one insert, one read and one update."""

    label = "The floor"

    def __init__(self, site, urls):
        _add_handwritten_endpoints(urls)
        self.workers = [_start_async_worker(site, "floor")]

    def publish(self, event_type, data, *, tenant):
        sql(
            "INSERT INTO floor_job (url, body) SELECT url, %s FROM handwritten_endpoint"
            " WHERE tenant = %s",
            [json.dumps({"type": event_type, "data": data}, separators=(",", ":")), tenant],
        )

    def finished(self):
        return sql("SELECT count(*) FROM floor_job WHERE state = 'delivered'")


CONTENDERS = {"publish": Publish, "tasks": Tasks, "pgqueuer": PgQueuer, "floor": Floor}
