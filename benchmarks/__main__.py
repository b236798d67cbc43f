"""Runs benchmarks, and prints their figures. With several runs, it prints each figure's median.

python -m benchmarks [--runs N] [name ...]

Each module also runs once by itself. Every run's output, and the chart, go to build/bench.
"""

import argparse
import subprocess
import sys
import time

from harness.processes import ROOT

from .chart import chart_of
from .medians import medians_of

NAMES = [
    *["live", "tenants", "event_log", "sizing", "stores", "formats", "neighbours", "typed_events"],
    *["connections", "growth", "jobs", "migrating", "watching", "stale_events", "pruning"],
    "soak",
    *(f"searching {database}" for database in ("postgres", "mariadb", "sqlite")),
    *(f"on_call {database}" for database in ("postgres", "sqlite")),
    *["destinations", "delivery", "transactions", "pressure", "fast_delete", "fast_delete_jobs"],
    *["fast_delete 1m-one 1m-1%", "fast_delete --alone 1m-half 1m-all", "fast_delete_depth"],
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(NAMES)}; by default all")
    parser.add_argument("--runs", type=int, default=1)
    options, folder, reports = parser.parse_args(), ROOT / "build/bench", []
    folder.mkdir(parents=True, exist_ok=True)
    for name in options.names or NAMES:
        command, start = [sys.executable, "-m", *f"benchmarks.{name}".split()], time.monotonic()
        runs = [subprocess.check_output(command, cwd=ROOT, text=True) for _ in range(options.runs)]
        (folder / f"{name}.txt").write_text("\n".join(runs))
        reports.append(f"## {name}, {time.monotonic() - start:.0f} s\n\n{medians_of(runs)}\n")
        print(reports[-1], flush=True)
        (folder / "results.md").write_text("\n".join(reports))
        (folder / "benchmarks.svg").write_text(chart_of("\n".join(reports)))


if __name__ == "__main__":
    main()
