"""This package beside what users would write instead. Writes a table and a chart to build/bench.

python -m benchmarks.delivery [--runs N] [name ...]
"""

import argparse
import operator
import os
import platform
from collections import defaultdict
from functools import partial
from statistics import median

from harness.processes import ROOT

from . import scenarios as run
from .chart import bar_chart
from .scenarios import BATCHES, OURS, TASKS

MEASUREMENTS = {
    "calls": [run.calls, run.memory],
    "drain": [
        partial(run.drain, *case) for case in [(OURS, 100_000), (TASKS, 5000), (BATCHES, 20_000)]
    ],
    "live": [
        partial(run.live, *case) for case in [(OURS, 50_000), (TASKS, 5000), (BATCHES, 10_000)]
    ],
    "latency": [run.latency],
    "slots": [run.slow_endpoints],
    "sparse": [partial(run.live, method, 6000, 6000, "sparse") for method in (OURS, TASKS)],
    "backlog": [partial(run.drain, OURS, 1_000_000, "large")],
    "apps": [partial(run.many_apps, 10_000, "10k"), partial(run.many_apps, 100_000, "100k")],
}
AT_LEAST, AT_MOST = ("at least", operator.ge), ("at most", operator.le)
#: A label; a figure, and one to divide it by; a unit; a goal.
ROWS = [
    ("`buffer_event`: time against a bare `RPUSH`", "RPUSH", "buffer_event", "×", AT_MOST, 1.5),
    (
        "`buffer_events` of 1,000: rate against single calls",
        "buffer_events",
        "buffer_event",
        "×",
        AT_LEAST,
        10,
    ),
    (f"Draining, against {TASKS}", f"drain: {OURS}", f"drain: {TASKS}", "×", AT_LEAST, 80),
    (f"Draining, against {BATCHES}", f"drain: {OURS}", f"drain: {BATCHES}", "×", AT_LEAST, 30),
    (f"Live, against {TASKS}", f"live: {OURS}", f"live: {TASKS}", "×", AT_LEAST, 5),
    (f"Live, against {BATCHES}", f"live: {OURS}", f"live: {BATCHES}", "×", AT_LEAST, 2.5),
    (f"Sparse, against {TASKS}", f"sparse: {OURS}", f"sparse: {TASKS}", "×", AT_LEAST, 0.6),
    ("p99 latency at 1,000 events/s over 20 apps", "latency", None, " ms", AT_MOST, 300),
    ("Redis memory against the events' JSON", "memory", None, "×", AT_MOST, 1.15),
    ("1,000 apps at 100 ms: share of what 64 threads allow", "slots", None, "", AT_LEAST, 0.8),
    (
        "Cost for each event: backlog of 1,000,000 against 100,000",
        f"drain: {OURS}",
        f"large: {OURS}",
        "×",
        AT_MOST,
        1.2,
    ),
    (
        "Cost for each event: 100,000 apps against 10,000",
        "100k: cost",
        "10k: cost",
        "×",
        AT_MOST,
        1.2,
    ),
    (
        "An idle `recover`: 100,000 apps against 10,000",
        "100k: recover",
        "10k: recover",
        "×",
        AT_MOST,
        1,
    ),
    ("Longest Redis command, backlog of 1,000,000", "large: longest", None, " ms", AT_MOST, 10),
    ("Longest Redis command, 100,000 apps", "100k: longest", None, " ms", AT_MOST, 10),
]
FIGURES = [
    *((f"{name}, events/s", name) for name in ("RPUSH", "buffer_event", "buffer_events")),
    ("Bare keep-alive POST, requests/s", "POST"),
    *(
        (f"{kind.capitalize()}, {method}, events/s", f"{kind}: {method}")
        for kind in ("drain", "live", "sparse")
        for method in (OURS, TASKS, BATCHES)
    ),
    ("The receiver's share of a core while we drain", "drain: receiver"),
    ("The worker's share of a core with 1,000 apps at 100 ms", "slots: cpu"),
    ("An idle `recover` with 100,000 apps, ms", "100k: recover"),
]


def spread(values, unit=""):
    digits = 0 if median(values) >= 100 else 1 if median(values) >= 10 else 2
    middle, least, most = (f"{pick(values):,.{digits}f}" for pick in (median, min, max))
    return f"{middle}{unit} | {least} to {most}"


def tables(results):
    yield "| Work | Median | Range | Goal | |\n|---|---:|---:|---|---|"
    for label, figure, divisor, unit, (word, holds), goal in ROWS:
        if figure in results and (divisor is None or divisor in results):
            values = results[figure]
            if divisor:
                values = list(map(operator.truediv, values, results[divisor]))
            verdict = "met" if holds(median(values), goal) else "**missed**"
            yield f"| {label} | {spread(values, unit)} | {word} {goal} | {verdict} |"
    yield "\n| Figure | Median | Range |\n|---|---:|---:|"
    yield from (f"| {label} | {spread(results[key])} |" for label, key in FIGURES if key in results)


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
    report = "\n".join([*tables(results), f"\n{options.runs} runs on {machine}.\n"])
    folder = ROOT / "build/bench"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.md").write_text(report)
    titles = {
        "drain": "Draining a backlog",
        "live": "Live, from one producer",
        "sparse": "Sparse: one event in each batch",
    }
    panels = {
        title: {
            one: median(results[key])
            for one in (OURS, TASKS, BATCHES)
            if (key := f"{kind}: {one}") in results
        }
        for kind, title in titles.items()
    }
    (folder / "benchmarks.svg").write_text(bar_chart(panels, "events/s"))
    print(f"\n{report}\nThe table and the chart are in {folder}.")


if __name__ == "__main__":
    main()
