"""Nothing keeps a stored endpoint blocked once it would accept its events."""

import json
import time

import pytest

from celery_webhook_batch import InvalidEvent, operations
from celery_webhook_batch.runtime import actions

from .support import deliver, deliver_until


def seconds_to_wait(app_id):
    return operations.status(app_id).next_attempt_at.timestamp() - time.time()


class TestRefusals:
    @pytest.fixture
    def project(self, project):
        project.configure(retry_base=0.001, retry_max=0.001)
        return project

    @pytest.mark.parametrize("status", [404, 409, 413])
    def test_one_refused_event_is_set_aside(self, project, receiver, status):
        project.add_endpoint(set_aside_after=0.02)
        receiver.respond = lambda request: status if b'"data":1' in request.body else 200
        project.publish(*range(3))
        deliver_until(lambda: "waiting" not in project.states())
        assert project.states() == ["delivered", "set_aside", "delivered"]

    def test_several_events_in_a_row_that_are_too_large_are_set_aside(self, project, receiver):
        project.add_endpoint(set_aside_after=0.02)
        receiver.respond = lambda request: 413 if len(request.body) > 100_000 else 200
        project.publish(*["x" * 200_000] * 4, "small")
        deliver_until(lambda: "waiting" not in project.states())
        assert project.states() == ["set_aside"] * 4 + ["delivered"]

    def test_no_event_is_blamed_once_others_were_refused_too(self, project, receiver):
        app_id = project.add_endpoint(set_aside_after=0.02)
        receiver.fail(400)
        project.publish(*range(9))
        deliver_until(lambda: b'"data":3' in b"".join(r.body for r in receiver.requests[8:]))
        health = project.customer().health(app_id)
        assert (health.state, health.refuses_one_event) == ("failing", False)
        assert "One event" not in health.why

    def test_no_event_is_blamed_if_the_last_one_was_refused_and_skipped(self, project, receiver):
        app_id, customer, blamed = project.add_endpoint(), project.customer(), []
        for status in (400, 400, 200, 400):
            receiver.fail(status)
            project.publish(status)
            deliver()
            blamed.append(customer.health(app_id).refuses_one_event)
            if operations.status(app_id).attempts:
                customer.skip(app_id)
        assert blamed == [True, False, False, True]


def test_a_chats_404_stops_its_endpoint_and_is_not_called_a_410(project, receiver, mails):
    app_id = project.add_endpoint(format="slack", notify_email="ops@shop.example")
    receiver._verify = False
    receiver.fail(404)
    project.publish(1)
    deliver()
    health = project.customer().health(app_id)
    assert (health.state, health.waiting, "chat service" in health.why) == ("gone", 1, True)
    [(_, _, text)] = mails
    assert "no longer exists" in text


class TestChangingTheRateLimit:
    @pytest.mark.parametrize("new_limit", ["100/s", None])
    def test_a_wider_limit_applies_at_once(self, project, new_limit):
        app_id = project.add_endpoint(rate_limit="1/h", envelope=False)
        project.publish(1, 2)
        deliver(2)
        assert (project.arrived(), seconds_to_wait(app_id) > 3500) == ([1], True)
        project.customer().update(app_id, rate_limit=new_limit)
        project.deliver_until_arrived(2)

    def test_another_change_does_not_end_the_wait(self, project):
        app_id = project.add_endpoint(rate_limit="1/h", envelope=False)
        project.publish(1, 2)
        deliver()
        project.customer().update(app_id, headers={"A": "b"})
        deliver()
        assert (project.arrived(), seconds_to_wait(app_id) > 3500) == ([1], True)

    def test_a_change_during_a_request_is_not_followed_by_the_old_wait(
        self, site, project, receiver
    ):
        app_id = project.add_endpoint(rate_limit="1/h", envelope=False)
        receiver.respond = lambda _: actions.act(site.runtime, "restart", app_id) and None
        project.publish(1, 2)
        site.redis.client.delete("celery")
        deliver()
        assert (project.arrived(), len(site.queued())) == ([1], 1)


class TestChangingTheUrlAfterALostAnswer:
    @pytest.fixture
    def app_id(self, project, receiver):
        app_id = project.add_endpoint(path="/old")
        receiver.fail(502, times=1)
        project.publish(1)
        deliver()
        return app_id

    @pytest.mark.parametrize("in_steps", [False, True])
    def test_a_new_url_gets_its_new_format(self, project, receiver, app_id, in_steps):
        if in_steps:
            receiver.fail(400, times=1)
            project.change(app_id, url=f"{receiver.url}/new")
            deliver()
        project.change(app_id, url=f"{receiver.url}/new", format="cloudevents")
        deliver()
        assert b"specversion" in receiver.batches("/new")[0].body

    def test_a_new_url_that_may_have_accepted_it_gets_the_same_request(
        self, project, receiver, app_id
    ):
        receiver.fail(502, times=1)
        project.change(app_id, url=f"{receiver.url}/new")
        deliver()
        project.change(app_id, format="cloudevents")
        deliver()
        assert [request.body for request in receiver.requests] == [receiver.requests[0].body] * 3

    def test_a_new_url_alone_gets_the_same_request(self, project, receiver, app_id):
        project.change(app_id, url=f"{receiver.url}/new")
        deliver()
        first, again = receiver.requests
        assert (again.path, again.webhook_id, again.body) == ("/new", first.webhook_id, first.body)


class TestDeepData:
    def test_publish_takes_a_hundred_levels(self, project):
        project.add_endpoint(format="cloudevents")
        project.publish(json.loads("[" * 100 + "]" * 100))
        with pytest.raises(InvalidEvent, match="more than 100 levels"):
            project.publish(json.loads("[" * 101 + "]" * 101))
        deliver()
        assert project.states() == ["delivered"]

    @pytest.mark.parametrize(
        ("format_name", "first_state"), [("cloudevents", "delivered"), ("slack", "set_aside")]
    )
    def test_what_an_earlier_release_stored_can_be_shown_and_blocks_nothing(
        self, project, receiver, format_name, first_state
    ):
        project.configure(retry_base=0.001, retry_max=0.001)
        app_id, receiver._verify = (
            project.add_endpoint(format=format_name, set_aside_after=0),
            False,
        )
        deep = "[" * 200_000 + "]" * 200_000
        [event_id] = project.publish("deep")
        [body] = project.column("webhookevent", "body")
        project.set_column("webhookevent", "body", body.replace('"deep"', deep))
        project.publish(2)
        deliver_until(lambda: "waiting" not in project.states())
        assert project.states() == [first_state, "delivered"]
        render_error = operations.status(app_id).render_error or ""
        assert ("RecursionError" in render_error) == (first_state == "set_aside")
        assert project.customer().event(event_id).data == deep
