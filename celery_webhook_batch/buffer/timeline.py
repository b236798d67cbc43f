"""Keeps a day's samples of the backlog and the counters, from which the console draws charts."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from .scripts import ScriptRunner

SECONDS_BETWEEN_SAMPLES = 60
_SECONDS_KEPT = 86400


class Sample(NamedTuple):
    """The size of the backlog and the running totals of delivered events, at one moment."""

    #: In seconds since the epoch, by Redis's clock.
    time: float
    #: How many events were waiting.
    backlog: int
    delivered: int
    #: How many events had been delivered after a wait in each of the ranges that
    #: `DELIVERY_TIME_BOUNDS_MS` marks, and then after a longer wait. Resends are left out.
    delivered_by_wait: Sequence[int]


class Timeline:
    """The last day's samples of the backlog and of the delivery counters, kept in Redis.

    Workers take turns to add one sample each minute.
    """

    def __init__(self, scripts: ScriptRunner) -> None:
        self._run = scripts.run_commands
        self._key, self._lease = map(scripts.keys.single, (b"timeline", b"timeline-lease"))

    def claim_turn(self) -> bool:
        """Return whether a sample is due. Only one caller in each minute gets `True`."""
        return bool(self._run([("SET", self._lease, 1, "NX", "EX", SECONDS_BETWEEN_SAMPLES)])[0])

    def add(self, sample: Sample) -> None:
        self._run(
            [
                ("LPUSH", self._key, json.dumps(sample, separators=(",", ":"))),
                ("LTRIM", self._key, 0, _SECONDS_KEPT // SECONDS_BETWEEN_SAMPLES),
                ("EXPIRE", self._key, _SECONDS_KEPT),
            ]
        )

    def samples(self) -> list[Sample]:
        """Return the samples, oldest first."""
        [entries] = self._run([("LRANGE", self._key, 0, -1)])
        return [Sample(*json.loads(entry)) for entry in reversed(entries)]
