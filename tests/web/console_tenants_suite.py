"""In the console, staff find tenants, events and requests, and act for any tenant."""

import re

import pytest

from celery_webhook_batch import buffer_event, flush_app
from celery_webhook_batch.hub.tenants.records import Plan
from celery_webhook_batch.web.console.wording import PHRASES
from harness import messages
from harness.processes import wait_until

from .console_support import link_to, part_of
from .reading import text_of

ODD_NAME = "Müller & Söhne/<b>?x=1#"


def event_ids_on(html):
    return list(dict.fromkeys(re.findall(r"evt_[0-9a-f]{32}", part_of(html, "events"))))


class TestATenantInTheConsole:
    def test_it_is_found_by_a_part_of_its_name_and_its_links_keep_it(self, portal, sign_in):
        portal.add_endpoint(tenant=ODD_NAME)
        portal.add_endpoint(tenant="other")
        staff = sign_in()
        found = staff.html("tenants", q=" söhne ")
        assert ("other" in text_of(found), "<b>" in found) == (False, False)
        home = staff.get(re.search(r'href="([^"]*tenant/[^"]*)"', found)[1]).text
        for label in ("Endpoints", "Plan and suspension", "Usage", "Audit log", "Add an endpoint"):
            assert f"Tenant {ODD_NAME}" in text_of(staff.get(link_to(home, label)).text)
        form = staff.get(link_to(home, "Add an endpoint"))
        staff.press_button(form, "Save", url="https://b.example/")
        assert len(portal.service(ODD_NAME).endpoints()) == 2

    @pytest.mark.parametrize("page", ["home", "plan", "erase-tenant", "events", "requests"])
    @pytest.mark.parametrize("typed", ["globx", "Globex"])
    def test_a_mistyped_name_is_no_such_tenant(self, portal, sign_in, page, typed):
        portal.add_endpoint(tenant="globex")
        staff = sign_in()
        assert re.search(r"There is no such tenant\..*globex", staff.read(page, tenant=typed))
        assert "no such tenant" not in staff.read(page, tenant=" globex ")
        assert "no such tenant" in staff.read(page, tenant="\0" + "x" * 3000)

    def test_its_plan_is_set_and_a_colleagues_change_is_kept(self, portal, sign_in):
        portal.add_endpoint()
        staff, service = sign_in(), portal.service(staff=True)
        old = staff.open("plan", tenant="t")
        refused = staff.press_button(old, "Save the plan", most_endpoints="many", history_days="3")
        assert (refused.status_code, service.plan()) == (422, Plan())
        page = staff.press_button(refused, "Save the plan", most_endpoints=" 2 ", kinds="[]")
        assert service.plan() == Plan(2, 3, kinds=[])
        assert "The customer can have at most 2 endpoints." in page.text
        assert (
            "has changed since" in staff.press_button(old, "Save the plan", rate_limit="1/s").text
        )
        staff.press_button(page, "Save the plan", history_days="", event_types="a.*, b")
        assert service.plan() == Plan(2, event_types=["a.*", "b"], kinds=[])

    def test_it_is_suspended_and_let_go_on(self, portal, sign_in):
        portal.add_endpoint()
        staff = sign_in()
        page = staff.open("plan", tenant="t")
        assert "The reason must be" in staff.press_button(page, "Suspend", reason=" ").text
        page = staff.press_button(page, "Suspend", reason="<i>Unpaid")
        portal.publish(1)
        assert part_of(staff.html("usage", tenant="t"), "suspension").endswith("Reason: <i>Unpaid")
        assert portal.deliver() == []
        staff.press_button(page, "End the suspension")
        assert portal.deliver() == [1]

    def test_staff_are_not_addressed_as_the_customer(self, portal, sign_in, stuck):
        poller = portal.add_endpoint(kind="poll", url="", secret=None, staff_owned=True)
        staff = sign_in()
        texts = [staff.read(page, tenant="t") for page in ("home", "usage", "plan", "audit")]
        texts += [staff.read("endpoint", app_id) for app_id in (stuck[0], poller)]
        assert not re.findall(r"[^.]*\b(?:[Yy]our|[Oo]ur staff)\b[^.]*", " ".join(texts))

    def test_every_reworded_phrase_is_in_a_text_of_the_portal(self):
        texts = " ".join(map(str, messages.texts()))
        assert [phrase for phrase in PHRASES if phrase not in texts] == []


