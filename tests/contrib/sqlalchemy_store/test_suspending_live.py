"""A real worker obeys a suspension and a plan as soon as they change."""

from celery_webhook_batch import operations
from celery_webhook_batch.contrib.sqlalchemy import TenantWebhooks
from harness.processes import wait_until
from tests.hub.pausing_suite import is_parked
from tests.hub.support import publish


def test_a_worker_follows_each_change_with_no_recovery_sweep(site, make_endpoint):
    def arrived(path):
        return [event["data"] for event in site.receiver.events(path)]

    site.configure(recovery_interval=3600).app()
    hub, staff = site.runtime.hub, TenantWebhooks("t", staff=True)
    old = make_endpoint(path="/old", max_events=1).app_id
    make_endpoint("u", path="/other")
    site.worker()
    publish(hub, 0)
    site.receiver.wait_for(1, "/old")

    staff.suspend("Unpaid")
    new = make_endpoint(path="/new").app_id
    publish(hub, 1, 2, 3)
    publish(hub, "other", tenant="u")
    wait_until(lambda: is_parked(site, old) and is_parked(site, new) and arrived("/other"))
    assert (arrived("/old"), arrived("/new")) == ([0], [])
    staff.unsuspend()
    wait_until(lambda: not operations.statuses())
    assert (arrived("/old"), arrived("/new")) == ([0, 1, 2, 3], [1, 2, 3])

    staff.set_plan(rate_limit="1/h")
    publish(hub, 4, 5, 6)
    wait_until(lambda: (status := operations.status(old)).events == 2 and status.next_attempt_at)
    assert arrived("/old")[4:] == [4]
    staff.set_plan(rate_limit="100/s")
    wait_until(lambda: arrived("/old")[4:] == [4, 5, 6])
