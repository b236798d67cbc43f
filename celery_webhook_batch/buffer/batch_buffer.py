"""The buffer's operations. Each is one Lua script, and so atomic."""

import bisect
import json
import os
from collections.abc import Iterator
from typing import Any, Literal

from ..base.encoding import (
    ENVELOPE_BYTES,
    AppId,
    clean_app_id,
    clean_idempotency_key,
    encode_events,
)
from ..base.outcome import Outcome
from ..config.settings import Settings, load_settings
from ..connection import Command, Link, url_link
from .appender import Appender
from .inspection import Inspection
from .records import Append, Batch, Limits, Step, Wakeup
from .store import Store, ms, script

#: Upper bounds, in seconds, of the histogram of attempts' durations.
DURATION_BUCKETS = ("0.01", "0.05", "0.1", "0.25", "0.5", "1", "2.5", "5", "10", "30", "+Inf")
_BOUNDS = [float(bucket) for bucket in DURATION_BUCKETS]
_DUE_PAGE = 100

_CLAIM = script("claim")
_ACKNOWLEDGE = script("acknowledge")
_FAIL = script("fail")
_SHOULD_SCHEDULE = script("should_schedule_flush")
_HAS_REMAINING = script("has_remaining")
_CLEAR_LOCK = script("clear_flush_lock")
_DUE = script("due")
_FORGET_SEEN = script("forget_seen")

Wanted = Literal["none", "full", "any"]


def _step(app_id: str, token: str, reply: list[Any] | None) -> Step:
    if reply is None:
        return None
    if len(reply) == 2:
        return Wakeup(reply[0].decode(), reply[1] / 1000)
    webhook_id, time_ms, form, size, joined, attempt, slow = reply
    return Batch(
        app_id, token, webhook_id.decode(), int(time_ms), form != b"bare", int(size), joined,
        attempt, bool(slow),
    )  # fmt: skip


def _attempt(batch: Batch, outcome: Outcome) -> Command:
    """The batch's id, then what the log and the counters keep of an attempt."""
    entry = [batch.webhook_id, batch.size, outcome.status, outcome.error, outcome.response[:200]]
    if outcome.status in outcome.success_statuses:
        entry.append(True)
    bucket = DURATION_BUCKETS[bisect.bisect_left(_BOUNDS, outcome.duration)]
    return batch.webhook_id, ms(outcome.duration), bucket, json.dumps(entry)


