"""Event types with `keep_latest` or `expires_after`, whose waiting events can be dropped."""

import json
import time
from contextlib import suppress
from datetime import datetime, timezone
from types import SimpleNamespace

import pytest

from celery_webhook_batch import (
    ConfigurationError,
    WrongState,
    buffer_event,
    flush_app,
    operations,
    recover,
)
from celery_webhook_batch.buffer import Claims, Wakeup
from celery_webhook_batch.delivery import expiry, window_filler
from celery_webhook_batch.hub.events import staleness
from celery_webhook_batch.hub.jobs import selection
from celery_webhook_batch.runtime import inline_flush

from .jobs_suite import finish_jobs
from .polling_suite import Poller
from .support import LONG_AGO, deliver, deliver_all, in_redis

EVENT_TYPES = {
    "stock": {"keep_latest": True},
    "price": {"keep_latest": "yes"},
    "code": {"expires_after": "600"},
    "a": "",
}


@pytest.fixture
def shop(project, monkeypatch):
    """A project with stale types, whose `wait(seconds)` makes its events older."""
    project.configure(event_types=EVENT_TYPES, delay=0)

    def wait(seconds):
        later = SimpleNamespace(time=lambda: time.time() + seconds)
        monkeypatch.setattr(expiry, "time", later)

    project.wait = wait
    return project


def stock(project, *values, **options):
    """Publish each value as the stock of the product that its first letter names."""
    options = {"event_type": "stock", **options}
    return [project.publish(value, ordering_key=value[0], **options)[0] for value in values]


def fail_once(project, app_id, status):
    """Make an attempt that fails, and return its request. The endpoint works afterwards."""
    project.receiver.respond = lambda request: status
    retry_now(app_id)
    project.receiver.respond = lambda request: 200
    return project.receiver.requests[-1]


def retry_now(app_id):
    with suppress(WrongState):
        operations.retry(app_id)
    flush_app(app_id)


def claim_and_die(project, app_id):
    """Leave the endpoint's first batch as a worker does that is lost while it sends it."""
    runtime = project.site.runtime
    routes = window_filler.prepare(
        project.hub, runtime.routes, runtime.window, [Wakeup(app_id, "")]
    )
    wave = Claims(runtime.scripts).claim(app_id, routes[app_id].limits, None, token="lost")
    project.site.redis.client.hset(runtime.scripts.keys.of_kind(app_id, b"batch"), "due", 1)
    return wave.batches[0]


