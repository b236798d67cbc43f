"""Reads waiting deliveries for workers and pollers, and writes their results back.

A worker copies the first of an endpoint's waiting deliveries into Redis, where they form the
endpoint's *window*. A `WindowSpace` says what a window already has, and how much more fits.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import takewhile
from typing import NamedTuple

from ...base import entries
from ...base.published import with_tenant
from ...buffer.window import DeliveryPage, DeliveryResult
from ...delivery.hub_protocol import StoredEndpoint, WindowSpace
from ..context import HubContext
from ..jobs import starting
from ..records import WaitingDelivery
from ..search.search_terms import EventSearch
from . import staleness

#: Once one read has chosen this many bytes of events, the remaining endpoints must wait.
_MOST_BYTES = 32 * 2**20
#: Events of over `_LARGE_EVENT` bytes have a lower limit. Each of them occupies Redis and a flush
#: for long, so other endpoints would wait behind many that were started together.
_LARGE_EVENT, _MOST_BYTES_OF_LARGE = 512 * 1024, 4 * 2**20


class NextEvents(NamedTuple):
    """The events that an endpoint gets next, and whether more are waiting behind them."""

    #: Each delivery, with its event's JSON.
    events: list[tuple[WaitingDelivery, str]]
    has_more: bool
    #: Whether any events were dropped from a read that did not reach the end of the backlog.
    has_dropped: bool


def read(hub: HubContext, spaces: Sequence[WindowSpace]) -> dict[str, DeliveryPage]:
    """Return each endpoint's next waiting events, encoded for storing in Redis, by app id."""
    return {
        app_id: DeliveryPage(
            [_heading(delivery) + body.encode() for delivery, body in upcoming.events],
            upcoming.has_more,
            upcoming.has_dropped,
        )
        for app_id, upcoming in next_events(hub, spaces).items()
    }


def next_events(hub: HubContext, spaces: Sequence[WindowSpace]) -> dict[str, NextEvents]:
    """Return, by app id, the next waiting events of each endpoint in `spaces`.

    Each item of `spaces` names an endpoint, and limits the number and total size of the events to
    return for it. To keep the order, a waiting event is left out while an older event has yet to be
    queued for the same endpoint, for example by a running job. Outdated and expired events are
    dropped, so the result can have no event for an endpoint although more are waiting.
    """
    # Always read the first waiting rows, and never resume from a remembered row id: row ids are not
    # in commit order.
    limits = {space.app_id: len(space.known) + space.events + 1 for space in spaces}
    catching_up = {space.app_id for space in spaces if space.catches_up}
    waiting, held_back = _read_in_order(hub, limits, catching_up)
    cut_off = {app_id for app_id, limit in limits.items() if len(waiting[app_id]) == limit}
    naming_tenants = {space.app_id for space in spaces if space.names_tenants}
    dropped_from = _drop(hub, _of_erased_tenants(hub, naming_tenants, waiting), waiting)
    dropped_from |= _drop(hub, _stale(hub, spaces, waiting), waiting)
    for app_id in held_back:
        # A job may be about to queue the event that replaces this one.
        waiting[app_id] = _before_replaceable(hub, app_id, waiting[app_id])
    chosen = {space.app_id: _fitting(space, waiting[space.app_id]) for space in spaces}
    _leave_the_largest_for_later(chosen)
    bodies = hub.store.bodies(
        {delivery.position for fitting, _ in chosen.values() for delivery in fitting}
    )
    return {
        app_id: NextEvents(
            [
                (delivery, with_tenant(body, delivery.tenant) if app_id in naming_tenants else body)
                for delivery in fitting
                if (body := bodies.get(delivery.row.event_id))
            ],
            has_more=has_more or app_id in held_back or app_id in cut_off,
            has_dropped=app_id in dropped_from and app_id in cut_off,
        )
        for app_id, (fitting, has_more) in chosen.items()
    }


def _read_in_order(
    hub: HubContext, limits: Mapping[str, int], catching_up: set[str]
) -> tuple[dict[str, list[WaitingDelivery]], set[str]]:
    """Read each endpoint's first waiting deliveries, as far as they can be sent in order.

    A delivery is held back while an older event has yet to be queued for the same endpoint. That
    happens in two cases. An unfinished job may not have reached the older event yet. Or the
    endpoint is in `catching_up`, and the older event still has the state `not_sent`.

    `limits` maps each app id to the most deliveries to read. Return two things: the deliveries by
    app id, and the app ids of the endpoints for which an older event has yet to be queued.
    """
    held_back = {
        app_id
        for app_id in hub.store.with_not_sent(catching_up)
        if not starting.queue_late_commits(hub, app_id)
    }
    waiting = hub.store.waiting(limits, finds_not_sent=bool(catching_up))
    for app_id, deliveries in waiting.items():
        cursors = []
        if deliveries and deliveries[0].job_position is not None:
            cursors.append(deliveries[0].job_position)
        if deliveries and deliveries[0].first_not_sent and app_id in catching_up:
            cursors.append(deliveries[0].first_not_sent - 1)
        if cursors:
            last = min(cursors)
            waiting[app_id] = [delivery for delivery in deliveries if delivery.position <= last]
            held_back.add(app_id)
    if held_back:
        hub.has_jobs = True
    return waiting, held_back


