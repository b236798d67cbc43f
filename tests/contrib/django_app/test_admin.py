import re
from datetime import timedelta

import pytest
from django.contrib.admin.models import LogEntry
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from celery_webhook_batch import flush_app, operations, recover
from celery_webhook_batch.contrib.django import publish, publish_many
from celery_webhook_batch.contrib.django.admin import chart, paging
from celery_webhook_batch.contrib.django.models import (
    BatchAttempt,
    SentBatch,
    WebhookEndpoint,
    WebhookEvent,
)
from celery_webhook_batch.hub.history import activity
from celery_webhook_batch.web.actions import SECRET_ACTIONS
from harness.processes import wait_until
from tests.contrib.django_app.helpers import client_with, data, deliver, filled_in, hidden_fields

ENDPOINTS, HISTORY = "/admin/webhook_batch/webhookendpoint/", "/admin/webhook_batch/sentbatch/"
EVENTS = "/admin/webhook_batch/webhookevent/"
SCRIPT = "<script>alert(1)</script>"


@pytest.fixture
def stuck(site, make_endpoint):
    """Return an endpoint whose one event has failed, with credentials and markup in its fields."""
    url = site.receiver.url.replace("//", "//bob:hunter2@")
    endpoint = make_endpoint(url=url, headers={"X-Key": "hunter2"}, description=SCRIPT)
    site.receiver.fail(body=SCRIPT)
    publish("a", SCRIPT, tenant="t")
    flush_app(endpoint.app_id)
    return endpoint


def pages(endpoint):
    batch = SentBatch.objects.first()
    records = [(ENDPOINTS, endpoint), (HISTORY, batch), (EVENTS, WebhookEvent.objects.first())]
    return [page for path, record in records for page in (path, f"{path}{record.pk}/change/")]


@pytest.mark.parametrize(
    "permissions", [(), ("view_webhookendpoint", "view_sentbatch", "view_webhookevent")]
)
def test_pages_show_live_state_but_no_secret_and_no_markup(stuck, permissions):
    client = client_with(*permissions)
    texts = [client.get(page).content.decode() for page in pages(stuck)]
    for text in texts[:2]:
        assert all(part in text for part in ("Failing", "1 waiting", "HTTP 500", "1 failed"))
    assert "&lt;script&gt;" in texts[3]
    assert "&lt;script&gt;" in texts[5]
    assert not any(bad in "".join(texts) for bad in (SCRIPT, "hunter2", stuck.secret))


def act(client, endpoint, name, **fields):
    page = client.post(f"{ENDPOINTS}{endpoint.pk}/act/", {"action": name, **fields}, follow=True)
    assert SCRIPT not in page.content.decode()
    return page.content.decode()


def buttons(page):
    return set(re.findall(r'name="action" value="([\w-]+)"', page)) - {*SECRET_ACTIONS, "reveal"}


def test_only_actions_that_apply_are_offered_and_they_say_what_will_happen(stuck, site):
    client = client_with()
    page = act(client, stuck, "test")
    assert ("HTTP 500 after" in page, "No worker seems" in page) == (True, True)
    assert buttons(page) == {
        "test",
        "retry",
        "split",
        "skip",
        "pause",
        "disable",
        "dismiss-waiting",
    }
    assert "paused by staff" in act(client, stuck, "pause")
    assert "twice" in act(client, stuck, "split")
    assert "1 set aside" in act(client, stuck, "skip", confirmed=1)
    assert "until the endpoint is resumed" in act(client, stuck, "replay")
    assert "pause the endpoint instead" in act(client, stuck, "disable")
    assert buttons(act(client, stuck, "disable", confirmed=1)) == {
        "catch-up",
        "enable",
        "enable-afresh",
    }
    page = act(client, stuck, "resume")
    assert ("does not apply" in page, "New events are not sent" in page) == (True, True)
    assert "until the endpoint is resumed" in act(client, stuck, "enable")
    site.receiver.succeed()
    recover()
    assert "No worker seems" not in act(client, stuck, "resume")
    deliver()
    assert data(site) == [SCRIPT]


def test_rotating_asks_first_and_can_end_the_old_secret(stuck, make_endpoint):
    def secrets():
        return [len(endpoint.as_endpoint().secrets) for endpoint in WebhookEndpoint.objects.all()]

    client, chosen = client_with(), {"_selected_action": [stuck.pk, make_endpoint().pk]}
    assert "2 endpoints" in client.post(ENDPOINTS, {"action": "rotate", **chosen}).content.decode()
    assert stuck.secret in act(client, stuck, "reveal")
    client.post(ENDPOINTS, {"action": "rotate", "confirmed": 1, **chosen})
    assert secrets() == [2, 2]
    act(client, stuck, "rotate-now", confirmed=1)
    assert sorted(secrets()) == [1, 2]


