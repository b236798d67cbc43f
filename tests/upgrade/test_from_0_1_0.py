"""Everything that version 0.1.0 stored is delivered or found, with the same ids and bytes."""

import pytest

from celery_webhook_batch import Control, operations
from celery_webhook_batch.testing import Receiver
from harness.processes import QUICK_WORKER, celery, wait_until
from harness.site import DJANGO_PROJECT, QUICK
from tests.support.variants import first_and_variants

from . import snapshot

STORED = snapshot.read("0.1.0")
APPS = ["waiting", "claimed", "retrying", "dead", "paused", "outbox"]
BEFORE_THE_WORKERS = """
from celery_webhook_batch import recover
from celery_webhook_batch.contrib.django import TenantWebhooks, history, publish
from celery_webhook_batch.contrib.django.models import *
[event] = history.events(tenant="t", text="müller")
assert (event.event_id, event.data) == ({0[0]!r}, {{"text": "MÜLLER"}})
assert [one.state for one in event.deliveries.all()] == ["delivered"] * 2
assert [one.status for one in history.attempts(event)] == [200] * 2
assert history.search({0[2]!r}).get().attempts.get().status == 503
assert set(WebhookEndpoint.objects.values_list("set_aside_after", "envelope")) == {{(None, True)}}
assert [len(one.as_endpoint().keys) for one in TenantWebhooks("t").endpoints()] == [1, 2]
[held], [off] = TenantWebhooks("held").endpoints(), TenantWebhooks("off").endpoints()
assert TenantWebhooks("held").health(held.app_id).state == "paused" and not off.enabled
held.rotate_secret() if {1!r} == "a change" else recover()
assert WebhookEndpoint.objects.get(pk=held.pk).paused_by == "staff"
publish("a", "new", tenant="t")
"""
RESUMING = """
from celery_webhook_batch.contrib.django import TenantWebhooks
(staff := TenantWebhooks("held", staff=True)).resume(staff.endpoints()[0].app_id)
[off] = (staff := TenantWebhooks("off", staff=True)).endpoints()
staff.enable(off.app_id)
assert staff.health(off.app_id).state == "healthy"
"""


@pytest.mark.parametrize("carrier", first_and_variants("recovery", "a change"))
def test_all_that_0_1_0_stored_opens_whole(site, carrier):
    """`carrier` is what moves a stored endpoint's pause from Redis to its row."""

    def values(path):
        events = receiver.events(f"/{path}")
        return [one.get("data", one) if isinstance(one, dict) else one for one in events]

    with Receiver(STORED["secret"]) as receiver:
        snapshot.load(STORED, site, receiver.url)
        endpoints = {name: receiver.endpoint(f"/{name}") for name in APPS}
        app = site.configure(**QUICK, endpoints=endpoints, history_days=36_500).app()
        database = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(site.folder / "db")}
        site.use_django(
            DATABASES={"default": {**database, "OPTIONS": {"timeout": 20}}},
            INSTALLED_APPS=["celery_webhook_batch.contrib.django"],
        )
        site.django(BEFORE_THE_WORKERS.format(STORED["event_ids"], carrier)).check()
        worker = site.process(celery(DJANGO_PROJECT, "worker", "-c", 2, *QUICK_WORKER))
        site.process(celery(DJANGO_PROJECT, "beat"))
        receiver.wait_for(17, timeout=90)
        assert values("paused") == values("held") == []
        site.django(RESUMING).check()
        operations.resume("paused")
        operations.replay("dead")
        receiver.wait_for(23)
        wait_until(lambda: not operations.statuses())
        worker.stop()

    for name in ("waiting", "claimed", "retrying", "paused"):
        assert values(name) == [f"{name} 1", {"é": 1e22}, f"{name} 2"]
    assert values("dead") == ["dead 2", "dead 1", {"é": 1e22}]
    assert (values("outbox"), values("held")) == (["outbox 1"], [0])
    for path in ("first", "second"):
        assert values(path) == ["retrying", "outbox", "new"]
        assert [one["id"] for one in receiver.events(f"/{path}")[:2]] == STORED["event_ids"][2:]
    now = snapshot.of_requests(receiver)
    assert [one for one in STORED["requests"] if one not in now] == STORED["requests"][:2]
    assert receiver.batches("/first")[0].headers["x-key"] == "k"
    assert "ERROR" not in worker.output()
    assert Control(app).restore_tasks(site.folder / "saved").count == 3
    assert [one.args for one in Control(app).find_tasks("project.note")] == [(2,), (1,), (0,)]
