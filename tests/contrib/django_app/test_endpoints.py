"""The model of an endpoint, the system checks, and the docs' first examples."""

import datetime
from concurrent.futures import wait
from contextlib import suppress

import pytest
from django.apps import apps
from django.core import checks
from django.core.exceptions import ValidationError
from django.core.management import call_command
from django.db import ConnectionHandler, transaction
from django.utils import timezone
from standardwebhooks import Webhook

from celery_webhook_batch import (
    WrongState,
    buffer_event,
    flush_app,
    operations,
    recover,
)
from celery_webhook_batch.contrib.django import TenantWebhooks, endpoint_disabled, publish
from celery_webhook_batch.contrib.django.models import (
    BatchAttempt,
    OutboxEntry,
    PendingSync,
    SentBatch,
    WebhookEndpoint,
)
from celery_webhook_batch.hub.endpoints.record import new_app_id
from tests.contrib.django_app.helpers import data, deliver
from tests.hub.endpoints_suite import BAD_VALUES
from tests.hub.support import LONG_AGO
from tests.support.docs import run_example


@pytest.mark.parametrize(
    ("field", "value"), [*BAD_VALUES, ("concurrency", 1000), ("app_id", "wh_123")]
)
def test_save_validates(make_endpoint, field, value):
    with pytest.raises(ValidationError) as caught:
        make_endpoint(**{field: value})
    assert list(caught.value.message_dict) == [field]
    assert not WebhookEndpoint.objects.exists()


@pytest.mark.parametrize(
    ("field", "value"), [("tenant", "b"), ("all_tenants", False), ("app_id", "ep_" + "b" * 32)]
)
def test_save_refuses_to_change_what_is_fixed(site, field, value):
    endpoint = WebhookEndpoint.objects.create(
        url=site.receiver.url, all_tenants=True, app_id=f" EP_{'A' * 32} "
    )
    assert endpoint.app_id == "ep_" + "a" * 32
    setattr(endpoint, field, value)
    with pytest.raises(ValidationError, match="cannot change"):
        endpoint.save()


def test_save_repairs_a_bad_app_id_and_keeps_its_events(site, make_endpoint):
    make_endpoint()
    WebhookEndpoint.objects.update(app_id="wh_123")
    publish("a", 1, tenant="t")
    endpoint = WebhookEndpoint.objects.get()
    endpoint.app_id = new_app_id()
    endpoint.save()
    flush_app(endpoint.app_id)
    assert data(site) == [1]


@pytest.mark.parametrize("status", [410, 500])
@pytest.mark.parametrize("field", ["url", "description"])
def test_saving_a_new_url_resumes_and_retries_at_once(site, make_endpoint, status, field):
    endpoint = make_endpoint()
    site.receiver.fail(status, times=1)
    publish("a", 1, tenant="t")
    deliver()
    setattr(endpoint, field, site.receiver.url + "/new")
    endpoint.save()
    deliver()
    assert data(site) == ([1] if field == "url" else [])


def test_saving_enabled_holds_or_releases_its_events(site, make_endpoint):
    endpoint = make_endpoint()
    publish("a", 1, tenant="t")
    for enabled, expected in [(False, []), (True, [1])]:
        endpoint.enabled = enabled
        endpoint.save()
        deliver()
        assert data(site) == expected


def test_a_stale_instance_ends_neither_a_pause_nor_a_failure(site, make_endpoint):
    stale = make_endpoint()
    site.receiver.fail(503)
    publish("a", 1, tenant="t")
    deliver()
    operations.pause(stale.app_id)
    for field, value in [("url", stale.url + "new"), ("enabled", False), ("enabled", True)]:
        setattr(stale, field, value)
        stale.save()
    deliver()
    assert (len(site.receiver.requests), stale.status().state) == (1, "paused")
    assert WebhookEndpoint.objects.get().failing_since


