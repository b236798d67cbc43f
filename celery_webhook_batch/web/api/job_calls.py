"""The API's handlers for jobs, which send or dismiss many of an endpoint's events."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any

from ...errors import InvalidEvent
from ...hub.errors import NotFound
from ...hub.jobs.progress import Progress, progress
from ...hub.records import SENDING_KINDS, Count, Job, JobKind
from .calls import ApiCall
from .problems import invalid


def send_period(kind: JobKind, call: ApiCall, app_id: str) -> Any:
    """Call the `TenantWebhooks` method `recover` or `backfill`, and return the job's progress."""
    period = {
        "since": call.parse_time("since") or datetime(1971, 1, 1),
        "until": call.parse_time("until"),
    }
    start = partial(getattr(call.service, kind), app_id, **call.values | period)
    try:
        return _start_once(call, kind, app_id, start)
    except InvalidEvent as error:
        raise invalid({"since": str(error)}) from None


def dismiss_all(call: ApiCall, app_id: str) -> Any:
    start = partial(call.service.dismiss_all, app_id, **call.values)
    return _start_once(call, "dismiss", app_id, start)


def last_sending(call: ApiCall, app_id: str) -> Any:
    """Return the progress of the endpoint's latest job that sends past events."""
    app_id = call.service.endpoint(app_id).app_id
    if not (job := call.hub.store.last_job(app_id, SENDING_KINDS)):
        raise NotFound("No call has found past events to send to this endpoint.")
    return _progress_json(progress(call.hub, job))


def last_dismissal(call: ApiCall, app_id: str) -> Any:
    """Return the progress of the endpoint's latest job that dismisses events."""
    if not (job := call.hub.store.last_job(call.service.endpoint(app_id).app_id, ["dismiss"])):
        raise NotFound("No `dismiss_all` call has found events for this endpoint.")
    return _progress_json(progress(call.hub, job))


def _start_once(call: ApiCall, kind: JobKind, app_id: str, start: Callable[[], Job]) -> Any:
    """Call `start` to start a job, and return the job's progress.

    If the request repeats an earlier one with the same idempotency key, start nothing. Return the
    progress of the endpoint's latest job of this kind instead.
    """
    # A repeat gets the latest job of the kind. A job that found no event was not stored.
    action = "dismiss_all" if kind == "dismiss" else kind
    job = call.run_once(action, app_id, start) or call.hub.store.last_job(
        call.service.endpoint(app_id).app_id, [kind]
    )
    return _progress_json(progress(call.hub, job) if job else Progress(Count(0), Count(0)))


def _progress_json(job_progress: Progress) -> dict[str, Any]:
    counts = {name: int(count) for name, count in job_progress._asdict().items()}
    return counts | {"is_exact": job_progress.total.is_exact}
