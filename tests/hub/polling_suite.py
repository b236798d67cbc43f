"""Endpoints that poll. What is specific to HTTP is tested in the API's suite."""

import copy
import json
from datetime import timedelta

import pytest

from celery_webhook_batch import Format, WrongState, buffer_event, flush_app, operations, recover
from celery_webhook_batch.base.entries import DeliveryRef
from celery_webhook_batch.delivery.composer import Unrenderable
from celery_webhook_batch.hub.erasure import event_erasure
from celery_webhook_batch.hub.errors import InvalidEndpoint
from celery_webhook_batch.hub.events import cursors, polling
from celery_webhook_batch.hub.search import search_terms

from .support import customer_service, overwrite, publish, staff_service


class Poller:
    def __init__(self, hub, **fields):
        self.hub, self.service = hub, customer_service(hub, "t")
        made = staff_service(hub, "t").create(kind=" Poll", **fields)
        self.app_id, self.secret, self.cursor = made.app_id, made.secret, None

    def fetch(self, ack=None, most=None):
        endpoint = polling.endpoint_with(self.hub, self.secret)
        rows = cursors.decode(self.app_id, ack) if ack else []
        events, self.cursor, _ = polling.poll(self.hub, endpoint, rows, most)
        found = map(json.loads, events)
        return [event.get("data", event) if isinstance(event, dict) else event for event in found]

    def drain(self, most=None):
        found = self.fetch(None, most)
        while self.cursor:
            found += self.fetch(self.cursor, most)
        return found

    @property
    def health(self):
        return self.service.health(self.app_id)


@pytest.fixture
def poller(hub):
    return Poller(hub)


def make_silent(store, app_id, days):
    overwrite(store, app_id, silent_since=store.now() - timedelta(days=days))


