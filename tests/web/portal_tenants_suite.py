"""The portal for people with an `Access`, and under a plan or a suspension."""

import re
from datetime import date
from html import unescape

import pytest
from httpx import URL

from celery_webhook_batch import Access, generate_secret
from celery_webhook_batch.errors import InvalidEvent
from celery_webhook_batch.hub.tenants import audit
from celery_webhook_batch.hub.tenants.links import Grant
from celery_webhook_batch.hub.tenants.records import Plan
from celery_webhook_batch.web import signing
from celery_webhook_batch.web.portal import audit_wording
from tests.hub.support import publish

from .access_suite import every_path
from .reading import fields_of, path_of, text_of
from .support import SCRIPT

TYPES = {name: {"example": {"id": 1}} for name in ("order.paid", "order.sent", "invoice.due")}


def links_in(html):
    """Return the addresses of the portal to which the page's links and forms lead."""
    return set(map(unescape, re.findall(r'(?:href|action)="(/webhooks/[^"]*)"', html)))


def checkboxes_in(html):
    return re.findall(r'name="event_types" type="checkbox" value="([^"]+)"', html)


def actions_of(portal):
    return [(entry.action, entry.actor) for entry in portal.service().audit()]


class TestLinksForPeople:
    def test_version_0_3_reads_a_plain_link_and_refuses_any_other(self):
        def as_0_3_reads(**person):
            token = signing.token_of(["k"], grant := Grant.of("t", 60, False, **person))
            assert signing.grant_of(["k"], token) == grant
            return signing.loads(["k"], "portal", token)

        assert len(as_0_3_reads()) == 6
        others = {"actor": "Ann"}, {"event_types": ["a"]}, {"event_types": []}
        assert [as_0_3_reads(**person) for person in others] == [None] * 3
        old = ["t", 2.0**40, True, "", "de", 1.0]
        assert signing.grant_of(["k"], signing.dumps(["k"], "portal", old)) == Grant(*old)

    def test_a_link_allows_no_more_than_its_access(self):
        grant = Grant.of(Access("t", "Ann", event_types=["a.*"]), 60, False)
        assert (grant.actor, grant.read_only, grant.event_types) == ("Ann", True, ("a.*",))
        assert Grant.of(Access("t", "Ann", read_only=True), 60, False, actor="Bo").read_only
        with pytest.raises(InvalidEvent, match="not to both"):
            Grant.of(Access("t", event_types=["a"]), 60, False, event_types=["b"])

    def test_the_longest_link_fits_its_cookie(self, portal):
        portal.configure(portal_tenant=lambda request: "t")
        types, link = [], None
        with pytest.raises(InvalidEvent, match="would not fit in a cookie"):  # noqa: PT012
            while True:
                types.append(f"some.event.type{len(types)}")
                link = portal.link(actor="é" * 255, event_types=types)
        entered = portal.browser().get(link, follow_redirects=False)
        assert 3600 < len(URL(link).raw_path) < len(entered.headers["Set-Cookie"]) < 4000
        assert "Your access is limited" in portal.browser(link).read("events")

    @pytest.mark.parametrize("other", [{"actor": "Bo"}, {"actor": "Ann", "event_types": ["a"]}])
    def test_a_form_token_is_for_one_persons_rights(self, portal, other):
        browser = portal.customer(actor="Ann", read_only=True)
        token = browser.token
        browser.get(portal.link(read_only=True, **other))
        assert browser.submit("leave", form_token=token).status_code == 403
        assert "You have left" in browser.press("leave")

    def test_a_login_can_be_an_access(self, portal):
        def access_of(request):
            return Access("t", request.headers["x-who"], request.headers["x-who"] == "Bo")

        portal.configure(portal_tenant=access_of)
        app_id, ann = portal.add_endpoint(), portal.browser(**{"x-who": "Ann"})
        ann.press("act", app_id, "pause")
        ann.get(portal.link())
        ann.press("act", app_id, "resume")
        assert actions_of(portal) == [("resume", "Ann"), ("pause", "Ann")]
        ann.headers["x-who"] = "Bo"  # Ann's link ends with her login.
        assert "Your access is read-only." in ann.read("edit", app_id)

    @pytest.mark.parametrize("first", [{}, {"event_types": ["a", "b"]}])
    @pytest.mark.parametrize("then", [{"read_only": True}, {"event_types": ["a"]}])
    def test_a_link_ends_when_somebody_with_other_rights_signs_in(self, portal, first, then):
        login = [Access("t", **first)]
        portal.configure(portal_tenant=lambda request: login[0])
        app_id, browser = portal.add_endpoint(), portal.customer()
        assert portal.receiver.secret in browser.read("secret", app_id)
        login[0] = Access("t", **then)
        assert browser.get(path_of("secret", app_id)).status_code == 403


