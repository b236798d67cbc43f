"""The console shows what it would erase, and erases no more than it showed."""

import logging

import pytest

from celery_webhook_batch import buffer_event, flush_app, operations, recover
from celery_webhook_batch.hub.erasure import event_erasure
from celery_webhook_batch.web.console import erasure_pages

from .console_support import link_to, part_of
from .reading import text_of

NIKA = "nika@example.com"


def stored_data(portal, tenant="t"):
    return [event.data for event in portal.service(tenant, staff=True).events()]


@pytest.fixture
def eraser(portal, sign_in):
    for tenant in "tu":
        portal.add_endpoint(tenant=tenant)
    return sign_in("eraser")


def preview_text(eraser, **boxes):
    return eraser.press_button(eraser.open("erase-text"), "Preview", **boxes)


def preview_matches(eraser, **query):
    return eraser.get(link_to(eraser.html("events", **query), "Erase all matches"))


class TestErasingEventsInTheConsole:
    def test_only_the_selected_go_and_only_after_the_preview(self, portal, eraser):
        first, _, third = portal.publish(1, 2, 3)
        listed, label = eraser.open("events"), "Erase the selected events"
        assert "no event was chosen" in eraser.press_button(listed, label).text
        preview = eraser.press_button(listed, label, event=[first, third, "evt_", "\0"])
        assert ("will not be sent: 2" in preview.text, stored_data(portal)) == (True, [3, 2, 1])
        done = eraser.press_button(preview, "Erase 2 events", event=[first, third])
        assert ("Erased 2 events." in done.text, portal.deliver()) == (True, [2])

    def test_one_goes_from_its_own_page(self, portal, eraser):
        _, second = portal.publish(1, 2)
        preview = eraser.get(link_to(eraser.html("event", second), "Erase this event"))
        eraser.press_button(preview, "Erase 1 event")
        assert stored_data(portal) == [1]

    def test_all_matches_go_but_none_that_came_after_the_question(self, portal, eraser):
        portal.publish(*[NIKA] * 1200, f"an{NIKA}")
        preview = preview_matches(eraser, q=NIKA)
        assert preview.text.count(f"<mark>{NIKA}</mark>") == 50
        portal.publish(f"{NIKA} again")
        assert "Erased 1,200 events." in eraser.press_button(preview, "Erase 1,200 events").text
        assert "Nothing was erased" in eraser.press_button(preview, "Erase 1,200 events").text
        assert stored_data(portal) == [f"{NIKA} again", f"an{NIKA}"]

    def test_nothing_goes_if_other_events_match_by_then(self, portal, eraser):
        portal.publish(1)
        portal.deliver()
        portal.publish(2)
        preview = preview_matches(eraser, state="delivered")
        portal.deliver()
        assert "matches have changed" in eraser.press_button(preview, "Erase 1 event").text
        assert stored_data(portal) == [2, 1]

    def test_beyond_the_limit_only_the_newest_go(self, portal, eraser, monkeypatch):
        monkeypatch.setattr(erasure_pages, "_MOST_EVENTS", 2)
        portal.publish(1, 2, 3)
        preview = preview_matches(eraser, tenant="t")
        assert "More events match." in preview.text
        eraser.press_button(preview, "Erase 2 events")
        assert stored_data(portal) == [1]

    @pytest.mark.parametrize("query", [{}, {"q": " "}, {"tenant": "typo"}, {"state": "?"}])
    def test_no_filter_or_a_bad_one_matches_nothing(self, portal, eraser, query):
        portal.publish(1)
        assert "Nothing was erased" in eraser.read("erase", all="1", **query)

    def test_with_redis_down_it_says_what_is_left(self, portal, eraser):
        portal.publish(NIKA)
        portal.site.redis.kill()
        page = eraser.press_button(preview_matches(eraser, q=NIKA), "Erase 1 event")
        assert "Erased 1 event. Redis is not cleared yet" in page.text
        portal.site.redis.start()
        recover()
        assert (stored_data(portal), portal.deliver()) == ([], [])