def test_a_double_click_rotates_once_and_cancel_leads_back(stuck):
    client, page = client_with(), f"{ENDPOINTS}{stuck.pk}/change/?_changelist_filters=q%3Dt"
    form = filled_in(client.get(page).context["adminform"].form, action="rotate")
    confirmation = client.post(page, form)
    assert confirmation.context["back"] == page
    fields = hidden_fields(confirmation.content.decode()) | {"confirmed": 1}
    answers = [client.post(confirmation.context["target"], fields, follow=True) for _ in range(2)]
    assert ["tried only once" in answer.content.decode() for answer in answers] == [False, True]
    assert len(WebhookEndpoint.objects.get().retired_secrets) == 1
    client.post(page, form | {"action": "test"})
    logged = [entry.get_change_message() for entry in LogEntry.objects.order_by("pk")]
    assert logged == ["Rotate the secret.", "Sent a test event."]
    from_the_list = {"action": "rotate", "_selected_action": stuck.pk}
    assert client.post(f"{ENDPOINTS}?q=t", from_the_list).context["back"] == f"{ENDPOINTS}?q=t"


def test_missed_events_are_counted_and_can_be_recovered(site, make_endpoint):
    client, endpoint = client_with(), make_endpoint(enabled=False)
    publish_many([("a", 1), ("a", 2)], tenant="t")
    page = act(client, endpoint, "enable")
    assert all(text in page for text in ("endpoint missed 2 events", "2 missed", 'value="recover"'))
    assert "2 events will be sent" in act(client, endpoint, "recover", confirmed=1)
    flush_app(endpoint.app_id)
    page = client.get(f"{ENDPOINTS}{endpoint.pk}/change/").content.decode()
    assert (data(site), "recover" in buttons(page), ">None<" in page) == ([1, 2], False, False)


def test_endpoints_are_found_as_the_list_shows_them(make_endpoint):
    def search(**query):
        return list(client.get(ENDPOINTS, query).context["cl"].result_list)

    client, url = client_with(), "https://b.example:8443/in?a=1"
    twins = [make_endpoint(tenant, url=url, description="Shop (live)") for tenant in ("a", "b ")]
    make_endpoint("c")
    assert [search(q=twin.label) for twin in twins] == [[twin] for twin in twins]
    assert search(q=url) == search(q=twins[0].origin) == twins
    assert search(tenant=" a ") + search(tenant="b ") == twins


@pytest.mark.parametrize("typed", ["302, 304", " 304 302", "[302,304]"])
def test_statuses_are_taken_as_people_type_them(stuck, typed):
    client, page = client_with(), f"{ENDPOINTS}{stuck.pk}/change/"
    form = filled_in(client.get(page).context["adminform"].form, success_statuses=typed)
    assert client.post(page, form).status_code == 302
    assert WebhookEndpoint.objects.get().success_statuses == [302, 304]
    assert all(text in client.get(page).content.decode() for text in ('"302, 304"', "many seconds"))


def test_the_failing_one_is_found_by_state_and_by_host(stuck, make_endpoint):
    def search(**query):
        return list(client.get(ENDPOINTS, query).context["cl"].result_list)

    client = client_with()
    healthy, paused = make_endpoint("u", url="https://b.example/x"), make_endpoint("v")
    operations.pause(paused.app_id)
    states = ("failing", "healthy", "paused")
    assert [search(state=state) for state in states] == [[stuck], [healthy], [paused]]
    assert search(q="B.example") == search(tenant="u") == [healthy]


def test_a_long_list_says_that_it_has_not_counted_all(make_endpoint, monkeypatch):
    monkeypatch.setattr(paging.BoundedPaginator, "bound", 150)
    make_endpoint()
    publish_many([("a", n) for n in range(320)], tenant="t")
    client = client_with()
    first, second, third = (client.get(EVENTS, {"p": n}).content.decode() for n in (1, 2, 3))
    assert all(
        text in first for text in ("More than 150 events", "?p=2", "which are more than 150")
    )
    assert not re.search(r"\b151 (events|results)", first)
    assert ("More than 250 events" in second, "320 events" in third) == (True, True)


def test_the_chart_covers_a_shorter_time_if_there_are_very_many_attempts(stuck, monkeypatch):
    batch = SentBatch.objects.get()
    batch.pk, batch.webhook_id = None, "earlier"
    batch.last_attempt_at -= timedelta(hours=3)
    batch.save()
    batch.attempts.create(at=batch.last_attempt_at, delivered=True, duration=1)
    charts = []
    for most in (2, 1):
        monkeypatch.setattr(activity, "_MOST_REQUESTS", most)
        charts.append([chart.recent_attempts()[key] for key in ("heading", "delivered", "failed")])
    assert charts == [
        ["Attempts in the last 24 hours", 1, 1],
        ["Attempts in the last 2 hours", 0, 1],
    ]


def test_many_batches_go_again_in_order(site, make_endpoint):
    make_endpoint(max_events=1)
    publish_many([("a", n) for n in range(21)], tenant="t")
    wait_until(lambda: deliver() or len(data(site)) == 21)
    chosen = list(SentBatch.objects.order_by("-pk").values_list("pk", flat=True))
    client_with().post(HISTORY, {"action": "resend", "_selected_action": chosen})
    wait_until(lambda: deliver() or len(site.receiver.requests) == 42)
    assert [request.events[0]["data"] for request in site.receiver.requests[21:]] == list(range(21))


