"""Logs and Flower show a task's `shadow` in place of its name. Only the name selects it."""

import json
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from celery_webhook_batch.cli.fast_delete import fast_delete
from celery_webhook_batch.fast_delete import control

HINT = "--name proj.mail --shadow 'Welcome mail'"


@pytest.fixture
def run(app, monkeypatch):
    # The command silences this logger for the rest of the process.
    monkeypatch.setattr(control.logger, "disabled", False)
    for shadow in ("Welcome mail", "Invoice mail", None):
        app.send_task("proj.mail", shadow=shadow)
    return lambda *options: CliRunner().invoke(fast_delete, options, obj=SimpleNamespace(app=app))


def shadows_left(app):
    return [task.shadow for task in app.control.find_tasks()]


@pytest.mark.parametrize("options", [[], ["-f"], ["--dry-run"], ["--summary"], ["--move-to", "b"]])
def test_a_shadow_name_removes_nothing_and_gives_a_hint(app, redis, run, options):
    assert HINT in run("--name", "Welcome mail", *options).output
    assert redis.client.llen("celery") == 3


def test_the_hints_options_remove_only_the_tasks_with_that_shadow(app, run):
    result = run("--name", "proj.mail", "--shadow", "Welcome mail", "-f", "--json")
    assert (json.loads(result.output)["removed"], shadows_left(app)) == (1, [None, "Invoice mail"])
    assert run("--name", "proj.mail", "--shadow", "", "-f").exit_code == 2


def test_a_task_that_a_worker_holds_gives_the_hint_too(app, redis, run):
    held = json.loads(redis.client.rpop("celery"))
    tag = held["properties"]["delivery_tag"]
    redis.client.hset("unacked", tag, json.dumps([held, "", "celery"]))
    assert HINT in run("--name", "Welcome mail").output
    assert json.loads(run("--name", "Welcome mail", "--json").output)["shadowed"] == ["proj.mail"]


def test_a_shadow_that_is_another_tasks_name_is_left_and_logged(app, caplog):
    app.send_task("proj.mail", shadow="proj.spam")
    app.send_task("proj.spam", shadow="proj.spam")
    assert (app.control.delete_by_name("proj.spam"), shadows_left(app)) == (1, ["proj.spam"])
    assert "'proj.mail'" in caplog.text
