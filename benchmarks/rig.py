"""What the delivery benchmarks share. With BROKER=rabbitmq, that is Celery's broker."""

import atexit
import os
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import psutil
from kombu import Connection

from harness.processes import free_port
from harness.redis_server import RedisServer
from harness.site import Site
from harness.topologies import rabbitmq

from .receiver import CountingReceiver, host

#: In place of an answer's delay.
HANG, REFUSE = 600_000, -1


def event(number, timed=False):
    """About 200 bytes of JSON."""
    return {
        "type": "order.paid",
        "order_id": number,
        "customer": {"id": "cus_8f3a61c2d4", "email": "customer@shop.example"},
        "total": "149.90",
        "currency": "EUR",
        "items": [{"sku": "A-100", "quantity": 2}],
        **({"at": time.time()} if timed else {"note": "leave at door"}),
    }


def resolve(app_id):
    """An app id is `<name>`, or `<name>@<its answer's delay in ms>`, or `<name>@<delay>@<host>`.

    The name `bare` has no envelope.
    """
    name, delay, number = [*app_id.split("@"), "0", "0"][:3]
    port = os.environ["CLOSED_PORT" if int(delay) == REFUSE else "RECEIVER_PORT"]
    url = f"http://{host(int(number))}:{port}/{delay}/{name}"
    return {"url": url, "secret": CountingReceiver.secret, "envelope": name != "bare"}


@cache
def _rabbitmq_url():
    """Start RabbitMQ once for the whole process, since that takes long."""
    stack = ExitStack()
    atexit.register(stack.close)
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="webhook-rabbitmq-")))
    return stack.enter_context(rabbitmq(folder))


def _use_rabbitmq(site):
    site.conf["broker_url"] = _rabbitmq_url()
    site.configure(redis_url=site.redis.url)
    with Connection(_rabbitmq_url()) as connection:
        connection.default_channel.queue_delete("celery")


@contextmanager
def rig(hosts=1, https=False, **settings):
    """A fresh Redis and receiver, with default settings."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="webhook-bench-")))
        redis = stack.enter_context(RedisServer(folder))
        if https:
            settings["ca_bundle"] = str(folder / "ca.pem")
        receiver = stack.enter_context(CountingReceiver(hosts, settings.get("ca_bundle")))
        site = stack.enter_context(Site(folder, redis, receiver))
        os.environ.update(RECEIVER_PORT=str(receiver.port), CLOSED_PORT=str(free_port()))
        site.project = "benchmarks.project"
        site.conf.update(imports=["celery_webhook_batch"], receiver_port=receiver.port)
        site.configure(endpoints="benchmarks.rig.resolve", **settings)
        if os.environ.get("BROKER") == "rabbitmq":
            _use_rabbitmq(site)
        yield site


def start_worker(site, *options, **how):
    """At the default log level, as in production."""
    worker = site.worker("-l", "warning", *options, wait=False, **how)
    worker.wait_until(lambda: site.current.control.ping(timeout=0.5, limit=1))
    return worker


def family(process):
    parent = psutil.Process(process.popen.pid)
    return [parent, *parent.children(recursive=True)]


def paced(items, rate):
    """Yield `rate` items a second, catching up after a delay. With no rate, yield them at once."""
    start = time.monotonic()
    for number, item in enumerate(items):
        if rate:
            time.sleep(max(start + number / rate - time.monotonic(), 0))
        yield item


def percentile(values, share):
    return sorted(values)[min(int(len(values) * share), len(values) - 1)]
