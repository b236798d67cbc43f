"""Tracks when flushes are due, and schedules overdue ones again for the recovery sweep.

All times come from Redis's clock, so the clocks of other machines need not agree.
"""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Literal, NamedTuple

from ..connection import Command
from .keys import shard_of
from .records import Wakeup
from .scripts import Argument, ScriptReply, ScriptRunner, ms, pack, script

_SCHEDULE, _CLEAR_LOCK = script("schedule"), script("clear_flush_lock")
_DUE, _FORGET_SEEN, _HEARTBEAT = script("due"), script("forget_seen"), script("heartbeat")
_DUE_PAGE = 500
_READ_CLOCK_SECONDS = 10


class Heartbeat(NamedTuple):
    """The seconds since the recovery sweep last ran, or `None` if no run is on record.

    `for_beat` covers the runs that Celery beat started, and `for_stand_in` the runs that a worker
    started because beat did not.
    """

    for_beat: float | None
    for_stand_in: float | None

    @property
    def age(self) -> float | None:
        """Return the seconds since the recovery sweep last ran, or `None` if it has not run."""
        return min((age for age in self if age is not None), default=None)


def _parse_heartbeat(reply: ScriptReply, scope: str) -> Heartbeat:
    """Read from heartbeat.lua's reply how long ago the recovery sweep ran.

    `scope` is "own" for this deployment's runs, or "any" for those of all deployments.
    """
    return Heartbeat(
        *(reply.seconds(f"{scope}_{runner}_age_ms") for runner in ("beat", "stand_in"))
    )


