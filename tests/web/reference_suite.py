"""The portal's catalogue of event types, its page about the API, and the API's index."""

import base64
import re
from html import unescape

import pytest
from pydantic import BaseModel, Field

from celery_webhook_batch.web.api import openapi
from celery_webhook_batch.web.api.operation_table import OPERATIONS

from .reading import path_of, run_first_call, text_of
from .support import SCRIPT


class Bare(BaseModel):
    """Has no example.

    This is the second paragraph.
    """

    order_id: int = Field(alias="orderId", description="The `id` of the order.")


TYPES = {
    "order.bare": Bare,
    "order.old": {"deprecated": f"Use order.bare. {SCRIPT}"},
    "other": {"schema": {"properties": {SCRIPT: {"description": SCRIPT, "enum": [SCRIPT]}}}},
}


class TestCataloguePage:
    def test_fields_and_deprecations_are_shown_as_text(self, portal):
        portal.configure(event_types=TYPES)
        html = portal.customer(read_only=True).html("catalogue")
        assert "orderId integer The id of the order." in text_of(html)
        assert "order.old Deprecated Use order.bare." in text_of(html)
        assert (SCRIPT in html, text_of(html).count("Deprecated")) == (False, 1)
        form = portal.customer().read("add")
        assert "order.bare: Has no example. order.old (deprecated): Use order.bare." in form

    @pytest.mark.parametrize(
        ("types", "offered"),
        [([], ["order.old", "other"]), (["order.*"], ["order.old"]), (["order.bare"], [])],
    )
    def test_an_endpoint_warns_of_deprecated_types_and_tests_only_with_examples(
        self, portal, types, offered
    ):
        portal.configure(event_types=TYPES)
        html = portal.customer().html("endpoint", portal.add_endpoint(event_types=types))
        assert re.findall(r"<option>(.*?)</option>", html) == offered
        assert ("order.old Deprecated Use order.bare." in text_of(html)) == bool(offered)
        assert SCRIPT not in html


class TestApiPage:
    @pytest.mark.parametrize(
        ("auth", "header", "value"),
        [
            ("Bearer", "Authorization", "Bearer k y"),
            ("Authorization: Token", "Authorization", "Token k y"),
            ("Basic", "Authorization", f"Basic {base64.b64encode(b'u:p').decode()}"),
            ("X-Api-Key", "X-Api-Key", "k y"),
            (None, "X-Own", "own"),
        ],
    )
    def test_the_first_call_works(self, portal, api, auth, header, value):
        portal.configure(
            api_auth=auth, api_tenant=lambda request: request.headers.get(header) == value and "t"
        )
        app_id = portal.add_endpoint()
        [command] = re.findall(r'id="first-call">([^<]*)', portal.customer().html("api"))
        variables = {"API_KEY": "k y", "API_USER": "u", "API_PASSWORD": "p"}
        answer = run_first_call(unescape(command), API_HEADER="X-Own: own", **variables)
        assert [endpoint["id"] for endpoint in answer["data"]] == [app_id]

    def test_a_reader_gets_every_call_and_the_document(self, portal, api):
        portal.configure(event_types=TYPES, api_keys_url="https://shop.example/keys")
        reader = portal.customer(read_only=True, language="de")
        assert path_of("api") in reader.html("home")
        html = reader.html("api")
        assert {*re.findall(r'id="call-(\w+)"', html)} == {call.name for call in OPERATIONS}
        assert {*re.findall(r'href="#(object-.*?)"', html)} == {
            *re.findall(r'id="(object-.*?)"', html)
        }
        assert 'href="https://shop.example/keys"' in html
        assert "limit integer Optional Mindestens 1. Höchstens 100. Standard: 50." in text_of(html)
        assert "unbekannt" not in text_of(html)
        download = reader.get(path_of("openapi"))
        assert download.json() == openapi.document(portal.hub.settings, f"{portal.address}/api/")
        assert download.headers["Content-Disposition"].startswith("attachment")

    def test_without_an_address_there_is_no_page_or_link(self, portal):
        customer = portal.customer()
        assert path_of("api") not in customer.html("home")
        assert [customer.get(path_of(page)).status_code for page in ("api", "openapi")] == [404] * 2

    def test_without_api_tenant_only_polling_is_offered(self, portal):
        portal.configure(api_url=f"{portal.address}/api")
        html = portal.customer().html("api")
        assert (re.findall(r'id="call-(\w+)"', html), "curl" in html) == (["poll"], False)
        assert "only polling" in portal.browser().get("/api/").json()["authentication"]

    def test_the_apis_own_address_points_the_way_without_a_key(self, portal, api):
        portal.configure(api_auth="Token")
        stranger = portal.browser()
        answer = stranger.get("/api/")
        index = answer.json()
        assert answer.status_code == 200
        assert "Authorization: Token" in index["authentication"]
        assert "Your first call" in portal.customer().get(index["reference_url"]).text
        assert api.get(index["openapi_url"]).json()["openapi"]
        assert stranger.get(index["endpoints_url"]).headers["WWW-Authenticate"] == "Token"
        assert api.post("", json={}).json()["status"] == 405
        portal.configure(api_url=None)
        index = stranger.get("/api/").json()
        assert (index["reference_url"], index["openapi_url"]) == (None, "/api/openapi.json")
