"""Who gets in, what other sites can do, and the limits."""

import re

import pytest
from httpx import URL

from celery_webhook_batch import operations
from celery_webhook_batch.web import actions
from celery_webhook_batch.web.portal.paths import PATHS
from harness.processes import wait_until

from .reading import fields_of, path_of
from .support import SCRIPT

OPEN_TO_ALL = {"enter", "leave", "left", "stylesheet"}


def every_path(app_id, event_id):
    """Yield each protected path, and whether it names the tenant's own endpoint or event."""
    for page, pattern in PATHS.items():
        names = re.findall(r"{(\w+)}", pattern)
        for action in actions.ACTIONS if "name" in names else [""]:
            values = {"app_id": app_id, "event_id": event_id, "name": action}
            if page not in OPEN_TO_ALL:
                yield path_of(page, *map(values.get, names)), bool(names)
    yield f"{path_of('events')}?before={event_id}", True
    yield f"{path_of('events')}?endpoint={app_id}", False


def snapshot(portal, app_id):
    store, state = portal.hub.store, operations.status(app_id).state
    return store.endpoints_of("t"), state, len(portal.receiver.requests)


class TestAccess:
    @pytest.mark.parametrize(
        "who", ["stranger", "T", "t ", "expired", "forged", "withdrawn", "read-only"]
    )
    def test_every_page_as_someone_who_may_not(self, portal, stuck, who):
        tenant = who if who in ("T", "t ") else "t"
        link = portal.link(tenant, 1 if who == "expired" else 60, read_only=who == "read-only")
        browser = portal.browser({"stranger": None, "forged": link[:-2]}.get(who, link))
        fields = {"form_token": browser.token, "since": "2020-01-01", "url": "https://a.example"}
        if who == "expired":
            wait_until(lambda: "No access" in browser.read("home"))
        if who == "withdrawn":
            portal.service().revoke_links()
        before = snapshot(portal, stuck[0])
        for path, is_theirs in every_path(*stuck):
            got, posted = browser.get(path), browser.post(path, data=fields)
            text, statuses = got.text + posted.text, {got.status_code, posted.status_code}
            assert not any(
                secret in text for secret in ("hunter2", "hunter3", portal.receiver.secret)
            )
            if who == "read-only":
                assert posted.status_code in (403, 405), path
            elif tenant == "t":
                assert statuses <= {403, 405}, path
            else:
                assert "alert(1)" not in text
                assert not is_theirs or statuses <= {404, 405}, path
        assert snapshot(portal, stuck[0]) == before

    def test_no_get_changes_anything_and_text_stays_text(self, portal, stuck):
        customer, before = portal.customer(), snapshot(portal, stuck[0])
        for path, _ in every_path(*stuck):
            page = customer.get(path)
            assert page.status_code in (200, 404, 405)
            assert "default-src 'none'" in page.headers["Content-Security-Policy"]
            assert "no-store" in page.headers["Cache-Control"]
            assert not any(bad in page.text for bad in (SCRIPT, "hunter3", "<script"))
            assert (portal.receiver.secret in page.text) == path.endswith("/secret/")
        assert snapshot(portal, stuck[0]) == before
        assert SCRIPT in customer.read("event", stuck[1])

    def test_no_post_from_elsewhere_counts(self, portal, stuck):
        customer, before = portal.customer(), snapshot(portal, stuck[0])
        own, colleagues = customer.token, portal.customer().token
        customer.get(portal.link("other"))
        other_accounts = customer.token
        customer.get(portal.link())
        tries = [
            ({}, {}),
            *(({"form_token": token}, {}) for token in (colleagues, other_accounts, "é")),
        ]
        tries += [
            ({"form_token": own}, {"Sec-Fetch-Site": fetch_site})
            for fetch_site in ("cross-site", "same-site")
        ]
        for path, _ in [*every_path(*stuck), (path_of("leave"), False)]:
            for fields, headers in tries if "/do/" not in path or "pause" in path else tries[:1]:
                assert customer.post(path, data=fields, headers=headers).status_code in (403, 405)
        assert snapshot(portal, stuck[0]) == before
        assert "Paused." in customer.press("act", stuck[0], "pause", form_token=own)

    def test_withdrawing_reaches_that_tenants_links_so_far(self, portal):
        link, visitor, other = portal.link(), portal.customer(), portal.customer("other")
        portal.service().revoke_links()
        browsers = [portal.browser(link), visitor, other, portal.customer()]
        assert [browser.get(path_of("home")).status_code for browser in browsers] == [
            403,
            403,
            200,
            200,
        ]
        portal.service().revoke_links()
        assert "No access" in browsers[-1].read("home")

    @pytest.mark.parametrize("is_async", [False, True])
    def test_a_link_never_silently_overrides_a_login_and_ends_with_it(self, portal, is_async):
        def tenant_of(request):
            return request.headers.get("x-tenant")

        async def in_a_while(request):
            return tenant_of(request)

        def shown():
            return re.findall(r'class="account">\s*(\w+)', browser.html("home"))

        portal.configure(portal_tenant=in_a_while if is_async else tenant_of)
        browser, link = portal.customer(), portal.link()
        assert (shown(), "No access" in portal.browser().read("home")) == (["t"], True)
        browser.headers["x-tenant"] = "other"
        asking = browser.get(link).text
        assert ("Open another account?" in asking, shown()) == (True, ["other"])
        assert (browser.post(link).status_code, shown()) == (403, ["other"])
        browser.post(link, data=fields_of(asking))
        assert shown() == ["t"]
        del browser.headers["x-tenant"]
        assert shown() == []

    def test_leaving_ends_the_visit(self, portal):
        customer = portal.customer(read_only=True)
        token = customer.token
        for _ in range(2):  # The second press is from another tab, when the visit has ended.
            page = customer.submit("leave", form_token=token)
            assert (page.status_code, "You have left" in page.text) == (200, True)
        assert "No access" in customer.read("home")

    def test_nobody_who_still_has_access_is_told_that_they_have_left(self, portal):
        assert "You have left" not in portal.customer().read("left")
        portal.configure(portal_tenant=lambda request: "t")
        assert "Add an endpoint" in portal.customer().press("leave")

    def test_it_cannot_be_framed_unless_the_setting_says_by_whom(self, portal):
        def enter(**headers):
            return portal.browser(**headers).get(portal.link(), follow_redirects=False).headers

        in_a_frame = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"}
        usual = enter(**in_a_frame)
        assert "frame-ancestors 'none';" in usual["Content-Security-Policy"]
        assert (usual["X-Frame-Options"], "SameSite=Lax" in usual["Set-Cookie"]) == ("DENY", True)
        portal.configure(portal_frame_ancestors=" HTTPS://App.example/x/, https://*.b.example self")
        framed = enter(**in_a_frame)
        sources = "frame-ancestors https://app.example https://*.b.example 'self';"
        assert (sources in framed["Content-Security-Policy"], "X-Frame-Options" in framed) == (
            True,
            False,
        )
        assert {"HttpOnly", "SameSite=None", "Secure", "Partitioned"} <= {
            *framed["Set-Cookie"].split("; ")
        }
        assert "Secure" not in enter()["Set-Cookie"]
        without_cookies = portal.browser().get(framed["Location"]).text
        way_out = URL(re.search(r'href="([^"]+)" target="_blank"', without_cookies)[1])
        assert "Add an endpoint" in portal.browser(way_out).read("home")

    @pytest.mark.parametrize("stop", ["pause", "disable"])
    def test_a_customer_cannot_undo_what_staff_did(self, portal, stuck, stop):
        customer, app_id = portal.customer(), stuck[0]
        getattr(portal.service(staff=True), stop)(app_id)
        portal.receiver.succeed()
        for name in ("pause", "disable", "enable", "catch-up", "recover", "resume", "retry"):
            customer.press("act", app_id, name)
        customer.press("test", app_id)
        assert "Our staff have stopped" in customer.press("skip", app_id)
        assert "Our staff have stopped" in customer.press("delete", app_id)
        assert (portal.deliver(), operations.status(app_id).state) == ([], "paused")

    def test_the_projects_limits_hold(self, portal, limited, monkeypatch):
        monkeypatch.setattr(limited, "most_endpoints", 1)
        monkeypatch.setattr(limited, "limits", dict.fromkeys(limited.limits, (1, 60)))
        app_id, [event_id], customer = portal.add_endpoint(), portal.publish(1), portal.customer()
        assert "at most 1 endpoint." in customer.press("add", url="https://a.example")
        for press in [
            lambda: customer.press("test", app_id),
            lambda: customer.press("send-again", event_id, app_id),
            lambda: customer.press("recover", app_id, since="2020-01-01", everything="y"),
        ]:
            portal.publish(2)
            portal.deliver()
            assert ["The limit is 1" in press() for _ in range(2)] == [False, True]
        assert customer.submit("add", description="x" * 2**20).status_code == 413
        assert customer.put(path_of("add")).status_code == 405

    def test_pages_load_without_redis_and_do_not_name_it(self, portal, stuck):
        customer = portal.customer()
        portal.site.redis.kill()
        text = customer.read("endpoint", stuck[0]) + customer.press("act", stuck[0], "retry")
        assert all(phrase in text for phrase in ("cannot be read just now", "problem on our side"))
        assert ("At least 1" in text, "Redis" in text) == (True, False)
