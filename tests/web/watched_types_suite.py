"""What the portal and the API show of watched types, their fields, and types that go stale."""

import re

import pytest
from openapi_spec_validator import validate

from tests.hub.support import publish_many
from tests.support.watched_types import BY_STATUS, EVENTS, watched

from .reading import fields_of, text_of
from .support import SCRIPT

PARCEL, VAN = "changed-parcel.updated", "changed-van.updated"


@pytest.fixture
def two_watches():
    with watched("parcel", "status", "weight"), watched("van", "status", "driver"):
        yield


def filter_of(portal):
    [endpoint] = portal.service().endpoints()
    return endpoint.filter


@pytest.mark.usefixtures("two_watches")
class TestChoosingWatchedFields:
    def test_a_choice_is_stored_shown_again_and_cleared(self, portal):
        customer = portal.customer()
        customer.fill_in("add", url=portal.receiver.url, **{PARCEL: ["status"]})
        [endpoint] = portal.service().endpoints()
        assert endpoint.filter == BY_STATUS
        page = customer.read("endpoint", endpoint.app_id)
        assert "parcel.updatedOnly if this field changed: status" in page
        assert "$for_type" not in page
        html = customer.html("edit", endpoint.app_id)
        shown = fields_of(html)
        assert (shown[PARCEL], VAN in shown, shown.get("filter", "")) == (["status"], False, "")
        assert html.count(f'<fieldset id="{PARCEL}"') == 1
        assert re.search(r"<details open>\s*<summary>Get updates only", html)
        customer.fill_in("edit", endpoint.app_id, **{PARCEL: []})
        assert filter_of(portal) is None

    def test_a_choice_and_the_other_conditions_are_edited_apart(self, portal):
        app_id, customer = portal.add_endpoint(filter={"object.shop": 7}), portal.customer()
        customer.fill_in("edit", app_id, **{PARCEL: ["status"]})
        assert filter_of(portal) == BY_STATUS | {"object.shop": 7}
        assert fields_of(customer.html("edit", app_id))["filter"] == '{"object.shop": 7}'
        customer.fill_in("edit", app_id, filter='{"$for_type": {"parcel.updated": {"a": 1}}}')
        customer.fill_in("edit", app_id, **{VAN: ["status", "driver"]})
        assert filter_of(portal)["$for_type"] == {
            "parcel.updated": {"a": 1, "changed": ["status"]},
            "van.updated": {"changed": ["status", "driver"]},
        }
        assert filter_of(portal).keys() == {"$for_type"}

    @pytest.mark.parametrize(
        "wanted",
        [
            {"changed": "status"},
            {"$for_type": {"parcel.updated": {"changed": "status", "a": 1}}, "b": 2},
            {"$for_type": {"parcel.updated": {"changed": ["weight", "status", "weight"]}}},
            {"$for_type": {"*.updated": {"changed": "status"}}},
        ],
    )
    def test_a_filter_from_the_api_survives_another_edit(self, portal, api, wanted):
        types = ["invoice.paid", "user.*"]
        fields = {"url": portal.receiver.url, "filter": wanted, "event_types": types}
        app_id = api.post("endpoints", json=fields).json()["id"]
        assert "Saved." in portal.customer().fill_in("edit", app_id, description="New")
        saved = api.get(f"endpoints/{app_id}").json()
        assert (saved["filter"], saved["event_types"]) == (wanted, types)

    def test_the_count_follows_the_unsaved_choice(self, portal):
        app_id = portal.add_endpoint()
        publish_many(portal.hub, EVENTS)
        choice = {PARCEL: ["status"], "count_matches": "1"}
        assert "match 6 of your latest 7" in portal.customer().fill_in("edit", app_id, **choice)
        assert filter_of(portal) is None

    @pytest.mark.parametrize(
        ("typed", "error"),
        [
            ({PARCEL: ["driver"]}, "not a valid choice"),
            ({"filter": "{"}, "must be a JSON object"),
            ({"filter": '{"$for_type": {"parcel.updated": {"changed": "weight"}}}'}, "not in both"),
        ],
    )
    def test_an_error_saves_nothing(self, portal, typed, error):
        app_id = portal.add_endpoint(filter=BY_STATUS)
        page = portal.customer().fill_in("edit", app_id, **typed)
        assert ("Nothing was saved." in page, error in page) == (True, True)
        assert filter_of(portal) == BY_STATUS

    def test_a_choice_that_someone_else_changed_is_not_overwritten(self, portal):
        app_id, customer = portal.add_endpoint(), portal.customer()
        opened = fields_of(customer.html("edit", app_id))
        portal.service().update(app_id, filter=BY_STATUS)
        assert "Someone else" in customer.press("edit", app_id, **opened | {PARCEL: ["weight"]})
        customer.press("edit", app_id, **opened | {"filter": '{"a": 1}'})
        assert filter_of(portal) == BY_STATUS | {"a": 1}

    def test_a_choice_outlasts_changes_of_the_watch(self, portal):
        wanted = {"$for_type": {"box.updated": {"changed": [SCRIPT]}}}
        app_id, customer = portal.add_endpoint(filter=wanted), portal.customer()
        opened_before = fields_of(customer.html("edit", app_id))
        assert "box.updated" in opened_before["filter"]
        with watched("box", "size"):
            assert "Saved." in customer.press("edit", app_id, **opened_before)
            html = customer.html("edit", app_id)
            assert f"{SCRIPT} (its changes are no longer reported)" in text_of(html)
            assert SCRIPT not in html + customer.html("endpoint", app_id)
            assert "Saved." in customer.fill_in("edit", app_id, description="New")
        assert filter_of(portal) == wanted

    def test_a_polling_endpoint_has_the_choice_too(self, portal, api):
        app_id = api.post("endpoints", json={"kind": "poll"}).json()["id"]
        portal.customer().fill_in("edit", app_id, **{PARCEL: ["status"]})
        assert filter_of(portal) == BY_STATUS


