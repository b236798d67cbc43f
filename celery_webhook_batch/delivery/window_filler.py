"""Readies the flushes of stored endpoints: reads the endpoints, and fills their windows in Redis.

It takes many at once, in the same few queries and round trips as one.
"""

from collections.abc import Sequence

from ..base.text import name_and_line
from ..buffer import Wakeup, Window
from ..buffer.window import DeliveryPage, OpenWindow
from ..errors import BufferUnavailable, DatabaseUnavailable
from .hub_protocol import Hub, WindowSpace
from .routes import ResolverFailed, Route, Routes

#: An endpoint that is new or failing gets the small window, so that dead ones cost Redis little.
_SMALL_BYTES, _LARGE_BYTES = 128 * 1024, 2 * 2**20
_MOST_EVENTS, _MOST_BYTES_IN_A_TEST = 4000, 32 * 2**20
#: The apps of a group share these, so that no group takes long.
_EVENTS_IN_A_GROUP, _BYTES_IN_A_GROUP = 3200, 16 * 2**20
#: An app gets no more while the database has yet to be told this many of its fates.
_MOST_UNRECORDED = 3 * _MOST_EVENTS


def prepare(
    hub: Hub, routes: Routes, window: Window, wakeups: Sequence[Wakeup]
) -> dict[str, Route | ResolverFailed]:
    """By app id: its route, or why it cannot be flushed just now."""
    app_ids = [one.app_id for one in wakeups]
    try:
        found = routes.resolve_stored(hub, app_ids)
        ready = {app_id: one for app_id, one in found.items() if isinstance(one, Route)}
        for app_id in hub.being_erased(list(ready)):
            found[app_id] = ready[app_id]._replace(is_being_erased=True)
        unheld = [one for one in wakeups if one.app_id in ready and not ready[one.app_id].hold]
        openings = window.open(unheld)
        rooms = [_room(one, ready[one.app_id], len(openings)) for one in openings]
        pages = hub.read([room for room in rooms if room])
    except BufferUnavailable:
        raise
    except DatabaseUnavailable as error:
        return dict.fromkeys(app_ids, ResolverFailed(str(error)))
    except Exception as error:
        return dict.fromkeys(app_ids, ResolverFailed(f"the hub raised {name_and_line(error)}"))
    refused = window.fill(
        [(one, pages.get(one.app_id, DeliveryPage([], True))) for one in openings]
    )
    for one in openings:
        if one.app_id in refused and not one.bytes:  # Otherwise sending what is there frees memory.
            found[one.app_id] = ResolverFailed("Redis is too full to take more from the event log")
    return found


def running(hub: Hub | None, app_ids: Sequence[str]) -> set[str]:
    """Return the app ids whose rows can be read, and that no pause or erasure holds back."""
    try:
        found = hub.endpoints(app_ids) if hub else {}
        erasing = hub.being_erased(app_ids) if hub else set[str]()
    except DatabaseUnavailable:  # The next flush reports that.
        return set()
    return {app_id for app_id, endpoint in found.items() if not endpoint.hold} - erasing


def _room(opening: OpenWindow, route: Route, sharers: int) -> WindowSpace | None:
    settings = route.settings
    size = _LARGE_BYTES if opening.is_draining else _SMALL_BYTES
    most_events = max(_MOST_EVENTS, settings.max_events)
    most_bytes = min(max(size, settings.max_bytes), settings.max_backlog_bytes // 2)
    held = len(opening.rows) - opening.unrecorded
    is_half_full = held > most_events // 2 or opening.bytes > most_bytes // 2
    # Refused events can be set aside only if another follows them, however large they are.
    needs_another = (held == 1 or opening.lacks_probe) and opening.bytes < _MOST_BYTES_IN_A_TEST
    if is_half_full and not needs_another:
        return None
    if opening.unrecorded > _MOST_UNRECORDED:
        return None
    its_events = max(_EVENTS_IN_A_GROUP // sharers, settings.max_events * settings.concurrency)
    its_bytes = max(_BYTES_IN_A_GROUP // sharers, settings.max_bytes)
    return WindowSpace(
        opening.app_id,
        opening.rows,
        min(most_events - held, its_events),
        min(most_bytes - opening.bytes, its_bytes),
        names_tenants=bool(route.stored and route.stored.all_tenants),
    )
