from django.conf import settings
from django.core.management.base import BaseCommand

from celery_webhook_batch.contrib.django import portal_link
from celery_webhook_batch.contrib.django.models import WebhookEndpoint

from ...plans import change_plan

PARTNER_PLANS = {"acme": "business", "globex": "business", "initech": "free"}


class Command(BaseCommand):
    help = "Gives each partner a plan and an endpoint, and prints links to its portal."

    def handle(self, **options):
        for partner, plan in PARTNER_PLANS.items():
            change_plan(partner, plan)
            WebhookEndpoint.objects.get_or_create(
                tenant=partner,
                description="Orders",
                # One receiver plays all of them here. Leave this out, and each gets its own.
                defaults={
                    "url": f"{settings.WEBHOOK_URL}/{partner}",
                    "secret": settings.WEBHOOK_SECRET,
                    "event_types": ["order.*", "shipment.*"],
                    "set_aside_after": 1,  # Short, for the demo.
                },
            )
            owner = portal_link(partner, expires=86400, actor=f"owner@{partner}.example")
            self.stdout.write(f"{partner}: {owner}")
        driver = portal_link("acme", expires=86400, event_types=["shipment.*"])
        self.stdout.write(f"acme's driver, who only reads the events about shipments: {driver}")