class BatchBuffer:
    """Ordered batches of events for each app, in Redis. It needs no Celery app."""

    def __init__(self, link: Link, settings: Settings, key_prefix: str = "") -> None:
        self.store = Store(link, settings, key_prefix)
        self.appender = Appender(self.store)
        self.inspection = Inspection(self.store)
        self._settings = settings
        self._limits = Limits(settings.max_events, settings.max_bytes)

    @classmethod
    def from_url(cls, url: str, **settings: object) -> "BatchBuffer":
        """`settings` are the `webhook_batch_*` settings, without that prefix."""
        return cls(url_link(url), load_settings(settings))

    def append_and_check_schedule(
        self, app_id: AppId, *events: object, idempotency_key: AppId | None = None
    ) -> str | None:
        """Append events. A ticket means that the caller took the lock and must schedule a flush."""
        encoded = list(encode_events(events, self._settings.max_event_bytes))
        key = clean_idempotency_key(idempotency_key)
        return self.appender.append(Append(clean_app_id(app_id), encoded, key))

    def claim(self, app_id: AppId, token: str | None = None) -> Batch | None:
        """The batch to send now, if any. The same token gives the same batch again."""
        step = self.begin(clean_app_id(app_id), self._limits, token=token)
        return step if isinstance(step, Batch) else None

    def acknowledge(self, batch: Batch) -> bool:
        """Delete a delivered batch. False, with nothing changed, if its claim was taken over."""
        owned, step = self.succeed(batch, Outcome(200), self._limits, "none")
        if step:
            self.clear_flush_lock(batch.app_id)  # This caller publishes nothing.
        return owned

    def should_schedule_flush(self, app_id: AppId) -> str | None:
        """A ticket, for one caller only, if there is work that no flush is going to do."""
        ticket: bytes | None = self.store.run(_SHOULD_SCHEDULE, clean_app_id(app_id))
        return ticket.decode() if ticket else None

    def has_remaining(self, app_id: AppId) -> bool:
        """Whether any event is undelivered, the claimed batch included."""
        return bool(self.store.run(_HAS_REMAINING, clean_app_id(app_id)))

    def clear_flush_lock(self, app_id: AppId, after: float = 0) -> None:
        """Release the debounce lock, now or within `after` seconds."""
        self.store.run(_CLEAR_LOCK, clean_app_id(app_id), ms(after))

    def begin(
        self,
        app_id: str,
        limits: Limits,
        ticket: str | None = None,
        *,
        token: str | None = None,
        postpone_slow: float = 0,
    ) -> Step:
        """`claim`, as a flush needs it: with the endpoint's limits and the message's ticket."""
        token = token or os.urandom(12).hex()
        arguments = (*self._claiming(token, limits), ticket or "", ms(postpone_slow))
        return _step(app_id, token, self.store.run(_CLAIM, app_id, *arguments))

    def succeed(
        self, batch: Batch, outcome: Outcome, limits: Limits, wanted: Wanted
    ) -> tuple[bool, Step]:
        """Acknowledge, and claim the next batch in the same call if it is `wanted`."""
        owned, *rest = self.store.run(
            _ACKNOWLEDGE,
            batch.app_id,
            *self._claiming(batch.token, limits),
            *_attempt(batch, outcome),
            wanted,
            ms(self._settings.delay),
        )
        return bool(owned), _step(batch.app_id, batch.token, rest[0] if rest else None)

    def fail(
        self,
        batch: Batch,
        outcome: Outcome,
        *,
        verdict: str,
        maybe_accepted: bool,
        wait: float,
        settings: Settings,
    ) -> tuple[str, Step]:
        """Settle a failed attempt, and say what became of the batch (see `fail.lua`)."""
        result, *rest = self.store.run(
            _FAIL,
            batch.app_id,
            batch.token,
            *_attempt(batch, outcome),
            outcome.summary,
            "error" if outcome.status is None else "rejected",
            verdict,
            int(maybe_accepted),
            ms(wait),
            ms(settings.retry_for),
            settings.when_exhausted,
        )
        return result.decode(), _step(batch.app_id, batch.token, rest[0] if rest else None)

    def due_apps(self) -> Iterator[str]:
        """Apps that recovery should look at. Call `should_schedule_flush` on each as it comes."""
        return self._due(b"index")

    def forget_expired_keys(self) -> None:
        for app_id in self._due(b"seen-index"):
            self.store.run(_FORGET_SEEN, app_id)

    def _due(self, kind: bytes) -> Iterator[str]:
        indexes = self.store.keys.of_shards(kind)
        listed: set[bytes] = set()
        while indexes:
            pages = self.store.run_all(_DUE, [(1, index, _DUE_PAGE) for index in indexes])
            unfinished = []
            for index, page in zip(indexes, pages, strict=True):
                fresh = [app_id for app_id in page if app_id not in listed]
                listed.update(fresh)
                yield from (app_id.decode() for app_id in fresh)
                if fresh and len(page) == _DUE_PAGE:
                    unfinished.append(index)
            indexes = unfinished

    def _claiming(self, token: str, limits: Limits) -> Command:
        claim_ms = ms(self._settings.claim_timeout)
        if limits.envelope:
            room = max(limits.max_bytes - ENVELOPE_BYTES, 0)
            return token, claim_ms, limits.max_events, room, "envelope"
        return (
            token,
            claim_ms,
            1,
            limits.max_bytes,
            "unknown" if limits.envelope is None else "bare",
        )
