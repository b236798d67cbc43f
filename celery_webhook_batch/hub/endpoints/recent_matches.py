"""Counts how many of a tenant's latest events an endpoint's event types and filter would match."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..context import HubContext
from .filters import FilterMatcher
from .wanted_events import WantedEvents

#: The most events that one count examines.
MOST_EVENTS = 1000
#: The most bytes of JSON that one count reads, unless the first event that it reads is larger.
MOST_BYTES = 2 * 2**20


class RecentMatches(NamedTuple):
    """How many of the latest stored events matched, and how many were examined."""

    matched: int
    #: Zero means that no event is stored, which says nothing about the types or the filter.
    examined: int


def count_recent_matches(
    hub: HubContext,
    tenant: str | None,
    event_types: Sequence[str],
    filter: Mapping[str, Any] | None,
) -> RecentMatches:
    """Count the tenant's latest stored events that an endpoint with these fields would get.

    `event_types` and `filter` must be validated, as a stored endpoint's are. The tenant's plan
    applies. If `tenant` is `None`, all tenants' events are examined, and no plan applies.
    """
    plan_types = None if tenant is None else hub.store.standing(tenant).plan.event_types
    return count_wanted(hub, tenant, WantedEvents(event_types, filter, plan_types))


def count_wanted(hub: HubContext, tenant: str | None, wanted: WantedEvents) -> RecentMatches:
    """Count how many of the latest stored events match `wanted`, and how many were examined.

    The events are those of `tenant`, or of all tenants if it is `None`. They are examined from the
    newest backwards, without skipping any, until a limit on their number or size is reached. An
    event's JSON is read only if its type matches and there is a filter.
    """
    examined, positions, bytes_to_read = 0, list[int](), 0
    for position, event_type, size in hub.store.newest_events(tenant, MOST_EVENTS):
        if wanted.has_type(event_type):
            bytes_to_read += size if wanted.filter else 0
            if positions and bytes_to_read > MOST_BYTES:
                break
            positions.append(position)
        examined += 1
    if not wanted.filter:
        return RecentMatches(len(positions), examined)
    events = hub.store.events_at(positions).values()
    matched = sum(
        wanted.has(event.event_type, FilterMatcher(event.body, event.tenant)) for event in events
    )
    erased_meanwhile = len(positions) - len(events)
    return RecentMatches(matched, examined - erased_meanwhile)
