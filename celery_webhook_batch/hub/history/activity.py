"""The attempts of the last day, or of a shorter time if there are very many."""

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
    start: datetime
    delivered: int
    failed: int
    #: In seconds, of the attempts that got an answer.
    response_times: list[float]


class Activity(NamedTuple):
    periods: list[Period]
    #: Of all the periods together.
    seconds: int


def recent(hub: HubContext, app_id: str | None) -> Activity:
    now = hub.store.now()
    midnight = now.replace(hour=0, minute=0, second=0, microsecond=0)
    lengths = (timedelta(seconds=one) for one in _LENGTHS)
    starts = {one: now - (now - midnight) % one - (PERIODS - 1) * one for one in lengths}
    too_early = hub.store.request_time(app_id, min(starts.values()), _MOST_REQUESTS)
    fitting = [one for one, start in starts.items() if not too_early or start > too_early]
    length = max(fitting, default=min(starts))
    start, found = starts[length], defaultdict[int, list[Timing]](list)
    for one in hub.store.timings(app_id, start):
        found[min((one.at - start) // length, PERIODS - 1)].append(one)
    periods = [_period(start + n * length, found[n]) for n in range(PERIODS)]
    return Activity(periods, PERIODS * length.seconds)


def _period(start: datetime, attempts: list[Timing]) -> Period:
    delivered = sum(one.delivered for one in attempts)
    times = [one.duration for one in attempts if one.status]
    return Period(start, delivered, len(attempts) - delivered, times)
