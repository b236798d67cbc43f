"""Fast delete beside real workers, and from the command line."""

import json
import os
import pty
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from celery import chord
from celery.exceptions import ChordError
from kombu import Queue

from celery_webhook_batch import Control
from harness.processes import celery, wait_until
from harness.site import PROJECT
from tests.support.docs import run_example

NOTE = "project.note"


@pytest.fixture
def site(site):
    site.conf = {"broker_url": site.redis.url}  # Fast delete needs no webhook setting.
    return site


def test_each_task_is_run_or_removed_never_both_or_neither(site, monkeypatch):
    monkeypatch.setattr("celery_webhook_batch.fast_delete.walk.MAX_SCAN_ENTRIES", 40)
    app, stop, sent = site.app(), threading.Event(), []

    def publish(n):
        app.send_task(NOTE, [n])
        sent.append(n)

    def produce():
        for n in range(3000, 4000):
            if not stop.is_set():
                publish(n)

    def restore():
        with app.connection_for_write() as connection:
            queue = Queue("celery")(connection.default_channel)
            while not stop.is_set():
                for message in filter(None, [queue.get() for _ in range(3)]):
                    message.requeue()

    def delete(divisor):
        path = site.folder / f"{divisor}.jsonl"
        count = Control(app).delete_by_name(
            NOTE, where=lambda task: task.args[0] % divisor == 0, save=path
        )
        return count, path

    for n in range(3000):
        publish(n)
    worker = site.worker("-l", "info")
    wait_until(site.notes)
    with ThreadPoolExecutor(4) as pool:
        others = [pool.submit(produce), pool.submit(restore)]
        try:
            deletes = list(pool.map(delete, [2, 3]))
        finally:
            stop.set()
        for future in others:
            future.result()
    removed = sum(count for count, _ in deletes)
    assert removed > 500
    client = site.redis.client
    wait_until(lambda: not client.exists("celery", "unacked"), 90)
    wait_until(lambda: client.llen("notes") >= len(sent) - removed)
    assert client.llen("notes") == len(sent) - removed
    assert {n for [n] in site.notes()} >= {n for n in sent if n % 2 and n % 3}

    # What was reported as removed is exactly what did not run.
    assert sum(Control(app).restore_tasks(path).count for _, path in deletes) == removed
    wait_until(lambda: client.llen("notes") >= len(sent), 90)
    assert Counter(n for [n] in site.notes()) == Counter(sent)
    assert not any(word in worker.output() for word in ("ERROR", "CRITICAL", "unknown message"))


def test_a_chord_fails_when_its_other_parts_have_run(site):
    site.conf["result_backend"] = site.redis.url
    app = site.app()
    parts = [app.signature(NOTE, [n]) for n in range(3)]
    result = chord(parts, app.signature(NOTE), app=app).delay()
    assert Control(app).delete_by_name(NOTE, where=lambda task: task.args == (1,)) == 1
    site.worker()
    with pytest.raises(ChordError):
        app.AsyncResult(result.id).get(timeout=30)
    assert sorted(site.notes()) == [[0], [2]]


def test_the_command_from_dry_run_to_restore(site):
    app = site.app()
    ids = [app.send_task(NOTE, [n], queue="celery" if n else "b\x1b[2J").id for n in range(4)]

    def run(*arguments, **options):
        return site.command("fast-delete", *arguments, **options)

    dry = run("--name", NOTE, "--dry-run").stdout
    assert "Matched 4 tasks.\n  b\\x1b[2J: 1\n  celery: 3\nFor example:" in dry
    assert f"{NOTE}[{ids[3]}] [3] {{}}" in dry
    assert "No queue named 'celry'" in run("--name", NOTE, "-Q", "celry", "-f").stderr
    assert run("--name", NOTE, input="n\n").returncode == 1
    assert site.redis.client.llen("celery") == 3
    report = json.loads(run("--id", f"{ids[1]}, {ids[0]}", "--json", "-Q", "celery", "-f").stdout)
    assert (report["removed"], report["queues"], report["held"]) == (1, {"celery": 1}, 0)
    assert "Removed 3 tasks." in run("--name", NOTE, "--save", "saved", input="y\n").stdout
    assert "Restored 3 tasks." in run("--restore", "saved").stdout
    site.worker("-c", 1)
    wait_until(lambda: site.notes() == [[2], [3]])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Give one of"),
        (["--name", "", "-f"], "non-empty"),
        (["--restore", "missing"], "Cannot read 'missing'"),
    ],
)
def test_the_command_explains_bad_input(site, arguments, message):
    result = site.command("fast-delete", *arguments)
    assert result.returncode != 0
    assert message in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.thorough
def test_look_filter_and_move_from_the_command_line(site):
    def run(*arguments):
        return json.loads(site.command("fast-delete", *arguments, "--json", "-f").stdout)

    app = site.app()
    for n, kwargs in enumerate([{"c": 7}, {"c": "7"}, {"c": 70}, {}, {"c": True}, {"c": 7}]):
        app.send_task("mail", ["a", n], kwargs)
    app.send_task(NOTE, queue="other")
    assert run("--summary") == [
        {"queue": "celery", "name": "mail", "queued": 6, "held": 0},
        {"queue": "other", "name": NOTE, "queued": 1, "held": 0},
    ]
    assert "6        0  celery  mail" in site.command("fast-delete", "--summary").stdout
    assert run("--name", "mail", "--kwarg", "c=1", "--dry-run")["matched"] == 0
    assert run("--name", "mail", "--kwarg", "c=7", "--arg", "*", "--arg", "5")["removed"] == 1
    assert run("--name", "mail", "--kwarg", "c = 7", "--move-to", "parked")["moved"] == 2
    assert [one["argsrepr"] for one in site.queued("parked")] == ["['a', 0]", "['a', 1]"]
    assert len(site.queued()) == 3


def test_a_terminal_gets_a_progress_bar(site):
    site.app().send_task(NOTE)
    ours, theirs = pty.openpty()
    command = celery(PROJECT, "fast-delete", "--name", NOTE, "-f")
    env = {**os.environ, **site.env, "TERM": "xterm"}
    with subprocess.Popen(command, env=env, stdout=theirs, stderr=theirs):
        os.close(theirs)
        screen = b""
        with suppress(OSError), open(ours, "rb", 0) as terminal:
            while chunk := terminal.read(4096):
                screen += chunk
    assert b"100%" in screen
    assert b"Removed 1 task." in screen


def test_beat_gets_no_entry_in_a_project_that_sends_no_webhooks(site):
    site.conf["beat_schedule"] = {"tick": {"task": NOTE, "schedule": 0.05}}
    beat = site.beat()
    wait_until(lambda: len(site.queued()) > 3)
    beat.stop()
    assert b"celery_webhook_batch" not in b"".join(
        path.read_bytes() for path in site.folder.glob("celerybeat-schedule*")
    )


def test_the_docs_examples(site, monkeypatch):
    monkeypatch.setenv("REDIS_URL", site.redis.url)
    app = site.app()
    task_id = app.send_task("proj.send_email").id
    for campaign in (7, 7, 8):
        app.send_task("proj.send_email", kwargs={"campaign": campaign})
    app.send_task("proj.send_email")
    names = run_example("cleanup.py", task_id=task_id)
    assert (names["task"].id, names["count"]) == (task_id, 2)
    assert (len(site.queued()), len(site.queued("parked"))) == (1, 1)
