"""Starts the erasure of a tenant, and reports its progress.

`erase_tenant` deletes the tenant's endpoints, plan and usage, revokes its portal links, and adds a
job, all in one transaction. That job, which `hub/jobs/erasing.py` runs, deletes everything else a
page at a time. Data that is written under the tenant's name after the call is taken to belong to a
new tenant, and is not erased.

The job's fields have these meanings:

    app_id          The digest of the tenant's name.
    kind            The job's phase. See `JobKind`.
    since, until    When `erase_tenant` was called, and when its commit was observed.
    total           How many endpoints were deleted.
    in_line         How many events have been erased so far.
    position        The row id of the last event that the job has looked at.
    last            The row id of the tenant's newest event when `erase_tenant` was called.
    first_position  The row id of the tenant's newest audit entry at that time.
"""

import logging
import time
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta, timezone
from functools import partial

from ...base.text import plural
from ...errors import WrongState
from ..context import HubContext, first_line
from ..endpoints.validation import tenant_argument
from ..jobs import erasing, selection
from ..records import Count, Job, digest
from ..store.tenant_erasure import EndpointStep
from ..tenants import audit
from .event_erasure import remove_dismissed_from_redis, require_no_snapshot

logger = logging.getLogger(__name__)

#: Redis and the database keep nothing of a deleted endpoint for longer than this.
_TRACES_LAST = timedelta(days=7)
#: The call does at most this many pages, and starts no page after this many seconds.
_PAGES_IN_THE_CALL, _SECONDS_IN_THE_CALL = 10, 1
#: With more events or endpoints than this, the call leaves all of the deleting to workers.
_SMALL = 500


@dataclass(frozen=True)
class TenantErasure:
    """The progress of a tenant's erasure, as it was when this object was created."""

    tenant: str
    #: How many endpoints were deleted, and how many events have been erased so far.
    endpoints: int
    events: int
    #: How many of the events that existed at the call are still to be erased.
    remaining: Count
    #: Whether everything that has been found is erased. The job may still wait for late writers.
    is_erased: bool
    #: Whether the job has ended, so that nothing of the tenant is left.
    is_finished: bool
    #: While the job waits for late writers, when it will look for the last time.
    last_check_at: datetime | None
    #: When `erase_tenant` was called, in seconds since the epoch.
    called_at: float = field(repr=False, compare=False)
    hub: HubContext = field(repr=False, compare=False)

    def refreshed(self) -> "TenantErasure":
        """Return a new `TenantErasure` with the present progress.

        If the erasure's job has ended, the result is marked as finished. Its counts `endpoints` and
        `events` are then copied from this object, since the job's row is gone. Raises `WrongState`
        if the transaction that called `erase_tenant` was rolled back, or has yet to commit.
        """
        # The call also revoked the tenant's links, and that row outlives the job.
        if (self.hub.store.links_revoked_until(digest(self.tenant)) or 0) < self.called_at:
            raise WrongState("Nothing was erased: the call was rolled back, or has yet to commit.")
        return progress(self.hub, self.tenant) or replace(
            self, remaining=Count(0), is_erased=True, is_finished=True, last_check_at=None
        )

    def describe(self) -> list[str]:
        """Return two sentences for staff: what has been erased, and what is left to do."""
        done = f"Erased {plural(self.endpoints, 'endpoint')} and {plural(self.events, 'event')}."
        if self.is_finished:
            return [done, "The erasure is finished."]
        if self.last_check_at:
            at = f"{self.last_check_at.astimezone(timezone.utc):%Y-%m-%d %H:%M:%S} UTC"
            rest = f"After {at}, a worker will erase anything that was written late, and finish."
            return [done, rest]
        if self.remaining:
            return [done, f"Workers have yet to erase {_events_text(self.remaining)}."]
        return [done, "Workers have yet to finish the erasure."]


def erase_tenant(hub: HubContext, tenant: object) -> TenantErasure:
    """Start to erase the tenant, in the caller's transaction if there is one.

    A small tenant's data is erased right after the commit. Otherwise workers erase it.
    """
    name = tenant_argument(tenant)
    require_no_snapshot(hub)
    with hub.store.long_work(), hub.store.atomic():
        job = _start(hub, name)
        reports = [_report(hub, job)]
        hub.store.after_commit(partial(_do_first_pages, hub, job, reports))
    return reports[-1]


