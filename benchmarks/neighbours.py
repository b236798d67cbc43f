"""How long a quiet tenant waits for others. Run with python -m benchmarks.neighbours [name ...]."""

import multiprocessing
import random
import socket
import sys
import time
from contextlib import contextmanager

from django.db import connection, transaction

from celery_webhook_batch import Format
from harness.processes import celery, free_port, wait_until
from harness.site import DJANGO_PROJECT

from .hub_rig import add_endpoints, django_on_postgres, hub_site, row, sql, start_worker
from .receiver import CountingReceiver
from .rig import event
from .tenants import BYTES


def publish(*arguments, **keywords):
    from celery_webhook_batch.contrib.django import publish

    return publish("order.paid", *arguments, **keywords)


def publish_many(count, tenant):
    from celery_webhook_batch.contrib.django import publish_many

    publish_many([("order.paid", event(number)) for number in range(count)], tenant=tenant)


def _probe(stop, sent):
    while not stop.wait(0.3):
        sent.put(time.time())
        publish(event(0, timed=True), tenant="quiet")


@contextmanager
def quiet_tenant(site, label):
    """A process of its own publishes three events a second. Prints their longest wait.

    Yields a list, to which a case can add remarks for its label.
    """
    add_endpoints(["quiet"], f"{site.receiver.url}/0/quiet")
    start_worker(site, "-c", 1)
    site.process(celery(DJANGO_PROJECT, "beat"))
    publish(event(0), tenant="quiet")
    site.receiver.wait_for(1)
    connection.close()
    context = multiprocessing.get_context("fork")
    stop, sent = context.Event(), context.SimpleQueue()
    (prober := context.Process(target=_probe, args=(stop, sent))).start()
    remarks = []
    try:
        yield remarks
    finally:
        stop.set()
        prober.join()
    time.sleep(3)
    times = list(iter(lambda: None if sent.empty() else sent.get(), None))
    waits = site.receiver.ask("latencies").get("", [])
    is_stuck = len(waits) < len(times)
    longest = time.time() - times[len(waits)] if is_stuck else max(waits)
    row("; ".join([label, *remarks]), f"{'over ' * is_stuck}{longest:.2f} s")


def flood():
    with hub_site() as site:
        add_endpoints(["loud"] * 100, f"{site.receiver.url}/0/loud")
        with quiet_tenant(site, "Another tenant publishes 1,500 events to 100 endpoints"):
            publish_many(1500, "loud")
            while site.receiver.ask("events") < 150_000:
                time.sleep(0.1)


def steady_flood():
    with hub_site() as site:
        add_endpoints(["loud"] * 100, f"{site.receiver.url}/0/loud")
        with quiet_tenant(site, "The same, with a call for each event"):
            for number in range(1500):
                publish(event(number), tenant="loud")
            while site.receiver.ask("events") < 150_000:
                time.sleep(0.1)


def mail():
    with (
        socket.create_server(("127.0.0.1", 0)) as deaf,
        hub_site(EMAIL_HOST="127.0.0.1", EMAIL_PORT=deaf.getsockname()[1]) as site,
    ):
        site.configure(retry_base=0.05)  # The mail is due after seven failures.
        url = f"http://127.0.0.1:{free_port()}/"
        add_endpoints(["loud"] * 20, url, notify_email="ops@loud.example")
        with quiet_tenant(site, "The mail server never answers, and 20 endpoints start failing"):
            publish(event(0), tenant="loud")
            time.sleep(30)


def erasure():
    from celery_webhook_batch.contrib.django import history

    with hub_site() as site:
        add_endpoints(["loud"] * 20, f"{site.receiver.url}/500/loud")
        with quiet_tenant(site, "A transaction erases an event, and stays open for 40 s"):
            event_id = publish(event(0), tenant="loud")
            with transaction.atomic():
                history.erase(history.events(text=event_id))
                time.sleep(40)


