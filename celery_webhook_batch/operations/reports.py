"""An operator's read-only views of endpoints, which combine Redis's data with the database's."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, chain

from celery import Celery

from ..base.encoding import SEPARATOR, AppId, clean_app_id
from ..buffer.claims import DURATION_BUCKETS
from ..buffer.inspection import AppStatus, Attempt, StoredEvent, stored_events
from .common import known_endpoint, runtime_of

STATES = ("scheduled", "sending", "waiting", "paused", "suspended", "idle")
OUTCOMES = ("delivered", "rejected", "error", "abandoned")


@dataclass(frozen=True)
class Metrics:
    """A snapshot of delivery over all endpoints and workers, as exported to Prometheus."""

    #: The status of each endpoint that has waiting events, a failure, a pause or dead letters.
    apps: list[AppStatus]
    #: How many attempts were "delivered", were "rejected" with another HTTP status, ended in an
    #: "error" with no status, or were "abandoned" by a worker that was lost.
    attempts: dict[str, int]
    events_delivered: int
    #: A histogram of attempts' durations, as (upper bound in seconds, attempts at or under it).
    duration_buckets: list[tuple[str, int]]
    #: The seconds that all attempts took together.
    duration_sum: float
    #: Seconds since the periodic `recover` task last ran, or `None` if it has not run.
    recovery_age: float | None

    @property
    def apps_by_state(self) -> dict[str, int]:
        """Count the endpoints of `apps` in each state, such as "sending" or "paused".

        A suspended tenant's endpoints count as "suspended", and not as "paused".
        """
        counts = Counter(
            "suspended" if status.paused_reason == "suspended" else status.state
            for status in self.apps
        )
        return {state: counts[state] for state in STATES}


def status(app_id: AppId, *, app: Celery | None = None) -> AppStatus:
    """Return an endpoint's state, backlog, last error and dead letters.

    Raises `UnknownApp` if the app id is unknown, and `DatabaseUnavailable` if the answer depends on
    a database that cannot be read.
    """
    runtime, clean_id = known_endpoint(app_id, app)
    return statuses([clean_id], app=runtime.celery_app)[0]


def statuses(
    app_ids: Iterable[AppId] | None = None,
    *,
    failing: bool = False,
    tenant: AppId | None = None,
    redis_only: bool = False,
    app: Celery | None = None,
) -> list[AppStatus]:
    """Return the statuses of several endpoints, with the worst first.

    The endpoints are those of `app_ids` or of `tenant`, or by default all that have waiting events
    or trouble. `failing` keeps only endpoints that have an error, a pause or dead letters.

    Raises `DatabaseUnavailable` if the database cannot be read, rather than leave stored endpoints
    out or count them as empty. With `redis_only`, the database is not asked.
    """
    runtime = runtime_of(app)
    inspection, tenant_id = runtime.inspection, None if tenant is None else str(tenant)
    wanted_ids = None if app_ids is None else list(map(clean_app_id, app_ids))
    if runtime.hub and not redis_only:
        results = runtime.hub.statuses(wanted_ids, tenant_id)
    else:
        ids_in_redis = inspection.active_apps() if wanted_ids is None else wanted_ids
        results = inspection.statuses(ids_in_redis if tenant_id is None else [])
        results = [replace(status, in_outbox=None) for status in results] if redis_only else results
    # Leave out an endpoint that is listed only because a transaction is committing events for it
    # just now. It has nothing to show yet.
    results = [
        status
        for status in results
        if status.failing or (not failing and (wanted_ids or tenant_id or status.events))
    ]
    return sorted(
        results,
        key=lambda status: (
            # These come last, since they wait for the customer and not for the operator.
            status.paused_reason in ("suspended", "unverified", "poll"),
            status.state != "paused",
            not status.attempts,
            not status.dead_letters,
            -(status.oldest_age or 0),
            status.app_id,
        ),
    )


def log(app_id: AppId, *, app: Celery | None = None) -> list[Attempt]:
    """Return up to 100 of an endpoint's delivery attempts of the last week, newest first.

    Raises `UnknownApp` if the app id is unknown.
    """
    runtime, clean_id = known_endpoint(app_id, app)
    return runtime.inspection.attempts(clean_id)


def peek(app_id: AppId, *, grep: str = "", app: Celery | None = None) -> Iterator[StoredEvent]:
    """Iterate over an endpoint's dead letters, and then over its undelivered events in order.

    Nothing is changed. With `grep`, only events whose JSON contains that text, ignoring case, are
    included. Raises `UnknownApp` if the app id is unknown.
    """
    runtime, clean_id = known_endpoint(app_id, app)
    inspection, wanted = runtime.inspection, grep.casefold()
    in_doubt = (
        SEPARATOR.join(append.events) for append in runtime.prepared_events.in_doubt(clean_id)
    )
    hub, outbox = runtime.routes.hub_of(clean_id), runtime.hub and runtime.hub.outbox
    events = chain(
        inspection.dead_letters(clean_id),
        (event for joined in in_doubt for event in stored_events("in doubt", None, joined)),
        (
            StoredEvent("dead", None, text)
            for text in (hub.peek(clean_id, "set_aside") if hub else ())
        ),
        _merge_undelivered(
            inspection.undelivered(clean_id), hub.peek(clean_id, "waiting") if hub else ()
        ),
        (
            event
            for joined in (outbox.peek(clean_id) if outbox else ())
            for event in stored_events("outbox", None, joined)
        ),
    )
    return (event for event in events if wanted in event.json.casefold())


def _merge_undelivered(
    in_redis: Iterable[StoredEvent], in_log: Iterable[str]
) -> Iterator[StoredEvent]:
    """Yield the undelivered events in Redis, and then those that are only in the database."""
    seen = set()
    for event in in_redis:
        seen.add(hash(event.json))
        yield event
    yield from (StoredEvent("waiting", None, text) for text in in_log if hash(text) not in seen)


def metrics(*, app: Celery | None = None) -> Metrics:
    """Return the delivery counters of all workers, and the status of each active endpoint.

    Raises `DatabaseUnavailable` if the database of stored endpoints cannot be read.
    """
    inspection = runtime_of(app).inspection
    counters = inspection.counters()
    cumulative = accumulate(counters[f"duration:{bucket}"] for bucket in DURATION_BUCKETS)
    return Metrics(
        statuses(app=app),
        {outcome: counters[f"attempts:{outcome}"] for outcome in OUTCOMES},
        counters["events_delivered"],
        list(zip(DURATION_BUCKETS, cumulative, strict=True)),
        counters["duration_ms"] / 1000,
        runtime_of(app).schedule.heartbeat().age,
    )
