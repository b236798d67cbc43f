"""Adding, changing, stopping and deleting an endpoint."""

import enum
import json
from contextlib import suppress
from datetime import date

import pytest
from standardwebhooks import Webhook

from celery_webhook_batch import WrongState, buffer_event, flush_app, operations, recover
from celery_webhook_batch.hub.endpoints import changes
from celery_webhook_batch.hub.endpoints.record import new_app_id
from celery_webhook_batch.hub.errors import InvalidEndpoint, LimitReached, NotFound
from celery_webhook_batch.operations.doctor import diagnose
from celery_webhook_batch.web import actions
from harness.processes import wait_until

from .support import LONG_AGO, deliver, deliver_all

#: Each is a field, and a value that is refused for it.
BAD_VALUES = [
    ("url", "acme.example"),
    ("url", ""),
    ("url", "http://10.0.0.1/"),
    ("url", "http://[::1]/"),
    pytest.param("url", "https://a.example/" + "x" * 3000, id="url-too long"),
    ("secret", "hunter2hunter"),
    ("headers", {"Host": "x"}),
    ("headers", ["x"]),
    ("event_types", ["order paid"]),
    ("event_types", {"a": 1}),
]


class TestEndpointFields:
    @pytest.mark.parametrize(("field", "value"), BAD_VALUES)
    def test_a_bad_value_is_refused_under_its_fields_name(self, project, field, value):
        with pytest.raises(InvalidEndpoint) as caught:
            project.add_endpoint(**{field: value})
        assert list(caught.value.problems) == [field]
        assert project.count("webhookendpoint") == 0

    @pytest.mark.parametrize(
        ("fields", "message"),
        [
            ({"event_types": ["*a" * 6]}, "at most 5 stars"),
            ({"event_types": ["a"] * 1001}, "at most 1,000"),
            ({"event_types": ["a..*"]}, "must be like"),
            ({"filter": {"a": {"b": 1}}}, "dotted path"),
            ({"filter": {"a": []}}, "would match no event"),
            ({"filter": {"a": list(range(201))}}, "200 values"),
            ({"filter": dict.fromkeys("abcdefghijk", 1)}, "10 paths"),
            ({"filter": {"a": "x" * 9000}}, "8,192 bytes"),
            ({"filter": "[" * 9000}, "JSON object"),
            ({"metadata": [1]}, "JSON object"),
            ({"metadata": {"a": "\0"}}, "NUL"),
            ({"format": "slak"}, "'slak' is not"),
            ({"ca_cert": "/etc/ssl/certs/ca-certificates.crt"}, "must be PEM"),
        ],
    )
    def test_a_refusal_says_what_is_wrong(self, project, fields, message):
        with pytest.raises(InvalidEndpoint, match=message):
            project.add_endpoint(**fields)

    def test_the_tenant_is_fixed_and_may_be_an_enum(self, project):
        tenants = enum.Enum("Tenants", {"A": "a"}, type=str)
        app_id = project.add_endpoint("a")
        project.publish(1, tenant=tenants.A)
        assert operations.status(app_id).events == 1
        with pytest.raises(InvalidEndpoint, match="cannot change"):
            project.change(app_id, tenant="b")

    def test_an_endpoints_options_apply(self, project, receiver):
        project.add_endpoint(
            path="/bare", envelope=False, success_statuses="409", rate_limit=" 500 /S"
        )
        project.add_endpoint(path="/pairs", max_events="2")
        receiver.respond = lambda request: 409 if request.path == "/bare" else 200
        project.publish(*range(4))
        deliver_all()
        bare = [request.body for request in receiver.requests if request.path == "/bare"]
        assert [json.loads(body)["data"] for body in bare] == [0, 1, 2, 3]
        assert [len(request.events) for request in receiver.batches("/pairs")] == [2, 2]
        with pytest.raises(InvalidEndpoint) as caught:
            project.add_endpoint(concurrency=1000)
        assert list(caught.value.problems) == ["concurrency"]

    def test_an_app_id_that_nothing_could_be_sent_to_is_refused(self, project):
        with pytest.raises(InvalidEndpoint, match="ep_ and 32 hex digits"):
            project.add_endpoint(app_id="wh_123")
        app_id = project.add_endpoint(app_id=f" EP_{'A' * 32} ")
        assert app_id == "ep_" + "a" * 32
        with pytest.raises(InvalidEndpoint, match="cannot change"):
            project.change(app_id, app_id=new_app_id())

    def test_a_bad_app_id_that_is_stored_is_reported(self, site, project):
        project.add_endpoint()
        project.set_column("webhookendpoint", "app_id", "wh_123")
        project.publish(1)
        [finding] = [found for found in diagnose(site.current, 0.01) if found.check == "database"]
        assert (finding.level, "'wh_123'" in finding.message) == ("problem", True)
        assert project.customer().health("wh_123").state == "failing"


