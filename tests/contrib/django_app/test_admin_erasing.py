"""The admin shows what it would erase, and erases no more than it showed."""

import re
from html import unescape

import pytest
from django.contrib.admin.models import LogEntry

from celery_webhook_batch import buffer_event, operations, recover
from celery_webhook_batch.contrib.django import history, publish, publish_many
from celery_webhook_batch.contrib.django.models import PendingErasure, SentBatch
from tests.contrib.django_app.helpers import client_with, deliver, hidden_fields

EVENTS, HISTORY = "/admin/webhook_batch/webhookevent/", "/admin/webhook_batch/sentbatch/"
NIKA = "nika@example.com"


@pytest.fixture(autouse=True)
def endpoint(make_endpoint):
    return make_endpoint()


def select_all(client, path):
    first = history.events().first().pk
    fields = {
        "action": "delete_selected",
        "index": 0,
        "select_across": 1,
        "_selected_action": first,
    }
    return client.post(path, fields).content.decode()


def confirm(client, path, page, **boxes):
    """Press Erase on a confirmation page, with `boxes` as the values of its text inputs."""
    fields = boxes | hidden_fields(page) | {"post": "Erase"}
    return client.post(path, fields, follow=True).content.decode()


def test_the_list_and_the_confirmation_mark_the_match_and_keep_it_text():
    publish_many([("a", f"<b>{NIKA}</b>"), ("a", f"an{NIKA}")], tenant="t")
    client, path = client_with(), f"{EVENTS}?q={NIKA}"
    for page in (client.get(path).content.decode(), select_all(client, path)):
        assert f"&lt;b&gt;<mark>{NIKA}</mark>&lt;/b&gt;" in page
        assert f"an{NIKA}" not in page
    assert "will not be sent: 1" in page
    assert unescape(re.search(r'href="([^"]*)">Cancel', page)[1]) == path


def test_all_of_1200_are_erased_but_none_that_came_after_the_question():
    publish_many([("a", NIKA)] * 1200 + [("a", "other")], tenant="t")
    client, path = client_with(), f"{EVENTS}?q={NIKA}"
    page = select_all(client, path)
    publish("a", f"{NIKA} again", tenant="t")
    assert "Erased 1,200 events." in confirm(client, path, page)
    assert [event.data for event in history.events()] == [f"{NIKA} again", "other"]
    assert "the list has changed" in confirm(client, path, page)
    assert LogEntry.objects.get().object_repr == "1,200 events"


def test_with_redis_down_it_says_what_is_left(site):
    publish("a", NIKA, tenant="t")
    client = client_with()
    site.redis.kill()
    page = confirm(client, EVENTS, select_all(client, EVENTS))
    assert "Erased 1 event. Redis is not cleared yet" in page
    site.redis.start()
    recover()
    assert (history.events().count(), PendingErasure.objects.count()) == (0, 0)


def test_the_history_deletes_nothing_and_offers_the_erasure_by_text(site):
    site.receiver.fail(503)
    buffer_event("acme", NIKA)
    publish("a", NIKA, tenant="t")
    deliver()
    client, batch = client_with(), SentBatch.objects.get(app_id="acme")
    assert client.post(f"{HISTORY}{batch.pk}/delete/", {"post": "yes"}).status_code == 403
    page = client.get(f"{HISTORY}{batch.pk}/change/").content.decode()
    path = unescape(re.search(r'href="([^"]*)">Erase by text', page)[1])
    assert client.get(path).context["form"]["app_ids"].value() == "acme"
    boxes = {"text": NIKA, "tenant": "t ", "app_ids": "acme"}
    page = client.post(path, boxes).content.decode()
    assert all(
        f"For endpoint acme, in {place}: 1 event" in page for place in ("the history", "Redis")
    )
    assert (page.count(f"<mark>{NIKA}</mark>"), SentBatch.objects.count()) == (3, 2)
    assert "Erased 3 events." in confirm(client, path, page, **boxes)
    assert (SentBatch.objects.count(), operations.status("acme").events) == (0, 0)
    assert NIKA not in repr(list(LogEntry.objects.values()))


