"""Sending and dismissing many past events, in the portal and through the API."""

import re

from celery_webhook_batch.hub.jobs import runner, selection

from .reading import fields_of, path_of, text_of


def counts_shown(page):
    return re.findall(r'name="choice" value="(\w+)".*?<strong>(.*?)</strong>', page)


class TestSendingPastEvents:
    def test_each_choice_is_counted_before_it_is_confirmed(self, portal):
        app_id, customer = portal.add_endpoint(event_types=["b"]), portal.customer()
        portal.publish(1, 2, 3)
        portal.service().update(app_id, event_types=[])
        portal.publish(4, 5)
        portal.deliver()
        page = customer.html("recover", app_id)
        assert counts_shown(page) == [
            ("recover", "0 events"),
            ("backfill", "3 events"),
            ("everything", "2 events"),
        ]
        assert "Nothing is stored from before you added your first endpoint." in page
        form = fields_of(page) | {"choice": "backfill", "send": "1"}
        text = customer.press("recover", app_id, **form)
        assert ("3 events will be sent" in text, "Still waiting: 3." in text) == (True, True)
        assert "submitted twice" in customer.press("recover", app_id, **form)
        assert portal.deliver() == [4, 5, 1, 2, 3]
        assert "Past events to send: 3. None is left." in customer.read("endpoint", app_id)

    def test_a_period_that_was_not_counted_is_shown_and_not_sent(self, portal):
        app_id, customer = portal.add_endpoint(), portal.customer()
        portal.publish(1)
        portal.deliver()
        changed = {"since": "2020-01-01T00:00", "choice": "everything", "send": "1"}
        assert "The period has changed" in customer.fill_in("recover", app_id, **changed)
        assert "Choose which events" in customer.fill_in("recover", app_id, send="1")
        assert "must not end before" in customer.fill_in("recover", app_id, until="2020-01-01")
        assert portal.deliver() == [1]

    def test_a_large_job_says_at_least_until_it_knows_its_total(self, portal, monkeypatch):
        monkeypatch.setattr(selection, "_ROWS_IN_A_PAGE", 2)
        monkeypatch.setattr(selection, "MOST_COUNTED", 5)
        app_id, customer = portal.add_endpoint(), portal.customer()
        customer.press("act", app_id, "disable")
        portal.publish(*range(20))
        text = customer.press("act", app_id, "catch-up")
        assert "At least 5 events will be sent" in text
        assert re.search("Waiting ?At least 5", text)
        assert "Past events to send: at least 7." in text
        while runner.run_jobs(portal.hub):
            pass
        assert "Past events to send: 20. Still waiting: 20." in customer.read("endpoint", app_id)

    def test_a_failing_endpoints_attempts_are_shown_during_a_large_job(
        self, portal, stuck, monkeypatch
    ):
        monkeypatch.setattr(selection, "_ROWS_IN_A_PAGE", 2)
        monkeypatch.setattr(selection, "MOST_COUNTED", 5)
        portal.service().disable(app_id := stuck[0])
        portal.publish(*range(20))
        portal.service().enable(app_id, catch_up=True)
        assert portal.service().health(app_id).waiting is None
        assert (
            "HTTP 503" in portal.customer().read("endpoint", app_id).partition("Last attempts")[2]
        )

    def test_a_catch_up_says_what_a_new_filter_leaves_out(self, portal):
        app_id, customer = portal.add_endpoint(), portal.customer()
        customer.press("act", app_id, "disable")
        portal.publish({"n": 1}, {"n": 2})
        portal.service().update(app_id, filter={"n": 2})
        text = customer.press("act", app_id, "catch-up")
        assert "1 event will be sent. Missed events that no longer match" in text
        assert portal.deliver() == [{"n": 2}]

    def test_an_events_page_sends_it_to_another_endpoint(self, portal):
        app_id, customer = portal.add_endpoint(event_types=["b"]), portal.customer()
        [event_id] = portal.publish(1)
        target = path_of("send-again", event_id, app_id)
        assert target in customer.html("event", event_id)
        assert target not in portal.customer(read_only=True).html("event", event_id)
        assert "1 event will be sent" in customer.press("send-again", event_id, app_id)
        assert portal.deliver() == [1]


class TestDecliningPastEvents:
    def test_only_new_events_means_no_old_event_at_all(self, portal, stuck):
        app_id, customer = stuck[0], portal.customer()
        portal.publish("waiting")
        customer.press("act", app_id, "disable")
        portal.publish("missed")
        question = customer.read("act", app_id, "enable-afresh")
        assert "Waiting: 2. Set aside: 0. Not sent: 1." in question
        assert "3 events were dismissed" in customer.fill_in("act", app_id, "enable-afresh")
        portal.receiver.succeed()
        portal.publish("new")
        assert "already enabled" in customer.fill_in("act", app_id, "enable-afresh")
        portal.service().enable(app_id, catch_up=True)
        assert portal.deliver() == ["new"]

    def test_one_confirmation_dismisses_all_that_is_left_behind(self, portal):
        app_id, customer = portal.add_endpoint(), portal.customer()
        customer.press("act", app_id, "disable")
        portal.publish(*range(200))
        page = customer.submit("act", app_id, "enable").text
        assert "Dismiss the events left behind" in text_of(page)
        assert "200 events were dismissed" in customer.fill_in("act", app_id, "dismiss-all")
        assert "No missed events are left" in customer.fill_in("act", app_id, "recover")
        assert portal.deliver() == []


class TestJobCalls:
    def test_a_backfill_and_its_repeat(self, portal, api):
        portal.add_endpoint(event_types=["b"])
        portal.publish(1, 2)
        path = f"endpoints/{portal.add_endpoint()}"
        started = {"total": 2, "remaining": 2, "refused": 0, "dropped": 0, "is_exact": True}
        for _ in range(2):
            answer = api.post(f"{path}/backfill", json={}, headers={"Idempotency-Key": "k"})
            assert (answer.status_code, answer.json()) == (202, started)
        assert api.post(f"{path}/backfill", json={}).json()["total"] == 0
        assert portal.deliver() == [1, 2]
        assert api.get(f"{path}/recovery").json() == started | {"remaining": 0}
        backwards = {"since": "2021-01-01T00:00:00Z", "until": "2020-01-01T00:00:00Z"}
        assert api.post(f"{path}/backfill", json=backwards).status_code == 422

    def test_dismissing_all(self, portal, api):
        path = f"endpoints/{portal.add_endpoint()}"
        portal.publish(1, 2)
        assert api.post(f"{path}/dismiss_all", json={}).json()["total"] == 0
        assert api.get(f"{path}/dismissal").status_code == 404
        assert api.post(f"{path}/dismiss_all", json={"waiting": True}).json()["total"] == 2
        assert (api.get(f"{path}/dismissal").json()["remaining"], portal.deliver()) == (0, [])
