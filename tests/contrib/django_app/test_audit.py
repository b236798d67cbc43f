"""What Django's model and the admin add to the audit log."""

import copy
from datetime import timedelta
from types import SimpleNamespace

import pytest
from django.contrib.auth.models import User
from django.db import IntegrityError, connection, models, transaction
from django.db.models.signals import pre_delete
from django.test.utils import isolate_apps
from django.utils import timezone

from celery_webhook_batch import flush_app
from celery_webhook_batch.contrib.django import (
    TenantWebhooks,
    acting_as,
    endpoint_changed,
    portal_link,
    publish,
)
from celery_webhook_batch.contrib.django.models import SentBatch, WebhookEndpoint, WebhookEvent
from celery_webhook_batch.contrib.django.models.endpoint import before_delete
from tests.contrib.django_app.helpers import client_with, filled_in, hidden_fields
from tests.hub.audit_trail_suite import listening
from tests.support.docs import run_example

ADMIN = "/admin/webhook_batch/"
ENDPOINTS = f"{ADMIN}webhookendpoint/"


def entries(staff=True):
    return TenantWebhooks("t", staff=staff).audit()[::-1]


def actions():
    return [entry.action for entry in entries()]


def test_each_change_through_the_model_is_recorded_once(make_endpoint):
    with listening(endpoint_changed) as calls, acting_as("erika", name_for_customers="support"):
        endpoint = make_endpoint(path="/hunter2?hunter2", headers={"X-Key": "hunter2"})
        secrets = [endpoint.secret]
        endpoint.save()
        endpoint.description, endpoint.url = "Shop", "https://hunter2:hunter2@b.example/hunter2"
        endpoint.save(update_fields=["description"])
        endpoint.save()
        secrets.append(endpoint.rotate_secret())
        endpoint.end_old_secrets()
        endpoint.recover(timezone.now() - timedelta(days=1))
        stale = copy.copy(endpoint)
        endpoint.delete()
        stale.delete()
    changes = ["create", "update", "update", "rotate_secret", "end_old_secrets"]
    assert actions() == [*changes, "recover", "delete"]
    assert [call["action"] for call in calls] == [*changes, "delete"]
    assert entries()[1].changes == {"description": ("", "Shop")}
    assert {entry.actor for entry in entries()} == {"erika"}
    assert {entry.actor for entry in entries(staff=False)} == {"support"}
    assert not any(text in repr(entries()) for text in ["hunter2", *secrets])


def test_a_failed_or_rolled_back_save_leaves_no_entry_and_sends_no_signal(make_endpoint):
    endpoint = make_endpoint()
    with listening(endpoint_changed) as calls:
        with pytest.raises(IntegrityError):
            make_endpoint(app_id=endpoint.app_id)
        with transaction.atomic(), transaction.atomic():
            make_endpoint()
            endpoint.delete()
            transaction.set_rollback(True)
    assert [(entry.actor, entry.action) for entry in entries()] == [("application", "create")]
    assert not calls


def test_the_manuals_example(make_endpoint):
    endpoint, request = make_endpoint(), SimpleNamespace(user=User(email="erika@example.com"))
    run_example("name_the_actor.py", endpoint=endpoint, request=request)
    assert (entries()[-1].actor, entries()[-1].action) == ("erika@example.com", "update")


def test_bulk_creation_and_deletion():
    first, second = (WebhookEndpoint(tenant="t", url="https://a.example/hunter2") for _ in "12")
    WebhookEndpoint.objects.bulk_create([first])
    repeated = WebhookEndpoint(tenant="t", url="https://b.example/", app_id=first.app_id)
    WebhookEndpoint.objects.bulk_create([repeated, second], ignore_conflicts=True)
    WebhookEndpoint.objects.all().delete()
    assert sorted((entry.action, entry.app_id) for entry in entries()) == sorted(
        (action, row.app_id) for action in ("create", "delete") for row in (first, second)
    )
    assert "hunter2" not in repr(entries())


