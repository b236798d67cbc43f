"""Marking, moving, counting and revoking. Run with python -m benchmarks.fast_delete_jobs."""

import datetime
import threading
import time

from celery_webhook_batch import Control
from harness.processes import wait_until

from .fast_delete import fill
from .rig import rig, start_worker

QUEUED, HELD = 300_000, 60_000
JOBS = {
    "A delete with `--no-mark`": lambda one: one.delete_by_name("proj.spam", mark=False),
    "A delete that marks results": lambda one: one.delete_by_name("proj.spam"),
    "`--move-to`": lambda one: one.move_tasks("parked", name="proj.spam").count,
    "`--summary`": lambda one: one.summarize_tasks()[0].queued,
}


def timed(site, job, expected):
    """Seconds, and the longest Redis command in milliseconds."""
    site.redis.client.config_set("slowlog-log-slower-than", 500)
    site.redis.client.config_set("slowlog-max-len", 100_000)
    site.redis.client.slowlog_reset()
    start = time.perf_counter()
    if (count := job(Control(site.current))) != expected:
        raise SystemExit(f"It took {count} of {expected}.")
    seconds, log = time.perf_counter() - start, site.redis.client.slowlog_get(100_000)
    return seconds, max((entry["duration"] for entry in log), default=500) / 1000


def queued(job):
    with rig() as site:
        site.conf["result_backend"] = site.redis.url
        site.app()
        fill(site.redis, QUEUED, 1, 10)
        return timed(site, job, QUEUED)


def held():
    """Also the longest that another task waited meanwhile."""

    def probe():
        while not done.is_set():
            start = time.perf_counter()
            app.send_task("celery.accumulate").get(60)
            waits.append(time.perf_counter() - start)
            time.sleep(0.05)

    with rig() as site:
        site.conf["result_backend"] = site.redis.url
        app, done, waits = site.app(), threading.Event(), []
        eta = datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(hours=0.5)
        fill(site.redis, HELD, 1, 10, name="bench.one", eta=eta)
        start_worker(site)
        wait_until(lambda: site.redis.client.hlen("unacked") == HELD, 600)
        (prober := threading.Thread(target=probe)).start()
        options = {"name": "bench.one", "revoke": True, "save": site.folder / "saved"}
        figures = timed(site, lambda one: one.delete_tasks(**options).revoked, HELD)
        done.set()
        prober.join()
        return *figures, max(waits)


def main():
    print(f"| {QUEUED:,} queued | Total (s) | Ratio | Longest command (ms) |\n|---|---:|---:|---:|")
    base = None
    for label, job in JOBS.items():
        seconds, longest = queued(job)
        base = base or seconds
        print(f"| {label} | {seconds:.1f} | {seconds / base:.2f} | {longest:.1f} |", flush=True)
    seconds, longest, wait = held()
    print(
        f"\n`--revoke --save` of {HELD:,} held tasks took {seconds:.1f} s, with a longest command "
        f"of {longest:.1f} ms. Another task waited at most {wait:.2f} s."
    )


if __name__ == "__main__":
    main()
