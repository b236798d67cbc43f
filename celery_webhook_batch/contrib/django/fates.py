"""Finds deliveries by their endpoint and state, in ways that leave a planner no choice.

A planner takes the two for independent. So for a busy endpoint with nothing waiting, beside a dead
one with a large backlog, it would expect many rows, and read the whole table to find none.
"""

from typing import Any

from django.db.models import F, OuterRef, Q, QuerySet, Subquery
from django.db.models.lookups import IsNull

from ...base.paging import PAGE
from ...hub.store.rows import FEW_FATES
from .models import Delivery, WebhookEndpoint, WebhookEvent
from .models.columns import Leading

#: As a range. SQLite uses no index for a bare column, and until PostgreSQL has statistics, it
#: expects half of all rows to be equal to true.
FOR_ALL_TENANTS = Q(all_tenants__range=(True, True))


def in_order(app_id: str | OuterRef, state: str) -> QuerySet[Delivery]:
    """An endpoint's deliveries in that state, in the order of the log. Take only a slice."""
    own = Delivery.objects.filter(Leading(F("state"), state), endpoint=app_id)  # type: ignore[misc]
    return own.order_by("state", "event")


def first_position(state: str) -> Subquery:
    """For a query of endpoints."""
    return Subquery(in_order(OuterRef("app_id"), state).values("event")[:1])


def has_deliveries(state: str) -> Q:
    return Q(IsNull(first_position(state), False))


def visible(*, staff: bool) -> QuerySet[Delivery]:
    """A customer must not learn of an endpoint for all tenants, even once it is deleted."""
    endpoint = WebhookEndpoint.objects.filter(app_id=OuterRef("endpoint")).exclude(all_tenants=True)
    return Delivery.objects.filter(
        *[] if staff else [IsNull(Subquery(endpoint.values("pk")), False)]
    )


def for_a_page(
    events: QuerySet[WebhookEvent],
    *,
    tenant: str | None,
    app_id: str | None,
    state: str | None,
    staff: bool = False,
) -> QuerySet[WebhookEvent]:
    """Those that have this fate just now. It asks at once whether they are few or many."""
    if not (app_id or state):
        return events
    endpoints, deliveries = WebhookEndpoint.objects.all(), visible(staff=staff)
    if not staff:
        endpoints = endpoints.exclude(FOR_ALL_TENANTS, all_tenants__isnull=False)
    if app_id:
        endpoints = endpoints.filter(app_id=app_id)
    elif tenant:
        endpoints = endpoints.filter(Q(tenant=tenant) | FOR_ALL_TENANTS)
    pairs = [
        (found, its)
        for its in ([state] if state else Delivery.State.values)
        for found in endpoints.filter(has_deliveries(its)).values_list("app_id", flat=True)[
            :FEW_FATES
        ]
    ]
    if len(pairs) < FEW_FATES:
        newest = (in_order(*pair).reverse().values_list("event", flat=True) for pair in pairs)
        positions = [one for some in newest for one in some[:PAGE]]
        if len(positions) < PAGE:
            return events.filter(pk__in=positions)
        events = events.filter(pk__lte=max(positions))
    fate: dict[str, Any] = {"endpoint": app_id, "state": state}
    own = deliveries.filter(event=OuterRef("pk"), **{k: v for k, v in fate.items() if v})
    return events.filter(IsNull(Subquery(own.values("pk")[:1]), False))
