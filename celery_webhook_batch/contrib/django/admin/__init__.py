"""Registers the admin pages. Django imports this package only if its admin is installed."""

from django.contrib import admin

from ..models import SentBatch, WebhookEndpoint, WebhookEvent
from .batches import SentBatchAdmin
from .endpoints import WebhookEndpointAdmin
from .events import WebhookEventAdmin

admin.site.register(WebhookEndpoint, WebhookEndpointAdmin)
admin.site.register(WebhookEvent, WebhookEventAdmin)
admin.site.register(SentBatch, SentBatchAdmin)
