"""Gets at the examples in the docs. One that a test runs opens with a comment that names it."""

import os
import re
import sys
from pathlib import Path

from harness.processes import QUICK_WORKER, ROOT, celery

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def example(name):
    [found] = [block for page in PAGES for block in blocks(page) if block.startswith(f"# {name}")]
    return found


def example_names():
    return [re.match(r"# ([\w./-]+)", block)[1] for page in PAGES for block in blocks(page)]


def note_as_run(name):
    """`make test` collects these in a file, and ends by checking that no example is missing."""
    if record := os.environ.get("EXAMPLES_RUN"):
        with open(record, "a") as file:
            print(name, file=file)


def run_example(name, **names):
    exec(compile(example(name), name, "exec"), names)
    note_as_run(name)
    return names


def run_readme(site, python):
    for name in ("proj.py", "send.py"):
        (site.folder / name).write_text(example(name))
    receiver = site.receiver
    env = {"REDIS_URL": site.redis.url, "WEBHOOK_URL": receiver.url, "PYTHONPATH": ""}
    env["WEBHOOK_SECRET"] = receiver.secret
    site.process(celery("proj", "worker", *QUICK_WORKER, python=python), env=env)
    site.process([python, "send.py"], env=env)
    assert receiver.wait_for(1) == [{"type": "order.paid", "id": 42}]
    note_as_run("proj.py")
    note_as_run("send.py")


if __name__ == "__main__":
    if missing := set(example_names()) - set(Path(sys.argv[1]).read_text().split()):
        sys.exit(f"No test ran these examples from the docs: {', '.join(sorted(missing))}")
