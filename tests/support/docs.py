"""Gets at the examples in the docs. One that a test runs opens with a comment that names it."""

import re

from harness.processes import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def example(name):
    [found] = [block for page in PAGES for block in blocks(page) if block.startswith(f"# {name}")]
    return found


def run_example(name, **names):
    exec(compile(example(name), name, "exec"), names)
    return names