def refusals(tenants, label):
    with hub_site() as site:
        add_endpoints(tenants, f"http://127.0.0.1:{free_port()}/")
        with quiet_tenant(site, f"10,000 endpoints of {label} refuse connections at once"):
            with transaction.atomic():
                for tenant in set(tenants):
                    publish(event(0), tenant=tenant)
            time.sleep(35)


def slow_receiver():
    with hub_site() as site:
        site.conf["imports"] += ["benchmarks.slow_signal"]
        add_endpoints(range(2000), f"{site.receiver.url}/0/loud")
        with quiet_tenant(site, "A receiver of `batch_delivered` takes a second"):
            publish_many(50_000, 0)
            for tenant in range(2000):
                publish(event(0), tenant=tenant)
            time.sleep(15)


def large_event(megabytes):
    """Return an order with so many lines that its JSON has about this size."""
    numbers = random.Random(megabytes)
    lines = [
        {"sku": f"A-{numbers.randrange(10**6):06}", "note": "leave it at the door " * 3, "n": 2}
        for _ in range(megabytes * 10**6 // 98)
    ]
    return {"order_id": 1, "lines": lines}


def reshape(event, endpoint):
    """Render an event so that the body repeats no large part of the event's JSON."""
    return {"order_id": 1, "lines": [list(line.values()) for line in event["data"]["lines"]]}


RESHAPED = Format(reshape)


def large(format_name):
    # A receiver of its own, so that reading these requests does not delay the quiet tenant's.
    with hub_site() as site, CountingReceiver() as receiver:
        site.configure(formats={"reshaped": "benchmarks.neighbours.RESHAPED"}).app().set_default()
        add_endpoints(["loud"] * 20, f"{receiver.url}/0/loud", format=format_name)
        label = f"An event of 7 MB goes to 20 endpoints in the format `{format_name}`"
        with quiet_tenant(site, label) as remarks:
            empty = sql(BYTES)
            publish(large_event(7), tenant="loud")
            recorded = (
                "SELECT count(*) FROM webhook_batch_sentbatch AS request "
                "JOIN webhook_batch_webhookendpoint USING (app_id) WHERE tenant = 'loud'"
            )
            wait_until(lambda: time.sleep(0.2) or sql(recorded) == 20, 300)
            remarks.append(f"it takes {(sql(BYTES) - empty) / 10**6:.1f} MB of the database")


def large_failing():
    from celery_webhook_batch.contrib.django.models import WebhookEndpoint

    def megabytes():
        """Wait until each endpoint has been flushed twice more, and measure its keys in Redis."""
        time.sleep(8)
        client = site.redis.client
        keys = client.keys("webhook-batch:*")
        return sum(client.memory_usage(key, samples=0) or 0 for key in keys) / 10**6

    with hub_site() as site:
        site.configure(retry_base=3, retry_max=3)
        add_endpoints(["loud"] * 20, f"http://127.0.0.1:{free_port()}/")
        label = "20 endpoints refuse connections, with three events of 4 MB waiting"
        with quiet_tenant(site, label) as remarks:
            for _ in range(3):
                publish({"file": "x" * 4 * 10**6}, tenant="loud")
            failing = megabytes()
            WebhookEndpoint.objects.filter(tenant="loud").update(enabled=False)
            remarks.append(f"Redis holds {failing:.0f} MB, and {megabytes():.1f} MB once disabled")


CASES = {
    "flood": flood,
    "steady-flood": steady_flood,
    "mail": mail,
    "erasure": erasure,
    "refusals": lambda: refusals(["loud"] * 10_000, "one tenant"),
    "outage": lambda: refusals(range(10_000), "as many tenants"),
    "slow-receiver": slow_receiver,
    "large-standard": lambda: large("standard"),
    "large-cloudevents": lambda: large("cloudevents"),
    "large-reshaped": lambda: large("reshaped"),
    "large-failing": large_failing,
}


def main():
    with django_on_postgres():
        row("Meanwhile", "The quiet tenant's longest wait")
        print("|---|---:|")
        for name in sys.argv[1:] or CASES:
            CASES[name]()


if __name__ == "__main__":
    main()
