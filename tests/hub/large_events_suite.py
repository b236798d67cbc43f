"""What large events take of the database, of Redis and of a worker's time."""

import json
from unittest.mock import Mock

import pytest

from celery_webhook_batch import Format, WrongState, buffer_event, flush_app, operations
from celery_webhook_batch.buffer import Wakeup
from celery_webhook_batch.delivery import composer, window_filler
from celery_webhook_batch.delivery.hub_protocol import WindowSpace
from celery_webhook_batch.hub.endpoints import redis_sync
from celery_webhook_batch.hub.store import history

from .support import deliver, deliver_until, in_redis

TEXT = 'Grüße, "nika" \\ ' + "word " * 20_000
#: One such event is more than a failing endpoint may keep in Redis.
LARGE = 300_000
FORMATS = {
    "flat": Format(lambda event, _: {"shop": "Lantern Works", **event["data"]}, batch=True),
    "upper": Format(lambda event, _: {"text": event["data"]["text"].upper()}),
}


@pytest.fixture
def quick_retries(project):
    project.configure(formats=FORMATS, retry_base=0.001, retry_max=0.001)


def publish_large(project, *numbers):
    for number in numbers:
        project.publish({"n": number, "file": "x" * LARGE})


def numbers_arrived(project):
    return [data["n"] for data in project.arrived()]


@pytest.mark.usefixtures("quick_retries")
class TestRenderedBodiesOfLargeEvents:
    @pytest.mark.parametrize("data", [{"text": TEXT}, [TEXT, 1], TEXT], ids=type)
    @pytest.mark.parametrize(
        "fields", [{}, {"envelope": True}, {"tenant": "*", "all_tenants": True}], ids=str
    )
    def test_the_data_is_stored_once_and_a_resend_has_the_same_bytes(
        self, project, receiver, data, fields
    ):
        app_id = project.add_endpoint(format="cloudevents", **fields)
        event_id, *_ = project.publish(data, "small", data)
        deliver(3)
        sent = list(receiver.requests)
        assert len(project.dump("sentbatch")) < 4000
        assert [request.body.encode() for request in project.requests()] == [r.body for r in sent]
        for length in (50, 250, 300, 5000):
            start = sent[0].body.decode()[:length]
            assert project.store.rendered_starts(event_id, length) == {app_id: start}
        project.resend(project.requests()[0])
        deliver()
        [again] = receiver.requests[len(sent) :]
        assert (again.webhook_id, again.body) == (sent[0].webhook_id, sent[0].body)

    def test_an_event_from_buffer_event_is_not_stored_again_as_rendered(self, project, receiver):
        app_id = project.add_endpoint(format="cloudevents", envelope=True)
        buffer_event(app_id, {"text": TEXT})
        project.publish({"other": TEXT})
        deliver()
        assert len(project.column("sentbatch", "rendered")[0]) < 1000
        assert project.request().body.encode() == receiver.requests[0].body
        project.erase_text("nika", tenant="t")
        assert "nika" not in project.everything()

    @pytest.mark.parametrize(
        ("format_name", "text", "events_left"),
        [("flat", "nika", 0), ("flat", "lantern works", 1), ("upper", "nika", 0)],
    )
    def test_an_erasure_finds_every_copy(
        self, project, search_requests, format_name, text, events_left
    ):
        project.add_endpoint(format=format_name)
        project.publish({"text": TEXT})
        deliver()
        request = project.request()
        assert search_requests(text) == [request.webhook_id]
        assert project.erase_text(text, tenant="t").is_finished
        assert (text in project.everything(), len(project.events())) == (False, events_left)
        with pytest.raises(WrongState):
            project.resend(request)

    def test_a_body_is_split_into_words_only_at_its_first_attempt(
        self, project, receiver, monkeypatch
    ):
        monkeypatch.setattr(history, "search_text_of", split := Mock(wraps=history.search_text_of))
        project.add_endpoint(format="upper")
        receiver.fail(503, times=2)
        project.publish({"text": TEXT})
        deliver_until(lambda: project.count("batchattempt") == 3)
        assert split.call_count == 1
        assert {request.body for request in receiver.requests} == {project.request().body.encode()}

    def test_cloudevents_does_not_decode_the_data_of_a_published_event(
        self, project, receiver, monkeypatch
    ):
        monkeypatch.setattr(composer, "render_event", render := Mock(wraps=composer.render_event))
        project.add_endpoint("*", format="cloudevents", all_tenants=True)
        project.publish({"text": TEXT, "n": 0}, tenant="é" * 255)
        deliver()
        [(settings, name, rendered_part)] = [call.args for call in render.call_args_list]
        assert len(rendered_part) < 1000
        event = json.loads(rendered_part) | {"data": {"text": TEXT, "n": 0}}
        whole = render(settings, name, json.dumps(event), **render.call_args.kwargs)
        assert receiver.requests[0].body == whole


