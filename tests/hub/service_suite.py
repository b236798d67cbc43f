"""What a customer can do about events that did not arrive."""

import time
from datetime import timedelta

import pytest

from celery_webhook_batch import WrongState, flush_app, generate_secret, operations, recover
from celery_webhook_batch.base.entries import DeliveryRef
from celery_webhook_batch.buffer.window import DeliveryResult
from celery_webhook_batch.hub.errors import LimitReached, NotFound
from celery_webhook_batch.hub.events import publishing
from celery_webhook_batch.hub.jobs import recovering
from harness.processes import wait_until

from .support import add_endpoint, customer_service, publish


@pytest.fixture
def customer(hub):
    return customer_service(hub, "t")


@pytest.fixture
def app_id(site, hub):
    return add_endpoint(hub, url=site.receiver.url, secret=site.receiver.secret).app_id


def arrived(site, app_id):
    for _ in range(4):
        flush_app(app_id)
    return [event["data"] for event in site.receiver.events()]


def refuse(site, customer, app_id, event_id):
    """Have the receiver refuse an event, and flush until that event alone blocks the endpoint."""
    site.receiver.respond = lambda request: 422 if event_id.encode() in request.body else 200
    wait_until(lambda: flush_app(app_id) or customer.health(app_id).refused_event_id == event_id)


class TestCatchingUp:
    @pytest.mark.parametrize("missed", [4, 130])
    def test_missed_events_go_before_new_ones(self, site, hub, customer, app_id, missed):
        customer.disable(app_id)
        publish(hub, *range(missed))
        assert customer.enable(app_id, catch_up=True) == missed
        publish(hub, missed)
        assert arrived(site, app_id) == list(range(missed + 1))
        assert customer.health(app_id).not_sent == 0

    def test_it_leaves_what_is_set_aside_or_dismissed(self, site, hub, customer, app_id):
        refuse(site, customer, app_id, *publish(hub, "bad"))
        customer.skip(app_id)
        site.receiver.respond = None
        customer.disable(app_id)
        unwanted, _ = publish(hub, 1, 2)
        customer.dismiss(unwanted, app_id)
        assert customer.enable(app_id, catch_up=True) == 1
        assert arrived(site, app_id) == [2]

    def test_they_count_as_waiting_at_once_and_no_limit_applies(self, hub, customer, app_id):
        customer.limits = {"recoveries": (0, 60)}
        customer.pause(app_id)
        customer.disable(app_id)
        publish(hub, 1, 2)
        assert customer.enable(app_id, catch_up=True) == 2
        health = customer.health(app_id)
        assert (health.state, health.waiting, health.not_sent) == ("paused", 2, 0)
        customer.disable(app_id)
        publish(hub, 3, 4, 5)
        health = customer.health(app_id)
        assert (operations.status(app_id).events, health.waiting, health.not_sent) == (2, 2, 3)

    def test_pruning_spares_them(self, site, hub, store, customer, app_id):
        customer.disable(app_id)
        publish(hub, 1, 2)
        customer.enable(app_id, catch_up=True)
        store.prune_events(later := store.now() + timedelta(days=31), later)
        assert arrived(site, app_id) == [1, 2]

    def test_an_event_that_commits_afterwards_is_sent_too(self, site, hub, store, customer, app_id):
        """The late event's transaction found the endpoint disabled, but commits after the catch-up.

        An event that is published while the endpoint is disabled for a second time is not sent.
        """
        late = publishing.compose(hub.settings, [("a", "late")], "t", None, None)
        customer.disable(app_id)
        assert customer.enable(app_id, catch_up=True) == 0
        customer.disable(app_id)
        publishing.write(hub, late)
        publish(hub, "unwanted")
        customer.enable(app_id)
        for _ in range(2):
            recover()
            assert arrived(site, app_id) == ["late"]

    def test_its_progress_counts_only_its_own(self, site, hub, store, customer, app_id):
        [old] = publish(hub, "old")
        flush_app(app_id)
        customer.disable(app_id)
        publish(hub, 1, 2)
        customer.enable(app_id, catch_up=True)
        arrived(site, app_id)
        customer.send_again(old, app_id)
        assert recovering.progress(hub, store.last_recovery(app_id)) == (2, 0, 0)


