import re

import pytest
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.core import mail
from django.core.exceptions import ValidationError
from django.test import Client
from django.utils import timezone

from celery_webhook_batch import WrongState, flush_app, operations, recover
from celery_webhook_batch.contrib.django import TenantWebhooks, portal_link, publish, publish_many
from celery_webhook_batch.contrib.django.models import WebhookEndpoint
from celery_webhook_batch.contrib.django.portal.urls import urlpatterns
from celery_webhook_batch.contrib.django.service import LimitReached
from celery_webhook_batch.hub import actions, attempt_errors
from celery_webhook_batch.hub.records import digest
from harness.processes import wait_until
from tests.contrib.django_app.helpers import Customer, data, deliver, filled_in, url
from tests.support.docs import run_example

SCRIPT = "<script>alert(1)</script>"
OPEN_TO_ALL = {"enter", "leave", "stylesheet"}


def every_url(endpoint, event_id):
    """Each with whether it names something of the endpoint's tenant."""
    for pattern in urlpatterns:
        names = list(pattern.pattern.converters)
        for action in actions.ACTIONS if "name" in names else [""]:
            values = {"app_id": endpoint.app_id, "event_id": event_id, "name": action}
            if pattern.name not in OPEN_TO_ALL:
                yield url(pattern.name, *map(values.get, names)), bool(names)
    yield f"{url('events')}?before={event_id}", True


@pytest.fixture
def stuck(site, make_endpoint):
    endpoint = make_endpoint(path="/hunter2", headers={"X-Key": "hunter3"}, description=SCRIPT)
    site.receiver.fail(503, body=SCRIPT)
    endpoint.event_id = publish("a", SCRIPT, tenant="t")
    flush_app(endpoint.app_id)
    return endpoint


def snapshot(site, endpoint):
    status = endpoint.status()
    return list(WebhookEndpoint.objects.values()), status.state, len(site.receiver.requests)


@pytest.mark.parametrize("who", ["stranger", "T", "t ", "expired", "forged", "read-only"])
def test_every_url_as_someone_who_may_not(site, stuck, who):
    link = {"stranger": "/webhooks/", "forged": portal_link("t")[:-2]}.get(who)
    tenant = who if who in ("T", "t ") else "t"
    expires = 0.2 if who == "expired" else 60
    client = Customer(tenant, link, expires=expires, read_only=who == "read-only")
    if who == "expired":
        wait_until(lambda: "No access" in client.read("home"))
    before, fields = snapshot(site, stuck), {"account": client.account, "since": "2020-01-01"}
    for path, is_theirs in every_url(stuck, stuck.event_id):
        got, posted = client.get(path), client.post(path, fields)
        text = got.content.decode() + posted.content.decode()
        assert not any(secret in text for secret in ("hunter2", "hunter3", stuck.secret))
        if who == "read-only":
            assert posted.status_code in (403, 405), path
        elif tenant == "t":
            assert {got.status_code, posted.status_code} <= {403, 405}, path
        else:
            assert "alert(1)" not in text
            assert not is_theirs or {got.status_code, posted.status_code} <= {404, 405}, path
    assert snapshot(site, stuck) == before


def test_no_get_changes_anything_and_text_stays_text(site, stuck):
    client, before = Customer(), snapshot(site, stuck)
    for path, _ in every_url(stuck, stuck.event_id):
        page = client.get(path)
        assert page.status_code in (200, 404, 405)
        assert "default-src 'none'" in page["Content-Security-Policy"]
        assert not any(bad in page.content.decode() for bad in (SCRIPT, "hunter3", stuck.secret))
    assert snapshot(site, stuck) == before
    assert "&lt;script&gt;" in client.read("event", stuck.event_id)


def test_a_post_needs_the_csrf_token_and_the_pages_own_account(stuck):
    client, strict = Customer(), Client(enforce_csrf_checks=True)
    strict.cookies, pause = client.cookies, url("act", stuck.app_id, "pause")
    assert strict.post(pause, {"account": client.account}).status_code == 403
    assert client.post(pause, {"account": digest("portal", "other")}).status_code == 403


def test_the_tenant_can_come_from_the_projects_login(site, stuck):
    site.configure(portal_tenant=lambda request: request.headers.get("x-tenant")).app()
    assert Client().get(url("home")).status_code == 403
    assert stuck.app_id in Client(headers={"x-tenant": "t"}).get(url("home")).content.decode()


