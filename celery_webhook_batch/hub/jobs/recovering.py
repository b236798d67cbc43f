"""Sends an endpoint's past events again. The call only records the wish; the workers do it."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import replace
from datetime import datetime, timedelta
from typing import NamedTuple

from ..context import HubContext
from ..endpoints.changes import lock_endpoint, require_enabled
from ..records import DeliveryCounts, Recovery, State

#: An event that was delivered again this recently before a recovery is left out of it.
_DOUBLE_CLICK = timedelta(minutes=1)
#: So long may a transaction stay open, and still have its events caught up with.
_STRAGGLERS = timedelta(hours=1)
_NEVER = 9000


class Progress(NamedTuple):
    total: int
    #: Those that have yet to be delivered or set aside.
    remaining: int
    #: Those that were set aside again.
    refused: int


def start(
    hub: HubContext, app_id: str, since: datetime, until: datetime, *, everything: bool
) -> Recovery:
    """If one that covers all this is under way, it returns that one, unless that has passed some.

    It ends no pause.
    """
    return _start(hub, Recovery(app_id, since, until, everything, created_at=hub.store.now()))


def catch_up(hub: HubContext, app_id: str) -> Recovery:
    """For all that it missed while it was disabled. Later events wait behind those."""
    now = hub.store.now()
    since, until = (datetime(year, 1, 1, tzinfo=now.tzinfo) for year in (1971, _NEVER))
    wish = Recovery(app_id, since, until, False, created_at=now, only_missed=True)
    recovery = _start(hub, wish)
    return recovery if recovery.id else hub.store.add_recovery(recovery)  # For the stragglers.


def send_late_commits(hub: HubContext) -> None:
    """A transaction that found an endpoint disabled may commit after it has caught up."""
    now = hub.store.now()
    recent = hub.store.catch_ups_since(now - _STRAGGLERS)
    enabled_at = {one.app_id: one for one in recent if one.until.year == _NEVER}
    missed = [key for key, count in hub.store.not_sent(enabled_at.keys()).items() if count]
    for app_id in set(missed) - {one.app_id for one in hub.store.running_recoveries(missed)}:
        one = enabled_at[app_id]
        with hub.store.atomic():
            if any(its.enabled for its in hub.store.lock_endpoints([app_id], wait=False)):
                _start(
                    hub, Recovery(app_id, one.since, one.created_at, False, now, only_missed=True)
                )


def _start(hub: HubContext, wish: Recovery) -> Recovery:
    with hub.store.long_work(), hub.store.atomic():
        endpoint = require_enabled(lock_endpoint(hub, wish.app_id))
        spared_from = wish.created_at - _DOUBLE_CLICK
        recovery = hub.store.measure_recovery(wish, wish.states, spared_from)
        if not recovery.total:
            return recovery
        for one in hub.store.running_recoveries([wish.app_id]):
            is_as_wide = set(one.states) >= set(wish.states)
            if is_as_wide and one.since <= wish.since and one.last >= recovery.last:
                if one.position <= recovery.position:
                    return one
                passed = replace(recovery, last=min(one.position, recovery.last))
                recovery = hub.store.measure_recovery(passed, wish.states, spared_from)
        recovery = hub.store.add_recovery(recovery)
        hub.wake_after_commit([] if endpoint.polls else [wish.app_id])
    return recovery


def advance(hub: HubContext, recovery: Recovery, most: int) -> Recovery:
    """Put its next events in line."""
    return hub.store.advance_recovery(recovery, recovery.created_at - _DOUBLE_CLICK, most)


def tallies(hub: HubContext, app_ids: Collection[str]) -> dict[str, DeliveryCounts]:
    """As the store's, but what a recovery is about to put in line is waiting already."""
    found = hub.store.tallies(app_ids)
    for app_id, its in _ahead(hub, app_ids).items():
        waiting, set_aside, since = found.get(app_id, DeliveryCounts())
        found[app_id] = DeliveryCounts(
            waiting + its.total(), max(set_aside - its["set_aside"], 0), since
        )
    return found


def not_sent(hub: HubContext, app_ids: Collection[str]) -> dict[str, int]:
    """As the store's, but without those."""
    ahead, found = _ahead(hub, app_ids, "not_sent"), hub.store.not_sent(app_ids)
    return {app_id: max(count - ahead[app_id].total(), 0) for app_id, count in found.items()}


def _ahead(
    hub: HubContext, app_ids: Collection[str], only: State | None = None
) -> dict[str, Counter[State]]:
    """By app id, how many deliveries in each state its recoveries have yet to put in line."""
    found = defaultdict[str, Counter[State]](Counter)
    counted_to = defaultdict[tuple[str, State], int](int)  # Their ranges may overlap.
    for one in sorted(hub.store.running_recoveries(app_ids), key=lambda its: its.position):
        for state in [only] if only else one.states:
            rest = replace(one, position=max(one.position, counted_to[one.app_id, state]))
            measured = hub.store.measure_recovery(rest, [state], one.created_at - _DOUBLE_CLICK)
            found[one.app_id][state] += measured.total
            counted_to[one.app_id, state] = max(rest.position, one.last)
    return found


def progress(hub: HubContext, recovery: Recovery) -> Progress:
    now, counts = hub.store.recovery_progress(recovery)
    ahead = max(now.total - now.in_line, 0) if now.position < now.last else 0
    remaining = min(counts.get("waiting", 0) + ahead, now.total)
    refused = counts.get("set_aside", 0) + counts.get("dismissed", 0)
    return Progress(now.total, remaining, min(refused, now.total - remaining))
