"""A real worker keeps usage exact, and an erasure holds, while Redis loses its data."""

import pytest

from celery_webhook_batch.contrib.sqlalchemy import TenantWebhooks, history
from harness.processes import wait_until
from tests.hub.support import LONG_AGO, publish


@pytest.mark.thorough
def test_a_loss_of_redis_during_a_suspension_and_an_erasure(site, make_endpoint, beside):
    def arrived(path):
        return {event["data"] for event in site.receiver.events(path)}

    def delivered():
        return sum(day.delivered for day in staff.usage(LONG_AGO))

    site.configure(recovery_interval=1).app()
    hub, staff = site.runtime.hub, TenantWebhooks("t", staff=True)
    make_endpoint(path="/own", max_events=5)
    for_all = make_endpoint("staff", path="/all", all_tenants=True).app_id
    TenantWebhooks("staff", staff=True).pause(for_all)
    publish(hub, *["erased"] * 1500, tenant="leaver")
    site.worker()
    publisher = beside(lambda: [publish(hub, number) for number in range(300)])
    wait_until(lambda: arrived("/own"))
    staff.suspend("Unpaid")
    history.erase_tenant("leaver")
    TenantWebhooks("staff", staff=True).resume(for_all)
    site.redis.client.flushall()
    staff.unsuspend()
    publisher.result(60)
    wait_until(lambda: delivered() >= 300 and len(arrived("/all")) >= 300)
    wait_until(lambda: history.erasure_progress("leaver").is_erased)
    assert arrived("/own") == arrived("/all") == set(range(300))
    assert delivered() == 300
