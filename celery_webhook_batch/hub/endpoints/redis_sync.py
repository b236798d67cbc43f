"""Tells Redis that an endpoint was corrected, resumed or deleted.

A row of the same transaction records that this is due, so a crash or an outage only delays it.
Redis need not hear of a pause: the next flush finds that in the endpoint's row.
"""

import logging
from dataclasses import replace
from datetime import timedelta
from functools import partial

from ...buffer.actions import Change
from ...runtime import actions
from ..context import HubContext
from ..records import Sync, Tombstone
from .record import REQUEST_FIELDS, EndpointRecord

logger = logging.getLogger(__name__)

#: A transaction that found an endpoint just before its deletion may append this much later.
_STRAGGLERS = timedelta(minutes=10)
#: The most requests or events that a caller deletes itself. More are left to recovery.
_PURGE_IN_A_CALL = 1000
_SYNCS_AT_ONCE = 500


def note_change(hub: HubContext, old: EndpointRecord, new: EndpointRecord) -> None:
    """Call this inside the transaction that changes the endpoint."""
    if not new.hold and (old.hold or new.differences(old) & {*REQUEST_FIELDS, "app_id"}):
        _note(hub, new.app_id)


def note_deletion(hub: HubContext, app_id: str) -> None:
    _note(hub, app_id)
    hub.store.add_sync(Sync(app_id, hub.store.now() + _STRAGGLERS))


def sync_pending(hub: HubContext) -> None:
    syncs = hub.store.due_syncs(_SYNCS_AT_ONCE)
    existing = {
        endpoint.app_id for endpoint in hub.store.endpoints({sync.app_id for sync in syncs})
    }
    for sync in syncs:
        _sync(hub, sync, exists=sync.app_id in existing)


def restart(hub: HubContext, app_id: str) -> None:
    """Have Redis forget that the endpoint is parked or gone, and have a flush look at it now."""
    if hub.runtime.window.has_pause_of_0_1(app_id):  # It moves to the row, once.
        with hub.store.atomic():
            for old in hub.store.lock_endpoints([app_id], wait=True):
                if old.enabled:  # That version paused a disabled endpoint in the same way.
                    hub.store.update_endpoints([(old, replace(old, paused_by="staff"))])
    actions.act(hub.runtime, "restart", app_id)
    hub.runtime.wake(hub.runtime.window.notify_waiting([app_id]))


def purge(hub: HubContext, app_id: str) -> Change:
    """Erase all that is held for any app: in the database first, or a worker could refill Redis."""
    with hub.translating_errors():
        hub.store.add_tombstone(Tombstone([app_id], "", hub.redis_time()))
        in_database = hub.store.purge(app_id) + (hub.outbox.purge(app_id) if hub.outbox else 0)
    change = actions.act(hub.runtime, "purge", app_id)
    return replace(change, events=change.events + in_database)


def _note(hub: HubContext, app_id: str) -> None:
    sync = hub.store.add_sync(Sync(app_id, hub.store.now()))
    hub.store.after_commit(partial(_sync_after_commit, hub, sync))


def _sync_after_commit(hub: HubContext, sync: Sync) -> None:
    if hub.is_captured:
        return
    try:
        exists = bool(hub.store.endpoints([sync.app_id]))
        if exists or not hub.store.holds_more_than(sync.app_id, _PURGE_IN_A_CALL):
            _sync(hub, sync, exists=exists)
    except Exception as error:
        logger.warning("Recovery will apply the change to app %r. %s", sync.app_id, error)


def _sync(hub: HubContext, sync: Sync, *, exists: bool) -> None:
    (restart if exists else purge)(hub, sync.app_id)
    hub.store.delete_sync(sync)
