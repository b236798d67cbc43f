"""Erasing a queryset, and erasing from the outbox."""

import json
import sqlite3
from concurrent.futures import wait
from contextlib import closing

import pytest
from django.db import OperationalError, connections, transaction

from celery_webhook_batch import DatabaseUnavailable, buffer_events, operations, recover
from celery_webhook_batch.contrib.django import history, outbox, outbox_rows, publish_many
from celery_webhook_batch.contrib.django.models import OutboxPart
from celery_webhook_batch.intake import django_hooks
from tests.hub.erasing_suite import NIKA, OTHER, send_all
from tests.hub.erasing_text_suite import fill_every_place
from tests.hub.support import Project, deliver_all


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
        patch.setattr(
            django_hooks, "keep_until_commit", lambda *_: None
        )  # As if its process had died.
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


@pytest.mark.parametrize("is_by_id", [False, True])
def test_erase_text_reaches_an_event_that_waits_in_another_databases_outbox(
    make_endpoint, monkeypatch, is_by_id
):
    make_endpoint()
    with monkeypatch.context() as patch, transaction.atomic("other"):
        patch.setattr(django_hooks, "keep_until_commit", lambda *_: None)
        event_id, _ = publish_many([("a", NIKA), ("a", OTHER)], tenant="t", using="other")
    assert history.erase_text(event_id if is_by_id else NIKA, tenant="t").events == 1
    recover()
    assert [event.data for event in history.events()] == [OTHER]


@pytest.fixture
def leave_in_the_outbox(make_endpoint, monkeypatch):
    """Return a function that commits events to the outbox as if the process then died at once."""

    def leave(using, values, is_published=True):
        with monkeypatch.context() as patch, transaction.atomic(using):
            patch.setattr(django_hooks, "keep_until_commit", lambda *_: None)
            if is_published:
                publish_many([("a", value) for value in values], tenant="t", using=using)
            else:
                buffer_events("acme", values, using=using)

    make_endpoint()
    return leave


def interrupt(monkeypatch, owner, name, action, *, before=False):
    """Have `action` run once, just after or just before the first call of a function."""
    function, actions = getattr(owner, name), [action]

    def interrupted(*arguments):
        if before and actions:
            actions.pop()()
        result = function(*arguments)
        if actions:
            actions.pop()()
        return result

    monkeypatch.setattr(owner, name, interrupted)


@pytest.mark.parametrize("values", [[NIKA], [NIKA, OTHER]])
@pytest.mark.parametrize("has_begun_to_write", [False, True])
@pytest.mark.parametrize(
    ("using", "is_published"), [("other", True), ("other", False), ("default", False)]
)
def test_a_relay_does_not_bring_back_what_is_erased_meanwhile(
    site, sql, beside, monkeypatch, leave_in_the_outbox, using, is_published, has_begun_to_write,
    values,
):  # fmt: skip
    def erase():
        erasures.append(beside(lambda: history.erase_text(NIKA, tenant="t", app_ids=["acme"])))
        # Give the erasure time to finish, or to block on the relay's lock.
        wait(erasures, timeout=0.5 if has_begun_to_write else 30)

    erasures = []
    leave_in_the_outbox(using, values, is_published)
    if has_begun_to_write:
        step = "_write_to_event_log" if is_published else "_append_to_redis"
        interrupt(monkeypatch, outbox.DjangoOutbox, step, erase, before=True)
    else:
        interrupt(monkeypatch, outbox_rows, "read", erase)
    recover()
    erased = erasures[0].result()
    assert (erased.is_finished, erased.events) == (True, is_published)
    assert NIKA not in Project(site, sql).everything()
    deliver_all()
    arrived = site.receiver.events()
    assert [event["data"] if is_published else event for event in arrived] == values[1:]


def test_a_relay_does_not_bring_back_what_is_purged_meanwhile(monkeypatch, leave_in_the_outbox):
    leave_in_the_outbox("default", [NIKA], is_published=False)
    interrupt(monkeypatch, outbox_rows, "read", lambda: operations.purge("acme"))
    recover()
    assert operations.status("acme").events == 0


@pytest.mark.parametrize("using", ["default", "other"])
def test_two_erasures_of_one_row_undo_neither(site, monkeypatch, leave_in_the_outbox, using):
    leave_in_the_outbox(using, [NIKA, "erika", OTHER], is_published=False)
    interrupt(monkeypatch, outbox_rows, "read", lambda: history.erase_text("erika", app_ids="acme"))
    history.erase_text(NIKA, app_ids="acme")
    recover()
    deliver_all()
    assert site.receiver.events() == [OTHER]


def test_an_event_stays_erased_if_its_relay_died_after_logging_it(monkeypatch, leave_in_the_outbox):
    def fail(*_):
        raise OperationalError

    leave_in_the_outbox("other", [NIKA])
    with monkeypatch.context() as patch:
        patch.setattr(outbox_rows, "delete", fail)
        recover()
    assert history.erase(history.events(text=NIKA)) == 1
    recover()
    assert not history.events().exists()


def test_an_outbox_that_cannot_be_changed_fails_the_erasure(leave_in_the_outbox):
    leave_in_the_outbox("other", [NIKA])
    other = connections["other"]
    other.cursor().execute("PRAGMA busy_timeout = 0")
    with closing(other), closing(sqlite3.connect(other.settings_dict["NAME"])) as writer:
        writer.execute("BEGIN IMMEDIATE")
        with pytest.raises(DatabaseUnavailable, match="'other'"):
            history.erase_text(NIKA)


def test_a_row_that_is_longer_than_a_statement_keeps_its_other_events(leave_in_the_outbox):
    others = [f"{n} {'é' * 50_000}" for n in range(60)]
    leave_in_the_outbox("default", [NIKA, *others], is_published=False)
    assert history.erase_text(NIKA).outbox == {"acme": 1}
    recover()
    assert [json.loads(event.json) for event in operations.peek("acme")] == others
    assert not OutboxPart.objects.exists()
