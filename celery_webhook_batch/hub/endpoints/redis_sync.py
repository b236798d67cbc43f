"""Updates Redis after a stored endpoint was corrected, resumed or deleted.

The transaction that changes the endpoint also writes a `Sync` row, which stays until Redis has been
updated. So a crash or an outage only delays the update. A pause or a suspension needs no update,
because the next flush reads it from the database.
"""

import logging
import time
from dataclasses import replace
from datetime import timedelta
from functools import partial

from ...buffer.actions import Change
from ...runtime import actions
from ..context import HubContext
from ..jobs import deletion
from ..records import Sync, Tombstone
from .record import REQUEST_FIELDS, EndpointRecord

logger = logging.getLogger(__name__)

#: A transaction that read an endpoint just before its deletion may still add events for it this
#: much later, so a deleted endpoint is purged a second time.
LATE_COMMITS = timedelta(minutes=10)
_SYNCS_AT_ONCE = 500


def note_change(hub: HubContext, old: EndpointRecord, new: EndpointRecord) -> None:
    """Schedule an immediate attempt if the endpoint was resumed, or if its requests will differ.

    The requests differ if a field such as the URL has changed, or the rate limit of the tenant's
    plan. The end of the tenant's suspension counts as resuming the endpoint.

    Call this inside the transaction that changes the endpoint from `old` to `new`. The attempt is
    scheduled when that transaction commits.
    """
    has_new_rate = old.standing.plan.rate_limit != new.standing.plan.rate_limit
    is_corrected = has_new_rate or new.differences(old) & {*REQUEST_FIELDS, "app_id"}
    if not new.hold and (old.hold or is_corrected):
        _schedule_sync(hub, new.app_id)


def note_deletion(hub: HubContext, app_id: str) -> None:
    """Schedule two purges of a deleted endpoint's events and history.

    The first is due when the deletion commits. The second, ten minutes later, removes events that
    were added by transactions still open at the deletion.
    """
    _schedule_sync(hub, app_id)
    hub.store.add_sync(Sync(app_id, hub.store.now() + LATE_COMMITS))


def sync_pending(hub: HubContext) -> None:
    """Update Redis for the endpoints that were changed or deleted in the database.

    Each pending update is a row with a due time, and only the due rows are handled. Sending
    restarts for a changed endpoint, and a deleted endpoint's data is purged.
    """
    syncs = hub.store.due_syncs(_SYNCS_AT_ONCE)
    existing = {
        endpoint.app_id for endpoint in hub.store.endpoints({sync.app_id for sync in syncs})
    }
    for sync in syncs:
        _sync(hub, sync, exists=sync.app_id in existing)


def restart(hub: HubContext, app_id: str) -> None:
    """Clear any pause that Redis has for the endpoint, and schedule sending at once.

    That includes the pause that follows a 410 response.
    """
    if hub.runtime.window.has_pause_of_0_1(app_id):  # Move version 0.1's pause into the row.
        with hub.store.atomic():
            for old in hub.store.lock_endpoints([app_id], wait=True):
                if old.enabled:  # Version 0.1 also stored that pause for a disabled endpoint.
                    hub.store.update_endpoints([(old, replace(old, paused_by="staff"))])
    actions.act(hub.runtime, "restart", app_id)
    hub.runtime.dispatch_flushes(hub.runtime.window.notify_waiting([app_id]))


def purge(hub: HubContext, app_id: str) -> Change:
    """Erase all of an endpoint's events and history, from the database and from Redis.

    The endpoint may be a database row, or be defined in the settings. The database is purged first,
    because a worker could otherwise copy the events from there back into Redis.
    """
    with hub.translating_errors():
        in_database = _begin_purge(hub, app_id) + hub.store.purge(app_id)
    change = actions.act(hub.runtime, "purge", app_id)
    return replace(change, events=change.events + in_database)


def _purge_deleted(hub: HubContext, app_id: str) -> None:
    """Erase a deleted endpoint's data from Redis, and start the job that deletes its rows.

    Redis can be purged before the job has run. Workers copy no events to Redis for an endpoint
    whose own row is gone.
    """
    _begin_purge(hub, app_id)
    actions.act(hub.runtime, "purge", app_id)
    deletion.start(hub, app_id)


def _begin_purge(hub: HubContext, app_id: str) -> int:
    """Do the database's part of purging an endpoint, and return how many outbox events it had.

    This deletes the endpoint's events from the outbox. It also adds a tombstone, a row that keeps
    any attempt which is now in flight from being recorded in the history.
    """
    hub.store.add_tombstone(Tombstone([app_id], "", hub.redis_time()))
    return hub.outbox.purge(app_id) if hub.outbox else 0


def _schedule_sync(hub: HubContext, app_id: str) -> None:
    sync = hub.store.add_sync(Sync(app_id, hub.store.now()))
    hub.store.after_commit(partial(_sync_after_commit, hub, sync))


def _sync_after_commit(hub: HubContext, sync: Sync) -> None:
    """Apply an endpoint's committed change to Redis now, unless a recent update timed out.

    After a timeout, or any other failure that took a long time, this function does nothing for a
    while, and the periodic recovery sweep applies the changes instead. Otherwise a call that
    changes all of a tenant's endpoints would wait for a separate timeout for each endpoint.
    """
    if hub.is_captured or hub.sync_cooldown.is_active:
        return
    started = time.monotonic()
    try:
        _sync(hub, sync, exists=bool(hub.store.endpoints([sync.app_id])))
    except Exception as error:
        hub.sync_cooldown.note_failure(started)
        logger.warning(
            "The recovery sweep will apply the change to endpoint %r. %s", sync.app_id, error
        )


def _sync(hub: HubContext, sync: Sync, *, exists: bool) -> None:
    (restart if exists else _purge_deleted)(hub, sync.app_id)
    hub.store.delete_sync(sync)
