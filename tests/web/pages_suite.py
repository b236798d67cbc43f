"""What a customer sees and does in the portal."""

import re
import time
from datetime import timedelta
from html import unescape

import pytest

from celery_webhook_batch import Format
from celery_webhook_batch.hub.events import publishing
from harness.processes import wait_until

from .reading import fields_of, path_of, text_of
from .support import SCRIPT

SEND_MISSED = {"choice": "recover", "send": "1"}


def links_of(page):
    found = re.findall(r'<a [^>]*href="([^"]+)"[^>]*>([^<]+)</a>', page)
    return {text: unescape(url) for url, text in found}


def buttons_of(page):
    found = re.findall(r'<form method="post" action="([^"]+)">.*?<button.*?>(.*?)<', page, re.S)
    return {text: url for url, text in found}


def publish_earlier(portal, value, age):
    publication = publishing.compose(portal.hub.settings, [("a", value)], "t", None, None)
    publishing.write(portal.hub, publication._replace(time=time.time() - age.total_seconds()))


class TestEditing:
    def test_adding_twice_adds_one_and_an_edit_keeps_what_it_did_not_touch(self, portal):
        portal.configure(event_types=["order.paid", "order.sent"])
        customer, service = portal.customer(), portal.service()
        fields = fields_of(customer.html("add")) | {"url": " https://a.example/x "}
        fields |= {"event_types": ["order.paid"], "envelope": "False", "rate_limit": "5/S"}
        for _ in range(2):
            customer.press("add", **fields | {"headers": "Authorization: Bearer abc"})
        [endpoint] = service.endpoints()
        assert (endpoint.url, endpoint.envelope, endpoint.rate_limit, endpoint.event_types) == (
            *("https://a.example/x", False, "5/s", ["order.paid"]),
        )
        fields = fields_of(customer.html("edit", endpoint.app_id))
        service.update(endpoint.app_id, url="https://b.example/", event_types=[])
        customer.press(
            "edit", endpoint.app_id, **fields | {"headers": fields["headers"] + "\r\nX-A: 1"}
        )
        [endpoint] = service.endpoints()
        assert (endpoint.url, endpoint.event_types) == ("https://b.example/", [])
        assert endpoint.headers == {"Authorization": "Bearer abc", "X-A": "1"}
        assert "Someone else" in customer.press(
            "edit", endpoint.app_id, **fields | {"url": "https://c"}
        )

    def test_a_corrected_form_is_not_dropped_and_half_a_mask_is_not_stored(self, portal):
        customer = portal.customer()
        fields = fields_of(customer.html("add"))
        for host in "ab":
            customer.press("add", **fields | {"url": f"https://{host}.example/"})
        [_, endpoint] = portal.service().endpoints()
        for typed in ({"client_secret": "***new"}, {"headers": "X-Key: new***"}):
            assert "whole value in place of ***" in customer.fill_in(
                "edit", endpoint.app_id, **typed
            )

    def test_all_problems_are_told_at_once_and_nothing_typed_is_lost(self, portal):
        typed = {"url": "http://10.0.0.1/", "rate_limit": "0/s", "headers": "x", "scope": SCRIPT}
        page = portal.customer().submit("add", **typed).text
        words = ("public address", "must be above 0", "Name: value", "OAuth2 needs token_url")
        assert [word for word in words if word not in page] == []
        assert (typed.items() <= fields_of(page).items(), SCRIPT in page) == (True, False)
        assert portal.service().endpoints() == []

    def test_odd_text_and_dates_give_pages(self, portal):
        app_id, customer = portal.add_endpoint(), portal.customer()
        assert "ud83d" in customer.read("event", *portal.publish("\ud83d"))
        assert "The year" in customer.read("events", since="9999-12-31")
        assert "The year" in customer.press("recover", app_id, since="0001-01-01")
        assert "at most 1,000 characters" in customer.read("events", text="x" * 1001)
        for page, *values in [("endpoint", "%00"), ("event", "%ff"), ("act", app_id, "%00")]:
            assert customer.get(path_of(page, *values)).status_code == 404
        for query in ({"text": "\0"}, {"state": "\0"}, {"endpoint": "\0"}, {"since": "soon"}):
            assert customer.get(path_of("events"), params=query).status_code == 200
        assert "one email address" in customer.fill_in("edit", app_id, notify_email="a@[")
        assert "Saved." in customer.fill_in("edit", app_id, description="a\0b")