class TestLimitedVisitors:
    @pytest.mark.parametrize("by_link", [True, False])
    def test_every_page_is_refused_or_shows_only_their_events(self, portal, by_link):
        portal.configure(event_types=TYPES, api_url=f"{portal.address}/api")
        app_id = portal.add_endpoint("/hunter2", description="Accounting")
        portal.receiver.fail(503, body="the answer")
        [own] = publish(portal.hub, {"id": "mine"}, event_type="order.paid")
        [other] = publish(portal.hub, {"id": "theirs"}, event_type="invoice.due")
        portal.deliver(1)
        portal.service(staff=True).set_plan(event_types=["order.*", "invoice.*"])
        if not by_link:
            portal.configure(portal_tenant=lambda request: Access("t", event_types=["order.*"]))
        browser = portal.browser(by_link and portal.link(event_types=["order.*"]))
        assert browser.get(path_of("home")).url.path == path_of("events")
        hidden = [app_id, other, "theirs", "invoice", "Accounting", "hunter2", "the answer", "503"]
        hidden += ["Waiting", "Attempts", "No endpoint", URL(portal.receiver.url).netloc.decode()]
        opened, links, token = set(), set(), browser.token
        for path, _ in every_path(app_id, own):
            page = browser.get(path)
            assert browser.post(path, data={"form_token": token}).status_code in (403, 405)
            assert page.status_code in (200, 403, 405)
            text = re.sub(r"evt_\w+|account\W+(value=.)?\w+|form_token[^>]*", "", page.text)
            assert [word for word in hidden if word in text] + [other] * (other in page.text) == []
            opened |= {page.url.path} if page.status_code == 200 else set()
            links |= links_in(page.text) if page.status_code != 405 else set()
        assert opened == {path_of("events"), path_of("event", own), path_of("catalogue")}
        others = {path_of("stylesheet"), path_of("leave")}
        assert {URL(link).path for link in links} - others == opened
        assert "mine" in browser.read("event", own)
        assert "order.sent" in browser.read("catalogue")
        assert own in browser.read("events", state="delivered")  # The state is not a filter.
        assert browser.get(path_of("event", other)).status_code == 404
        assert "No events were found" in browser.read("events", text="theirs")

    def test_an_empty_list_reaches_no_event(self, portal, stuck):
        assert "No events were found" in portal.customer(event_types=[]).read("events")


class TestSecretsInThePortal:
    def test_each_showing_of_a_secret_is_recorded_once(self, portal):
        app_id, ann = portal.add_endpoint(), portal.customer(actor="Ann")
        with_key = portal.add_endpoint(secret=generate_secret(ed25519=True))
        ann.headers["Accept"] = "text/html"
        ann.head(path_of("secret", app_id))
        ann.read("endpoint", app_id), ann.read("edit", app_id), ann.read("secret", with_key)
        assert actions_of(portal) == []
        assert all(portal.receiver.secret in ann.read("secret", app_id) for _ in range(2))
        assert actions_of(portal) == [("read_secret", "Ann")] * 2

    def test_the_form_hides_a_urls_secret_parts_and_keeps_them(self, portal):
        app_id, customer = portal.add_endpoint("/a?key=hunter2"), portal.customer()
        chat = portal.add_endpoint("/hunter2", format="slack")
        assert "hunter2" not in customer.html("edit", app_id) + customer.html("edit", chat)
        assert "Saved." in customer.fill_in("edit", chat, description="Chat")
        assert "Saved." in customer.fill_in("edit", app_id, url=f"{portal.receiver.url}/b?***")
        assert "Give the whole value" in customer.fill_in(
            "edit", app_id, url="https://b.example?***"
        )
        urls = [URL(endpoint.url).raw_path for endpoint in portal.service().endpoints()]
        assert urls == [b"/b?key=hunter2", b"/hunter2"]

    def test_a_reader_sees_the_public_key_and_no_button(self, portal):
        app_id = portal.add_endpoint("/hunter2", secret=generate_secret(ed25519=True))
        key, reader = portal.service().endpoint(app_id).public_key, portal.customer(read_only=True)
        assert key in reader.read("verifying")
        page = reader.html("endpoint", app_id)
        assert (key in text_of(page), "hunter2" in page, "/do/" in page) == (True, False, False)

    def test_an_endpoint_of_staff_has_no_buttons(self, portal):
        app_id, customer = portal.add_endpoint("/hunter2", staff_owned=True), portal.customer()
        other = portal.add_endpoint(staff_owned=True, event_types=["b"])
        [event_id] = portal.publish(1)
        portal.deliver()
        assert "Managed by our staff" in customer.read("home")
        assert "Our staff manage this endpoint" in customer.read("endpoint", app_id)
        pages = customer.html("endpoint", app_id) + customer.html("event", event_id)
        paths = {URL(link).path for link in links_in(pages)}
        assert {path for path in paths if app_id in path or other in path} == {
            path_of("endpoint", app_id)
        }
        for page in ("edit", "secret", "delete", "recover"):
            assert customer.get(path_of(page, app_id)).status_code == 403


