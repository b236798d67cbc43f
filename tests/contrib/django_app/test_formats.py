"""Stored endpoints in formats of the project's, and the move from a project's own sender."""

import json
import re
import sys
from datetime import timedelta
from types import SimpleNamespace

import pytest
from django.core import mail
from django.core.exceptions import ValidationError
from django.db import connection, models
from django.test.utils import isolate_apps
from django.urls import reverse
from django.utils import timezone

from celery_webhook_batch import Format, WrongState, buffer_event, flush_app, formats, operations
from celery_webhook_batch.contrib.django import TenantWebhooks, history, publish, publish_many
from celery_webhook_batch.contrib.django.models import SentBatch, WebhookEndpoint
from celery_webhook_batch.operations.doctor import diagnose
from harness.processes import wait_until
from tests.support.docs import run_example
from tests.support.formats import HEADER, is_signed

from .helpers import Customer, client_with, deliver, filled_in

SECRET = "my-plain_secret!"


def render(event, endpoint):
    return {"n": event["data"]["n"], "shop": endpoint.metadata.get("shop"), "for": endpoint.tenant}


FORMATS = {
    "acme": Format(render, formats.timestamped_hmac(HEADER), batch=True, label="Acme"),
    "hub": Format(render, formats.body_hmac("X-Hub")),
}


def configure(site, its=FORMATS, **settings):
    site.configure(
        retry_base=0.001, retry_max=0.001, **settings
    ).app().conf.webhook_batch_formats = its
    site.receiver._verify = False


@pytest.fixture
def acme(site, make_endpoint):
    configure(site)
    return make_endpoint(format="Acme ", secret=SECRET, metadata={"shop": "Lantern Works"})


def numbers(site):
    return [one["n"] for request in site.receiver.batches() for one in json.loads(request.body)]


def test_a_project_moves_over_and_no_receiver_notices(site, monkeypatch, capsys):
    monkeypatch.setitem(
        sys.modules, "acme_format", SimpleNamespace(**run_example("acme_format.py"), __spec__=None)
    )
    written = run_example("acme_settings.py")
    configure(
        site,
        written["CELERY_WEBHOOK_BATCH_FORMATS"],
        default_format=written["CELERY_WEBHOOK_BATCH_DEFAULT_FORMAT"],
    )
    with isolate_apps("tests.contrib.django_app"):

        class Hook(models.Model):
            id = models.IntegerField(primary_key=True)
            account_id, active = models.IntegerField(), models.BooleanField()
            url, secret, events = models.TextField(), models.TextField(), models.JSONField()

            class Meta:
                app_label = "django_app"

    with connection.schema_editor() as editor:
        editor.create_model(Hook)
    try:
        hooks = Hook.objects.bulk_create(
            Hook(
                n,
                n if n < 300 else 1000,
                n % 50 != 0,
                f" {site.receiver.url}/{n}",
                f"{SECRET} {n} ",
                ["order.*"],
            )
            for n in range(1, 401)
        )
        Hook(401, 1, True, "http://10.0.0.1/", "x", []).save()
        for _ in range(2):
            run_example("acme_import.py", Hook=Hook)
    finally:
        with connection.schema_editor() as editor:
            editor.delete_model(Hook)
    assert (
        capsys.readouterr().out
        == "Hook 401 was not imported: The URL must be a public address.\n" * 2
    )
    assert WebhookEndpoint.objects.count() == 400
    assert WebhookEndpoint.objects.get(metadata__old_id=7).tenant == "7"
    run_example("test_acme.py")["test_the_request_is_as_before"]()
    for tenant in {one.account_id for one in hooks}:
        publish("order.paid", {"order": tenant}, tenant=tenant)
    deliver()
    secrets = {f"/{one.pk}": one.secret for one in hooks}
    assert all(is_signed(one, secrets[one.path]) for one in site.receiver.requests)
    assert sorted((one.path, json.loads(one.body)) for one in site.receiver.requests) == sorted(
        (
            f"/{one.pk}",
            {"hook": one.pk, "event": "order.paid", "payload": {"order": one.account_id}},
        )
        for one in hooks
        if one.active
    )


def test_rotation_the_history_a_resend_and_a_recovery(site, acme):
    new = acme.rotate_secret()
    publish_many([("a", {"n": 1}), ("a", {"n": 2})], tenant="t")
    deliver()
    [request], batch = site.receiver.requests, SentBatch.objects.get()
    assert json.loads(request.body)[0] == {"n": 1, "shop": "Lantern Works", "for": "t"}
    assert (is_signed(request, SECRET), is_signed(request, new)) == (True, True)
    assert batch.body.encode() == request.body
    assert list(history.search("lantern")) == list(history.search('"n": 2')) == [batch]
    event_id = history.events().first().event_id
    assert "Lantern Works" in Customer().read("event", event_id)
    acme.metadata = {"shop": "Another"}
    acme.save()
    SentBatch.objects.defer("body", "rendered").get().resend()
    deliver()
    [_, again] = site.receiver.requests
    assert (again.webhook_id, again.body, is_signed(again, new)) == (
        batch.webhook_id,
        request.body,
        True,
    )
    acme.recover(timezone.now() - timedelta(days=1), everything=True)
    flush_app(acme.app_id)
    assert (numbers(site), b"Another" in site.receiver.requests[-1].body) == ([1, 2, 1, 2], True)


