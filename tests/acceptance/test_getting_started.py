"""The pages for Flask and FastAPI, followed command by command."""

import re
import shlex
import sys
from urllib.request import ProxyHandler, build_opener

import pytest

from harness.processes import QUICK_WORKER, ROOT, free_port, is_listening
from tests.support.docs import blocks, example, note_as_run

#: In place of Django, which is installed here. Celery itself tries `django.utils`.
NO_DJANGO = "raise SystemExit('Django was imported.')"


@pytest.mark.parametrize("framework", ["flask", "fastapi"])
def test_from_a_file_to_a_first_webhook(site, framework):
    def start(line, *more):
        words = shlex.split(line.replace(":9000", f":{listening}"), comments=True)
        command = [sys.executable, *(words[1:] if words[0] == "python" else ["-m", *words]), *more]
        return site.process(
            command, env={"REDIS_URL": site.redis.url, "PYTHONPATH": str(site.folder)}
        )

    name, listening, serving = f"{framework}_app.py", free_port(), free_port()
    (site.folder / name).write_text(example(name))
    (django := site.folder / "django").mkdir()
    for part in ("__init__", "conf", "core", "db", "dispatch"):
        (django / f"{part}.py").write_text(NO_DJANGO * (part != "__init__"))
    [steps] = blocks(ROOT / f"docs/{framework}.md", "sh")
    create, add, listen, work, serve, curl = steps.splitlines()
    start(create).check()
    start(add).check()
    receiver, worker, web = (
        start(listen),
        start(work, "-c", 1, *QUICK_WORKER),
        start(serve, "--port", serving),
    )
    receiver.wait_for_output("Listening")
    web.wait_until(lambda: is_listening(serving))
    build_opener(ProxyHandler({})).open(
        re.sub(r":\d+", f":{serving}", curl.split()[-1]), b""
    ).close()
    receiver.wait_for_output('"data": {"order": 42}')
    assert "1 event, verified" in receiver.output()
    assert not any("Django" in one.output() for one in (worker, web))
    note_as_run(name)
