"""Events that arrive one at a time while the workers run. Run with python -m benchmarks.live.

Name contenders as arguments to run only those, as in `python -m benchmarks.live publish tasks`.
"""

import random
import sys
import time
from contextlib import contextmanager
from statistics import median

import psutil
from django.db import transaction

from harness.processes import wait_until

from .contenders import CONTENDERS
from .hub_rig import django_on_postgres, hub_site, row, sql, start_worker
from .receiver import host
from .rig import event, family, paced, percentile

TENANTS, DELAY_MS, HTTPS_HOSTS = 3000, 100, 1000
FLAT_OUT_EVENTS, STEADY_SECONDS = 4000, 10
#: With HTTPS, most hosts get an event first, as they would have in a worker that has run a while.
WARM_UP_EVENTS, HTTPS_WARM_UP_EVENTS, IDLE_CONNECTION_SECONDS = 300, 2000, 5


class Traffic:
    """Publishes events for random tenants, each in a transaction, and measures their delivery."""

    def __init__(self, site, contender):
        self.site, self.contender = site, contender
        self._random, self._published = random.Random(1), 0

    def run(self, events, rate=None):
        """Publish `rate` events a second, or flat out, until the database has the last result."""
        self.site.receiver.ask("reset")
        cpu_before, start = self.cpu_seconds(), time.monotonic()
        for number in paced(range(events), rate):
            tenant = str(self._random.randrange(TENANTS))
            with transaction.atomic():
                self.contender.publish("order.paid", event(number, timed=True), tenant=tenant)
        self._published += events
        self.site.receiver.wait_for(events)
        wait_until(lambda: time.sleep(0.02) or self.contender.finished() == self._published, 600)
        seconds, waits = time.monotonic() - start, self.site.receiver.ask("latencies")[""]
        cpu = {part: used - cpu_before[part] for part, used in self.cpu_seconds().items()}
        return {
            "rate": events / seconds,
            "cpu_ms": 1000 * sum(cpu.values()) / events,
            "cpu_ms_by_part": {part: 1000 * used / events for part, used in cpu.items()},
            "median_wait_ms": 1000 * median(waits),
            "p99_wait_ms": 1000 * percentile(waits, 0.99),
        }

    def cpu_seconds(self):
        """Return the CPU time that each part of the system has used. The receiver is left out."""
        postmaster = psutil.Process(sql("SELECT pg_backend_pid()")).parent()
        parts = {
            "workers": [child for worker in self.contender.workers for child in family(worker)],
            "Redis": family(self.site.redis),
            "PostgreSQL": [postmaster, *postmaster.children()],
        }
        totals = {name: sum(map(_cpu_seconds, processes)) for name, processes in parts.items()}
        return {"caller": time.process_time(), **totals}


def _cpu_seconds(process):
    """Include the children that have ended, such as PostgreSQL's closed connections."""
    try:
        return sum(process.cpu_times()[:4])
    except psutil.NoSuchProcess:
        return 0


@contextmanager
def warm_traffic(name, https=False):
    hosts, scheme = (HTTPS_HOSTS, "https") if https else (1, "http")
    with hub_site(hosts=hosts, https=https) as site:
        port = site.receiver.port
        urls = [f"{scheme}://{host(n % hosts)}:{port}/{DELAY_MS}/a" for n in range(TENANTS)]
        contender = CONTENDERS[name](site, urls)
        sql("ANALYZE")
        traffic = Traffic(site, contender)
        traffic.run(HTTPS_WARM_UP_EVENTS if https else WARM_UP_EVENTS)
        time.sleep(IDLE_CONNECTION_SECONDS * https)
        yield traffic


def measure(name):
    with warm_traffic(name) as traffic:
        steady = traffic.run(100 * STEADY_SECONDS, rate=100)
        flat_out = traffic.run(FLAT_OUT_EVENTS)
    with warm_traffic(name, https=True) as traffic:
        https = traffic.run(60 * STEADY_SECONDS, rate=60)
    return {"flat out": flat_out, "steady": steady, "https": https}


def sharing_and_idling():
    """Print how two workers divide a steady load, and what a worker costs once the load ends."""

    def cpu_seconds_of_workers():
        return [sum(map(_cpu_seconds, family(worker))) for worker in workers]

    with warm_traffic("publish") as traffic:
        workers = traffic.contender.workers
        workers.append(start_worker(traffic.site, "-n", "second"))
        traffic.run(WARM_UP_EVENTS, rate=100)
        before = cpu_seconds_of_workers()
        traffic.run(100 * STEADY_SECONDS, rate=100)
        used = [now - then for now, then in zip(cpu_seconds_of_workers(), before, strict=True)]
        print(f"Of two workers, the less busy does {min(used) / sum(used):.0%} of the work.")
        time.sleep(3)
        before = cpu_seconds_of_workers()
        time.sleep(STEADY_SECONDS)
        idle = (sum(cpu_seconds_of_workers()) - sum(before)) / len(workers) / STEADY_SECONDS
        print(f"An idle worker uses {idle:.2%} of a core.")


ROWS = [
    ("The caller publishes flat out: delivered a second", "flat out", "rate", "{:,.0f}"),
    ("At 100 a second: CPU for each delivery", "steady", "cpu_ms", "{:.1f} ms"),
    ("At 100 a second: median wait", "steady", "median_wait_ms", "{:.0f} ms"),
    ("At 100 a second: 99th percentile of the wait", "steady", "p99_wait_ms", "{:.0f} ms"),
    ("HTTPS to 1,000 hosts at 60 a second: CPU for each delivery", "https", "cpu_ms", "{:.1f} ms"),
]


def main():
    names = sys.argv[1:] or list(CONTENDERS)
    with django_on_postgres():
        results = {name: measure(name) for name in names}
        if not sys.argv[1:]:
            sharing_and_idling()
    ours, others = names[0], names[1:]
    row("", *(CONTENDERS[name].label for name in names), *(f"Ratio to {name}" for name in others))
    print("|---" + "|---:" * (len(names) + len(others)) + "|")
    for label, case, figure, layout in ROWS:
        values = {name: results[name][case][figure] for name in names}
        ratios = (f"{values[ours] / values[name]:.2f}" for name in others)
        row(label, *map(layout.format, values.values()), *ratios)
    print()
    for name in names:
        for case, result in results[name].items():
            parts = (f"{part} {ms:.2f}" for part, ms in result["cpu_ms_by_part"].items())
            print(f"Milliseconds of CPU for {name}, {case}: {', '.join(parts)}.")


if __name__ == "__main__":
    main()
