"""Sends an endpoint's past events again. The call only records the wish; the workers do it."""

from datetime import datetime, timedelta
from typing import NamedTuple

from .context import Context
from .endpoints import locked, require_enabled
from .records import Recovery

#: An event that was delivered again this recently before a recovery is left out of it.
_DOUBLE_CLICK = timedelta(minutes=1)


class Progress(NamedTuple):
    total: int
    #: Those that have yet to be delivered or set aside.
    remaining: int
    #: Those that were set aside again.
    refused: int


def start(
    hub: Context, app_id: str, since: datetime, until: datetime, *, everything: bool
) -> Recovery:
    """If one that covers all this is under way, it returns that one. It ends no pause."""
    return _start(hub, Recovery(app_id, since, until, everything, created_at=hub.store.now()))


def catch_up(hub: Context, app_id: str) -> Recovery:
    """For all that it missed while it was disabled. Later events wait behind those."""
    now = hub.store.now()
    since, until = (datetime(year, 1, 1, tzinfo=now.tzinfo) for year in (1971, 9000))
    return _start(hub, Recovery(app_id, since, until, False, created_at=now, only_missed=True))


def _start(hub: Context, wish: Recovery) -> Recovery:
    with hub.store.atomic():
        require_enabled(locked(hub, wish.app_id))
        recovery = hub.store.measure_recovery(wish, wish.created_at - _DOUBLE_CLICK)
        if not recovery.total:  # Stored, it would hide the progress of the one before.
            return recovery
        for one in hub.store.running_recoveries([wish.app_id]):
            is_as_wide = set(one.states) >= set(wish.states)
            if is_as_wide and one.since <= wish.since and one.last >= recovery.last:
                return one
        recovery = hub.store.add_recovery(recovery)
        hub.wake_after_commit([wish.app_id])
    return recovery


def advance(hub: Context, recovery: Recovery, most: int) -> Recovery:
    """Put its next events in line."""
    return hub.store.advance_recovery(recovery, recovery.created_at - _DOUBLE_CLICK, most)


def progress(hub: Context, recovery: Recovery) -> Progress:
    now, counts = hub.store.recovery_progress(recovery)
    ahead = max(now.total - now.in_line, 0) if now.position < now.last else 0
    remaining = min(counts.get("waiting", 0) + ahead, now.total)
    refused = counts.get("set_aside", 0) + counts.get("dismissed", 0)
    return Progress(now.total, remaining, min(refused, now.total - remaining))
