"""Serves events to customers who poll for them. Neither a worker nor Redis is involved.

An event keeps waiting until the poller acknowledges it, so if a response is lost, the next poll
returns the same events.
"""

import hmac
import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

from ...base.concealing import conceals_variables
from ...base.entries import DeliveryRef
from ...base.text import printable
from ...buffer.window import DeliveryResult
from ...delivery.composer import Unrenderable
from ...delivery.hub_protocol import WindowSpace
from ...delivery.renderer import UNRENDERABLE_SECONDS
from ...errors import ConfigurationError, WrongState
from ...formats import Recipient
from ..context import HubContext
from ..endpoints import poll_secrets
from ..endpoints.changes import (
    lock_endpoint,
    require_enabled,
    require_readable,
    require_unsuspended,
)
from ..endpoints.record import EndpointRecord
from ..jobs import runner
from ..records import AttemptRecord, RequestRecord, WaitingDelivery, digest
from ..status.health import set_aside_after
from . import cursors, formatted_events, staleness, waiting_deliveries
from .waiting_deliveries import NextEvents

logger = logging.getLogger(__name__)

MOST_EVENTS = 1000
#: A poll that acknowledges nothing updates the endpoint's `polled_at` at most this often.
_SAVE_POLL_EVERY = timedelta(seconds=5)
#: How long a poll goes on dropping outdated and expired events, before it answers with no event.
_SECONDS_TO_DROP = 1


class Polled(NamedTuple):
    """The result of a poll: the events, and the cursor with which to acknowledge them."""

    #: Each event's JSON.
    events: list[str]
    cursor: str | None
    has_more: bool


@conceals_variables
def endpoint_with(hub: HubContext, secret: str) -> EndpointRecord | None:
    """Return the polling endpoint that this secret authenticates, or `None`."""
    app_id = poll_secrets.app_id_in(secret)
    for endpoint in hub.store.endpoints([app_id] if app_id else []):
        live_secrets = require_readable(endpoint).live_secrets() if endpoint.polls else []
        if any(
            hmac.compare_digest(live_secret.encode(), secret.encode())
            for live_secret in live_secrets
        ):
            return endpoint
    return None


def poll(
    hub: HubContext,
    endpoint: EndpointRecord,
    acknowledged: Sequence[DeliveryRef],
    limit: int | None,
) -> Polled:
    """Mark the `acknowledged` deliveries as delivered, and return the endpoint's next events.

    Raise `WrongState` if the endpoint is paused or disabled, or if its tenant is suspended. The
    acknowledgements count even then.
    """
    now, last = hub.store.now(), endpoint.polled_at
    if acknowledged or not last or last < now - _SAVE_POLL_EVERY:
        endpoint = _save_poll(hub, endpoint.app_id, acknowledged)
    if require_unsuspended(require_enabled(endpoint)).paused_by:
        raise WrongState("This endpoint is paused. Its events are kept until it is resumed.")
    space = WindowSpace(
        endpoint.app_id,
        # Skip these even if a lock kept them from being marked. They then come again later.
        set(acknowledged),
        limit or min(endpoint.max_events or hub.settings.max_events, MOST_EVENTS),
        endpoint.max_bytes or hub.settings.max_bytes,
        names_tenants=bool(endpoint.all_tenants),
        catches_up=bool(endpoint.catches_up),
    )
    runner.advance_endpoint(hub, endpoint.app_id)
    events, has_more, _ = _next_events(hub, space)
    try:
        given = dict(_render_until_failure(hub, endpoint, events))
    except ConfigurationError as error:
        _save_error(hub, endpoint, printable(str(error)))
        raise
    _save_error(hub, endpoint, None)
    cursor = cursors.encode(endpoint.app_id, list(given)) if given else None
    return Polled(list(given.values()), cursor, has_more or len(given) < len(events))


def _next_events(hub: HubContext, space: WindowSpace) -> NextEvents:
    """Return the next events for an endpoint that polls.

    If every event that was read turns out to be outdated or expired, spend a short time dropping
    more such events from the backlog, and then read again.
    """
    upcoming = waiting_deliveries.next_events(hub, [space])[space.app_id]
    if upcoming.events or not upcoming.has_dropped:
        return upcoming
    deadline, after = time.monotonic() + _SECONDS_TO_DROP, 0
    while time.monotonic() < deadline:
        if not (after := staleness.drop_page(hub, space.app_id, after, polls=True)):
            break
    return waiting_deliveries.next_events(hub, [space])[space.app_id]


