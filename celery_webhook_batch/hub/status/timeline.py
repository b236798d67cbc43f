"""Samples delivery as a whole each minute, and sums the samples up by period for the console."""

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
    """What the samples tell about a stretch of time. `None` means that they tell nothing."""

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
        """Return the seconds after publishing within which this share of the events arrived."""
        counts = zip(_WAIT_BOUNDS, accumulate(self.delivered_by_wait), strict=True)
        enough = share * sum(self.delivered_by_wait)
        return next((bound for bound, count in counts if count and count >= enough), None)

    def add(self, earlier: Sample | None, sample: Sample) -> None:
        """Count a sample, with the deliveries since the `earlier` one if that is given."""
        self.backlog = max(sample.backlog, self.backlog or 0)
        if earlier:
            self.seconds_known += sample.time - earlier.time
            self.delivered += sample.delivered - earlier.delivered
            for index, count in enumerate(sample.delivered_by_wait):
                self.delivered_by_wait[index] += count - earlier.delivered_by_wait[index]


def backlog_of(statuses: Iterable[AppStatus]) -> int:
    """Count the events that wait for endpoints which nobody has stopped on purpose."""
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
    """Divide the `seconds` from `start` into `count` periods, and sum the samples up in them.

    The deliveries between two samples are unknown if the samples are far apart, as when no worker
    ran, or if Redis has lost its counters.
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
