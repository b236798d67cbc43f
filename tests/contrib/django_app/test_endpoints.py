import datetime
import enum
from contextlib import suppress

import pytest
from django.apps import apps
from django.contrib.auth.models import Group
from django.core import checks
from django.core.exceptions import ValidationError
from django.core.management import call_command
from django.db import ConnectionHandler, connection, transaction
from django.db.models.signals import post_delete, post_save
from django.utils import timezone
from standardwebhooks import Webhook

from celery_webhook_batch import (
    InvalidEvent,
    WrongState,
    buffer_event,
    connect,
    operations,
    recover,
)
from celery_webhook_batch.buffer.actions import act
from celery_webhook_batch.contrib.django import history, publish
from celery_webhook_batch.contrib.django.models import (
    BatchAttempt,
    OutboxEntry,
    PendingSync,
    SentBatch,
    WebhookEndpoint,
)
from harness.processes import wait_until
from tests.contrib.django_app.helpers import data, deliver
from tests.support.docs import run_example


def test_publish_reaches_the_tenants_enabled_matching_endpoints_only(site, make_endpoint):
    site.configure(endpoints=None).app()
    make_endpoint(7, "/all")
    make_endpoint(7, "/exact", event_types=["Order.Paid"])
    make_endpoint(7, "/family", event_types="refund.made, order.*")
    make_endpoint(7, "/near", event_types=["order", "orders.*", "order.paid.late"])
    make_endpoint(7, "/off", enabled=False)
    make_endpoint("7 ", "/other")
    event_id = publish(" order.paid ", {"n": 1}, tenant=7)
    deliver()
    assert sorted(one.path for one in site.receiver.requests) == ["/all", "/exact", "/family"]
    [event] = site.receiver.events("/all")
    assert list(event) == ["id", "type", "timestamp", "data"]
    assert (event["id"], event["type"], event["data"]) == (event_id, "order.paid", {"n": 1})
    assert datetime.datetime.fromisoformat(event["timestamp"]).utcoffset() == datetime.timedelta()


def test_publish_follows_the_transaction(site, make_endpoint):
    make_endpoint()
    with suppress(ZeroDivisionError), transaction.atomic():
        publish("a", "rolled back", tenant="t")
        raise ZeroDivisionError
    with transaction.atomic():
        make_endpoint("new", "/new")
        publish("a", 1, tenant="new")
    deliver()
    assert data(site) == [1]


@pytest.mark.parametrize(
    ("event_type", "value", "tenant"),
    [
        ("a", 1, None),
        ("a", 1, ""),
        ("a", 1, object()),
        ("a.*", 1, "t"),
        ("", 1, "t"),
        ("a", b"", "t"),
    ],
)
def test_publish_refuses_bad_input_even_with_no_endpoint(event_type, value, tenant):
    with pytest.raises(InvalidEvent):
        publish(event_type, value, tenant=tenant)


def test_publish_outside_a_transaction_outlasts_redis_and_keeps_order(site, make_endpoint):
    make_endpoint()
    site.redis.kill()
    publish("a", 1, tenant="t")
    site.redis.start()
    publish("a", 2, tenant="t")
    recover()
    deliver()
    assert data(site) == [1, 2]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *[
            ("url", "acme.example"),
            ("url", ""),
            ("url", "http://10.0.0.1/"),
            ("url", "http://[::1]/"),
        ],
        *[
            ("url", "https://a.example/" + "x" * 3000),
            ("secret", "hunter2hunter"),
            ("headers", {"Host": "x"}),
            ("headers", ["x"]),
        ],
        *[("event_types", ["order paid"]), ("event_types", {"a": 1})],
    ],
)
def test_save_validates(make_endpoint, field, value):
    with pytest.raises(ValidationError) as caught:
        make_endpoint(**{field: value})
    assert list(caught.value.message_dict) == [field]
    assert not WebhookEndpoint.objects.exists()


def test_rotation_signs_with_both_until_the_grace_ends(site, make_endpoint):
    def signatures():
        operations.ping(endpoint.app_id)
        return len(site.receiver.requests[-1].headers["webhook-signature"].split())

    endpoint = make_endpoint()
    secrets = [endpoint.secret, endpoint.rotate_secret(), endpoint.rotate_secret()]
    assert signatures() == 3
    for secret in secrets:
        Webhook(secret).verify(site.receiver.requests[-1].body, site.receiver.requests[-1].headers)
    endpoint.rotate_secret(grace=0.2)
    wait_until(lambda: signatures() == 1)
    assert endpoint.secret not in repr(endpoint)