class TestChangingAnEndpoint:
    def test_rotation_signs_with_both_until_the_grace_ends(self, project, receiver):
        def signatures():
            operations.ping(app_id)
            return len(receiver.requests[-1].headers["webhook-signature"].split())

        app_id, staff = project.add_endpoint(), project.staff()
        secrets = [receiver.secret, staff.rotate_secret(app_id), staff.rotate_secret(app_id)]
        assert signatures() == 3
        for secret in secrets:
            Webhook(secret).verify(receiver.requests[-1].body, receiver.requests[-1].headers)
        newest = staff.rotate_secret(app_id, grace=0.2)
        wait_until(lambda: signatures() == 1)
        assert newest not in repr(project.endpoint(app_id))

    def test_changes_beside_rotations_undo_none(self, project, receiver, beside):
        def rotate():
            return [changes.rotate_secret(project.hub, app_id, 600, None).secret for _ in range(10)]

        app_id = project.add_endpoint()
        rotations = beside(rotate)
        while not rotations.done():
            project.change(app_id, description=str(project.store.now()))
        newest_first = [*reversed(rotations.result()), receiver.secret]
        assert project.endpoint(app_id).as_endpoint().secrets == newest_first

    @pytest.mark.parametrize("status", [410, 500])
    @pytest.mark.parametrize("field", ["url", "secret", "description"])
    def test_a_new_url_or_secret_resumes_and_retries_at_once(
        self, project, receiver, status, field
    ):
        app_id = project.add_endpoint()
        receiver.fail(status, times=1)
        project.publish(1)
        deliver()
        if field == "secret":
            project.staff().rotate_secret(app_id)
        else:
            project.change(app_id, **{field: receiver.url + "/new"})
        deliver()
        assert project.arrived() == ([] if field == "description" else [1])


#: Each way of making an endpoint send something. Each takes the project and the app id.
WAYS_TO_SEND = {
    "publish": lambda project, _: project.publish(2),
    "publish in a transaction": lambda project, _: project.in_a_transaction(project.publish, 2),
    "buffer_event": lambda _, app_id: buffer_event(app_id, 2),
    "buffer_event in a transaction": lambda project, app_id: project.in_a_transaction(
        buffer_event, app_id, 2
    ),
    "resend": lambda project, _: project.resend(project.request()),
    "skip and replay": lambda _, app_id: (operations.skip(app_id), operations.replay(app_id)),
    "split": lambda _, app_id: operations.split(app_id),
    "a new secret": lambda project, app_id: project.staff().rotate_secret(app_id),
    "recovery": lambda *_: recover(),
    "recover": lambda project, app_id: project.staff().recover(app_id, LONG_AGO, everything=True),
    "resume": lambda _, app_id: operations.resume(app_id),
    "ping": lambda _, app_id: operations.ping(app_id),
}


