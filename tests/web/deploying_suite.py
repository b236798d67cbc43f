"""The portal and the API in real deployments: with several tabs, proxies and varied clients."""

import json
import re
from html import unescape

import pytest

from celery_webhook_batch.hub.tenants.links import public_root

from . import serving
from .api_suite import JSON, fields_named
from .reading import fields_of, path_of, text_of

OTHER_ACCOUNT = "This page is another account's"


def addresses_in(page):
    return [unescape(address) for address in re.findall(r'(?:href|action)="(/[^"]*)"', page.text)]


class TestTwoTabs:
    @pytest.mark.parametrize("way_in", ["link", "login"])
    def test_a_page_stops_when_the_browser_has_turned_to_another_tenant(
        self, portal, stuck, way_in
    ):
        def open_tab(tenant):
            if way_in == "link":
                return browser.get(portal.link(tenant))
            browser.headers["x-tenant"] = tenant
            return browser.get(path_of("home"))

        portal.configure(portal_tenant=lambda request: request.headers.get("x-tenant"))
        browser = portal.browser(Accept="text/html")
        pages = [open_tab("t"), browser.get(path_of("endpoint", "missing"))]
        pages += [browser.get(path_of(page)) for page in ("add", "events")]
        pages += [
            browser.get(path_of("endpoint", stuck[0])),
            browser.get(path_of("event", stuck[1])),
        ]
        second_tab = open_tab("other")

        links = {address for page in pages for address in addresses_in(page)}
        for address in {str(page.url) for page in pages} | links - {path_of("stylesheet")}:
            answer = browser.get(address)
            assert answer.status_code in (405, 409), address
            assert all(
                "account=" in address for address in addresses_in(answer) if ".css" not in address
            )
        search = browser.get(path_of("events"), params=fields_of(pages[3].text))
        form = fields_of(pages[2].text) | {"url": portal.receiver.url}
        added = browser.post(pages[2].url, data=form)
        assert [OTHER_ACCOUNT in text_of(response.text) for response in (search, added)] == [
            True,
            True,
        ]
        assert portal.service("other").endpoints() == []

        assert browser.get(second_tab.url).status_code == 200
        assert browser.get(addresses_in(added)[-1]).url == second_tab.url
        open_tab("t")
        assert "The endpoint was added." in browser.post(pages[2].url, data=form).text

    def test_a_page_of_the_persons_login_goes_on_beside_a_link_to_another_tenant(self, portal):
        portal.configure(portal_tenant=lambda request: "t")
        browser = portal.browser(Accept="text/html")
        form = browser.get(path_of("add"))
        question = browser.get(portal.link("other"))
        second_tab = browser.post(question.url, data=fields_of(question.text))
        added = browser.post(form.url, data=fields_of(form.text) | {"url": portal.receiver.url})
        assert "The endpoint was added." in added.text
        [endpoint] = portal.service().endpoints()
        assert endpoint.app_id not in browser.get(second_tab.url).text
        assert browser.get(second_tab.url).status_code == 200

    def test_an_address_keeps_its_query_when_it_gains_the_account(self, portal):
        browser = portal.browser(portal.link(), Accept="text/html")
        page = browser.get(path_of("events"), params={"text": "a&b é"})
        assert (page.url.params["text"], "account" in page.url.params) == ("a&b é", True)


