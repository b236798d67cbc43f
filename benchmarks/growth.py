"""What stays the same as the tables grow. Run with python -m benchmarks.growth [deliveries ...].

A third of the events are one tenant's, and 200,000 more wait for a dead endpoint.
"""

import sys
import time
from statistics import median

from django.db import transaction
from django.utils import timezone

from celery_webhook_batch import flush_app, operations, recover
from harness.processes import free_port, wait_until

from .hub_rig import (
    APPS,
    TEMPLATES,
    add_endpoints,
    django_on_postgres,
    hub_site,
    row,
    sql,
    start_worker,
)
from .rig import event

TENANTS, ENDPOINTS_EACH, WAITING = 3000, 4, 200_000
CONTRIB = [
    f"django.contrib.{one}" for one in ("admin", "auth", "contenttypes", "messages", "sessions")
]
PROCESSORS = ["django.template.context_processors.request"]
PROCESSORS += [f"django.contrib.{one}.context_processors.{one}" for one in ("auth", "messages")]
PAGES = {
    "SECRET_KEY": "benchmark",
    "ALLOWED_HOSTS": ["*"],
    "STATIC_URL": "/static/",
    "ROOT_URLCONF": "benchmarks.urls",
    "INSTALLED_APPS": APPS + CONTRIB,
    "TEMPLATES": [TEMPLATES[0] | {"OPTIONS": {"context_processors": PROCESSORS}}],
    "MIDDLEWARE": [
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.messages.middleware.MessageMiddleware",
    ],
}

#: Copies of the first event, spread over the last 20 days. Five in a row have the same tenant.
EVENTS = """
INSERT INTO webhook_batch_webhookevent (event_id, tenant, event_type, created_at, prunable_from,
    body, size, search_text, ordering_digest, span)
SELECT 'evt_' || lpad(to_hex(%(after)s + n), 12, '0') || left(md5(n::text), 20),
    coalesce(%(tenant)s, CASE WHEN n / 5 %% 3 = 0 THEN 0 ELSE n / 5 %% 2999 END::text),
    event_type, at, at, body, size, search_text, '', ''
FROM (SELECT * FROM webhook_batch_webhookevent ORDER BY id LIMIT 1) first,
    generate_series(0, %(count)s - 1) n,
    LATERAL (SELECT now() - interval '20 days' * (1 - n::float / %(count)s) AS at) moment
"""
DELIVERIES = """
INSERT INTO webhook_batch_delivery (event_id, endpoint_id, state, generation)
SELECT e.id, p.app_id, %(state)s, 0
FROM webhook_batch_webhookevent e JOIN webhook_batch_webhookendpoint p USING (tenant)
WHERE e.id > %(after)s ORDER BY e.id
"""
REQUESTS = """
WITH batches AS (
    INSERT INTO webhook_batch_sentbatch (webhook_id, app_id, body, time_ms, event_count, delivered,
        last_result, last_attempt_at)
    SELECT 'msg_' || lpad(to_hex(e.id), 12, '0') || left(md5(p.app_id), 20), p.app_id, '', e.id, 5,
        true, 'HTTP 200', e.created_at
    FROM webhook_batch_webhookevent e JOIN webhook_batch_webhookendpoint p USING (tenant)
    WHERE e.id > %(after)s AND (e.id - %(after)s) %% 5 = 0 ORDER BY e.id
    RETURNING id, time_ms, last_attempt_at
), attempts AS (
    INSERT INTO webhook_batch_batchattempt (batch_id, at, delivered, status, error, duration,
        response)
    SELECT id, last_attempt_at, true, 200, '', 0.1, '' FROM batches
)
INSERT INTO webhook_batch_sentevent (batch_id, position)
SELECT id, time_ms - back FROM batches, generate_series(4, 0, -1) back
"""
OLD = "FROM webhook_batch_webhookevent WHERE prunable_from < now() - interval '19 days 1 hour'"


def add_events(count, state, tenant=None):
    after = sql("SELECT last_value FROM webhook_batch_webhookevent_id_seq")
    values = {"after": after, "count": count, "state": state, "tenant": tenant}
    for statement in (EVENTS, DELIVERIES, *[REQUESTS] * (state == "delivered")):
        sql(statement, values)


def seconds_of(function):
    """The median of five calls."""
    times = []
    for _ in range(5):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return median(times)


def ms(function):
    return f"{seconds_of(function) * 1000:,.0f} ms"


def point_at(site):
    from celery_webhook_batch.contrib.django.models import WebhookEndpoint

    WebhookEndpoint.objects.exclude(tenant="dead").update(url=f"{site.receiver.url}/100/a")


def rates():
    """One event for each tenant."""
    from celery_webhook_batch.contrib.django import publish

    with hub_site(keep_rows=True) as site:
        point_at(site)
        start = time.perf_counter()
        for tenant in range(TENANTS):
            with transaction.atomic():
                publish("order.paid", event(tenant), tenant=tenant)
        count, publishing = TENANTS * ENDPOINTS_EACH, time.perf_counter() - start
        with start_worker(site, wait=False) as worker:
            site.receiver.wait_for(count)
            sending = site.receiver.ask("last") - site.receiver.ask("first")
            worker.stop()
    yield "Calls of `publish`", f"{TENANTS / publishing:,.0f} a second"
    yield "Deliveries, of one event for each endpoint", f"{count / sending:,.0f} a second"


