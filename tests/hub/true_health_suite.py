"""An endpoint's health follows its test events, and counts a wait from when it began."""

from datetime import timedelta

import pytest

from celery_webhook_batch import operations

from .support import deliver


class TestHealthAfterATestEvent:
    @pytest.fixture
    def app_id(self, project, receiver):
        app_id = project.add_endpoint()
        project.publish(1)
        deliver()
        receiver.fail(500, times=1)
        project.customer().send_test(app_id)
        return app_id

    def test_a_failed_test_is_reported(self, project, app_id):
        health = project.customer().health(app_id)
        assert (health.state, health.label, health.is_stuck) == ("failing", "Test failed", False)
        assert health.why.endswith("ago: HTTP 500.")

    @pytest.mark.parametrize("later", ["test", "delivery", "new URL"])
    def test_newer_evidence_ends_it(self, project, receiver, app_id, later):
        if later == "test":
            project.customer().send_test(app_id)
        elif later == "delivery":
            project.publish(2)
            deliver()
        else:
            project.customer().update(app_id, url=f"{receiver.url}/new")
        assert project.customer().health(app_id).state == "healthy"

    def test_a_new_description_does_not_end_it(self, project, app_id):
        project.customer().update(app_id, description="Shop")
        assert project.customer().health(app_id).has_failed_test


@pytest.mark.parametrize("polls", [False, True])
def test_an_event_that_is_sent_again_waits_from_then(project, polls):
    customer, store = project.customer(), project.hub.store
    app_id = customer.create(kind="poll").app_id if polls else project.add_endpoint()
    project.overwrite(app_id, polled_at=store.now())

    def publish_days_ago(days):
        [event_id] = project.publish(days)
        text = "UPDATE @events SET created_at = :at WHERE event_id = :id"
        store.db.run(text, at=store.now() - timedelta(days), id=event_id)
        return event_id

    def state_and_days():
        return customer.health(app_id).state, round(operations.status(app_id).oldest_age / 86400)

    old = publish_days_ago(5)
    assert state_and_days() == ("late", 5)
    store.db.run("UPDATE @deliveries SET state = 'delivered'")
    customer.send_again(old, app_id)
    assert state_and_days() == ("healthy", 0)
    publish_days_ago(3)  # This one waits behind the other, but has waited longer.
    assert state_and_days() == ("late", 3)
