"""What an operator can see. It joins what Redis holds with what the database holds."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, chain

from celery import Celery

from ..base.encoding import SEPARATOR, AppId, clean_app_id
from ..buffer.claims import DURATION_BUCKETS
from ..buffer.inspection import AppStatus, Attempt, StoredEvent, unjoin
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
    inspection, owner = runtime.inspection, None if tenant is None else str(tenant)
    wanted = None if app_ids is None else list(map(clean_app_id, app_ids))
    if runtime.hub and not redis_only:
        found = runtime.hub.statuses(wanted, owner)
    else:
        names = inspection.active_apps() if wanted is None else wanted
        found = inspection.statuses(names if owner is None else [])
        found = [replace(status, in_outbox=None) for status in found] if redis_only else found
    # An app whose only trace is a transaction that is committing just now has nothing to show.
    found = [
        one for one in found if one.failing or (not failing and (wanted or owner or one.events))
    ]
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
