"""An erasure removes all that matches and nothing else, and it never comes back."""

import time
from concurrent.futures import wait
from contextlib import suppress
from datetime import timedelta
from itertools import count

import pytest

from celery_webhook_batch import (
    WrongState,
    buffer_event,
    buffer_events,
    flush_app,
    operations,
    recover,
)
from celery_webhook_batch.buffer import Wakeup
from celery_webhook_batch.runtime.inline_flush import flush_inline
from celery_webhook_batch.testing import Reply
from harness.processes import wait_until

from .support import deliver, deliver_all, deliver_until, needs_row_locks

NIKA, OTHER = "nika@example.com", "an.other@example.com"


def send_all(receiver, *app_ids):
    """Have these endpoints send all that they still hold, dead letters included."""
    receiver.succeed()
    for app_id in app_ids:
        for action in (operations.resume, operations.retry, operations.replay):
            with suppress(WrongState):
                action(app_id)
        operations.replay_in_doubt(app_id)
    recover()
    deliver_all()


class TestErasingEvents:
    def test_it_removes_those_events_and_their_answers_and_nothing_else(self, project, receiver):
        up, down = project.add_endpoint(path="/up"), project.add_endpoint(path="/down")
        receiver.fail(200, body="Thanks, Erika")
        project.publish("Erika", "Max")
        operations.pause(down)
        deliver()
        receiver.fail(503, body="No Erika here")
        operations.resume(down)
        project.publish("Erika again", "Moritz")
        deliver()
        assert project.erase(tenant="t", text="erika") == 2
        assert "erika" not in project.everything()
        answers = project.sql("SELECT is_erased, response FROM webhook_batch_batchattempt")
        assert set(answers) == {(True, "")}
        send_all(receiver, up, down)
        assert project.arrived("/up")[1:] == project.arrived("/down") == ["Max", "Moritz"]

    @pytest.mark.parametrize("name", ["text", "words", "data", "event_type", "endpoint", "state"])
    def test_a_blank_filter_erases_nothing(self, project, name):
        project.add_endpoint()
        project.publish([None, "None"])
        for blank in (None, {} if name == "data" else ""):
            assert project.erase(tenant="t", **{name: blank}) == 0

    def test_an_event_that_was_recovered_late_can_be_erased_while_its_request_lasts(self, project):
        app_id = project.add_endpoint()
        project.publish(NIKA)
        deliver()
        project.set_column("sentbatch", "last_attempt_at", project.days_ago(31))
        project.staff().recover(app_id, project.endpoint(app_id).created_at, everything=True)
        flush_app(app_id)
        project.set_column("webhookevent", "prunable_from", project.days_ago(31))
        recover()
        request = project.request()
        assert project.erase(text=NIKA) == 1
        assert NIKA not in project.everything()
        with pytest.raises(WrongState):
            project.resend(request)

    def test_the_queries_are_few_however_many_requests_there_are(self, project, record_statements):
        app_ids = [project.add_endpoint(max_events=2) for _ in range(10)]
        buffer_event(app_ids[0], "so that one has its whole body")
        project.publish(*[NIKA, NIKA, OTHER] * 25)
        deliver_all()
        with record_statements() as statements:
            assert project.erase(text=NIKA) == 50
        assert len(statements) < 40
        assert NIKA not in project.everything()
        assert sum(project.column("sentbatch", "event_count")) == 251


