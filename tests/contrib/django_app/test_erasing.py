"""Erasing a queryset, and erasing from the outbox."""

from django.db import transaction

from celery_webhook_batch import buffer_events, recover
from celery_webhook_batch.contrib.django import history, publish_many
from celery_webhook_batch.intake import django_hooks
from tests.hub.erasing_suite import NIKA, OTHER, send_all
from tests.hub.erasing_text_suite import fill_every_place
from tests.hub.support import Project


def test_a_querysets_events_are_erased_in_a_few_queries(make_endpoint, record_statements):
    make_endpoint()
    publish_many([("a", NIKA)] * 50 + [("a", OTHER)], tenant="t")
    with record_statements() as statements:
        assert history.erase(history.events(text=NIKA)) == 50
    assert len(statements) < 40
    assert [event.data for event in history.events()] == [OTHER]


def test_erase_text_reaches_the_outbox_beside_every_other_place(site, sql, monkeypatch):
    fill_every_place(project := Project(site, sql))
    with monkeypatch.context() as patch, transaction.atomic():
        patch.setattr(django_hooks, "hold", lambda *_: None)  # As if its process had died.
        buffer_events("acme", [f"outbox {NIKA}", f"outbox {OTHER}"])
    before = project.everything().count(NIKA)
    assert f"outbox {NIKA}" in project.everything()
    preview = history.erase_text(NIKA, tenant="t", app_ids=["acme"], dry_run=True)
    assert (project.everything().count(NIKA), len(preview.examples)) == (before, preview.total)
    erased = history.erase_text(NIKA, tenant="t", app_ids=["acme"])
    for result in (preview, erased):
        counts = result.events, result.history, result.outbox, result.redis
        assert counts == (1, {"acme": 3}, {"acme": 1}, {"acme": 4})
    assert history.erase_text(NIKA, app_ids=["globex", "acme"]).total == 2
    assert NIKA not in project.everything()
    send_all(site.receiver, "acme")
    places = ["dead", "doubt", "outbox", "retrying", "waiting"]
    assert sorted(site.receiver.events("/acme")[2:]) == [f"{place} {OTHER}" for place in places]


def test_erase_text_reaches_an_event_that_waits_in_another_databases_outbox(
    make_endpoint, monkeypatch
):
    make_endpoint()
    with monkeypatch.context() as patch, transaction.atomic("other"):
        patch.setattr(django_hooks, "hold", lambda *_: None)
        publish_many([("a", NIKA), ("a", OTHER)], tenant="t", using="other")
    assert history.erase_text(NIKA, tenant="t").events == 1
    recover()
    assert [event.data for event in history.events()] == [OTHER]
