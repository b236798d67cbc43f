"""The docs' example of moving from a home-made sender, and formats in the ORM and the admin."""

import json
import sys
from types import SimpleNamespace

from django.db import connection, models
from django.test.utils import isolate_apps
from django.urls import reverse

from celery_webhook_batch.contrib.django import publish
from celery_webhook_batch.contrib.django.models import WebhookEndpoint
from tests.hub.formats_suite import SECRET, use_formats
from tests.hub.support import Project
from tests.support.docs import run_example
from tests.support.formats import is_signed

from .helpers import client_with, deliver, filled_in


def test_a_project_moves_over_and_no_receiver_notices(site, sql, monkeypatch, capsys):
    monkeypatch.setitem(
        sys.modules, "acme_format", SimpleNamespace(**run_example("acme_format.py"), __spec__=None)
    )
    written = run_example("acme_settings.py")
    use_formats(
        Project(site, sql),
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
    for tenant in {hook.account_id for hook in hooks}:
        publish("order.paid", {"order": tenant}, tenant=tenant)
    deliver()
    secrets = {f"/{hook.pk}": hook.secret for hook in hooks}
    assert all(is_signed(request, secrets[request.path]) for request in site.receiver.requests)
    assert sorted(
        (request.path, json.loads(request.body)) for request in site.receiver.requests
    ) == sorted(
        (
            f"/{hook.pk}",
            {"hook": hook.pk, "event": "order.paid", "payload": {"order": hook.account_id}},
        )
        for hook in hooks
        if hook.active
    )


def test_bulk_create_gives_the_default_format(site, sql):
    use_formats(Project(site, sql), default_format="hub")
    WebhookEndpoint.objects.bulk_create([WebhookEndpoint(tenant="t", url=site.receiver.url)])
    assert WebhookEndpoint.objects.get().format_name == "hub"


def test_the_admin_offers_the_new_fields(site, sql, authority):
    use_formats(Project(site, sql))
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


def test_the_model_and_the_admin_batch_cloudevents_only_if_asked():
    fields = {"tenant": "t", "url": "https://a.example/", "format": "cloudevents"}
    staff, page = client_with(), "/admin/webhook_batch/webhookendpoint/"
    WebhookEndpoint.objects.create(**fields)
    WebhookEndpoint.objects.bulk_create([WebhookEndpoint(**fields)])
    form = staff.get(f"{page}add/").context["adminform"].form
    staff.post(f"{page}add/", filled_in(form, **fields))
    changed, edited = (WebhookEndpoint.objects.create(**fields | {"format": None}) for _ in "ab")
    assert changed.envelope is True
    changed.format = "cloudevents"
    changed.save()
    asking = WebhookEndpoint.objects.create(**fields, envelope=True)
    for endpoint, changes in [(edited, {"format": "cloudevents"}), (asking, {"description": "x"})]:
        form = staff.get(f"{page}{endpoint.pk}/change/").context["adminform"].form
        saved = staff.post(f"{page}{endpoint.pk}/change/", filled_in(form, **changes))
        assert saved.status_code == 302
    stored = WebhookEndpoint.objects.order_by("pk").values_list("envelope", flat=True)
    assert list(stored) == [False] * 5 + [True]
