"""What an operator can see. It joins what Redis holds with what the database holds."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import accumulate, chain

from celery import Celery

from ..base.encoding import SEPARATOR, AppId, clean_app_id
from ..buffer.claims import DURATION_BUCKETS
from ..buffer.inspection import AppStatus, Attempt, StoredEvent, unjoin
from ..delivery.hub import Backlog, Summary
from ..errors import DatabaseUnavailable
from .common import known_app, runtime_of

STATES = ("scheduled", "sending", "waiting", "paused", "idle")
OUTCOMES = ("delivered", "rejected", "error", "abandoned")


@dataclass(frozen=True)
class Metrics:
    #: The apps with work or trouble.
    apps: list[AppStatus]
    #: Attempts by outcome: delivered, rejected (another status), error (none) or abandoned.
    attempts: dict[str, int]
    events_delivered: int
    #: Upper bounds in seconds, each with the number of attempts at or under it.
    duration_buckets: list[tuple[str, int]]
    duration_sum: float
    recovery_age: float | None

    @property
    def apps_by_state(self) -> dict[str, int]:
        counts = Counter(one.state for one in self.apps)
        return {state: counts[state] for state in STATES}


def status(app_id: AppId, *, app: Celery | None = None) -> AppStatus:
    runtime, name = known_app(app_id, app)
    return statuses([name], app=runtime.celery_app)[0]


def _with_outbox(stored: AppStatus, backlog: Backlog | None, is_complete: bool) -> AppStatus:
    if backlog:
        stored = replace(
            stored,
            state="scheduled" if stored.state == "idle" else stored.state,
            events=stored.events + backlog.events,
            in_outbox=backlog.events,
            oldest_age=max(stored.oldest_age or 0, backlog.oldest_age),
        )
    return stored if is_complete else replace(stored, in_outbox=None)


def _with_summary(stored: AppStatus, summary: Summary | None) -> AppStatus:
    if summary is None:
        return stored
    events = stored.events + max(summary.waiting - stored.rows_in_redis, 0)
    state = "scheduled" if events and stored.state == "idle" else stored.state
    return replace(
        stored,
        state="paused" if summary.hold else state,
        paused_reason=summary.hold or stored.paused_reason,
        events=events,
        oldest_age=max(stored.oldest_age or 0, summary.oldest_age) if events else None,
        last_error=stored.last_error or (summary.error if events else None),
        dead_events=stored.dead_events + summary.set_aside,
        dead_letters=stored.dead_letters + summary.set_aside,
        tenant=summary.tenant,
        host=summary.host,
    )


def statuses(
    app_ids: Iterable[AppId] | None = None,
    *,
    failing: bool = False,
    tenant: AppId | None = None,
    redis_only: bool = False,
    app: Celery | None = None,
) -> list[AppStatus]:
    """These apps, a tenant's, or all that have work or trouble; the worst first.

    Raises `DatabaseUnavailable` rather than leave customers' endpoints out or count them as empty.
    """
    runtime = runtime_of(app)
    inspection, hub = runtime.inspection, None if redis_only else runtime.hub
    wanted = None if app_ids is None else list(map(clean_app_id, app_ids))
    summaries = hub.summaries(wanted, None if tenant is None else str(tenant)) if hub else {}
    if tenant is not None:
        wanted = list(summaries)
    backlogs: Mapping[str, Backlog] = {}
    try:
        backlogs, is_complete = (
            hub.outbox.backlogs(wanted) if hub and hub.outbox else ({}, not redis_only)
        )
    except DatabaseUnavailable:
        if wanted is None or summaries:
            raise
        is_complete = False
    names = wanted
    if names is None:
        others = {*inspection.active_apps(), *backlogs} - summaries.keys()
        names = [*summaries, *others]
        summaries |= hub.summaries(list(others), None) if hub else {}
    found = [
        _with_outbox(
            _with_summary(one, summaries.get(one.app_id)), backlogs.get(one.app_id), is_complete
        )
        for one in inspection.statuses(names)
    ]
    # An app whose only trace is a transaction that is committing just now has nothing to show.
    found = [one for one in found if one.failing or (not failing and (wanted or one.events))]
    return sorted(
        found,
        key=lambda one: (
            one.paused_reason in ("unverified", "poll"),  # Those wait for their customers.
            one.state != "paused",
            not one.attempts,
            not one.dead_letters,
            -(one.oldest_age or 0),
            one.app_id,
        ),
    )


def log(app_id: AppId, *, app: Celery | None = None) -> list[Attempt]:
    """Up to 100 attempts of the last week, newest first."""
    runtime, name = known_app(app_id, app)
    return runtime.inspection.attempts(name)


def peek(app_id: AppId, *, grep: str = "", app: Celery | None = None) -> Iterator[StoredEvent]:
    """Dead letters, then undelivered events in their order; only those with `grep`, in any case."""
    runtime, name = known_app(app_id, app)
    inspection, wanted = runtime.inspection, grep.casefold()
    in_doubt = (SEPARATOR.join(one.events) for one in runtime.prepared_events.in_doubt(name))
    hub, outbox = runtime.routes.hub_of(name), runtime.hub and runtime.hub.outbox
    events = chain(
        inspection.dead_letters(name),
        (event for joined in in_doubt for event in unjoin("in doubt", None, joined)),
        (StoredEvent("dead", None, text) for text in (hub.peek(name, "set_aside") if hub else ())),
        _with_the_rest(inspection.undelivered(name), hub.peek(name, "waiting") if hub else ()),
        (
            event
            for joined in (outbox.peek(name) if outbox else ())
            for event in unjoin("outbox", None, joined)
        ),
    )
    return (event for event in events if wanted in event.json.casefold())


def _with_the_rest(in_redis: Iterable[StoredEvent], in_log: Iterable[str]) -> Iterator[StoredEvent]:
    seen = set()
    for event in in_redis:
        seen.add(hash(event.json))
        yield event
    yield from (StoredEvent("waiting", None, text) for text in in_log if hash(text) not in seen)


def metrics(*, app: Celery | None = None) -> Metrics:
    inspection = runtime_of(app).inspection
    counters = inspection.counters()
    running = accumulate(counters[f"duration:{bucket}"] for bucket in DURATION_BUCKETS)
    return Metrics(
        statuses(app=app),
        {outcome: counters[f"attempts:{outcome}"] for outcome in OUTCOMES},
        counters["events_delivered"],
        list(zip(DURATION_BUCKETS, running, strict=True)),
        counters["duration_ms"] / 1000,
        runtime_of(app).schedule.heartbeat().age,
    )