def progress(hub: HubContext, tenant: object) -> TenantErasure | None:
    """Return the progress of the tenant's erasure, or `None` if no erasure is running."""
    jobs = hub.store.unfinished_jobs([digest(tenant_argument(tenant))])
    return _report(hub, jobs[0]) if jobs else None


def describe_stakes(hub: HubContext, tenant: str) -> str:
    """Return a phrase for staff that lists what erasing the tenant would erase."""
    endpoints = sum(not endpoint.all_tenants for endpoint in hub.store.endpoints_of(tenant))
    return (
        f"the tenant {tenant!r}, with {plural(endpoints, 'endpoint')}, "
        f"{_events_text(count_events(hub, tenant))}, and its audit log, usage and plan"
    )


def _events_text(count: Count) -> str:
    return ("" if count.is_exact else "more than ") + plural(count, "event")


def count_events(hub: HubContext, tenant: str, after: int = 0, through: int = 2**62) -> Count:
    """Count the tenant's events in a range of row ids. A large count is only a lower bound."""
    most = selection.MOST_COUNTED
    count = hub.store.count_tenant_events(tenant, after, through, most + 1)
    return Count(min(count, most), count <= most)


def _start(hub: HubContext, tenant: str) -> Job:
    """Delete the tenant's endpoints, plan and usage, and return the job that erases the rest.

    If the tenant is already being erased, the existing job starts again from the beginning.
    """
    store, key = hub.store, digest(tenant)
    # This also makes a second erasure of the tenant wait, so that there is only one job.
    endpoints = store.lock_for_adding(tenant, to_delete=True)
    app_ids = [endpoint.app_id for endpoint in endpoints if not endpoint.all_tenants]
    hub.delete_model(app_ids)
    store.delete_endpoints(app_ids)
    actor = audit.current_actor().name
    for app_id in app_ids:
        store.after_commit(partial(hub.on_changed, tenant, app_id, "delete", actor))
    store.delete_standing(tenant)
    earlier = store.lock_job_of(key)
    store.delete_usage(tenant)
    last_event, last_entry = (store.last_row_id(table, tenant) for table in ("events", "audit"))
    now = store.now()
    store.revoke_links(key, now.timestamp())
    job = Job(key, "erase_tenant", now, now, now, tenant=tenant, total=len(app_ids))
    job = replace(job, last=last_event, first_position=last_entry)
    if earlier:
        job = replace(job, id=earlier.id, total=earlier.total + job.total, in_line=earlier.in_line)
        store.save_job(job)
        store.set_endpoint_step(store.erased_endpoints(job).values(), EndpointStep.REDIS)
    else:
        job = store.add_job(job)
    former_ids = store.lately_deleted_endpoints(tenant, now - _TRACES_LAST)
    store.add_erased_endpoints(job, [*app_ids, *former_ids])
    for app_id in store.app_ids("all_tenants"):
        remove_dismissed_from_redis(hub, app_id)
    return job


def _do_first_pages(hub: HubContext, started: Job, reports: list[TenantErasure]) -> None:
    """Do the job's first pages after the commit, and append the new progress to `reports`.

    A failure is logged and not raised, since workers go on with the job.
    """
    hub.has_jobs = True
    if hub.is_captured:
        return
    is_small = max(reports[0].remaining, started.total) <= _SMALL
    deadline = time.monotonic() + _SECONDS_IN_THE_CALL
    try:
        job = hub.store.job(started.id)
        for _ in range(_PAGES_IN_THE_CALL if is_small else 1):
            if not job or not (job := erasing.advance(hub, job)):
                break
            reports.append(replace(reports[0], events=job.in_line))
            if time.monotonic() > deadline:
                break
        reports.append(reports[-1].refreshed())
    except Exception as error:
        logger.warning("Workers will go on with the erasure of a tenant. %s", first_line(error))


def _report(hub: HubContext, job: Job) -> TenantErasure:
    return TenantErasure(
        job.tenant,
        endpoints=job.total,
        events=job.in_line,
        remaining=count_events(hub, job.tenant, job.position, job.last),
        is_erased=job.kind != "erase_tenant",
        is_finished=False,
        last_check_at=erasing.last_check_at(hub, job) if job.kind == "await_late" else None,
        called_at=job.since.timestamp(),
        hub=hub,
    )
