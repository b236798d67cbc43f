"""The querysets and the models of the history. The hub's suites cover its records."""

import datetime
import inspect

import pytest
from django.conf import settings
from django.core.exceptions import ValidationError
from django.utils import timezone

from celery_webhook_batch import InvalidEvent, buffer_event
from celery_webhook_batch.contrib.django import TenantWebhooks, history, publish, publish_many
from celery_webhook_batch.contrib.django.models import SentBatch, WebhookEvent
from celery_webhook_batch.contrib.sqlalchemy import TenantWebhooks as SqlAlchemyTenantWebhooks
from celery_webhook_batch.contrib.sqlalchemy import history as sqlalchemy_history
from tests.contrib.django_app.helpers import deliver
from tests.hub.formats_suite import ACME, use_formats
from tests.hub.searching_suite import BAD_FILTERS, DATA, LONGEST_SEARCH, PHRASES, WORDS
from tests.hub.support import Project, deliver_all
from tests.support.docs import run_example


@pytest.mark.parametrize(
    ("name", "event_type", "cases"),
    [
        ("text", "order", PHRASES),
        ("words", "order.placed", WORDS),
        ("words", "order", [(LONGEST_SEARCH, [LONGEST_SEARCH], [LONGEST_SEARCH[:-1]])]),
        ("data", "order", DATA),
    ],
    ids=["text", "words", "the longest", "data"],
)
def test_a_queryset_finds_what_the_hubs_search_does(make_endpoint, name, event_type, cases):
    for tenant, (wanted, same, others) in enumerate(cases):
        make_endpoint(tenant)
        publish_many([(event_type, value) for value in others], tenant=tenant)
        ids = publish_many([(event_type, value) for value in same], tenant=tenant)
        matches = history.events(tenant=tenant, **{name: wanted})
        assert list(matches.values_list("event_id", flat=True)) == ids[::-1], wanted


def test_a_queryset_refuses_bad_filters_and_is_empty_for_blank_ones(make_endpoint):
    make_endpoint()
    event_id = publish("a", [None, "None"], tenant="t")
    for filters in BAD_FILTERS:
        with pytest.raises(InvalidEvent):
            history.events(**filters)
    for name in ("text", "words", "data", "event_type", "endpoint", "state"):
        for blank in (None, {} if name == "data" else ""):
            assert history.erase(history.events(tenant="t", **{name: blank})) == 0
    for text in ("id", "timestamp", event_id[4:], "!?", " "):
        assert not (history.events(text=text) | history.events(words=text))


def test_a_querysets_tenant_is_exact(make_endpoint):
    for tenant in ("acme", "ACME", "acme ", "acmé"):
        make_endpoint(tenant)
        publish("a", tenant, tenant=tenant)
    assert [event.data for event in history.events(tenant="acme")] == ["acme"]
    with pytest.raises(InvalidEvent):
        history.events(tenant=None)


def test_an_events_model_leads_to_its_deliveries_and_attempts(site, make_endpoint):
    make_endpoint(path="/up"), make_endpoint(path="/down"), make_endpoint(enabled=False)
    site.receiver.respond = lambda request: 200 if request.path == "/up" else 503
    event_id = publish("a", 1, tenant="t")
    deliver()
    [event] = history.events(text=f" {event_id.upper()} ")
    states = [delivery.state for delivery in event.deliveries.order_by("endpoint__id")]
    assert states == ["delivered", "waiting", "not_sent"]
    assert sorted(attempt.status for attempt in history.attempts(event)) == [200, 503]


@pytest.mark.parametrize("shape", ["batch", "bare", "mixed", "rendered"])
def test_a_batchs_body_is_what_was_sent_and_save_does_not_store_it(site, sql, make_endpoint, shape):
    use_formats(Project(site, sql))
    endpoint = make_endpoint(envelope=shape != "bare", **ACME if shape == "rendered" else {})
    if shape == "mixed":
        buffer_event(endpoint.app_id, "first")
    publish_many([("a", {"n": "é\u2028" + "x" * 9000}), ("a", {"n": 1e22})], tenant="t")
    deliver_all()
    first, batch = site.receiver.requests[0], SentBatch.objects.earliest("pk")
    batch.save()
    assert SentBatch.objects.exclude(body="").exists() == (shape == "mixed")
    deferred = SentBatch.objects.defer("body", "rendered")
    assert batch.body.encode() == deferred.get(pk=batch.pk).body.encode() == first.body
    deferred.get(pk=batch.pk).resend()
    deliver()
    again = site.receiver.requests[-1]
    assert (again.webhook_id, again.body) == (first.webhook_id, first.body)
    assert (again is not first, batch.attempts.count()) == (True, 2)


def test_the_docs_examples(make_endpoint, capsys):
    endpoint = make_endpoint("acme")
    publish("order.paid", {"order": 42, "by": "erika@example.com"}, tenant="acme")
    run_example("find_an_event.py")
    assert endpoint.recover(since=timezone.now() - datetime.timedelta(days=2)).remaining() == 0
    run_example("erase_a_person.py")
    matches, preview, erased = capsys.readouterr().out.splitlines()
    assert ("waiting" in matches, preview[:2], erased[:2]) == (True, "1 ", "1 ")
    assert not history.events()


def test_deleting_events_through_the_orm_leaves_no_delivery_to_block_others(make_endpoint):
    endpoint = make_endpoint()
    publish("a", 1, tenant="t")
    history.events().delete()
    assert not endpoint.deliveries.exists()


@pytest.mark.parametrize(
    ("spelling", "is_after_the_event"),
    [
        ("2026-06-01T11:59Z", False),
        ("2026-06-01T12:01Z", True),
        (" 2026-06-01T13:59+02:00 ", False),
        ("2026-06-01T11:01-01:00", True),
        (datetime.date(2026, 5, 31), False),
        (datetime.date(2026, 6, 3), True),
    ],
)
def test_a_querysets_period_takes_dates_and_text(make_endpoint, spelling, is_after_the_event):
    make_endpoint()
    publish("a", 1, tenant="t")
    noon = datetime.datetime(2026, 6, 1, 12, tzinfo=datetime.timezone.utc)
    noon = noon if settings.USE_TZ else timezone.make_naive(noon)
    WebhookEvent.objects.update(created_at=noon, prunable_from=noon)
    for events in (history.events, TenantWebhooks("t").events):
        assert events(until=spelling).exists() == is_after_the_event
        assert events(since=spelling).exists() != is_after_the_event


def test_a_period_that_is_no_time_is_refused_and_erases_nothing():
    with pytest.raises(ValidationError):
        history.events(until="yesterday")


def test_the_filters_are_real_keyword_arguments_and_the_same_everywhere():
    def keywords(function):
        return set(inspect.signature(function).parameters) - {"self", "limit", "length"}

    filters = keywords(history.events)
    assert {"tenant", "text", "words", "data", "since"} < filters
    assert keywords(sqlalchemy_history.events) == filters
    for service in (TenantWebhooks, SqlAlchemyTenantWebhooks):
        assert keywords(service.events) == filters - {"tenant"}
