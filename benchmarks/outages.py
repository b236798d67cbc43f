"""What healthy endpoints and ordinary tasks go through while many other endpoints are down."""

import time
from contextlib import suppress

import psutil

from celery_webhook_batch import buffer_event

from .rig import HANG, REFUSE, event, family, rig, start_worker
from .scenarios import OURS, sender, start_for

#: The default `timeout`, and a moment for the failures to be settled.
FIRST_TIMEOUTS = 17


def _probe(site, send, seconds, phase_of):
    """Ten times a second: a healthy app's event, and an ordinary task. Returns the worst waits."""
    started, sent, peaks = time.monotonic(), {}, {}
    while (elapsed := time.monotonic() - started) < seconds:
        for kind in ("event", "task"):
            name = f"{kind}-{phase_of(elapsed)}"
            sent.setdefault(name, []).append(time.time())
            if kind == "event":
                send("healthy", {**event(0, timed=True), "probe": name})
            else:
                site.current.send_task(
                    "bench.one", ["task", {**event(0, timed=True), "probe": name}]
                )
        if len(sent[name]) % 10 == 0:
            for child in family(site.measured):
                with suppress(psutil.Error):  # It may have been recycled.
                    now = {
                        "MiB": child.memory_info().rss / 2**20,
                        "threads": child.num_threads(),
                        "files": child.num_fds(),
                    }
                    peaks = {key: max(value, peaks.get(key, 0)) for key, value in now.items()}
        time.sleep(0.1)
    time.sleep(3)
    waits, worst = site.receiver.ask("latencies"), {}
    for name, times in sent.items():
        arrived = waits.get(name, [])
        # For one that has not arrived, this is how long it has waited so far.
        worst[name] = max([*arrived, *(time.time() - at for at in times[len(arrived) :][:1])])
    return worst, peaks


def outage(method, count, trouble, seconds):
    with rig() as site:
        send = sender(site, method)
        site.measured = start_for(site, method)
        site.beat()
        send("healthy", event(0))
        site.receiver.wait_for(1)
        for n in range(count):
            send(f"down{n}@{HANG if trouble == 'hang' else REFUSE}", event(n))
        worst, peaks = _probe(
            site, send, seconds, lambda at: "early" if at < FIRST_TIMEOUTS else "late"
        )
        label = f"{count} {trouble}"
        figures = {f"{label}, {name}: {method}": wait for name, wait in worst.items()}
        return figures | {
            f"{label}, {name}": peak for name, peak in peaks.items() if method == OURS
        }


def recycling():
    """Children are replaced every 100 tasks: first with no endpoint that hangs, then with ten."""
    figures = {}
    for count in (0, 10):
        with rig() as site:
            site.app()
            site.measured = start_worker(site, "--max-tasks-per-child", 100)
            site.beat()
            for n in range(count):
                buffer_event(f"down{n}@{HANG}", event(n))
            worst, _ = _probe(site, buffer_event, 30, lambda at: "all")
            figures[f"recycling beside {count}"] = worst["task-all"]
    return figures
