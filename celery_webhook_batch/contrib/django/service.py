"""`TenantWebhooks` for Django, which returns models and querysets and raises `ValidationError`."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from django.db.models import QuerySet

from ...base.encoding import AppId
from ...hub import records
from ...hub.core import current_hub
from ...hub.endpoints.record import EndpointRecord
from ...hub.errors import LimitReached, NotAllowed, NotFound
from ...hub.records import State
from ...hub.search import event_search
from ...hub.search.event_search import NOT_GIVEN, HasAppId, HasEventId, NotGiven, Time
from ...hub.status import health
from ...hub.status.health import Health
from ...hub.tenants import service
from ...hub.tenants.audit import acting_as
from ...hub.tenants.fields import EndpointFields
from ...hub.tenants.scope import open_to
from .models import Recovery, WebhookEndpoint, WebhookEvent
from .search_conditions import events_meeting, with_clean_period
from .validation import as_validation_error, clean_period

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = [
    "Health",
    "LimitReached",
    "NotAllowed",
    "NotFound",
    "TenantWebhooks",
    "acting_as",
    "health_of",
]


class TenantWebhooks(
    service.TenantWebhooks[WebhookEndpoint, Recovery, WebhookEvent, QuerySet[WebhookEvent]]
):
    """Manages one tenant's endpoints and events. The methods name an endpoint by its `app_id`.

    You can show a customer the message of a `NotFound`, `LimitReached`, `WrongState` or
    `ValidationError`, but not of any other error. With `staff=True`, the rate limits and the limit
    on endpoints do not apply.
    """

    @open_to("writers")
    def find_or_create(
        self, /, *, idempotency_key: str | None = None, **fields: "Unpack[EndpointFields]"
    ) -> tuple[WebhookEndpoint, bool]:
        with as_validation_error():
            return super().find_or_create(idempotency_key=idempotency_key, **fields)

    @open_to("writers")
    def update(self, app_id: str, /, **fields: "Unpack[EndpointFields]") -> WebhookEndpoint:
        with as_validation_error():
            return super().update(app_id, **fields)

    def _as_endpoint(self, record: EndpointRecord) -> WebhookEndpoint:
        return WebhookEndpoint.from_record(record)

    def _as_job(self, job: records.Job) -> Recovery:
        return Recovery.from_record(job)

    def _period(self, since: object, until: object) -> tuple[datetime, datetime]:
        return clean_period(since, until)

    @open_to("limited readers")
    def events(
        self,
        *,
        text: AppId | NotGiven = NOT_GIVEN,
        words: AppId | NotGiven = NOT_GIVEN,
        data: Mapping[str, object] | NotGiven = NOT_GIVEN,
        event_type: str | NotGiven = NOT_GIVEN,
        endpoint: str | HasAppId | NotGiven = NOT_GIVEN,
        state: State | NotGiven = NOT_GIVEN,
        since: Time | None = None,
        until: Time | None = None,
        before: str | HasEventId | None = None,
        limit: int | None = None,
        length: int | None = None,
    ) -> QuerySet[WebhookEvent]:
        """Find the tenant's published events, newest first.

        The filters are the same as for `history.events`. `length` is accepted only to match the
        base class's signature, and is ignored.

        A customer's search by `text`, `words` or `data` runs in this call, and the queryset holds
        the events that it found. The call raises `LimitReached` if the search takes more than a few
        seconds, or if the tenant searches too often.
        """
        filters = {
            "tenant": self.tenant,
            "text": text,
            "words": words,
            "data": data,
            "event_type": event_type,
            "endpoint": endpoint,
            "state": state,
            "since": since,
            "until": until,
            "before": before,
        }
        search = with_clean_period(event_search.build_search(filters, sees_all=self.staff))
        search = self._narrowed(search)
        max_rows, store = event_search.parse_limit(limit), self._hub.store
        with self._limited_search(search) as seconds:
            if seconds is None:
                condition = store.event_condition(search)
            else:
                condition = store.found_events_condition(search, max_rows, seconds)
        return events_meeting(condition, search)[:max_rows]


def health_of(endpoints: Sequence[WebhookEndpoint], *, staff: bool) -> list[Health]:
    """Return the health of each endpoint, worded for staff or for the customer."""
    return health.assess(current_hub(), endpoints, staff=staff)