@pytest.mark.parametrize("is_delivered", [True, False])
def test_an_erasure_reaches_rendered_bodies(site, acme, is_delivered):
    site.receiver.fail(504, times=0 if is_delivered else 1)
    publish_many([("a", {"n": "nika"}), ("a", {"n": "other"})], tenant="t")
    buffer_event(acme.app_id, {"data": {"n": "nika"}})
    flush_app(acme.app_id)
    assert history.erase_text("nika", tenant="t").is_finished
    stored = [site.redis.client.dump(key) for key in site.redis.client.keys("*batch:ep_*")]
    assert not stored
    assert "nika" not in str(list(SentBatch.objects.values()))
    wait_until(lambda: deliver() or "other" in numbers(site))
    assert is_delivered or numbers(site) == ["other"]


def test_text_that_only_the_format_added_is_erased_too(site, acme):
    publish("a", {"n": 1}, tenant="t")
    deliver()
    assert history.erase_text("lantern works", tenant="other").rendered == 0
    erased = history.erase_text("lantern works", tenant="t")
    assert (erased.rendered, erased.events, history.events().count()) == (1, 0, 1)
    assert "lantern" not in str(list(SentBatch.objects.values())).lower()
    with pytest.raises(WrongState):
        SentBatch.objects.get().resend()


@pytest.mark.parametrize("is_dead", [False, True])
def test_text_that_a_format_added_to_a_waiting_body_is_not_sent(site, acme, is_dead):
    site.receiver.fail(503, times=1)
    buffer_event(acme.app_id, {"data": {"n": 1}}) if is_dead else publish("a", {"n": 1}, tenant="t")
    flush_app(acme.app_id)
    if is_dead:
        operations.skip(acme.app_id)
    WebhookEndpoint.objects.update(metadata={})
    assert history.erase_text("lantern works", tenant="t").rendered == 1
    if is_dead:
        operations.replay(acme.app_id)
    wait_until(lambda: deliver() or numbers(site) == [1])
    assert b"Lantern" not in site.receiver.requests[-1].body


def test_a_tenants_erasure_reaches_what_was_rendered_of_its_events_for_all_tenants(
    site, make_endpoint
):
    configure(site)
    make_endpoint("*", format="hub", all_tenants=True, metadata={"shop": "Lantern Works"})
    for tenant in "tu":
        publish("a", {"n": tenant}, tenant=tenant)
    deliver(2)
    assert history.erase_text("lantern works", tenant="t").rendered == 1
    assert ["Lantern" in one.body for one in SentBatch.objects.order_by("pk")] == [False, True]


def test_an_erasure_reaches_a_body_that_is_resent(site, acme):
    publish("a", {"n": 1}, tenant="t")
    deliver()
    [request] = site.receiver.requests
    operations.resend(acme.app_id, request.webhook_id, request.body)
    history.erase(history.events())
    flush_app(acme.app_id)
    assert site.receiver.requests == [request]


def test_events_that_fill_the_window_and_cannot_be_rendered_give_way(site, acme):
    WebhookEndpoint.objects.update(set_aside_after=0)
    publish_many([("a", {"large": "x" * 150_000})] * 4, tenant="t")
    deliver(3)
    assert TenantWebhooks("t").health(acme.app_id)[3:6] == (4, 0, True)
    publish("a", {"n": 1}, tenant="t")
    wait_until(lambda: deliver() or numbers(site) == [1])


def test_an_event_that_cannot_be_rendered_is_not_the_customers_failure(site, acme):
    TenantWebhooks("t", staff=True).update(
        acme.app_id, set_aside_after=0, notify_email="a@b.example"
    )
    mail.outbox.clear()
    publish_many([("a", {"n": 1}), ("a", {}), ("a", {"n": 3})], tenant="t")
    wait_until(lambda: deliver() or numbers(site) == [1, 3])
    health = TenantWebhooks("t").health(acme.app_id)
    assert (health.state, health.set_aside, mail.outbox) == ("healthy", 1, [])
    assert "raised KeyError" in acme.status().render_error
    assert SentBatch.objects.filter(delivered=False).count() == 0
    with pytest.raises(WrongState, match="cannot make that test event\\.$"):
        TenantWebhooks("t").send_test(acme.app_id)
    configure(site, {"acme": Format(lambda *_: {"n": 2}, FORMATS["acme"].sign, batch=True)})
    operations.replay(acme.app_id)
    wait_until(lambda: deliver() or numbers(site) == [1, 3, 2])


