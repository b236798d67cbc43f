"""`erase_text` finds a text in every place that can hold an event or a response."""

import json
import threading
from contextlib import suppress

import pytest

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
from celery_webhook_batch.buffer.prepared import with_record_names
from celery_webhook_batch.intake.prepared_transaction import PreparedTransaction
from celery_webhook_batch.testing import Reply

from .erasing_suite import NIKA, OTHER, send_all
from .searching_suite import ID
from .support import deliver


def fill_every_place(project):
    """Put an event with NIKA, and one that must stay, in each place but Django's outbox."""

    def both(place):
        return [f"{place} {NIKA}", f"{place} {OTHER}"]

    runtime = project.site.runtime
    project.receiver.fail(200, body=f"Got {NIKA}")
    buffer_events("acme", both("sent"))
    deliver()
    project.receiver.fail(503)
    for place in ("dead", "retrying"):
        with suppress(WrongState):
            operations.skip("acme")
        buffer_events("acme", both(place), ordering_key=1)
        flush_app("acme")
    buffer_events("acme", both("waiting"))
    appends = with_record_names([Append("acme", [f'"{text}"'.encode() for text in both("doubt")])])
    runtime.prepared_events.prepare(appends)
    key = runtime.scripts.keys.of_kind("acme", b"prepared-at")
    project.site.redis.client.zadd(key, {appends[0].prepared: 1})
    list(runtime.prepared_events.mark_overdue("acme"))
    for tenant in "tu":
        project.add_endpoint(tenant, f"/{tenant}")
        project.publish(*both("published"), tenant=tenant)
    buffer_event("globex", NIKA)


