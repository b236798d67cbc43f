from django.conf import settings
from django.core.management.base import BaseCommand

from celery_webhook_batch.contrib.django.models import WebhookEndpoint


class Command(BaseCommand):
    help = "Gives each partner an endpoint on the local receiver."

    def handle(self, **options):
        for partner in ("acme", "globex", "initech"):
            WebhookEndpoint.objects.get_or_create(
                tenant=partner,
                url=f"{settings.WEBHOOK_URL}/{partner}",
                # One receiver plays all of them here. Leave this out, and each gets its own.
                defaults={"secret": settings.WEBHOOK_SECRET, "event_types": ["order.*"]},
            )
