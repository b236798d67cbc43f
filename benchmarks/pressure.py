"""Overload, a filling Redis, many endpoints and failovers.

python -m benchmarks.pressure [name ...]
"""

import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from celery_webhook_batch import BufferFull, buffer_event, buffer_events, operations, recover
from celery_webhook_batch.testing import Receiver
from harness.processes import wait_until
from harness.redis_server import RedisServer
from harness.site import QUICK, Site
from harness.topologies import SentinelGroup
from harness.traffic import Traffic

from .rig import REFUSE, event, family, rig, start_worker


def _offer(site, seconds, each_second=lambda: None):
    """1,000 events a second over 20 apps. Returns their number, and flush messages every 5 s."""
    lengths, start, sent = [], time.monotonic(), 0
    for tick in range(1, seconds * 10 + 1):
        for app_id in range(20):
            buffer_events(app_id, map(event, range(5)))
            sent += 5
        if tick % 10 == 0:
            recover()
            each_second()
        if tick % 50 == 0:
            lengths.append(sum("flush" in one["task"] for one in site.queued()))
        time.sleep(max(0, start + tick / 10 - time.monotonic()))
    return sent, lengths


def overload():
    with rig(lock_timeout=0.5) as site:
        site.app()
        sent, lengths = _offer(site, 60)
        start_worker(site)
        site.receiver.wait_for(sent)
        print(f"Workers down, lock_timeout 0.5 s. Flush messages every 5 s: {lengths}.")
        print(f"  Afterwards {sent:,} events came in {site.receiver.ask('requests'):,} requests.")
    with rig(lock_timeout=0.5) as site:
        app = site.app()
        start_worker(site)

        def top_up():
            """Keeps about four seconds of other work in the queue."""
            for _ in range(40 - sum(one["task"] == "bench.sleep" for one in site.queued())):
                app.send_task("bench.sleep", [0.2])

        top_up()
        sent, lengths = _offer(site, 60, top_up)
        site.receiver.wait_for(sent)
        print(f"A queue 4 s deep, lock_timeout 0.5 s. Flush messages every 5 s: {lengths}.")
        print(f"  {sent:,} events came in {site.receiver.ask('requests'):,} requests.")


def maxmemory():
    with rig() as site:
        site.app()
        worker, sent = start_worker(site), 0
        site.redis.client.config_set("maxmemory", limit := 50 * 2**20)
        buffer_event(dead := f"dead@{REFUSE}", event(0))
        wait_until(lambda: operations.status(dead).attempts)
        with suppress(BufferFull):
            while True:
                buffer_events(dead, map(event, range(100)))
        used = site.redis.client.info()["used_memory"]
        with suppress(BufferFull):
            for sent in range(1, 21):
                buffer_event("healthy", event(sent))
        site.receiver.wait_for(sent, timeout=10)
        print(f"A dead endpoint is refused at {used / limit:.1%} of maxmemory.")
        print(f"  A healthy app then gets {sent} of 20 events. The worker lived: {worker.running}.")


def endpoints():
    with rig(hosts=10_000) as site:
        site.app()
        worker = start_worker(site)
        for end in range(2000, 10_001, 2000):
            for n in range(end - 2000, end):
                buffer_event(f"app{n}@0@{n}", event(n))
            site.receiver.wait_for(end)
            children = family(worker)[1:]
            memory = max(one.memory_info().rss for one in children) / 2**20
            files = max(one.num_fds() for one in children)
            print(f"After {end:,} endpoints: {memory:.1f} MiB and {files} open files in a child.")


def failover():
    def crash(group):
        group.primary.kill()

    for fault in (
        crash,
        SentinelGroup.crash_with_a_lagging_replica,
        SentinelGroup.fail_over_as_planned,
    ):
        with (
            tempfile.TemporaryDirectory() as name,
            RedisServer(folder := Path(name)) as broker,
            SentinelGroup(folder) as group,
            Receiver() as receiver,
            Site(folder, broker, receiver) as site,
        ):
            site.configure(
                **{**QUICK, "delay": 0.25}, redis_url=f"{group.url}?master_name=main"
            ).app()
            site.worker()
            site.beat()
            with Traffic(site, ["acme", "globex"]) as traffic:
                start = time.monotonic()
                traffic.flow(1000)
                rate = traffic.count / (time.monotonic() - start)
                fault(group)
                wait_until(group.has_failed_over, 60)
                traffic.flow(3000)
                result = traffic.finish()
            print(f"Failover, {fault.__name__.replace('_', ' ')}, {rate:.0f} events/s: {result}")
            if not result.clean:  # The median of several runs would hide it.
                raise SystemExit(f"A failover went wrong: {result}")


if __name__ == "__main__":
    for run in (overload, maxmemory, endpoints, failover):
        if run.__name__ in sys.argv[1:] or not sys.argv[1:]:
            run()
