"""Django's admin serves the console, under its own login and permissions."""

import re

import pytest
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import User
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.urls import reverse

from celery_webhook_batch import Staff, flush_app
from celery_webhook_batch.contrib.django import history, publish
from celery_webhook_batch.contrib.django.models import SentBatch, WebhookEvent
from tests.contrib.django_app.helpers import client_with, data, deliver
from tests.web.console_support import link_to
from tests.web.reading import fields_of

ADMIN = "/admin/webhook_batch/"
CONSOLE, ELSEWHERE = f"{ADMIN}console/", "/ops/webhooks/"
ERASE_TEXT = "view_webhookevent delete_webhookevent view_sentbatch delete_sentbatch"


@pytest.fixture
def endpoint(make_endpoint):
    endpoint = make_endpoint(path="/hunter2")
    publish("a", "nika@example.com", tenant="t")
    deliver()
    return endpoint


def submit(client, path, to=None, **fields):
    """Post the form of the page at `path`, to that page or to the path `to`."""
    form = fields_of(client.get(path).content.decode()) | fields
    return client.post(to or path, form, follow=True)


@pytest.mark.parametrize("root", [CONSOLE, ELSEWHERE])
@pytest.mark.parametrize(
    ("permissions", "allowed"),
    [
        ("view_webhookendpoint", "tenant endpoint"),
        ("change_webhookendpoint", "tenant endpoint secret"),
        ("view_webhookendpoint add_webhookendpoint", "tenant endpoint add"),
        ("view_webhookevent", "events"),
        ("view_sentbatch delete_sentbatch delete_webhookevent", "requests"),
        ("view_webhookevent delete_webhookevent", "events erase"),
        (ERASE_TEXT, "events erase requests erase-text"),
        (
            f"{ERASE_TEXT} view_webhookendpoint delete_webhookendpoint",
            "events erase requests erase-text tenant endpoint delete erase-tenant",
        ),
    ],
)
def test_each_permission_opens_just_its_pages(endpoint, root, permissions, allowed):
    paths = {
        "tenant": "tenant/?tenant=t",
        "endpoint": f"endpoints/{endpoint.app_id}/",
        "secret": f"endpoints/{endpoint.app_id}/secret/",
        "delete": f"endpoints/{endpoint.app_id}/delete/",
        "add": "tenant/add-endpoint/?tenant=t",
        "events": "events/",
        "requests": "requests/",
        "erase": f"erase/?event={WebhookEvent.objects.get().event_id}",
        "erase-text": "erase-text/",
        "erase-tenant": "tenant/erase/?tenant=t",
    }
    client = client_with(*permissions.split())
    pages = {name: client.get(root + path) for name, path in paths.items()}
    assert {name: page.status_code for name, page in pages.items()} == {
        name: 200 if name in allowed.split() else 403 for name in paths
    }
    assert client.get(root, follow=True).status_code == 200
    texts = "".join(page.content.decode() for page in pages.values())
    assert ("nika@" in texts) == ("events" in allowed)
    assert (endpoint.secret in texts) == ("hunter2" in texts) == ("secret" in allowed)


def test_nobody_else_gets_in(endpoint):
    customer, idle = client_with(), client_with("no such permission")
    User.objects.filter(username="user0").update(is_staff=False)
    for client in (Client(), customer):
        assert client.get(CONSOLE).url.startswith("/admin/login/")
        assert client.get(ELSEWHERE).status_code == 403
    assert idle.get(CONSOLE).status_code == idle.get(ELSEWHERE).status_code == 403
    assert CONSOLE not in idle.get("/admin/").content.decode()


def test_the_setting_decides_outside_the_admin_only(site, endpoint):
    def console_staff(request):
        return Staff("on call") if "x-staff" in request.headers else None

    site.configure(console_staff=console_staff).app()
    clients = client_with(), Client(headers={"X-Staff": "1"})
    statuses = [client.get(root).status_code for root in (CONSOLE, ELSEWHERE) for client in clients]
    assert statuses == [200, 302, 403, 200]
    assert reverse("webhook_console:overview") == ELSEWHERE


def test_the_admins_entries_and_old_addresses_lead_to_it(endpoint):
    client, event, batch = client_with(), WebhookEvent.objects.get(), SentBatch.objects.get()
    assert link_to(client.get("/admin/").content.decode(), "Console") == CONSOLE
    redirects = {
        "webhookevent/?q=a&tenant=t": "events/?q=a&tenant=t",
        f"webhookevent/{event.pk}/change/": f"events/{event.event_id}/",
        "sentbatch/?app_id=acme": "requests/?app_id=acme",
        f"sentbatch/{batch.pk}/change/": f"requests/{batch.webhook_id}/",
    }
    assert {
        old: client.get(ADMIN + old).url.removeprefix(CONSOLE) for old in redirects
    } == redirects
    outsider = client_with("view_webhookendpoint")
    assert outsider.get(f"{ADMIN}webhookevent/{event.pk}/change/").status_code == 403


def test_the_buttons_of_an_endpoint_for_all_tenants_list_its_events(make_endpoint):
    ours, client = make_endpoint("-", all_tenants=True), client_with()
    event_id = publish("a", 1, tenant="t")
    deliver()
    form = client.get(f"{ADMIN}webhookendpoint/{ours.pk}/change/").content.decode()
    tools = form.partition('class="object-tools"')[2]
    expected = {"Events": event_id, "Open in the console": event_id, "Requests": "1 event for"}
    for label, text in expected.items():
        assert text in client.get(link_to(tools, label)).content.decode()


def test_sending_again_needs_its_own_permission_and_no_other(site, endpoint):
    event = f"{CONSOLE}events/{WebhookEvent.objects.get().event_id}/"
    again = f"{event}send/{endpoint.app_id}/"
    refused = client_with("view_webhookevent", "change_webhookendpoint")
    assert submit(refused, event, again).status_code == 403
    page = submit(client_with("view_webhookevent", "resend_sentbatch"), event, again)
    assert "will be sent again" in page.content.decode()
    deliver()
    assert data(site) == ["nika@example.com"] * 2


def test_an_erasure_is_in_the_admins_log_without_its_text(endpoint):
    client, path = client_with(), f"{CONSOLE}erase-text/"
    preview = submit(client, path, text="nika@example.com").content.decode()
    client.post(path, fields_of(preview) | {"confirm": 1})
    assert (history.events().count(), LogEntry.objects.get().object_repr) == (0, "Erased 1 event.")
    assert "Erased 1 event." in client.get("/admin/").content.decode()


def test_the_query_count_does_not_grow_with_the_rows(site, endpoint, make_endpoint):
    def count():
        with CaptureQueriesContext(connection) as queries:
            for path in ("?state=all", "events/", "requests/", "tenants/", "tenant/?tenant=t"):
                assert client.get(CONSOLE + path).status_code == 200
        return len(queries)

    def add_failing(tenants):
        for tenant in tenants:
            app_id = make_endpoint(tenant).app_id
            publish("a", 1, tenant=tenant)
            flush_app(app_id)

    client = client_with()
    site.receiver.fail()
    add_failing(["t"])
    count()
    before = count()
    add_failing(["t", "t", *map(str, range(20))])
    assert count() == before
    assert len(re.findall("badge failing", client.get(CONSOLE).content.decode())) > 20
