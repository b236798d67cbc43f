import ssl
from datetime import datetime
from urllib.parse import parse_qs

import pytest
from cryptography.fernet import Fernet
from django.core import checks
from django.core.exceptions import FieldError, ValidationError
from django.core.management import CommandError, call_command
from django.db import connection

from celery_webhook_batch import ConfigurationError, operations
from celery_webhook_batch.contrib.django import TenantWebhooks, publish
from celery_webhook_batch.contrib.django.models import WebhookEndpoint
from celery_webhook_batch.testing import Receiver
from tests.contrib.django_app.helpers import Customer, client_with, data, deliver, filled_in
from tests.support.docs import run_example
from tests.support.token_server import TokenServer

OLD, NEW = Fernet.generate_key().decode(), Fernet.generate_key()
ENDPOINTS = "/admin/webhook_batch/webhookendpoint/"


def stored():
    with connection.cursor() as cursor:
        cursor.execute("SELECT * FROM webhook_batch_webhookendpoint")
        return repr(cursor.fetchall())


def test_rows_are_encrypted_moved_to_a_new_key_and_still_found(site, make_endpoint, authority):
    pem = authority.issue_cert("a").private_key_and_cert_chain_pem.bytes().decode()
    client = {"token_url": "https://id.example/", "client_id": "a", "client_secret": "hunter2"}
    other = make_endpoint("u", url="https://b.example/hunter2", client_cert=pem, oauth2=client)
    endpoint = make_endpoint(path="/hunter2", headers={"X-Key": "hunter2"})
    secrets = ["hunter2", "PRIVATE KEY", endpoint.secret, endpoint.rotate_secret()]
    assert all(secret in stored() for secret in secrets)
    for keys in ([OLD], [NEW, OLD], [NEW]):
        site.configure(encryption_keys=keys).app()
        publish("a", len(data(site)), tenant="t")
        deliver()
        call_command("encrypt_webhook_endpoints")
        make_endpoint("v", "/hunter2")
        WebhookEndpoint.objects.filter(tenant="v").update(headers={"X-Key": "hunter2"})
        assert not any(secret in stored() for secret in secrets)
    assert (data(site), site.receiver.requests[-1].headers["x-key"]) == ([0, 1, 2], "hunter2")
    assert list(client_with().get(ENDPOINTS, {"q": "b.example"}).context["cl"].result_list) == [
        other
    ]
    with pytest.raises(FieldError, match="encrypted"):
        WebhookEndpoint.objects.filter(url=other.url)


@pytest.mark.parametrize("keys", [None, [NEW]], ids=["missing", "wrong"])
def test_without_the_key_events_wait_and_nothing_is_overwritten(site, make_endpoint, keys):
    site.configure(encryption_keys=f" {OLD} ").app()
    app_id = make_endpoint(headers={"X-Key": "1"}).app_id
    site.configure(encryption_keys=keys).app()
    publish("a", 1, tenant="t")
    deliver()
    endpoint, before = WebhookEndpoint.objects.get(), stored()
    assert "encryption_keys" in endpoint.status().last_error
    assert (endpoint.status().attempts, site.receiver.requests) == (0, [])

    with pytest.raises(ConfigurationError):
        endpoint.rotate_secret()
    with pytest.raises(CommandError):
        call_command("encrypt_webhook_endpoints")
    endpoint.save(update_fields=["url", "secret", "headers"])
    endpoint.headers = {}
    with pytest.raises(ValidationError):
        endpoint.save()
    staff, page, customer = client_with(), f"{ENDPOINTS}{endpoint.pk}/change/", Customer()
    form = filled_in(staff.get(page).context["adminform"].form, url="https://a.example")
    assert "Nothing was changed" in staff.post(page, form).content.decode()
    untouched = filled_in(staff.get(page).context["adminform"].form, action="test")
    assert staff.post(page, untouched).status_code == 302
    pages = [customer.read(name, app_id) for name in ("endpoint", "edit")]
    pages += [customer.read("secret", app_id), customer.press("act", app_id, "rotate")]
    assert not any(word in "".join(pages) for word in ("encrypt", "fernet"))
    assert stored() == before

    site.configure(encryption_keys=[OLD]).app()
    operations.retry(app_id)
    deliver()
    assert data(site) == [1]


