"""What workers, operations and commands add to the audit log, and the signals that they send."""

import base64
import threading
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module

import pytest

from celery_webhook_batch import WrongState, buffer_event, flush_app, operations, recover, signals
from celery_webhook_batch.hub.endpoints import url_challenge
from celery_webhook_batch.hub.status import incidents
from celery_webhook_batch.hub.tenants import audit
from harness.processes import wait_until

from .commands_suite import command  # noqa: F401
from .support import deliver

NAMES = ("app_id", "tenant", "action", "actor")


def trail(project, tenant="t"):
    """Return the actor and the action of each of the tenant's entries, oldest first."""
    return [(entry.actor, entry.action) for entry in reversed(project.staff(tenant).audit())]


def newest(project, tenant="t"):
    return project.staff(tenant).audit(1)[0]


@contextmanager
def connected(signal, receiver):
    signal.connect(receiver)
    try:
        yield
    finally:
        signal.disconnect(receiver)


@contextmanager
def listening(signal):
    """Collect the arguments with which the signal is sent."""
    calls = []
    with connected(signal, lambda **arguments: calls.append(arguments)):
        yield calls


@pytest.fixture
def contrib(hub):
    """Return the package for the framework that is being tested."""
    return import_module(type(hub.store.db.connector).__module__.rpartition(".")[0])


class TestAuditOfWorkers:
    def test_a_410_is_the_workers_doing_even_inside_somebodys_call(self, project, contrib):
        app_id = project.add_endpoint()
        project.receiver.fail(410)
        project.publish(1)
        with contrib.acting_as("erika"), listening(contrib.endpoint_changed) as calls:
            flush_app(app_id)
            recover()
        assert trail(project) == [("worker", "gone")]
        assert [[call[name] for name in NAMES] for call in calls] == [
            [app_id, "t", "gone", "worker"]
        ]

    def test_disabling_and_deleting_a_rest_hook(self, project, contrib):
        project.configure(delete_gone_hooks=True)
        hook, silent = project.add_endpoint(is_rest_hook=True), project.add_endpoint("u")
        project.overwrite(hook, gone_at=project.store.now())
        project.overwrite(silent, silent_since=project.days_ago(31))
        with contrib.acting_as("erika"), listening(contrib.endpoint_disabled) as calls:
            incidents.disable_long_failing(project.hub)
            incidents.delete_gone_hooks(project.hub)
        assert trail(project) == [("worker", "delete")]
        assert trail(project, "u") == [("worker", "disable")]
        assert [call["tenant"] for call in calls] == ["u"]

    def test_a_verified_url_and_not_a_failed_challenge(self, project):
        app_id = project.add_endpoint()
        project.overwrite(app_id, challenge_due_at=project.days_ago(1))
        project.receiver.fail()
        project.configure(verify_urls=True)
        assert url_challenge.challenge_now(project.hub, project.endpoint(app_id))
        assert trail(project) == []
        project.configure(verify_urls=False)
        project.overwrite(app_id, challenge_due_at=project.days_ago(1))
        recover()
        assert trail(project) == [("worker", "verify")]

    def test_events_that_are_set_aside_are_counted_once(self, project, monkeypatch):
        project.configure(retry_base=0.001, retry_max=0.001)
        app_id = project.add_endpoint(set_aside_after=0.001, envelope=False)
        project.receiver.respond = lambda request: 422 if b"poison" in request.body else 200
        project.publish("poison", 2, 3)
        reports, update_health = [], project.hub.update_health
        monkeypatch.setattr(
            project.hub, "update_health", lambda own: reports.extend(own) or update_health(own)
        )
        with listening(signals.events_set_aside) as calls:
            wait_until(lambda: deliver() or "set_aside" in project.states())
        update_health(reports)  # A worker does this after its write-back has failed.
        assert trail(project) == [("worker", "set_aside")]
        assert newest(project)[-2:] == (app_id, {"events": (None, 1)})
        assert [call["tenant"] for call in calls] == ["t"]

    def test_deliveries_and_failures_cost_no_statement(self, record_statements, project):
        app_id = project.add_endpoint()
        with (
            record_statements() as statements,
            listening(signals.batch_delivered) as delivered,
            listening(signals.batch_failed) as failed,
        ):
            project.publish(1)
            flush_app(app_id)
            project.receiver.fail()
            project.publish(2)
            flush_app(app_id)
        assert project.endpoint(app_id).failing_since
        assert not [text for text in statements if "auditentry" in text]
        assert [call["tenant"] for call in delivered + failed] == ["t", "t"]

    def test_thousands_of_changes_take_few_statements(self, record_statements, project):
        old = project.endpoint(project.add_endpoint())
        gone = replace(old, gone_at=project.store.now())
        with record_statements() as statements, project.store.atomic():
            audit.record_changes(project.hub, [(old, gone)] * 2000)
        assert project.count("auditentry") == 2000
        assert len(statements) <= 20


