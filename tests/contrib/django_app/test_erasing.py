"""An erasure removes all that matches and nothing else, and it never comes back."""

import json
import threading
import time
from contextlib import suppress
from datetime import timedelta

import pytest
from django.apps import apps
from django.db import connection, transaction
from django.db.models import F
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from celery_webhook_batch import (
    BufferUnavailable,
    InvalidEvent,
    UnknownApp,
    WrongState,
    buffer_event,
    buffer_events,
    flush_app,
    operations,
    recover,
)
from celery_webhook_batch.buffer import Append
from celery_webhook_batch.buffer.prepared import named
from celery_webhook_batch.contrib.django import history, publish, publish_many
from celery_webhook_batch.contrib.django.models import (
    BatchAttempt,
    PendingErasure,
    SentBatch,
    WebhookEvent,
)
from celery_webhook_batch.intake import django_hooks
from celery_webhook_batch.testing import Reply
from harness.processes import wait_until
from tests.contrib.django_app.helpers import data, deliver

NIKA, OTHER = "nika@example.com", "an.other@example.com"


def everything(site):
    """All that the app's tables and Redis hold."""
    client = site.redis.client
    readers = {
        b"list": lambda key: client.lrange(key, 0, -1),
        b"hash": client.hgetall,
        b"string": client.get,
    }
    rows = [
        bytes(value) if isinstance(value, memoryview) else value
        for model in apps.get_app_config("webhook_batch").get_models()
        for row in model.objects.values_list()
        for value in row
    ]
    return repr([rows, [readers.get(client.type(key), str)(key) for key in client.keys()]]).lower()


def send_all(site, *app_ids):
    site.receiver.succeed()
    for app_id in app_ids:
        for action in (operations.resume, operations.retry, operations.replay):
            with suppress(WrongState):
                action(app_id)
        operations.replay_in_doubt(app_id)
    recover()
    wait_until(lambda: deliver() or not operations.statuses())


@pytest.fixture
def lagging(site, monkeypatch):
    """The history takes nothing until this is called."""
    recording, write = site.runtime.recording, site.runtime.recording.write
    monkeypatch.setattr(recording, "write", lambda **_: None)

    def catch_up():
        assert recording.is_unfinished
        write()
        recover()

    return catch_up


def test_it_removes_those_events_and_their_answers_and_nothing_else(site, make_endpoint):
    up, down = make_endpoint(path="/up"), make_endpoint(path="/down")
    site.receiver.fail(200, body="Thanks, Erika")
    publish_many([("a", "Erika"), ("a", "Max")], tenant="t")
    operations.pause(down.app_id)
    deliver()
    site.receiver.fail(503, body="No Erika here")
    operations.resume(down.app_id)
    publish_many([("a", "Erika again"), ("a", "Moritz")], tenant="t")
    deliver()
    assert history.erase(history.events(tenant="t", text="erika")) == 2
    assert "erika" not in everything(site)
    assert set(BatchAttempt.objects.values_list("is_erased", "response")) == {(True, "")}
    send_all(site, up.app_id, down.app_id)
    assert (data(site, "/up")[1:], data(site, "/down")) == (["Max", "Moritz"], ["Max", "Moritz"])


@pytest.mark.parametrize("name", ["text", "words", "data", "event_type", "endpoint", "state"])
def test_a_blank_filter_erases_nothing(make_endpoint, name):
    make_endpoint()
    publish("a", [None, "None"], tenant="t")
    for blank in (None, {} if name == "data" else ""):
        assert history.erase(history.events(tenant="t", **{name: blank})) == 0


def test_an_event_that_was_recovered_late_can_be_erased_while_its_request_lasts(
    site, make_endpoint
):
    endpoint, month = make_endpoint(), timedelta(days=31)
    publish("a", NIKA, tenant="t")
    deliver()
    SentBatch.objects.update(last_attempt_at=F("last_attempt_at") - month)
    endpoint.recover(endpoint.created_at, everything=True)
    flush_app(endpoint.app_id)
    WebhookEvent.objects.update(prunable_from=F("prunable_from") - month)
    recover()
    batch = SentBatch.objects.get()
    assert history.erase(history.events(text=NIKA)) == 1
    assert NIKA not in everything(site)
    with pytest.raises(WrongState):
        batch.resend()