class TestListsOfWatchedTypes:
    @pytest.mark.parametrize("setting", [None, ["a"]])
    def test_only_the_setting_makes_the_list_complete(self, portal, api, two_watches, setting):
        portal.configure(event_types=setting)
        customer, is_complete = portal.customer(), bool(setting)
        listing, document = api.get("event-types").json(), api.get("openapi.json").json()
        by_name = {entry["name"]: entry for entry in listing["data"]}
        assert by_name["van.updated"]["changed_fields"] == ["status", "driver"]
        assert by_name.keys() == document["webhooks"].keys()
        assert listing["is_complete"] is is_complete
        validate(document)
        for text in (customer.read("catalogue"), str(document["info"])):
            assert ("may be incomplete" in text) != is_complete
        assert ('value="van.updated"' in customer.html("add")) == is_complete

    @pytest.mark.parametrize(
        ("details", "sentence"),
        [
            ({"keep_latest": True}, "so you may not get every event."),
            ({"expires_after": 86_400}, "expires 1 day after"),
            ({"expires_after": 7200}, "expires 2 hours after"),
            ({"expires_after": 5400}, "expires 90 minutes after"),
            ({"expires_after": 90}, "expires 90 seconds after"),
            ({"expires_after": 1.5}, "expires 1.5 seconds after"),
        ],
    )
    def test_a_type_says_which_events_are_dropped(self, portal, api, details, sentence):
        portal.configure(event_types={"a": details, "b": ""})
        stale, plain = api.get("event-types").json()["data"]
        defaults = {"keep_latest": False, "expires_after": None}
        assert stale.items() >= (defaults | details).items()
        assert plain.items() >= (defaults | {"delivery_notes": []}).items()
        [note] = stale["delivery_notes"]
        assert sentence in note
        assert portal.customer().read("catalogue").count(note) == 1
        assert api.get("openapi.json").json()["webhooks"]["a"]["post"]["description"] == note
