"""The job that deletes the history and the deliveries of an endpoint that has been deleted."""

from dataclasses import replace

from ..context import HubContext
from ..records import Job

#: The call that starts the job does this many pages: one of requests, one of deliveries, and one
#: that finds nothing left.
_PAGES_IN_THE_CALL = 3


def start(hub: HubContext, app_id: str) -> None:
    """Delete a deleted endpoint's rows now if they are few, and otherwise start a job for them."""
    store, now = hub.store, hub.store.now()
    if any(job.kind == "delete" for job in store.unfinished_jobs([app_id])):
        return
    if all(store.purge_page(app_id).rows for _ in range(_PAGES_IN_THE_CALL)):
        store.add_job(Job(app_id, "delete", now, now, now, tenant=store.tenant_of_rows(app_id)))


def advance(hub: HubContext, job: Job) -> Job | None:
    """Delete the next page of rows, and return the job as it is then.

    Return `None` if the job has ended, or if another process is working on it.
    """
    store = hub.store
    with store.atomic():
        if store.job(job.id, lock=True) != job:
            return None
        # The endpoint exists if somebody has restored its row.
        if store.endpoints([job.app_id]) or not (rows := store.purge_page(job.app_id).rows):
            store.delete_job(job)
            return None
        job = replace(job, in_line=job.in_line + rows, advanced_at=store.now())
        store.save_job(job)
        return job
