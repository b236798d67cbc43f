"""Prepares the flushes of stored endpoints, by reading the endpoints and filling their windows.

An endpoint's window is the part of its waiting deliveries that has been copied from the database
into Redis. Many endpoints are prepared together, in the same few queries and round trips as one.
"""

from collections.abc import Mapping, Sequence

from ..base.text import name_and_line
from ..buffer import Wakeup, Window
from ..buffer.window import DeliveryPage, OpenWindow
from ..errors import BufferUnavailable, DatabaseUnavailable
from .hub_protocol import EndpointsToFlush, Hub, WindowSpace
from .routes import ResolverFailed, Route, Routes

#: A new or failing endpoint gets the small window, so that dead ones use little Redis memory.
_SMALL_BYTES, _LARGE_BYTES = 128 * 1024, 2 * 2**20
#: The most events in a window, and how far it may grow to fit a probe behind refused events.
_MOST_EVENTS, _MOST_BYTES_IN_A_TEST = 4000, 32 * 2**20
#: The endpoints that are prepared together share these limits, so that no group takes long.
_EVENTS_IN_A_GROUP, _BYTES_IN_A_GROUP = 3200, 16 * 2**20
#: A window is not filled while more of its delivery results than this wait to be written back.
_MOST_UNRECORDED = 3 * _MOST_EVENTS


def prepare(
    hub: Hub, routes: Routes, window: Window, wakeups: Sequence[Wakeup]
) -> dict[str, Route | ResolverFailed]:
    """Read stored endpoints, and copy their next waiting events from the database into Redis.

    Return, by app id, the endpoint's route or the reason why it cannot be flushed just now. Raises
    `BufferUnavailable`.
    """
    app_ids = [wakeup.app_id for wakeup in wakeups]
    try:
        # Open the windows first. Whatever commits after the queries below then schedules another
        # flush, so nothing is missed.
        all_openings = window.open(wakeups)
        results = routes.resolve_stored(hub, app_ids)
        resolved = {
            app_id: route
            for app_id, route in results.items()
            if isinstance(route, Route) and not route.hold
        }
        openings = [opening for opening in all_openings if opening.app_id in resolved]
        openings = _without_stale_events(hub, window, wakeups, openings, resolved)
        spaces = [
            _free_space(opening, resolved[opening.app_id], len(openings)) for opening in openings
        ]
        pages = hub.read_deliveries([space for space in spaces if space])
    except BufferUnavailable:
        raise
    except DatabaseUnavailable as error:
        return dict.fromkeys(app_ids, ResolverFailed(str(error)))
    except Exception as error:
        return dict.fromkeys(app_ids, ResolverFailed(f"the hub raised {name_and_line(error)}"))
    refused = window.fill(
        [(opening, pages.get(opening.app_id, DeliveryPage([], True))) for opening in openings]
    )
    for app_id in (app_id for app_id, page in pages.items() if page.has_dropped):
        results[app_id] = resolved[app_id]._replace(has_dropped=True)
    for opening in openings:
        # If the window is not empty, the flush goes ahead: sending its events frees memory.
        if opening.app_id in refused and not opening.bytes:
            results[opening.app_id] = ResolverFailed(
                "Redis is too full to take more from the event log"
            )
    return results


def sendable_app_ids(hub: Hub | None, app_ids: Sequence[str]) -> set[str]:
    """Return the app ids of the stored endpoints that may be sent to now.

    An endpoint is left out if it is stopped (for example, paused or disabled), has an unfinished
    erasure, or is deleted. The result is empty if the database is unavailable, or is a copy of
    another, such as a staging copy of production.
    """
    try:
        endpoints, erasing, is_copy = hub.endpoints(app_ids) if hub else EndpointsToFlush({}, set())
    except (BufferUnavailable, DatabaseUnavailable):  # The next flush will log this error.
        return set()
    if is_copy:
        return set()
    return {app_id for app_id, endpoint in endpoints.items() if not endpoint.hold} - set(erasing)


def _without_stale_events(
    hub: Hub,
    window: Window,
    wakeups: Sequence[Wakeup],
    openings: list[OpenWindow],
    routes: Mapping[str, Route],
) -> list[OpenWindow]:
    """Drop outdated and expired events from Redis, and return `openings` brought up to date.

    Each item of `openings` lists the deliveries that Redis holds for one endpoint.
    """
    held = [
        opening
        for opening in openings
        if len(opening.rows) > opening.unrecorded
        and routes[opening.app_id].settings.has_stale_types
    ]
    if not (held and (changed := hub.drop_stale(held))):
        return openings
    unchanged = [opening for opening in openings if opening.app_id not in changed]
    return unchanged + window.open([wakeup for wakeup in wakeups if wakeup.app_id in changed])


def _free_space(opening: OpenWindow, route: Route, group_size: int) -> WindowSpace | None:
    """Return how many more of an endpoint's events and bytes to copy from the database to Redis.

    Return `None` if nothing should be copied now. One database read serves `group_size` endpoints,
    which share that read's limits on events and bytes.
    """
    settings = route.settings
    size = _LARGE_BYTES if opening.is_draining else _SMALL_BYTES
    most_events = max(_MOST_EVENTS, settings.max_events)
    most_bytes = min(max(size, settings.max_bytes), settings.max_backlog_bytes // 2)
    held = len(opening.rows) - opening.unrecorded
    is_half_full = held > most_events // 2 or opening.bytes > most_bytes // 2
    # A refused event can be set aside only after a later event is accepted, so the window must take
    # one more, however large the refused events are.
    may_test = opening.lacks_probe and settings.set_aside_after is not None
    needs_another = may_test and opening.bytes < _MOST_BYTES_IN_A_TEST
    if is_half_full and not needs_another:
        return None
    if opening.unrecorded > _MOST_UNRECORDED:
        return None
    event_share = max(_EVENTS_IN_A_GROUP // group_size, settings.max_events * settings.concurrency)
    byte_share = max(_BYTES_IN_A_GROUP // group_size, settings.max_bytes)
    return WindowSpace(
        opening.app_id,
        opening.rows,
        min(most_events - held, event_share),
        min(most_bytes - opening.bytes, byte_share),
        names_tenants=bool(route.stored and route.stored.all_tenants),
        catches_up=bool(route.stored and route.stored.catches_up),
        expiry_margin=opening.expiry_margin,
    )
