"""Django loads this only if its admin is installed."""

from django.contrib import admin

from ..models import SentBatch, WebhookEndpoint
from .batches import SentBatchAdmin
from .endpoints import WebhookEndpointAdmin

admin.site.register(WebhookEndpoint, WebhookEndpointAdmin)
admin.site.register(SentBatch, SentBatchAdmin)
