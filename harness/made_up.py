"""Made-up data for the example shop, and the receiver's answers that go with it."""

import datetime
import random

from celery_webhook_batch.testing import Reply

ANSWERS = {
    "/erp": Reply(503, "<b id=injected>Down</b> for maintenance. Trace: " + "x" * 200),
    "/initech": Reply(410),
}


def fill():
    """Runs inside the shop. Prints a link to acme's portal."""
    from django.conf import settings
    from django.contrib.auth.models import User
    from django.utils import timezone
    from shop.models import Order

    from celery_webhook_batch.contrib.django import TenantWebhooks, portal_link
    from celery_webhook_batch.contrib.django.models import BatchAttempt, SentBatch, WebhookEndpoint

    User.objects.create_superuser("staff", password="staff")
    for path, description in [("erp", "Accounting"), ("chat", "Sales chat")]:
        url, secret = f"{settings.WEBHOOK_URL}/{path}", settings.WEBHOOK_SECRET
        last = WebhookEndpoint.objects.create(
            tenant="acme", url=url, secret=secret, description=description
        )
    TenantWebhooks("acme").pause(last.app_id)
    rng, now = random.Random(1), timezone.now()
    for partner in ["acme", "globex", "initech"] * 14:
        Order.objects.create(partner=partner, total=f"{rng.randrange(5, 200)}.90")
    batch = SentBatch.objects.create(  # It carries a day of attempts for the admin's chart.
        webhook_id="msg_" + "0" * 32,
        app_id="warehouse",
        body="{}",
        event_count=1,
        delivered=True,
        last_result="HTTP 200",
        last_attempt_at=now,
    )
    for hour in range(24):
        at, chance = now - datetime.timedelta(hours=hour), 0.5 if hour < 3 else 0.01
        results = [rng.random() > chance for _ in range(rng.randrange(10, 40))]
        BatchAttempt.objects.bulk_create(
            BatchAttempt(batch=batch, at=at, duration=0.1, delivered=ok, status=200 if ok else 503)
            for ok in results
        )
    print(portal_link("acme", expires=86400))
