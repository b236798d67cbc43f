"""Defines `TenantScope`, which confines a `TenantWebhooks` to one tenant and one access level."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import wraps
from typing import Any, Literal, TypeVar, cast

from ...base.concealing import conceals_variables
from ...base.encoding import AppId
from ...base.language import tr
from ...config import catalogue
from ...errors import WrongState
from ..context import HubContext
from ..core import current_hub
from ..endpoints import changes
from ..endpoints.record import EndpointRecord
from ..errors import LimitReached, NotAllowed, NotFound
from ..history.attempt_errors import for_customers
from ..search import event_search
from ..search.search_terms import EventSearch
from ..status import health
from . import audit, plans
from .access import Access, clean_actor
from .limits import DEFAULT_LIMITS, limited_search, rate_limited
from .records import Actor, Plan

#: Who may call a method. Each group includes those after it:
#:
#: limited readers  have an `Access` with `event_types`
#: readers          have a read-only `Access`
#: writers          are customers with full access
#: staff            have `staff=True`
Audience = Literal["limited readers", "readers", "writers", "staff"]
Method = TypeVar("Method", bound=Callable[..., Any])


def require_access(access: Access, audience: Audience) -> None:
    """Raise `NotAllowed` if `access` is too limited for an action.

    `audience` is the least privileged group that may perform the action, such as "readers" or
    "writers".
    """
    if access.event_types is not None and audience != "limited readers":
        raise NotAllowed(tr("Your access is limited to reading some types of event."))
    if access.read_only and audience == "writers":
        raise NotAllowed(tr("Your access is read-only."))


def open_to(audience: Audience, *, is_change: bool = False) -> Callable[[Method], Method]:
    """Mark a public method of `TenantWebhooks` with the least privileged group that may call it.

    The method raises `NotAllowed` for a caller with less access than `audience`. Set `is_change` on
    a method for staff that changes something. A read-only caller is then refused even with
    `staff=True`, just as for a method whose `audience` is "writers".

    The method's entries in the audit log name the actor of the `TenantWebhooks` object. A test
    checks that every public method has this decorator.
    """

    def decorate(method: Method) -> Method:
        @wraps(method)
        def guarded(scope: "TenantScope", /, *args: Any, **kwargs: Any) -> Any:
            require_access(scope.access, "writers" if is_change else audience)
            if audience == "staff" and not scope.staff:
                raise NotAllowed(f"Only staff can call {method.__name__}. Pass staff=True.")
            with audit.acting_as(scope._actor):
                return method(scope, *args, **kwargs)

        vars(guarded)["audience"] = audience
        return cast(Method, conceals_variables(guarded))

    return decorate


class TenantScope:
    """Finds the tenant's own endpoints, and applies the limits on what the caller may do."""

    most_endpoints = 20
    #: For each kind of action: how often a customer may do it, and in how many seconds.
    #: A kind that is left out has its default limit.
    limits = dict(DEFAULT_LIMITS)

    def __init__(
        self,
        tenant: AppId | Access,
        *,
        staff: bool = False,
        actor: object = None,
        hub: HubContext | None = None,
    ) -> None:
        self.access = tenant if isinstance(tenant, Access) else Access(tenant)
        self.tenant, self.staff = self.access.tenant, staff
        self._role, self._given_hub = "staff" if staff else "customer", hub
        self._actor_name = clean_actor(actor) or self.access.actor

    @open_to("limited readers")
    def explain(self, error: str) -> str:
        """Return an attempt's error: in full for staff, without internal details for a customer."""
        return error if self.staff else for_customers(error)

    @property
    def _hub(self) -> HubContext:
        return self._given_hub or current_hub()

    @property
    def _actor(self) -> Actor:
        """The actor to name in the audit log.

        That is the actor that was passed to this object, or else the one from an enclosing
        `acting_as` block. With neither, it is "customer" or "staff".
        """
        if self._actor_name:
            return Actor(self._actor_name)
        outer = audit.current_actor()
        return Actor(self._role) if outer is audit.APPLICATION else outer

    def _record(self, app_id: str) -> EndpointRecord:
        endpoints = self._hub.store.endpoints([app_id]) if app_id.isprintable() else []
        if not endpoints or not self._may_see(endpoints[0]):
            raise NotFound(tr("There is no such endpoint."))
        return endpoints[0]

    def _may_see(self, endpoint: EndpointRecord) -> bool:
        return self.staff if endpoint.all_tenants else endpoint.tenant == self.tenant

    def _own_record(self, app_id: str) -> EndpointRecord:
        """Return the record of an endpoint that the caller is about to change or act on.

        Raises `NotAllowed` if the caller is a customer and the endpoint is `staff_owned`.
        """
        return self._require_own(self._record(app_id))

    def _require_own(self, endpoint: EndpointRecord) -> EndpointRecord:
        """Return the endpoint, but raise `NotAllowed` for a customer if it is `staff_owned`."""
        if endpoint.staff_owned and not self.staff:
            raise NotAllowed(tr("Our staff manage this endpoint. Please ask them about it."))
        return endpoint

    @contextmanager
    def _locked_own(self, app_id: str) -> Iterator[EndpointRecord]:
        """Lock the endpoint in a transaction, and yield its record.

        Raises `NotAllowed` if the caller is a customer and the endpoint is `staff_owned`. The lock
        keeps staff from setting `staff_owned` during the block. This method does not check that the
        endpoint is the tenant's, so the caller must first have found it with `_record`.
        """
        with self._hub.store.atomic():
            yield self._require_own(changes.lock_endpoint(self._hub, app_id))

    def _plan_of(self, endpoint: EndpointRecord) -> Plan:
        """Return the plan that limits the endpoint. An endpoint for all tenants has no limits."""
        return Plan() if endpoint.all_tenants else self._hub.store.standing(self.tenant).plan

    def _require_in_plan(self, endpoint: EndpointRecord, event_type: str) -> None:
        """Raise `LimitReached` unless the endpoint's plan includes the event type."""
        if not catalogue.allows((plan := self._plan_of(endpoint)).event_types, event_type):
            raise LimitReached(plans.outside_plan_text(plan, event_type))

    def _narrowed(self, search: EventSearch) -> EventSearch:
        """Limit a search to the event types that the caller may see.

        Raises `NotAllowed` if an access with `event_types` searches by endpoint or delivery state.
        """
        if search.app_id or search.state:
            require_access(self.access, "readers")
        plan = Plan() if self.staff else self._hub.store.standing(self.tenant).plan
        return search._replace(visible_types=self.access.event_types, plan_types=plan.event_types)

    def _record_unless_held(self, app_id: str) -> EndpointRecord:
        """Return the endpoint's record, for an action that changes how its events are sent.

        Raises `WrongState` if this object acts for a customer, and staff have paused or disabled
        the endpoint.
        """
        return self._require_not_held(self._record(app_id))

    def _require_not_held(self, endpoint: EndpointRecord) -> EndpointRecord:
        if not self.staff and health.is_held_by_staff(self._require_own(endpoint)):
            raise WrongState(tr("Our staff have stopped this endpoint. Please ask them about it."))
        return endpoint

    def _change(self, app_id: str, **fields: Any) -> EndpointRecord:
        """Set fields of an endpoint, and return its new record.

        The caller must first have found the endpoint with `_record_unless_held`, which refuses a
        customer if staff have paused or disabled it. That check is repeated once the row is locked,
        since staff may have acted in between.
        """

        def unless_held_meanwhile(endpoint: EndpointRecord) -> dict[str, Any]:
            self._require_not_held(endpoint)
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
