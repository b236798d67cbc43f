"""What the form that adds or edits an endpoint tells a customer, before and after saving."""

import re

import pytest

from celery_webhook_batch.web.form_fields import fingerprints

from .reading import fields_of, path_of, text_of
from .support import SCRIPT

NO_MATCH = "match none of your latest 3 stored events"
CLIENT = {"token_url": "https://id.example/token", "client_id": "me", "client_secret": "hunter2"}
ASKS_AGAIN = "They are not kept for another server."


class TestHiddenCredentials:
    @pytest.fixture
    def app_id(self, portal):
        return portal.add_endpoint(
            url="https://a.example/in",
            headers={"X-Key": "hunter2"},
            oauth2=CLIENT | {"params": {"pin": "1234"}},
        )

    @pytest.mark.parametrize(
        ("typed", "errors"),
        [
            ({"url": " https://b.example/in"}, 3),
            ({"url": "http://a.example/in", "headers": "X-Key: ***\r\nX-More: 1"}, 3),
            ({"url": "https://a.example:8443/in", "headers": "", "params": "pin=1"}, 1),
            ({"token_url": "https://b.example/token"}, 2),
            ({"token_url": "https://b.example/token", "client_secret": "new"}, 1),
        ],
    )
    def test_they_are_not_kept_for_another_server(self, portal, app_id, typed, errors):
        before = portal.service().endpoint(app_id)
        page = portal.customer().fill_in("edit", app_id, **typed)
        assert page.count(ASKS_AGAIN) == 2 * errors  # In the summary, and beside the field.
        assert portal.service().endpoint(app_id) == before

    def test_text_that_the_form_takes_as_unedited_does_not_count_as_entered(self, portal, app_id):
        customer = portal.customer()
        typed = {"headers": "X-Key: guess", "client_secret": "guess", "params": "pin=guess"}
        fields = fields_of(customer.html("edit", app_id)) | typed | {"shown": fingerprints(typed)}
        assert ASKS_AGAIN in customer.press("edit", app_id, **fields | {"url": "https://b.example"})
        assert portal.service().endpoint(app_id).url == "https://a.example/in"

    def test_they_are_kept_for_the_same_server_and_can_be_entered_again(self, portal, app_id):
        customer = portal.customer()
        assert "Saved." in customer.fill_in(
            "edit", app_id, url="https://A.example:443/new", token_url="https://id.example/new"
        )
        again = {"headers": "X-Key: hunter2", "client_secret": "hunter2", "params": "pin=1234"}
        assert "Saved." in customer.fill_in("edit", app_id, url="https://b.example/", **again)
        endpoint = portal.service().endpoint(app_id)
        assert (endpoint.url, endpoint.headers) == ("https://b.example/", {"X-Key": "hunter2"})
        assert endpoint.oauth2["client_secret"] == "hunter2"


