"""Each function makes one measurement on fresh servers, and returns its figures by name."""

import json
import random
import time

from celery_webhook_batch import buffer_event, buffer_events, recover
from harness.processes import ROOT

from . import project
from .rig import event, paced, percentile, rig, start_worker

OURS, TASKS, BATCHES = "this package", "a task for each event", "celery-batches"
THREADS = "a task for each event on 64 threads"
APPS = 10


def _rate(count, work):
    start = time.perf_counter()
    work()
    return count / (time.perf_counter() - start)


def start_for(site, method, *options):
    if method == THREADS:
        return start_worker(site, "--pool", "threads", "-c", 64)
    if method != BATCHES:
        return start_worker(site, *options)
    # It sends nothing until it holds flush_every messages, so it must prefetch well beyond that.
    site.conf.update(imports=[], with_batches=True, worker_prefetch_multiplier=1000)
    return start_worker(site, *options, python=ROOT / ".venv-batches/bin/python")


def sender(site, method):
    app = site.app()
    if method == OURS:
        return buffer_event
    name = "bench.batched" if method == BATCHES else "bench.one"
    producer = site.enter_context(app.producer_or_acquire())
    return lambda *arguments: app.send_task(name, arguments, ignore_result=True, producer=producer)


def _arrival_rate(receiver, count):
    """From the first request to the last, which leaves out the worker's start."""
    receiver.wait_for(count)
    after_the_first = count - count / receiver.ask("requests")
    return after_the_first / (receiver.ask("last") - receiver.ask("first"))


def _longest_command(client):
    return max((entry["duration"] for entry in client.slowlog_get(1000)), default=1000) / 1000


def calls():
    with rig(max_backlog_bytes=2**40) as site:
        site.app()
        client, events = site.redis.client, list(map(event, range(1000)))
        encoded = [json.dumps(one, separators=(",", ":")).encode() for one in events]
        project.app.conf.receiver_port = site.receiver.port
        work = {
            "RPUSH": lambda: [client.rpush("list", one) for one in encoded],
            "buffer_event": lambda: [buffer_event("a", one) for one in events],
            "buffer_events": lambda: buffer_events("a", events),
            "POST": lambda: [project.post("a", one) for one in events],
        }
        rates = [{name: _rate(1000, run) for name, run in work.items()} for _ in range(21)]
        return {name: percentile([turn[name] for turn in rates], 0.5) for name in work}


def memory():
    with rig() as site:
        site.app()
        buffer_event("a", event(0))
        before, size = site.redis.client.info()["used_memory"], 0
        for n in range(50_000):
            buffer_event("a", event(n))
            size += len(json.dumps(event(n), separators=(",", ":")))
        return {"memory": (site.redis.client.info()["used_memory"] - before) / size}


def drain(method, count, label="drain"):
    with rig() as site:
        send, client = sender(site, method), site.redis.client
        client.config_set("slowlog-log-slower-than", 1000)
        for n in range(0, count, 1000 if method == OURS else 1):
            if method == OURS:
                buffer_events(n // 1000 % APPS, map(event, range(n, n + 1000)))
            else:
                send(n % APPS, event(n))
        start_for(site, method)
        figures = {f"{label}: {method}": _arrival_rate(site.receiver, count)}
        if method == OURS:
            figures[f"{label}: longest"] = _longest_command(client)
            figures[f"{label}: receiver"] = (
                site.receiver.ask("cpu") * figures[f"{label}: {method}"] / count
            )
        return figures


def live(method, count, apps=APPS, label="live", delay_ms=0):
    with rig() as site:
        send = sender(site, method)
        start_for(site, method)
        start = time.time()
        for n in range(count):
            send(f"{n % apps}@{delay_ms}", event(n))
        site.receiver.wait_for(count)
        return {f"{label}: {method}": count / (site.receiver.ask("last") - start)}


def latency():
    with rig() as site:
        site.app()
        start_worker(site)
        count = 10_000
        for n in paced(range(count), 1000):
            buffer_event(n % 20, event(n, timed=True))
        site.receiver.wait_for(count)
        waits = [wait for waits in site.receiver.ask("latencies").values() for wait in waits]
        return {"latency": percentile(waits, 0.99) * 1000}


def slow_backlogs():
    """A backlog for each of 1,000 apps, whose endpoints take 100 ms."""
    with rig() as site:
        site.app()
        for n in range(1000):
            buffer_events(f"app{n}@100", map(event, range(300)))
        start_worker(site)
        return {"slow backlogs": _arrival_rate(site.receiver, 300_000)}


def one_endpoint(method, label, app_id, count, concurrency=1):
    """Draining one app's backlog, whose events have 200 ordering keys in no pattern."""
    with rig(concurrency=concurrency) as site:
        send, keys = sender(site, method), random.Random(1)
        for n in range(count):
            key = {"ordering_key": keys.randrange(200)} if method == OURS else {}
            send(app_id, event(n), **key)
        start_for(site, method)
        return {f"{label}: {method}": _arrival_rate(site.receiver, count)}


def many_apps(count, label):
    """One event for each app. The lock is long, so that all wait and none is overdue."""
    with rig(lock_timeout=3600) as site:
        site.app()
        site.redis.client.config_set("slowlog-log-slower-than", 1000)
        appends = _rate(count, lambda: [buffer_event(n, event(n)) for n in range(count)])
        idle = percentile([1000 / _rate(1, recover) for _ in range(51)], 0.5)
        start_worker(site)
        cost = 1 / appends + 1 / _arrival_rate(site.receiver, count)
        longest = _longest_command(site.redis.client)
        return {
            f"{label}: cost": cost * 1e6,
            f"{label}: recover": idle,
            f"{label}: longest": longest,
        }
