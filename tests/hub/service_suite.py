"""What a customer can do about events that did not arrive."""

import time

import pytest

from celery_webhook_batch import WrongState, flush_app, generate_secret, operations
from celery_webhook_batch.hub.errors import LimitReached, NotFound
from celery_webhook_batch.hub.jobs.progress import progress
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
        assert progress(hub, recovery) == (1, 1, 0, 0)
        assert arrived(site, app_id) == []
        assert progress(hub, recovery) == (1, 0, 1, 0)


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