class TestMatchesInTheForm:
    @pytest.fixture
    def app_id(self, portal):
        app_id = portal.add_endpoint(filter={"shop": 7})
        portal.publish({"shop": 7}, {"shop": 9}, {"shop": "9"})
        return app_id

    def test_the_form_opens_with_a_count(self, portal, app_id):
        customer = portal.customer()
        assert "match 1 of your latest 3 stored events" in customer.read("edit", app_id)
        assert "match 3 of your latest 3 stored events" in customer.read("add")
        assert "we cannot tell how many would match" in portal.customer("u").read("add")

    @pytest.mark.parametrize("page", ["add", "edit"])
    @pytest.mark.parametrize(
        ("typed", "expected"),
        [
            ({"filter": '{"shop": 9}'}, "match 2 of your latest 3"),
            ({"filter": ""}, "match 3 of your latest 3"),
            ({"event_types": "b.*"}, NO_MATCH),
            ({"filter": "{"}, "Correct the event types or the filter"),
        ],
    )
    def test_counting_saves_nothing_and_keeps_what_was_typed(
        self, portal, app_id, page, typed, expected
    ):
        customer, before = portal.customer(), portal.service().endpoints()
        values = [app_id] if page == "edit" else []
        fields = fields_of(customer.html(page, *values)) | typed | {"rate_limit": "unfinished"}
        answer = customer.submit(page, *values, **fields, count_matches="1")
        assert (answer.status_code, expected in text_of(answer.text)) == (200, True)
        assert answer.text.count('class="error"') == (typed == {"filter": "{"})
        assert (fields_of(answer.text), portal.service().endpoints()) == (fields, before)

    def test_saving_warns_only_if_nothing_matches(self, portal, app_id):
        customer = portal.customer()
        warning = f"Saved. The event types and the filter {NO_MATCH}"
        assert warning in customer.fill_in("edit", app_id, filter='{"shop": 8}')
        assert NO_MATCH not in customer.fill_in("edit", app_id, filter='{"shop": 9}')
        assert NO_MATCH in customer.fill_in("add", url="https://b.example", event_types="b")

    def test_the_form_of_a_polling_endpoint_stays_one(self, portal, api):
        page = portal.customer().html("add", kind="poll")
        assert re.search(r'formaction="[^"]*kind=poll#matches"', page)


class TestWarningsAboutTheUrl:
    @pytest.mark.parametrize(
        ("url", "is_same"),
        [
            ("https://A.example:443/in", True),
            ("https://user:pass@a.example/in", True),
            ("https://a.example/in?shop=2", False),
            ("https://b.example/in", False),
        ],
    )
    def test_a_second_endpoint_with_the_same_url(self, portal, url, is_same):
        first = portal.add_endpoint(url="https://a.example/in", description=SCRIPT)
        portal.add_endpoint(tenant="u", url="https://b.example/in")
        customer = portal.customer()
        added = customer.fill_in("add", url=url)
        assert (f"The endpoint “{SCRIPT}” has the same URL." in added) == is_same
        assert ("has the same URL" in customer.read("edit", first)) == is_same

    def test_a_form_that_is_sent_twice_is_not_its_own_duplicate(self, portal):
        customer = portal.customer()
        fields = fields_of(customer.html("add")) | {"url": "https://a.example"}
        assert not any("same URL" in customer.press("add", **fields) for _ in range(2))

    @pytest.mark.parametrize("verifies", [False, True])
    def test_a_new_url_stops_deliveries_if_urls_are_verified(self, portal, verifies):
        portal.configure(verify_urls=verifies)
        app_id, customer = portal.add_endpoint(), portal.customer()
        assert ("deliveries stop until" in customer.read("edit", app_id)) == verifies
        assert "are stopped" not in customer.fill_in("edit", app_id, description="Shop")
        saved = customer.fill_in("edit", app_id, url=f"{portal.receiver.url}/new")
        assert ("Saved. Deliveries are stopped until the new URL is verified." in saved) == verifies


@pytest.mark.parametrize(("kind", "name"), [("push", "client_secret"), ("s3", "secret_access_key")])
def test_a_form_with_an_error_keeps_a_typed_secret_but_hides_it(portal, aws, kind, name):
    portal.configure()
    customer = portal.customer()
    fields = fields_of(customer.html("add", kind=kind)) | {name: "hunter2"}
    page = customer.post(path_of("add"), params={"kind": kind}, data=fields)
    assert (page.status_code, page.text.count("hunter2")) == (422, 1)
    assert re.search(r'<input [^>]*autocomplete="off" class="concealed"[^>]*"hunter2"', page.text)


def test_the_error_summary_links_to_each_wrong_field(portal):
    customer = portal.customer()
    wrong = {"url": "", "envelope": "?", "rate_limit": "?", "ca_cert": "?"}
    fields = fields_of(customer.html("add")) | wrong
    page = customer.post(path_of("add"), data=fields).text
    assert re.findall(r'<li><a href="#(\w+)"', page) == list(wrong)
    assert all(page.count(f' id="{name}"') == 1 for name in wrong)
