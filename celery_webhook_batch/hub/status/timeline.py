"""Records the total backlog and the number of deliveries once a minute, across all endpoints.

The console's timeline shows these samples, summed up by period.
"""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

from ...buffer.claims import DELIVERY_TIME_BOUNDS_MS
from ...buffer.inspection import AppStatus
from ...buffer.timeline import SECONDS_BETWEEN_SAMPLES, Sample
from ...errors import BufferFull
from ..context import HubContext
from .statuses import read_statuses

_WAIT_BOUNDS = [*(bound / 1000 for bound in DELIVERY_TIME_BOUNDS_MS), math.inf]


@dataclass
class Period:
    """The backlog and the deliveries in one interval of the timeline, computed from samples.

    A figure is `None` if no sample provides it.
    """

    #: In seconds since the epoch.
    start: float
    #: The most events that were seen waiting.
    backlog: int | None = None
    #: For how many of the period's seconds the deliveries are known.
    seconds_known: float = 0
    delivered: int = 0
    delivered_by_wait: list[int] = field(default_factory=lambda: [0] * len(_WAIT_BOUNDS))

    @property
    def per_minute(self) -> float | None:
        """How many events were delivered in a minute, on average."""
        return 60 * self.delivered / self.seconds_known if self.seconds_known else None

    def wait_within(self, share: float) -> float | None:
        """Return a percentile of the time from publishing to delivery, in seconds.

        With a `share` of 0.95, for example, 95% of the period's delivered events took at most that
        long. The result is `None` if no delivery is known.
        """
        counts = zip(_WAIT_BOUNDS, accumulate(self.delivered_by_wait), strict=True)
        enough = share * sum(self.delivered_by_wait)
        return next((bound for bound, count in counts if count and count >= enough), None)

    def add(self, earlier: Sample | None, sample: Sample) -> None:
        """Add a sample's backlog to the period, and the deliveries made since the `earlier` sample.

        If `earlier` is `None`, no deliveries are added.
        """
        self.backlog = max(sample.backlog, self.backlog or 0)
        if earlier:
            self.seconds_known += sample.time - earlier.time
            self.delivered += sample.delivered - earlier.delivered
            for index, count in enumerate(sample.delivered_by_wait):
                self.delivered_by_wait[index] += count - earlier.delivered_by_wait[index]


def backlog_of(statuses: Iterable[AppStatus]) -> int:
    """Count the waiting events of all endpoints, except those that were stopped deliberately.

    An endpoint that was paused because of its failures is included.
    """
    return sum(status.events for status in statuses if not status.is_stopped_on_purpose)


def take_sample(hub: HubContext, statuses: Iterable[AppStatus]) -> Sample:
    """Return a sample of this moment, given the status of every endpoint that has events."""
    counters = hub.runtime.inspection.counters()
    counts = [counters[f"delivery_time:{bound}"] for bound in [*DELIVERY_TIME_BOUNDS_MS, "more"]]
    now = hub.runtime.schedule.now()
    return Sample(now, backlog_of(statuses), counters["events_delivered"], counts)


def record_if_due(hub: HubContext) -> None:
    """Add a sample to the timeline, unless some worker has done so within the last minute."""
    with suppress(BufferFull):  # A full Redis is reported where it holds events up.
        if hub.runtime.timeline.claim_turn():
            hub.runtime.timeline.add(take_sample(hub, read_statuses(hub, None)))


def summarise(
    hub: HubContext, samples: Sequence[Sample], start: float, seconds: float, count: int
) -> list[Period]:
    """Divide a span of time into `count` equal periods, and add each sample to its period.

    The span begins at `start` and lasts `seconds`. The number of deliveries between two samples is
    the difference between their counters. It is treated as unknown if the samples are far apart,
    for example because no worker ran, or if Redis has lost its counters.
    """
    longest_gap = 3 * max(SECONDS_BETWEEN_SAMPLES, hub.settings.recovery_interval)
    periods = [Period(start + index * seconds / count) for index in range(count)]
    for earlier, sample in pairwise([*samples[:1], *samples]):
        counts = zip(_counts_of(earlier), _counts_of(sample), strict=True)
        is_continuous = 0 < sample.time - earlier.time <= longest_gap and all(
            before <= after for before, after in counts
        )
        if sample.time >= start:
            index = min(int((sample.time - start) * count / seconds), count - 1)
            periods[index].add(earlier if is_continuous else None, sample)
    return periods


def _counts_of(sample: Sample) -> list[int]:
    return [sample.delivered, *sample.delivered_by_wait]
