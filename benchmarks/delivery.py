"""Endpoints in the settings, beside what users would write instead.

python -m benchmarks.delivery [name ...]
"""

import sys
from functools import partial
from itertools import product

from . import outages
from . import scenarios as run
from .scenarios import BATCHES, OURS, TASKS, THREADS

MEASUREMENTS = {
    "many": [
        partial(run.live, method, count, count, "many", 100)
        for method, count in [(OURS, 3000), (TASKS, 200), (THREADS, 3000)]
    ],
    "sparse": [partial(run.live, one, 3000, 3000, "sparse") for one in (OURS, TASKS, THREADS)],
    "concurrency": [
        *(
            partial(run.one_endpoint, method, "bare", "bare@100", count, 32)
            for method, count in [(OURS, 3000), (TASKS, 200), (THREADS, 3000)]
        ),
        partial(run.one_endpoint, OURS, "batches", "batches@100", 50_000, 16),
        *(
            partial(run.one_endpoint, method, "bare, instant", "bare@0", 8000)
            for method in (OURS, TASKS, THREADS)
        ),
    ],
    "slow-backlogs": [run.slow_backlogs],
    "outages": [
        partial(outages.outage, method, *case)
        for case in [(1000, "hang", 35), (10_000, "hang", 50), (10_000, "refuse", 25)]
        for method in (OURS, THREADS)
    ],
    "recycling": [outages.recycling],
    "calls": [run.calls, run.memory],
    "drain": [
        partial(run.drain, *case) for case in [(OURS, 200_000), (TASKS, 5000), (BATCHES, 20_000)]
    ],
    "live": [
        partial(run.live, *case) for case in [(OURS, 50_000), (TASKS, 5000), (BATCHES, 10_000)]
    ],
    "latency": [run.latency],
    "backlog": [partial(run.drain, OURS, 1_000_000, "large")],
    "apps": [partial(run.many_apps, 10_000, "10k"), partial(run.many_apps, 100_000, "100k")],
}
#: The work whose rate is compared between methods.
RATES = {
    "many": "One event for each of 3,000 apps, at 100 ms",
    "sparse": "The same with instant endpoints",
    "bare": "One endpoint at 100 ms, bare events, `concurrency` 32",
    "batches": "The same in default batches, `concurrency` 16",
    "bare, instant": "One instant endpoint, bare events, `concurrency` 1",
    "drain": "Draining a backlog of ten apps",
    "live": "Live traffic to ten apps",
}
METHODS = (OURS, TASKS, THREADS, BATCHES)
OUTAGES = {"1000 hang": "1,000 hang", "10000 hang": "10,000 hang", "10000 refuse": "10,000 refuse"}
#: A label; a figure, and one to divide it by; a unit.
OTHERS = [
    ("`buffer_event`: time against a bare `RPUSH`", "RPUSH", "buffer_event", "×"),
    ("`buffer_events` of 1,000: rate against single calls", "buffer_events", "buffer_event", "×"),
    ("`buffer_event`, calls a second", "buffer_event", None, ""),
    ("Backlogs of 1,000 apps at 100 ms, events a second", "slow backlogs", None, ""),
    ("p99 latency at 1,000 events/s over 20 apps", "latency", None, " ms"),
    ("Redis memory against the events' JSON", "memory", None, "×"),
    (
        "Cost for each event: backlog of 1,000,000 against 200,000",
        f"drain: {OURS}",
        f"large: {OURS}",
        "×",
    ),
    ("Cost for each event: 100,000 apps against 10,000", "100k: cost", "10k: cost", "×"),
    ("An idle `recover` with 100,000 apps", "100k: recover", None, " ms"),
    ("Longest Redis command, backlog of 1,000,000", "large: longest", None, " ms"),
    ("Longest Redis command, 100,000 apps", "100k: longest", None, " ms"),
    ("Recycling: an ordinary task's longest wait", "recycling beside 0", None, " s"),
    ("The same while ten endpoints hang", "recycling beside 10", None, " s"),
    *(
        (f"The largest worker process while 10,000 hang: {what}", f"10000 hang, {what}", None, "")
        for what in ("MiB", "threads", "files")
    ),
]


def number(value):
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def row(*cells):
    return f"| {' | '.join(cells)} |"


def rate_table(results):
    yield row("Events a second", *(one.capitalize() for one in METHODS))
    yield "|---|---:|---:|---:|---:|"
    for kind, label in RATES.items():
        if ours := results.get(f"{kind}: {OURS}"):
            theirs = (results.get(f"{kind}: {one}") for one in METHODS[1:])
            cells = (f"{number(one)} ({number(ours / one)}×)" if one else "" for one in theirs)
            yield row(label, number(ours), *cells)


def outage_table(results):
    yield "\n" + row("Endpoints", "Longest wait of", OURS.capitalize(), THREADS.capitalize())
    yield "|---|---|---:|---:|"
    for (key, label), (kind, what) in product(
        OUTAGES.items(), [("event", "A healthy app's event"), ("task", "An ordinary task")]
    ):
        pairs = [
            [results.get(f"{key}, {kind}-{phase}: {one}") for phase in ("early", "late")]
            for one in (OURS, THREADS)
        ]
        if pairs[0][0]:
            yield row(label, what, *(", ".join(f"{number(w)} s" for w in pair) for pair in pairs))


def other_table(results):
    yield "\n| Figure | |\n|---|---:|"
    for label, figure, divisor, unit in OTHERS:
        if figure in results and (divisor is None or divisor in results):
            yield row(label, number(results[figure] / results.get(divisor, 1)) + unit)


def main():
    results = {}
    for name in sys.argv[1:] or MEASUREMENTS:
        for measure in MEASUREMENTS[name]:
            results |= measure()
    print(*rate_table(results), *outage_table(results), *other_table(results), sep="\n")


if __name__ == "__main__":
    main()
