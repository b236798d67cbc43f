"""Brings Redis in line with an endpoint that was changed or deleted.

A row of the same transaction records that this is due, so a crash or an outage only delays it.
"""

import logging
from datetime import timedelta
from functools import partial

from ... import operations
from ...buffer import Wakeup
from ...buffer.actions import act
from ..context import Context
from ..records import Sync
from .record import REQUEST_FIELDS, EndpointRecord

logger = logging.getLogger(__name__)

#: A transaction that found an endpoint just before its deletion may append this much later.
_STRAGGLERS = timedelta(minutes=10)
#: The most requests or events that a caller deletes itself. More are left to recovery.
_PURGE_IN_A_CALL = 1000
_SYNCS_AT_ONCE = 500


def note_change(hub: Context, old: EndpointRecord, new: EndpointRecord) -> None:
    """Inside the transaction that makes it."""
    if new.polls:  # No worker sends to it.
        return
    changed = new.differences(old)
    is_by_hand = bool(changed & {"enabled", "paused_by"})
    if is_by_hand or old.hold != new.hold or changed & {*REQUEST_FIELDS, "gone_at", "app_id"}:
        _note(hub, Sync(new.app_id, hub.store.now(), ends_any_pause=is_by_hand))


def note_deletion(hub: Context, app_id: str) -> None:
    _note(hub, Sync(app_id, hub.store.now()))
    hub.store.add_sync(Sync(app_id, hub.store.now() + _STRAGGLERS))


def _note(hub: Context, sync: Sync) -> None:
    hub.store.after_commit(partial(_sync_after_commit, hub, hub.store.add_sync(sync)))


def _sync_after_commit(hub: Context, sync: Sync) -> None:
    try:
        found = hub.store.endpoints([sync.app_id])
        if found or not hub.store.holds_more_than(sync.app_id, _PURGE_IN_A_CALL):
            _sync(hub, sync, found[0] if found else None)
    except Exception as error:
        logger.warning("Recovery will apply the change to app %r. %s", sync.app_id, error)


def sync_pending(hub: Context) -> None:
    syncs = hub.store.due_syncs(_SYNCS_AT_ONCE)
    found = {one.app_id: one for one in hub.store.endpoints({sync.app_id for sync in syncs})}
    for sync in syncs:
        _sync(hub, sync, found.get(sync.app_id))


def _sync(hub: Context, sync: Sync, endpoint: EndpointRecord | None) -> None:
    if endpoint is None:
        operations.purge(sync.app_id, app=hub.runtime.celery_app)
    else:
        mirror(hub, endpoint, ends_any_pause=sync.ends_any_pause)
    hub.store.delete_sync(sync)


def mirror(hub: Context, endpoint: EndpointRecord, *, ends_any_pause: bool = False) -> None:
    """Copy the endpoint's hold to Redis; or, if it has none, have it tried at once."""
    runtime, app_id = hub.runtime, endpoint.app_id
    if endpoint.hold:
        act(runtime.store, "pause", app_id, reason=endpoint.hold, mirrored=True)
        return
    _, ticket = act(
        runtime.store, "resume_or_retry" if ends_any_pause else "retry_corrected", app_id
    )
    runtime.wake([*([Wakeup(app_id, ticket)] if ticket else []), *runtime.window.poke([app_id])])