@pytest.mark.parametrize("kind", ["json", "xml"])
@pytest.mark.parametrize("keys", [[OLD], None], ids=["encrypted", "plain"])
def test_a_dump_is_encrypted_if_the_rows_are_and_loads(site, make_endpoint, tmp_path, kind, keys):
    site.configure(encryption_keys=keys).app()
    endpoint, dump = (
        make_endpoint(path="/hunter2", headers={"X": "hunter2"}),
        tmp_path / f"a.{kind}",
    )
    secrets = ["hunter2", endpoint.secret, endpoint.rotate_secret()]
    call_command("dumpdata", "webhook_batch.WebhookEndpoint", format=kind, output=dump, verbosity=0)
    assert {secret in dump.read_text() for secret in secrets} == {keys is None}
    WebhookEndpoint.objects.all().delete()
    site.configure(encryption_keys=[NEW, OLD]).app()
    call_command("loaddata", dump, verbosity=0)
    assert WebhookEndpoint.objects.get().as_endpoint() == endpoint.as_endpoint()
    assert not any(secret in stored() for secret in secrets)


def test_the_deploy_check_wants_a_key(site, monkeypatch):
    def is_warned():
        found = checks.run_checks(include_deployment_checks=True)
        return "webhook_batch.W003" in [one.id for one in found]

    assert is_warned()
    monkeypatch.setenv("WEBHOOK_ENCRYPTION_KEYS", OLD)
    keys = run_example("encryption_settings.py")["CELERY_WEBHOOK_BATCH_ENCRYPTION_KEYS"]
    site.configure(encryption_keys=keys).app()
    assert not is_warned()


def test_a_customer_sets_up_all_three_and_no_page_shows_them(site, authority, tmp_path):
    context, certificate = authority.context(), authority.issue_cert("acme.example")
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    certificate.private_key_and_cert_chain_pem.write_to_path(path := tmp_path / "ours.pem")
    site.configure(ca_bundle=authority.path).app()
    customer = Customer()
    with TokenServer() as server, Receiver(tls=context, verify=False, respond=server.guard) as api:
        form = customer.form("add", url=api.url, **server.client)
        form |= {"audience": "https://api", "params": "pin=hunter2\nresource=a\nresource=b"}
        assert "must be a PEM" in customer.press("add", **form | {"client_cert": str(path)})
        expired = authority.issue_cert("a", not_after=datetime(2020, 1, 1))
        pem = expired.private_key_and_cert_chain_pem.bytes().decode()
        assert "certificate has expired" in customer.press("add", **form | {"client_cert": pem})
        assert "public address" in customer.press("add", **form | {"token_url": "http://10.0.0.1"})
        customer.press("add", **form | {"client_cert": path.read_text().replace("\n", "\r\n")})
        app_id = WebhookEndpoint.objects.get().app_id
        pages = customer.press("act", app_id, "to-ed25519") + customer.read("edit", app_id)
        form = customer.form("edit", app_id, description="Kept")
        customer.press("edit", app_id, **form)
        form = customer.form("edit", app_id)
        customer.press("edit", app_id, **form | {"params": form["params"] + "\nmore=1"})
        assert "It answered HTTP 200" in customer.press("test", app_id)
    sent = parse_qs(server.requests[0].body.decode())
    assert [sent[name] for name in ("audience", "pin", "resource", "more")] == [
        *(["https://api"], ["hunter2"], ["a", "b"], ["1"])
    ]
    endpoint = WebhookEndpoint.objects.get()
    pages += customer.read("secret", app_id)
    pages += client_with().get(f"{ENDPOINTS}{endpoint.pk}/change/").content.decode()
    assert (endpoint.public_key in pages, endpoint.description) == (True, "Kept")
    assert not any(secret in pages for secret in ("hunter2", "PRIVATE KEY", endpoint.secret))
    assert [one[:3] for one in api.requests[0].headers["webhook-signature"].split()] == [
        "v1a",
        "v2a",
        "v1,",
    ]
    assert TenantWebhooks("t").rotate_secret(app_id).startswith("whsk_")

    WebhookEndpoint.objects.update(client_cert=str(path))
    with pytest.raises(ConfigurationError, match="must be a PEM"):
        WebhookEndpoint.objects.get().as_endpoint()
