"""Encrypted credentials in the model, in querysets, in dumps and in the admin."""

import pytest
from cryptography.fernet import Fernet
from django.core import checks
from django.core.exceptions import FieldError, ValidationError
from django.core.management import CommandError, call_command
from django.db import connection

from celery_webhook_batch import ConfigurationError
from celery_webhook_batch.contrib.django.models import WebhookEndpoint
from tests.contrib.django_app.helpers import client_with, filled_in
from tests.support.docs import run_example

OLD, NEW = Fernet.generate_key().decode(), Fernet.generate_key()
ENDPOINTS = "/admin/webhook_batch/webhookendpoint/"


def stored():
    with connection.cursor() as cursor:
        cursor.execute("SELECT * FROM webhook_batch_webhookendpoint")
        return repr(cursor.fetchall())


def test_the_orm_and_the_command_encrypt_and_the_admin_still_finds_a_host(site, make_endpoint):
    other = make_endpoint("u", url="https://b.example/hunter2")
    assert "hunter2" in stored()
    for keys in ([OLD], [NEW, OLD], [NEW]):
        site.configure(encryption_keys=keys).app()
        call_command("encrypt_webhook_endpoints")
        make_endpoint("v", "/hunter2")
        WebhookEndpoint.objects.filter(tenant="v").update(headers={"X-Key": "hunter2"})
        assert not any(secret in stored() for secret in ("hunter2", other.secret))
    endpoints = client_with().get(ENDPOINTS, {"q": "b.example"}).context["cl"].result_list
    assert [endpoint.url for endpoint in endpoints] == [other.url]
    with pytest.raises(FieldError, match="encrypted"):
        WebhookEndpoint.objects.filter(url=other.url)


@pytest.mark.parametrize("keys", [None, [NEW]], ids=["missing", "wrong"])
def test_without_the_key_neither_save_nor_the_admin_overwrites_anything(site, make_endpoint, keys):
    site.configure(encryption_keys=OLD).app()
    make_endpoint(headers={"X-Key": "1"})
    site.configure(encryption_keys=keys).app()
    endpoint, before = WebhookEndpoint.objects.get(), stored()
    with pytest.raises(ConfigurationError):
        endpoint.rotate_secret()
    with pytest.raises(CommandError):
        call_command("encrypt_webhook_endpoints")
    endpoint.save(update_fields=["url", "secret", "headers"])
    endpoint.headers = {}
    with pytest.raises(ValidationError):
        endpoint.save()
    staff, page = client_with(), f"{ENDPOINTS}{endpoint.pk}/change/"
    form = filled_in(staff.get(page).context["adminform"].form, url="https://a.example")
    assert "Nothing was changed" in staff.post(page, form).content.decode()
    untouched = filled_in(staff.get(page).context["adminform"].form, action="test")
    assert staff.post(page, untouched).status_code == 302
    assert stored() == before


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
        messages = checks.run_checks(include_deployment_checks=True)
        return "webhook_batch.W003" in [message.id for message in messages]

    assert is_warned()
    monkeypatch.setenv("WEBHOOK_ENCRYPTION_KEYS", OLD)
    keys = run_example("encryption_settings.py")["CELERY_WEBHOOK_BATCH_ENCRYPTION_KEYS"]
    site.configure(encryption_keys=keys).app()
    assert not is_warned()


def test_the_admin_shows_no_credential(make_endpoint, authority):
    pem = authority.issue_cert("a").private_key_and_cert_chain_pem.bytes().decode()
    client = {"token_url": "https://id.example/", "client_id": "a", "client_secret": "hunter2"}
    client["params"] = {"pin": "hunter2"}
    endpoint = make_endpoint(url="https://a.example/", client_cert=pem, oauth2=client)
    private_key = endpoint.rotate_secret(ed25519=True)
    page = client_with().get(f"{ENDPOINTS}{endpoint.pk}/change/").content.decode()
    assert endpoint.app_id in page
    assert not any(secret in page for secret in ("hunter2", "PRIVATE KEY", private_key))