class TestBehindAProxy:
    @pytest.fixture
    def proxy(self, portal):
        with serving.wsgi(serving.stripping("/shop", portal.address)) as address:
            portal.configure(portal_url=f"{address}/shop/webhooks/", api_url=f"{address}/shop/api")
            yield address

    def test_links_redirects_and_cookies_keep_the_prefix_that_it_strips(self, portal, proxy):
        browser = portal.browser(Accept="text/html")
        home = browser.get(portal.link())
        assert str(home.url).startswith(f"{proxy}/shop/webhooks/?")
        assert {browser.get(proxy + address).status_code for address in addresses_in(home)} == {
            200,
            405,
        }
        form = browser.get(f"{proxy}/shop{path_of('add')}")
        added = browser.post(form.url, data=fields_of(form.text) | {"url": portal.receiver.url})
        assert "The endpoint was added." in added.text
        assert {cookie.path for cookie in browser.cookies.jar} == {"/shop/webhooks/"}

    def test_so_does_the_location_of_a_new_endpoint(self, portal, api, proxy):
        made = api.post(f"{proxy}/shop/api/endpoints", json={"kind": "poll"})
        assert made.headers["Location"] == f"{proxy}/shop/api/endpoints/{made.json()['id']}"

    @pytest.mark.parametrize(
        ("configured", "expected"),
        [("/shop/en/hooks/", "/shop/pt-br/hooks/"), ("/en/hooks/", "/pt-br/hooks/")],
    )
    def test_the_prefix_is_kept_for_another_language(self, configured, expected):
        assert public_root("/pt-br/hooks/", f"https://shop.example{configured}") == expected

    def test_a_portal_url_of_another_mount_is_not_taken_for_a_prefix(self, portal):
        browser = portal.customer()
        portal.configure(portal_url=f"{portal.address}/other-webhooks/")
        assert all(
            address.startswith("/webhooks/") for address in addresses_in(browser.get("/webhooks/"))
        )


class TestClientsHabits:
    def test_a_body_can_come_in_chunks(self, portal, api):
        def post(path, *chunks, headers=JSON):
            return api.post(path, content=iter(chunks), headers=headers | {"Connection": "close"})

        made = post("endpoints", b'{"kind":', b' "poll"}')
        assert (made.request.headers["Transfer-Encoding"], made.status_code) == ("chunked", 201)
        assert post(f"endpoints/{made.json()['id']}/pause", headers={}).status_code == 200
        bearer = {"Authorization": f"Bearer {made.json()['secret']}"}
        assert fields_named(post("poll", b'{"ack": "x"}', headers=JSON | bearer)) == (422, ["ack"])
        assert post("endpoints", b" " * 2**18, b"{}").status_code == 413
        for headers in ({}, {"Content-Type": "application/x-www-form-urlencoded"}):
            assert post("endpoints", b"kind=poll", headers=headers).status_code == 415

    def test_so_can_a_form(self, portal):
        customer = portal.customer()
        chunks = [b"form_token=", customer.token.encode()]
        headers = {"Content-Type": "application/x-www-form-urlencoded", "Connection": "close"}
        for status, last in [(413, b"&" * 2**20), (303, b"&a=")]:
            answer = customer.post(
                path_of("leave"),
                content=iter([*chunks, last]),
                headers=headers,
                follow_redirects=False,
            )
            assert answer.status_code == status

    def test_a_key_beside_a_load_balancers_cookie_needs_no_body(self, portal, api):
        portal.configure(api_tenant=lambda request: "t")
        del api.headers["X-Key"]
        api.cookies["AWSALB"], pause = "x", f"endpoints/{portal.add_endpoint()}/pause"
        key, form = {"X-API-Key": "k"}, {"Content-Type": "application/x-www-form-urlencoded"}
        for status, options in [
            (200, {"headers": key}),
            (200, {"headers": key | form}),
            (200, {"auth": ("key", "")}),
            (200, {"params": {"api_key": "k"}}),
            (200, {"headers": key | {"Origin": portal.address, "Sec-Fetch-Site": "same-origin"}}),
            (403, {}),
            (403, {"params": {"api_key": "k"}, "headers": form}),
            # A browser adds Basic credentials to a form, and a proxy that signs people in adds a
            # key.
            (403, {"auth": ("key", ""), "headers": {"Origin": "https://other.example"}}),
            (403, {"headers": key | {"Origin": "null"}}),
            (403, {"headers": key | {"Sec-Fetch-Site": "same-site"}}),
            (403, {"headers": key | {"Sec-Fetch-Site": "cross-site"}}),
        ]:
            assert api.post(pause, **options).status_code == status, options

    @pytest.mark.parametrize("has_api_url", [True, False])
    def test_what_was_added_can_be_read_and_deleted_at_its_location(self, portal, api, has_api_url):
        if not has_api_url:
            portal.configure(api_url=None)
        hook = {"url": portal.receiver.url, "event": "a"}
        for path, body, deleted in [("endpoints", {"kind": "poll"}, 204), ("hooks", hook, 200)]:
            made = api.post(path, json=body)
            location = made.url.join(made.headers["Location"])
            assert api.get(location).json()["id"] == made.json()["id"]
            assert api.delete(location).status_code == deleted
        assert portal.service().endpoints() == []

    def test_a_subscription_passes_over_a_tools_fields_and_not_over_a_mistake(self, portal, api):
        hook = {"target_url": portal.receiver.url, "event": "a"}
        made = api.post("hooks", json=hook | {"subscription_url": portal.receiver.url, "zap": 7})
        assert (made.status_code, api.delete(f"hooks/{made.json()['id']}").json()) == (201, {})
        for name in ("filters", "headers", "secret"):
            assert fields_named(api.post("hooks", json=hook | {name: {}})) == (422, [name])

    def test_an_unknown_path_is_a_problem_in_json(self, portal, api):
        for path in ("nothing", "endpoints/a/nothing", "events/a/b/c/", "nothing/"):
            for method in ("GET", "POST"):
                assert fields_named(api.request(method, path)) == (404, []), path
        assert "problem" not in portal.browser().get("/apiary").headers["Content-Type"]

    def test_a_slash_at_the_end_changes_nothing(self, portal, api):
        api.follow_redirects = False
        portal.configure(api_url=None)
        made = api.post("endpoints/", json={"kind": "poll"})
        path = f"/api/endpoints/{made.json()['id']}"
        assert (made.status_code, made.headers["Location"]) == (201, path)
        assert api.post(f"{portal.address}{path}/pause/").json()["health"]["state"] == "paused"
        assert api.get("hooks/samples/", params={"event": "a"}).json() == []
        assert api.get("openapi.json/").json()["servers"] == [{"url": "/api"}]
        assert api.get("endpoints/", headers={"X-Key": ""}).status_code == 401


