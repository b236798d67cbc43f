"""The plans that the shop sells to its partners."""

from celery_webhook_batch.contrib.django import TenantWebhooks

PLANS = {
    "free": {
        "most_endpoints": 1,
        "history_days": 3,
        "rate_limit": "5/s",
        "event_types": ["order.*"],
    },
    "business": {"most_endpoints": 20, "history_days": 90},
}


def change_plan(partner, name):
    """Put the partner on a plan. A real shop's billing code would call this."""
    TenantWebhooks(partner, staff=True, actor="billing").set_plan(**PLANS[name])
