"""The methods of `TenantWebhooks` that concern the tenant as a whole."""

import time
from collections.abc import Sequence

from ...base.language import tr
from ...config import parsing
from ...errors import WrongState
from ..endpoints import destinations
from ..endpoints.destinations import AwsTrust
from ..endpoints.validation import clean_argument
from ..records import digest
from ..search.event_search import Time
from . import audit, plans, usage
from .records import AuditEntry, Plan, Standing, Usage
from .scope import TenantScope, open_to

_MOST_ENTRIES = 1000


class AccountCalls(TenantScope):
    """Manages a tenant's plan, suspension, audit log, usage and portal links."""

    @open_to("staff", is_change=True)
    def set_plan(
        self,
        *,
        most_endpoints: int | None = None,
        history_days: int | None = None,
        rate_limit: str | float | None = None,
        event_types: Sequence[str] | None = None,
        kinds: Sequence[str] | None = None,
    ) -> Plan:
        """Replace the tenant's plan, and return the new plan. Only staff may do this.

        For a limit that is `None` or left out, the default from the settings applies. An empty list
        for `event_types` or `kinds` allows none. Lowering a limit deletes no endpoint and no
        waiting event. Raises `InvalidEvent` for a bad value.
        """
        values = most_endpoints, history_days, rate_limit, event_types, kinds
        limits = dict(zip(Plan._fields, values, strict=True))
        return plans.change_limits(self._hub, self.tenant, limits)

    @open_to("staff")
    def plan(self) -> Plan:
        """Return the plan as staff have set it. Only staff may do this."""
        return self._hub.store.standing(self.tenant).plan

    @open_to("readers")
    def standing(self) -> Standing:
        """Return the limits that apply to the tenant, and its suspension if it is suspended.

        If the plan does not set `most_endpoints` or `history_days`, the default is filled in.
        """
        standing = self._hub.store.standing(self.tenant)
        most, days = standing.plan.most_endpoints, standing.plan.history_days
        plan = standing.plan._replace(
            most_endpoints=self.most_endpoints if most is None else most,
            history_days=days or self._hub.settings.history_days,
        )
        return standing._replace(plan=plan)

    @open_to("staff", is_change=True)
    def suspend(self, reason: str) -> None:
        """Stop sending to the tenant's endpoints, and refuse their polls. Only staff may do this.

        The tenant's events wait until the suspension ends. The customer can read `reason` in the
        portal and the API.
        """
        plans.suspend(self._hub, self.tenant, reason)

    @open_to("staff", is_change=True)
    def unsuspend(self) -> None:
        """End the tenant's suspension, or raise `WrongState` if it is not suspended."""
        plans.unsuspend(self._hub, self.tenant)

    @open_to("readers")
    def audit(self, limit: int = 100, *, before: int | None = None) -> list[AuditEntry]:
        """Return up to `limit` entries of the tenant's audit log, newest first.

        To get the next page, pass the last entry's `id` as `before`.
        """
        most = clean_argument("limit", parsing.whole(0, _MOST_ENTRIES), limit)
        if before is not None:
            before = clean_argument("argument before", parsing.whole(0, 2**53), before)
        return audit.entries(self._hub, self.tenant, most, before, for_staff=self.staff)

    @open_to("readers")
    def usage(self, since: Time, until: Time | None = None) -> list[Usage]:
        """Return the tenant's usage for each day of the period on which it had any, oldest first.

        The days are in UTC, and both `since` and `until` are included. `until` defaults to today.
        """
        return usage.read(self._hub, self.tenant, since, until)

    @open_to("writers")
    def aws_trust(self) -> AwsTrust:
        """Return the tenant's external id, and the trust policy that its AWS roles need.

        Raises `WrongState` if the setting `destinations` is empty.
        """
        if not self._hub.settings.destinations:
            raise WrongState(tr("No destinations on AWS are offered."))
        return destinations.trust_of(self._hub, self.tenant)

    @open_to("writers")
    def revoke_links(self) -> None:
        """Revoke the tenant's existing portal links, and end the sessions that they started."""
        with self._hub.store.atomic():
            self._hub.store.revoke_links(digest(self.tenant), time.time())
            audit.record(self._hub, self.tenant, "revoke_links")

    @open_to("limited readers")
    def is_revoked(self, made: float) -> bool:
        """Return whether a portal link created at the Unix time `made` has been revoked."""
        until = self._hub.store.links_revoked_until(digest(self.tenant))
        return until is not None and made <= until