@pytest.mark.parametrize("status", [410, 500])
@pytest.mark.parametrize("change", ["url", "secret", "description"])
def test_a_new_url_or_secret_resumes_and_retries_at_once(site, make_endpoint, status, change):
    endpoint = make_endpoint()
    site.receiver.fail(status, times=1)
    publish("a", 1, tenant="t")
    deliver()
    if change == "secret":
        endpoint.rotate_secret()
    else:
        setattr(endpoint, change, site.receiver.url + "/new")
        endpoint.save()
    deliver()
    assert data(site) == ([] if change == "description" else [1])


def test_disabling_by_hand_holds_its_events_until_it_is_enabled(site, make_endpoint):
    endpoint = make_endpoint()
    publish("a", 1, tenant="t")
    for enabled, expected in [(False, []), (True, [1])]:
        endpoint.enabled = enabled
        endpoint.save()
        deliver()
        assert data(site) == expected


def in_a_transaction(call):
    with transaction.atomic():
        call()


PATHS = {
    "publish": lambda endpoint: publish("a", 2, tenant="t"),
    "publish in a transaction": lambda endpoint: in_a_transaction(
        lambda: publish("a", 2, tenant="t")
    ),
    "buffer_event": lambda endpoint: buffer_event(endpoint.app_id, 2),
    "the outbox": lambda endpoint: in_a_transaction(lambda: buffer_event(endpoint.app_id, 2)),
    "resend": lambda endpoint: SentBatch.objects.get().resend(),
    "skip and replay": lambda endpoint: [
        act(endpoint.app_id) for act in (operations.skip, operations.replay)
    ],
    "split": lambda endpoint: operations.split(endpoint.app_id),
    "a new secret": lambda endpoint: endpoint.rotate_secret(),
    "recovery": lambda endpoint: recover(),
    "recover": lambda endpoint: endpoint.recover("2020-01-01", everything=True),
    "resume": lambda endpoint: operations.resume(endpoint.app_id),
    "ping": lambda endpoint: operations.ping(endpoint.app_id),
}


@pytest.mark.parametrize("path", PATHS)
def test_a_disabled_endpoint_gets_nothing_by_any_path(site, make_endpoint, path):
    endpoint = make_endpoint()
    site.receiver.fail(times=1)
    publish("a", 1, tenant="t")
    deliver()
    operations.retry(endpoint.app_id)  # Due now, so that only the disabling holds it back.
    endpoint.enabled = False
    endpoint.save()
    with suppress(WrongState):
        PATHS[path](endpoint)
    deliver()
    assert len(site.receiver.requests) == 1


def test_the_tenant_is_fixed_and_may_be_an_enum(site, make_endpoint):
    tenants = enum.Enum("Tenants", {"A": "a"}, type=str)
    endpoint = make_endpoint("a")
    publish("a", 1, tenant=tenants.A)
    assert endpoint.status().events == 1
    endpoint.tenant = "b"
    with pytest.raises(ValidationError, match="cannot change"):
        endpoint.save()


def test_a_stale_instance_does_not_bring_back_a_rotated_secret(make_endpoint):
    stale = [make_endpoint(), WebhookEndpoint.objects.get()]
    secret = WebhookEndpoint.objects.get().rotate_secret(grace=0)
    for endpoint in stale:
        endpoint.save()
        assert WebhookEndpoint.objects.get().as_endpoint().secrets == [secret]
    stale[0].secret = "whsec_AAAA"
    stale[0].save()
    assert WebhookEndpoint.objects.get().secret == "whsec_AAAA"


def test_a_signal_for_every_model_leaves_out_the_apps_working_tables(site):
    subscriptions = [
        connect(signal, lambda sender, **_: ("acme", sender.__name__))
        for signal in (post_save, post_delete)
    ]
    try:
        Group.objects.create().delete()
        deliver()
    finally:
        for subscription in subscriptions:
            subscription.disconnect()
    assert (site.receiver.events(), operations.statuses()) == (["Group", "Group"], [])


@pytest.mark.parametrize("redis_is_up", [True, False])
def test_deleting_an_endpoint_purges_its_data(site, make_endpoint, relay, redis_is_up):
    site.configure(redis_url=relay.url).app()
    endpoint = make_endpoint()
    site.receiver.fail()
    publish("a", 1, tenant="t")
    deliver()
    with suppress(ZeroDivisionError), transaction.atomic():
        WebhookEndpoint.objects.all().delete()
        raise ZeroDivisionError
    assert endpoint.status().events == 1
    relay.fault = lambda chunk: None if redis_is_up else "reset"
    WebhookEndpoint.objects.all().delete()
    relay.fault = lambda chunk: None
    if not redis_is_up:
        recover()
    assert site.redis.client.keys(f"*{endpoint.app_id}") == []
    assert not any(model.objects.exists() for model in (SentBatch, BatchAttempt, OutboxEntry))
    buffer_event(endpoint.app_id, "a straggler")
    PendingSync.objects.update(due_at=timezone.now())
    recover()
    assert (operations.statuses(), PendingSync.objects.count()) == ([], 0)


