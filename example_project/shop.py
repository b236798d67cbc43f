"""The smallest project that sends webhooks. `make demo` runs it."""

import os
import sys

from celery import Celery

from celery_webhook_batch import buffer_event

PARTNERS = ["acme", "globex", "initech"]

app = Celery("shop", broker=os.environ["REDIS_URL"])
app.conf.imports = ["celery_webhook_batch"]
app.conf.webhook_batch_endpoints = {
    name: {"url": f"{os.environ['WEBHOOK_URL']}/{name}", "secret": os.environ["WEBHOOK_SECRET"]}
    for name in PARTNERS
}
# For the demo only: a local receiver, and short waits after a crash.
app.conf.update(
    webhook_batch_allowed_networks=["127.0.0.0/8"],
    webhook_batch_timeout=2,
    webhook_batch_claim_timeout=3,
    webhook_batch_lock_timeout=2,
    webhook_batch_recovery_interval=1,
)

if __name__ == "__main__":
    for number in range(int(sys.argv[1])):
        for partner in PARTNERS:
            buffer_event(partner, {"type": "order.paid", "id": number})