class TestAuditOfOperators:
    def test_each_command_names_who_ran_it(self, project, command, monkeypatch):  # noqa: F811
        monkeypatch.setenv("WEBHOOK_BATCH_ACTOR", "erika")
        app_id = command("endpoints", "add", "t", project.receiver.url, "--json")["app_id"]
        command("endpoints", "show", app_id)
        command("endpoints", "show", app_id, "--reveal", "--actor", "max")
        command("--actor", "max", "endpoints", "change", app_id, "--rotate-secret")
        project.receiver.fail()
        project.publish(1)
        flush_app(app_id)
        for name in ("retry", "skip", "replay", "pause"):
            command(name, app_id)
        command("retry", app_id, fails=True)
        command("resume", app_id)
        command("split", app_id, fails=True)
        command("ping", app_id, fails=True)
        command("replay", app_id, "--in-doubt")
        command("purge", app_id, "--in-doubt", "-f")
        command("purge", app_id, "-f")
        command("recover", app_id)
        command("revoke-links", "t")
        command("endpoints", "remove", app_id, "-f")
        actions = "retry skip replay pause resume send_test replay_in_doubt purge_in_doubt purge"
        assert trail(project) == [
            *[("erika", "create"), ("max", "read_secret"), ("max", "rotate_secret")],
            *(("erika", name) for name in f"{actions} recover revoke_links delete".split()),
        ]
        assert {entry.actor for entry in project.customer().audit()} == {"staff"}
        assert audit.current_actor() is audit.APPLICATION

    def test_the_default_actor_is_the_systems_user(self, project, command, monkeypatch):  # noqa: F811
        monkeypatch.delenv("SUDO_USER", raising=False)
        monkeypatch.setenv("LOGNAME", "deploy")
        command("revoke-links", "t")
        monkeypatch.setenv("SUDO_USER", "erika")
        command("revoke-links", "t")
        assert [actor for actor, _ in trail(project)] == ["deploy", "erika"]
        assert "must not be empty" in command("revoke-links", "t", "--actor", " ", fails=True)

    def test_resends_by_the_application(self, project, contrib):
        app_id = project.add_endpoint()
        project.publish(1)
        flush_app(app_id)
        request = project.request()
        project.resend(request)
        flush_app(app_id)
        with contrib.acting_as("erika"), contrib.acting_as(None):
            operations.resend(app_id, request.webhook_id, request.body.encode())
        assert trail(project) == [("application", "resend"), ("erika", "resend")]
        assert newest(project).changes == {"webhook_id": (None, request.webhook_id)}
        project.overwrite(app_id, enabled=False)
        with pytest.raises(WrongState):
            operations.ping(app_id)
        assert len(trail(project)) == 2

    def test_an_endpoint_in_the_settings_has_no_tenant_and_no_entry(self, project):
        endpoint = {"url": project.receiver.url, "secret": project.receiver.secret}
        project.configure(endpoints={"own": endpoint})
        stored = project.add_endpoint()
        with listening(signals.app_paused) as paused, listening(signals.batch_delivered) as sent:
            buffer_event("own", {"n": 1})
            flush_app("own")
            for operation in (operations.ping, operations.pause, operations.purge):
                operation("own")
            assert project.count("auditentry") == 0
            operations.pause(stored)
        assert [call["tenant"] for call in sent + paused] == [None, None, "t"]

    def test_an_erasure_is_counted_for_each_tenant_without_its_text(self, project):
        app_id = project.add_endpoint()
        project.add_endpoint("T")
        project.publish("erika", "erika", "max")
        project.publish("erika", tenant="T")
        buffer_event(app_id, {"name": "erika"})
        project.erase_text("erika", dry_run=True)
        assert project.count("auditentry") == 0
        project.erase_text("erika")
        project.erase(text="max")
        assert [entry[-3:] for entry in reversed(project.customer().audit())] == [
            ("erase", app_id, {"events": (None, 1)}),
            ("erase", None, {"events": (None, 2)}),
            ("erase", None, {"events": (None, 1)}),
        ]
        assert newest(project, "T").changes == {"events": (None, 1)}
        assert "erika" not in project.dump("auditentry")

    def test_no_credential_reaches_the_log(self, project, command):  # noqa: F811
        def credentials(word):
            address = project.receiver.url.replace("//", f"//{word}:{word}@")
            client = f'"token_url": "{address}/{word}", "client_id": "a", "client_secret": "{word}"'
            return (
                f"{address}/{word}?{word}",
                f'headers={{"X-Key": "{word}"}}',
                f"oauth2={{{client}}}",
            )

        url, headers, _ = credentials("hunter2")
        secret = project.receiver.secret
        app_id = command("endpoints", "add", "t", url, headers, f"secret={secret}", "--json")[
            "app_id"
        ]
        project.receiver.fail(410)
        project.publish(1)
        flush_app(app_id)
        command("ping", app_id, fails=True)
        project.overwrite(app_id, failing_since=project.days_ago(31))
        incidents.disable_long_failing(project.hub)
        url, headers, oauth2 = credentials("hunter3")
        command("endpoints", "change", app_id, f"url={url}", headers, "--rotate-secret", "--reveal")
        command("endpoints", "change", app_id, "url=https://b.example/hunter4", oauth2)
        new_secret = project.endpoint(app_id).secret
        project.set_column("webhookendpoint", "url", "hunter5:hunter5@/hunter5")
        command("endpoints", "remove", app_id, "-f")
        assert {"gone", "disable", "read_secret", "delete"} < {name for _, name in trail(project)}
        stored = project.dump("auditentry")
        assert "https://b.example" in stored
        for text in ("hunter", secret[6:], new_secret[6:], base64.b64encode(b"hunter").decode()):
            assert text not in stored


