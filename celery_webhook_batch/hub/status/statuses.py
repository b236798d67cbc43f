"""Completes each endpoint's status from Redis with what the database and the outbox hold."""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone
from functools import cache, partial

from ...base.encoding import is_endpoint_id
from ...base.paging import PAGE
from ...buffer.inspection import NOT_THE_ENDPOINTS_FAULT, AppStatus
from ...delivery.hub_protocol import Backlog
from ...errors import DatabaseUnavailable
from ..context import HubContext
from ..jobs import progress
from ..records import DeliveryCounts
from ..store.endpoint_summaries import EndpointSummary

MISNAMED = "its app id is not ep_ and 32 hex digits, so nothing is sent to it"
_NO_DELIVERIES = DeliveryCounts()


def read_statuses(
    hub: HubContext, app_ids: Sequence[str] | None, tenant: str | None = None
) -> list[AppStatus]:
    """Return the statuses of the endpoints that `app_ids` and `tenant` select.

    If both are `None`, return the status of every endpoint that has events or a problem. Raises
    `DatabaseUnavailable` if a needed database is down, because the result would otherwise omit
    endpoints or show their backlogs as empty.
    """
    store, inspection = hub.store, hub.runtime.inspection
    with hub.translating_errors(), ThreadPoolExecutor(1, "webhook-batch-status") as helper:
        if tenant is not None:
            owned = [endpoint.app_id for endpoint in store.endpoints_of(tenant)]
            app_ids = stored_ids = [
                app_id for app_id in owned if app_ids is None or app_id in app_ids
            ]
            backlogs, is_complete = _outbox_backlogs(hub, app_ids, is_needed=bool(stored_ids))
        elif app_ids is not None:
            stored_ids = list(filter(is_endpoint_id, app_ids))
            backlogs, is_complete = _outbox_backlogs(hub, app_ids, is_needed=bool(stored_ids))
        else:
            troubled = store.app_ids("troubled")
            backlogs, is_complete = _outbox_backlogs(hub, None, is_needed=True)
            others = {*inspection.active_apps(), *backlogs}.difference(troubled)
            app_ids, stored_ids = [*troubled, *others], [*troubled, *filter(is_endpoint_id, others)]
        # Thousands of statuses take Redis about as long as the database, so both work at once.
        in_redis = helper.submit(inspection.statuses, app_ids) if len(app_ids) > PAGE else None
        endpoints = store.summaries(stored_ids)
        delivery_counts = progress.delivery_counts(hub, endpoints.keys())
    statuses, now, since_sweep = [], store.now(), cache(partial(_seconds_since_sweep, hub))
    for status in in_redis.result() if in_redis else inspection.statuses(app_ids):
        is_idle_in_redis = status.state == "idle" and not status.sender_delay
        if endpoint := endpoints.get(status.app_id):
            counts = delivery_counts.get(status.app_id, _NO_DELIVERIES)
            status = with_database(status, endpoint, counts, now)
        if backlog := backlogs.get(status.app_id):
            status = _with_outbox(status, backlog)
        if is_idle_in_redis and status.state == "scheduled":
            # Redis knows nothing of these events, but each recovery sweep would schedule them.
            status = status.changed(sender_delay=min(status.oldest_age or 0, since_sweep()))
        statuses.append(status if is_complete else status.changed(in_outbox=None))
    return statuses


def _seconds_since_sweep(hub: HubContext) -> float:
    age = hub.runtime.schedule.heartbeat().age
    return math.inf if age is None else age


def _outbox_backlogs(
    hub: HubContext, app_ids: Sequence[str] | None, *, is_needed: bool
) -> tuple[Mapping[str, Backlog], bool]:
    """Return the outbox's backlog by app id, and whether every database with an outbox answered.

    If the outbox raises `DatabaseUnavailable`, return `({}, False)`. With `is_needed`, let that
    error propagate instead.
    """
    try:
        return hub.outbox.backlogs(app_ids) if hub.outbox else ({}, True)
    except DatabaseUnavailable:
        if is_needed:
            raise
        return {}, False


def _with_outbox(status: AppStatus, backlog: Backlog) -> AppStatus:
    """Return the status with the events that still wait in the outbox counted in."""
    return status.changed(
        state="scheduled" if status.state == "idle" else status.state,
        events=status.events + backlog.events,
        in_outbox=backlog.events,
        oldest_age=max(status.oldest_age or 0, backlog.oldest_age),
    )


def with_database(
    status: AppStatus, endpoint: EndpointSummary, counts: DeliveryCounts, now: datetime
) -> AppStatus:
    """Return the status from Redis, completed from the endpoint's row and its delivery counts.

    A delivery that is both in the database and in Redis counts once.
    """
    events, hold = status.events + max(counts.waiting - status.rows_in_redis, 0), endpoint.hold
    oldest_age = (now - (counts.waiting_since or now)).total_seconds()
    state = "scheduled" if events and status.state == "idle" else status.state
    error = endpoint.last_error if is_endpoint_id(endpoint.app_id) else MISNAMED
    # The row's time outlasts a loss of Redis, and is not restarted by a pause or a correction.
    failing_since = endpoint.failing_since and endpoint.failing_since.astimezone(timezone.utc)
    # A fault on our side is over, for all we know, once nothing is to be sent.
    is_outdated = hold and (status.last_error or "").startswith(NOT_THE_ENDPOINTS_FAULT)
    return status.changed(
        state="paused" if hold else state,
        paused_reason=hold or status.paused_reason,
        next_attempt_at=None if hold else status.next_attempt_at,
        events=events,
        is_exact=counts.is_exact,
        oldest_age=max(status.oldest_age or 0, oldest_age) if events else None,
        last_error=(None if is_outdated else status.last_error) or (error if events else None),
        failing_since=failing_since or status.failing_since,
        sender_delay=0 if hold else status.sender_delay,
        sender_error=None if hold else status.sender_error,
        dead_events=status.dead_events + counts.set_aside,
        dead_letters=status.dead_letters + counts.set_aside,
        tenant=endpoint.tenant,
        host=endpoint.host_of_url,
    )
