"""Finds the endpoints whose event types, filter or plan match none of the tenant's recent events.

Nothing fails at such an endpoint, so its health alone would not show that it gets no events.
"""

import json
from collections.abc import Iterable

from ..context import HubContext
from ..endpoints.filters import FilterMatcher
from ..endpoints.recent_matches import RecentMatches, count_wanted
from ..endpoints.record import EndpointRecord
from ..endpoints.wanted_events import WantedEvents
from ..search.search_terms import EventSearch


def find_unmatched(hub: HubContext, endpoints: Iterable[EndpointRecord]) -> dict[str, int]:
    """Find the endpoints whose event types and filter match none of the recent events.

    The result maps each such endpoint's app id to the number of events that were examined. An
    endpoint is not reported if its event types and filter still match the last event that was
    queued for it, however old that event is. So for a working endpoint, only that one event has to
    be read.
    """
    if not hub.settings.history:
        return {}  # Matching events are deleted once delivered, so their absence means nothing.
    counts: dict[str, RecentMatches] = {}
    unmatched = {}
    for endpoint in hub.store.with_standings(list(endpoints)):
        tenant, wanted = endpoint.tenant_of_events, WantedEvents.of(endpoint)
        if wanted.is_everything or _matches_last(hub, endpoint, wanted):
            continue
        if (key := json.dumps([tenant, wanted.event_types, wanted.filter])) not in counts:
            counts[key] = count_wanted(hub, tenant, wanted)
        if counts[key].examined and not counts[key].matched:
            unmatched[endpoint.app_id] = counts[key].examined
    return unmatched


def _matches_last(hub: HubContext, endpoint: EndpointRecord, wanted: WantedEvents) -> bool:
    """Return whether the endpoint still wants the last event that was meant for it."""
    search = EventSearch((), endpoint.tenant_of_events, app_id=endpoint.app_id)
    return any(
        wanted.has(event.event_type, FilterMatcher(event.body, event.tenant))
        for event in hub.store.find_events(search, 1, None if wanted.filter else 1)
    )
