"""Made-up data for the example shop, and the receiver's answers that go with it."""

import os
import random
from datetime import timedelta

from celery_webhook_batch.hub.records import AttemptRecord, RequestRecord
from celery_webhook_batch.hub.tenants.service import TenantWebhooks
from celery_webhook_batch.runtime.celery_apps import find_celery_app
from celery_webhook_batch.runtime.core import runtime_for
from celery_webhook_batch.testing import Reply

ANSWERS = {
    "/erp": Reply(503, "<b id=injected>Down</b> for maintenance. Trace: " + "x" * 200),
    "/initech": Reply(410),
}


def fill():
    """Runs inside the shop. Gives acme two more endpoints, and one of them a day of attempts."""
    hub = runtime_for(find_celery_app()).hub
    url, secret = os.environ["WEBHOOK_URL"], os.environ["WEBHOOK_SECRET"]
    staff = TenantWebhooks("acme", staff=True, hub=hub)
    failing, paused = (
        staff.create(url=f"{url}/{path}", secret=secret, description=description).app_id
        for path, description in [("erp", "Accounting"), ("chat", "Sales chat")]
    )
    TenantWebhooks("acme", hub=hub).pause(paused)
    rng, now, attempts = random.Random(1), hub.store.now(), []
    for hour in range(1, 24):
        request = RequestRecord(f"msg_{hour:032x}", failing, "{}", 1)
        for _ in range(rng.randrange(10, 40)):
            status = 200 if rng.random() > (0.5 if hour < 3 else 0.01) else 503
            at, seconds = (
                now - timedelta(hours=hour),
                rng.uniform(0.05, 0.1) * (3 if hour < 4 else 1),
            )
            attempts += [
                AttemptRecord(request, at, status == 200, status, "", f"HTTP {status}", seconds, "")
            ]
    hub.store.add_attempts(attempts)
