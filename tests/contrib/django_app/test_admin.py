import pytest
from django.contrib.auth.models import Permission, User
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from celery_webhook_batch import flush_app
from celery_webhook_batch.contrib.django import publish
from celery_webhook_batch.contrib.django.models import SentBatch, WebhookEndpoint

ENDPOINTS, HISTORY = "/admin/webhook_batch/webhookendpoint/", "/admin/webhook_batch/sentbatch/"
SCRIPT = "<script>alert(1)</script>"


def client_with(*codenames):
    user = User.objects.create(username=f"user{User.objects.count()}", is_staff=True)
    permissions = Permission.objects.filter(content_type__app_label="webhook_batch")
    user.user_permissions.set(
        permissions.filter(codename__in=codenames) if codenames else permissions
    )
    client = Client()
    client.force_login(user)
    return client


@pytest.fixture
def stuck(site, make_endpoint):
    url = site.receiver.url.replace("//", "//bob:hunter2@")
    endpoint = make_endpoint(url=url, headers={"X-Key": "hunter2"}, description=SCRIPT)
    site.receiver.fail(body=SCRIPT)
    publish("a", SCRIPT, tenant="t")
    flush_app(endpoint.app_id)
    return endpoint


def pages(endpoint):
    batch = SentBatch.objects.first()
    return [ENDPOINTS, f"{ENDPOINTS}{endpoint.pk}/change/", HISTORY, f"{HISTORY}{batch.pk}/change/"]


@pytest.mark.parametrize("permissions", [(), ("view_webhookendpoint", "view_sentbatch")])
def test_pages_show_live_state_but_no_secret_and_no_markup(stuck, permissions):
    client = client_with(*permissions)
    texts = [client.get(page).content.decode() for page in pages(stuck)]
    for text in texts[:2]:
        assert all(part in text for part in ("waiting", "1 events", "HTTP 500", "1 failed"))
    assert "&lt;script&gt;" in texts[3]
    assert not any(bad in "".join(texts) for bad in (SCRIPT, "hunter2", stuck.secret))


def test_each_action(stuck, site):
    def act(name):
        page = client.post(f"{ENDPOINTS}{stuck.pk}/act/", {"action": name}, follow=True)
        assert SCRIPT not in page.content.decode()
        return page.content.decode()

    client = client_with()
    assert "HTTP 500 in" in act("ping")
    assert "is not paused" in act("resume")
    assert "paused (operator)" in act("pause")
    assert "Resumed" in act("resume")
    assert "Retrying" in act("retry")
    assert "1 set aside" in act("skip")
    assert "Replaying 1" in act("replay")
    assert stuck.secret in act("reveal")
    client.post(ENDPOINTS, {"action": "rotate", "_selected_action": [stuck.pk]})
    assert stuck.secret not in act("reveal")
    site.receiver.succeed()
    flush_app(stuck.app_id)
    client.post(HISTORY, {"action": "resend", "_selected_action": [SentBatch.objects.last().pk]})
    assert (len(site.receiver.events()), stuck.status().events) == (1, 1)


def test_state_changes_only_by_post_and_with_permission(stuck):
    viewer, action = (
        client_with("view_webhookendpoint", "view_sentbatch"),
        f"{ENDPOINTS}{stuck.pk}/act/",
    )
    before = (stuck.status().state, stuck.status().events)
    for name in ("pause", "reveal"):
        assert client_with().get(action, {"action": name}).status_code == 405
        assert viewer.post(action, {"action": name}).status_code == 403
        assert Client().post(action, {"action": name}).status_code == 302
    strict = Client(enforce_csrf_checks=True)
    strict.cookies = client_with().cookies
    assert strict.post(action, {"action": "pause"}).status_code == 403
    viewer.post(ENDPOINTS, {"action": "pause", "_selected_action": [stuck.pk]})
    viewer.post(HISTORY, {"action": "resend", "_selected_action": [SentBatch.objects.get().pk]})
    assert (stuck.status().state, stuck.status().events) == before
    assert client_with("view_webhookendpoint").get(HISTORY).status_code == 403


@pytest.mark.parametrize("field", ["secret", "retired_secrets", "url", "headers"])
def test_a_filter_in_the_url_cannot_probe_a_secret(stuck, field):
    client = client_with("view_webhookendpoint")
    assert client.get(ENDPOINTS, {f"{field}__icontains": "h"}).status_code == 400
    assert client.get(ENDPOINTS, {"enabled__exact": 1, "tenant": "t"}).status_code == 200


def test_the_form_keeps_hidden_credentials_and_explains_bad_input(stuck):
    client, page = client_with(), f"{ENDPOINTS}{stuck.pk}/change/"
    form = {field.name: field.value() for field in client.get(page).context["adminform"].form}
    form["event_types"] = "a.*, b"
    assert client.post(page, form).status_code == 302
    saved = WebhookEndpoint.objects.get()
    assert (saved.url, saved.headers, saved.event_types) == (stuck.url, stuck.headers, ["a.*", "b"])
    assert "valid JSON" in client.post(page, {**form, "headers": "[{}]"}).content.decode()
    client.post(page, {**form, "headers": "{}", "tenant": "another"})
    assert WebhookEndpoint.objects.get().tenant == "t"
    form["tenant"] = "t"
    assert WebhookEndpoint.objects.get().headers == {}
    for change, message in [
        ({"url": "http://10.0.0.1/"}, "must be a public address"),
        ({"url": ""}, "required"),
        ({"event_types": "*.paid"}, "must be like"),
        ({"headers": '{"Host": "x"}'}, "cannot set Host"),
        ({"headers": "{"}, "valid JSON"),
    ]:
        response = client.post(f"{ENDPOINTS}add/", {**form, "url": "https://a.example", **change})
        assert message in response.content.decode()
    assert (
        client.post(f"{ENDPOINTS}add/", {**form, "url": " https://a.example "}).status_code == 302
    )
    assert client.post(f"{ENDPOINTS}{stuck.pk}/delete/", {"post": "yes"}).status_code == 302
    assert stuck.status().events == 0


def test_pages_load_when_redis_is_down(stuck, site):
    client = client_with()
    site.redis.kill()
    assert [client.get(page).status_code for page in pages(stuck)] == [200] * 4
    assert "Live state is unknown" in client.get(ENDPOINTS).content.decode()
    page = client.post(f"{ENDPOINTS}{stuck.pk}/act/", {"action": "pause"}, follow=True)
    assert "Redis is unavailable" in page.content.decode()


def test_the_query_count_does_not_grow_with_the_rows(stuck, make_endpoint):
    def count():
        with CaptureQueriesContext(connection) as queries:
            for page in [*pages(stuck), f"{HISTORY}?q=alert", f"{HISTORY}?app_id={stuck.app_id}"]:
                assert client.get(page).status_code == 200
        return len(queries)

    client = client_with()
    count()
    before, more = count(), [make_endpoint() for _ in range(20)]
    publish("a", SCRIPT, tenant="t")
    for endpoint in more:
        flush_app(endpoint.app_id)
    assert (SentBatch.objects.count(), count()) == (21, before)