class TestPolling:
    def test_a_lost_answer_comes_again_and_an_acknowledgement_can_be_repeated(
        self, hub, store, poller
    ):
        ids = publish(hub, 1, 2, 3)
        assert (poller.fetch(most=2), poller.fetch(most=2)) == ([1, 2], [1, 2])
        first = poller.cursor
        assert (poller.fetch(first), poller.fetch(first)) == ([3], [3])
        [attempt] = store.past_attempts(search_terms.id_query(ids[0]))
        assert (attempt.delivered, store.states(ids[0])) == (True, {poller.app_id: "delivered"})
        poller.service.send_again(ids[0], poller.app_id)
        assert poller.fetch(first) == [1, 3]

    def test_an_earlier_event_that_shows_later_is_not_passed_over(self, hub, poller):
        """An event appears late in this way when its transaction commits late."""
        poller.service.disable(poller.app_id)
        [earlier] = publish(hub, "earlier")
        poller.service.enable(poller.app_id)
        publish(hub, "later")
        assert poller.fetch() == ["later"]
        poller.service.send_again(earlier, poller.app_id)
        assert poller.fetch(poller.cursor) == ["earlier"]

    def test_another_endpoints_cursor_acknowledges_nothing(self, hub, poller):
        other = Poller(hub)
        publish(hub, 1)
        other.fetch()
        with pytest.raises(ValueError, match="not a cursor"):
            poller.fetch(other.cursor)
        assert poller.fetch() == [1]

    def test_a_made_up_cursor_leaves_another_tenants_history_alone(self, hub, store, poller):
        staff_service(hub, "other").create(kind="poll")
        [foreign_id] = publish(hub, 1, tenant="other")
        poller.fetch(cursors.encode(poller.app_id, [DeliveryRef(foreign_id, 0)]))
        assert store.past_attempts(search_terms.id_query(foreign_id)) == []
        assert list(store.states(foreign_id).values()) == ["waiting"]

    def test_two_pollers_lose_nothing(self, hub, store, poller, beside):
        twins = [copy.copy(poller) for _ in range(2)]
        publish(hub, *range(60))
        found = [beside(lambda twin=twin, n=n: twin.drain(3 + n)) for n, twin in enumerate(twins)]
        assert {value for future in found for value in future.result()} == set(range(60))
        assert poller.health.waiting == 0

    def test_it_costs_workers_and_redis_nothing(self, site, hub, store, poller):
        site.redis.client.config_resetstat()
        service, app_id = poller.service, poller.app_id
        service.disable(app_id)
        [event_id] = publish(hub, 1)
        service.enable(app_id, catch_up=True)
        service.pause(app_id)
        publish(hub, 2)
        with pytest.raises(WrongState, match="paused"):
            poller.fetch()
        service.resume(app_id)
        assert poller.drain() == [1, 2]
        service.send_again(event_id, app_id)
        assert poller.health.waiting == 1
        assert site.redis.client.info("commandstats").keys() <= {
            "cmdstat_config|resetstat",
            "cmdstat_config",
        }
        operations.pause(app_id)
        operations.resume(app_id)
        recover()
        assert (site.redis.client.keys(f"*{app_id}*"), site.queued()) == ([], [])
        assert operations.statuses() == []
        site.redis.kill()
        with pytest.raises(WrongState, match="No events are set aside"):
            service.replay(app_id)
        assert (poller.drain(), poller.health.state) == ([1], "healthy")

    def test_types_filters_recovery_and_erasure_apply(self, site, hub, store):
        poller = Poller(hub, event_types=["a"], filter={"n": [1, 2, 3]})
        ids = publish(hub, *({"n": n} for n in range(5)))
        assert poller.fetch() == [{"n": 1}, {"n": 2}, {"n": 3}]
        event_erasure.erase(hub, [ids[1]])
        assert poller.fetch(poller.cursor) == []
        event_erasure.erase(hub, [ids[2]])
        assert poller.service.recover(poller.app_id, "2020-01-01", everything=True).total == 1
        assert (poller.drain(), site.redis.client.keys(f"*{poller.app_id}*")) == ([{"n": 3}], [])

    def test_its_format_applies_and_one_bad_event_is_set_aside(self, site):
        def render(event, endpoint):
            return f"{endpoint.tenant}:{10 // event['data']}".encode()

        site.configure(formats={"text": Format(render)}).app()
        hub = site.runtime.hub
        patient, quick = (
            Poller(hub, format="text", set_aside_after=seconds) for seconds in (300, 0)
        )
        publish(hub, 1, 0, 2)
        assert patient.fetch() == quick.fetch() == ["t:10"]
        with pytest.raises(Unrenderable):
            patient.fetch(patient.cursor)
        assert (patient.health.state, "sender's side" in patient.health.why) == ("late", True)
        assert quick.fetch(quick.cursor) + quick.drain() == ["t:5"]
        assert (quick.health.set_aside, quick.service.replay(quick.app_id)) == (1, 1)

    def test_its_health_says_when_it_polled_and_silence_disables_it(self, site, hub, store, poller):
        assert (poller.health.state, poller.health.waiting) == ("unpolled", 0)
        poller.fetch()
        assert (poller.health.state, poller.health.why[:25]) == (
            "healthy",
            "This endpoint last polled",
        )
        for days, state in [(29, "healthy"), (31, "disabled")]:
            make_silent(store, poller.app_id, days)
            recover()
            assert poller.health.state == state
        assert "disabled because it went too long without polling" in poller.health.why
        publish(hub, "missed")
        poller.service.enable(poller.app_id, catch_up=True)
        recover()
        assert poller.drain() == ["missed"]

    def test_its_secret_rotates_and_no_other_opens_it(self, site, hub, poller):
        def opens(secret):
            return polling.endpoint_with(hub, secret) is not None

        new = poller.service.rotate_secret(poller.app_id)
        guessed = new[:-8] + "A" * 8
        assert list(map(opens, [poller.secret, new, guessed, "", "é"])) == [
            True,
            True,
            False,
            False,
            False,
        ]
        poller.service.end_old_secrets(poller.app_id)
        assert not opens(poller.secret)

    def test_what_is_only_for_requests_is_refused(self, site, hub, poller):
        staff = staff_service(hub, "t")
        for fields in [
            {"url": "https://a.example"},
            {"secret": site.receiver.secret},
            {"headers": {"a": "b"}},
        ]:
            with pytest.raises(InvalidEndpoint):
                staff.create(kind="poll", **fields)
            with pytest.raises(InvalidEndpoint):
                staff.update(poller.app_id, **fields)
        with pytest.raises(InvalidEndpoint, match="cannot change"):
            staff.update(poller.app_id, kind="push")
        for act in (staff.send_test, staff.retry, staff.skip, operations.ping):
            with pytest.raises(WrongState, match="polls"):
                act(poller.app_id)

    def test_an_event_of_buffer_event_is_kept_where_status_shows_it(self, hub, poller, caplog):
        buffer_event(poller.app_id, "unpublished")
        publish(hub, 1)
        flush_app(poller.app_id)
        [status] = operations.statuses()
        assert (status.paused_reason, "only published events" in caplog.text) == ("poll", True)
        assert poller.drain() == [1]