class TestKeepLatest:
    def test_only_the_latest_of_each_key_is_sent_in_the_order_of_publication(self, shop):
        app_id = shop.add_endpoint(max_events=2)
        stock(shop, "x1", "y1", "z1", "y2", "x2", "x3")
        deliver_all()
        assert shop.arrived() == ["z1", "y2", "x3"]
        assert shop.states() == ["outdated"] * 2 + ["delivered"] * 2 + ["outdated", "delivered"]
        assert shop.customer().health(app_id).waiting == 0

    def test_an_endpoint_that_keeps_up_gets_every_event(self, shop):
        shop.add_endpoint()
        for value in ("x1", "x2", "x3"):
            stock(shop, value)
            deliver_all()
        assert shop.arrived() == ["x1", "x2", "x3"]

    def test_only_the_same_tenant_type_and_key_replace_an_event(self, shop):
        shop.add_endpoint(all_tenants=True)
        stock(shop, "x1")
        stock(shop, "x2", tenant="T")
        stock(shop, "x3", event_type="price")
        stock(shop, "x4", "x5", event_type="a")
        shop.publish("no key", "no key", event_type="stock")
        deliver_all()
        assert shop.arrived() == ["x1", "x2", "x3", "x4", "x5", "no key", "no key"]

    def test_a_later_event_that_fails_the_filter_replaces_nothing(self, shop):
        shop.add_endpoint(path="/all")
        shop.add_endpoint(path="/sold-out", filter={"left": 0})
        shop.publish({"left": 0}, {"left": 5}, event_type="stock", ordering_key="x")
        deliver_all()
        assert (shop.arrived("/all"), shop.arrived("/sold-out")) == ([{"left": 5}], [{"left": 0}])

    def test_a_later_event_that_rolls_back_or_is_not_sent_replaces_nothing(self, shop):
        app_id = shop.add_endpoint()
        stock(shop, "x1")
        with shop.rolled_back():
            stock(shop, "x2")
        shop.customer().disable(app_id)
        stock(shop, "x3")
        shop.customer().enable(app_id)
        deliver_all()
        assert shop.arrived() == ["x1"]

    def test_a_refused_request_and_the_window_behind_it_lose_their_outdated_events(self, shop):
        app_id = shop.add_endpoint(max_events=2)
        stock(shop, "x1", "y1", "z1")
        refused = fail_once(shop, app_id, 503)
        stock(shop, "x2", "z2")
        retry_now(app_id)
        deliver_all()
        assert shop.arrived() == ["y1", "x2", "z2"]
        assert refused.webhook_id not in {r.webhook_id for r in shop.receiver.requests[1:]}
        assert shop.states() == ["outdated", "delivered", "outdated", "delivered", "delivered"]

    def test_dropping_does_not_restart_the_backoff(self, shop):
        app_id = shop.add_endpoint()
        for attempt in (1, 2, 3):
            stock(shop, f"x{attempt}")
            fail_once(shop, app_id, 503)
            assert operations.status(app_id).attempts == attempt
        stock(shop, "x4")
        fail_once(shop, app_id, 503)
        stock(shop, "x5")
        recover()
        flush_app(app_id)
        assert [event["data"] for r in shop.receiver.requests for event in r.events] == [
            f"x{number}" for number in (1, 2, 3, 4)
        ]

    def test_a_request_that_may_have_been_accepted_keeps_its_id_and_bytes(self, shop):
        app_id = shop.add_endpoint()
        stock(shop, "x1")
        unanswered = fail_once(shop, app_id, 504)
        stock(shop, "x2", "x3")
        operations.retry(app_id)
        staleness.review_backlogs(shop.hub, 10)
        assert shop.states() == ["waiting", "outdated", "waiting"]
        deliver_all()
        assert shop.receiver.requests[1].body == unanswered.body
        assert shop.arrived() == ["x1", "x3"]
        assert shop.states() == ["delivered", "outdated", "delivered"]

    def test_the_request_of_a_lost_worker_keeps_its_id_and_bytes(self, shop):
        app_id = shop.add_endpoint()
        stock(shop, "x1")
        batch = claim_and_die(shop, app_id)
        stock(shop, "x2")
        deliver_all()
        assert (shop.receiver.requests[0].body, shop.arrived()) == (batch.body, ["x1", "x2"])

    @pytest.mark.parametrize("history", [True, False])
    def test_an_event_that_left_redis_unmarked_never_follows_the_later_one(
        self, shop, monkeypatch, history
    ):
        shop.configure(history=history)
        app_id = shop.add_endpoint()
        stock(shop, "x1")
        fail_once(shop, app_id, 503)
        stock(shop, "x2")
        with monkeypatch.context() as crashing:
            crashing.setattr(staleness, "mark", lambda hub, stale: set())
            retry_now(app_id)
        assert shop.states() == ["waiting", "delivered"]
        deliver_all()
        assert (shop.arrived(), shop.states()) == (["x2"], ["outdated", "delivered"])

    def test_a_refused_event_keeps_its_request_when_a_probe_is_outdated(self, shop):
        app_id = shop.add_endpoint(set_aside_after=0)
        shop.receiver.respond = lambda request: 400
        shop.publish("refused")
        for number in range(5):
            retry_now(app_id)
            stock(shop, f"x{number}")
        requests = shop.receiver.requests
        assert {b'"x0"', b'"x3"'} <= {r.body[-7:-3] for r in requests}
        assert len({r.webhook_id for r in requests if b"refused" in r.body}) == 1

    def test_a_recovery_with_the_history_off_sends_nothing_outdated(self, shop):
        shop.configure(history=False)
        app_id, customer = shop.add_endpoint(), shop.customer()
        customer.disable(app_id)
        stock(shop, "x1")
        customer.enable(app_id)
        stock(shop, "x2", "y1")
        deliver_all()
        customer.recover(app_id, LONG_AGO)
        deliver_all()
        assert (shop.arrived(), shop.states()) == (["x2", "y1"], ["outdated", "delivered"])

    def test_a_job_counts_only_the_latest(self, shop):
        shop.customer().disable(app_id := shop.add_endpoint())
        stock(shop, "x1", "x2", "y1", "x3")
        assert shop.customer().count_past_events(app_id, LONG_AGO)["recover"] == 2
        assert shop.customer().enable(app_id, catch_up=True) == 2
        assert shop.states() == ["outdated", "outdated", "waiting", "waiting"]

    def test_eager_mode_goes_through_a_long_run_of_outdated_events(self, shop, monkeypatch):
        monkeypatch.setattr(window_filler, "_EVENTS_IN_A_GROUP", 2)
        shop.site.conf["task_always_eager"] = True
        shop.configure()
        shop.customer().pause(app_id := shop.add_endpoint(max_events=2))
        shop.publish(*range(30), event_type="stock", ordering_key="x")
        shop.customer().resume(app_id)
        assert shop.arrived() == [29]

    def test_what_a_person_sends_again_is_never_dropped(self, shop):
        app_id = shop.add_endpoint()
        [skipped] = stock(shop, "y1")
        fail_once(shop, app_id, 503)
        operations.skip(app_id)
        outdated, *_ = stock(shop, "x1", "x2", "y2")
        shop.deliver_until_arrived(2)
        assert shop.store.states(skipped) == {app_id: "set_aside"}
        shop.customer().send_again(outdated, app_id)
        shop.customer().replay(app_id)
        recover()
        deliver_all()
        assert shop.arrived() == ["x2", "y2", "y1", "x1"]

    def test_a_catch_up_of_many_pages_sends_only_the_latest(self, shop, monkeypatch):
        monkeypatch.setattr(selection, "_ROWS_IN_A_PAGE", 2)
        shop.customer().disable(app_id := shop.add_endpoint())
        shop.publish("first")
        stock(shop, *(f"{key}{number}" for number in range(4) for key in "xyz"))
        shop.customer().enable(app_id, catch_up=True)
        with shop.hub.running_jobs:  # No worker has come to the job's other pages yet.
            deliver()
        assert shop.arrived() == ["first"]
        finish_jobs(shop)
        deliver_all()
        assert shop.arrived() == ["first", "x3", "y3", "z3"]

    def test_a_catch_up_sends_the_last_event_that_still_matches_the_filter(self, shop):
        shop.customer().disable(app_id := shop.add_endpoint())
        shop.publish({"left": 0}, {"left": 5}, event_type="stock", ordering_key="x")
        shop.customer().update(app_id, filter={"left": 0})
        shop.customer().enable(app_id, catch_up=True)
        deliver_all()
        assert shop.arrived() == [{"left": 0}]

    def test_a_recovery_sends_nothing_older_than_what_the_receiver_has(self, shop):
        app_id, customer = shop.add_endpoint(), shop.customer()
        stock(shop, "x1")
        deliver_all()
        customer.disable(app_id)
        stock(shop, "x2", "y1")
        customer.enable(app_id)
        stock(shop, "x3")
        deliver_all()
        assert customer.count_past_events(app_id, LONG_AGO)["recover"] == 1
        assert customer.recover(app_id, LONG_AGO, everything=True).total == 2
        deliver_all()
        assert shop.arrived() == ["x1", "x3", "y1", "x3"]
        assert shop.states() == ["delivered", "outdated", "delivered", "delivered"]

    def test_a_backfill_sends_only_the_latest(self, shop):
        shop.add_endpoint(event_types=["a"])
        stock(shop, "x1", "y1", "y2")
        app_id = shop.add_endpoint(path="/new")
        stock(shop, "x2")
        deliver_all()
        shop.customer().backfill(app_id, LONG_AGO)
        deliver_all()
        assert shop.arrived("/new") == ["x2", "y2"]

    def test_nothing_is_dropped_once_the_type_no_longer_asks_for_it(self, shop):
        shop.add_endpoint()
        stock(shop, "x1", "x2")
        shop.configure(event_types=[*EVENT_TYPES])
        deliver_all()
        assert shop.arrived() == ["x1", "x2"]

    def test_publishing_makes_no_further_query(self, shop, monkeypatch):
        shop.add_endpoint()
        statements, execute = [], shop.store.db.execute
        monkeypatch.setattr(shop.store.db, "execute", lambda s: statements.append(s) or execute(s))
        stock(shop, "x1", event_type="a")
        plain = len(statements)
        stock(shop, "x2")
        assert len(statements) == 2 * plain > 0


