"""Does the pages of the job that erases a tenant. `erasure/tenant_erasure.py` starts that job.

The job makes two rounds through all that a tenant can have. Between them it waits for late
writers: transactions that were open at the call, requests that were in flight, and the attempts and
usage that workers had yet to write. Every step can be repeated, so a crash costs only its page.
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
    """Return when the job's second round is due. No request lasts longer than `claim_timeout`."""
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
    """Delete what Redis holds for some of the endpoints, and their pending work."""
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
    """Erase some of the tenant's events, also from the endpoints that get all tenants' events."""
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
    """Empty the outbox, and then have the job wait for its second round, or end it.

    The round does not end while Redis may hold its events for an endpoint for all tenants.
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
    """Return a page of the job's endpoints that are at this step, as app ids with row ids."""
    return dict(islice(hub.store.erased_endpoints(job, step).items(), _ENDPOINTS_IN_A_PAGE))


def _label(job: Job) -> str:
    """Return the text that marks the job's tombstones, among their app ids."""
    return f"erasure-{job.app_id}"