class TestEventsInTheConsole:
    def test_they_are_found_across_tenants_and_by_a_tenants_name(self, portal, sign_in):
        def found(**query):
            return event_ids_on(staff.html("events", **query))

        app_id = portal.add_endpoint(tenant="globex")
        portal.add_endpoint(tenant="initech")
        [first, second] = portal.publish("order 42", "order 43", tenant="globex")
        [third] = portal.publish("<b>order 42</b> of initech", tenant="initech")
        staff = sign_in("viewer")
        assert found(q="ORDER 42") == [third, first]
        assert found(q="globex") == found(endpoint=app_id) == [second, first]
        assert found(q="42", tenant="globex") == found(q=first) == [first]
        assert found(state="delivered") == found(since="2999-01-01") == []
        page = staff.html("events", q="initech")
        assert "&lt;b&gt;order 42&lt;/b&gt; of <mark>initech</mark>" in page
        assert part_of(page, "tenants").endswith("initech")
        assert "at most 1,000" in staff.read("events", q="a" * 1001)
        assert "Not a valid" in staff.read("events", state="?", since="soon")

    def test_older_pages_lose_no_event(self, portal, sign_in):
        portal.add_endpoint()
        event_ids, staff = portal.publish(*range(60)), sign_in()
        first = staff.html("events", tenant="t")
        second = staff.get(link_to(first, "Older events")).text
        assert event_ids_on(first) + event_ids_on(second) == event_ids[::-1]

    def test_our_own_copy_never_counts_as_the_customers(self, portal, sign_in):
        portal.receiver.respond = lambda request: 200 if request.path == "/ours" else 503
        theirs = portal.add_endpoint()
        ours = portal.add_endpoint("/ours", tenant="-", all_tenants=True)
        [event_id], [unwanted] = portal.publish(1), portal.publish(2, tenant="u")
        portal.deliver(1)
        staff = sign_in()
        text = part_of(staff.html("events", tenant="t"), "events")
        assert re.search(r" 1 Waiting .* Our copy for all tenants: delivered$", text)
        assert "No endpoint of the tenant" in part_of(staff.html("events", tenant="u"), "events")
        assert event_ids_on(staff.html("events", state="delivered")) == []
        assert event_ids_on(staff.html("events", state="waiting")) == [event_id]
        assert "(ours, for all tenants)" in staff.read("delete", ours)
        page = staff.html("endpoint", ours)
        assert event_id in page
        assert event_ids_on(staff.get(link_to(page, "See all")).text) == [unwanted, event_id]
        for app_id, states in {theirs: ["waiting"], ours: ["delivered"] * 2}.items():
            assert re.findall(r'"badge (\w+)', staff.html("events", endpoint=app_id)) == states
        page = staff.open("event", event_id)
        assert "The customer does not get this copy." in page.text
        staff.press_button(page, "Send again")
        assert portal.deliver(1) == [1, 2, 1]

    @pytest.mark.parametrize("state", ["outdated", "expired"])
    def test_a_dropped_event_is_found_and_named(self, portal, sign_in, sql, state):
        portal.add_endpoint(paused_by="staff")
        [event_id] = portal.publish(1)
        sql("UPDATE webhook_batch_delivery SET state = :state", state=state)
        portal.publish(2)
        page = sign_in().html("events", state=state)
        assert (event_ids_on(page), f'"badge {state}"' in page) == ([event_id], True)


class TestRequestsInTheConsole:
    def test_they_are_found_and_shown_for_both_kinds_of_endpoint(self, portal, sign_in, stuck):
        def found(**query):
            listed = part_of(staff.html("requests", **query), "requests")
            return re.findall(r"msg_\w+", listed)

        portal.receiver.succeed()
        buffer_event("acme", {"name": "Nika"})
        flush_app("acme")
        failed, delivered = (request.webhook_id for request in portal.receiver.requests)
        staff = sign_in("viewer")
        assert found() == [delivered, failed]
        assert found(q="nika") == found(app_id="acme") == found(result="delivered") == [delivered]
        assert found(q=stuck[1]) == found(tenant="t") == found(result="undelivered") == [failed]
        assert '"name": "Nika"' in staff.read("request", delivered)
        host = portal.receiver.url.removeprefix("http://")
        assert f"HTTP 503 to {host} <script>" in part_of(staff.html("request", failed), "attempts")
        assert staff.open("request", "msg_missing").status_code == 404

    def test_many_go_again_in_order(self, portal, sign_in):
        portal.add_endpoint(max_events=1)
        portal.publish(*range(21))
        wait_until(lambda: len(portal.deliver()) == 21)
        staff, requests = sign_in(), portal.receiver.requests
        chosen = [request.webhook_id for request in requests[::-1]]
        page = staff.press_button(
            staff.open("requests"), "Send the selected requests again", request=chosen
        )
        assert "21 requests will be sent again" in page.text
        for _ in range(21):
            flush_app(portal.hub.store.app_ids("all")[0])
        again = portal.receiver.requests[21:]
        assert [request.events[0]["data"] for request in again] == list(range(21))

    def test_an_expired_one_cannot_go_again(self, portal, sign_in):
        portal.add_endpoint()
        portal.publish(1)
        portal.deliver()
        staff, webhook_id = sign_in(), portal.receiver.requests[0].webhook_id
        old = staff.open("request", webhook_id)
        portal.configure(event_types={"a": {"expires_after": 0.001}})
        assert "Send again" not in staff.html("request", webhook_id)
        assert "has an event that has expired" in staff.press_button(old, "Send again").text

    def test_a_pollers_acknowledgement_went_nowhere(self, portal, sign_in, api):
        app_id = portal.add_endpoint(kind="poll", url="", secret=None)
        key = {"Authorization": f"Bearer {portal.service().secret(app_id)}"}
        portal.publish(1)
        cursor = api.post("poll", json={}, headers=key).json()["cursor"]
        api.post("poll", json={"ack": cursor}, headers=key)
        staff = sign_in()
        [webhook_id] = set(re.findall(r"msg_\w+", staff.html("requests")))
        page = staff.html("request", webhook_id)
        assert "Acknowledged by the customer's poll" in part_of(page, "attempts")
        assert not re.search("unknown|Send again", page)
        assert not re.search('name="url"|OAuth2', staff.html("edit", app_id))