class TestALaggingHistory:
    @pytest.fixture(autouse=True)
    def _echo(self, receiver):
        receiver.fail(200, body=f"Got {NIKA}")

    @pytest.fixture
    def catch_up(self, site, monkeypatch):
        """Keep attempts out of the history until the test calls the returned function."""
        recording, write = site.runtime.attempt_queue, site.runtime.attempt_queue.write
        monkeypatch.setattr(recording, "write", lambda **_: None)

        def write_and_recover():
            assert recording.is_unfinished
            write()
            recover()

        return write_and_recover

    def test_it_brings_no_published_event_back(self, project, receiver, catch_up):
        project.add_endpoint()
        project.add_endpoint(envelope=False)
        project.publish(NIKA, OTHER)
        receiver.succeed()
        receiver.respond = lambda request: Reply(200, body=request.body.decode())
        deliver(2)
        project.erase(text=NIKA)
        recover()
        catch_up()
        assert NIKA not in project.everything()
        assert [OTHER in request.body for request in project.requests()] == [True, True]

    def test_nor_one_that_was_being_resent(self, project, receiver, request):
        project.add_endpoint()
        project.publish(NIKA)
        deliver()
        project.resend(project.request())
        catch_up = request.getfixturevalue("catch_up")
        deliver()
        project.erase(text=NIKA)
        catch_up()
        assert (len(receiver.requests), NIKA in project.everything()) == (2, False)

    @pytest.mark.parametrize("skew", [0, -60, 60])
    def test_nor_one_of_buffer_event_but_it_takes_a_later_one(
        self, project, catch_up, monkeypatch, skew
    ):
        buffer_events("acme", [NIKA, OTHER])
        deliver()
        with monkeypatch.context() as patch:  # The clock of the machine that erases.
            seconds, now = time.time, project.store.now
            patch.setattr(time, "time", lambda: seconds() + skew)
            patch.setattr(project.store, "now", lambda: now() + timedelta(seconds=skew))
            assert project.erase_text(NIKA, app_ids="acme").total == 0
        buffer_event("acme", f"{NIKA} was erased")
        project.receiver.succeed()
        deliver()
        catch_up()
        assert [request.body.count(NIKA) for request in project.requests()] == [0, 1]
        assert f"got {NIKA}" not in project.everything()

    def test_nor_if_the_erasure_comes_while_it_writes(self, project, store, catch_up, monkeypatch):
        buffer_events("acme", [NIKA, OTHER])
        deliver()
        project.erase_text(NIKA, app_ids="acme")
        answers = iter([lambda since: [], store.tombstones])
        monkeypatch.setattr(store, "tombstones", lambda since: next(answers)(since))
        catch_up()
        assert (NIKA in project.everything(), OTHER in project.request().body) == (False, True)

    @pytest.mark.parametrize("is_seen_late", [False, True])
    def test_nor_an_answer_that_alone_has_the_text(
        self, project, store, catch_up, monkeypatch, is_seen_late
    ):
        buffer_event("acme", OTHER)
        deliver()
        project.erase_text(NIKA, app_ids="acme")
        answers = iter([lambda since: []] * is_seen_late + [store.tombstones] * 2)
        monkeypatch.setattr(store, "tombstones", lambda since: next(answers)(since))
        catch_up()
        assert (NIKA in project.everything(), project.request().is_replaced) == (False, False)

    def test_nor_one_in_the_settings_after_an_erasure_with_no_tenant(self, project, catch_up):
        buffer_events("acme", [{"first": "Ann", "last": "Lee"}, OTHER])
        deliver()
        project.erase_text('"first": "Ann", "last": "Lee"')
        catch_up()
        assert ("Ann" in project.request().body, OTHER in project.request().body) == (False, True)

    def test_nor_what_was_purged(self, project, catch_up):
        purged, other = project.add_endpoint(), project.add_endpoint()
        project.publish(1)
        buffer_event("acme", NIKA)
        deliver()
        operations.purge("acme")
        operations.purge(purged)
        catch_up()
        assert project.request().app_id == other


