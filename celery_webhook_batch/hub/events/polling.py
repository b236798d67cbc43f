"""Gives a customer the events of an endpoint that polls. No worker and no Redis takes part.

An event waits until it is acknowledged, so an answer that was lost is given again.
"""

import hmac
import logging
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
from ...delivery.renderer import PATIENCE
from ...errors import ConfigurationError, WrongState
from ...formats import Recipient
from ..context import HubContext
from ..endpoints import poll_secrets
from ..endpoints.changes import locked, require_enabled, require_readable
from ..endpoints.record import EndpointRecord
from ..records import AttemptRecord, RequestRecord, WaitingDelivery, digest
from ..status.health import set_aside_after
from . import cursors, formatted_events, waiting_deliveries

logger = logging.getLogger(__name__)

MOST_EVENTS = 1000
#: A poll that acknowledges nothing is written down only so often.
_NOTED_EVERY = timedelta(seconds=5)


class Polled(NamedTuple):
    #: Each is JSON.
    events: list[str]
    cursor: str | None
    has_more: bool


@conceals_variables
def endpoint_with(hub: HubContext, secret: str) -> EndpointRecord | None:
    app_id = poll_secrets.app_id_in(secret)
    for endpoint in hub.store.endpoints([app_id] if app_id else []):
        known = require_readable(endpoint).live_secrets() if endpoint.polls else []
        if any(hmac.compare_digest(one.encode(), secret.encode()) for one in known):
            return endpoint
    return None


def poll(
    hub: HubContext, endpoint: EndpointRecord, acknowledged: Sequence[DeliveryRef], most: int | None
) -> Polled:
    """What it acknowledges counts even if the endpoint is paused or disabled."""
    now, last = hub.store.now(), endpoint.polled_at
    if acknowledged or not last or last < now - _NOTED_EVERY:
        endpoint = _note(hub, endpoint.app_id, acknowledged)
    if require_enabled(endpoint).paused_by:
        raise WrongState("This endpoint is paused. Its events are kept until it is resumed.")
    room = WindowSpace(
        endpoint.app_id,
        set(acknowledged),  # Any whose rows were locked still wait, and come again later.
        most or min(endpoint.max_events or hub.settings.max_events, MOST_EVENTS),
        endpoint.max_bytes or hub.settings.max_bytes,
        names_tenants=bool(endpoint.all_tenants),
    )
    events, has_more = waiting_deliveries.next_events(hub, [room])[endpoint.app_id]
    try:
        given = dict(_in_its_format(hub, endpoint, events))
    except ConfigurationError as error:
        _note_error(hub, endpoint, printable(str(error)))
        raise
    _note_error(hub, endpoint, None)
    cursor = cursors.of(endpoint.app_id, list(given)) if given else None
    return Polled(list(given.values()), cursor, has_more or len(given) < len(events))


def _note(hub: HubContext, app_id: str, acknowledged: Sequence[DeliveryRef]) -> EndpointRecord:
    store, now = hub.store, hub.store.now()
    with store.atomic():
        old = locked(hub, app_id)  # So that two pollers do not both record one cursor.
        new = replace(old, polled_at=now, silent_since=now)
        store.update_endpoints([(old, new)])
        results = [DeliveryResult(app_id, row, "delivered") for row in acknowledged]
        left = waiting_deliveries.save_results(hub, results)
        if hub.settings.history and (settled := [one.row for one in results if one not in left]):
            _record(hub, new, settled)
    return new


def _note_error(hub: HubContext, endpoint: EndpointRecord, error: str | None) -> None:
    """For its health."""
    if error != endpoint.last_error:
        with hub.store.atomic():
            for old in hub.store.lock_endpoints([endpoint.app_id], wait=False):
                hub.store.update_endpoints([(old, replace(old, last_error=error))])


def _record(hub: HubContext, endpoint: EndpointRecord, rows: Sequence[DeliveryRef]) -> None:
    """As one request, whose id is the same when the acknowledgement is repeated."""
    app_id = endpoint.app_id
    webhook_id, now = f"msg_{digest(app_id, *map(str, rows))}", hub.store.now()
    if hub.store.past_requests([webhook_id]):
        return
    events = hub.store.events([one.event_id for one in rows])  # A cursor can be made up.
    own = [one.event_id for one in events if endpoint.all_tenants or one.tenant == endpoint.tenant]
    held, _ = hub.store.hold_events(own)
    if positions := [held[one.event_id] for one in rows if one.event_id in held]:
        request = RequestRecord(
            webhook_id, app_id, "", len(positions), positions, int(1000 * now.timestamp())
        )
        hub.store.add_attempts([AttemptRecord(request, now, True, None, "", "Acknowledged", 0, "")])


def _in_its_format(
    hub: HubContext, endpoint: EndpointRecord, events: Sequence[tuple[WaitingDelivery, str]]
) -> Iterator[tuple[DeliveryRef, str]]:
    """It ends before an event that the format fails for, and raises if that is the first."""
    for count, (waiting, body) in enumerate(events):
        try:
            yield waiting.row, _rendered(hub, endpoint, body)
        except Unrenderable as error:
            if count == 0 and not _is_at_fault(hub, endpoint, body):
                raise
            if count == 0:
                logger.error("An event of app %r was set aside: %s.", endpoint.app_id, error)
                hub.store.save_results([DeliveryResult(endpoint.app_id, waiting.row, "set_aside")])
            return


def _rendered(hub: HubContext, endpoint: EndpointRecord, event: str) -> str:
    own = (endpoint.metadata or {}, endpoint.tenant, endpoint.description)
    recipient = Recipient(endpoint.app_id, "", *own)
    return formatted_events.as_json(hub.settings, endpoint.format_name, recipient, event)


def _is_at_fault(hub: HubContext, endpoint: EndpointRecord, event: str) -> bool:
    """As for a worker: it has waited for a while, and fails again after another has worked."""

    def works(body: str) -> bool:
        try:
            return bool(_rendered(hub, endpoint, body))
        except Unrenderable:
            return False

    now, own = hub.store.now(), set_aside_after(hub.settings, endpoint)
    since = hub.store.first_published(endpoint.app_id, "waiting") or now
    if (now - since).total_seconds() < (PATIENCE if own is None else own):
        return False
    return any(map(works, waiting_deliveries.newest(hub, endpoint.app_id, endpoint))) and not works(
        event
    )