def test_the_queries_are_few_however_many_requests_there_are(site, make_endpoint):
    endpoints = [make_endpoint(max_events=2) for _ in range(10)]
    buffer_event(endpoints[0].app_id, "so that one has its whole body")
    publish_many([("a", NIKA), ("a", NIKA), ("a", OTHER)] * 25, tenant="t")
    wait_until(lambda: deliver() or not operations.statuses())
    with CaptureQueriesContext(connection) as queries:
        assert history.erase(history.events(text=NIKA)) == 50
    assert (len(queries) < 40, NIKA in everything(site)) == (True, False)
    assert sum(SentBatch.objects.values_list("event_count", flat=True)) == 251


class TestALaggingHistory:
    @pytest.fixture(autouse=True)
    def echo(self, site):
        site.receiver.fail(200, body=f"Got {NIKA}")

    def test_it_brings_no_published_event_back(self, site, make_endpoint, lagging):
        make_endpoint(), make_endpoint(envelope=False)
        publish_many([("a", NIKA), ("a", OTHER)], tenant="t")
        site.receiver.succeed()
        site.receiver.respond = lambda one: Reply(200, body=one.body.decode())
        deliver(2)
        history.erase(history.events(text=NIKA))
        recover()
        lagging()
        assert NIKA not in everything(site)
        assert [OTHER in one.body for one in SentBatch.objects.all()] == [True, True]

    def test_nor_one_that_was_being_resent(self, site, make_endpoint, request):
        make_endpoint()
        publish("a", NIKA, tenant="t")
        deliver()
        SentBatch.objects.get().resend()
        catch_up = request.getfixturevalue("lagging")
        deliver()
        history.erase(history.events(text=NIKA))
        catch_up()
        assert (len(site.receiver.requests), NIKA in everything(site)) == (2, False)

    @pytest.mark.parametrize("skew", [0, -60, 60])
    def test_nor_one_of_buffer_event_but_it_takes_a_later_one(
        self, site, lagging, monkeypatch, skew
    ):
        buffer_events("acme", [NIKA, OTHER])
        deliver()
        with monkeypatch.context() as patch:  # The clock of the machine that erases.
            seconds, now = time.time, timezone.now
            patch.setattr(time, "time", lambda: seconds() + skew)
            patch.setattr(timezone, "now", lambda: now() + timedelta(seconds=skew))
            assert history.erase_text(NIKA, app_ids="acme").total == 0
        buffer_event("acme", f"{NIKA} was erased")
        site.receiver.succeed()
        deliver()
        lagging()
        assert [one.body.count(NIKA) for one in SentBatch.objects.order_by("pk")] == [0, 1]
        assert f"got {NIKA}" not in everything(site)

    def test_nor_if_the_erasure_comes_while_it_writes(self, site, lagging, monkeypatch):
        store = site.runtime.hub.store
        buffer_events("acme", [NIKA, OTHER])
        deliver()
        history.erase_text(NIKA, app_ids="acme")
        answers = iter([lambda since: [], store.tombstones])
        monkeypatch.setattr(store, "tombstones", lambda since: next(answers)(since))
        lagging()
        assert (NIKA in everything(site), OTHER in SentBatch.objects.get().body) == (False, True)

    @pytest.mark.parametrize("is_seen_late", [False, True])
    def test_nor_an_answer_that_alone_has_the_text(self, site, lagging, monkeypatch, is_seen_late):
        store = site.runtime.hub.store
        buffer_event("acme", OTHER)
        deliver()
        history.erase_text(NIKA, app_ids="acme")
        answers = iter([lambda since: []] * is_seen_late + [store.tombstones] * 2)
        monkeypatch.setattr(store, "tombstones", lambda since: next(answers)(since))
        lagging()
        assert (NIKA in everything(site), SentBatch.objects.get().is_replaced) == (False, False)

    def test_nor_what_was_purged(self, site, make_endpoint, lagging):
        purged, other = make_endpoint(), make_endpoint()
        publish("a", 1, tenant="t")
        buffer_event("acme", NIKA)
        deliver()
        operations.purge("acme"), operations.purge(purged.app_id)
        lagging()
        assert SentBatch.objects.get().app_id == other.app_id


