"""The console's first page says whether it is us, and who is worst off."""

import re
import time
from datetime import timedelta

import pytest

from celery_webhook_batch import buffer_event, buffer_events, flush_app, operations, recover
from celery_webhook_batch.buffer.timeline import Sample
from celery_webhook_batch.hub.status import health, roster, statuses
from celery_webhook_batch.web.console import surveys
from tests.hub.support import overwrite

from .console_support import link_to, part_of
from .reading import text_of

ANSWERS = {"/down": 503, "/gone": 410}


@pytest.fixture
def troubled(portal):
    """The app ids, by tenant, of endpoints in all kinds of state. The settings have two more."""
    portal.receiver.respond = lambda request: ANSWERS.get(request.path, 200)
    fields = {
        "fine": {},
        "small": {"path": "/down"},
        "large": {"path": "/down"},
        "gone": {"path": "/gone"},
        "paused": {"paused_by": "customer"},
        "disabled": {"enabled": False},
        "suspended": {},
        "poller": {"kind": "poll", "url": "", "secret": None},
        "paused poller": {"kind": "poll", "url": "", "secret": None, "paused_by": "staff"},
    }
    app_ids = {name: portal.add_endpoint(tenant=name, **values) for name, values in fields.items()}
    portal.service("suspended", staff=True).suspend("Unpaid")
    for name in fields:
        portal.publish(*range({"large": 7, "paused": 20, "gone": 3}.get(name, 1)), tenant=name)
    portal.deliver(1)
    overwrite(
        portal.hub.store,
        app_ids["small"],
        failing_since=portal.hub.store.now() - timedelta(hours=5),
    )
    portal.receiver.respond = lambda request: 500
    buffer_events("acme", [1, 2])
    flush_app("acme")
    return app_ids


def first_words(rows):
    return [row.split()[0] for row in rows]


class TestTheOverview:
    def test_the_worst_come_first_with_since_when_how_much_and_why(self, sign_in, troubled):
        staff = sign_in("viewer")
        page, rows = staff.html("overview"), staff.rows()
        assert part_of(page, "verdict").startswith("It is not us")
        assert first_words(rows)[:5] == ["large", "gone", "In", "small", "paused"]
        assert re.search(r"Failing Failing for 5 h since .* Waiting: 1 .* HTTP 503$", rows[3])
        assert re.search(r"^In the settings acme Failing .* Waiting: 2 .* HTTP 500$", rows[2])
        assert part_of(page, "counts") == (
            "Failing: 3 Stopped: 1 Paused: 2 Disabled: 1 Suspended: 1 Not polled yet: 1 Healthy: 2"
        )
        assert part_of(page, "figures").startswith("Events waiting 13 ")

    def test_it_is_sorted_and_filtered(self, sign_in, troubled):
        staff = sign_in("viewer")
        assert first_words(staff.rows(sort="since"))[0] == "small"
        assert first_words(staff.rows(sort="tenant", state="all"))[:3] == ["In", "disabled", "fine"]
        assert first_words(staff.rows(state="unpolled")) == ["poller"]
        assert first_words(staff.rows(q=" FIN ")) == ["fine"]
        assert first_words(staff.rows(q="ACM")) == ["In"]
        assert staff.rows(q="%") == staff.rows(q="\0") == staff.rows(page="9") == []
        assert first_words(staff.rows(sort="?", state="?", page="x")) == first_words(staff.rows())

    def test_pages_keep_the_filters_and_lose_no_row(self, portal, sign_in):
        for number in range(60):
            portal.add_endpoint(tenant=f"shop-{number:02}")
        staff = sign_in()
        first = staff.html("overview", q="shop", sort="tenant")
        second = staff.get(link_to(first, "Next page")).text
        names = re.findall(r"<bdi>(shop-\d+)", first + second)
        assert (names, "Next page" in second) == ([f"shop-{n:02}" for n in range(60)], False)

    def test_the_roster_and_each_endpoints_health_agree(self, portal, troubled):
        hub, now = portal.hub, portal.hub.store.now()
        poller = {"kind": "poll", "url": "", "secret": None}
        overwrite(hub.store, portal.add_endpoint(**poller), polled_at=now)
        overwrite(hub.store, portal.add_endpoint(**poller), polled_at=now, last_error="No format")
        overwrite(hub.store, portal.add_endpoint(), challenge_due_at=now)
        overwrite(hub.store, portal.add_endpoint(paused_by="staff"), challenge_due_at=now)
        endpoints = hub.store.endpoints(hub.store.app_ids("all"))
        assessed = zip(endpoints, health.assess(hub, endpoints, staff=True), strict=True)
        entries = roster.read(hub, statuses.read_statuses(hub, None))
        assert {entry.app_id: entry.state for entry in entries if entry.tenant} == {
            endpoint.app_id: endpoint_health.state for endpoint, endpoint_health in assessed
        }

    def test_while_it_is_us_every_page_says_so_and_nothing_is_healthy(self, portal, sign_in):
        app_id, staff = portal.add_endpoint(), sign_in()
        assert "Healthy" in staff.rows(q="t")[0]
        portal.site.redis.client.flushall()  # Which also forgets that a worker has run.
        pages = [
            staff.html("overview", state="all"),
            staff.html("endpoint", app_id),
            staff.html("settings-endpoint", app_id="acme"),
            *(staff.html(name, tenant="t") for name in ("home", "events", "requests", "plan")),
            staff.html("event", "evt_missing"),
        ]
        for page in pages:
            assert part_of(page, "verdict").startswith("It is us. No worker has run")
            assert "badge healthy" not in page
        assert staff.rows(state="healthy") == []

    def test_a_large_survey_is_reused_except_by_the_first_page(self, portal, sign_in, monkeypatch):
        monkeypatch.setattr(surveys, "_MANY_EVENTS", 1)
        monkeypatch.setattr(surveys, "_SECONDS_REUSED", 3600)
        staff = sign_in()
        buffer_events("acme", [1, 2])
        staff.html("events")
        portal.site.redis.client.flushall()
        verdicts = [part_of(staff.html(page), "verdict")[:9] for page in ("events", "overview") * 2]
        assert verdicts == ["", "It is us.", "It is us.", "It is us."]

    def test_with_redis_down_it_shows_what_the_database_knows(self, portal, sign_in, troubled):
        staff = sign_in()
        portal.site.redis.kill()
        page = staff.html("overview")
        assert part_of(page, "verdict").startswith("It is us. Redis is unavailable")
        assert part_of(page, "figures").count("Unknown") == 4
        assert re.search(r"^large .* Failing .* Waiting: At least 7 .* HTTP 503$", staff.rows()[0])
        assert "Unknown" in staff.rows(q="fine")[0]
        assert staff.open("endpoint", troubled["large"]).status_code == 200