class TestAfterADisabling:
    def test_the_usual_choice_sends_the_missed_events_first(self, portal):
        app_id, customer = portal.add_endpoint(), portal.customer()
        customer.press("act", app_id, "disable")
        assert [
            label for label in buttons_of(customer.html("endpoint", app_id)) if "Enable" in label
        ] == ["Enable"]
        portal.publish(1, 2, 3, 4)
        page = customer.html("endpoint", app_id)
        assert 'class="primary">Enable, and send the 4 missed events first<' in page
        target = buttons_of(page)["Enable, and send the 4 missed events first"]
        page = customer.post(target, data=fields_of(page)).text
        assert ("4 events will be sent" in page, "left behind" in page) == (True, False)
        portal.publish(5)
        assert portal.deliver() == [1, 2, 3, 4, 5]
        assert "Healthy" in customer.read("endpoint", app_id)

    def test_older_events_are_shown_and_a_recovery_starts_from_the_oldest(self, portal):
        app_id, customer = portal.add_endpoint(), portal.customer()
        customer.press("act", app_id, "disable")
        for value, days in enumerate([5, 4, 3, 0, 0]):
            publish_earlier(portal, value, timedelta(days=days))
        text = customer.press("act", app_id, "enable")
        assert ("5 events were not sent. The oldest is from" in text, "Healthy" in text) == (
            True,
            False,
        )
        recently = f"{portal.hub.store.now() - timedelta(2):%Y-%m-%d}"
        counted = customer.submit("recover", app_id, since=recently).text
        customer.press("recover", app_id, **fields_of(counted) | SEND_MISSED)
        assert portal.deliver() == [3, 4]
        assert "3 events were not sent" in customer.read("endpoint", app_id)
        assert "3 events will be sent" in customer.fill_in("recover", app_id, **SEND_MISSED)
        assert portal.deliver() == [3, 4, 0, 1, 2]
        assert "to send: 3. None is left." in customer.read("endpoint", app_id)

    def test_a_period_with_no_missed_event_uses_no_limit(self, portal, stuck):
        customer = portal.customer()
        for _ in range(11):
            assert "has no such events" in customer.fill_in("recover", stuck[0], **SEND_MISSED)


class TestARefusedEventInThePortal:
    def test_from_the_refusal_to_its_dismissal(self, portal):
        app_id, customer = portal.add_endpoint(), portal.customer()
        portal.receiver.respond = lambda request: 422 if b"poison" in request.body else 200
        _, bad, _ = portal.publish(1, "poison", 3)
        wait_until(lambda: portal.deliver() and portal.service().health(app_id).refused_event_id)
        page = customer.html("endpoint", app_id)
        assert "HTTP 422. One event seems to be the cause" in page
        assert "we set the refused event aside and send the rest" in page
        assert path_of("event", bad) in page.partition('id="refused"')[2].partition("<dl>")[0]
        for said in ("1 event was set aside", "no longer holds up"):
            assert (
                said
                in customer.post(buttons_of(page)["Skip this event now"], data=fields_of(page)).text
            )
        assert portal.deliver() == [1, 3]

        page = customer.html("endpoint", app_id)
        assert ("Healthy" in page, "is set aside when your server" in page) == (False, True)
        for url in (links_of(page)["1"], links_of(customer.html("home"))["Set aside: 1"]):
            assert set(re.findall(r"evt_\w+", customer.get(url).text)) == {bad}
        customer.fill_in("recover", app_id, **SEND_MISSED)
        portal.deliver()
        assert "to send: 1. Set aside or dismissed since: 1." in customer.read("endpoint", app_id)

        page = customer.html("event", bad)
        assert "Dismissed" in customer.post(buttons_of(page)["Dismiss"], data=fields_of(page)).text
        assert "Healthy" in customer.read("endpoint", app_id)
        portal.receiver.respond = None
        customer.press("send-again", bad, app_id)
        assert portal.deliver() == [1, 3, "poison"]