def test_a_format_that_is_missing_from_the_settings_loses_nothing(site, acme):
    configure(site, {})
    publish("a", {"n": 1}, tenant="t")
    deliver(2)
    assert "the format 'acme' is not in webhook_batch_formats" in acme.status().last_error
    assert any("'acme' is not configured" in one.message for one in diagnose(site.current, 0))
    acme.refresh_from_db()
    health = TenantWebhooks("t").health(acme.app_id)
    assert (acme.failing_since, health.state, "sender's side" in health.why) == (None, "late", True)
    assert "acme" in Customer().read("edit", acme.app_id)
    acme.rotate_secret()
    configure(site)
    wait_until(lambda: deliver() or numbers(site) == [1])


def test_a_text_secret_must_be_rotated_before_a_standard_signature(site, acme):
    service = TenantWebhooks("t")
    with pytest.raises(ValidationError, match="Rotate the secret first"):
        service.update(acme.app_id, format="standard")
    with pytest.raises(ValidationError, match="needs a shared secret"):
        WebhookEndpoint.objects.create(
            tenant="t", url=acme.url, format="acme", secret="whsk_" + "A" * 43
        )
    service.rotate_secret(acme.app_id)
    service.update(acme.app_id, format="standard")
    assert service.send_test(acme.app_id).delivered
    assert site.receiver.requests[0].headers["webhook-signature"].count("v1,") == 1


def test_each_endpoint_stays_on_its_format(site, make_endpoint):
    old = make_endpoint()
    WebhookEndpoint.objects.update(format=None)  # As an earlier version wrote it.
    configure(site, default_format="hub")
    TenantWebhooks("t").update(old.app_id, description="changed")
    WebhookEndpoint.objects.bulk_create([WebhookEndpoint(tenant="t", url=old.url)])
    TenantWebhooks("t").create(url=old.url)
    assert [one.format_name for one in TenantWebhooks("t").endpoints()] == [
        "standard",
        "hub",
        "hub",
    ]


def test_customers_choose_among_labelled_formats_and_never_meet_metadata(site, acme):
    service, customer = TenantWebhooks("t"), Customer()
    for fields in [{"format": "hub"}, {"metadata": {}}, {"all_tenants": True}, {"secret": "x"}]:
        with pytest.raises(ValidationError):
            service.update(acme.app_id, **fields)
    assert service.endpoint(acme.app_id).metadata is None
    page = customer.read("edit", acme.app_id)
    assert re.findall(r'<option[^>]*value="(\w+)"', page) == [
        *("standard", "acme", "cloudevents", "slack", "discord")
    ]
    assert "Lantern" not in page
    changes = customer.form("edit", acme.app_id, format="slack", filter='{"shop.id": [7, 9]}')
    saved = customer.press("edit", acme.app_id, **changes)
    assert ("Slack" in saved, "Signing secret" in saved) == (True, False)
    acme.refresh_from_db()
    assert (acme.format, acme.filter, acme.metadata) == (
        "slack",
        {"shop.id": [7, 9]},
        {"shop": "Lantern Works"},
    )
    assert "must be a JSON object" in customer.press(
        "edit", acme.app_id, **customer.form("edit", acme.app_id, filter="shop=7")
    )


def test_the_page_on_verifying_is_true_for_the_tenants_formats(site, acme, make_endpoint):
    hub = make_endpoint("u", format="hub", secret=SECRET)
    pages = {tenant: Customer(tenant).read("verifying") for tenant in "tuv"}
    marks = [f"{HEADER}: t=", "X-Hub: sha256=", "standardwebhooks"]
    assert [[mark in page for mark in marks] for page in pages.values()] == [
        [True, False, False],
        [False, True, False],
        [False, False, True],
    ]
    assert "X-Hub-Previous" in Customer("u").read("act", hub.app_id, "rotate")
    assert "public key" not in Customer("u").read("endpoint", hub.app_id)


def test_the_admin_offers_the_new_fields(site, authority):
    configure(site)
    staff, add = client_with(), reverse("admin:webhook_batch_webhookendpoint_add")
    fields = {"format": "hub", "metadata": '{"a": 1}', "filter": '{"b": 2}', "all_tenants": "on"}
    pem = authority.cert_pem.bytes().decode()
    form = staff.get(add).context["adminform"].form
    values = filled_in(form, tenant="*", url="https://a.example/", ca_cert=pem, **fields)
    assert staff.post(add, values).status_code == 302
    change = reverse(
        "admin:webhook_batch_webhookendpoint_change", args=[WebhookEndpoint.objects.get().pk]
    )
    form = staff.get(change).context["adminform"].form
    assert staff.post(change, filled_in(form, description="audit")).status_code == 302
    names = ("format", "metadata", "filter", "all_tenants", "ca_cert", "description")
    assert WebhookEndpoint.objects.values_list(*names).get() == (
        "hub",
        {"a": 1},
        {"b": 2},
        True,
        pem,
        "audit",
    )
