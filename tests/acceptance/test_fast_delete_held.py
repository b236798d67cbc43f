"""Taking back the tasks that workers hold."""

import datetime
import json
import signal

import pytest
from celery.exceptions import TaskRevokedError

from celery_webhook_batch import Control, FastDeleteError
from celery_webhook_batch.fast_delete import revocation, savefile
from harness.processes import wait_until
from tests.support.variants import first_and_variants

pytestmark = pytest.mark.thorough

NOTE = "project.note"


@pytest.fixture
def app(site):
    site.conf = {"broker_url": site.redis.url, "result_backend": site.redis.url}
    return site.app()


def hold(site, count, countdown=600, **options):
    eta = datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(seconds=countdown)
    for n in range(count):
        site.current.send_task(NOTE, [n], eta=eta, **options)
    wait_until(lambda: site.redis.client.hlen("unacked") == count)
    return eta


@pytest.mark.parametrize("pool", first_and_variants("prefork", "threads", "gevent"))
def test_a_live_worker_drops_them_and_a_restore_brings_them_back(site, app, pool):
    worker, control, path = site.worker("-P", pool), Control(app), site.folder / "saved"
    eta = hold(site, 30, countdown=5, priority=6)
    report = control.delete_tasks(name=NOTE, where=lambda t: t.args[0], revoke=True, save=path)
    assert (report.held, report.revoked, list(report.warnings())) == (29, 29, [])
    app.send_task(NOTE, ["later"], eta=eta + datetime.timedelta(seconds=0.3))
    wait_until(lambda: ["later"] in site.notes())
    worker.stop()
    assert (sorted(site.notes(), key=str), list(control.find_tasks())) == ([["later"], [0]], [])
    assert control.restore_tasks(path).count == site.redis.client.llen("celery\x06\x166") == 29
    assert {task.eta for task in control.find_tasks()} == {eta}
    site.worker()
    wait_until(lambda: len(site.notes()) == 31)


def test_a_killed_workers_tasks_never_come_back_and_it_is_named(site, app):
    worker = site.worker()
    result = (app.signature(NOTE, countdown=600) | app.signature(NOTE)).delay()
    wait_until(lambda: site.redis.client.hlen("unacked"))
    assert "Workers already hold 1 more" in site.command("fast-delete", "--name", NOTE, "-f").stdout
    assert list(Control(app).find_held(NOTE, queue="other")) == []
    worker.kill()
    output = site.command("fast-delete", "--name", NOTE, "--revoke", "-f").stdout
    assert "Also removed 1 task that workers held." in output
    assert "No answer came from worker0@test." in output
    assert site.redis.client.exists("unacked", "unacked_index") == 0
    with pytest.raises(TaskRevokedError):
        result.get(timeout=30)


def test_prefetched_tasks_go_and_a_running_one_is_reported(site, app):
    site.conf["task_acks_late"] = True
    site.worker("-c", 1)
    results = [app.send_task("project.wait") for _ in range(10)]
    wait_until(lambda: site.notes() and site.redis.client.hlen("unacked") == 4)
    output = site.command("fast-delete", "--name", "project.wait", "--revoke", "-f", "--json")
    report = json.loads(output.stdout)
    assert [report[key] for key in ("removed", "held", "revoked", "started")] == [6, 4, 3, 1]
    assert [one.state for one in results] == ["PENDING", *["REVOKED"] * 9]
    site.redis.client.rpush("go", 1)
    app.send_task(NOTE, [1])
    wait_until(lambda: site.notes() == [["waiting"], [1]])


def test_tasks_that_wait_for_a_rate_limit_go(site, app):
    site.conf["task_default_rate_limit"] = "1/h"
    site.worker()
    for n in range(4):
        app.send_task(NOTE, [n])
    wait_until(lambda: site.notes() and site.redis.client.hlen("unacked") == 3)
    report = Control(app).delete_tasks(name=NOTE, revoke=True)
    assert (report.revoked, report.unconfirmed) == (3, 0)


def test_a_worker_that_lacks_the_command_keeps_its_tasks(site, app, monkeypatch):
    monkeypatch.setattr(revocation, "COMMAND", "not_installed")
    site.worker()
    hold(site, 2)
    report = Control(app).delete_tasks(name=NOTE, revoke=True)
    assert (report.held, report.revoked, site.redis.client.hlen("unacked")) == (2, 0, 2)
    assert "Install this package on worker0@test" in next(report.warnings())


def test_a_worker_that_wakes_late_still_drops_them(site, app):
    worker = site.worker()
    hold(site, 2)
    worker.signal(signal.SIGSTOP)
    report = Control(app).delete_tasks(name=NOTE, revoke=True)
    assert (report.unconfirmed, report.silent_workers) == (2, ["worker0@test"])
    worker.signal(signal.SIGCONT)
    wait_until(lambda: app.control.inspect(limit=1).scheduled() == {"worker0@test": []})


def test_what_could_not_be_saved_is_delivered_again(site, app, monkeypatch):
    def fail(*_):
        raise FastDeleteError("The disk is full.")

    site.worker()
    hold(site, 3, countdown=5)
    monkeypatch.setattr(savefile.SaveWriter, "save", fail)
    with pytest.raises(FastDeleteError, match="0 tasks were removed"):
        Control(app).delete_tasks(name=NOTE, revoke=True, save=site.folder / "saved")
    app.send_task(NOTE, [3], countdown=5.3)
    wait_until(lambda: [3] in site.notes() and len(site.notes()) >= 4)
    assert sorted(site.notes()) == [[0], [1], [2], [3]]


@pytest.mark.parametrize("how", ["move", "restore"])
def test_held_tasks_stay_ahead_of_queued_ones_and_in_order(site, app, how):
    site.worker("-c", 1, "--prefetch-multiplier", 8)
    app.send_task("project.wait")
    for n in range(14):
        app.send_task(NOTE, [n])
    wait_until(lambda: site.notes() and site.redis.client.hlen("unacked") == 8)
    control, path = Control(app), site.folder / "saved"
    if how == "move":
        assert control.move_tasks("parked", name=NOTE, revoke=True).revoked == 8
    else:
        control.delete_tasks(name=NOTE, revoke=True, save=path)
        app.control.cancel_consumer("celery", reply=True, limit=1, timeout=20)
        wait_until(lambda: site.redis.client.info()["blocked_clients"] == 1)
        control.restore_tasks(path)
    assert [one.args[0] for one in control.find_tasks()][::-1] == list(range(14))


def test_a_move_leaves_what_a_silent_worker_may_be_running(site, app):
    site.conf["task_acks_late"] = True
    site.worker("-P", "solo")
    app.send_task("project.wait")
    wait_until(site.notes)
    report = Control(app).move_tasks("parked", name="project.wait", revoke=True)
    assert (report.held, report.revoked, site.queued("parked")) == (1, 0, [])
    assert "so that none runs twice" in next(report.warnings())


def test_the_preview_says_what_will_happen(site, app):
    site.worker()
    hold(site, 2)
    app.send_task(NOTE, queue="parked")
    options = ["--name", NOTE, "--revoke", "--move-to", "parked", "--dry-run"]
    assert site.command("fast-delete", *options).stdout.splitlines() == [
        "Matched 0 tasks.",
        "Workers hold 2 more. Any not yet started are taken back.",
    ]
