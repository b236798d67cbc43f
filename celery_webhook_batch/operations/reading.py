"""What an operator can see. It joins what Redis holds with what the database holds."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, chain

from celery import Celery

from ..base.encoding import SEPARATOR, AppId, clean_app_id
from ..buffer.claims import DURATION_BUCKETS
from ..buffer.inspection import AppStatus, Attempt, StoredEvent, unjoin
from ..config import plugins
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


def _with_outboxes(stored: AppStatus, outboxes: list[dict[str, plugins.Backlog]]) -> AppStatus:
    for backlog in filter(None, (outbox.get(stored.app_id) for outbox in outboxes)):
        stored = replace(
            stored,
            state="scheduled" if stored.state == "idle" else stored.state,
            events=stored.events + backlog.events,
            in_outbox=stored.in_outbox + backlog.events,
            oldest_age=max(stored.oldest_age or 0, backlog.oldest_age),
        )
    return stored


def _summaries(app_ids: list[str] | None, tenant: str | None) -> dict[str, plugins.Summary]:
    return {
        name: one
        for log in plugins.event_logs
        for name, one in log.summaries(app_ids, tenant).items()
    }


def _with_summary(stored: AppStatus, summary: plugins.Summary | None) -> AppStatus:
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
    app: Celery | None = None,
) -> list[AppStatus]:
    """These apps, a tenant's, or all that have work or trouble; the worst first."""
    inspection = runtime_of(app).inspection
    wanted = None if app_ids is None else list(map(clean_app_id, app_ids))
    summaries = _summaries(wanted, None if tenant is None else str(tenant))
    if tenant is not None:
        wanted = list(summaries)
    outboxes = [store.backlogs(wanted) for store in plugins.transaction_stores]
    names = wanted
    if names is None:
        others = {*inspection.active_apps(), *chain(*outboxes)} - summaries.keys()
        names = [*summaries, *others]
        summaries |= _summaries(list(others), None)
    found = [
        _with_outboxes(_with_summary(one, summaries.get(one.app_id)), outboxes)
        for one in inspection.statuses(names)
    ]
    # An app whose only trace is a transaction that is committing just now has nothing to show.
    found = [one for one in found if one.failing or (not failing and (wanted or one.events))]
    return sorted(
        found,
        key=lambda one: (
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
    in_outbox = (joined for store in plugins.transaction_stores for joined in store.peek(name))
    events = chain(
        inspection.dead_letters(name),
        (event for joined in in_doubt for event in unjoin("in doubt", None, joined)),
        _from_the_log(name, "set_aside", "dead", seen=()),
        _with_the_log(name, inspection.undelivered(name)),
        (event for joined in in_outbox for event in unjoin("outbox", None, joined)),
    )
    return (event for event in events if wanted in event.json.casefold())


def _from_the_log(
    app_id: str, outcome: str, place: str, seen: Container[int]
) -> Iterator[StoredEvent]:
    log = plugins.event_log_of(app_id)
    texts = log.peek(app_id, outcome) if log else ()
    return (StoredEvent(place, None, text) for text in texts if hash(text) not in seen)


def _with_the_log(app_id: str, in_redis: Iterable[StoredEvent]) -> Iterator[StoredEvent]:
    seen = set()
    for event in in_redis:
        seen.add(hash(event.json))
        yield event
    yield from _from_the_log(app_id, "waiting", "waiting", seen)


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
