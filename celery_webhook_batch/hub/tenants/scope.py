"""`TenantScope`: whose webhooks a `TenantWebhooks` object manages, and for whom."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from ...base.encoding import AppId
from ...base.language import tr, tr_later
from ...errors import WrongState
from ..context import HubContext
from ..core import current_hub
from ..endpoints import changes, validation
from ..endpoints.record import EndpointRecord
from ..errors import NotFound
from ..history.attempt_errors import for_customers
from ..search import event_search
from ..search.search_terms import EventSearch
from ..status import health
from .limits import DEFAULT_LIMITS, limited_search, rate_limited

_HELD_BY_STAFF = tr_later("Our staff have stopped this endpoint. Please ask them about it.")


class TenantScope:
    """Finds the tenant's own endpoints, and applies the limits on a customer's actions."""

    most_endpoints = 20
    #: For each kind of action: how often a customer may do it, and in how many seconds.
    #: A kind that is left out has its default limit.
    limits = dict(DEFAULT_LIMITS)

    def __init__(
        self, tenant: AppId, *, staff: bool = False, hub: HubContext | None = None
    ) -> None:
        self.tenant, self.staff = validation.tenant_argument(tenant), staff
        self._actor, self._given_hub = "staff" if staff else "customer", hub

    def explain(self, error: str) -> str:
        """Return an attempt's error: in full for staff, without internal details for a customer."""
        return error if self.staff else for_customers(error)

    @property
    def _hub(self) -> HubContext:
        return self._given_hub or current_hub()

    def _record(self, app_id: str) -> EndpointRecord:
        endpoints = self._hub.store.endpoints([app_id]) if app_id.isprintable() else []
        if not endpoints or not self._may_see(endpoints[0]):
            raise NotFound(tr("There is no such endpoint."))
        return endpoints[0]

    def _may_see(self, endpoint: EndpointRecord) -> bool:
        return self.staff if endpoint.all_tenants else endpoint.tenant == self.tenant

    def _record_unless_held(self, app_id: str) -> EndpointRecord:
        """Return the endpoint's record, for an action that changes how its events are sent.

        Raises `WrongState` if this object acts for a customer, and staff have paused or disabled
        the endpoint.
        """
        endpoint = self._record(app_id)
        if not self.staff and health.is_held_by_staff(endpoint):
            raise WrongState(tr(_HELD_BY_STAFF))
        return endpoint

    def _change_unless_held(self, app_id: str, **fields: Any) -> None:
        self._change(self._record_unless_held(app_id).app_id, **fields)

    def _change(self, app_id: str, **fields: Any) -> EndpointRecord:
        def unless_held_meanwhile(endpoint: EndpointRecord) -> dict[str, Any]:
            if not self.staff and health.is_held_by_staff(endpoint):
                raise WrongState(tr(_HELD_BY_STAFF))
            return fields

        return changes.change(self._hub, app_id, unless_held_meanwhile)

    def _rate_limited(self, kind: str) -> AbstractContextManager[Callable[[], None]]:
        return rate_limited(self._hub, self.tenant, kind, None if self.staff else self._limit(kind))

    def _limited_search(self, search: EventSearch) -> AbstractContextManager[float | None]:
        """Return a context manager that applies the limits on a customer's search to its block.

        The context manager yields the seconds that the search may take, or `None` for no limit.
        """
        if self.staff or not event_search.reads_content(search):
            return nullcontext()
        limit = self._limit("searches")
        return limited_search(self._hub, self.tenant, limit, is_later_page=bool(search.before))

    def _limit(self, kind: str) -> tuple[int, int]:
        return self.limits.get(kind, DEFAULT_LIMITS[kind])