def test_an_event_has_all_its_attempts_and_can_be_sent_again_or_erased(site, stuck):
    client, event, first = client_with(), WebhookEvent.objects.get(), BatchAttempt.objects.get()
    BatchAttempt.objects.bulk_create(
        BatchAttempt(batch=first.batch, at=first.at, delivered=False, duration=1)
        for _ in range(120)
    )
    assert len(client.get(f"{EVENTS}{event.pk}/change/?page=2").context["attempts"]) == 21
    queries = [{"tenant": "t", "endpoint": stuck.app_id, "state": "waiting"}, {"q": "ALERT"}]
    queries[0]["created_at__gte"] = str(event.created_at)
    queries += [{"tenant": "T"}, {"endpoint": "ep_0"}]
    assert [client.get(EVENTS, query).context["cl"].result_count for query in queries] == [
        1,
        1,
        0,
        0,
    ]
    site.receiver.succeed()
    operations.retry(stuck.app_id)
    deliver()
    client.post(f"{EVENTS}{event.pk}/resend/", {"app_id": stuck.app_id})
    deliver()
    assert data(site) == [SCRIPT] * 2
    client.post(f"{EVENTS}{event.pk}/delete/", {"post": "yes"})
    assert (WebhookEvent.objects.count(), SentBatch.objects.count()) == (0, 0)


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


def test_the_form_keeps_credentials_and_a_colleagues_changes(site, stuck):
    client, page = client_with(), f"{ENDPOINTS}{stuck.pk}/change/"
    form = filled_in(client.get(page).context["adminform"].form, event_types="a.*, b", tenant="u")
    form["headers"] += "\nX-More: 1"
    WebhookEndpoint.objects.update(url=stuck.url + "/new", enabled=False)
    assert client.post(page, form).status_code == 302
    saved = WebhookEndpoint.objects.get()
    assert (saved.url, saved.enabled, saved.tenant) == (stuck.url + "/new", False, "t")
    assert (saved.headers, saved.event_types) == ({**stuck.headers, "X-More": "1"}, ["a.*", "b"])


def test_an_action_saves_the_edit_first(site, stuck):
    client, page = client_with(), f"{ENDPOINTS}{stuck.pk}/change/"
    form = filled_in(client.get(page).context["adminform"].form, url=f"{site.receiver.url}/new")
    assert (
        "saved first" in client.post(page, {**form, "action": "test"}, follow=True).content.decode()
    )
    assert site.receiver.requests[-1].path == "/new"


def test_adding_explains_bad_input_and_adds_once():
    client, page = client_with(), f"{ENDPOINTS}add/"
    form = filled_in(
        client.get(page).context["adminform"].form, tenant="t", url=" https://a.example"
    )
    for change, message in [
        ({"url": "http://10.0.0.1/"}, "must be a public address"),
        ({"url": ""}, "required"),
        ({"event_types": "order..paid"}, "must be like"),
        ({"headers": "Host: x"}, "cannot set Host"),
        ({"headers": "X-Key: ***"}, "Name: value"),
        ({"concurrency": "999"}, "from 1 to 256"),
        ({"success_statuses": "302, moved"}, "must list HTTP statuses"),
    ]:
        assert message in client.post(page, {**form, **change}).content.decode()
    assert [client.post(page, form).status_code for _ in range(2)] == [302, 302]
    assert WebhookEndpoint.objects.get().set_aside_after == 300


def test_deleting_says_what_is_erased(stuck):
    client, page = client_with(), f"{ENDPOINTS}{stuck.pk}/delete/"
    assert "1 event waiting and 0 set aside, and 1 in" in client.get(page).content.decode()
    assert client.post(page, {"post": "yes"}).status_code == 302
    assert stuck.status().events == 0


def test_pages_load_when_redis_is_down(stuck, site):
    client = client_with()
    site.redis.kill()
    assert [client.get(page).status_code for page in pages(stuck)] == [200] * 6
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


def test_the_list_of_events_counts_each_events_delivery_states(make_endpoint):
    for enabled in (True, True, False):
        make_endpoint(enabled=enabled)
    publish("a", 1, tenant="t")
    page = client_with().get("/admin/webhook_batch/webhookevent/").content.decode()
    assert ">1 not sent, 2 waiting<" in page


def test_endpoints_can_be_filtered_by_a_type_that_they_subscribe_to(site, make_endpoint):
    site.configure(event_types={"a.old": {"deprecated": "Use b."}, "b": ""}).app()
    for name, types in {"named": ["a.old"], "starred": ["a.*"], "elsewhere": ["b"]}.items():
        make_endpoint(description=name, event_types=types)
    page = client_with().get(ENDPOINTS, {"event_type": "a.old"}).content.decode()
    assert re.findall(r'class="field-types">([^<]*)', page) == ["a.old", "a.*"]
    assert "a.old (deprecated)" in page
