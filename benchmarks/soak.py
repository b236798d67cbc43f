"""Steady live traffic for half an hour. Run with python -m benchmarks.soak [minutes].

It prints what the system holds, and how long events wait, in each sixth of that time.
"""

import random
import sys
from statistics import median

import psutil
from django.db import transaction

from harness.processes import celery
from harness.site import DJANGO_PROJECT

from .contenders import CONTENDERS
from .hub_rig import django_on_postgres, hub_site, row, sql
from .rig import event, family, paced, percentile

#: Each endpoint's log of attempts in Redis is full after 100 requests, which takes five minutes.
TENANTS, RATE, DELAY_MS, PERIODS = 150, 50, 100, 6
COLUMNS = [
    *("Minute", "Workers' memory", "Caller's memory", "Open files", "Threads"),
    *("Database connections", "Redis keys", "Redis memory", "Median wait", "p99 wait"),
]


def _mebibytes(size):
    return f"{size / 2**20:.1f} MiB"


def report(site, processes, minute):
    """Print a row of the table. The open files and the threads are those of all `processes`."""
    caller, waits = psutil.Process(), site.receiver.ask("latencies")[""]
    site.receiver.ask("reset")
    row(
        f"{minute:g}",
        _mebibytes(sum(process.memory_info().rss for process in processes)),
        _mebibytes(caller.memory_info().rss),
        str(sum(process.num_fds() for process in (*processes, caller))),
        str(sum(process.num_threads() for process in (*processes, caller))),
        str(sql("SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'")),
        f"{site.redis.client.dbsize():,}",
        _mebibytes(site.redis.client.info("memory")["used_memory"]),
        *(f"{1000 * wait:.0f} ms" for wait in (median(waits), percentile(waits, 0.99))),
    )


def main():
    minutes, choose = float(sys.argv[1]) if sys.argv[1:] else 30, random.Random(1).randrange
    in_a_period = int(60 * minutes / PERIODS * RATE)
    with django_on_postgres(), hub_site() as site:
        sender = CONTENDERS["publish"](site, [f"{site.receiver.url}/{DELAY_MS}/a"] * TENANTS)
        beat = site.process(celery(DJANGO_PROJECT, "beat"))
        row(*COLUMNS)
        print("|---:" * len(COLUMNS) + "|")
        for period in range(1, PERIODS + 1):
            for number in paced(range(in_a_period), RATE):
                with transaction.atomic():
                    sender.publish("a", event(number, timed=True), tenant=str(choose(TENANTS)))
            site.receiver.wait_for(in_a_period)
            report(site, [*family(sender.workers[0]), *family(beat)], period * minutes / PERIODS)


if __name__ == "__main__":
    main()