class TestEraseText:
    def test_it_reaches_every_place_and_says_what_was_where(self, project, receiver):
        fill_every_place(project)
        before = project.everything().count(NIKA)
        preview = project.erase_text(NIKA, tenant="t", app_ids=["acme"], dry_run=True)
        assert (project.everything().count(NIKA), len(preview.examples)) == (before, preview.total)
        erased = project.erase_text(NIKA, tenant="t", app_ids=["acme"])
        for result in (preview, erased):
            counts = result.events, result.history, result.outbox, result.redis
            assert counts == (1, {"acme": 3}, {}, {"acme": 4})
        assert (erased.is_finished, operations.status("acme").in_doubt) == (True, 1)
        assert project.erase_text(NIKA, app_ids=["globex", "acme"]).total == 2
        assert NIKA not in project.everything()
        send_all(receiver, "acme")
        places = ["dead", "doubt", "retrying", "waiting"]
        assert sorted(receiver.events("/acme")[2:]) == [f"{place} {OTHER}" for place in places]
        assert project.arrived("/t") == project.arrived("/u") == [f"published {OTHER}"]

    def test_it_finds_an_event_that_moves_away_from_each_place_as_that_is_read(
        self, project, receiver, monkeypatch
    ):
        def replay():
            operations.replay("acme")
            flush_app("acme")

        def move_before(name, move):
            read, moves = getattr(inspection, name), [move, move]

            def move_and_read(app_id):
                if moves:
                    moves.pop()()
                yield from read(app_id)

            monkeypatch.setattr(inspection, name, move_and_read)

        inspection = project.site.runtime.inspection
        receiver.fail(503)
        buffer_event("acme", NIKA)
        flush_app("acme")
        move_before("undelivered", lambda: operations.skip("acme"))
        move_before("dead_letters", replay)
        assert project.erase_text(NIKA, app_ids=["acme"]).redis == {"acme": 1}
        assert NIKA not in project.everything()

    @pytest.mark.parametrize("values", [[NIKA], [1, NIKA, 2]])
    @pytest.mark.parametrize("outcome", ["confirmed", "cancelled", "in doubt", "doubted before"])
    def test_it_reaches_events_whose_commit_redis_has_yet_to_hear_of(
        self, project, receiver, values, outcome
    ):
        def put_in_doubt():
            key = runtime.scripts.keys.of_kind("acme", b"prepared-at")
            project.site.redis.client.zadd(key, {transaction.appends[0].prepared: 1}, xx=True)
            list(runtime.prepared_events.mark_overdue("acme"))

        runtime, others = project.site.runtime, [value for value in values if value != NIKA]
        events = [json.dumps(value).encode() for value in values]
        (transaction := PreparedTransaction(runtime, [Append("acme", events)])).prepare()
        if outcome == "doubted before":
            put_in_doubt()
        assert project.erase_text(NIKA).redis == {"acme": 1}
        assert NIKA not in project.everything()
        if outcome == "in doubt":
            put_in_doubt()
        if "doubt" in outcome:
            assert operations.status("acme").in_doubt == len(others)
        transaction.cancel() if outcome == "cancelled" else transaction.confirm()
        expected = [] if outcome == "cancelled" else others
        status = operations.status("acme")
        assert (status.events, status.bytes, status.in_doubt) == (len(expected), len(expected), 0)
        flush_app("acme")
        assert receiver.events() == expected
        assert project.site.redis.client.keys("*prepared*") == []

    def test_it_reaches_a_copy_of_a_published_event_that_went_to_another_app(self, project):
        project.add_endpoint()
        project.publish(NIKA)
        [event] = project.events()
        for _ in range(2):
            deliver()
            buffer_event("acme", json.loads(event.body))
        erased = project.erase_text(NIKA, app_ids=["acme"])
        assert (erased.events, erased.history, erased.redis) == (1, {"acme": 1}, {"acme": 1})
        assert NIKA not in project.everything()

    def test_without_the_history_it_still_finds_an_answer(self, project):
        project.configure(history=False)
        project.receiver.fail(200, body=f"Got {NIKA}")
        project.add_endpoint()
        project.publish(NIKA)
        deliver()
        project.erase_text(NIKA)
        assert NIKA not in project.everything()

    @pytest.mark.parametrize(
        "answer", ["No ERIKA MÜLLER", "Erika%20M%C3%BCller", '"Erika M\\u00fcller"', "DEAR ERIKA"]
    )
    def test_an_answer_that_alone_has_the_text_is_blanked(self, site, project, answer):
        tenants_endpoint, other = project.add_endpoint(), project.add_endpoint("u")
        text = "müller" if "M" in answer else "erika"
        for body in (answer, "Müllers"):
            project.receiver.fail(200, body=body)
            for tenant in "tu":
                project.publish(1, tenant=tenant)
            deliver(2)
        preview = project.erase_text(text, tenant="t", dry_run=True)
        erased = project.erase_text(text, tenant="t")
        assert [(result.total, result.answers) for result in (preview, erased)] == [(0, 1), (0, 1)]
        for app_id, first in ((tenants_endpoint, "(erased)"), (other, answer)):
            rows = project.attempts(*(sent.webhook_id for sent in project.requests(app_id=app_id)))
            stored = {"(erased)" if row.is_erased else row.response for row in rows}
            logged = {attempt.response for attempt in site.runtime.inspection.attempts(app_id)}
            assert stored == logged == {first, "Müllers"}
        assert project.requests(is_replaced=True) == []

    def test_an_event_that_is_made_afterwards_stays(self, project, receiver):
        buffer_event("acme", NIKA)
        with project.store.atomic():
            erased = project.erase_text(NIKA, app_ids=["acme"])
            buffer_event("acme", f"{NIKA} is deleted")
            assert not erased.is_finished
        recover()
        deliver()
        assert (erased.is_finished, receiver.events()) == (True, [f"{NIKA} is deleted"])

    def test_it_reaches_what_a_tenants_endpoint_got_from_buffer_event(self, project):
        tenants_endpoint, other = project.add_endpoint(), project.add_endpoint("u")
        for app_id in (tenants_endpoint, other):
            buffer_event(app_id, NIKA)
        deliver()
        assert project.erase_text(NIKA, tenant="t").history == {tenants_endpoint: 1}
        assert project.erase_text(NIKA).history == {other: 1}

    def test_a_request_that_stays_in_flight_is_left_to_recovery(self, site, project, beside):
        project.configure(timeout=30, endpoints={"acme": site.receiver.endpoint("/acme")})
        asked, answer, reply = threading.Event(), threading.Event(), Reply(503, body=f"No {NIKA}")
        site.receiver.respond = lambda _: asked.set() or (answer.wait(30) and reply)
        buffer_events("acme", [NIKA, OTHER])
        flush = beside(lambda: flush_app("acme"))
        assert asked.wait(30)  # Only then is the request's own timeout fixed.
        vars(site.runtime.settings)["timeout"] = 0.05
        assert not project.erase_text(NIKA, app_ids=["acme"]).is_finished
        answer.set()
        flush.result()
        recover()
        assert (NIKA in project.everything(), project.count("pendingerasure")) == (False, 0)
        assert operations.status("acme").events == 1

    def test_with_redis_down_the_database_is_done_and_the_caller_is_told(self, site, project):
        project.add_endpoint()
        project.publish(NIKA)
        site.redis.kill()
        with pytest.raises(BufferUnavailable, match="call this again"):
            project.erase_text(NIKA, app_ids=["acme"])
        assert project.events() == []

    @pytest.mark.parametrize(
        ("arguments", "error"),
        [
            *(({"text": text}, InvalidEvent) for text in ("", " ", "@", None, "a" * 1001)),
            ({"text": "a", "tenant": ""}, InvalidEvent),
            ({"text": "a", "app_ids": ["acem"]}, UnknownApp),
        ],
    )
    def test_bad_arguments_erase_nothing(self, project, arguments, error):
        project.add_endpoint()
        project.publish([None, "a"])
        with pytest.raises(error):
            project.erase_text(**arguments)
        assert len(project.events()) == 1


