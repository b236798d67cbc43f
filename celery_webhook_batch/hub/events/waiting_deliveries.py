"""Gives workers the events that wait, and takes their fates back."""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from ...base import entries
from ...base.published import with_tenant
from ...buffer.window import DeliveryPage, DeliveryResult
from ...delivery.hub_protocol import StoredEndpoint, WindowSpace
from ..context import HubContext
from ..jobs import recovering
from ..records import Recovery, WaitingDelivery
from ..search.search_terms import EventSearch

_MOST_BYTES = 32 * 2**20


class Next(NamedTuple):
    """What an endpoint gets next."""

    #: Each with its JSON.
    events: list[tuple[WaitingDelivery, str]]
    has_more: bool


def read(hub: HubContext, rooms: Sequence[WindowSpace]) -> dict[str, DeliveryPage]:
    return {
        app_id: DeliveryPage(
            [_heading(one) + body.encode() for one, body in its.events], its.has_more
        )
        for app_id, its in next_events(hub, rooms).items()
    }


def next_events(hub: HubContext, rooms: Sequence[WindowSpace]) -> dict[str, Next]:
    # Always the first rows, and never from a remembered place: places are not in commit order.
    most = {room.app_id: len(room.known) + room.events + 1 for room in rooms}
    oldest_first = hub.store.running_recoveries(most.keys())
    recoveries = {one.app_id: one for one in reversed(oldest_first)}
    waiting = hub.store.waiting(most)
    behind = {
        app_id: recovering.advance(hub, one, most[app_id])
        for app_id, one in recoveries.items()
        if len(_in_line(waiting[app_id], one)) < most[app_id]
    }
    waiting |= hub.store.waiting({app_id: most[app_id] for app_id in behind})
    recoveries |= behind
    chosen = {
        room.app_id: _fitting(room, _in_line(waiting[room.app_id], recoveries.get(room.app_id)))
        for room in rooms
    }
    _leave_the_largest_for_later(chosen)
    bodies = hub.store.bodies({one.position for fitting, _ in chosen.values() for one in fitting})
    naming = {room.app_id for room in rooms if room.names_tenants}
    return {
        app_id: Next(
            [
                (one, with_tenant(body, one.tenant) if app_id in naming else body)
                for one in fitting
                if (body := bodies.get(one.row.event_id))
            ],
            has_more=has_more or app_id in recoveries,
        )
        for app_id, (fitting, has_more) in chosen.items()
    }


def _in_line(waiting: list[WaitingDelivery], recovery: Recovery | None) -> list[WaitingDelivery]:
    """A later event must not overtake those that a recovery has yet to put in line."""
    return list(takewhile(lambda one: not recovery or one.position <= recovery.position, waiting))


def _fitting(
    room: WindowSpace, waiting: list[WaitingDelivery]
) -> tuple[list[WaitingDelivery], bool]:
    """Those that the window lacks and has room for, and whether that leaves any out."""
    fitting: list[WaitingDelivery] = []
    free = room.bytes
    for one in waiting:
        if one.row not in room.known:
            free -= one.size
            if fitting and (free < 0 or len(fitting) >= room.events):
                return fitting, True
            fitting.append(one)
    return fitting, False


def _leave_the_largest_for_later(chosen: dict[str, tuple[list[WaitingDelivery], bool]]) -> None:
    """Each app may take one event of any size, and a hundred of those could fill the memory."""
    sizes = {app_id: sum(one.size for one in fitting) for app_id, (fitting, _) in chosen.items()}
    total = 0
    for app_id in sorted(sizes, key=sizes.__getitem__):
        if total > _MOST_BYTES:
            chosen[app_id] = [], True
        total += sizes[app_id]


def _heading(one: WaitingDelivery) -> bytes:
    return entries.heading(
        key_digest=one.ordering_digest, row=one.row, replay=one.is_replay, span=one.span
    )


def newest(hub: HubContext, app_id: str, endpoint: StoredEndpoint) -> list[str]:
    """The JSON of the last few events that wait for it."""
    tenant = None if endpoint.all_tenants else endpoint.tenant
    found = hub.store.find_events(EventSearch((), tenant, app_id=app_id, state="waiting"), 10)
    return [one.body if tenant else with_tenant(one.body, one.tenant) for one in found]


def save_results(hub: HubContext, results: Sequence[DeliveryResult]) -> list[DeliveryResult]:
    locked = hub.store.save_results(results)
    if not hub.settings.history:
        event_ids = {fate.row.event_id for fate in results}
        hub.store.delete_delivered(event_ids - {fate.row.event_id for fate in locked})
    return locked
