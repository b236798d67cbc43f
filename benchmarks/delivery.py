"""This package beside what users would write instead. Writes a table and a chart to build/bench.

python -m benchmarks.delivery [--runs N] [name ...]
"""

import argparse
import operator
import os
import platform
from collections import defaultdict
from functools import partial
from itertools import product
from statistics import median

from harness.processes import ROOT

from . import outages
from . import scenarios as run
from .chart import bar_chart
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
        for method in (OURS, TASKS, THREADS)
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
            cells = [number(median(ours))]
            for theirs in (results.get(f"{kind}: {one}") for one in METHODS[1:]):
                ratio = theirs and median(map(operator.truediv, ours, theirs))
                cells.append(f"{number(median(theirs))} ({number(ratio)}×)" if theirs else "")
            yield row(label, *cells)


def outage_table(results):
    yield "\n" + row("Endpoints", "Longest wait of", *(one.capitalize() for one in METHODS[:3]))
    yield "|---|---|---:|---:|---:|"
    for (key, label), (kind, what) in product(
        OUTAGES.items(), [("event", "A healthy app's event"), ("task", "An ordinary task")]
    ):
        pairs = [
            [results.get(f"{key}, {kind}-{phase}: {one}") for phase in ("early", "late")]
            for one in METHODS[:3]
        ]
        if pairs[0][0]:
            yield row(
                label, what, *(", ".join(f"{number(median(w))} s" for w in pair) for pair in pairs)
            )


def other_table(results):
    yield "\n| Figure | Median | Range |\n|---|---:|---:|"
    for label, figure, divisor, unit in OTHERS:
        if figure in results and (divisor is None or divisor in results):
            values = results[figure]
            if divisor:
                values = list(map(operator.truediv, values, results[divisor]))
            yield row(
                label,
                number(median(values)) + unit,
                f"{number(min(values))} to {number(max(values))}",
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(MEASUREMENTS)}; by default all")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    results = defaultdict(list)
    for turn in range(1, options.runs + 1):
        for name in options.names or MEASUREMENTS:
            for measure in MEASUREMENTS[name]:
                for key, value in measure().items():
                    results[key].append(value)
                    print(f"run {turn} of {options.runs}: {key} = {value:,.2f}", flush=True)
    machine = f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"
    report = "\n".join(
        [
            *rate_table(results),
            *outage_table(results),
            *other_table(results),
            f"\n{options.runs} runs on {machine}.\n",
        ]
    )
    folder = ROOT / "build/bench"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.md").write_text(report)
    panels = {
        title: {
            one: median(results[key]) for one in METHODS if (key := f"{kind}: {one}") in results
        }
        for kind, title in RATES.items()
        if kind in ("many", "sparse", "drain")
    }
    (folder / "benchmarks.svg").write_text(bar_chart(panels, "events/s"))
    print(f"\n{report}\nThe table and the chart are in {folder}.")


if __name__ == "__main__":
    main()