class TestExpiry:
    def test_an_event_is_sent_until_its_time_has_passed(self, shop):
        shop.add_endpoint()
        shop.publish(1, event_type="code")
        shop.wait(590)
        deliver_all()
        shop.publish(2, event_type="code")
        shop.publish(3)
        shop.wait(600)
        deliver_all()
        assert (shop.arrived(), shop.states()) == ([1, 3], ["delivered", "expired", "delivered"])

    @pytest.mark.parametrize("status", [503, 504])
    def test_a_retry_is_cut_again_without_the_event(self, shop, status):
        app_id = shop.add_endpoint()
        shop.publish_many([("a", 1), ("code", "s3cret"), ("a", 2)])
        failed = fail_once(shop, app_id, status)
        shop.wait(600)
        retry_now(app_id)
        assert shop.receiver.requests[-1].webhook_id != failed.webhook_id
        assert (shop.arrived(), shop.states()) == ([1, 2], ["delivered", "expired", "delivered"])
        assert "s3cret" not in in_redis(shop.site)

    def test_a_takeover_does_not_send_the_event(self, shop):
        app_id = shop.add_endpoint()
        shop.publish_many([("code", 1), ("a", 2)])
        claim_and_die(shop, app_id)
        shop.wait(600)
        deliver_all()
        assert (shop.arrived(), shop.states()) == ([2], ["expired", "delivered"])

    @pytest.mark.parametrize("fields", [{}, {"all_tenants": True}, {"concurrency": 2}])
    def test_an_event_that_expires_behind_a_slow_request_is_not_sent(self, shop, fields):
        shop.add_endpoint(max_events=1, **fields)
        shop.publish_many([("a", 1), ("code", 2), ("a", 3)], ordering_key="k")
        shop.receiver.respond = lambda request: shop.wait(600) or 200
        deliver_all()
        assert (shop.arrived(), shop.states()) == ([1, 3], ["delivered", "expired", "delivered"])

    def test_an_earlier_request_of_the_chain_keeps_its_id(self, shop):
        app_id = shop.add_endpoint(max_events=1, concurrency=2)
        shop.publish_many([("a", 1), ("code", 2)], ordering_key="k")
        batch = claim_and_die(shop, app_id)
        shop.wait(600)
        deliver_all()
        assert [request.body for request in shop.receiver.requests] == [batch.body]

    def test_a_request_that_is_cut_again_also_loses_its_outdated_events(self, shop):
        app_id = shop.add_endpoint()
        stock(shop, "x1")
        shop.publish(1, event_type="code")
        fail_once(shop, app_id, 504)
        stock(shop, "x2")
        shop.wait(600)
        retry_now(app_id)
        assert shop.arrived() == ["x2"]

    def test_a_stream_whose_first_event_is_always_about_to_expire_gets_through(
        self, shop, monkeypatch
    ):
        """The events are a second apart, and two seconds pass before each request can start."""
        app_id, clock = shop.add_endpoint(), SimpleNamespace(now=time.time())
        for number, event_id in enumerate(shop.publish(*range(100), event_type="code")):
            at = datetime.fromtimestamp(clock.now - 600 + number, timezone.utc).isoformat()
            body = json.dumps(
                {"id": event_id, "type": "code", "timestamp": at, "data": number},
                separators=(",", ":"),
            )
            text = "UPDATE @events SET body = :body WHERE event_id = :id"
            shop.store.db.run(text, body=body, id=event_id)
        monkeypatch.setattr(expiry, "time", SimpleNamespace(time=lambda: clock.now))

        def note_claimed(host, wave):
            clock.now += 0 if shop.arrived() else 2

        monkeypatch.setattr(inline_flush._InlineHost, "note_claimed", note_claimed)
        for _ in range(10):
            flush_app(app_id)
        assert shop.arrived() == list(range(shop.states().count("expired"), 100))
        assert len(shop.arrived()) > 80

    def test_a_dead_endpoint_does_not_become_healthy_when_its_events_expire(self, shop):
        app_id = shop.add_endpoint()
        shop.publish(1, event_type="code")
        fail_once(shop, app_id, 503)
        shop.wait(600)
        retry_now(app_id)
        recover()
        health = shop.customer().health(app_id)
        assert (health.state, health.waiting, "503" in health.why) == ("failing", 0, True)
        shop.publish(2)
        deliver_all()
        assert shop.customer().health(app_id).state == "healthy"

    def test_an_endpoint_is_healthy_again_even_if_the_report_of_its_success_is_lost(
        self, shop, monkeypatch
    ):
        app_id = shop.add_endpoint()
        shop.publish(1)
        deliver_all()
        shop.publish(2, event_type="code")
        fail_once(shop, app_id, 503)
        shop.wait(600)
        retry_now(app_id)
        recover()
        assert shop.customer().health(app_id).state == "failing"
        with monkeypatch.context() as patch:  # As if the worker had died after the delivery.
            patch.setattr(shop.hub, "update_health", lambda reports: set())
            shop.publish(3)
            deliver_all()
        recover()
        assert shop.customer().health(app_id).state == "healthy"

    def test_no_job_sends_the_event(self, shop):
        app_id, customer = shop.add_endpoint(), shop.customer()
        shop.publish("delivered", event_type="code")
        deliver_all()
        customer.disable(app_id)
        shop.publish_many([("code", "missed"), ("a", 1)])
        shop.wait(600)
        assert customer.enable(app_id, catch_up=True) == 1
        deliver_all()
        assert shop.states() == ["delivered", "expired", "delivered"]
        customer.recover(app_id, LONG_AGO, everything=True)
        assert customer.backfill(shop.add_endpoint(), LONG_AGO).total == 1
        deliver_all()
        assert set(shop.arrived()[1:]) == {1}

    def test_a_person_cannot_send_the_event_again(self, shop):
        app_id = shop.add_endpoint()
        [event_id] = shop.publish(1, event_type="code")
        deliver_all()
        shop.wait(600)
        with pytest.raises(WrongState, match="has expired"):
            shop.customer().send_again(event_id, app_id)
        with pytest.raises(WrongState, match="has expired"):
            shop.resend(shop.request())

    def test_a_resent_request_loses_an_event_that_expires_while_it_waits(self, shop):
        app_id = shop.add_endpoint()
        shop.publish_many([("code", 1), ("a", 2)])
        deliver_all()
        shop.resend(shop.request())
        shop.wait(600)
        deliver_all()
        assert (shop.arrived(), operations.status(app_id).events) == ([1, 2, 2], 0)

    def test_a_resent_event_expires_after_its_request_was_cut_again(self, shop):
        shop.configure(event_types=EVENT_TYPES | {"link": {"expires_after": 1200}})
        app_id = shop.add_endpoint()
        shop.publish_many([("code", 1), ("link", 2)])
        deliver_all()
        shop.resend(shop.request())
        shop.wait(600)
        flush_app(app_id)
        assert [event["data"] for event in fail_once(shop, app_id, 503).events] == [2]
        shop.wait(1200)
        retry_now(app_id)
        deliver_all()
        assert shop.arrived() == [1, 2]

    def test_a_resend_keeps_its_bytes_and_is_recorded(self, shop):
        shop.add_endpoint()
        [event_id] = shop.publish(1, event_type="code")
        deliver_all()
        shop.resend(shop.request())
        deliver_all()
        first, second = shop.receiver.requests
        assert (second.body, len(shop.attempts(event_id))) == (first.body, 2)

    def test_an_event_from_buffer_event_never_expires(self, shop):
        app_id = shop.add_endpoint()
        published = "2020-01-01T00:00:00+00:00"
        event = {"id": f"evt_{'0' * 32}", "type": "code", "timestamp": published, "data": 1}
        buffer_event(app_id, event)
        deliver_all()
        assert shop.arrived() == [1]

    @pytest.mark.parametrize(
        ("entry", "error"),
        [({"expires_after": 0}, "number of seconds"), ({"keep_latest": "maybe"}, "keep_latest")],
    )
    def test_a_bad_entry_is_refused(self, project, entry, error):
        project.configure(event_types={"code": entry})
        with pytest.raises(ConfigurationError, match=f"'code'.*{error}"):
            project.publish(1)