@pytest.mark.usefixtures("quick_retries")
class TestRedisMemoryOfLargeEvents:
    @pytest.mark.parametrize("status", [503, 500, 504])
    def test_a_failing_endpoint_holds_only_its_next_request(self, site, project, receiver, status):
        project.add_endpoint(set_aside_after=3600)
        receiver.fail(status, times=3)
        publish_large(project, 1, 2, 3)
        deliver_until(lambda: len(receiver.requests) == 3)
        assert len(in_redis(site)) // LARGE == 1
        project.deliver_until_arrived(3)
        assert numbers_arrived(project) == [1, 2, 3]
        assert len({(request.webhook_id, request.body) for request in receiver.requests[:4]}) == 1

    def test_an_endpoint_that_fails_while_it_drains_gives_its_window_back(
        self, site, project, receiver
    ):
        project.add_endpoint()
        project.publish({"n": 0})
        deliver()
        receiver.fail(503, times=1)
        publish_large(project, 1, 2, 3, 4, 5)
        deliver()
        assert len(in_redis(site)) // LARGE == 1
        project.deliver_until_arrived(6)
        assert numbers_arrived(project) == [0, 1, 2, 3, 4, 5]

    @pytest.mark.parametrize(("status", "events_kept"), [(503, 0), (504, 1)])
    def test_a_paused_endpoint_keeps_only_a_request_that_may_have_been_accepted(
        self, site, project, receiver, status, events_kept
    ):
        app_id = project.add_endpoint()
        receiver.fail(status, times=1)
        publish_large(project, 1, 2)
        deliver()
        project.staff().pause(app_id)
        flush_app(app_id)
        assert len(in_redis(site)) // LARGE == events_kept
        assert operations.status(app_id).events == 2
        project.staff().resume(app_id)
        project.deliver_until_arrived(2)
        assert numbers_arrived(project) == [1, 2]
        first, second, _ = receiver.requests
        assert ((first.webhook_id, first.body) == (second.webhook_id, second.body)) == events_kept

    def test_events_from_buffer_event_are_never_given_back(self, project, receiver):
        app_id = project.add_endpoint(max_bytes=4 * LARGE)
        receiver.fail(503, times=1)
        buffer_event(app_id, {"data": {"n": 1}})
        publish_large(project, 2)
        deliver()
        buffer_event(app_id, {"data": {"n": 3, "file": "x" * LARGE}})
        project.staff().pause(app_id)
        flush_app(app_id)
        project.staff().resume(app_id)
        project.deliver_until_arrived(3)
        assert numbers_arrived(project) == [1, 2, 3]

    def test_a_fill_that_began_earlier_cannot_overtake_what_was_given_back(self, site, project):
        app_id, window = project.add_endpoint(), site.runtime.window
        project.publish({"n": 1})
        wakeups = [Wakeup(app_id, "")]
        window_filler.prepare(project.hub, site.runtime.routes, window, wakeups)
        project.publish({"n": 2})
        [opening] = window.open(wakeups)
        pages = project.hub.read_deliveries([WindowSpace(app_id, opening.rows, 10, LARGE, False)])
        window.park(wakeups[0])
        window.fill([(opening, pages[app_id])])
        redis_sync.restart(project.hub, app_id)
        project.deliver_until_arrived(2)
        assert numbers_arrived(project) == [1, 2]


@pytest.mark.usefixtures("quick_retries")
class TestQueuedAttemptsOfLargeEvents:
    @pytest.mark.parametrize(
        ("format_name", "megabytes"), [("standard", 0), ("cloudevents", 0), ("upper", 4)]
    )
    def test_they_take_little_memory_and_hold_back_no_other_endpoint(
        self, site, project, monkeypatch, format_name, megabytes
    ):
        queue = site.runtime.attempt_queue
        monkeypatch.setattr(queue._budget, "_free", 10**6)
        for _ in range(2):
            project.add_endpoint(format=format_name)
        project.publish({"text": "x" * 2 * 10**6})
        with monkeypatch.context() as patch:
            patch.setattr(queue, "write", lambda: None)
            deliver()
        sizes = [len(report.batch.joined + (report.batch.rendered or b"")) for report in queue._new]
        assert (len(sizes), sum(sizes) // 10**6) == (2, megabytes)
        assert not queue.holds_back("quiet")
        queue.write()
        sent = {request.body for request in project.receiver.requests}
        assert {request.body.encode() for request in project.requests()} == sent