def test_an_answer_that_alone_has_the_text_can_be_erased(site):
    site.receiver.fail(200, body=f"Got {NIKA}")
    buffer_event("acme", 1)
    deliver()
    path, client = f"{EVENTS}erase/", client_with()
    page = client.post(path, {"text": NIKA, "app_ids": "acme"}).content.decode()
    assert "Requests whose answers have the text: 1" in page
    assert "Erased 0 events. Answers and bodies with the text were blanked." in confirm(
        client, path, page, text=NIKA, app_ids="acme"
    )
    assert SentBatch.objects.get().attempts.get().response == ""


def test_bad_input_is_explained_and_permissions_hold():
    publish("a", NIKA, tenant="t")
    path, client = f"{EVENTS}erase/", client_with()
    assert "Did you mean" in client.post(path, {"text": "a", "app_ids": "acem"}).content.decode()
    assert "must have a word" in client.post(path, {"text": "@"}).content.decode()
    assert "at most 1,000" in client.get(EVENTS, {"q": "a" * 1001}).content.decode()
    assert client.get(path, {"back": "//evil.example/"}).context["back"] == EVENTS
    events_only = client_with("view_webhookevent", "delete_webhookevent")
    assert events_only.post(path, {"text": NIKA, "count": 1, "post": 1}).status_code == 403
    viewer, event = client_with("view_webhookevent"), history.events().get()
    assert viewer.post(f"{EVENTS}{event.pk}/delete/", {"post": 1}).status_code == 403
    viewer.post(EVENTS, {"action": "delete_selected", "_selected_action": event.pk, "post": 1})
    assert history.events().get() == event


def test_an_attempt_says_where_it_went_and_that_its_answer_was_erased(site, endpoint):
    site.receiver.fail(200, body="Thanks")
    publish_many([("a", NIKA), ("a", "other")], tenant="t")
    deliver()
    history.erase_text(NIKA)
    endpoint.url = "https://new.example/"
    endpoint.save()
    page = client_with().get(f"{EVENTS}{history.events().get().pk}/change/").content.decode()
    attempts = page[page.index('id="attempts"') :]
    expected = ["The answer was erased", endpoint.app_id[:11], site.receiver.requests[0].webhook_id]
    assert all(text in attempts for text in [*expected, site.receiver.url.removeprefix("http://")])
    assert ("new.example" in attempts, "remembers that id" in page) == (False, True)


@pytest.mark.parametrize("change", [{"text": "kim@example.com"}, {"tenant": "u"}])
def test_a_box_that_was_changed_after_the_preview_erases_nothing(make_endpoint, change):
    make_endpoint("u")
    for tenant in "tu":
        publish_many([("a", NIKA), ("a", "kim@example.com")], tenant=tenant)
    path, client, boxes = f"{EVENTS}erase/", client_with(), {"text": NIKA, "tenant": "t"}
    page = client.post(path, boxes).content.decode()
    page = confirm(client, path, page, **boxes | change)
    assert ("Nothing was erased" in page, history.events().count()) == (True, 4)
    assert 'id="id_text"' in page.split("<form")[-1]  # So a browser posts the boxes with Erase.
    assert "Erased 1 event." in confirm(client, path, page, **boxes | change)
    assert not history.events(**boxes | change).exists()


def test_an_erasure_by_text_says_what_it_leaves():
    publish_many([("a", NIKA), ("a", f"<i>reset-{NIKA}")], tenant="t")
    buffer_event("acme", NIKA)
    path, client = f"{EVENTS}erase/", client_with()
    page = client.post(path, {"text": NIKA, "tenant": "u"}).content.decode()
    assert all(
        text in unescape(page) for text in ("tenant 't': 1 event", "endpoint 'acme': 1 match")
    )
    preview = client.post(path, {"text": NIKA}).content.decode()
    result = confirm(client, path, preview, text=NIKA)
    assert ("Erased 2 events." in result, operations.status("acme").events) == (True, 0)
    assert all(f"&lt;i&gt;reset-{NIKA}" in page for page in (preview, result))
