"""Registers the admin pages. Django imports this package only if its admin is installed."""

from django.contrib import admin

from ..models import Console, SentBatch, WebhookEndpoint, WebhookEvent
from .console import ConsoleAdmin, SentBatchAdmin, WebhookEventAdmin
from .endpoints import WebhookEndpointAdmin

admin.site.register(Console, ConsoleAdmin)
admin.site.register(WebhookEndpoint, WebhookEndpointAdmin)
admin.site.register(WebhookEvent, WebhookEventAdmin)
admin.site.register(SentBatch, SentBatchAdmin)
