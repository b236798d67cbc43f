"""The portal says why events do not arrive, and says only what is true to an outdated tab."""

import re

import pytest

from celery_webhook_batch import buffer_event, flush_app

from .pages_suite import buttons_of
from .reading import fields_of, text_of
from .support import SCRIPT


def press_skip(customer, page, label):
    return text_of(customer.post(buttons_of(page)[label], data=fields_of(page)).text)


class TestAStuckRequest:
    @pytest.mark.parametrize("history", [True, False])
    def test_its_events_and_the_answers_are_shown_and_it_can_be_skipped(self, portal, history):
        portal.configure(history=history)
        app_id, customer = portal.add_endpoint(), portal.customer()
        portal.receiver.fail(503, body=SCRIPT)
        event_ids = portal.publish(*range(7))
        portal.deliver(1)
        portal.publish("later")
        page = customer.html("endpoint", app_id)
        stuck = page.partition('id="refused"')[2].partition("<dl>")[0]
        assert list(dict.fromkeys(re.findall(r"evt_\w+", stuck))) == event_ids[:5]
        assert ("2 events are not shown" in stuck, SCRIPT in page) == (True, False)
        assert f"Last attempts HTTP 503 {SCRIPT}" in text_of(page)
        portal.receiver.succeed()
        assert "7 events were set aside" in press_skip(customer, page, "Skip these 7 events now")
        assert portal.deliver() == ["later"]
        assert "Last attempts" not in customer.read("endpoint", app_id)

    def test_an_old_tab_does_not_skip_the_next_one(self, portal, stuck):
        customer, app_id = portal.customer(), stuck[0]
        page = customer.html("endpoint", app_id)
        assert "1 event was set aside" in press_skip(customer, page, "Skip this event now")
        portal.publish(2)
        portal.deliver(1)
        assert "Nothing was skipped" in press_skip(customer, page, "Skip this event now")
        assert "Nothing was skipped" in customer.press("skip", app_id)
        health = portal.service().health(app_id)
        assert (health.is_stuck, health.waiting, health.set_aside) == (True, 1, 1)

    def test_a_reader_sees_it_but_cannot_skip(self, portal, stuck):
        text = portal.customer(read_only=True).read("endpoint", stuck[0])
        assert ("this event is stuck" in text, "Skip this" in text) == (True, False)

    @pytest.mark.parametrize("format_name", ["standard", "cloudevents"])
    def test_an_unpublished_event_is_shown_only_if_it_is_sent_as_it_is(self, portal, format_name):
        app_id = portal.add_endpoint(format=format_name)
        portal.receiver.fail(503)
        buffer_event(app_id, {"note": "buffered"})
        flush_app(app_id)
        text = portal.customer().read("endpoint", app_id)
        assert ("Skip this event" in text, "buffered" in text) == (True, format_name == "standard")


class TestWhyAnEventWaits:
    def test_in_or_behind_a_stuck_request(self, portal, stuck):
        customer, [later] = portal.customer(), portal.publish(2)
        failure = "that is stuck. The last attempt failed: HTTP 503. See the stuck request"
        assert f"is in the request {failure}" in customer.read("event", stuck[1])
        assert f"waits behind a request {failure}" in customer.read("event", later)

    @pytest.mark.parametrize(
        ("action", "reason"),
        [
            ("health", "is queued, and is sent after any earlier events"),
            ("pause", "waits until the endpoint is resumed"),
            ("disable", "waits until the endpoint is enabled again"),
        ],
    )
    def test_with_no_failure(self, portal, action, reason):
        app_id, [event_id] = portal.add_endpoint(), portal.publish(1)
        getattr(portal.service(), action)(app_id)
        assert reason in portal.customer().read("event", event_id)

    def test_at_an_unverified_url(self, portal):
        portal.configure(verify_urls=True)
        app_id = portal.service().create(url=portal.receiver.url).app_id
        customer, [event_id] = portal.customer(), portal.publish(1)
        assert "verification challenge" in customer.read("event", event_id)
        for name in ("pause", "resume"):
            note = re.search(r'role="status">(.*?)<', customer.submit("act", app_id, name).text)[1]
            assert note.endswith("gets no event until its URL is verified.")


class TestAnOutdatedTab:
    def test_pause_promises_nothing_for_a_disabled_endpoint(self, portal):
        app_id = portal.add_endpoint()
        portal.service().disable(app_id)
        text = portal.customer().press("act", app_id, "pause")
        assert ("was not paused" in text, "are kept" in text) == (True, False)
        assert portal.service().endpoint(app_id).paused_by is None

    @pytest.mark.parametrize("name", ["to-shared", "end-old"])
    def test_a_secret_is_not_replaced_needlessly(self, portal, name):
        app_id, customer = portal.add_endpoint(), portal.customer()
        for open_page in (customer.read, customer.press):
            assert "no longer applies" in open_page("act", app_id, name)
        assert portal.service().endpoint(app_id).secret == portal.receiver.secret


def test_a_failed_test_is_the_state_on_both_pages(portal):
    app_id, customer = portal.add_endpoint(), portal.customer()
    portal.receiver.fail(500, times=1)
    for text in (customer.press("test", app_id), customer.read("home")):
        assert [word for word in ("Test failed", "Healthy", "Retry") if word in text] == [
            "Test failed"
        ]
    assert "Healthy" in customer.press("test", app_id)


def test_a_polling_endpoints_pages_speak_of_no_requests_or_receiver(portal, api):
    app_id, customer = portal.service().create(kind="poll").app_id, portal.customer()
    [event_id] = portal.publish(1)
    texts = [customer.read("event", event_id), customer.read("verifying")]
    assert "until you fetch and acknowledge it" in texts[0]
    for name in ("rotate", "end-old", "rotate-now", "pause", "resume", "disable", "enable"):
        texts += [customer.read("act", app_id, name), customer.press("act", app_id, name)]
    portal.hub.store.db.run("UPDATE @deliveries SET state = 'set_aside'")
    texts += [customer.read("endpoint", app_id), customer.press("send-again", event_id, app_id)]
    without_code = re.sub(r"import json.*?answer\[\"cursor\"\]", "", " ".join(texts))
    assert re.findall(r"(?i).{0,30}(?:receiver|request|\bsign|your server)", without_code) == []


class TestAnEndpointThatMatchesNothing:
    @pytest.mark.parametrize("fields", [{"event_types": ["other"]}, {"filter": {"n": 9}}])
    def test_both_pages_say_so(self, portal, fields):
        app_id, customer = portal.add_endpoint(), portal.customer()

        def shown():
            words = ("Healthy", "No matching events", "None of your latest 2 events")
            pages = customer.read("home"), customer.read("endpoint", app_id)
            return {tuple(word in text for word in words) for text in pages}

        portal.service().update(app_id, **fields)
        assert shown() == {(True, False, False)}  # With no events, nothing is known.
        portal.service().update(app_id, event_types=[], filter=None)
        portal.publish({"n": 1}, {"n": 2})
        portal.deliver()
        portal.service().update(app_id, **fields)
        assert shown() == {(False, True, True)}
        portal.service().update(app_id, event_types=[], filter={"n": 1})
        assert shown() == {(True, False, False)}

    def test_a_rare_match_is_enough(self, portal, monkeypatch):
        monkeypatch.setattr("celery_webhook_batch.hub.endpoints.recent_matches.MOST_EVENTS", 2)
        portal.add_endpoint(filter={"n": 0})
        portal.publish(*({"n": n} for n in range(4)))
        assert "Healthy" in portal.customer().read("home")