def test_a_link_never_silently_overrides_a_login_and_ends_with_it(site, stuck):
    def shown():
        visit = client.get(url("home")).context.get("visit")
        return visit and visit.service.tenant

    site.configure(portal_tenant=lambda request: request.user.username).app()
    client, other = Customer("t"), User.objects.create(username="other")
    assert shown() == "t"
    client.force_login(other)
    assert shown() == "other"
    link = portal_link("t")
    assert "Open another account?" in client.get(link).content.decode()
    assert shown() == "other"
    client.post(link)
    assert shown() == "t"
    Session.objects.all().delete()  # As a logout does. The client's own would drop every cookie.
    assert shown() is None


def test_adding_twice_adds_one_and_an_edit_keeps_what_it_did_not_touch(site):
    site.configure(event_types=["order.paid", "order.sent"]).app()
    client = Customer()
    fields = filled_in(client.get(url("add")).context["form"], url=" https://a.example/x ")
    fields |= {"event_types": ["order.paid"], "envelope": "False", "rate_limit": "5/S"}
    assert "public address" in client.press("add", **fields | {"url": "http://10.0.0.1/"})
    for _ in range(2):
        client.press("add", **fields | {"headers": "Authorization: Bearer abc"})
    endpoint = WebhookEndpoint.objects.get()
    assert (endpoint.url, endpoint.envelope, endpoint.rate_limit, endpoint.event_types) == (
        *("https://a.example/x", False, "5/s", ["order.paid"]),
    )
    fields = filled_in(client.get(url("edit", endpoint.app_id)).context["form"])
    TenantWebhooks("t").update(endpoint.app_id, url="https://b.example/", event_types=[])
    client.press("edit", endpoint.app_id, **fields | {"headers": fields["headers"] + "\r\nX-A: 1"})
    endpoint.refresh_from_db()
    assert (endpoint.url, endpoint.event_types) == ("https://b.example/", [])
    assert endpoint.headers == {"Authorization": "Bearer abc", "X-A": "1"}
    assert "Someone else" in client.press(
        "edit", endpoint.app_id, **fields | {"url": "https://c.example"}
    )


@pytest.mark.parametrize("stop", ["pause", "disable"])
def test_a_customer_cannot_undo_what_staff_did(site, stuck, stop):
    client = Customer()
    client.press("act", stuck.app_id, "pause")
    getattr(TenantWebhooks("t", staff=True), stop)(stuck.app_id)
    site.receiver.succeed()
    for name in ("pause", "disable", "enable", "resume", "retry", "rotate"):
        client.press("act", stuck.app_id, name)
    client.press("test", stuck.app_id)
    assert "Our staff have stopped" in client.press("delete", stuck.app_id)
    deliver()
    assert (data(site), stuck.status().state) == ([], "paused")


def test_a_customer_mends_recovers_and_sends_again(site, stuck):
    client, app_id = Customer(), stuck.app_id
    assert re.search("failed: HTTP 503. It is tried again in", client.read("home"))
    assert "It answered HTTP 503" in client.press("test", app_id)
    site.receiver.succeed()
    client.press("act", app_id, "disable")
    publish("a", "missed", tenant="t")
    client.press("act", app_id, "enable")
    assert "has sent 0 of 1" in client.press("recover", app_id, since="2020-01-01T00:00")
    deliver(3)
    assert "has sent 1 of 1" in client.read("endpoint", app_id)
    client.press("act", app_id, "pause")
    assert "until the endpoint is resumed" in client.press("send-again", stuck.event_id, app_id)
    assert "already waiting" in client.press("send-again", stuck.event_id, app_id)
    client.press("act", app_id, "resume")
    deliver()
    assert data(site) == [SCRIPT, "missed", SCRIPT]
    assert "used too until" in client.press("act", app_id, "rotate")
    assert "used too until" not in client.press("act", app_id, "end-old")
    assert WebhookEndpoint.objects.get().secret in client.press("secret", app_id)


def test_events_are_searched_and_paged(make_endpoint):
    make_endpoint()
    ids, client = publish_many([("a", f"n{n}!") for n in range(60)], tenant="t"), Customer()
    assert set(re.findall(r"evt_\w+", client.read("events", text="N7!"))) == {ids[7]}
    older = re.search(r'href="(\?[^"]+)">Older', client.read("events"))[1]
    assert set(re.findall(r"evt_\w+", client.get(url("events") + older).content.decode())) == {
        *ids[:10]
    }


