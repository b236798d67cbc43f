from django.conf import settings
from django.core.management.base import BaseCommand

from celery_webhook_batch.contrib.django import portal_link
from celery_webhook_batch.contrib.django.models import WebhookEndpoint


class Command(BaseCommand):
    help = "Gives each partner an endpoint on the local receiver, and prints a link to its portal."

    def handle(self, **options):
        for partner in ("acme", "globex", "initech"):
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
            self.stdout.write(f"{partner}: {portal_link(partner, expires=86400)}")
