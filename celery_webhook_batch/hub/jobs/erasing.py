"""Runs the job that erases a tenant, a page at a time. `erasure/tenant_erasure.py` starts it.

The job makes two passes over all of the tenant's data. Between them it waits, because some data can
still be written after `erase_tenant` was called. That data comes from transactions that were open
at the time, from requests that were in flight, and from workers that had yet to save their attempts
and usage counts.

Every step is safe to repeat, so after a crash only the current page is processed again.
"""

from dataclasses import replace
from datetime import datetime, timedelta
from itertools import islice

from ...base.published import timestamp_of
from ...buffer import failed_tests
from ...runtime import actions
from ..context import HubContext
from ..endpoints.redis_sync import LATE_COMMITS
from ..erasure import event_erasure
from ..records import Job, Tombstone, digest
from ..store.tenant_erasure import EndpointStep
from ..tenants.limits import DEFAULT_LIMITS

_ENDPOINTS_IN_A_PAGE = 50


def last_check_at(hub: HubContext, job: Job) -> datetime:
    """Return when a tenant's erasure should make its second pass over the tenant's data.

    The second pass erases what was still being written during the first. The wait is long enough
    for any request that was in flight to end, since no request lasts longer than `claim_timeout`.
    """
    return job.until + max(LATE_COMMITS, timedelta(seconds=2 * hub.settings.claim_timeout))


def is_waiting(hub: HubContext, job: Job) -> bool:
    """Return whether the job is a tenant's erasure that has nothing to do until a later time."""
    return job.kind == "await_late" and hub.store.now() < last_check_at(hub, job)


def advance(hub: HubContext, job: Job) -> Job | None:
    """Do the job's next page, and return the job as it is then.

    Return `None` if the job has ended, has to wait, or is being advanced by another process.
    """
    store = hub.store
    if is_waiting(hub, job):
        return None
    with store.long_work(), store.atomic():
        if store.job(job.id, lock=True) != job:
            return None
        advanced = (
            _begin_round(hub, job)
            or _purge_redis(hub, job)
            or _delete_history(hub, job)
            or _erase_events(hub, job)
            or _delete_account_rows(hub, job)
        )
        if not advanced:
            _end_round(hub, job)
            return None
        store.save_job(advanced := replace(advanced, advanced_at=store.now()))
        return advanced


# Each step returns the job with its new progress, or `None` if it found nothing to do.


def _begin_round(hub: HubContext, job: Job) -> Job | None:
    if job.advanced_at is None:  # A first page runs after the commit, however late that was.
        return replace(job, until=hub.store.now())
    if job.kind != "await_late":
        return None
    hub.store.set_endpoint_step(hub.store.erased_endpoints(job).values(), EndpointStep.REDIS)
    return replace(job, kind="erase_late", position=0)


def _purge_redis(hub: HubContext, job: Job) -> Job | None:
    """Delete the Redis data of the next page of the erased tenant's endpoints.

    The endpoints' unsent mails, their jobs and their pending updates of Redis are deleted from the
    database too. Return the job, or `None` if no endpoint is left for this step.
    """
    store = hub.store
    if not (row_ids := _next_endpoints(hub, job, EndpointStep.REDIS)):
        return None
    # An endpoint exists if somebody has restored its row.
    store.forget_erased_endpoints([row_ids.pop(kept.app_id) for kept in store.endpoints(row_ids)])
    for app_id in row_ids:
        actions.act(hub.runtime, "purge", app_id)
        failed_tests.forget(hub.runtime.scripts, app_id)
        hub.runtime.eraser.forget_rate(app_id)
    # This keeps the attempts that are in flight out of the history.
    store.add_tombstone(Tombstone([*row_ids, _label(job)], "", hub.redis_time()))
    store.delete_pending_work(row_ids)
    store.set_endpoint_step(row_ids.values(), EndpointStep.HISTORY)
    return job


def _delete_history(hub: HubContext, job: Job) -> Job | None:
    if not (row_ids := _next_endpoints(hub, job, EndpointStep.HISTORY)):
        return None
    if hub.store.delete_request_page(row_ids):
        hub.store.set_endpoint_step(row_ids.values(), EndpointStep.NOTHING)
    return job


def _erase_events(hub: HubContext, job: Job) -> Job | None:
    """Erase the next page of the tenant's events.

    The events are also removed from the endpoints that get all tenants' events.
    """
    store = hub.store
    positions, has_more = store.next_tenant_events(job)
    late = store.late_commits(job, [position for position in positions if position > job.last])
    store.delete_keys_of_events(job, store.event_ids_at(late))
    known = [position for position in positions if position <= job.last]
    if not (known or late or has_more):
        return None
    erased = event_erasure.erase_page(hub, store.event_ids_at([*known, *late]), _label(job))
    return replace(job, position=positions[-1], in_line=job.in_line + erased)


def _delete_account_rows(hub: HubContext, job: Job) -> Job | None:
    limit_keys = [digest(job.tenant, kind) for kind in DEFAULT_LIMITS]
    return job if hub.store.delete_account_page(job, limit_keys) else None


def _end_round(hub: HubContext, job: Job) -> None:
    """Finish one pass of a tenant's erasure, by erasing the tenant's events from the outbox.

    After the first pass, the job normally waits and then makes a second pass, which erases what was
    still being written during the first. After the second pass, or if none is needed, the job ends
    and its row is deleted.

    Nothing is done if Redis may still hold some of the erased events, so the pass ends at a later
    call. The tenant's own endpoints are purged by now, but an endpoint for all tenants can still
    have copies in Redis.
    """
    store = hub.store
    if any(time <= (job.advanced_at or job.until) for time in store.erasure_times().values()):
        return
    row_ids = store.erased_endpoints(job)

    def is_erased(app_id: str | None, tenant: str | None, event: str) -> bool:
        if tenant != job.tenant:
            return app_id in row_ids
        return datetime.fromisoformat(str(timestamp_of(event))) <= job.since.astimezone()

    if hub.outbox:
        hub.outbox.erase(is_erased, dry_run=False)
    # If no endpoint could get the tenant's events, nothing of the tenant can be on its way.
    if job.kind == "erase_tenant" and (row_ids or store.app_ids("all_tenants")):
        store.save_job(replace(job, kind="await_late"))
        return
    store.remove_from_tombstones(row_ids, _label(job))
    store.remove_from_deletions(job.tenant)
    store.forget_erased_endpoints(row_ids.values())
    store.delete_job(job)


def _next_endpoints(hub: HubContext, job: Job, step: EndpointStep) -> dict[str, int]:
    """Return a page of the erased tenant's endpoints for which `step` is the next thing to do.

    The result maps each app id to the id of the row that tracks the endpoint's erasure.
    """
    return dict(islice(hub.store.erased_endpoints(job, step).items(), _ENDPOINTS_IN_A_PAGE))


def _label(job: Job) -> str:
    """Return the label by which a tenant's erasure finds the tombstones that it has added.

    A tombstone is a row that keeps erased events from being recorded in the history again. The
    label is stored in its list of app ids.
    """
    return f"erasure-{job.app_id}"