class TestEraseText:
    @pytest.fixture
    def everywhere(self, site, make_endpoint, monkeypatch):
        """The app acme has one of each in each place, beside one that must stay."""

        def both(place):
            return [f"{place} {NIKA}", f"{place} {OTHER}"]

        runtime = site.runtime
        site.receiver.fail(200, body=f"Got {NIKA}")
        buffer_events("acme", both("sent"))
        deliver()
        site.receiver.fail(503)
        for place in ("dead", "retrying"):
            with suppress(WrongState):
                operations.skip("acme")
            buffer_events("acme", both(place), ordering_key=1)
            flush_app("acme")
        buffer_events("acme", both("waiting"))
        appends = named([Append("acme", [f'"{one}"'.encode() for one in both("doubt")])])
        runtime.prepared_events.prepare(appends)
        key = runtime.store.keys.one("acme", b"prepared-at")
        site.redis.client.zadd(key, {appends[0].prepared: 1})
        list(runtime.prepared_events.mark_overdue("acme"))
        with monkeypatch.context() as patch, transaction.atomic():
            patch.setattr(django_hooks, "hold", lambda *_: None)  # As if its process had died.
            buffer_events("acme", both("outbox"))
        make_endpoint(path="/t"), make_endpoint("u", "/u")
        for tenant in "tu":
            publish_many([("a", one) for one in both("published")], tenant=tenant)
        buffer_event("globex", NIKA)

    def test_it_reaches_every_place_and_says_what_was_where(self, site, everywhere):
        before = everything(site).count(NIKA)
        preview = history.erase_text(NIKA, tenant="t", app_ids=["acme"], dry_run=True)
        assert (everything(site).count(NIKA), len(preview.examples)) == (before, preview.total)
        erased = history.erase_text(NIKA, tenant="t", app_ids=["acme"])
        for one in (preview, erased):
            counts = one.events, one.history, one.outbox, one.redis
            assert counts == (1, {"acme": 3}, {"acme": 1}, {"acme": 4})
        assert (erased.is_finished, operations.status("acme").in_doubt) == (True, 1)
        assert history.erase_text(NIKA, app_ids=["globex", "acme"]).total == 2
        assert NIKA not in everything(site)
        send_all(site, "acme")
        places = ["dead", "doubt", "outbox", "retrying", "waiting"]
        assert sorted(site.receiver.events("/acme")[2:]) == [f"{one} {OTHER}" for one in places]
        assert data(site, "/t") == data(site, "/u") == [f"published {OTHER}"]

    def test_it_reaches_a_copy_of_a_published_event_that_went_to_another_app(
        self, site, make_endpoint
    ):
        make_endpoint()
        publish("a", NIKA, tenant="t")
        for _ in range(2):
            deliver()
            buffer_event("acme", json.loads(history.events().get().body))
        erased = history.erase_text(NIKA, app_ids=["acme"])
        assert (erased.events, erased.history, erased.redis) == (1, {"acme": 1}, {"acme": 1})
        assert NIKA not in everything(site)

    def test_without_the_history_it_still_finds_an_answer(self, site, make_endpoint):
        site.configure(history=False).app()
        site.receiver.fail(200, body=f"Got {NIKA}")
        make_endpoint()
        publish("a", NIKA, tenant="t")
        deliver()
        history.erase_text(NIKA)
        assert NIKA not in everything(site)

    @pytest.mark.parametrize(
        "answer", ["No ERIKA MÜLLER", "Erika%20M%C3%BCller", '"Erika M\\u00fcller"', "DEAR ERIKA"]
    )
    def test_an_answer_that_alone_has_the_text_is_blanked(self, site, make_endpoint, answer):
        own, other = make_endpoint(), make_endpoint("u")
        text = "müller" if "M" in answer else "erika"
        for body in (answer, "Müllers"):
            site.receiver.fail(200, body=body)
            publish("a", 1, tenant="t"), publish("a", 1, tenant="u")
            deliver(2)
        preview = history.erase_text(text, tenant="t", dry_run=True)
        erased = history.erase_text(text, tenant="t")
        assert [(one.total, one.answers) for one in (preview, erased)] == [(0, 1), (0, 1)]
        for endpoint, first in ((own, "(erased)"), (other, answer)):
            rows = BatchAttempt.objects.filter(batch__app_id=endpoint.app_id)
            stored = {"(erased)" if one.is_erased else one.response for one in rows}
            logged = {one.response for one in site.runtime.inspection.attempts(endpoint.app_id)}
            assert stored == logged == {first, "Müllers"}
        assert not SentBatch.objects.filter(is_replaced=True)

    def test_an_event_that_is_made_afterwards_stays(self, site):
        buffer_event("acme", NIKA)
        with transaction.atomic():
            erased = history.erase_text(NIKA, app_ids=["acme"])
            buffer_event("acme", f"{NIKA} is deleted")
            assert not erased.is_finished
        recover()
        deliver()
        assert (erased.is_finished, site.receiver.events()) == (True, [f"{NIKA} is deleted"])

    def test_it_reaches_what_a_tenants_endpoint_got_from_buffer_event(self, site, make_endpoint):
        own, other = make_endpoint(), make_endpoint("u")
        for endpoint in (own, other):
            buffer_event(endpoint.app_id, NIKA)
        deliver()
        assert history.erase_text(NIKA, tenant="t").history == {own.app_id: 1}
        assert history.erase_text(NIKA).history == {other.app_id: 1}

    def test_it_reaches_an_event_that_waits_in_another_databases_outbox(
        self, site, make_endpoint, monkeypatch
    ):
        make_endpoint()
        with monkeypatch.context() as patch, transaction.atomic("other"):
            patch.setattr(django_hooks, "hold", lambda *_: None)
            publish_many([("a", NIKA), ("a", OTHER)], tenant="t", using="other")
        assert history.erase_text(NIKA, tenant="t").events == 1
        recover()
        assert [one.data for one in history.events()] == [OTHER]

    def test_a_request_that_stays_in_flight_is_left_to_recovery(self, site, beside):
        site.configure(timeout=30, endpoints={"acme": site.receiver.endpoint("/acme")}).app()
        asked, answer, reply = threading.Event(), threading.Event(), Reply(503, body=f"No {NIKA}")
        site.receiver.respond = lambda _: asked.set() or (answer.wait(30) and reply)
        buffer_events("acme", [NIKA, OTHER])
        flush = beside(lambda: flush_app("acme"))
        assert asked.wait(30)  # Only then is the request's own timeout fixed.
        vars(site.runtime.settings)["timeout"] = 0.05
        assert not history.erase_text(NIKA, app_ids=["acme"]).is_finished
        answer.set()
        flush.result()
        recover()
        assert (NIKA in everything(site), PendingErasure.objects.exists()) == (False, False)
        assert operations.status("acme").events == 1

    def test_with_redis_down_the_database_is_done_and_the_caller_is_told(self, site, make_endpoint):
        make_endpoint()
        publish("a", NIKA, tenant="t")
        site.redis.kill()
        with pytest.raises(BufferUnavailable, match="call this again"):
            history.erase_text(NIKA, app_ids=["acme"])
        assert not history.events()

    @pytest.mark.parametrize(
        ("arguments", "error"),
        [
            *(({"text": one}, InvalidEvent) for one in ("", " ", "@", None, "a" * 1001)),
            ({"text": "a", "tenant": ""}, InvalidEvent),
            ({"text": "a", "app_ids": ["acem"]}, UnknownApp),
        ],
    )
    def test_bad_arguments_erase_nothing(self, make_endpoint, arguments, error):
        make_endpoint()
        publish("a", [None, "a"], tenant="t")
        with pytest.raises(error):
            history.erase_text(**arguments)
        assert history.events().count() == 1