def _save_poll(hub: HubContext, app_id: str, acknowledged: Sequence[DeliveryRef]) -> EndpointRecord:
    """Save the time of a poll and its acknowledgements, and return the updated endpoint."""
    store, now = hub.store, hub.store.now()
    with store.atomic():
        # Lock the endpoint, so that two pollers do not both record the same cursor.
        old = lock_endpoint(hub, app_id)
        new = replace(old, polled_at=now, silent_since=now)
        store.update_endpoints([(old, new)])
        results = [DeliveryResult(app_id, delivery, "delivered") for delivery in acknowledged]
        unsaved = waiting_deliveries.save_results(hub, results)
        if hub.settings.history and (
            delivered := [result.row for result in results if result not in unsaved]
        ):
            _record_in_history(hub, new, delivered)
    return new


def _save_error(hub: HubContext, endpoint: EndpointRecord, error: str | None) -> None:
    """Set or clear the endpoint's `last_error`, which its health report shows."""
    if error != endpoint.last_error:
        with hub.store.atomic():
            for old in hub.store.lock_endpoints([endpoint.app_id], wait=False):
                hub.store.update_endpoints([(old, replace(old, last_error=error))])


def _record_in_history(
    hub: HubContext, endpoint: EndpointRecord, deliveries: Sequence[DeliveryRef]
) -> None:
    """Record acknowledged deliveries in the history, as one successful request.

    The webhook id is derived from the deliveries, so a repeated acknowledgement is recorded once.
    """
    app_id = endpoint.app_id
    webhook_id, now = f"msg_{digest(app_id, *map(str, deliveries))}", hub.store.now()
    if hub.store.past_requests([webhook_id]):
        return
    # A cursor can be forged, so check that each event belongs to the endpoint's tenant.
    events = hub.store.events([ref.event_id for ref in deliveries])
    allowed_ids = [
        event.event_id
        for event in events
        if endpoint.all_tenants or event.tenant == endpoint.tenant
    ]
    held, _ = hub.store.hold_events(allowed_ids)
    if positions := [held[ref.event_id] for ref in deliveries if ref.event_id in held]:
        request = RequestRecord(
            webhook_id, app_id, "", len(positions), positions, int(1000 * now.timestamp())
        )
        hub.store.add_attempts([AttemptRecord(request, now, True, None, "", "Acknowledged", 0, "")])


def _render_until_failure(
    hub: HubContext, endpoint: EndpointRecord, events: Sequence[tuple[WaitingDelivery, str]]
) -> Iterator[tuple[DeliveryRef, str]]:
    """Yield each delivery with its event in the endpoint's format, up to the first that fails.

    If the very first event fails to render, set it aside if the event itself is to blame. Otherwise
    raise `Unrenderable`.
    """
    for index, (waiting, body) in enumerate(events):
        try:
            yield waiting.row, _rendered(hub, endpoint, body)
        except Unrenderable as error:
            if index == 0 and not _is_at_fault(hub, endpoint, body):
                raise
            if index == 0:
                logger.error("An event of endpoint %r was set aside: %s.", endpoint.app_id, error)
                hub.store.save_results([DeliveryResult(endpoint.app_id, waiting.row, "set_aside")])
            return


def _rendered(hub: HubContext, endpoint: EndpointRecord, event: str) -> str:
    details = (endpoint.metadata or {}, endpoint.tenant, endpoint.description)
    recipient = Recipient(endpoint.app_id, "", *details)
    return formatted_events.as_json(hub.settings, endpoint.format_name, recipient, event)


def _is_at_fault(hub: HubContext, endpoint: EndpointRecord, event: str) -> bool:
    """Return whether `event` failed to render because of its content, not a broken format.

    The event is blamed only if three things are true. First, the endpoint's oldest waiting event
    has waited as long as is required before an event is set aside. Second, the endpoint's format
    can render one of the newest waiting events. Third, the format then fails again for `event`.
    Workers apply the same test when they send events.
    """

    def can_render(body: str) -> bool:
        try:
            return bool(_rendered(hub, endpoint, body))
        except Unrenderable:
            return False

    now, wait = hub.store.now(), set_aside_after(hub.settings, endpoint)
    since = hub.store.first_published(endpoint.app_id, "waiting") or now
    if (now - since).total_seconds() < (UNRENDERABLE_SECONDS if wait is None else wait):
        return False
    newest = waiting_deliveries.newest(hub, endpoint.app_id, endpoint)
    return any(map(can_render, newest)) and not can_render(event)
