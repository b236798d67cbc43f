"""The page for each framework, followed command by command."""

import re
import shlex
import subprocess
import sys
from urllib.request import ProxyHandler, build_opener

import pytest

from harness.processes import QUICK_WORKER, ROOT, free_port, is_listening
from tests.support.docs import blocks, example, note_as_run

#: In place of Django, which is installed here. Celery itself tries `django.utils`.
NO_DJANGO = "raise SystemExit('Django was imported.')"
FRAMEWORKS = ["django", "flask", "fastapi"]


def write_the_project(folder, framework, python):
    if framework != "django":
        (folder / (name := f"{framework}_app.py")).write_text(example(name))
        (django := folder / "django").mkdir()
        for part in ("__init__", "conf", "core", "db", "dispatch"):
            (django / f"{part}.py").write_text(NO_DJANGO * (part != "__init__"))
        return note_as_run(name)
    subprocess.run([python, "-m", "django", "startproject", "proj", "."], cwd=folder, check=True)
    for name in ("proj/celery.py", "proj/settings.py"):
        with (folder / name).open("a") as file:
            file.write(example(name))
        note_as_run(name)
    (folder / "proj/__init__.py").write_text(
        re.search("Add the line `(.*)` to", (ROOT / "docs/django.md").read_text())[1]
    )


def commands_on_the_page(framework):
    return "".join(blocks(ROOT / f"docs/{framework}.md", "sh")).splitlines()


def follow(site, framework, python):
    def start(line, *more):
        words = shlex.split(line.replace(":9000", f":{listening}"), comments=True)
        command = [python, *(words[1:] if words[0] == "python" else ["-m", *words]), *more]
        return site.process(command, env={"REDIS_URL": site.redis.url, "PYTHONPATH": ""})

    listening, serving = free_port(), free_port()
    write_the_project(site.folder, framework, python)
    _install, create, add, listen, work, *serve, send = commands_on_the_page(framework)
    start(create).check()
    start(add).check()
    receiver, worker = start(listen), start(work, "-c", 1, *QUICK_WORKER)
    receiver.wait_for_output("Listening")
    web = start(*serve, "--port", serving) if serve else start(send)
    if serve:
        web.wait_until(lambda: is_listening(serving))
        url = re.sub(r":\d+", f":{serving}", send.split()[-1])
        build_opener(ProxyHandler({})).open(url, b"").close()
    receiver.wait_for_output('"data": {"order": 42}')
    assert "1 event, verified" in receiver.output()
    assert not any("Django was" in one.output() for one in (worker, web))


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_from_a_file_to_a_first_webhook(site, framework):
    follow(site, framework, sys.executable)


def test_the_example_test_for_sqlalchemy_passes_without_using_redis(site):
    test_file = "test_publish_with_sqlalchemy.py"
    for name in ("fastapi_app.py", test_file):
        (site.folder / name).write_text(example(name))
    env = {"REDIS_URL": site.redis.url, "PYTHONPATH": ""}
    run = site.process([sys.executable, "-m", "pytest", test_file], env=env)
    run.check()
    assert "1 passed" in run.output()
    assert site.redis.client.keys() == []
    assert not (site.folder / "shop.db").exists()
    note_as_run(test_file)


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_with_a_wheel_and_only_what_the_page_installs(site, framework, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    subprocess.run([sys.executable, "-m", "build", "--wheel", "-o", folder, ROOT], check=True)
    subprocess.run([sys.executable, "-m", "venv", folder / "env"], check=True)
    [wheel], python = folder.glob("*.whl"), folder / "env/bin/python"
    line = commands_on_the_page(framework)[0].replace("'.[", f"'{wheel}[")
    subprocess.run([python, "-m", *shlex.split(line), "--quiet"], check=True)
    follow(site, framework, python)
