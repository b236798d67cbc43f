"""Reports a job's progress, and counts an endpoint's events by delivery state.

The counts treat an event that an unfinished job will queue or dismiss as if that had happened.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ..context import HubContext
from ..records import STALE, UNDELIVERED, Count, DeliveryCounts, Job, State
from . import selection


class Progress(NamedTuple):
    """A job's total number of events, and how many of them have reached each outcome."""

    total: Count
    #: The events that wait to be queued or sent, or that a dismissal has yet to reach.
    remaining: Count
    #: The events that the job queued, and that have since been set aside or dismissed.
    refused: int = 0
    #: The events that the job queued, and that have since become outdated or expired.
    dropped: int = 0


@dataclass(frozen=True, kw_only=True)
class StartedJob(Job):
    """A job as `TenantWebhooks` returns it, which can report its progress."""

    hub: HubContext = field(repr=False, compare=False)

    def remaining(self) -> Count:
        """Count the job's events that have yet to be delivered, set aside, dismissed or dropped."""
        return progress(self.hub, self).remaining


def progress(hub: HubContext, job: Job) -> Progress:
    """Return the job's present progress. `job` may have been read at any earlier time."""
    # A job with no row is over: it found nothing, or it was pruned, or its endpoint was deleted.
    job = hub.store.job(job.id) or replace(job, position=job.last, is_exact=True)
    ahead = _count_ahead(hub, job)
    total = max(job.total, job.in_line + ahead)
    if job.kind == "dismiss":
        return Progress(Count(total, ahead.is_exact), ahead)
    queued = hub.store.count_queued(job, {*UNDELIVERED, *STALE})
    remaining, refused = queued["waiting"] + ahead, queued["set_aside"] + queued["dismissed"]
    dropped = sum(queued[state] for state in STALE)
    if job.is_exact:
        remaining = min(remaining, total)
    else:
        total = max(total, remaining + refused + dropped)
    refused = min(refused, total - remaining)
    return Progress(
        Count(total, job.is_exact),
        Count(remaining, ahead.is_exact),
        refused,
        min(dropped, total - remaining - refused),
    )


def delivery_counts(hub: HubContext, app_ids: Collection[str]) -> dict[str, DeliveryCounts]:
    """Count each endpoint's waiting and set-aside events. Endpoints with neither may be omitted.

    An event that an unfinished job is about to queue counts as waiting, and an event that it is
    about to dismiss does not count.
    """
    jobs_by_endpoint = _unfinished_jobs(hub, app_ids)
    counts = hub.store.tallies(set(app_ids) - jobs_by_endpoint.keys())
    waiting_since = hub.store.waiting_since(jobs_by_endpoint.keys())
    for app_id, jobs in jobs_by_endpoint.items():
        is_exact, first = all(job.is_exact or job.kind == "dismiss" for job in jobs), jobs[0]
        # A count that can only be a lower bound is not worth reading a million rows for.
        waiting = _count_left(hub, jobs, "waiting", None if is_exact else selection.MOST_COUNTED)
        # Later jobs may overlap the first, so only the first job's events are added.
        ahead = 0 if first.kind == "dismiss" else max(first.total - first.in_line, 0)
        set_aside = _count_left(hub, jobs, "set_aside")
        counts[app_id] = DeliveryCounts(
            waiting + ahead, set_aside, waiting_since.get(app_id), is_exact
        )
    return counts


def not_sent(hub: HubContext, app_ids: Collection[str]) -> dict[str, int]:
    """Count each endpoint's deliveries in the state `not_sent`.

    Those that an unfinished job is about to queue or to dismiss are not counted.
    """
    left = {
        app_id: _count_left(hub, jobs, "not_sent")
        for app_id, jobs in _unfinished_jobs(hub, app_ids).items()
    }
    return hub.store.not_sent(set(app_ids) - left.keys()) | left


def count_dropped(hub: HubContext, app_id: str) -> dict[State, Count]:
    """Count the endpoint's stored events that are outdated, and those that are expired.

    A long outage can leave very many, so a large count is only a lower bound.
    """
    most = selection.MOST_COUNTED
    counts = {state: hub.store.count_outside(app_id, state, 0, 0, most + 1) for state in STALE}
    return {state: Count(min(count, most), count <= most) for state, count in counts.items()}


def _count_ahead(hub: HubContext, job: Job) -> Count:
    """Count the events that the job has yet to queue or to dismiss."""
    if job.is_finished:
        return Count(0)
    if job.is_exact:
        return Count(max(job.total - job.in_line, 0))
    for endpoint in hub.store.endpoints([job.app_id]):
        return selection.look_ahead(hub, job, endpoint).count(job)
    return Count(0)


def _unfinished_jobs(hub: HubContext, app_ids: Collection[str]) -> dict[str, list[Job]]:
    by_endpoint = defaultdict(list)
    for job in hub.store.unfinished_jobs(app_ids):
        if job.kind != "delete":
            by_endpoint[job.app_id].append(job)
    return by_endpoint


def _count_left(hub: HubContext, jobs: Sequence[Job], state: State, most: int | None = None) -> int:
    """Count an endpoint's deliveries in `state`, except those that `jobs` will still process.

    `jobs` are the endpoint's unfinished jobs.
    """
    taking = [job for job in jobs if state in job.states]
    # An unsent event behind a catch-up's cursor is a late commit, which is due to be sent too.
    after = min((0 if job.kind == "catch_up" else job.position for job in taking), default=0)
    through = max((job.last for job in taking), default=0)
    return hub.store.count_outside(jobs[0].app_id, state, after, through, most)