class TestHistory:
    def test_it_finds_an_event_and_sends_its_batch_again(self, site, make_endpoint):
        endpoint = make_endpoint("shop")
        site.receiver.fail(times=1, body="no\x00")
        event_id = publish("order.paid", {"order": "Nr 42", "text": '],"é\n'}, tenant="shop")
        publish("order.paid", 1e22, tenant="shop")
        deliver()
        operations.retry(endpoint.app_id)
        buffer_event("acme", "another")
        deliver()
        [batch] = history.search(event_id)
        for text in (" nr 42", "shop", batch.webhook_id):
            assert list(history.search(text)) == [batch]
            assert not history.search(text, tenant="another")
        assert (batch.delivered, batch.event_count, SentBatch.objects.count()) == (True, 2, 2)
        assert [(one.status, one.response) for one in batch.attempts.all()] == [
            (500, "no\\x00"),
            (200, ""),
        ]
        batch.resend()
        deliver()
        first, again = site.receiver.requests[0], site.receiver.requests[-1]
        assert (again.body, again.webhook_id, again.verified) == (
            first.body,
            first.webhook_id,
            True,
        )
        assert (batch.attempts.count(), endpoint.status().bytes) == (3, 0)

    def test_a_bare_event_is_sent_again_bare(self, site):
        site.configure(endpoints={"a/b": site.receiver.endpoint(envelope=False)}).app()
        buffer_event("a/b", {"events": [1]})
        deliver()
        SentBatch.objects.get().resend()
        deliver()
        assert [one.body for one in site.receiver.requests] == [b'{"events":[1]}'] * 2

    def test_it_is_pruned_after_30_days(self):
        for days in (31, 29):
            buffer_event("acme", days)
            deliver()
            then = timezone.now() - datetime.timedelta(days=days)
            SentBatch.objects.filter(body__contains=f"[{days}]").update(last_attempt_at=then)
        recover()
        assert ("[29]" in SentBatch.objects.get().body, BatchAttempt.objects.count()) == (True, 1)

    def test_it_can_be_turned_off(self, site):
        site.configure(history="off").app()
        buffer_event("acme", 1)
        deliver()
        assert (site.receiver.events(), SentBatch.objects.count()) == ([1], 0)

    def test_a_database_failure_does_not_stop_delivery(self, site, caplog):
        site.configure(max_events=1).app()
        buffer_event("acme", 1)
        buffer_event("acme", 2)
        table = BatchAttempt._meta.db_table
        connection.cursor().execute(f"ALTER TABLE {table} RENAME TO away")
        try:
            wait_until(lambda: deliver() or site.receiver.events() == [1, 2])
        finally:
            connection.cursor().execute(f"ALTER TABLE away RENAME TO {table}")
        assert caplog.text.count("Attempts wait to be added to the history") == 1
        wait_until(lambda: site.runtime.recording.write() or BatchAttempt.objects.count() == 2)

    def test_an_attempt_in_flight_does_not_bring_back_what_was_purged(self, site):
        site.receiver.respond = lambda _: act(site.runtime.store, "purge", "acme") and None
        buffer_event("acme", 1)
        deliver()
        assert (site.receiver.events(), SentBatch.objects.count()) == ([1], 0)


def test_system_checks_report_bad_settings(site):
    assert checks.run_checks() == []
    site.configure(delay="soon", max_event=1).app()
    assert sorted(one.id for one in checks.run_checks()) == [
        "webhook_batch.E001",
        "webhook_batch.W002",
    ]


def test_the_migrations_match_the_models():
    call_command("makemigrations", "webhook_batch", check=True, dry_run=True, verbosity=0)


def test_the_docs_example(site):
    names = run_example("first_webhook.py", url=site.receiver.url)
    deliver()
    [request] = site.receiver.requests
    [event] = Webhook(names["endpoint"].secret).verify(request.body, request.headers)["events"]
    assert (event["id"], event["data"]) == (names["event_id"], {"order": 42})


def test_the_docs_sqlite_options_work_on_this_django(tmp_path):
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path / "db")}
    run_example("sqlite_settings.py", DATABASES={"default": database})
    other = ConnectionHandler({"default": database})["default"]
    assert other.cursor().execute("PRAGMA busy_timeout").fetchone() == (20_000,)
    other.close()


def test_the_readmes_example(site):
    names = run_example("readme_settings.py", INSTALLED_APPS=[])
    assert apps.is_installed(*names["INSTALLED_APPS"])
    run_example("readme_publish.py", url=site.receiver.url)
    deliver()
    assert site.receiver.requests[0].events[0]["data"] == {"order": 42}
