"""An operator's stories, against a real worker."""

import json
import sys
import threading
import time

import pytest

from celery_webhook_batch import buffer_event, buffer_events, operations
from celery_webhook_batch.operations.doctor import diagnose
from celery_webhook_batch.testing import Reply
from harness.processes import celery, free_port, wait_until
from harness.site import PROJECT, QUICK
from harness.tally import tally


def webhooks(site, *arguments, **options):
    result = site.command("webhooks", *arguments, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def status_is(**expected):
    return wait_until(lambda: expected.items() <= vars(operations.status("acme")).items())


@pytest.mark.parametrize("webhook_settings", [{**QUICK, "retry_for": 0.5}])
def test_a_long_outage_then_a_pause_then_resume_all_in_order(celery_setup, site):
    site.receiver.fail(503, body="down for \x1b[2J[bold]maintenance")
    buffer_events("acme", range(70))
    status_is(paused_reason="exhausted")
    celery_setup.worker.assert_log_exists("retry_for has passed")
    buffer_events("acme", range(70, 130))
    [row] = json.loads(webhooks(site, "status", "--json"))
    assert (row["app_id"], row["state"], row["events"]) == ("acme", "paused", 130)
    assert (row["last_error"], row["next_attempt_at"], row["dead_letters"]) == ("HTTP 503", None, 0)
    assert row["attempts"] == len(site.receiver.requests)
    assert row["oldest_age"] >= 0.5
    assert "down for \\x1b[2J[bold]maintenance" in webhooks(site, "log", "acme")
    site.receiver.succeed()
    site.receiver.fail(times=1)  # retry_for starts again, so this does not pause it.
    operations.resume("acme")
    assert site.receiver.wait_for(130) == list(range(130))
    status_is(state="idle")
    assert "No endpoint has waiting events or trouble." in webhooks(site, "status")


def test_410_pauses_the_app_and_keeps_its_events(celery_setup, site):
    site.receiver.fail(410, times=1)
    buffer_event("acme", 1)
    status_is(paused_reason="gone", events=1)
    assert "paused (gone)" in webhooks(site, "status", "--failing")
    assert len(site.receiver.requests) == 1
    assert webhooks(site, "resume", "acme") == "Resumed 'acme'.\n"
    assert site.receiver.wait_for(1) == [1]


def test_a_receiver_with_a_100_kb_limit_gets_everything_in_order(celery_setup, site):
    site.receiver.respond = lambda one: 413 if len(one.body) > 102_400 else 200
    buffer_events("acme", [[n, "x" * 5000] for n in range(500)])
    site.receiver.wait_for(500)
    result = tally(site.receiver.requests, {0: range(500)}, lambda path, event: (0, event[0]))
    assert result.clean, result
    assert [one.status for one in site.receiver.requests].count(413) == 2


def test_a_poison_event_is_isolated_skipped_and_replayed(celery_setup, site):
    site.receiver.respond = lambda one: 500 if "Poison" in one.events else 200
    buffer_events("acme", [1, 2, "Poison", 3, 4])
    wait_until(lambda: operations.status("acme").attempts)
    assert "is sent again as 5 requests" in webhooks(site, "split", "acme")
    site.receiver.wait_for(2)
    wait_until(lambda: (now := operations.status("acme")).attempts and now.events == 3)
    stuck = site.receiver.requests[-1]
    assert "(1 event) is a dead letter" in webhooks(site, "skip", "acme")
    assert site.receiver.wait_for(4) == [1, 2, 3, 4]
    status_is(state="idle", events=0, dead_letters=1)
    found = webhooks(site, "peek", "acme", "--grep", "poison")
    assert found.split() == ["dead", stuck.webhook_id, '"Poison"']
    site.receiver.respond = None
    assert webhooks(site, "replay", "acme") == "Replaying 1 event.\n"
    site.receiver.wait_for(5)
    assert site.receiver.batches()[-1].body == stuck.body
    status_is(state="idle", bytes=0, dead_letters=0)


@pytest.mark.parametrize("answer", [200, 500])
@pytest.mark.parametrize("webhook_settings", [{"delay": 0, "timeout": 50}])
@pytest.mark.thorough
def test_an_attempt_in_flight_does_not_bring_back_what_was_purged(celery_setup, site, answer):
    release = threading.Event()
    site.receiver.respond = lambda one: release.wait() and answer
    buffer_events("acme", range(60), idempotency_key="k")
    wait_until(lambda: site.receiver.requests)
    assert site.command("webhooks", "purge", "acme", input="n\n").returncode == 1
    status_is(state="sending", events=60)
    assert "Erased 60 events." in webhooks(site, "purge", "acme", input="y\n")
    release.set()
    celery_setup.worker.container.process.stop()
    assert site.redis.client.keys("*acme") + site.redis.client.keys("*:index") == []
    assert len(site.receiver.requests) == 1


@pytest.mark.parametrize(
    ("arguments", "line"),
    [
        (
            ["status", "acne"],
            "App id 'acne' is not in webhook_batch_endpoints. Did you mean 'acme'?",
        ),
        (
            ["purge", "\x1b[2J"],
            "App id '\\x1b[2J' is not in webhook_batch_endpoints. Add it there.",
        ),
        (["skip", "acme"], "Endpoint 'acme' has no stuck batch."),
    ],
)
def test_an_unknown_app_or_a_wrong_state_gets_one_line(site, arguments, line):
    result = site.command("webhooks", *arguments)
    assert (result.returncode, result.stderr) == (1, f"Error: {line}\n")


def test_ping_shows_the_answer(site):
    site.receiver.respond = lambda one: Reply(418, "teapot")
    result = site.command("webhooks", "ping", "acme")
    assert result.returncode == 1
    assert result.stdout.split()[-4::3] == ["418", "teapot"]
    assert site.receiver.requests[0].events == [{"type": "webhook.ping", "test": True}]


def test_secret_and_listen_serve_a_developer(site):
    secret = webhooks(site, "secret").strip()
    url = f"http://127.0.0.1:{free_port()}/in"
    site.configure(endpoints={"acme": {"url": url, "secret": secret}})
    listener = site.process(celery(PROJECT, "webhooks", "listen"))
    listener.wait_for_output("Listening on")
    alone = site.process([sys.executable, "-m", "celery", "webhooks", "listen", "--port", 0])
    alone.wait_for_output("Workers need webhook_batch_allowed_networks")
    site.configure(endpoints=lambda name: {"url": url, "secret": name}).app()
    assert [operations.ping(name).status for name in (secret, "whsec_AAAA")] == [200, 401]
    listener.wait_for_output('1 event, verified\n  {"type": "webhook.ping", "test": true}')
    listener.wait_for_output("NOT VERIFIED")
    assert "allowed_networks" not in listener.output()  # The settings already allow the address.


def test_watch_refreshes(site):
    site.app()
    watcher = site.process(celery(PROJECT, "webhooks", "status", "--watch"))
    watcher.wait_for_output("No endpoint has waiting events")
    buffer_event("acme", 1)
    watcher.wait_for_output("scheduled")


@pytest.mark.thorough
def test_a_forgotten_beat_is_noticed_by_the_worker_and_the_doctor(site):
    def doctor():
        result = site.command("webhooks", "doctor", "--json")
        findings = json.loads(result.stdout)
        assert all(one["fix"] for one in findings if one["level"] != "ok")
        problems = {one["check"] for one in findings if one["level"] == "problem"}
        assert result.returncode == bool(problems)
        return problems

    site.configure(recovery_interval=0.2, queue="hooks").app()
    site.redis.client.execute_command("ACL", "SETUSER", "default", "-config")
    site.worker().wait_for_output("Is `celery beat` running")
    assert doctor() == {"recovery", "workers", "verdict"}
    site.beat()
    site.worker("-Q", "hooks")
    wait_until(lambda: operations.metrics().recovery_age is not None)
    site.configure(recovery_interval=60)
    assert doctor() == set()
    site.redis.kill()
    assert doctor() == {"redis", "workers", "verdict"}


def test_one_worker_stands_in_for_a_forgotten_beat(site):
    site.configure(**{**QUICK, "retry_base": 2, "retry_max": 2}).app()
    site.receiver.fail(times=1)  # Its retry is too far off for a worker to wait for it.
    buffer_event("acme", 1)
    site.redis.client.delete("celery")
    started = time.monotonic()  # The first may stand in while the second is still starting.
    workers = [site.worker(), site.worker()]
    assert site.receiver.wait_for(1) == [1]
    runs = sum(one.output().count("recover[") for one in workers) / 2  # Received, and succeeded.
    assert 0 < runs <= (time.monotonic() - started) / QUICK["recovery_interval"] / 0.9 + 1
    wait_until(  # On a busy machine, a run may be late.
        lambda: any(
            one.level == "warning" and "standing in for beat" in one.message
            for one in diagnose(site.current, 0.01)
        )
    )