def test_limits(make_endpoint):
    service = TenantWebhooks("t")
    app_id = make_endpoint().app_id
    for _ in range(19):
        service.create(url="https://a.example")
    with pytest.raises(LimitReached):
        service.create(url="https://a.example")
    for _ in range(10):
        service.send_test(app_id)
    with pytest.raises(LimitReached):
        service.send_test(app_id)
    with pytest.raises(ValidationError, match="concurrency, tenant"):
        service.update(app_id, tenant="other", concurrency=9)


@pytest.mark.parametrize(
    "error",
    [
        "refused to connect to db.internal (10.1.2.3), which is not a public address",
        "TLS certificate refused: expired (for a private authority, set internal)",
        "the endpoint resolver raised OperationalError at /srv/internal.py:3",
        "the proxy answered 407 when asked for internal:443",
    ],
)
def test_internal_errors_stay_internal(error):
    assert "internal" not in attempt_errors.for_customers(error)


def test_pages_load_without_redis_and_do_not_name_it(site, stuck):
    client = Customer()
    site.redis.kill()
    text = client.read("endpoint", stuck.app_id) + client.press("act", stuck.app_id, "retry")
    assert ("cannot be read just now" in text, "problem on our side" in text) == (True, True)
    assert "Redis" not in text


def test_one_mail_for_each_turn_of_events(site, make_endpoint):
    site.configure(retry_base=0.001, retry_max=0.001).app()
    endpoint, mail.outbox = make_endpoint(notify_email=" ops@acme.example ", set_aside_after=0), []
    site.receiver.fail(503, times=20)
    site.receiver.respond = lambda one: 400 if b'"bad"' in one.body else 200
    publish_many([("a", one) for one in (1, "bad", 2, "bad", 3)], tenant="t")
    wait_until(lambda: deliver() or not endpoint.status().events)
    assert [one.subject.rsplit(" ", 2)[1:] for one in mail.outbox] == [
        *(["is", "failing"], ["works", "again"], ["set", "aside"]),
    ]
    assert (mail.outbox[0].to, "HTTP 503" in mail.outbox[0].body) == (["ops@acme.example"], True)


def test_the_docs_examples(site):
    assert len(run_example("portal_urls.py", urlpatterns=[])["urlpatterns"]) == 1
    names = run_example("portal_access.py")
    site.configure(portal_tenant=names["tenant_of"]).app()
    assert Client().get(url("home")).status_code == 403
    assert "Read-only" in Customer("acme", names["link"]).read("home")
    names = run_example("own_api.py", url=site.receiver.url)
    assert operations.status(names["endpoint"].app_id).state == "paused"


@pytest.mark.parametrize("first", ["pause", "disable", "a worker"])
@pytest.mark.parametrize("then", ["pause", "disable", "hold"])
def test_staff_can_hold_an_endpoint_that_is_stopped_already(make_endpoint, first, then):
    app_id, customer, staff = (
        make_endpoint().app_id,
        TenantWebhooks("t"),
        TenantWebhooks("t", staff=True),
    )
    if first == "a worker":
        WebhookEndpoint.objects.update(enabled=False, disabled_reason="It failed.")
    else:
        getattr(customer, first)(app_id)
    actions.ACTIONS[then].run(staff, app_id)
    for undo in (customer.enable, customer.resume, customer.delete):
        with pytest.raises(WrongState, match="staff"):
            undo(app_id)


def test_a_key_that_is_used_again_after_a_delete_makes_a_new_app():
    service = TenantWebhooks("t")
    first = service.create(url="https://a.example", idempotency_key="k")
    service.delete(first.app_id)
    assert service.create(url="https://a.example", idempotency_key="k").app_id != first.app_id


@pytest.mark.parametrize("resume", [operations.resume, TenantWebhooks("t").resume])
def test_a_long_pause_does_not_count_as_failing(stuck, resume):
    TenantWebhooks("t").pause(stuck.app_id)
    WebhookEndpoint.objects.update(failing_since=timezone.now().replace(2020, 1, 1))
    resume(stuck.app_id)
    recover()
    assert WebhookEndpoint.objects.get().enabled


def test_odd_text_and_dates_give_pages(site, make_endpoint):
    app_id, client = make_endpoint().app_id, Customer()
    assert "ud83d" in client.read("event", publish("a", "\ud83d", tenant="t"))
    assert "The year" in client.read("events", since="9999-12-31 23:59")
    assert "The year" in client.press("recover", app_id, since="0001-01-01")
    client.press("test", app_id, event_type="order.paid")
    assert site.receiver.events()[0]["type"] == "order.paid"
