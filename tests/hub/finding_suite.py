"""Finding, resending and erasing events through the hub's own functions, with no models."""

import json
from concurrent.futures import wait
from datetime import timedelta

import pytest

from celery_webhook_batch import (
    InvalidEvent,
    WrongState,
    buffer_event,
    buffer_events,
    flush_app,
    operations,
)
from celery_webhook_batch.hub.erasure import text_erasure
from celery_webhook_batch.hub.history import past_requests
from celery_webhook_batch.hub.search import event_search
from celery_webhook_batch.hub.search.search_terms import id_query
from celery_webhook_batch.runtime import actions
from celery_webhook_batch.testing import Reply

from .support import add_endpoint, customer_service, publish


@pytest.fixture
def add_receiver(site, hub):
    defaults = {"url": site.receiver.url, "secret": site.receiver.secret}
    return lambda tenant="t", **fields: add_endpoint(hub, tenant, **defaults | fields)


class TestFinding:
    def test_each_filter(self, hub, store, add_receiver):
        sent, off = (
            add_receiver(max_events=1),
            add_endpoint(hub, enabled=False, filter={"order_id": 42}),
        )
        values = [{"order_id": 42}, {"order": 420}, {"a": "Müller 5%"}, {"a": "muller", "b": [7]}]
        ids = publish(hub, *values)
        for other in ("T", "t ", "%"):
            add_endpoint(hub, other)
            publish(hub, *values, tenant=other)
        flush_app(sent.app_id)
        for filters, expected in [
            ({}, [3, 2, 1, 0]),
            ({"words": "order 42"}, [0]),
            ({"text": "order 42"}, []),
            ({"text": "MÜLLER"}, [2]),
            ({"text": ids[1]}, [1]),
            ({"words": request_that_carried(hub, ids[2])}, [2]),
            ({"data": {"b": ["7", 9]}}, [3]),
            ({"event_type": " A "}, [3, 2, 1, 0]),
            *(({name: " "}, []) for name in ("event_type", "since", "until", "before")),
            ({"until": ""}, []),
            ({"since": None, "until": None, "before": None}, [3, 2, 1, 0]),
            ({"state": "not_sent"}, [0]),
            ({"endpoint": off, "state": "delivered"}, []),
            ({"before": ids[2]}, [1, 0]),
            ({"since": "2020-01-01", "until": store.now()}, [3, 2, 1, 0]),
            ({"since": store.now() + timedelta(minutes=1)}, []),
        ]:
            found = event_search.events(hub, {"tenant": "t", **filters}, None)
            assert [ids.index(event.event_id) for event in found] == expected, filters
        [first] = event_search.events(hub, {"tenant": "t", "before": ids[1]}, "1")
        assert (first.data, first.deliveries) == (
            values[0],
            {sent.app_id: "delivered", off.app_id: "not_sent"},
        )
        with pytest.raises(InvalidEvent, match="since must be a time"):
            event_search.events(hub, {"since": "yesterday"}, None)

    def test_a_customer_sees_nothing_of_an_endpoint_for_all_tenants(self, hub):
        endpoint, audit = add_endpoint(hub, enabled=False), add_endpoint(hub, all_tenants=True)
        [event_id], [other] = publish(hub, 1), publish(hub, 2, tenant="u")
        customer = customer_service(hub, "t")
        assert (customer.endpoints(), customer.events(state="waiting")) == ([endpoint], [])
        assert customer.event(event_id).deliveries == {endpoint.app_id: "not_sent"}
        assert hub.store.states(other) == {audit.app_id: "waiting"}
        hub.store.delete_endpoint(audit.app_id)
        assert customer.event(event_id).deliveries == {endpoint.app_id: "not_sent"}

    def test_a_request_is_sent_again_with_its_bytes_unless_it_was_overtaken(
        self, site, hub, add_receiver
    ):
        endpoint = add_receiver(format="cloudevents", envelope=True)
        requests = site.receiver.requests
        site.receiver.fail(400, times=1)
        publish(hub, 1, 2)
        for _ in range(3):
            flush_app(endpoint.app_id)
        with pytest.raises(WrongState):
            past_requests.resend(hub, requests[0].webhook_id)
        past_requests.resend(hub, requests[1].webhook_id)
        flush_app(endpoint.app_id)
        assert (len(requests), requests[3].body) == (4, requests[1].body)
        attempts = hub.store.past_attempts(id_query(json.loads(requests[1].body)[0]["id"]))
        assert [(attempt.app_id, attempt.status) for attempt in attempts] == [
            (endpoint.app_id, status) for status in (200, 200, 400)
        ]

    def test_an_erasure_by_text_reaches_all_that_has_it_and_nothing_else(
        self, site, hub, add_receiver
    ):
        endpoint, other = add_receiver(), add_receiver("u")
        site.receiver.respond = lambda request: Reply(body="saw NIKA%40example.com")
        publish(hub, "nika@example.com", "annika@example.com")
        publish(hub, "nika@example.com", tenant="u")
        buffer_event("acme", "Nika@example.com")
        buffer_event("globex", "other")
        for app_id in (endpoint.app_id, other.app_id, "acme", "globex"):
            flush_app(app_id)
        erased = text_erasure.erase_text(hub, "nika@example.com", "t", ["acme", "globex"], False)
        assert (erased.events, erased.history, erased.answers, erased.is_finished) == (
            1,
            {"acme": 1},
            3,
            True,
        )
        left = event_search.events(hub, {}, None)
        assert [(event.tenant, event.data) for event in left] == [
            ("u", "nika@example.com"),
            ("t", "annika@example.com"),
        ]
        answers = [hub.store.past_attempts(id_query(event.event_id))[0].response for event in left]
        assert answers == ["saw NIKA%40example.com", ""]

    @pytest.mark.parametrize("spell", [json.dumps, ascii, str])
    def test_an_answer_is_erased_though_it_was_escaped_or_cut_off(self, site, hub, store, spell):
        known = spell("Known:\nMüller, " + "é" * 500)
        site.receiver.respond = lambda request: Reply(body=known)
        buffer_event("acme", 1)
        flush_app("acme")
        assert text_erasure.erase_text(hub, "Müller", None, ["acme"], False).answers == 1
        [attempt] = store.past_attempts(id_query(site.receiver.requests[0].webhook_id))
        assert (attempt.response, operations.log("acme")[0].response) == ("", "(erased)")

    def test_it_reaches_an_event_that_a_restore_has_left_in_redis(
        self, site, hub, add_receiver, back_up
    ):
        app_id, restore = add_receiver().app_id, back_up()
        publish(hub, "nika", "kim")
        site.receiver.fail(503)
        flush_app(app_id)
        restore()
        assert text_erasure.erase_text(hub, "nika", "t", [], False).redis == {app_id: 1}
        assert [json.loads(event.json)["data"] for event in operations.peek(app_id)] == ["kim"]

    def test_the_same_event_stays_if_it_is_made_afterwards(self, site, hub, store):
        buffer_event("acme", "nika")
        flush_app("acme")
        with store.atomic():
            text_erasure.erase_text(hub, "nika", None, ["acme"], False)
            site.buffer.append_and_check_schedule("acme", "nika")
        assert [event.json for event in operations.peek("acme")] == ['"nika"']

    def test_two_erasures_at_once_undo_neither(self, site, hub, store, beside, monkeypatch):
        def erase(name):
            return text_erasure.erase_text(hub, name, None, ["acme"], False)

        # Make the request count as old, so that the erasure's second pass skips it.
        monkeypatch.setattr(text_erasure, "LONGEST_LAG", timedelta(0))
        buffer_events("acme", ["nika", "erika", "kim"])
        flush_app("acme")
        with store.atomic():
            erase("nika")
            # Until it blocks on a lock.
            wait([other := beside(lambda: erase("erika"))], timeout=0.5)
        assert other.result(20).is_finished
        [left] = store.past_requests([site.receiver.requests[0].webhook_id])
        assert json.loads(left.request.body)["events"] == ["kim"]

    @pytest.mark.parametrize("is_published", [True, False])
    def test_a_resend_does_not_slip_past_an_erasure(
        self, site, hub, add_receiver, beside, monkeypatch, is_published
    ):
        def erase_first(*arguments):
            erasures.append(beside(lambda: text_erasure.erase_text(hub, "nika", "t", [], False)))
            wait(erasures, timeout=0.5)  # The erasure must not finish in this time.
            return resend(*arguments)

        app_id, erasures, resend = add_receiver().app_id, [], actions.resend
        publish(hub, "nika") if is_published else buffer_event(app_id, "nika")
        flush_app(app_id)
        monkeypatch.setattr(actions, "resend", erase_first)
        past_requests.resend(hub, site.receiver.requests[0].webhook_id)
        assert erasures[0].result().is_finished
        assert list(operations.peek(app_id)) == []


def request_that_carried(hub, event_id):
    return hub.store.past_attempts(id_query(event_id))[0].webhook_id