class TestRepeatedCalls:
    def test_a_rotation_with_one_key_is_done_once(self, portal, api, beside):
        def rotate(key="k", app_id=None, **body):
            path = f"endpoints/{app_id or first}/rotate_secret"
            return api.post(path, content=json.dumps(body), headers=JSON | {"Idempotency-Key": key})

        def secret_counts():
            return [len(endpoint.live_secrets()) for endpoint in portal.service().endpoints()]

        first, second = portal.add_endpoint(), portal.add_endpoint()
        answers = [future.result() for future in [beside(rotate) for _ in range(4)]]
        assert ({answer.status_code for answer in answers}, secret_counts()) == ({200}, [2, 1])
        for _ in range(2):
            assert fields_named(rotate(grace=0)) == (422, ["Idempotency-Key"])
        rotate("another"), rotate(app_id=second), rotate(""), rotate("")
        assert secret_counts() == [5, 2]

        refused = rotate("later")
        assert (refused.status_code, "Retry-After" in refused.headers) == (409, False)
        api.post(f"endpoints/{first}/end_old_secrets")
        assert (rotate("later").status_code, secret_counts()) == (200, [2, 2])

    def test_so_are_the_other_actions(self, portal, api):
        def act(action, **body):
            path, key = f"endpoints/{app_id}/{action}", {"Idempotency-Key": "k"}
            assert api.post(path, json=body, headers=key).is_success, action
            return portal.deliver()

        app_id, [event_id] = portal.add_endpoint(), portal.publish(1)
        portal.deliver()
        assert [act("recover", everything=True) for _ in range(2)] == [[1, 1]] * 2
        assert [act("send_again", event_id=event_id) for _ in range(2)] == [[1, 1, 1]] * 2
        for action in ("pause", "resume", "resume"):
            act(action)
        portal.receiver.fail(503)
        for value in (2, 3):
            portal.publish(value)
            portal.deliver()
            act("skip")
        assert portal.service().health(app_id).set_aside == 1
