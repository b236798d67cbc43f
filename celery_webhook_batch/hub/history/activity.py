"""The data of the activity chart: recent attempts, counted in 24 periods of equal length.

The chart covers the last day, or a shorter time if the day had too many requests to read.
"""

from collections import defaultdict
from datetime import datetime, timedelta
from typing import NamedTuple

from ..context import HubContext
from ..records import Timing

PERIODS = 24
_MOST_REQUESTS = 5000
#: The lengths that a period can have, in seconds.
_LENGTHS = (3600, 900, 300, 60, 10, 1)


class Period(NamedTuple):
    """The attempts in one period of the activity chart."""

    start: datetime
    delivered: int
    failed: int
    #: The durations, in seconds, of the attempts that got a response.
    response_times: list[float]


class Activity(NamedTuple):
    """The periods of the activity chart, oldest first."""

    periods: list[Period]
    #: The length of all the periods together.
    seconds: int


def recent(hub: HubContext, app_id: str) -> Activity:
    """Return the activity chart's data for one endpoint.

    The chart has `PERIODS` periods of equal length, from a second to an hour each. A busy endpoint
    gets shorter periods, to limit how much history is read. The length is the longest in `_LENGTHS`
    with which the whole chart covers at most `_MOST_REQUESTS` requests. If even the shortest length
    covers more, the shortest is used.
    """
    now = hub.store.now()
    midnight = now.replace(hour=0, minute=0, second=0, microsecond=0)
    lengths = (timedelta(seconds=seconds) for seconds in _LENGTHS)
    starts = {
        length: now - (now - midnight) % length - (PERIODS - 1) * length for length in lengths
    }
    too_early = hub.store.nth_latest_request_time(app_id, min(starts.values()), _MOST_REQUESTS)
    fitting = [length for length, start in starts.items() if not too_early or start > too_early]
    length = max(fitting, default=min(starts))
    start, by_period = starts[length], defaultdict[int, list[Timing]](list)
    for attempt in hub.store.timings(app_id, start):
        by_period[min((attempt.at - start) // length, PERIODS - 1)].append(attempt)
    periods = [_period(start + n * length, by_period[n]) for n in range(PERIODS)]
    return Activity(periods, PERIODS * length.seconds)


def _period(start: datetime, attempts: list[Timing]) -> Period:
    delivered = sum(attempt.delivered for attempt in attempts)
    times = [attempt.duration for attempt in attempts if attempt.status]
    return Period(start, delivered, len(attempts) - delivered, times)