class TestAnErasureThatRedisMissed:
    """Redis is down just after the erasure commits, and a flush runs before the recovery sweep."""

    @pytest.fixture(params=["published", "buffered for a stored endpoint", "in the settings"])
    def stream(self, request, project):
        """Return an app id, and a function that creates events for that endpoint."""
        is_stored = request.param != "in the settings"
        app_id = project.add_endpoint(max_events=2) if is_stored else "acme"
        project.configure(endpoints={"acme": project.receiver.endpoint("/acme", max_events=2)})
        if request.param == "published":
            return app_id, project.publish
        return app_id, lambda *values: buffer_events(app_id, values)

    @staticmethod
    def erase_during_a_restart(project):
        with project.store.atomic():
            erased = project.erase_text(NIKA, tenant="t", app_ids=["acme"])
            project.site.redis.client.save()
            project.site.redis.kill()
        project.site.redis.start()
        assert (erased.total > 0, erased.is_finished) == (True, False)

    @staticmethod
    def accepted(receiver):
        events = receiver.events()
        return [event["data"] if isinstance(event, dict) else event for event in events]

    def test_a_resumed_endpoint_gets_only_the_other_events(self, project, receiver, stream):
        app_id, make = stream
        receiver.fail(503)
        make(1, NIKA, NIKA, 2)
        flush_app(app_id)
        operations.pause(app_id)
        self.erase_during_a_restart(project)
        receiver.succeed()
        operations.resume(app_id)
        deliver_until(lambda: 2 in self.accepted(receiver))
        assert self.accepted(receiver) == [1, 2]
        recover()
        assert (NIKA in project.everything(), project.count("pendingerasure")) == (False, 0)

    def test_a_workers_pool_removes_them_too(self, site, project, receiver, stream):
        app_id, make = stream
        receiver.fail(503)
        make(1, NIKA, 2)
        flush_app(app_id)
        self.erase_during_a_restart(project)
        receiver.succeed()
        operations.retry(app_id)

        def flush_in_the_pool():
            site.runtime.flusher.handle_message(Wakeup(app_id, ""), None, None)
            return 2 in self.accepted(receiver)

        wait_until(flush_in_the_pool)
        site.runtime.close()
        assert self.accepted(receiver) == [1, 2]

    def test_a_flush_that_is_under_way_does_not_go_on_to_them(
        self, project, receiver, stream, beside
    ):
        def erase_during_the_first(_):
            if next(requests) == 0:
                beside(lambda: self.erase_during_a_restart(project)).result()

        (app_id, make), requests = stream, count()
        make(1, 2, NIKA, 3)
        receiver.respond = erase_during_the_first
        flush_inline(
            project.site.runtime, Wakeup(app_id, ""), eager=True
        )  # It sends all that waits.
        deliver_until(lambda: 3 in self.accepted(receiver))
        assert self.accepted(receiver) == [1, 2, 3]

    def test_only_the_apps_that_it_concerns_wait_for_the_database(self, project, receiver):
        buffer_events("acme", [NIKA, 1])
        buffer_event("globex", 2)
        self.erase_during_a_restart(project)
        with project.without_table("pendingerasure"):
            flush_app("acme")
            flush_app("globex")
        assert receiver.events() == [2]
        deliver_until(lambda: 1 in receiver.events())
        assert receiver.events() == [2, 1]

    def test_one_that_was_rolled_back_holds_nothing_back(self, project, receiver, stream):
        app_id, make = stream
        make(NIKA)
        with project.rolled_back():
            project.erase_text(NIKA, tenant="t", app_ids=["acme"])
        flush_app(app_id)
        assert self.accepted(receiver) == [NIKA]


@needs_row_locks
class TestTwoErasuresAtOnce:
    def test_those_of_one_request_and_its_answer_do_not_deadlock(self, project, store, beside):
        project.add_endpoint()
        project.receiver.fail(200, body=f"Got {OTHER}")
        project.publish(NIKA, OTHER, 1)
        deliver()
        webhook_id = project.request().webhook_id
        with store.atomic():
            # Take the lock that a first erasure would hold.
            store.past_requests([webhook_id], lock=True)
            second = beside(lambda: project.in_a_transaction(project.erase_text, OTHER))
            # Let the second erasure run until it blocks on the lock.
            wait([second], timeout=1)
            project.erase(text=NIKA)
        assert second.result().events == 1
        assert ([event.data for event in project.events()], project.request().event_count) == (
            [1],
            1,
        )