class TestErasingATextInTheConsole:
    def test_it_goes_from_every_place_and_is_not_logged(self, portal, eraser, caplog):
        caplog.set_level(logging.INFO, "celery_webhook_batch")
        portal.receiver.fail(503)
        buffer_event("acme", NIKA)
        flush_app("acme")
        portal.publish(NIKA)
        preview = preview_text(eraser, text=NIKA, tenant="t ", app_ids=" acme\n")
        for place in ("the history", "Redis"):
            assert f"For endpoint acme, in {place}: 1 event" in preview.text
        assert (preview.text.count(f"<mark>{NIKA}</mark>"), stored_data(portal)) == (3, [NIKA])
        assert "Erased 3 events." in eraser.press_button(preview, "Erase 3 events").text
        assert (stored_data(portal), operations.status("acme").events) == ([], 0)
        assert "by eraser@shop.example: Erased 3 events." in caplog.text
        assert NIKA not in caplog.text

    def test_an_answer_that_alone_has_it_is_blanked(self, portal, eraser):
        portal.receiver.fail(200, body=f"Got {NIKA}")
        buffer_event("acme", 1)
        flush_app("acme")
        preview = preview_text(eraser, text=NIKA)
        assert "Requests whose answers have the text: 1" in preview.text
        assert "were blanked" in eraser.press_button(preview, "Erase the text").text
        page = eraser.read("request", portal.receiver.requests[0].webhook_id)
        assert (NIKA in page, "The answer was erased" in page) == (False, True)

    @pytest.mark.parametrize("change", [{"text": "kim@example.com"}, {"tenant": "u"}])
    def test_a_box_that_was_changed_after_the_preview_erases_nothing(self, portal, eraser, change):
        for tenant in "tu":
            portal.publish(NIKA, "kim@example.com", tenant=tenant)
        preview = preview_text(eraser, text=NIKA, tenant="t")
        page = eraser.press_button(preview, "Erase 1 event", **change)
        assert "Nothing was erased" in page.text
        assert len(stored_data(portal) + stored_data(portal, "u")) == 4
        assert "Erased 1 event." in eraser.press_button(page, "Erase 1 event").text

    def test_nothing_goes_if_as_many_other_events_match_by_then(self, portal, eraser):
        [first] = portal.publish(NIKA)
        preview = preview_text(eraser, text=NIKA)
        event_erasure.erase(portal.hub, [first])
        portal.publish(NIKA, tenant="u")
        assert "Nothing was erased" in eraser.press_button(preview, "Erase 1 event").text
        assert stored_data(portal, "u") == [NIKA]

    def test_it_says_what_it_leaves(self, portal, eraser):
        portal.publish(NIKA, f"<i>reset-{NIKA}")
        buffer_event("acme", NIKA)
        left = part_of(preview_text(eraser, text=NIKA, tenant="u").text, "left")
        assert ("tenant 't': 1 event" in left, "endpoint 'acme': 1 match" in left) == (True, True)
        preview = preview_text(eraser, text=NIKA)
        assert f"<i>reset-{NIKA}" in part_of(preview.text, "ambiguous")
        assert "Longer texts with it stay" in eraser.press_button(preview, "Erase 2 events").text

    @pytest.mark.parametrize(
        ("boxes", "error"),
        [
            ({"text": "a", "tenant": "tt"}, "There is no such tenant. Did you mean 't'?"),
            ({"text": "a", "app_ids": "acem"}, "Did you mean 'acme'?"),
            ({"text": "@"}, "must have a word"),
            ({"text": " "}, "required"),
        ],
    )
    def test_bad_input_is_explained(self, eraser, boxes, error):
        page = preview_text(eraser, **boxes)
        assert (page.status_code, error in text_of(page.text)) == (422, True)


class TestErasingATenantInTheConsole:
    def test_it_goes_once_its_name_is_typed(self, portal, eraser):
        for tenant in "tu":
            portal.publish(1, 2, tenant=tenant)
        page = eraser.open("erase-tenant", tenant="t")
        assert "with 1 endpoint, 2 events" in page.text
        assert eraser.press_button(page, "Erase the tenant", name="u").status_code == 422
        assert stored_data(portal) == [2, 1]
        done = eraser.press_button(page, "Erase the tenant", name="t")
        assert (done.status_code, "Erased 1 endpoint and 2 events." in done.text) == (200, True)
        assert (stored_data(portal), stored_data(portal, "u")) == ([], [2, 1])