def test_a_stale_instance_does_not_bring_back_a_rotated_secret(make_endpoint):
    stale = [make_endpoint(), WebhookEndpoint.objects.get()]
    secret = WebhookEndpoint.objects.get().rotate_secret(grace=0)
    for endpoint in stale:
        endpoint.save()
        assert WebhookEndpoint.objects.get().as_endpoint().secrets == [secret]
    stale[0].secret = "whsec_AAAA"
    stale[0].save()
    assert WebhookEndpoint.objects.get().secret == "whsec_AAAA"


def test_saves_beside_rotations_undo_none(make_endpoint, beside):
    endpoint = make_endpoint()
    first = endpoint.secret
    rotations = beside(lambda: [WebhookEndpoint.objects.get().rotate_secret() for _ in range(10)])
    while not rotations.done():
        endpoint.description = str(timezone.now())
        endpoint.save()
    newest_first = [*reversed(rotations.result()), first]
    assert WebhookEndpoint.objects.get().as_endpoint().secrets == newest_first


def test_an_instance_has_its_new_secret_and_does_not_show_it(make_endpoint):
    endpoint = make_endpoint()
    old, new = endpoint.secret, endpoint.rotate_secret()
    assert endpoint.as_endpoint().secrets == [new, old]
    assert new not in repr(endpoint)


def test_an_instance_recovers_a_period_once_and_only_while_enabled(site, make_endpoint):
    endpoint = make_endpoint(enabled=False)
    publish("a", 0, tenant="t")
    since = timezone.now()
    publish("a", 1, tenant="t")
    until = timezone.now()
    publish("a", 2, tenant="t")
    with pytest.raises(WrongState, match="disabled"):
        endpoint.recover(LONG_AGO)
    endpoint.enabled = True
    endpoint.save()
    recovery = endpoint.recover(LONG_AGO)
    assert (endpoint.recover(LONG_AGO).total, recovery.remaining()) == (0, 3)
    assert (endpoint.recoveries.get(), recovery.is_exact) == (recovery, True)
    flush_app(endpoint.app_id)
    assert (recovery.remaining(), endpoint.recover(LONG_AGO).total) == (0, 0)
    # Otherwise the next call counts as a double click, and sends nothing.
    WebhookEndpoint.objects.get().deliveries.update(resent_at=None)
    endpoint.recover(since, until, everything=True)
    flush_app(endpoint.app_id)
    assert data(site) == [0, 1, 2, 1]


def test_the_signal_of_a_disabling_has_the_model(site, make_endpoint, listen):
    endpoint, heard = make_endpoint(), listen(endpoint_disabled)
    site.receiver.fail(410)
    publish("a", 1, tenant="t")
    deliver()
    WebhookEndpoint.objects.update(failing_since=timezone.now() - datetime.timedelta(days=31))
    recover()
    assert [signal["endpoint"] for signal in heard] == [endpoint]


@pytest.mark.parametrize("redis_is_up", [True, False])
def test_deleting_through_the_orm_purges_the_endpoints_data(
    site, make_endpoint, relay, redis_is_up
):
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
    buffer_event(endpoint.app_id, "a late event")
    PendingSync.objects.update(due_at=timezone.now())
    recover()
    assert (operations.statuses(), PendingSync.objects.count()) == ([], 0)


def test_system_checks_report_bad_settings(site):
    assert checks.run_checks() == []
    site.configure(delay="soon", max_event=1).app()
    assert sorted(message.id for message in checks.run_checks()) == [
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


def test_deleting_through_the_orm_waits_for_a_call_that_removes_a_job(make_endpoint, beside):
    app_id, staff = make_endpoint().app_id, TenantWebhooks("t", staff=True)
    publish("a", 1, tenant="t")
    staff.dismiss_all(app_id, waiting=True)
    publish("a", 2, tenant="t")
    with transaction.atomic():
        staff.update(app_id, description="locked")
        deletion = beside(WebhookEndpoint.objects.all().delete)
        assert not wait([deletion], timeout=0.3).done
        assert staff.dismiss_all(app_id, waiting=True).total == 1
    assert (deletion.exception(20), staff.endpoints()) == (None, [])
