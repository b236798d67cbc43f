"""What a page's handler gets once staff are admitted: `StaffVisitor` and `StaffVisit`."""

import logging
from collections.abc import Sequence
from typing import Any

from ...base.text import printable
from ...hub.endpoints.record import EndpointRecord
from ...hub.records import LoggedEvent, digest
from ...hub.search import event_search
from ...hub.status.health import Health
from ...hub.tenants.access import Access
from ..portal.visit import Right, Visit, Visitor
from . import surveys
from .access import Member
from .page_request import ConsoleRequest

logger = logging.getLogger(__name__)


class StaffVisitor(Visitor):
    """A member of staff on a page of the console."""

    is_staff = True
    page_request: ConsoleRequest

    def __init__(self, page_request: ConsoleRequest, member: Member) -> None:
        Visitor.__init__(self, page_request, digest("console", member.actor))
        self.member = member

    def may(self, right: Right) -> bool:
        return right in self.member.rights

    def log_action(self, text: str) -> None:
        """Write a staff action to the Python log, and to the framework's own log if it has one.

        Audit logs are kept for each tenant, so an action that concerns no single tenant may be
        recorded only here. After an erasure, `text` must not quote the erased data.
        """
        logger.info("In the console, by %s: %s", self.member.actor, printable(text))
        self.member.log_action(text)


class StaffVisit(StaffVisitor, Visit):
    """A member of staff on a page about one tenant. Most such pages are reused from the portal."""

    def __init__(
        self, page_request: ConsoleRequest, member: Member, tenant: str, *, read_only: bool
    ) -> None:
        access = Access(tenant, read_only=read_only)
        Visit.__init__(self, page_request, access, member.actor, by_link=False)
        StaffVisitor.__init__(self, page_request, member)

    def assess(self, endpoints: Sequence[EndpointRecord]) -> list[Health]:
        verdict = self.page_request.verdict
        return [surveys.in_light_of(verdict, health) for health in super().assess(endpoints)]

    def recipients(self) -> list[EndpointRecord]:
        """Return the tenant's own endpoints, and then the endpoints for all tenants."""
        own = [endpoint for endpoint in self.service.endpoints() if not endpoint.all_tenants]
        return [*own, *map(self.service.endpoint, self.hub.store.app_ids("all_tenants"))]

    def find_events(self, **filters: Any) -> list[LoggedEvent]:
        """Find the events of one endpoint, or an event by its id.

        The portal limits such a search to the tenant's own events. Here that limit applies only if
        the search names one of the tenant's own endpoints. An endpoint for all tenants has other
        tenants' events too, and staff may see them.
        """
        limit, length = filters.pop("limit"), filters.pop("length")
        if "endpoint" in filters and not self.service.endpoint(filters["endpoint"]).all_tenants:
            filters["tenant"] = self.service.tenant
        search = event_search.parse_search(self.hub, filters)
        return self.hub.store.find_events(search, limit, length)
