"""Completes each endpoint's status from Redis with what the database and the outbox hold."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ...base.encoding import is_endpoint_id
from ...buffer.inspection import AppStatus
from ...delivery.hub_protocol import Backlog
from ...errors import DatabaseUnavailable
from ..context import HubContext
from ..endpoints.record import EndpointRecord
from ..jobs import progress
from ..records import DeliveryCounts

MISNAMED = "its app id is not ep_ and 32 hex digits, so nothing is sent to it"


def read_statuses(
    hub: HubContext, app_ids: Sequence[str] | None, tenant: str | None = None
) -> list[AppStatus]:
    """Return the statuses of the endpoints that `app_ids` and `tenant` select.

    If both are `None`, return the status of every endpoint that has events or a problem. Raises
    `DatabaseUnavailable` if a needed database is down, because the result would otherwise omit
    endpoints or show their backlogs as empty.
    """
    store, inspection = hub.store, hub.runtime.inspection
    with hub.translating_errors():
        if tenant is not None:
            stored = store.endpoints_of(tenant)
            stored = [
                endpoint for endpoint in stored if app_ids is None or endpoint.app_id in app_ids
            ]
            app_ids = [endpoint.app_id for endpoint in stored]
        elif app_ids is None:
            stored = store.endpoints(store.app_ids("troubled"))
        else:
            stored = store.endpoints(list(filter(is_endpoint_id, app_ids)))
        backlogs, is_complete = _outbox_backlogs(
            hub, app_ids, is_needed=app_ids is None or bool(stored)
        )
        if app_ids is None:
            troubled = [endpoint.app_id for endpoint in stored]
            others = {*inspection.active_apps(), *backlogs}.difference(troubled)
            stored += store.endpoints(list(filter(is_endpoint_id, others)))
            app_ids = [*troubled, *others]
        endpoints = {endpoint.app_id: endpoint for endpoint in stored}
        delivery_counts = progress.delivery_counts(hub, endpoints.keys())
    statuses = []
    for status in inspection.statuses(app_ids):
        if endpoint := endpoints.get(status.app_id):
            status = _with_database(
                hub, status, endpoint, delivery_counts.get(status.app_id, DeliveryCounts())
            )
        if backlog := backlogs.get(status.app_id):
            status = _with_outbox(status, backlog)
        statuses.append(status if is_complete else replace(status, in_outbox=None))
    return statuses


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
    return replace(
        status,
        state="scheduled" if status.state == "idle" else status.state,
        events=status.events + backlog.events,
        in_outbox=backlog.events,
        oldest_age=max(status.oldest_age or 0, backlog.oldest_age),
    )


def _with_database(
    hub: HubContext, status: AppStatus, endpoint: EndpointRecord, counts: DeliveryCounts
) -> AppStatus:
    """Return the status from Redis, completed from the endpoint's row and its delivery counts.

    A delivery that is both in the database and in Redis counts once.
    """
    now, events = hub.store.now(), status.events + max(counts.waiting - status.rows_in_redis, 0)
    oldest_age = (now - (counts.waiting_since or now)).total_seconds()
    state = "scheduled" if events and status.state == "idle" else status.state
    error = endpoint.last_error if is_endpoint_id(endpoint.app_id) else MISNAMED
    return replace(
        status,
        state="paused" if endpoint.hold else state,
        paused_reason=endpoint.hold or status.paused_reason,
        next_attempt_at=None if endpoint.hold else status.next_attempt_at,
        events=events,
        is_exact=counts.is_exact,
        oldest_age=max(status.oldest_age or 0, oldest_age) if events else None,
        last_error=status.last_error or (error if events else None),
        dead_events=status.dead_events + counts.set_aside,
        dead_letters=status.dead_letters + counts.set_aside,
        tenant=endpoint.tenant,
        host=endpoint.host_of_url,
    )