def pages():
    from django.contrib.auth.models import User
    from django.test import Client

    from celery_webhook_batch.contrib.django import history, portal_link
    from celery_webhook_batch.contrib.django.models import WebhookEndpoint

    def open_page(path):
        assert client.get(path).status_code == 200

    with hub_site(keep_rows=True) as site:
        point_at(site)
        busy, quiet, dead = (
            WebhookEndpoint.objects.filter(tenant=one)[0] for one in (0, 7, "dead")
        )
        client, admin, newest = Client(), "/admin/webhook_batch", history.events(tenant=0)[0]
        client.force_login(User.objects.get_or_create(is_staff=True, is_superuser=True)[0])
        client.get(portal_link(0))
        flush_app(dead.app_id)
        yield "An idle `recover`", ms(recover)
        yield "A flush that finds nothing", ms(lambda: flush_app(quiet.app_id))
        yield (
            "A retry of the dead endpoint",
            ms(lambda: operations.retry(dead.app_id) and flush_app(dead.app_id)),
        )
        paths = {
            "The portal: the busy tenant's endpoint": f"/webhooks/endpoints/{busy.app_id}/",
            "The portal: its events": "/webhooks/events/",
            "The portal: those that are set aside": "/webhooks/events/?state=set_aside",
            "The portal: one event": f"/webhooks/events/{newest.event_id}/",
            "The admin: endpoints": f"{admin}/webhookendpoint/",
            "The admin: failing endpoints": f"{admin}/webhookendpoint/?state=failing",
            "The admin: the busy endpoint": f"{admin}/webhookendpoint/{busy.pk}/change/",
            "The console: events": f"{admin}/console/events/",
            "The console: a quiet endpoint's": f"{admin}/console/events/?endpoint={quiet.app_id}",
            "The console: events that are set aside": f"{admin}/console/events/?state=set_aside",
            "The console: requests": f"{admin}/console/requests/",
            "The console: a quiet tenant's requests": f"{admin}/console/requests/?tenant=7",
            "The console: an event's requests": f"{admin}/console/requests/?q={newest.event_id}",
        }
        for label, path in paths.items():
            yield label, ms(lambda path=path: open_page(path))


def pruning():
    """The oldest of the 20 days."""
    from celery_webhook_batch.contrib.django import publish_many

    with hub_site(keep_rows=True) as site:
        pairs = [("order.paid", event(number)) for number in range(1000)]
        with transaction.atomic():
            start = time.perf_counter()
            for _ in range(5):
                publish_many(pairs, tenant=1)
            written = 5000 * ENDPOINTS_EACH / (time.perf_counter() - start)
            transaction.set_rollback(True)
        site.configure(history_days=19).app().set_default()
        before, start = sql("SELECT count(*) FROM webhook_batch_delivery"), time.perf_counter()
        recover()
        while sql(f"SELECT EXISTS (SELECT 1 {OLD})"):
            recover()
        seconds = time.perf_counter() - start
        pruned = before - sql("SELECT count(*) FROM webhook_batch_delivery")
    yield "Deliveries that `publish_many` writes", f"{written:,.0f} a second"
    yield "Deliveries that are pruned, with their history", f"{pruned / seconds:,.0f} a second"


def redis_commands():
    """5,000 endpoints have failed, and wait for their retries."""
    from celery_webhook_batch.contrib.django import publish
    from celery_webhook_batch.hub.status import statuses

    def count(function):
        site.redis.client.config_resetstat()
        function()
        return site.redis.client.info("stats")["total_commands_processed"]

    with hub_site() as site:
        site.configure(retry_base=3600, retry_max=3600).app().set_default()
        add_endpoints(["down"] * 5000, f"http://127.0.0.1:{free_port()}/")
        publish("order.paid", event(0), tenant="down")
        with start_worker(site) as worker:
            wait_until(lambda: len(site.runtime.hub.store.app_ids("failing")) == 5000, 120)
            worker.stop()
        sampling = count(lambda: statuses.read_statuses(site.runtime.hub, None))
        site.runtime.timeline.claim_turn()
        print(f"With 5,000 failing endpoints, `recover` makes {count(recover):,} Redis commands,")
        print(f"and the sample for the console's charts {sampling:,}.\n")


def main():
    with django_on_postgres(**PAGES):
        from celery_webhook_batch.contrib.django import publish

        redis_commands()
        sizes, columns = [int(one) for one in sys.argv[1:]] or [10**6, 10**7], []
        with hub_site():
            add_endpoints([*range(TENANTS)] * ENDPOINTS_EACH, "https://a.example/")
            add_endpoints(
                ["dead"], f"http://127.0.0.1:{free_port()}/", failing_since=timezone.now()
            )
            publish("order.paid", event(0), tenant="dead")
        for size in sizes:
            stored = sql("SELECT count(*) FROM webhook_batch_delivery WHERE state = 'delivered'")
            add_events((size - stored) // ENDPOINTS_EACH // 5 * 5, "delivered")
            if size == sizes[0]:
                add_events(WAITING, "waiting", "dead")
            sql("VACUUM ANALYZE")
            sql("CHECKPOINT")
            columns.append(dict([*pages(), *rates(), *pruning()]))
        row("Stored deliveries", *(f"{size:,}" for size in sizes))
        print("|---|" + "---:|" * len(sizes))
        for label in columns[0]:
            row(label, *(column[label] for column in columns))


if __name__ == "__main__":
    main()
