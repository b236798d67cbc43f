"""A tenant's service, with Django's models, querysets and errors."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from django.db.models import QuerySet

from ...hub import records
from ...hub.core import Hub
from ...hub.endpoints.record import EndpointRecord
from ...hub.errors import LimitReached, NotFound
from ...hub.search import browsing
from ...hub.status import health
from ...hub.status.health import Health
from ...hub.tenants.tenant import TenantService
from .concealing import conceals_row
from .models import Recovery, WebhookEndpoint, WebhookEvent
from .project import current_hub
from .searching import found_by
from .validation import as_validation_error, clean_period

__all__ = ["Health", "LimitReached", "NotFound", "TenantWebhooks", "health_of"]


class TenantWebhooks(TenantService[WebhookEndpoint, Recovery]):
    """One tenant's endpoints and events. An endpoint is named by its `app_id`.

    The messages of `NotFound`, `LimitReached`, `WrongState` and `ValidationError` are for the
    customer. Those of other errors are not. With `staff`, no limit applies.
    """

    @property
    def _hub(self) -> Hub:
        return current_hub()

    def _as_endpoint(self, record: EndpointRecord) -> WebhookEndpoint:
        return WebhookEndpoint.of(record)

    def _as_recovery(self, record: records.Recovery) -> Recovery:
        return Recovery.of(record)

    @conceals_row
    def create(self, /, *, idempotency_key: str | None = None, **fields: Any) -> WebhookEndpoint:
        with as_validation_error():
            return super().create(idempotency_key=idempotency_key, **fields)

    @conceals_row
    def update(self, app_id: str, /, **fields: Any) -> WebhookEndpoint:
        with as_validation_error():
            return super().update(app_id, **fields)

    def recover(
        self,
        app_id: str,
        since: datetime,
        until: datetime | None = None,
        *,
        everything: bool = False,
    ) -> Recovery:
        return super().recover(app_id, *clean_period(since, until), everything=everything)

    def events(self, **filters: Any) -> QuerySet[WebhookEvent]:
        """It takes the filters of `history.events`, other than `tenant`."""
        return found_by(
            browsing.search_of(dict(**filters, tenant=self.tenant), sees_all=self.staff)
        )

    def event(self, event_id: str) -> WebhookEvent:
        found = self.events().filter(event_id=event_id).first() if event_id.isprintable() else None
        if found is None:
            raise NotFound("There is no such event.")
        return found


def health_of(endpoints: Sequence[WebhookEndpoint], *, staff: bool) -> list[Health]:
    return health.of(current_hub(), endpoints, staff=staff)
