"""Works out the state, such as "healthy" or "failing", of every endpoint of every tenant.

This is fast enough for tens of thousands of endpoints. `health.assess` finds the same states and
also explains them, but has to read each endpoint's whole row.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from ...base.encoding import is_endpoint_id
from ...buffer.inspection import AppStatus
from ..context import HubContext
from ..jobs import progress
from ..records import DeliveryCounts
from ..store.endpoint_summaries import EndpointSummary
from . import health
from .statuses import with_database

#: The state for each reason why nothing is sent, where the two have different names.
_STATE_OF_HOLD = {"operator": "paused", "exhausted": "failing"}
#: Stands in for the status of an endpoint of which Redis has nothing, or cannot be asked.
NOTHING_IN_REDIS = AppStatus("", "idle", 0, 0, None, 0, None, None, 0, None, None)


class Entry(NamedTuple):
    """An endpoint with its tenant and its state, as an item in the list of all endpoints."""

    app_id: str
    #: `None` for an endpoint in the settings.
    tenant: str | None
    #: One of the states in `health.LABELS`.
    state: str
    status: AppStatus = NOTHING_IN_REDIS

    def is_in(self, state: str) -> bool:
        """Return whether the endpoint is in the given state.

        The special value "aside" matches any endpoint that has events set aside as dead letters.
        """
        return bool(self.status.dead_events) if state == "aside" else self.state == state


def read(hub: HubContext, statuses: Sequence[AppStatus] | None) -> list[Entry]:
    """Return an entry for each endpoint in the database or in the settings.

    `statuses` has the status in Redis of each endpoint that has events or a problem. Pass `None` if
    Redis does not answer. The entries are then built from the database alone.
    """
    store, usual_state = hub.store, "unknown" if statuses is None else "healthy"
    stored = store.tenants_by_app_id()
    in_settings = hub.settings.endpoints if isinstance(hub.settings.endpoints, Mapping) else ()
    live = {status.app_id: status for status in statuses or ()}
    # A status does not show a pause behind these holds, and a poller usually has no status.
    from_rows = {
        *store.app_ids("polling"),
        *(store.app_ids("troubled") if statuses is None else ()),
        *(key for key, status in live.items() if status.paused_reason in ("poll", "unverified")),
    }
    entries = {entry.app_id: entry for entry in _from_rows(hub, from_rows, live, usual_state)}
    for app_id, status in live.items():
        if app_id not in entries:
            entries[app_id] = Entry(app_id, status.tenant, state_of(status, usual_state), status)
    for app_id, tenant in [*stored.items(), *((app_id, None) for app_id in in_settings)]:
        if app_id not in entries:
            is_misnamed = tenant is not None and not is_endpoint_id(app_id)
            entries[app_id] = Entry(app_id, tenant, "failing" if is_misnamed else usual_state)
    return list(entries.values())


def _from_rows(
    hub: HubContext, app_ids: Iterable[str], live: Mapping[str, AppStatus], usual_state: str
) -> Iterator[Entry]:
    endpoints, now = hub.store.summaries(set(app_ids)), hub.store.now()
    all_counts = progress.delivery_counts(hub, endpoints.keys() - live.keys())
    for app_id, endpoint in endpoints.items():
        counts = all_counts.get(app_id, DeliveryCounts())
        status = live.get(app_id) or with_database(
            NOTHING_IN_REDIS.changed(app_id=app_id), endpoint, counts, now
        )
        state = _state_of_row(endpoint, status, counts, now) or state_of(status, usual_state)
        yield Entry(app_id, endpoint.tenant, state, status)


def _state_of_row(
    endpoint: EndpointSummary, status: AppStatus, counts: DeliveryCounts, now: datetime
) -> str | None:
    """Return the state of an endpoint that polls or is not verified, or `None` for any other."""
    if status.paused_reason not in ("poll", "unverified"):
        return None
    if endpoint.stop:
        return _STATE_OF_HOLD.get(endpoint.stop, endpoint.stop)
    if not endpoint.polls:
        return "unverified"
    return "late" if endpoint.last_error else health.poller_state(endpoint, counts, now)


def state_of(status: AppStatus, usual_state: str = "healthy") -> str:
    """Return an endpoint's state, such as "failing" or "late", from its status in Redis.

    Return `usual_state` if the status shows no problem.
    """
    if status.paused_reason:
        return _STATE_OF_HOLD.get(status.paused_reason, status.paused_reason)
    if status.attempts or status.failing_since:
        return "failing"
    if status.tenant is not None and not is_endpoint_id(status.app_id):
        return "failing"
    is_late = status.last_error or (status.oldest_age or 0) > health.LATE_AFTER
    return "late" if is_late and usual_state == "healthy" else usual_state
