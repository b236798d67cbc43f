"""Sends an endpoint's past events again. The call only records the wish; the workers do it."""

from datetime import datetime, timedelta

from .context import Context
from .endpoints import locked, require_enabled
from .records import Recovery

#: An event that was delivered again this recently before a recovery is left out of it.
_DOUBLE_CLICK = timedelta(minutes=1)


def start(
    hub: Context, app_id: str, since: datetime, until: datetime, *, everything: bool
) -> Recovery:
    """If one that covers all this is under way, it returns that one. It ends no pause."""
    now = hub.store.now()
    with hub.store.atomic():
        require_enabled(locked(hub, app_id))
        wish = Recovery(app_id, since, until, everything, created_at=now)
        recovery = hub.store.measure_recovery(wish, now - _DOUBLE_CLICK)
        for one in hub.store.running_recoveries([app_id]):
            if one.since <= since and one.last >= recovery.last and one.everything >= everything:
                return one
        recovery = hub.store.add_recovery(recovery)
        hub.wake_after_commit([app_id])
    return recovery


def advance(hub: Context, recovery: Recovery, most: int) -> Recovery:
    """Put its next events in line."""
    return hub.store.advance_recovery(recovery, recovery.created_at - _DOUBLE_CLICK, most)


def remaining(hub: Context, recovery: Recovery) -> int:
    """How many of its events have yet to be delivered or set aside."""
    now, waiting = hub.store.recovery_progress(recovery)
    return waiting + (max(now.total - now.in_line, 0) if now.position < now.last else 0)