class TestTheReachOfAnErasure:
    def test_with_no_tenant_it_reaches_the_endpoints_in_the_settings(self, project, receiver):
        fill_every_place(project)
        preview = project.erase_text(NIKA, dry_run=True)
        erased = project.erase_text(NIKA)
        for result in (preview, erased):
            counts = result.events, result.history, result.redis, result.left
            assert counts == (2, {"acme": 3}, {"acme": 4, "globex": 1}, {})
        assert NIKA not in project.everything()

    @pytest.mark.parametrize("history", [True, False])
    def test_with_no_tenant_it_reaches_the_idle_apps_of_a_resolver(self, project, history):
        project.configure(history=history, endpoints=lambda _: project.receiver.endpoint())
        project.receiver.fail(200, body=f"Got {NIKA}")
        buffer_event("shop[7]", NIKA)
        deliver()
        assert project.erase_text(NIKA).answers == 1
        assert NIKA not in project.everything()

    def test_an_app_with_no_endpoint_here_is_named_and_left(self, project, receiver):
        # This app id may be another application's, on the same Redis.
        buffer_event("globex", NIKA)
        project.configure(endpoints={"acme": receiver.endpoint()})
        erased = project.erase_text(NIKA)
        assert (erased.total, erased.left) == (0, {"globex": 1})
        assert project.erase_text(NIKA, app_ids="globex").redis == {"globex": 1}

    @pytest.mark.parametrize(
        ("scope", "left", "left_published"),
        [
            ({"tenant": "t"}, {"acme": 8, "globex": 1}, {"u": 1}),
            ({"tenant": "t", "app_ids": ["acme"]}, {"globex": 1}, {"u": 1}),
            ({"app_ids": ["acme"]}, {"globex": 1}, {}),
        ],
    )
    def test_a_narrower_preview_names_what_it_leaves(self, project, scope, left, left_published):
        fill_every_place(project)  # The endpoint acme has seven events and a response.
        preview = project.erase_text(NIKA, **scope, dry_run=True)
        assert (preview.left, preview.left_published) == (left, left_published)
        assert not any("globex" in place for place, _ in preview.examples)
        project.erase_text(NIKA, **scope)
        rest = project.erase_text(NIKA, dry_run=True)
        assert rest.total + rest.answers == sum([*left.values(), *left_published.values()])


class TestTextsThatOnlyResembleTheErasedOne:
    def test_a_phrase_across_two_values_stays_in_the_history_too(self, project, receiver):
        project.add_endpoint()
        receiver.fail(200, body="Thanks, Ann, Lee")
        for make in (project.publish, lambda *values: buffer_events("acme", values)):
            make(["Mary Ann", "Lee Chen"], "Ann Lee")
        deliver()
        erased = project.erase_text("Ann Lee")
        assert (erased.events, erased.history, erased.answers) == (1, {"acme": 1}, 2)
        assert ["Mary Ann" in request.body for request in project.requests()] == [True, True]

    @pytest.mark.parametrize(
        ("text", "value", "search_text", "is_erased"),
        [
            ("Ann Lee", ["Mary Ann", "Lee Chen"], " a | mary ann lee chen ", False),
            (NIKA, f"b'{NIKA}'", f" a | b'{NIKA} ", True),
            ('"a": 1, "b": 2', {"a": 1, "b": 2}, " a | a 1 b 2 ", True),
        ],
    )
    def test_the_same_holds_for_a_search_text_of_0_3_0(
        self, project, text, value, search_text, is_erased
    ):
        project.add_endpoint()
        project.publish(value)
        project.set_column("webhookevent", "search_text", search_text)
        assert (project.erase_text(text).events, bool(project.events())) == (
            is_erased,
            not is_erased,
        )

    @pytest.mark.parametrize(
        ("text", "value", "longer"),
        [
            (NIKA, f"avatars/{NIKA}.png", f"{NIKA}.png"),
            (NIKA, f"reset-{NIKA}", f"reset-{NIKA}"),
            (NIKA, f"cache_{NIKA}-v2", f"cache_{NIKA}-v2"),
            (NIKA, repr(f"To:\n{NIKA}"), f"n{NIKA}"),
            (NIKA, repr(f"To:\xa0{NIKA}"), f"xa0{NIKA}"),
            (ID, f"user_{ID}", f"user_{ID}"),
            ("ann lee", repr("Dear\nAnn Lee"), "nann lee"),
            ("ann lee", repr("Ann\r\nLee"), "ann r nlee"),
            ("ann lee", repr("Ann\xa0Lee"), "ann xa0lee"),
        ],
    )
    def test_an_ambiguous_text_stays_and_is_listed(self, project, text, value, longer):
        project.add_endpoint()
        project.publish(value, f"an{text}", f"{text}m", [text, f"old_{text}"])
        buffer_event("acme", value)
        deliver()
        buffer_event("acme", value)
        preview, erased = project.erase_text(text, dry_run=True), project.erase_text(text)
        places = ["History of acme", "Published a for t", "Redis, for acme"]
        for result in (preview, erased):
            listed = sorted((found.text, found.place) for found in result.ambiguous)
            assert (result.total, listed) == (1, [(longer, place) for place in places])
            assert all(value in found.excerpt for found in result.ambiguous)
        assert project.erase_text(longer).total == 3

    def test_an_ambiguous_answer_is_listed(self, project, receiver):
        receiver.fail(200, body=f"Saved {NIKA}.png")
        buffer_event("acme", 1)
        deliver()
        [found] = project.erase_text(NIKA).ambiguous
        assert found == (f"{NIKA}.png", "Answer of acme", f"Saved {NIKA}.png")
