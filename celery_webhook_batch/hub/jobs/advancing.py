"""Processes one page of a job that queues or dismisses an endpoint's events.

The endpoint's row is locked while a page is processed, and an endpoint's jobs run in the order in
which they were started. So two jobs never queue or dismiss the same event.
"""

from dataclasses import replace
from functools import partial
from typing import get_args

from ..context import HubContext
from ..endpoints.record import EndpointRecord
from ..events import staleness
from ..records import STALE, Job, State
from . import selection
from .selection import ChosenEvents


def advance(hub: HubContext, job: Job) -> Job | None:
    """Do the next page of the endpoint's oldest unfinished job, and return the job as it is then.

    Return `None`, having done nothing, if another transaction has locked a row of the page, or if
    another process has advanced the job since the caller read it.
    """
    store = hub.store
    with store.atomic():
        endpoints = store.lock_endpoints([job.app_id], wait=False)
        if not endpoints and not store.endpoints([job.app_id]):
            store.delete_job(job)  # The job was started while its endpoint was being deleted.
        if not endpoints or store.job(job.id, lock=True) != job:
            return None
        advanced = apply(hub, job, endpoints[0], selection.next_page(hub, job, endpoints[0]))
        if advanced:
            store.save_job(advanced)
        return advanced


def apply(hub: HubContext, job: Job, endpoint: EndpointRecord, page: ChosenEvents) -> Job | None:
    """Queue or dismiss the events in `page`, and return the job with its new progress.

    The caller must have locked the endpoint's row, and must save the returned job. Return `None`,
    having changed nothing, if another transaction has locked a row of the page, or if such a row
    has changed since it was selected.
    """
    store, now = hub.store, hub.store.now()
    # An old snapshot may hide a delivery, and a backfill would then add a second one.
    if job.kind == "backfill" and store.sees_a_snapshot():
        return None
    if not store.lock_candidates(page.changed):
        return None
    if job.kind == "dismiss":
        store.give_up_candidates(page.taken, "dismissed")
    else:
        series_of = partial(staleness.series_of, hub.settings, job.app_id)
        # A job counts the deliveries that were queued from its `created_at` on, so this worker's
        # clock must not give them an earlier time.
        store.queue_candidates(job.app_id, page.taken, max(now, job.created_at), series_of)
        store.delete_candidates(page.dropped)
        for state in STALE:
            marked = [event for event, new_state in page.marked.items() if new_state == state]
            store.give_up_candidates(marked, state)
    if page.has_withheld:
        # These events stay unsent, for a recovery job after an upgrade. If the endpoint went on
        # catching up, its newer events would wait behind them for ever.
        store.update_endpoints([(endpoint, replace(endpoint, catches_up=None))])
    if not hub.settings.history:  # An event is then kept only while an endpoint needs it.
        store.delete_delivered(store.event_ids_at([dropped.position for dropped in page.dropped]))
    job = replace(
        job, position=page.through, in_line=job.in_line + len(page.taken), advanced_at=now
    )
    if not endpoint.hold:  # Even an empty page lets the waiting events before its end go.
        hub.wake_after_commit([job.app_id])
    return replace(job, total=_final_total(hub, job), is_exact=True) if job.is_finished else job


def _final_total(hub: HubContext, job: Job) -> int:
    """Return the total number of events to report for a job that has just finished."""
    if job.total or job.is_exact or job.kind == "dismiss":
        return job.in_line
    # The job was never counted, so an overlapping job may have queued some of its events.
    with hub.store.long_work():
        return max(job.in_line, sum(hub.store.count_queued(job, get_args(State)).values()))
