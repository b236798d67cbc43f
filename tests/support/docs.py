"""Gets at the examples in the docs. One that a test runs opens with a comment that names it."""

import re

from harness.processes import QUICK_WORKER, ROOT, celery

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def example(name):
    [found] = [block for page in PAGES for block in blocks(page) if block.startswith(f"# {name}")]
    return found


def run_example(name, **names):
    exec(compile(example(name), name, "exec"), names)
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
