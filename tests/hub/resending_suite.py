"""Sending events again: replaying dead letters, recovering a period, and resending a request."""

from datetime import timedelta

import pytest

from celery_webhook_batch import WrongState, buffer_event, flush_app, operations, recover, signals
from celery_webhook_batch.delivery import window_filler

from .support import LONG_AGO, deliver, deliver_all, deliver_until


class TestReplay:
    def test_a_refused_event_is_set_aside_in_the_log_and_can_be_replayed(self, project, receiver):
        project.configure(retry_base=0.01, retry_max=0.01)
        app_id = project.add_endpoint(set_aside_after=0.02)
        receiver.respond = lambda request: 400 if b'"data":1' in request.body else 200
        project.publish(*range(3))
        deliver_until(lambda: operations.status(app_id).dead_events)
        assert project.states() == ["delivered", "set_aside", "delivered"]
        receiver.respond = None
        assert operations.replay(app_id).events == 1
        project.deliver_until_arrived(3)
        assert project.arrived() == [0, 2, 1]

    @pytest.mark.parametrize("status", [400, 413, 500])
    @pytest.mark.parametrize("how", ["replay", "recover", "send_again"])
    def test_an_event_that_is_still_refused_goes_back_and_blocks_nothing(
        self, project, receiver, listen, how, status
    ):
        app_id, incidents = project.add_endpoint(), listen(signals.app_failing)
        receiver.fail(503, times=1)
        event_ids = project.publish(*range(3))
        deliver()
        operations.skip(app_id)
        deliver()
        receiver.respond = lambda request: status if b'"data":1' in request.body else 200
        if how == "replay":
            operations.replay(app_id)
        elif how == "recover":
            project.staff().recover(app_id, LONG_AGO)
        else:
            for event_id in event_ids:
                project.customer().send_again(event_id, app_id)
        project.publish(3, 4)
        project.deliver_until_arrived(4)  # A retry would be ten minutes away.
        assert project.arrived() == [0, 2, 3, 4]
        assert (operations.status(app_id).dead_events, incidents) == (1, [])


class TestRecover:
    def test_it_sends_what_was_missed_in_order_and_once(self, site, project, monkeypatch):
        monkeypatch.setattr(window_filler, "_MOST_EVENTS", 7)
        project.configure(max_events=7)
        app_id, staff = project.add_endpoint(), project.staff()
        project.publish(0)
        deliver()
        project.change(app_id, enabled=False)
        missed = project.publish(*range(1, 40))
        project.change(app_id, enabled=True)
        recovery = staff.recover(app_id, LONG_AGO)
        assert (staff.recover(app_id, LONG_AGO).total, recovery.remaining()) == (0, 39)
        project.publish(40)
        deliver()
        site.redis.client.flushall()
        recover()
        project.deliver_until_arrived(41)
        assert project.arrived() == list(range(41))
        assert [event["id"] for event in project.receiver.events()[1:40]] == missed
        assert (recovery.remaining(), staff.recover(app_id, LONG_AGO).total) == (0, 0)

    def test_a_pause_of_the_thread_moves_no_event_out_of_its_period(self, project, monkeypatch):
        app_id, since, now = project.add_endpoint(), project.store.now(), project.store.now
        with monkeypatch.context() as patch:  # A second passes after each reading of the clock.
            patch.setattr(project.store, "now", lambda: now() - timedelta(seconds=1))
            project.publish(1)
        deliver()
        assert project.staff().recover(app_id, since, everything=True).total == 1

    def test_everything_in_a_period_goes_again_as_new_requests(self, project):
        app_id = project.add_endpoint()
        project.publish(0)
        since = project.store.now()
        project.publish(1)
        until = project.store.now()
        project.publish(2)
        deliver()
        for _ in range(2):
            project.staff().recover(app_id, since, until, everything=True)
            flush_app(app_id)
        assert project.arrived() == [0, 1, 2, 1]


class TestResend:
    def test_batches_go_in_the_order_asked_and_once(self, project, receiver):
        app_id = project.add_endpoint(max_events=1)
        project.publish(*range(8))
        project.deliver_until_arrived(8)
        operations.pause(app_id)
        for request in project.requests() * 2:
            project.resend(request)
        operations.resume(app_id)
        deliver_all()
        bodies = [request.body for request in receiver.requests]
        assert bodies[8:] == bodies[:8]

    @pytest.mark.parametrize("status", [413, 500])
    def test_a_batch_that_was_split_is_not_sent_again(self, project, receiver, status):
        app_id = project.add_endpoint()
        receiver.fail(status, times=1)
        project.publish(*range(4))
        deliver()
        if status == 500:
            operations.split(app_id)
        project.deliver_until_arrived(4)
        with pytest.raises(WrongState, match="other batches"):
            project.resend(project.request(delivered=False))

    def test_a_bare_event_is_sent_again_bare(self, project, receiver):
        project.configure(endpoints={"a/b": receiver.endpoint(envelope=False)})
        buffer_event("a/b", {"events": [1]})
        deliver()
        project.resend(project.request())
        deliver()
        assert [request.body for request in receiver.requests] == [b'{"events":[1]}'] * 2

    @pytest.mark.parametrize("shape", ["batch", "bare", "mixed"])
    def test_a_request_is_stored_as_its_events_and_goes_again_the_same(
        self, project, receiver, shape
    ):
        app_id = project.add_endpoint(envelope=shape != "bare")
        if shape == "mixed":
            buffer_event(app_id, "first")
        project.publish("é\u2028" + "x" * 9000, {"n": 1e22})
        deliver_until(lambda: project.states() == ["delivered"] * 2)
        first, stored = receiver.requests[0], project.requests()[0]
        assert any(project.column("sentbatch", "body")) == (shape == "mixed")
        project.resend(stored)
        deliver()
        again = receiver.requests[-1]
        assert (again.webhook_id, again.body) == (first.webhook_id, first.body)
        assert stored.body.encode() == first.body
        assert (again is not first, len(project.attempts(stored.webhook_id))) == (True, 2)