class TestTheTimeline:
    def test_workers_take_one_sample_a_minute(self, portal, troubled):
        for _ in range(3):
            recover()
        [sample] = portal.site.runtime.timeline.samples()
        assert (sample.backlog, sample.delivered, sum(sample.delivered_by_wait)) == (13, 1, 1)

    def test_a_gap_or_a_loss_of_the_counters_is_unknown_and_not_zero(self, portal, sign_in):
        def add(minutes_ago, backlog, quick, slow):
            counts = [quick, *[0] * 8, slow, *[0] * 6]  # Within 50 ms, and within a minute.
            sample = Sample(now - 60 * minutes_ago, backlog, quick + slow, counts)
            portal.site.runtime.timeline.add(sample)

        now = time.time()
        add(600, 5000, 0, 0)
        for sample in [(103, 4, 0, 0), (102, 900, 90, 0), (101, 7, 90, 30), (2, 1, 7000, 30)]:
            add(*sample)
        staff = sign_in()
        page = staff.html("overview")
        assert re.findall(r"<figcaption>(.*?)<", page) == [
            "The highest sample is 900 events.",
            "120 events delivered in 2 min, or 60 a minute.",
            "Half arrived within 50\xa0ms, and 95% within 60\xa0s.",
        ]
        assert len(re.findall(r"<title>\d\d:\d\d: Unknown", page)) == 22 + 23 + 23
        assert "is 5,000 events" in staff.get(link_to(page, "See 24 hours")).text


class TestAnEndpointInTheSettings:
    def test_staff_see_why_it_fails_and_act_on_it(self, portal, sign_in):
        portal.receiver.fail(500, body="<b>No total</b>")
        buffer_event("acme", 1)
        flush_app("acme")
        staff = sign_in()
        page = staff.get(link_to(staff.html("overview"), "acme"))
        assert "HTTP 500 <b>No total</b>" in part_of(page.text, "attempts")
        assert "Set 1 event aside." in staff.press_button(page, "Skip the stuck request").text
        buffer_event("acme", 2)
        flush_app("acme")
        staff.press_button(page, "Skip the stuck request")  # The old page skips no other request.
        assert (operations.status("acme").dead_events, operations.status("acme").events) == (1, 1)
        portal.receiver.succeed()
        page = staff.press_button(page, "Pause")
        page = staff.press_button(page, "Send the events that are set aside")
        assert "Queued 1 event again. Nothing is sent until it is resumed." in page.text
        page = staff.press_button(page, "Resume")
        for _ in range(2):
            flush_app("acme")
        assert sorted(portal.receiver.events()) == [1, 2]
        assert "answered HTTP 200" in staff.press_button(page, "Send a test event").text

    def test_a_mistyped_app_id_is_not_found(self, sign_in):
        page = sign_in().open("settings-endpoint", app_id="acem")
        assert (page.status_code, "Did you mean 'acme'" in text_of(page.text)) == (404, True)