class TestFindingInThePortal:
    def test_order_7_is_found_marked_and_paged(self, portal):
        portal.add_endpoint()
        ids, customer = portal.publish(*({"order_id": n} for n in range(80))), portal.customer()
        page = customer.html("events", text=" Order 7")
        assert (set(re.findall(r"evt_\w+", page)), "<mark>7</mark>" in page) == ({ids[7]}, True)
        first = customer.html("events", text="order", state="waiting")
        assert '{"order_id":79}' in text_of(first)
        older = customer.get(links_of(first)["Older events"]).text
        assert set(re.findall(r"evt_\w+", older)) == set(ids[:30])

    def test_an_empty_result_says_what_to_try(self, portal):
        portal.add_endpoint()
        [event_id], customer = portal.publish("order"), portal.customer()
        assert "Only whole words are found" in customer.read("events", text="ord")
        wider = links_of(customer.html("events", text="order", state="delivered"))
        assert event_id in customer.get(wider["Look at all endpoints, states and days."]).text

    @pytest.mark.parametrize("read_only", [False, True])
    def test_endpoints_on_one_host_have_names_of_their_own(self, portal, read_only):
        for path in ("/orders", "/refunds", "/x?token=a", "/x?token=b"):
            portal.add_endpoint(path)
        page = portal.customer(read_only=read_only).html("home")
        names = [name for name, url in links_of(page).items() if "/endpoints/ep_" in url]
        assert (len(names), "/refunds" in page, "token=" in page) == (4, not read_only, False)

    def test_the_chart_counts_the_endpoints_own_attempts(self, portal, stuck):
        customer, idle = portal.customer(), portal.add_endpoint()
        portal.receiver.succeed()
        customer.press("act", stuck[0], "retry")
        portal.deliver()
        text = customer.read("endpoint", stuck[0])
        assert ("last 24 hours" in text, "Accepted: 1. Failed: 1." in text) == (True, True)
        assert re.search(r"Response time: \d+ ms in the median", text)
        assert "No attempt is on record" in customer.read("endpoint", idle)


class TestGoingBackAndReloading:
    def test_a_tests_result_is_on_a_page_that_sends_nothing(self, portal, stuck):
        customer = portal.customer()
        result = customer.submit("test", stuck[0])
        assert (result.request.method, SCRIPT in result.text) == ("GET", False)
        assert re.search(r"HTTP 503 after [\d,]+ ms\. <script>", text_of(result.text))
        customer.get(result.url)
        assert len(portal.receiver.requests) == 2

    @pytest.mark.parametrize("body", ["😀" * 600, '"\\' * 600, "\x01" * 1000], ids=range(3))
    def test_a_long_answer_fits_a_cookie(self, portal, body):
        app_id = portal.add_endpoint()
        portal.receiver.fail(500, body=body)
        cookie = portal.customer().submit("test", app_id).history[0].headers["Set-Cookie"]
        assert len(cookie) < 4096

    def test_a_timeout_is_told_once(self, portal):
        portal.configure(timeout=0.2)
        app_id, portal.receiver.respond = portal.add_endpoint(), lambda _: time.sleep(0.6)
        assert "The test failed: timed out after 0.2 s. Past events" in portal.customer().press(
            "test", app_id
        )

    def test_the_example_for_a_public_key_verifies_a_real_request(self, portal):
        app_id, customer = portal.add_endpoint(), portal.customer()
        customer.press("act", app_id, "to-ed25519")
        customer.press("test", app_id)
        guide = customer.get(links_of(customer.html("endpoint", app_id))["How to verify"]).text
        code = unescape(re.search(r'id="public-key".*?<pre>(.*?)</pre>', guide, re.S)[1])
        [request] = portal.receiver.requests
        exec(code, names := {"body": request.body, "headers": dict(request.headers)})
        assert names["payload"]["events"][0]["type"] == "webhook.ping"


def test_a_project_changes_the_look_through_blocks(portal, tmp_path):
    (folder := tmp_path / "webhook_batch/portal").mkdir(parents=True)
    for name, block in [("base", "brand"), ("verifying", "own_signature")]:
        (folder / f"{name}.html").write_text(
            f'{{% extends "webhook_batch/portal/{name}.html" %}}'
            f"{{% block {block} %}}Our {block} {{{{ guide.name }}}}{{% endblock %}}"
        )
    (folder / "portal.css").write_text("ours")
    formats = {"mine": Format(sign=lambda request: {})}
    portal.configure(portal_templates=tmp_path, formats=formats, default_format="mine")
    customer = portal.customer()
    assert all(
        phrase in customer.read("verifying") for phrase in ("Our brand", "Our own_signature mine")
    )
    assert customer.html("stylesheet") == "ours"
