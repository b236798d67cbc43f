"""Finds the endpoints whose event types or filter match none of the tenant's recent events.

Nothing fails at such an endpoint, so its health alone would not show that it gets no events.
"""

import json
from collections.abc import Iterable

from ...config import catalogue
from ..context import HubContext
from ..endpoints.filters import FilterMatcher
from ..endpoints.recent_matches import RecentMatches, count_recent_matches
from ..endpoints.record import EndpointRecord
from ..search.search_terms import EventSearch


def find_unmatched(hub: HubContext, endpoints: Iterable[EndpointRecord]) -> dict[str, int]:
    """Return, for each endpoint that matches no recent event, how many events were examined.

    The result is keyed by app id. An endpoint is left out if it still matches the last event that
    was meant for it, however old that is. So a working endpoint costs only the read of one event.
    """
    if not hub.settings.history:
        return {}  # Matching events are deleted once delivered, so their absence means nothing.
    counts: dict[str, RecentMatches] = {}
    unmatched = {}
    for endpoint in endpoints:
        tenant = endpoint.tenant_of_events
        if not (endpoint.event_types or endpoint.filter) or _matches_last(hub, endpoint, tenant):
            continue
        subscription = (tenant, endpoint.event_types, endpoint.filter)
        if (key := json.dumps(subscription)) not in counts:
            counts[key] = count_recent_matches(hub, *subscription)
        if counts[key].examined and not counts[key].matched:
            unmatched[endpoint.app_id] = counts[key].examined
    return unmatched


def _matches_last(hub: HubContext, endpoint: EndpointRecord, tenant: str | None) -> bool:
    """Return whether the endpoint's types and filter match the last event that was meant for it."""
    search, length = EventSearch((), tenant, app_id=endpoint.app_id), None if endpoint.filter else 1
    return any(
        catalogue.matches(endpoint.event_types, event.event_type)
        and (not endpoint.filter or FilterMatcher(event.body, event.tenant).passes(endpoint.filter))
        for event in hub.store.find_events(search, 1, length)
    )
