import json
import re

import pytest
from django.contrib.admin.models import LogEntry
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from celery_webhook_batch import flush_app, operations, recover
from celery_webhook_batch.contrib.django import publish, publish_many
from celery_webhook_batch.contrib.django.models import (
    SentBatch,
    WebhookEndpoint,
)
from celery_webhook_batch.web.actions import SECRET_ACTIONS
from tests.contrib.django_app.helpers import client_with, data, deliver, filled_in, hidden_fields
from tests.support.fake_aws import KEY, RESOURCES, refusal
from tests.web.reading import text_of

ENDPOINTS = "/admin/webhook_batch/webhookendpoint/"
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
    return [ENDPOINTS, f"{ENDPOINTS}{endpoint.pk}/change/"]


@pytest.mark.parametrize("permissions", [(), ("view_webhookendpoint",)])
def test_pages_show_live_state_but_no_secret_and_no_markup(stuck, permissions):
    client = client_with(*permissions)
    for text in (client.get(page).content.decode() for page in pages(stuck)):
        assert all(part in text for part in ("Failing", "1 waiting", "HTTP 500"))
        assert not any(bad in text for bad in (SCRIPT, "hunter2", stuck.secret))


def test_a_viewer_sees_the_filter_and_the_format(make_endpoint):
    endpoint = make_endpoint(filter={"country": "DE"})
    text = text_of(client_with("view_webhookendpoint").get(pages(endpoint)[1]).content.decode())
    assert re.search(r'Filter: {"country": "DE"} Format: Standard', text)


def test_nothing_is_healthy_while_the_verdict_is_bad(make_endpoint):
    def states():
        texts = [client.get(page).content.decode() for page in pages(endpoint)]
        return [("It is us." in text, re.findall(r"webhook-state (\w+)", text)) for text in texts]

    client, endpoint = client_with(), make_endpoint()
    assert states() == [(True, ["unknown"])] * 2
    recover()
    assert states() == [(False, ["healthy"])] * 2


def test_a_pollers_form_has_no_url_and_it_is_found_until_it_polls(make_endpoint):
    client, poller = client_with(), make_endpoint(kind="poll", url="")
    make_endpoint()
    assert list(client.get(ENDPOINTS, {"state": "unpolled"}).context["cl"].result_list) == [poller]
    page = client.get(pages(poller)[1])
    assert not re.search('name="url"|OAuth2|name="concurrency"', page.content.decode())
    form = filled_in(page.context["adminform"].form, description="Nightly")
    assert client.post(pages(poller)[1], form).status_code == 302
    assert WebhookEndpoint.objects.get(kind="poll").description == "Nightly"


def act(client, endpoint, name, **fields):
    page = client.post(f"{ENDPOINTS}{endpoint.pk}/act/", {"action": name, **fields}, follow=True)
    assert SCRIPT not in page.content.decode()
    return page.content.decode()


def buttons(page):
    return set(re.findall(r'name="action" value="([\w-]+)"', page)) - {*SECRET_ACTIONS, "reveal"}


def test_only_actions_that_apply_are_offered_and_they_say_what_will_happen(stuck, site):
    client = client_with()
    page = act(client, stuck, "test")
    assert ("HTTP 500 after" in page, "No worker has run" in page) == (True, True)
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
    assert "No worker has run" not in act(client, stuck, "resume")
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


def test_the_list_runs_no_action_that_an_endpoints_page_does_not_offer(make_endpoint):
    signed, unsigned = make_endpoint(), make_endpoint(format="slack")
    chosen = {"_selected_action": [signed.pk, unsigned.pk], "confirmed": 1}
    page = client_with().post(ENDPOINTS, {"action": "to-ed25519", **chosen}, follow=True)
    assert "does not apply" in page.content.decode()
    assert [row.uses_ed25519 for row in WebhookEndpoint.objects.order_by("pk")] == [True, False]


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
    recover()  # Until a worker has run, no endpoint counts as healthy.
    states = ("failing", "healthy", "paused")
    assert [search(state=state) for state in states] == [[stuck], [healthy], [paused]]
    assert search(q="B.example") == search(tenant="u") == [healthy]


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
    assert (stuck.status().state, stuck.status().events) == before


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
    assert [client.get(page).status_code for page in pages(stuck)] == [200] * 2
    assert "It is us. Redis is unavailable" in client.get(ENDPOINTS).content.decode()
    page = client.post(f"{ENDPOINTS}{stuck.pk}/act/", {"action": "pause"}, follow=True)
    assert "Redis is unavailable" in page.content.decode()


def test_the_query_count_does_not_grow_with_the_rows(stuck, make_endpoint):
    def count():
        with CaptureQueriesContext(connection) as queries:
            for page in pages(stuck):
                assert client.get(page).status_code == 200
        return len(queries)

    client = client_with()
    count()
    before, more = count(), [make_endpoint() for _ in range(20)]
    publish("a", SCRIPT, tenant="t")
    for endpoint in more:
        flush_app(endpoint.app_id)
    assert (SentBatch.objects.count(), count()) == (21, before)


def test_endpoints_can_be_filtered_by_a_type_that_they_subscribe_to(site, make_endpoint):
    site.configure(event_types={"a.old": {"deprecated": "Use b."}, "b": ""}).app()
    for name, types in {"named": ["a.old"], "starred": ["a.*"], "elsewhere": ["b"]}.items():
        make_endpoint(description=name, event_types=types)
    page = client_with().get(ENDPOINTS, {"event_type": "a.old"}).content.decode()
    assert re.findall(r'class="field-types">([^<]*)', page) == ["a.old", "a.*"]
    assert "a.old (deprecated)" in page


def test_a_destination_is_tested_as_it_is_added_and_its_key_is_not_shown(aws):
    client, page = client_with(), f"{ENDPOINTS}add/"
    destination = json.dumps(RESOURCES["eventbridge"] | KEY)
    form = filled_in(client.get(page).context["adminform"].form, tenant="t", kind="eventbridge")
    aws.fail(lambda call: refusal(call, "ResourceNotFoundException"), ["DescribeEventBus"], times=1)
    for typed, error in {
        "{": "a JSON object",
        "{}": "Give an",
        destination: "does not exist",
    }.items():
        assert error in client.post(page, form | {"destination": typed}).content.decode()
    assert client.post(page, form | {"destination": destination}).status_code == 302
    page = client.get(pages(WebhookEndpoint.objects.get(kind="eventbridge"))[1])
    assert not re.search('hunter2|name="url"|Show the secret', page.content.decode())
    form = filled_in(page.context["adminform"].form)
    form["destination"] = form["destination"].replace("orders", "other")
    assert "secret key again" in client.post(page.request["PATH_INFO"], form).content.decode()
    form["destination"] = form["destination"].replace("***", KEY["secret_access_key"])
    assert client.post(page.request["PATH_INFO"], form).status_code == 302
    changed = RESOURCES["eventbridge"] | KEY | {"event_bus": "other"}
    endpoint = WebhookEndpoint.objects.get()
    endpoint.full_clean()
    assert (endpoint.kind, endpoint.destination) == ("eventbridge", changed)