class TestAuditLogPage:
    def test_it_shows_old_and_new_values_as_text(self, portal):
        ann = portal.customer(actor=SCRIPT)
        ann.fill_in("add", url="https://a.example/hunter2", description="Old")
        [endpoint] = portal.service().endpoints()
        ann.fill_in("edit", endpoint.app_id, description=SCRIPT, headers="X-Key: hunter3")
        portal.service(staff=True).set_plan(most_endpoints=3, event_types=[])
        audit.record(portal.hub, "t", "new_<b>", {"new_field": (1, {"a": "\ud800"})})
        assert path_of("endpoint", endpoint.app_id) in ann.html("audit")
        ann.press("delete", endpoint.app_id)
        html = portal.customer(read_only=True).html("audit")
        assert not any(bad in html for bad in (SCRIPT, "<b>", "hunter"))
        expected = [
            "Entries are kept for 365 days.",
            f"The endpoint was deleted {endpoint.app_id} (deleted)",
            'new_<b> new_field: 1 →changed to {"a": "\\ud800"} Our application',
            "The plan was changed Most endpoints: Default →changed to 3",
            "Event types: Default →changed to None Our staff",
            f"Description: Old →changed to {SCRIPT}",
            f"Headers: Set (the value is not recorded) {SCRIPT}",
            "The endpoint was added",
        ]
        places = [text_of(html).index(text) for text in expected]
        assert places == sorted(places)

    def test_a_link_to_no_event_type_is_not_shown_as_one_to_all(self, portal):
        audit.record(portal.hub, "t", "portal_link", event_types=())
        assert "Event types: None" in portal.customer().read("audit")

    def test_it_says_that_an_endpoint_was_added_disabled(self, portal):
        portal.service(staff=True).create(kind="poll")
        assert "Enabled" not in portal.customer().read("audit")
        portal.service(staff=True).create(kind="poll", enabled=False, envelope=False)
        page = portal.customer().read("audit")
        assert ("Enabled: No" in page, "Batches: No" in page) == (True, True)

    def test_it_is_paged(self, portal):
        for number in range(51):
            audit.record(portal.hub, "t", f"action-{number}.")
        audit.record(portal.hub, "other", "action-of-another")
        customer = portal.customer()
        first = customer.html("audit", before="nonsense")
        [older] = (link for link in links_in(first) if "before=" in link)
        second = customer.get(older).text
        assert re.findall(r"action-(\w+)", first + second) == [str(n) for n in range(50, -1, -1)]
        assert ("Newest entries" in second, "Older entries" in second) == (True, False)

    def test_every_recorded_field_has_words(self):
        recorded = {*audit._SHOWN, *audit._HIDDEN_FIELDS, *Plan._fields} - audit._FOR_STAFF
        assert recorded - audit_wording.FIELDS.keys() == set()


