"""How the portal and the API show events that are outdated or expired."""

from datetime import timedelta

import pytest

from celery_webhook_batch.base.entries import DeliveryRef
from celery_webhook_batch.buffer.window import DeliveryResult
from celery_webhook_batch.hub.jobs import selection

from .reading import path_of


def drop(portal, app_id, state, *event_ids):
    refs = [DeliveryRef(event_id, generation=0) for event_id in event_ids]
    assert not portal.hub.store.save_results([DeliveryResult(app_id, ref, state) for ref in refs])


def let_the_time_pass(portal):
    """Give the type "a" so short a time in which to be sent that its events have all expired."""
    portal.configure(event_types={"a": {"expires_after": 0.001}})


class TestDroppedEvents:
    @pytest.mark.parametrize(
        ("state", "meaning"),
        [("outdated", "An event is outdated when"), ("expired", "An event expires when")],
    )
    def test_a_dropped_event_is_found_counted_and_explained(self, portal, api, state, meaning):
        app_id, customer, label = portal.add_endpoint(), portal.customer(), state.capitalize()
        dropped, waiting = portal.publish(1, 2)
        assert label not in customer.read("endpoint", app_id)
        drop(portal, app_id, state, dropped)
        found = customer.read("events", state=state)
        assert (dropped in found, waiting in found, meaning in found) == (True, False, True)
        page = customer.read("event", dropped)
        assert (label in page, meaning in page, "Dismiss" in page) == (True, True, False)
        page = customer.html("endpoint", app_id)
        assert f'state={state}">1</a>' in page.partition(f"<dt>{label}</dt>")[2]
        assert "Events left behind" not in page
        [event] = api.get("events", params={"state": state}).json()["data"]
        assert (event["id"], event["deliveries"]) == (dropped, {app_id: state})
        health = api.get(f"endpoints/{app_id}").json()["health"]
        assert (health["waiting"], health["set_aside"], health["not_sent"]) == (1, 0, 0)

    def test_very_many_are_not_all_counted(self, portal, monkeypatch):
        monkeypatch.setattr(selection, "MOST_COUNTED", 2)
        app_id, event_ids = portal.add_endpoint(), portal.publish(1, 2, 3, 4, 5)
        drop(portal, app_id, "outdated", *event_ids[:3])
        drop(portal, app_id, "expired", *event_ids[3:])
        page = portal.customer().html("endpoint", app_id)
        assert 'state=outdated">At least 2</a>' in page
        assert 'state=expired">2</a>' in page

    def test_an_outdated_event_can_be_sent_again(self, portal):
        app_id, customer = portal.add_endpoint(), portal.customer()
        [event_id] = portal.publish(1)
        drop(portal, app_id, "outdated", event_id)
        assert path_of("send-again", event_id, app_id) in customer.html("event", event_id)
        assert "will be sent again" in customer.press("send-again", event_id, app_id)
        assert portal.deliver() == [1]

    @pytest.mark.parametrize("state", ["waiting", "delivered", "set_aside", "outdated", "expired"])
    def test_nothing_offers_to_send_an_event_whose_time_has_passed(self, portal, api, state):
        app_id = portal.add_endpoint()
        [event_id] = portal.publish(1)
        other = portal.add_endpoint("/other")
        if state != "waiting":
            drop(portal, app_id, state, event_id)
        assert path_of("send-again", event_id, other) in portal.customer().html("event", event_id)
        let_the_time_pass(portal)
        page = portal.customer().html("event", event_id)
        assert "this event can no longer be sent" in page
        for untrue in ("send-again", "send it again", "is queued"):
            assert untrue not in page
        answer = api.post(f"endpoints/{app_id}/send_again", json={"event_id": event_id})
        assert answer.status_code == 409

    def test_a_jobs_dropped_events_are_neither_remaining_nor_refused(self, portal, api):
        portal.add_endpoint(event_types=["b"])
        event_ids, app_id = portal.publish(1, 2, 3), portal.add_endpoint()
        job = portal.service().backfill(app_id, portal.hub.store.now() - timedelta(hours=1))
        drop(portal, app_id, "outdated", event_ids[0])
        drop(portal, app_id, "expired", event_ids[1])
        assert job.remaining() == 1
        counts = {"total": 3, "remaining": 1, "refused": 0, "dropped": 2, "is_exact": True}
        assert api.get(f"endpoints/{app_id}/recovery").json() == counts
        text = "Past events to send: 3. Still waiting: 1. Outdated or expired since: 2."
        assert text in portal.customer().read("endpoint", app_id)

    @pytest.mark.parametrize("entry", [{"keep_latest": True}, {"expires_after": 60}])
    def test_only_an_endpoint_that_can_lose_events_is_warned(self, portal, entry):
        portal.configure(event_types={"a": {}, "stock.set": entry})
        service, warned = portal.service(), []
        for patterns in ([], ["stock.*"], ["a"]):
            app_id = portal.add_endpoint(event_types=patterns)
            assert service.health(app_id).what_next == ""
            service.pause(app_id)
            warned.append("some types are dropped" in service.health(app_id).what_next)
        assert warned == [True, True, False]
