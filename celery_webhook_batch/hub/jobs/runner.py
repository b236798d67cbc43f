"""Runs the unfinished jobs a page at a time, with the tenants taking turns.

A process locks a job's row while it works on one page, so that no other process works on the same
job. A process skips a job if the row is locked, or if another process has advanced the job since it
was read.
"""

import logging
import time
from collections import defaultdict, deque
from collections.abc import Iterable
from datetime import datetime

from ..context import HubContext, first_line
from ..records import ERASING_KINDS, Job
from . import advancing, deletion, erasing

logger = logging.getLogger(__name__)

#: How long one call of `run_jobs` works. Jobs that start meanwhile get their turn in the next.
_SLICE_SECONDS = 0.5


def run_jobs(hub: HubContext) -> bool:
    """Advance the unfinished jobs for a moment. Return whether to call again at once.

    Afterwards `hub.has_jobs` says whether any job may still be unfinished. A database error is
    logged and never raised.
    """
    # In Celery's eager mode a page starts a flush in this same thread, which would call this again.
    if not hub.running_jobs.acquire(blocking=False):
        return False
    try:
        hub.has_jobs = False
        # Maintenance calls this function after each sweep, and so finds a job whose wait is over.
        jobs = [job for job in hub.store.unfinished_jobs() if not erasing.is_waiting(hub, job)]
        hub.has_jobs = hub.has_jobs or bool(jobs)
        return _take_turns(hub, _by_tenant(jobs))
    except hub.failures as error:
        logger.warning("Could not read the unfinished jobs: %s", first_line(error))
        return False
    finally:
        hub.running_jobs.release()


def advance_endpoint(hub: HubContext, app_id: str) -> None:
    """Do one page of the endpoint's oldest unfinished job, if the endpoint has any."""
    for job in hub.store.unfinished_jobs([app_id])[:1]:
        advancing.advance(hub, job)


def _by_tenant(jobs: Iterable[Job]) -> deque[deque[Job]]:
    """Group the jobs that may run by tenant, in the order in which they should get a turn.

    The tenant that has waited longest comes first. Each tenant's jobs are sorted in the same way,
    with the job that has waited longest first.

    `jobs` must be oldest first, because only the oldest job of each endpoint may run.
    """

    def last_turn(job: Job) -> datetime:
        return job.advanced_at or job.created_at

    oldest_by_endpoint: dict[str, Job] = {}
    for job in jobs:
        oldest_by_endpoint.setdefault(job.app_id, job)
    by_tenant = defaultdict(list)
    for job in oldest_by_endpoint.values():
        by_tenant[job.tenant].append(job)
    in_order = sorted(by_tenant.values(), key=lambda own: max(map(last_turn, own)))
    return deque(deque(sorted(own, key=last_turn)) for own in in_order)


def _take_turns(hub: HubContext, tenants: deque[deque[Job]]) -> bool:
    """Do a page for each tenant in turn until time is up. Return whether more can be done now."""
    deadline, has_finished_any = time.monotonic() + _SLICE_SECONDS, False
    while tenants and (started := time.monotonic()) < deadline:
        jobs = tenants.popleft()
        if advanced := _advance(hub, jobs.popleft()):
            has_finished_any |= advanced.is_finished
            if not advanced.is_finished:
                jobs.append(advanced)
            # Leave the database, and this process, to deliveries for half of the time.
            time.sleep(min(time.monotonic() - started, _SLICE_SECONDS))
        if jobs:
            tenants.append(jobs)
    return bool(tenants) or has_finished_any


def _advance(hub: HubContext, job: Job) -> Job | None:
    """Do one page of a job. If that fails, log the error, so that other jobs still get a turn."""
    is_erasure = job.kind in ERASING_KINDS
    try:
        if is_erasure:
            return erasing.advance(hub, job)
        return deletion.advance(hub, job) if job.kind == "delete" else advancing.advance(hub, job)
    except hub.failures as error:
        name = "A tenant's erasure" if is_erasure else f"A job of endpoint {job.app_id!r}"
        logger.warning("%s will be tried again: %s", name, first_line(error))
        return None