@isolate_apps("tests.contrib.django_app")
def test_a_cascade_to_a_subclass_with_its_own_table_is_recorded_once():
    class Shop(models.Model):
        class Meta:
            app_label = "django_app"

    class ShopEndpoint(WebhookEndpoint):
        shop = models.ForeignKey(Shop, models.CASCADE)

        class Meta:
            app_label = "django_app"

    with connection.schema_editor() as editor:
        editor.create_model(Shop)
        editor.create_model(ShopEndpoint)
    pre_delete.connect(before_delete, sender=ShopEndpoint)  # As `ready` does for such a model.
    try:
        ShopEndpoint.objects.create(shop=Shop.objects.create(), tenant="t", url="https://a.example")
        Shop.objects.all().delete()
    finally:
        pre_delete.disconnect(before_delete, sender=ShopEndpoint)
        with connection.schema_editor() as editor:
            editor.delete_model(ShopEndpoint)
            editor.delete_model(Shop)
    assert actions() == ["create", "delete"]


def test_the_admin_names_its_user_to_staff_only(site):
    client = client_with()
    form = client.get(f"{ENDPOINTS}add/").context["adminform"].form
    url = f"{site.receiver.url}/hunter2?hunter2"
    client.post(f"{ENDPOINTS}add/", filled_in(form, tenant="t", url=url, headers="X-Key: hunter2"))
    endpoint = WebhookEndpoint.objects.get()
    page = f"{ENDPOINTS}{endpoint.pk}/"
    form = client.get(f"{page}change/").context["adminform"].form
    client.post(f"{page}change/", filled_in(form, staff_owned="on"))
    assert entries()[-1].changes == {"staff_owned": (False, True)}
    assert '"field-owner">Staff<' in client.get(ENDPOINTS).content.decode()
    for action in ("reveal", "test"):
        client.post(f"{page}act/", {"action": action})
    WebhookEndpoint.objects.update(secret=site.receiver.secret)
    publish("a", "erika", tenant="t")
    flush_app(endpoint.app_id)
    console, event_id = f"{ADMIN}console/", WebhookEvent.objects.get().event_id
    erase = f"{console}erase/?event={event_id}"
    form = hidden_fields(client.get(erase).content.decode())
    client.post(f"{console}resend/", form | {"request": SentBatch.objects.get().webhook_id})
    client.post(f"{console}events/{event_id}/send/{endpoint.app_id}/", form)
    client.post(erase, form)
    publish("a", "erika", tenant="t")
    erase = f"{console}erase-text/"
    preview = client.post(erase, form | {"text": "erika"}).content.decode()
    client.post(erase, hidden_fields(preview) | {"text": "erika", "confirm": "1"})
    client.post(ENDPOINTS, {"action": "pause", "_selected_action": endpoint.pk, "confirmed": "1"})
    client.post(f"{page}delete/", {"post": "yes"})
    assert actions() == [
        *("create", "read_secret", "update", "read_secret", "send_test", "resend", "send_again"),
        *("erase", "erase", "pause", "delete"),
    ]
    assert {entry.actor for entry in entries()} == {User.objects.get().username}
    assert {entry.actor for entry in entries(staff=False)} == {"staff"}
    assert not any(text in repr(entries()) for text in ("hunter2", "erika", endpoint.secret))


def test_opening_a_form_that_shows_no_credential_is_not_recorded(make_endpoint):
    plain, with_token = make_endpoint(path="/hooks"), make_endpoint(path="/?token=1")
    client_with().get(f"{ENDPOINTS}{plain.pk}/change/")
    client_with("view_webhookendpoint").get(f"{ENDPOINTS}{with_token.pk}/change/")
    assert actions() == ["create", "create"]


def test_opening_a_form_that_shows_the_query_of_a_token_url_is_recorded(make_endpoint):
    oauth2 = {"token_url": "https://a.example/?hunter2", "client_id": "a", "client_secret": "b"}
    page = client_with().get(f"{ENDPOINTS}{make_endpoint(oauth2=oauth2).pk}/change/")
    assert "hunter2" in page.content.decode()
    assert (entries()[-1].action, entries()[-1].changes) == (
        "read_secret",
        {"field": (None, "token_url")},
    )


def test_the_portal_names_the_actor_of_a_middleware_and_not_the_users_key(make_endpoint):
    client, secret_page = client_with(), f"/webhooks/endpoints/{make_endpoint().app_id}/secret/"
    client.get(portal_link("t"))
    client.get(secret_page)
    with acting_as("erika", name_for_customers="staff"):
        client.get(secret_page)
    assert [entry.actor for entry in entries()[1:]] == [f"user {User.objects.get().pk}", "erika"]
    assert entries(staff=False)[-1].actor == "staff"