def _of_erased_tenants(
    hub: HubContext, app_ids: set[str], waiting: Mapping[str, list[WaitingDelivery]]
) -> dict[str, staleness.StaleDeliveries]:
    """Return the waiting deliveries whose tenants are being erased, by app id.

    `app_ids` are the endpoints that get all tenants' events. Only those need checking, because an
    erased tenant's own endpoints have been deleted.
    """
    erased = hub.store.positions_being_erased(
        {delivery.position: delivery.tenant for app_id in app_ids for delivery in waiting[app_id]}
    )
    return {
        app_id: {row: "dismissed" for row in waiting[app_id] if row.position in erased}
        for app_id in (app_ids if erased else ())
    }


def _stale(
    hub: HubContext, spaces: Sequence[WindowSpace], waiting: Mapping[str, list[WaitingDelivery]]
) -> Mapping[str, staleness.StaleDeliveries]:
    """Return the outdated and expired deliveries that Redis does not hold, by app id."""
    if not hub.settings.has_stale_types:
        return {}
    unknown = {
        space.app_id: [row for row in waiting[space.app_id] if row.row not in space.known]
        for space in spaces
    }
    return staleness.find(hub, unknown, {space.app_id: space.expiry_margin for space in spaces})


def _drop(
    hub: HubContext,
    dropped: Mapping[str, staleness.StaleDeliveries],
    waiting: dict[str, list[WaitingDelivery]],
) -> set[str]:
    """Remove the deliveries from `waiting`, and mark their rows with why they were dropped.

    Return the app ids for which any row was marked.
    """
    for app_id, reasons in dropped.items():
        waiting[app_id] = [delivery for delivery in waiting[app_id] if delivery not in reasons]
    return staleness.mark(hub, dropped)


def _before_replaceable(
    hub: HubContext, app_id: str, waiting: list[WaitingDelivery]
) -> list[WaitingDelivery]:
    """Return the start of `waiting`, up to the first delivery that a later event can replace.

    That delivery is not included. Only an event whose type has `keep_latest` can be replaced.
    """
    is_replaceable = partial(staleness.replaceable_series, hub.settings, app_id)
    return list(takewhile(lambda delivery: not is_replaceable(delivery), waiting))


def _fitting(
    space: WindowSpace, waiting: list[WaitingDelivery]
) -> tuple[list[WaitingDelivery], bool]:
    """Choose the next deliveries to copy to Redis, within the event and byte limits of `space`.

    Return the chosen deliveries, and whether any others did not fit. Deliveries that Redis already
    has are skipped. The first of the others is always chosen, whatever its size.
    """
    fitting: list[WaitingDelivery] = []
    free_bytes = space.bytes
    for delivery in waiting:
        if delivery.row not in space.known:
            free_bytes -= delivery.size
            if fitting and (free_bytes < 0 or len(fitting) >= space.events):
                return fitting, True
            fitting.append(delivery)
    return fitting, False


def _leave_the_largest_for_later(chosen: dict[str, tuple[list[WaitingDelivery], bool]]) -> None:
    """Postpone the endpoints with the most bytes to load, to keep the total near `_MOST_BYTES`.

    `chosen` maps each app id to the deliveries to load, and to whether more are waiting. A
    postponed endpoint's item is changed to `([], True)`. This total limit is needed because each
    endpoint may load one event of any size. A hundred such events could fill the memory.
    """
    sizes = {
        app_id: sum(delivery.size for delivery in fitting)
        for app_id, (fitting, _) in chosen.items()
    }
    total = total_of_large = 0
    # Large selections keep their order, so that a stream of smaller ones cannot starve the largest.
    for app_id in sorted(sizes, key=lambda app_id: min(sizes[app_id], _LARGE_EVENT)):
        large = sum(delivery.size for delivery in chosen[app_id][0] if delivery.size > _LARGE_EVENT)
        if total > _MOST_BYTES or (large and total_of_large > _MOST_BYTES_OF_LARGE):
            chosen[app_id] = [], True
        else:
            total, total_of_large = total + sizes[app_id], total_of_large + large


def _heading(delivery: WaitingDelivery) -> bytes:
    """Return the metadata that Redis stores in front of the event's JSON."""
    return entries.heading(
        key_digest=delivery.ordering_digest,
        row=delivery.row,
        replay=delivery.is_replay,
        span=delivery.span,
    )


def newest(hub: HubContext, app_id: str, endpoint: StoredEndpoint) -> list[str]:
    """Return the JSON of the ten newest events that are waiting for this endpoint."""
    tenant = None if endpoint.all_tenants else endpoint.tenant
    events = hub.store.find_events(EventSearch((), tenant, app_id=app_id, state="waiting"), 10)
    return [event.body if tenant else with_tenant(event.body, event.tenant) for event in events]


def save_results(hub: HubContext, results: Sequence[DeliveryResult]) -> list[DeliveryResult]:
    """Mark deliveries as delivered or set aside. Return the results that must be saved later.

    A result is not saved if another transaction has locked its delivery's row. If the history is
    turned off, also delete the events that every endpoint has now accepted.
    """
    locked = hub.store.save_results(results)
    if not hub.settings.history:
        event_ids = {result.row.event_id for result in results}
        hub.store.delete_delivered(event_ids - {result.row.event_id for result in locked})
    return locked