class TestARefusedEvent:
    def test_it_is_named_skipped_and_dismissed(self, site, hub, store, customer, app_id):
        _, bad, good = publish(hub, 1, "bad", 3)
        refuse(site, customer, app_id, bad)
        assert "refused for 5 min" in customer.health(app_id).what_next
        with pytest.raises(WrongState, match="no longer holds up"):
            customer.skip(app_id, good)
        with pytest.raises(WrongState, match="no stuck batch"):
            operations.skip(app_id, webhook_id="msg_another")
        with pytest.raises(WrongState, match="Only an event"):
            customer.dismiss(bad, app_id)
        assert customer.skip(app_id, bad).events == 1
        assert (arrived(site, app_id), customer.health(app_id).set_aside) == ([1, 3], 1)
        with pytest.raises(NotFound):
            customer_service(hub, "other").dismiss(bad, app_id)
        customer.dismiss(bad, app_id)
        assert (customer.health(app_id).set_aside, store.states(bad)) == (0, {app_id: "dismissed"})
        assert customer.recover(app_id, "2020-01-01", everything=True).total == 2

    def test_a_recovery_knows_that_it_was_refused_again(self, site, hub, customer, app_id):
        refuse(site, customer, app_id, *publish(hub, "bad"))
        customer.skip(app_id)
        recovery = customer.recover(app_id, "2020-01-01")
        assert recovering.progress(hub, recovery) == (1, 1, 0)
        assert arrived(site, app_id) == []
        assert recovering.progress(hub, recovery) == (1, 0, 1)

    def test_a_second_recovery_takes_what_the_first_has_passed(self, hub, store, customer, app_id):
        def set_aside(event_ids, generation):
            store.save_results(
                [
                    DeliveryResult(app_id, DeliveryRef(event_id, generation), "set_aside")
                    for event_id in event_ids
                ]
            )

        set_aside(ids := publish(hub, *range(10)), 0)
        recovering.advance(hub, customer.recover(app_id, "2020-01-01"), 2)
        set_aside(ids[:2], 1)
        health = customer.health(app_id)
        assert (health.waiting, health.set_aside) == (8, 2)
        assert customer.recover(app_id, "2020-01-01").total == 2
        health = customer.health(app_id)
        assert (health.waiting, health.set_aside) == (10, 0)


def test_all_that_is_recovered_counts_as_waiting(site, hub, customer, app_id):
    publish(hub, 1, 2)
    arrived(site, app_id)
    customer.recover(app_id, "2020-01-01", everything=True)
    assert customer.health(app_id).waiting == 2


def test_what_does_nothing_uses_up_no_limit(hub, customer, app_id):
    customer.limits = dict.fromkeys(customer.limits, (1, 60))
    [waiting] = publish(hub, 1)
    for _ in range(2):
        assert customer.recover(app_id, "2020-01-01").total == 0
        for act in (
            customer.replay,
            customer.skip,
            lambda endpoint_id: customer.send_again(waiting, endpoint_id),
        ):
            with pytest.raises(WrongState):
                act(app_id)
    flush_app(app_id)
    assert customer.recover(app_id, "2020-01-01", everything=True).total == 1
    with pytest.raises(LimitReached):
        customer.replay(app_id)


def test_only_old_secrets_that_are_in_use_count_toward_the_limit(project):
    app_id, customer = project.add_endpoint(), project.customer()
    ended = [[generate_secret(), time.time() - 1] for _ in range(4)]
    project.overwrite(app_id, retired_secrets=[[generate_secret(), time.time() + 600], *ended])
    for _ in range(3):
        customer.rotate_secret(app_id)
    with pytest.raises(LimitReached, match="still in use"):
        customer.rotate_secret(app_id)
    assert len(project.endpoint(app_id).live_secrets()) == 5
    assert [customer.rotate_secret(app_id, grace=0)] == project.endpoint(app_id).live_secrets()
