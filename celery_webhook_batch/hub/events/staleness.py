"""Finds and drops the waiting deliveries that are stale, which means outdated or expired.

A delivery can become stale only if its event type has `keep_latest` or `expires_after`. A *series*
is the deliveries to one endpoint of the events with the same tenant, type and ordering key. Under
`keep_latest`, a delivery is outdated if a later delivery of its series is waiting or was delivered.
So the last delivery of a series is never outdated.

A stale delivery is first removed from Redis, and then marked as stale in the database. After a
crash between those steps, its row is still `waiting`, and the next flush that reads the row finds
it stale again.
"""

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol, TypeVar

from ...base.paging import PAGE
from ...buffer.window import DeliveryResult, OpenWindow
from ...config.settings import Settings
from ...delivery.expiry import has_expired
from ..context import HubContext
from ..records import State, WaitingDelivery, digest

#: Reading this few deliveries costs less than first asking for their types, endpoint by endpoint.
_FEW = 50


class KeyedEvent(Protocol):
    """The fields of an event that decide which other events can replace it under `keep_latest`."""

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
    """Return the key of the series that the event's delivery to the endpoint belongs to.

    A series is the deliveries to one endpoint of the events with the same tenant, type and ordering
    key. A later delivery in a series replaces the earlier ones. Return `None` if the event has no
    ordering key, or its type does not have `keep_latest`.
    """
    if event.ordering_digest and (name := event.event_type.casefold()) in settings.latest_only:
        return digest(app_id, event.tenant, name, event.ordering_digest)
    return None


def replaceable_series(settings: Settings, app_id: str, event: UnsentEvent) -> str | None:
    """Return the key of the event's series, or `None` if no later event can replace this one.

    A series is the deliveries to one endpoint that replace each other under `keep_latest`. An event
    that a person asked to send again is never replaced.
    """
    return None if event.is_requested else series_of(settings, app_id, event)


def find(
    hub: HubContext, events: Mapping[str, Sequence[UnsentT]], margins: Mapping[str, float] = {}
) -> dict[str, dict[UnsentT, State]]:
    """Find the events that are `expired` or `outdated`, and return each with that state.

    Both `events` and the result are keyed by app id. `margins` can give an app id a number of
    seconds. That endpoint's events count as expired if they will expire within that time.

    Nothing is changed. No query is made unless an event's type has `keep_latest` or
    `expires_after`.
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
    """Save in the database that these deliveries are outdated or expired.

    `stale` is keyed by app id, and must have only deliveries that are not in Redis. Return the app
    ids for which any state was saved. A delivery whose row another transaction has locked keeps the
    state `waiting`, and is found again later.
    """
    results = [
        DeliveryResult(app_id, delivery.row, state)
        for app_id, own in stale.items()
        for delivery, state in own.items()
    ]
    locked = hub.store.save_results(results) if results else []
    return {result.app_id for result in set(results).difference(locked)}


def drop_from_windows(hub: HubContext, windows: Sequence[OpenWindow]) -> set[str]:
    """Drop the outdated and expired events among those that Redis holds for these endpoints.

    Return the app ids that had any such event.
    """
    event_ids = {window.app_id: {row.event_id for row in window.rows} for window in windows}
    event_ids = {
        app_id: own
        for app_id, own in event_ids.items()
        if len(own) <= _FEW or _any_can_be_stale(hub, hub.store.event_types_among("event_id", own))
    }
    margins = {window.app_id: window.expiry_margin for window in windows}
    found = find(hub, hub.store.undelivered_among(event_ids), margins)
    stale = {app_id: _remove_from_redis(hub, app_id, own) for app_id, own in found.items() if own}
    mark(hub, stale)
    return set(stale)


def drop_page(hub: HubContext, app_id: str, after: int, *, polls: bool) -> int:
    """Read one page of the endpoint's waiting deliveries, and drop the outdated and expired ones.

    The page starts after the event with the row id `after`. Return the `after` for the next page,
    or 0 if this page was the last. `polls` says that the endpoint fetches its events by polling, in
    which case Redis is not used.
    """
    positions = hub.store.waiting_after(app_id, after, PAGE)
    if _any_can_be_stale(hub, hub.store.event_types_among("id", positions.values())):
        stale = find(hub, {app_id: hub.store.deliveries_at(positions)})[app_id]
        if stale:
            mark(hub, {app_id: stale if polls else _remove_from_redis(hub, app_id, stale)})
    return max(positions.values()) if len(positions) == PAGE else 0


def _any_can_be_stale(hub: HubContext, event_types: Iterable[str]) -> bool:
    """Return whether any of the types has `keep_latest` or `expires_after`."""
    names = {event_type.casefold() for event_type in event_types}
    return not (
        names.isdisjoint(hub.settings.latest_only) and names.isdisjoint(hub.settings.lifetimes)
    )


def review_backlogs(hub: HubContext, seconds: float) -> None:
    """Spend up to `seconds` dropping outdated and expired deliveries from all backlogs.

    Each call goes on where the last one stopped. It returns early when it has reached the end of
    every backlog.

    Flushes alone would not be enough: a flush looks only at the start of a backlog, and a paused
    endpoint gets no flush. This function keeps the delivery states and their counts up to date
    while a backlog waits, and lets the endpoint catch up quickly afterwards.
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
    """Remove outdated and expired deliveries from Redis, where that is possible.

    Return the items of `stale` that are not in Redis afterwards, including any that never were.

    A delivery stays in Redis if it is being sent, has been delivered, or awaits a retry that is not
    due yet. An outdated delivery also stays if it was in an earlier request that the endpoint may
    have accepted.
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
