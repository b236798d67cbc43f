"""`celery webhooks contract`, in a project with no Redis and no database."""

import os
import subprocess

import pytest

from celery_webhook_batch.config.contract import document
from harness.processes import celery

PROJECT = """
import atexit, sys
from celery import Celery

app = Celery("proj")
app.conf.imports = ["celery_webhook_batch.tasks", "shop_models"]
app.conf.webhook_batch_event_types = {!r}
atexit.register(lambda: "pydantic" in sys.modules and print("Pydantic was imported."))
"""
WATCH = """
from celery_webhook_batch.config import catalogue, watched_types

updated = catalogue.EventType("order.updated", schema={}, changed_fields=("status",))
watched_types.register([updated])
"""
CONTRACT = {"order.paid": {"enum": ["é"]}, "order.sent": None}
TEXT = document.render(document.Contract(CONTRACT, {})) + "\n"


@pytest.fixture
def run(tmp_path):
    (tmp_path / "shop_models.py").write_text("")

    def run(event_types, *arguments):
        (tmp_path / "proj.py").write_text(PROJECT.format(event_types), encoding="utf-8")
        result = subprocess.run(
            celery("proj", "webhooks", "contract", *arguments),
            cwd=tmp_path,
            env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1"},
            capture_output=True,
            text=True,
        )
        return result.returncode, (result.stdout + result.stderr).splitlines()

    return run


def test_the_exit_status_tells_a_breaking_change_from_a_broken_file(run, tmp_path):
    types = {name: {"schema": schema} for name, schema in CONTRACT.items()}
    check = ("--check", "c.json")
    assert run(types) == (0, TEXT.splitlines())
    assert run(types, *check) == (2, ["Error: Cannot read c.json: No such file or directory."])

    (tmp_path / "c.json").write_text(TEXT)
    assert run({**types, "order.lost": ""}, *check) == (
        0,
        [
            "No change since c.json could break a receiver.",
            "These types have no schema, so only their names are checked: "
            "'order.lost', 'order.sent'.",
            "The file is out of date. Write it again, so that additions are protected too.",
        ],
    )
    status, lines = run({"order.paid": {"schema": {"enum": ["é", "b"]}}}, *check)
    assert (status, *lines[:4]) == (
        1,
        'order.paid: data: has the new value "b"',
        "order.sent: the event type was removed or renamed",
        "",
        "2 changes since c.json could break a receiver.",
    )

    (tmp_path / "c.json").write_text(TEXT[:40])
    status, [line] = run(types, *check)
    assert status == 2
    assert line.startswith("Error: c.json is not valid JSON at line 3")


def test_it_sees_a_watch_in_the_apps_imports_and_its_removal(run, tmp_path):
    (tmp_path / "shop_models.py").write_text(WATCH)
    status, lines = run(None)
    assert (status, '        "status"' in lines) == (0, True)
    (tmp_path / "c.json").write_text("\n".join(lines))
    assert run(None, "--check", "c.json") == (0, ["No change since c.json could break a receiver."])

    (tmp_path / "shop_models.py").write_text("")
    status, lines = run(None, "--check", "c.json")
    assert (status, lines[0]) == (1, "order.updated: the event type was removed or renamed")
    assert "A watch counts only if the Celery app imports its module" in lines[2]


@pytest.mark.parametrize(("event_types", "cause"), [(None, "no catalogue"), (5, "must map each")])
def test_unusable_settings_have_the_exit_status_2(run, event_types, cause):
    status, [line] = run(event_types)
    assert status == 2
    assert cause in line


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_from_windows_is_read(encoding):
    assert document.parse(TEXT.replace("\n", "\r\n").encode(encoding)) == (CONTRACT, {})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\r\n", "is empty"),
        (TEXT.encode("utf-16")[:-1], "is not complete text"),
        (b"<<<<<<< HEAD\n" + TEXT.encode(), "is not valid JSON at line 1"),
        (b'{"openapi": "3.1.0"}', "is not a contract file"),
        (b"[]", "is not a contract file"),
        (b'{"webhook_contract": 2}', "has the format 2"),
        (b'{"webhook_contract": 1, "event_types": {}}', "has no event types"),
        (TEXT.replace("sent", "paid").encode(), "has the key 'order.paid' twice"),
        (TEXT.replace("null", "NaN").encode(), "the value NaN"),
    ],
)
def test_a_broken_file_is_refused_with_the_cause(content, cause):
    with pytest.raises(ValueError, match=cause):
        document.parse(content)