class TestEndpointChangedSignal:
    def test_it_follows_the_commit_and_never_a_rollback(self, project, contrib):
        app_id = project.add_endpoint()
        with listening(contrib.endpoint_changed) as calls, contrib.acting_as("erika"):
            with project.rolled_back():
                project.customer().pause(app_id)
            with project.store.atomic():
                project.customer().disable(app_id)
                with project.rolled_back():
                    project.customer().delete(app_id)
                assert not calls
            project.customer().secret(app_id)
            project.customer().update(app_id, description="")
        assert [[call[name] for name in NAMES] for call in calls] == [
            [app_id, "t", "disable", "erika"]
        ]

    def test_a_receiver_can_fail_and_its_own_changes_are_the_applications(self, project, contrib):
        def receive(app_id, action, **_):
            if action == "pause":
                project.change(app_id, description="Paused")
            raise ZeroDivisionError

        with connected(contrib.endpoint_changed, receive), contrib.acting_as("erika"):
            project.customer().pause(project.add_endpoint())
        assert trail(project) == [("erika", "pause"), ("application", "update")]

    def test_in_a_worker_a_slow_receiver_holds_up_no_delivery(self, project, contrib):
        def receive(**_):
            has_started.set()
            may_end.wait(60)
            has_ended.set()

        has_started, may_end, has_ended = (threading.Event() for _ in range(3))
        gone, working = project.add_endpoint(path="/gone"), project.add_endpoint("u")
        project.receiver.respond = lambda request: 410 if request.path == "/gone" else 200
        assert project.site.runtime.flusher  # This starts a worker's threads.
        with connected(contrib.endpoint_changed, receive):
            try:
                project.publish(1)
                flush_app(gone)
                assert has_started.wait(30)
                project.publish(2, tenant="u")
                flush_app(working)
                wait_until(lambda: "delivered" in project.states())
                assert not has_ended.is_set()
            finally:
                may_end.set()
                project.site.runtime.close()