class TestWhileNothingIsSent:
    def test_maintenance_marks_the_backlog_of_a_paused_endpoint(self, shop, monkeypatch):
        monkeypatch.setattr(staleness, "PAGE", 2)
        app_id = shop.add_endpoint()
        stock(shop, "x1")
        fail_once(shop, app_id, 503)
        operations.retry(app_id)
        shop.customer().pause(app_id)
        shop.publish_many([("a", 1), ("a", 2), ("code", 3)])
        stock(shop, "x2", "x3")
        shop.wait(600)
        recover()
        assert shop.states() == ["outdated", "waiting", "waiting", "expired", "outdated", "waiting"]
        assert shop.customer().health(app_id).waiting == 3
        shop.customer().resume(app_id)
        deliver_all()
        assert shop.arrived() == [1, 2, "x3"]

    def test_dropped_events_are_pruned(self, shop):
        shop.add_endpoint()
        stock(shop, "x1", "x2")
        staleness.review_backlogs(shop.hub, 10)
        shop.set_column("webhookevent", "prunable_from", shop.days_ago(1))
        shop.store.prune_events(shop.store.now(), shop.store.now())
        assert shop.states() == ["waiting"]


class TestPollingStaleEvents:
    def test_one_poll_looks_past_a_long_run_of_stale_events(self, shop):
        poller = Poller(shop.hub)
        shop.publish(0, event_type="code")
        shop.publish(*range(50), event_type="stock", ordering_key="x")
        shop.wait(600)
        assert poller.fetch(most=2) == [49]
        assert shop.states() == ["expired", *["outdated"] * 49, "waiting"]

    def test_an_acknowledged_event_counts_as_delivered_although_it_was_dropped(self, shop):
        poller = Poller(shop.hub)
        shop.publish(1, event_type="code")
        stock(shop, "x1")
        assert poller.fetch() == [1, "x1"]
        stock(shop, "x2")
        shop.wait(600)
        recover()
        assert shop.states() == ["expired", "outdated", "waiting"]
        assert poller.fetch(poller.cursor) == ["x2"]
        assert shop.states() == ["delivered", "delivered", "waiting"]


class TestBacklogsOfOtherTypes:
    @pytest.mark.parametrize("stale_values", [(), ("x1", "x2")])
    def test_their_deliveries_are_not_read_in_search_of_stale_ones(
        self, shop, monkeypatch, stale_values
    ):
        app_id, read, find = shop.add_endpoint(), [], staleness.find
        shop.publish(*range(200))
        stock(shop, *stale_values[:1])
        fail_once(shop, app_id, 503)
        stock(shop, *stale_values[1:])
        monkeypatch.setattr(
            staleness,
            "find",
            lambda hub, events, *rest: (
                read.extend(events.get(app_id, ())) or find(hub, events, *rest)
            ),
        )
        windows = shop.hub.runtime.window.open([Wakeup(app_id, "")])
        assert len(windows[0].rows) >= 200
        assert staleness.drop_from_windows(shop.hub, windows) == (
            {app_id} if stale_values else set()
        )
        staleness.review_backlogs(shop.hub, seconds=60)
        assert bool(read) == bool(stale_values)
