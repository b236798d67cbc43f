"""Erases published events, and the responses to them, from the database and from Redis.

An erasure first commits in the database, together with a row that says what to remove from Redis.
While that row exists, a flush of any endpoint that it names removes the events itself before it
sends anything. The flush of a stored endpoint always checks for such rows. The flush of an endpoint
in the settings checks only if the endpoint has a mark in Redis, which is set before the commit.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from ...base.paging import pages
from ...base.published import tenant_of
from ...delivery.hub_protocol import LONGEST_LAG
from ...delivery.routes import FRESH_FOR
from ...errors import ConfigurationError, WebhookBatchError, WrongState
from ..context import HubContext
from ..history import attempt_recorder
from ..records import Erasure, Tombstone, digest
from ..search.search_terms import published_id
from ..tenants import audit

logger = logging.getLogger(__name__)

_PAGE, _ERASURES_AT_ONCE = 500, 100


@dataclass
class ErasureProgress:
    """Reports how many events an erasure removed, and whether they are gone from Redis too.

    Redis is erased after the database transaction commits, so `is_finished` is false until then.
    """

    #: How many published events were erased from the database.
    events: int = 0
    #: Whether the events are gone from Redis too. It is false until the transaction commits, and
    #: stays false if that work is left to the recovery sweep.
    is_finished: bool = False


def require_no_snapshot(hub: HubContext) -> None:
    """Raise `ConfigurationError` if the caller's transaction reads from a snapshot.

    An erasure in such a transaction would miss what workers have written since it began.
    """
    if hub.store.sees_a_snapshot():
        raise ConfigurationError(
            "Nothing was erased, since this transaction would miss what workers have written since "
            "it began. Erase outside it, or use the isolation level READ COMMITTED."
        )


def erase(hub: HubContext, event_ids: Sequence[str]) -> ErasureProgress:
    """Erase these published events from the outbox, the database and, after the commit, Redis."""
    require_no_snapshot(hub)
    if hub.outbox and (erased := set(event_ids)):
        # An outbox relay that died after it had written an event to the log would write it again.
        hub.outbox.erase(
            lambda app_id, _, event: app_id is None and published_id(event) in erased, dry_run=False
        )
    return erase_from_the_log(hub, event_ids)


def erase_from_the_log(
    hub: HubContext, event_ids: Sequence[str], other_erasures: Sequence[Erasure] = ()
) -> ErasureProgress:
    """Erase published events from the event log, the history and Redis.

    Redis is changed only after the database transaction commits. `other_erasures` are erasures
    whose rows the caller has already saved. They are applied to Redis in the same step.
    """
    progress, erasures = ErasureProgress(), list(other_erasures)
    for page in pages(event_ids, _PAGE):
        with hub.store.long_work(), hub.store.atomic():
            positions = hub.store.lock_events(page)
            if positions:
                counts = hub.store.count_by_tenant(positions.values()).items()
                audit.record_each(hub, "erase", ((name, {"events": n}) for name, n in counts))
                erasures.append(hub.store.add_erasure(_erase_from_the_database(hub, positions)))
        progress.events += len(positions)

    def finish() -> None:
        seen_by_all_at = time.monotonic() + FRESH_FOR
        try:
            progress.is_finished = _finish(hub, erasures, timeout=hub.settings.timeout)
            problem = "A request is still in flight."
        except WebhookBatchError as error:
            problem = str(error)
        if not progress.is_finished:
            logger.warning("The recovery sweep will finish an erasure in Redis. %s", problem)
            # Wait until every running flush must check the database again before its next request.
            time.sleep(max(seen_by_all_at - time.monotonic(), 0))

    hub.store.after_commit(finish)
    return progress


def erase_page(hub: HubContext, event_ids: Sequence[str], label: str) -> int:
    """Erase one page of events for a tenant's erasure, and return how many were erased.

    The work is done in the open transaction. This function adds nothing to the audit log, and does
    not wait for requests in flight. In Redis, it erases the events only for endpoints that still
    exist, because a deleted endpoint's data in Redis is purged separately.

    A tombstone may be added: a row that keeps the events from being recorded in the history again.
    `label` is added to the tombstone's list of app ids, so that the job which erases the tenant can
    later find the tombstone and delete it.
    """
    store, positions = hub.store, hub.store.lock_events(event_ids)
    erasure = _erase_from_the_database(hub, positions, [label])
    existing = [endpoint.app_id for endpoint in store.endpoints(erasure.webhook_ids)]
    if existing or erasure.tombstone:
        webhook_ids = {app_id: erasure.webhook_ids[app_id] for app_id in existing}
        _finish_after_commit(hub, store.add_erasure(erasure._replace(webhook_ids=webhook_ids)))
    return len(positions)


def remove_dismissed_from_redis(hub: HubContext, app_id: str) -> None:
    """Have Redis drop the endpoint's dismissed events before anything more is sent to it.

    Call this in the transaction that dismisses waiting events, or that starts a job to do so. The
    events of a tenant that is being erased count as dismissed.
    """
    erasure = hub.store.add_erasure(Erasure([], {app_id: []}, hub.store.now(), is_dismissal=True))
    _finish_after_commit(hub, erasure)


def _finish_after_commit(hub: HubContext, erasure: Erasure) -> None:
    """Try once to carry out the erasure in Redis, after the commit and without waiting."""

    def finish() -> None:
        # After a failure, the next flush or the recovery sweep does this work.
        with suppress(*hub.failures):
            if not hub.is_captured:
                _finish(hub, [erasure], timeout=0)

    hub.store.after_commit(finish)


def finish_pending(hub: HubContext) -> None:
    """Retry the oldest erasures that have yet to be carried out in Redis.

    An erasure stays unfinished if Redis was unavailable, or if a worker was sending its events.
    """
    for erasure in hub.store.erasures(_ERASURES_AT_ONCE):
        _finish(hub, [erasure], timeout=0)


class PendingErasures:
    """Tracks the endpoints whose events were erased from the database but may still be in Redis.

    A worker process checks this object before it sends an endpoint's events. Any thread may call
    the methods.
    """

    def __init__(self, hub: HubContext) -> None:
        self._hub = hub
        #: For each unfinished erasure, the app ids for which this process has yet to carry it out.
        #: The key is the erasure's row id and its time, since a restored database reuses row ids.
        self._pending: dict[tuple[int, datetime], set[str]] = {}

    def affected_app_ids(self, app_ids: Sequence[str]) -> set[str]:
        """Return the app ids, among these, for which Redis may still hold erased events."""
        pending = self._refresh().values() if app_ids else ()
        return set[str]().union(*pending).intersection(app_ids)

    def finish_for(self, app_id: str) -> None:
        """Remove from Redis the endpoint's events that were already erased from the database.

        If a worker is sending an erasure's events right now, that erasure stays pending.
        """
        pending = {pk: app_ids for (pk, _), app_ids in self._refresh().items() if app_id in app_ids}
        for erasure in self._hub.store.erasures_with(pending):
            if _erase_in_redis(self._hub, erasure, app_id, set(erasure.webhook_ids[app_id])):
                pending[erasure.id].discard(app_id)

    def _refresh(self) -> dict[tuple[int, datetime], set[str]]:
        """Reload and return the app ids that each unfinished erasure has yet to be applied to.

        An erasure's row is large, so it is read only when the erasure is first seen.
        """
        store, known = self._hub.store, self._pending
        times = store.erasure_times()
        current = {key: known[key] for key in times.items() if key in known}
        new = [pk for pk in times if (pk, times[pk]) not in known]
        for page in pages(new, _ERASURES_AT_ONCE):
            for erasure in store.erasures_with(page):
                # An erasure with neither event ids nor digests only blanks responses. Those are
                # never sent, so no flush needs to wait for it.
                has_published = erasure.event_ids or erasure.is_dismissal
                app_ids = erasure.webhook_ids if has_published else erasure.digests or ()
                current[erasure.id, erasure.until] = set(app_ids)
        self._pending = current
        return current


def _erase_from_the_database(
    hub: HubContext, positions: Mapping[str, int], labels: Sequence[str] = ()
) -> Erasure:
    """Delete events from the event log and the history, and return an unsaved `Erasure`.

    The result lists what must still be erased from Redis. `positions` maps each event's id to its
    row id.

    If any of the events had been sent, a tombstone is added: a row that keeps them from being
    recorded in the history again. The tombstone lists the app ids that the events were sent to.
    `labels` are added to that list, so that the caller can find the tombstone later.
    """
    store, now = hub.store, hub.store.now()
    recipients = {app_id: list[str]() for app_id in store.delete_events(positions.values())}
    sent, tombstone = _erase_from_requests(hub, positions), None
    if sent:
        # A resent request has no metadata that names its events. Only a tombstone keeps them out of
        # the history when such a request is recorded later.
        tombstone = store.add_tombstone(
            Tombstone([*sent, *labels], " ".join(positions), now + LONGEST_LAG)
        ).id
    return Erasure([*positions], recipients | sent, now, tombstone=tombstone)


def _erase_in_redis(hub: HubContext, erasure: Erasure, app_id: str, webhook_ids: set[str]) -> bool:
    """Remove an erasure's events from one endpoint's data in Redis. Return whether that worked.

    The result is false if a worker is sending a request with those events right now.
    """
    digests = (erasure.digests or {}).get(app_id, ())
    event_ids = erasure.event_ids
    if erasure.is_dismissal:
        held = hub.runtime.window.held_event_ids(app_id)
        event_ids = [*hub.store.dismissed_among(app_id, held), *hub.store.events_being_erased(held)]
        event_ids += _unlogged_events_of_erased_tenants(hub, app_id, held)
    try:
        wakeup = hub.runtime.eraser.erase(app_id, event_ids, digests, webhook_ids)
    except WrongState:
        return False
    hub.runtime.dispatch_flushes([wakeup] if wakeup else [])
    return True


def _unlogged_events_of_erased_tenants(hub: HubContext, app_id: str, held: set[str]) -> list[str]:
    """Return the ids of events that are in Redis but not in the database, and must be erased.

    `held` has the ids of the events that Redis holds for the endpoint. Some can be missing from the
    database after it was restored from a backup. Such an event is returned if its tenant is being
    erased. The tenant's name is read from the event's JSON, which includes that name when the event
    is for an endpoint that gets all tenants' events.
    """
    if not (unlogged := held - hub.store.stored_among(held)):
        return []
    tenants = {
        event_id: digest(tenant)
        for event in hub.runtime.inspection.undelivered(app_id)
        if (event_id := published_id(event.json)) in unlogged and (tenant := tenant_of(event.json))
    }
    erased = {job.app_id for job in hub.store.unfinished_jobs(set(tenants.values()))}
    return [event_id for event_id, key in tenants.items() if event_id and key in erased]


def _finish(hub: HubContext, erasures: Sequence[Erasure], timeout: float) -> bool:
    """Carry erasures out in Redis, and then delete their rows. Return whether that succeeded.

    The result is false if a request with erased events is still in flight after `timeout` seconds.
    """
    deadline = time.monotonic() + timeout
    remaining = [
        (erasure, app_id, set(ids))
        for erasure in erasures
        for app_id, ids in erasure.webhook_ids.items()
    ]
    while remaining := [step for step in remaining if not _erase_in_redis(hub, *step)]:
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.2)
    for erasure in erasures:
        with hub.store.atomic():
            if erasure.tombstone:
                hub.store.close_tombstone(erasure.tombstone, hub.redis_time())
            hub.store.delete_erasure(erasure)
    return True


def _erase_from_requests(hub: HubContext, positions: Mapping[str, int]) -> dict[str, list[str]]:
    """Remove events from the recorded requests. Return those requests' webhook ids, by app id.

    `positions` maps each event's id to its row id. A request that carried other events too stays in
    the history, with its attempts.
    """
    erased, webhook_ids = set(positions.values()), defaultdict(list)
    requests = []
    for request in hub.store.requests_with(erased, lock=True):
        webhook_ids[request.app_id].append(request.webhook_id)
        if request.body:
            kept = attempt_recorder.without_events(
                request, lambda event: published_id(event) in positions
            )
        else:
            remaining = sum(position not in erased for position in request.positions)
            kept = request._replace(event_count=remaining, rendered=None)
        requests.append(kept)
    hub.store.replace_requests(requests, erased)
    return webhook_ids
