"""Collects the overall delivery metrics, for Prometheus and for the console.

The metrics include the verdict, which says whether the sending side is at fault.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from celery import Celery

from ..buffer.claims import DELIVERY_TIME_BOUNDS_MS, DURATION_BUCKETS
from ..buffer.inspection import AppStatus
from ..errors import BufferUnavailable, DatabaseUnavailable
from . import verdicts
from .common import runtime_of
from .reports import statuses
from .verdicts import Verdict

STATES = ("scheduled", "sending", "waiting", "paused", "suspended", "idle")
OUTCOMES = ("delivered", "rejected", "error", "abandoned")
_WORST_TENANTS = 10


@dataclass(frozen=True)
class TenantBacklog:
    """The undelivered events of one tenant, summed over its endpoints.

    An endpoint that is defined in the settings has no tenant, so it counts as a tenant by itself.
    """

    tenant: str
    events: int
    #: The age of the oldest undelivered event, in seconds.
    oldest_age: float
    failing_endpoints: int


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
    verdict: Verdict = Verdict()
    #: A histogram of the events' times from publishing to delivery, and those times' sum.
    delivery_time_buckets: Sequence[tuple[str, int]] = (("+Inf", 0),)
    delivery_time_sum: float = 0

    @property
    def sender_delay(self) -> float:
        """The longest time, in seconds, that a due event has been waiting for its attempt.

        An endpoint's own failures, slowness, rate limit or pause do not count.
        """
        return max((status.sender_delay for status in self.apps), default=0)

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

    @property
    def worst_tenants(self) -> list[TenantBacklog]:
        """The ten tenants with the most waiting events.

        Events are not counted if their endpoint was stopped on purpose, such as by a pause.
        """
        by_owner, events = defaultdict(list), Counter[str]()
        for status in self.apps:
            if status.events and not status.is_stopped_on_purpose:
                by_owner[status.owner].append(status)
                events[status.owner] += status.events
        return [
            TenantBacklog(
                owner,
                count,
                max(status.oldest_age or 0 for status in by_owner[owner]),
                sum(bool(status.failing_since) for status in by_owner[owner]),
            )
            for owner, count in events.most_common(_WORST_TENANTS)
        ]


def metrics(*, app: Celery | None = None) -> Metrics:
    """Return the verdict, the counters of all workers, and the status of each active endpoint.

    Raises `BufferUnavailable` or `DatabaseUnavailable` if Redis or the database cannot be read.
    """
    runtime = runtime_of(app)
    counters, apps = runtime.inspection.counters(), statuses(app=runtime.celery_app)
    time_bounds = {f"{bound / 1000:g}": bound for bound in DELIVERY_TIME_BOUNDS_MS}
    return Metrics(
        apps,
        {outcome: counters[f"attempts:{outcome}"] for outcome in OUTCOMES},
        counters["events_delivered"],
        _histogram(DURATION_BUCKETS, (counters[f"duration:{name}"] for name in DURATION_BUCKETS)),
        counters["duration_ms"] / 1000,
        runtime.schedule.heartbeat().age,
        verdicts.judge(runtime, apps),
        _histogram(
            [*time_bounds, "+Inf"],
            (counters[f"delivery_time:{bound}"] for bound in [*time_bounds.values(), "more"]),
        ),
        counters["delivery_time_ms"] / 1000,
    )


def survey(app: Celery | None) -> tuple[Verdict, Metrics | None]:
    """Return the verdict on whether the sending side is at fault, and the metrics.

    If Redis or the database has failed, the verdict reports that, and the metrics are `None`.
    """
    try:
        figures = metrics(app=app)
    except (BufferUnavailable, DatabaseUnavailable) as error:
        return verdicts.of_outage(error), None
    return figures.verdict, figures


def verdict(*, app: Celery | None = None) -> Verdict:
    """Return whether the sending side is at fault, and why.

    If Redis or the database is down, the result lists that as a fault, and no error is raised.
    """
    return survey(app)[0]


def _histogram(bounds: Sequence[str], counts: Iterable[int]) -> list[tuple[str, int]]:
    return list(zip(bounds, accumulate(counts), strict=True))
