"""When flushes are due, by Redis's clock, and announcing again those that are overdue."""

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
_READ_CLOCK_EVERY = 10


class Heartbeat(NamedTuple):
    """Seconds since recovery ran, or `None` if it never has."""

    for_beat: float | None
    for_stand_in: float | None

    @property
    def age(self) -> float | None:
        return min((age for age in self if age is not None), default=None)


def _ages(reply: ScriptReply, whose: str) -> Heartbeat:
    return Heartbeat(*(reply.seconds(f"{whose}_{who}_age_ms") for who in ("beat", "stand_in")))


class Schedule:
    def __init__(self, store: ScriptRunner, project: str = "") -> None:
        """`project` tells this deployment from others that use the same Redis and prefix."""
        self._store, self._heartbeat_keys = store, store.keys.heartbeat(project)
        self._clock_offset = 0.0
        self._read_clock_at = 0.0

    def now(self) -> float:
        """In seconds since the epoch, by Redis's clock."""
        return float(self._heartbeat()["now"] / 1000)

    def seconds_until(self, wakeup: Wakeup) -> float:
        """Until its flush may start. No other machine's clock has a say in that."""
        if (before := time.monotonic()) >= self._read_clock_at:
            now, after = self.now(), time.monotonic()
            # A busy process reads the answer late, which must not spoil a better reading.
            if not now - after <= self._clock_offset <= now - before:
                self._clock_offset = now - after
            self._read_clock_at = after + _READ_CLOCK_EVERY
        return max(float(wakeup.ticket) - self._clock_offset - time.monotonic(), 0)

    def announce(self, app_ids: Sequence[str], lookahead: float = 0) -> list[Wakeup]:
        """Take the lock of each app that has work due within `lookahead`, and no flush coming."""
        calls = [(one, self._store.call(one, lookahead_ms=ms(lookahead))) for one in app_ids]
        return [
            Wakeup(app_id, ticket)
            for app_id, reply in self._store.run_each(_SCHEDULE, calls, doing="recover")
            if (ticket := reply.text("ticket"))
        ]

    def clear_locks(self, app_ids: Sequence[str], after: float = 0) -> None:
        """Release their debounce locks, now or within `after` seconds."""
        calls = [self._store.call(app_id, linger_ms=ms(after)) for app_id in app_ids]
        self._store.run_all(_CLEAR_LOCK, calls)

    def due_apps(self, lookahead: float = 0) -> list[str]:
        """The apps that recovery should look at."""
        return list(self._due(b"index", lookahead))

    def without_a_flush(self, app_ids: Sequence[str]) -> list[str]:
        """Those that recovery has no time for. It takes a command for each shard, not each app."""
        by_index = defaultdict(list)
        indexes = self._store.keys.of_shards(b"index")
        for app_id in app_ids:
            by_index[indexes[shard_of(app_id)]].append(app_id)
        commands: list[Command] = [("ZMSCORE", index, *some) for index, some in by_index.items()]
        replies = self._store.run_commands(commands)
        pairs = zip(chain(*by_index.values()), chain(*replies), strict=True)
        return [app_id for app_id, score in pairs if score is None or float(score) == math.inf]

    def apps_with_overdue_transactions(self) -> list[str]:
        return list(self._due(b"prepared-index", 0))

    def forget_idempotency_keys(self) -> None:
        for app_id in list(self._due(b"seen-index", 0)):
            self._store.run(_FORGET_SEEN, app_id)

    def heartbeat(self, ran_for: Literal["beat", "stand_in"] | None = None) -> Heartbeat:
        """With `ran_for`, it also records that recovery runs now."""
        reply = self._heartbeat(ran_for=ran_for)
        # A web server may spell the broker's address otherwise than the workers do.
        return _ages(reply, "own") if _ages(reply, "own").age is not None else _ages(reply, "any")

    def own_heartbeat(self) -> Heartbeat:
        """For a worker, whose apps no other project's recovery looks after."""
        return _ages(self._heartbeat(), "own")

    def lease_stand_in(self, seconds: float) -> bool:
        """True for one caller in that time."""
        return "leased" in self._heartbeat(lease_ms=max(ms(seconds), 1))

    def _heartbeat(self, **arguments: Argument) -> ScriptReply:
        return self._store.run_all(_HEARTBEAT, [pack(self._heartbeat_keys, arguments)])[0]

    def _due(self, kind: bytes, lookahead: float) -> Iterator[str]:
        indexes, offset = self._store.keys.of_shards(kind), 0
        while indexes:
            arguments = {"lookahead_ms": ms(lookahead), "offset": offset, "most": _DUE_PAGE}
            replies = self._store.run_all(_DUE, [pack([index], arguments) for index in indexes])
            pages = dict(zip(indexes, (reply["app_ids"] for reply in replies), strict=True))
            yield from (app_id.decode() for page in pages.values() for app_id in page)
            indexes = [index for index, page in pages.items() if len(page) == _DUE_PAGE]
            offset += _DUE_PAGE