class TestStoppingAnEndpoint:
    def test_disabling_by_hand_holds_its_events_until_it_is_enabled(self, project):
        app_id = project.add_endpoint()
        project.publish(1)
        for enabled, expected in [(False, []), (True, [1])]:
            project.change(app_id, enabled=enabled)
            deliver()
            assert project.arrived() == expected

    @pytest.mark.parametrize("way", WAYS_TO_SEND)
    def test_a_disabled_endpoint_gets_nothing_by_any_path(self, project, receiver, way):
        app_id = project.add_endpoint()
        receiver.fail(times=1)
        project.publish(1)
        deliver()
        operations.retry(app_id)  # Due now, so that only the disabling holds it back.
        project.change(app_id, enabled=False)
        with suppress(WrongState):
            WAYS_TO_SEND[way](project, app_id)
        deliver()
        assert len(receiver.requests) == 1

    def test_only_a_resume_ends_a_persons_pause(self, project, receiver):
        app_id = project.add_endpoint()
        operations.pause(app_id)
        project.publish(1)
        project.change(app_id, url=receiver.url + "/new")
        project.staff().rotate_secret(app_id)
        project.change(app_id, enabled=False)
        project.publish("not sent")
        project.change(app_id, enabled=True)
        deliver()
        assert (receiver.requests, operations.status(app_id).state) == ([], "paused")
        operations.resume(app_id)
        deliver()
        assert [event["data"] for event in receiver.requests[0].events] == [1]

    @pytest.mark.parametrize("first", ["pause", "disable", "a worker"])
    @pytest.mark.parametrize("then", ["pause", "disable", "hold"])
    def test_staff_can_hold_an_endpoint_that_is_stopped_already(self, project, first, then):
        app_id, customer = project.add_endpoint(), project.customer()
        if first == "a worker":
            project.overwrite(app_id, enabled=False, disabled_reason="It failed.")
        else:
            getattr(customer, first)(app_id)
        actions.ACTIONS[then].run(project.staff(), app_id)
        for undo in (customer.enable, customer.resume, customer.delete):
            with pytest.raises(WrongState, match="staff"):
                undo(app_id)

    @pytest.mark.parametrize("redis_is_up", [True, False])
    def test_deleting_an_endpoint_purges_its_data(self, site, project, relay, redis_is_up):
        project.configure(redis_url=relay.url)
        app_id = project.add_endpoint()
        project.receiver.fail()
        project.publish(1)
        deliver()
        with project.rolled_back():
            project.staff().delete(app_id)
        assert operations.status(app_id).events == 1
        relay.fault = lambda chunk: None if redis_is_up else "reset"
        project.staff().delete(app_id)
        relay.fault = lambda chunk: None
        if not redis_is_up:
            recover()
        assert site.redis.client.keys(f"*{app_id}") == []
        assert (project.count("sentbatch"), project.count("batchattempt")) == (0, 0)
        buffer_event(app_id, "a straggler")
        project.set_column("pendingsync", "due_at", project.store.now())
        recover()
        assert (operations.statuses(), project.count("pendingsync")) == ([], 0)


class TestACustomersService:
    def test_limits(self, project):
        customer, app_id = project.customer(), project.add_endpoint()
        for _ in range(19):
            customer.create(url="https://a.example")
        with pytest.raises(LimitReached):
            customer.create(url="https://a.example")
        for _ in range(10):
            customer.send_test(app_id)
        with pytest.raises(LimitReached):
            customer.send_test(app_id)
        with pytest.raises(InvalidEndpoint, match="concurrency, tenant"):
            customer.update(app_id, tenant="other", concurrency=9)

    def test_a_repeated_key_returns_the_first_endpoint_even_at_the_limit(self, project):
        customer = project.customer()
        customer.most_endpoints = 1
        first, second = (
            customer.create(url=f"https://{name}.example", idempotency_key="k") for name in "ab"
        )
        assert customer.endpoints() == [first] == [second]

    def test_a_key_that_is_used_again_after_a_delete_makes_a_new_app(self, project):
        customer = project.customer()
        first = customer.create(url="https://a.example", idempotency_key="k")
        customer.delete(first.app_id)
        assert customer.create(url="https://a.example", idempotency_key="k").app_id != first.app_id

    def test_an_endpoints_life_from_a_bad_edit_to_its_deletion(self, project, search_requests):
        customer, app_id = project.customer(), project.add_endpoint()
        with pytest.raises(InvalidEndpoint) as caught:
            customer.update(app_id, url="http://10.0.0.1/", rate_limit="often")
        assert caught.value.problems.keys() == {"url", "rate_limit"}
        with pytest.raises(NotFound):
            project.customer("T").endpoint(app_id)
        customer.most_endpoints = 1
        with pytest.raises(LimitReached):
            customer.create(url=project.receiver.url)
        assert customer.send_test(app_id).delivered
        customer.disable(app_id)
        project.publish(1, 2)
        customer.enable(app_id)
        recovery = customer.recover(app_id, date(2020, 1, 1))
        assert (customer.health(app_id).not_sent, recovery.remaining()) == (0, 2)
        flush_app(app_id)
        assert (project.arrived()[1:], recovery.remaining()) == ([1, 2], 0)
        customer.delete(app_id)
        assert project.events() == search_requests("t") == []