class TestPlansInThePortal:
    def test_the_limits_are_shown_and_nothing_beyond_them_is_offered(self, portal):
        portal.configure(event_types=TYPES, api_url=f"{portal.address}/api")
        portal.service(staff=True).set_plan(
            most_endpoints=1, history_days=3, rate_limit=5, event_types=["order.*"], kinds=["push"]
        )
        customer = portal.customer()
        for page in ("home", "usage"):
            limits = "at most 1 endpoint.", "with a URL.", "order.*.", "to 5/s.", "for 3 days."
            assert [text for text in limits if text not in customer.read(page)] == []
        assert "for 3 days." in customer.read("events")
        assert "invoice.due Not in your plan" in customer.read("catalogue")
        assert "Add a polling endpoint" not in customer.read("home")
        assert "only this kind" in customer.read("add", kind="poll")
        assert checkboxes_in(customer.html("add")) == ["order.paid", "order.sent"]
        form = fields_of(customer.html("add")) | {"url": "https://a.example"}
        refusal = customer.press("add", **form, event_types=["invoice.due"])
        assert "Your plan does not include invoice.due." in refusal
        for _ in range(2):  # A form that is sent twice is not refused for the limit.
            assert "5/s (your plan's limit)" in customer.press("add", **form)
        assert "Add an endpoint" not in customer.read("home")
        assert customer.get(path_of("add")).status_code == 403

    def test_an_endpoint_keeps_what_it_had_before_a_lower_plan(self, portal):
        portal.configure(event_types=TYPES)
        types, customer = ["invoice.due", "order.*"], portal.customer()
        app_id = portal.add_endpoint(event_types=types, rate_limit="50/s")
        portal.service(staff=True).set_plan(rate_limit=5, event_types=["order.paid"])
        assert "does not include them: invoice.due, order.sent." in customer.read("home")
        assert "invoice.due (not in your plan)" in customer.read("edit", app_id)
        page = customer.fill_in("edit", app_id, description="New")
        assert all(
            text in page for text in ("Saved.", "them: invoice.due, order.sent.", "5/s (your")
        )
        assert re.findall("<option>(.*?)<", customer.html("endpoint", app_id)) == ["order.paid"]
        endpoint = portal.service().endpoint(app_id)
        assert (endpoint.event_types, endpoint.rate_limit) == (types, "50/s")

    def test_usage_is_shown_by_day_for_one_month(self, portal):
        days = [("t", 1, 31), ("t", 2, 1), ("t", 2, 28), ("t", 3, 1), ("other", 2, 2)]
        with portal.hub.store.atomic():
            for tenant, month, day in days:
                row = {"tenant": tenant, "day": (date(2026, month, day) - date(1970, 1, 1)).days}
                portal.hub.store.db.add(
                    "usage", row | {"delivered": 1000, "bytes": 7, "attempts": 2}
                )
        customer = portal.customer(read_only=True)
        html = customer.html("usage", month="2026-02")
        table = "Attempts Feb 1, 2026 1,000 7 2 Feb 28, 2026 1,000 7 2 Total 2,000 14 4"
        assert table.replace(" ", "") in text_of(html).replace(" ", "")
        assert re.findall(r"month=([\d-]+)", html) == ["2026-01", "2026-03"]
        for month in ("", "x", "9999-12", "0001-01"):
            assert "No usage is on record" in customer.read("usage", month=month)

    def test_every_page_of_a_suspended_tenant_says_why(self, portal, stuck):
        portal.service(staff=True).suspend(f"Unpaid {SCRIPT}")
        customer, app_id = portal.customer(), stuck[0]
        for browser in (customer, portal.customer(event_types=["a"])):
            for path, _ in every_path(*stuck):
                if (page := browser.get(path)).status_code != 405:
                    assert f"Reason: Unpaid {SCRIPT}" in text_of(page.text), path
                    assert not any(bad in page.text for bad in (SCRIPT, "Healthy"))
        assert customer.read("home").count("Unpaid") == 1
        page = customer.read("endpoint", app_id)
        assert [text for text in ("Retry now", "Send a test", "Resume") if text in page] == []
        assert "Resume" in customer.press("act", app_id, "pause")
        assert "Resumed. Nothing is sent or" in customer.press("act", app_id, "resume")
        portal.service(staff=True).unsuspend()
        assert "suspended" not in customer.read("home")
