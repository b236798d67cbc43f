"""Starts the jobs that queue or dismiss an endpoint's past events.

Each call counts the job's events, does the first page, and leaves the other pages to workers.
"""

from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Literal

from ...base.language import tr
from ...errors import ConfigurationError, WrongState
from ...runtime import actions
from ..context import HubContext
from ..endpoints.changes import lock_endpoint, require_enabled
from ..endpoints.record import EndpointRecord
from ..erasure import event_erasure
from ..records import Count, Job, JobKind
from ..tenants import audit
from . import advancing, selection

Period = tuple[datetime, datetime]
#: The kinds of job that send the events of a period.
PeriodKind = Literal["recover", "backfill"]


def send_period(
    hub: HubContext, app_id: str, kind: PeriodKind, period: Period, *, everything: bool = False
) -> Job:
    """Start a job that sends a period's events to an enabled endpoint.

    If the endpoint is paused, it stays paused.
    """
    with hub.store.long_work(), hub.store.atomic():
        endpoint = require_enabled(lock_endpoint(hub, app_id))
        since, until = period
        audit.record(hub, endpoint, kind, since=since, until=until, everything=everything or None)
        return _start_sending(hub, _new_job(hub, endpoint, kind, period, everything), endpoint)


def count_period(
    hub: HubContext, endpoint: EndpointRecord, kind: PeriodKind, period: Period, *, everything: bool
) -> Count:
    """Count the events that `send_period` would send now, without starting a job."""
    job = _new_job(hub, endpoint, kind, period, everything)
    return Count(0) if job.is_finished else selection.look_ahead(hub, job, endpoint).count(job)


def catch_up(hub: HubContext, endpoint: EndpointRecord) -> Job:
    """Start a job that sends the events which the endpoint missed while it was disabled.

    Call this in the transaction that has locked the endpoint's row and set its `catches_up`.
    """
    audit.record(hub, endpoint, "catch_up")
    return _start_sending(hub, _new_job(hub, endpoint, "catch_up"), endpoint)


def queue_late_commits(hub: HubContext, app_id: str) -> bool:
    """Queue the events that an endpoint's catch-up missed because they were committed late.

    A catch-up is the job that sends what an endpoint missed while it was disabled. It can overlook
    an event as follows. A publishing transaction finds the endpoint disabled, and records its event
    as `not_sent`. The endpoint is then enabled, and the catch-up runs before that transaction
    commits.

    Return whether this call tried to queue such events. It does not try while the endpoint has an
    unfinished job, which may be about to queue the same events, or while another transaction has
    locked the endpoint.
    """
    store = hub.store
    if store.unfinished_jobs([app_id]):
        return False
    with store.atomic():
        for endpoint in store.lock_endpoints([app_id], wait=False):
            if endpoint.enabled and endpoint.catches_up:
                _start(hub, _new_job(hub, endpoint, "catch_up"), endpoint, is_shown=False)
                return True
    return False


def dismiss_all(hub: HubContext, app_id: str, *, waiting: bool) -> Job:
    """Start a job that dismisses the endpoint's events that are set aside or were not sent.

    With `waiting`, the job also dismisses the waiting events, and the endpoint's unfinished jobs
    are ended, so that they queue no more events. Without `waiting`, raise `WrongState` if an
    unfinished `recover` or `catch_up` job is queueing the endpoint's missed events.
    """
    store = hub.store
    if waiting and store.sees_a_snapshot():
        raise ConfigurationError(
            "Nothing was dismissed, since this transaction would miss what workers have queued "
            "since it began. Make the call outside it, or use the isolation level READ COMMITTED."
        )
    with store.atomic():
        endpoint = lock_endpoint(hub, app_id)
        earlier_jobs = store.unfinished_jobs([app_id])
        if not waiting and any(job.kind in ("recover", "catch_up") for job in earlier_jobs):
            raise WrongState(
                tr("Missed events are being queued just now, so nothing was dismissed. Try again.")
            )
        audit.record(hub, endpoint, "dismiss_all", waiting=waiting or None)
        for job in earlier_jobs:  # End the jobs that the new job overrules or takes over.
            if waiting or (job.kind == "dismiss" and not job.everything):
                store.save_job(replace(job, position=job.last, total=job.in_line, is_exact=True))
        job = _start(hub, _new_job(hub, endpoint, "dismiss", everything=waiting), endpoint)
        if waiting and job.id and not endpoint.polls:
            event_erasure.remove_dismissed_from_redis(hub, app_id)
    return job


def _new_job(
    hub: HubContext,
    endpoint: EndpointRecord,
    kind: JobKind,
    period: Period | None = None,
    everything: bool = False,
) -> Job:
    """Return a new, unsaved job, with the range of event row ids that it must go through.

    If there is no event for the job, the returned job is already finished.
    """
    now = hub.store.now()
    since, until = period or (now, now)
    job = Job(endpoint.app_id, kind, since, until, now, everything, endpoint.tenant)
    first, last = hub.store.job_range(job, endpoint.tenant_of_events) or (1, 0)
    return replace(job, first_position=first, position=first - 1, last=last)


def _start_sending(hub: HubContext, job: Job, endpoint: EndpointRecord) -> Job:
    """Start a job that sends past events, ahead of the newer events that Redis already holds."""

    def empty_window() -> None:
        # If Redis is down, only the order suffers: the events that it holds go first.
        with suppress(*hub.failures):
            actions.act(hub.runtime, "empty_window", job.app_id)

    started = _start(hub, job, endpoint)
    if started.id and not (endpoint.polls or hub.is_captured):
        hub.store.after_commit(empty_window)
    return started


def _start(hub: HubContext, job: Job, endpoint: EndpointRecord, *, is_shown: bool = True) -> Job:
    """Count a new job's events, process its first page, save the job, and return it.

    The caller must have locked the endpoint's row. A job that its first page finishes leaves no
    work for the workers, so the only reason to save it is to show people its result. Such a job is
    saved only if it had any events and `is_shown` is true.
    """
    store = hub.store
    if job.is_finished:
        return job
    earlier_jobs = store.unfinished_jobs([job.app_id])
    for earlier in earlier_jobs:
        if _covers(earlier, job):
            return earlier
    ahead = selection.look_ahead(hub, job, endpoint)
    count = ahead.count(job)
    job = replace(job, total=int(count), is_exact=count.is_exact)
    if count.is_exact and not (ahead.changed or ahead.has_withheld):
        return replace(job, position=job.last)
    if not earlier_jobs:
        job = advancing.apply(hub, job, endpoint, ahead.first_page()) or job
    if job.is_finished and not (job.total and is_shown):
        return job
    if not job.has_period:  # These kinds have no rate limit, so their rows must not pile up.
        store.delete_finished_jobs(job.app_id, job.kind)
    hub.has_jobs = hub.has_jobs or not job.is_finished
    if not earlier_jobs:
        return store.add_job(job)
    # The earlier jobs may take some of these events, so the row's total is left for the job's end.
    uncounted = store.add_job(replace(job, total=0, is_exact=False))
    has_same_outcome = all(
        (other.kind == "dismiss") == (job.kind == "dismiss") for other in earlier_jobs
    )
    return replace(job, id=uncounted.id) if has_same_outcome else uncounted


def _covers(earlier: Job, job: Job) -> bool:
    """Return whether `earlier` will do all the work of `job`, so that `job` is not needed.

    That is only ever so if both jobs are of the kind `catch_up`.
    """
    return (
        earlier.kind == job.kind == "catch_up"
        and earlier.position <= job.position
        and earlier.last >= job.last
    )