class Schedule:
    """Finds the endpoints whose flush is due, and records when the recovery sweep runs."""

    def __init__(self, scripts: ScriptRunner, project: str = "") -> None:
        """Create the schedule for one deployment of the application.

        `project` identifies the deployment, because several may share one Redis and key prefix.
        """
        self._scripts, self._heartbeat_keys = scripts, scripts.keys.heartbeat(project)
        self.project, self._clock_offset = project, 0.0
        self._read_clock_at = 0.0

    def now(self) -> float:
        """Return the time by Redis's clock, in seconds since the epoch."""
        return float(self._heartbeat()["now"] / 1000)

    def seconds_until(self, wakeup: Wakeup) -> float:
        """Return the seconds until the flush may start, or 0 if it may start now.

        The result follows Redis's clock, whatever this machine's clock says.
        """
        if (before := time.monotonic()) >= self._read_clock_at:
            now, after = self.now(), time.monotonic()
            # A busy process may read Redis's answer late. So keep the earlier offset as long as it
            # agrees with this reading.
            if not now - after <= self._clock_offset <= now - before:
                self._clock_offset = now - after
            self._read_clock_at = after + _READ_CLOCK_SECONDS
        return max(float(wakeup.ticket) - self._clock_offset - time.monotonic(), 0)

    def announce(self, app_ids: Sequence[str], lookahead: float = 0) -> list[Wakeup]:
        """Schedule a flush for each of the endpoints that has work due and no flush scheduled yet.

        Work counts as due if it is due within `lookahead` seconds. Scheduling takes the endpoint's
        debounce lock, which keeps a second flush from being scheduled. Return the new flushes. The
        caller must publish Celery messages to start them.
        """
        calls = [
            (app_id, self._scripts.call(app_id, lookahead_ms=ms(lookahead))) for app_id in app_ids
        ]
        return [
            Wakeup(app_id, ticket)
            for app_id, reply in self._scripts.run_each(
                _SCHEDULE, calls, action="schedule a flush for"
            )
            if (ticket := reply.text("ticket"))
        ]

    def clear_locks(self, app_ids: Sequence[str], after: float = 0) -> None:
        """Make the endpoints' debounce locks expire within `after` seconds, or now if `after` is 0.

        An endpoint's debounce lock keeps a second flush from being scheduled.
        """
        calls = [self._scripts.call(app_id, linger_ms=ms(after)) for app_id in app_ids]
        self._scripts.run_all(_CLEAR_LOCK, calls)

    def due_apps(self, lookahead: float = 0) -> list[str]:
        """Return the app ids that the recovery sweep should check now or in `lookahead` seconds."""
        return list(self._due(b"index", lookahead))

    def unscheduled_apps(self, app_ids: Sequence[str]) -> list[str]:
        """Return those of `app_ids` for which Redis has no flush or retry planned.

        The recovery sweep would never check these endpoints by itself. This takes one Redis command
        for each shard, not one for each endpoint.
        """
        by_index = defaultdict(list)
        indexes = self._scripts.keys.of_shards(b"index")
        for app_id in app_ids:
            by_index[indexes[shard_of(app_id)]].append(app_id)
        commands: list[Command] = [
            ("ZMSCORE", index, *members) for index, members in by_index.items()
        ]
        replies = self._scripts.run_commands(commands)
        pairs = zip(chain(*by_index.values()), chain(*replies), strict=True)
        return [app_id for app_id, score in pairs if score is None or float(score) == math.inf]

    def apps_with_overdue_transactions(self) -> list[str]:
        """Return the app ids with prepared events that nobody confirmed or cancelled in time.

        Prepared events are stored in Redis just before their database transaction commits.
        """
        return list(self._due(b"prepared-index", 0))

    def forget_idempotency_keys(self) -> None:
        """Delete each endpoint's set of idempotency keys if it is large and all its keys expired.

        Small sets are left to expire. Redis would block while it freed a large set on expiry.
        """
        for app_id in list(self._due(b"seen-index", 0)):
            self._scripts.run(_FORGET_SEEN, app_id)

    def heartbeat(self, ran_for: Literal["beat", "stand_in"] | None = None) -> Heartbeat:
        """Return how long ago the periodic recovery sweep ran.

        If `ran_for` is given, also record a run now. "beat" means that Celery beat started the run,
        and "stand_in" that a worker did.

        If this deployment has no run on record, report the runs of any deployment that uses the
        same key prefix.
        """
        reply = self._heartbeat(ran_for=ran_for)
        # A deployment is identified by its broker's address, which a web server may write
        # differently from the workers. Hence the fallback.
        return (
            _parse_heartbeat(reply, "own")
            if _parse_heartbeat(reply, "own").age is not None
            else _parse_heartbeat(reply, "any")
        )

    def own_heartbeat(self) -> Heartbeat:
        """Return how long ago this deployment's recovery sweep ran.

        Other deployments that share the Redis key prefix are ignored, because their sweeps schedule
        no flushes for this deployment's endpoints.
        """
        return _parse_heartbeat(self._heartbeat(), "own")

    def lease_stand_in(self, seconds: float) -> bool:
        """Try to take the right to run the recovery sweep in place of Celery beat.

        The recovery sweep is the periodic task that schedules lost flushes again. Only one caller
        gets True in each period of `seconds`.
        """
        return "leased" in self._heartbeat(lease_ms=max(ms(seconds), 1))

    def _heartbeat(self, **arguments: Argument) -> ScriptReply:
        return self._scripts.run_all(_HEARTBEAT, [pack(self._heartbeat_keys, arguments)])[0]

    def _due(self, kind: bytes, lookahead: float) -> Iterator[str]:
        """Yield the app ids whose time in a sorted set is past, or within `lookahead` seconds.

        Each shard of the Redis keys has several sorted sets of app ids, scored by time. `kind` says
        which set to read in every shard, such as `b"index"`.
        """
        indexes, offset = self._scripts.keys.of_shards(kind), 0
        while indexes:
            arguments = {"lookahead_ms": ms(lookahead), "offset": offset, "most": _DUE_PAGE}
            replies = self._scripts.run_all(_DUE, [pack([index], arguments) for index in indexes])
            pages = dict(zip(indexes, (reply["app_ids"] for reply in replies), strict=True))
            yield from (app_id.decode() for page in pages.values() for app_id in page)
            indexes = [index for index, page in pages.items() if len(page) == _DUE_PAGE]
            offset += _DUE_PAGE
