"""A tenant's service, with Django's models, querysets and errors."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from django.db.models import QuerySet

from ...base.concealing import conceals_variables
from ...hub import records
from ...hub.core import current_hub
from ...hub.endpoints.record import EndpointRecord
from ...hub.errors import LimitReached, NotFound
from ...hub.search import event_search
from ...hub.status import health
from ...hub.status.health import Health
from ...hub.tenants import service
from .models import Recovery, WebhookEndpoint, WebhookEvent
from .search_conditions import found_by
from .validation import as_validation_error, clean_period

__all__ = ["Health", "LimitReached", "NotFound", "TenantWebhooks", "health_of"]


class TenantWebhooks(
    service.TenantWebhooks[WebhookEndpoint, Recovery, WebhookEvent, QuerySet[WebhookEvent]]
):
    @conceals_variables
    def create(self, /, *, idempotency_key: str | None = None, **fields: Any) -> WebhookEndpoint:
        with as_validation_error():
            return super().create(idempotency_key=idempotency_key, **fields)

    @conceals_variables
    def update(self, app_id: str, /, **fields: Any) -> WebhookEndpoint:
        with as_validation_error():
            return super().update(app_id, **fields)

    def _as_endpoint(self, record: EndpointRecord) -> WebhookEndpoint:
        return WebhookEndpoint.of(record)

    def _as_recovery(self, record: records.Recovery) -> Recovery:
        return Recovery.of(record)

    def _period(self, since: object, until: object) -> tuple[datetime, datetime]:
        return clean_period(since, until)

    def events(
        self, *, limit: int | None = None, length: int | None = None, **filters: Any
    ) -> QuerySet[WebhookEvent]:
        """Find events by the filters of `history.events`, except `tenant`."""
        search = event_search.search_of(dict(**filters, tenant=self.tenant), sees_all=self.staff)
        return found_by(search)[:limit]


def health_of(endpoints: Sequence[WebhookEndpoint], *, staff: bool) -> list[Health]:
    return health.of(current_hub(), endpoints, staff=staff)
