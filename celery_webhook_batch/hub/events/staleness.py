"""Finds and drops the waiting deliveries that are stale, which means outdated or expired.

Only a type that asks for it with `keep_latest` or `expires_after` has stale deliveries. A *series*
is the deliveries to one endpoint of the events with one tenant, type and ordering key. A delivery
is outdated if a later delivery of its series waits or was delivered, so the last is never dropped.

A stale delivery is removed from Redis before the database marks it. After a crash between those
steps the row still waits, and is found stale again when a flush reads it.
"""

import time
from collections.abc import Mapping, Sequence
from typing import Protocol, TypeVar

from ...base.paging import PAGE
from ...buffer.window import DeliveryResult, OpenWindow
from ...config.settings import Settings
from ...delivery.expiry import has_expired
from ..context import HubContext
from ..records import State, WaitingDelivery, digest


class KeyedEvent(Protocol):
    """The fields of an event that decide which series its deliveries belong to."""

    @property
    def tenant(self) -> str: ...

    @property
    def event_type(self) -> str: ...

    @property
    def ordering_digest(self) -> str: ...


class UnsentEvent(KeyedEvent, Protocol):
    """A stored event that waits for an endpoint, or that a job is about to queue."""

    @property
    def position(self) -> int: ...

    @property
    def is_requested(self) -> bool: ...


UnsentT = TypeVar("UnsentT", bound=UnsentEvent)
StaleDeliveries = Mapping[WaitingDelivery, State]


def series_of(settings: Settings, app_id: str, event: KeyedEvent) -> str | None:
    """Return the series of the event's delivery to the endpoint, or `None` if it is in none."""
    if event.ordering_digest and (name := event.event_type.casefold()) in settings.latest_only:
        return digest(app_id, event.tenant, name, event.ordering_digest)
    return None


def replaceable_series(settings: Settings, app_id: str, event: UnsentEvent) -> str | None:
    """Return the series in which a later event would replace this event, or `None` if none can."""
    return None if event.is_requested else series_of(settings, app_id, event)


def find(
    hub: HubContext, events: Mapping[str, Sequence[UnsentT]], margins: Mapping[str, float] = {}
) -> dict[str, dict[UnsentT, State]]:
    """Return, by app id, those of each endpoint's events that are `expired` or `outdated`.

    `margins` has, by app id, the seconds by which an endpoint's events expire early. Nothing is
    changed. No query is made unless an event's type can be stale.
    """
    settings = hub.settings
    stale: dict[str, dict[UnsentT, State]] = {app_id: {} for app_id in events}
    if not settings.has_stale_types:
        return stale
    pairs = [(app_id, event) for app_id, own in events.items() for event in own]
    series = [replaceable_series(settings, app_id, event) for app_id, event in pairs]
    latest = hub.store.latest_in_series({name for name in series if name})
    heads = hub.store.heads(
        {event.position for _, event in pairs if event.event_type.casefold() in settings.lifetimes}
    )
    for (app_id, event), name in zip(pairs, series, strict=True):
        if has_expired(settings, heads.get(event.position, ""), margins.get(app_id, 0)):
            stale[app_id][event] = "expired"
        elif name and latest[name] > event.position:
            stale[app_id][event] = "outdated"
    return stale


def mark(hub: HubContext, stale: Mapping[str, StaleDeliveries]) -> set[str]:
    """Save the states of stale deliveries that Redis does not hold. `stale` is keyed by app id.

    Return the app ids for which any state was saved. A row that another transaction has locked
    keeps waiting, and is found again later.
    """
    results = [
        DeliveryResult(app_id, delivery.row, state)
        for app_id, own in stale.items()
        for delivery, state in own.items()
    ]
    locked = hub.store.save_results(results) if results else []
    return {result.app_id for result in set(results).difference(locked)}


def drop_from_windows(hub: HubContext, windows: Sequence[OpenWindow]) -> set[str]:
    """Drop the stale events among those in endpoints' windows. Return the app ids that had any."""
    event_ids = {window.app_id: {row.event_id for row in window.rows} for window in windows}
    margins = {window.app_id: window.expiry_margin for window in windows}
    found = find(hub, hub.store.undelivered_among(event_ids), margins)
    stale = {app_id: _remove_from_redis(hub, app_id, own) for app_id, own in found.items() if own}
    mark(hub, stale)
    return set(stale)


def drop_page(hub: HubContext, app_id: str, after: int, *, polls: bool) -> int:
    """Drop the stale deliveries among the endpoint's next page of waiting ones.

    The page starts after the event with the row id `after`. Return the row id after which the next
    page starts, or 0 if this page was the last. Redis is not used for an endpoint that `polls`.
    """
    waiting = hub.store.waiting_after(app_id, after, PAGE)
    if stale := find(hub, {app_id: waiting})[app_id]:
        mark(hub, {app_id: stale if polls else _remove_from_redis(hub, app_id, stale)})
    return waiting[-1].position if len(waiting) == PAGE else 0


def review_backlogs(hub: HubContext, seconds: float) -> None:
    """Go on dropping stale deliveries from all backlogs for `seconds`, or to the end of a round.

    A flush looks only at the start of a backlog, and a paused endpoint gets no flush. This keeps
    the states and the counts true meanwhile, and lets the endpoint catch up quickly afterwards.
    """
    cursors, deadline = hub.backlog_cursors, time.monotonic() + seconds
    if not cursors and hub.settings.has_stale_types:
        polling = set(hub.store.app_ids("polling"))
        cursors.extend((app_id, 0, app_id in polling) for app_id in hub.store.app_ids("backlog"))
    while time.monotonic() < deadline:
        try:
            app_id, after, polls = cursors.popleft()
        except IndexError:
            return
        if reached := drop_page(hub, app_id, after, polls=polls):
            cursors.append((app_id, reached, polls))


def _remove_from_redis(hub: HubContext, app_id: str, stale: StaleDeliveries) -> StaleDeliveries:
    """Remove stale deliveries from the endpoint's window, and return those that it now lacks.

    A delivery stays if it is being sent, has been delivered, or awaits a retry that is not due. An
    outdated delivery also stays if the endpoint may have accepted its request.
    """
    runtime = hub.runtime
    held = runtime.window.held_event_ids(app_id, keeps_filling=True)
    # Expired events come first, since they can dissolve a request that outdated events cannot.
    for state in ("expired", "outdated"):
        event_ids = {delivery.row.event_id for delivery in stale if stale[delivery] == state}
        if event_ids & held:
            runtime.eraser.drop_stale(app_id, event_ids & held, has_expired=state == "expired")
            held = runtime.window.held_event_ids(app_id, keeps_filling=True)
    return {key: state for key, state in stale.items() if key.row.event_id not in held}
