"""What a flush does in Redis: claim a batch, then acknowledge it or record its failure."""

import bisect
import json
import os
import threading
from typing import Literal, cast

from ..base.encoding import ENVELOPE_BYTES
from ..base.outcome import Outcome
from ..connection import Script
from .records import Batch, Crowded, Decision, Limits, Pace, Settlement, Step, Wakeup
from .store import Argument, Reply, Store, ms, script

#: Upper bounds, in seconds, of the histogram of attempts' durations.
DURATION_BUCKETS = ("0.01", "0.05", "0.1", "0.25", "0.5", "1", "2.5", "5", "10", "30", "+Inf")
_BOUNDS = [float(bucket) for bucket in DURATION_BUCKETS]
_SLOW_SECONDS = 0.5
#: Thousands of attempts can end together, and each would open a connection to Redis.
_MOST_CONNECTIONS = 16

_CLAIM, _ACKNOWLEDGE, _FAIL = script("claim"), script("acknowledge"), script("fail")
_POSTPONE = script("postpone")

#: Which next batch the caller would send at once.
Wanted = Literal["none", "full", "any"]


class Claims:
    """With `lookahead`, the caller gets a `Wakeup` for a retry that is due within that time."""

    def __init__(self, store: Store, lookahead: float = 0) -> None:
        self._store = store
        self._lookahead_ms = ms(lookahead)
        self._connections = threading.Semaphore(_MOST_CONNECTIONS)

    def claim(
        self,
        app_id: str,
        limits: Limits,
        ticket: str | None = None,
        *,
        token: str | None = None,
        room_for: Pace = "slow",
    ) -> Step:
        """With a `ticket`, it claims only if that is still the announced flush."""
        token = token or os.urandom(12).hex()
        arguments = self._claim_arguments(token, limits)
        reply = self._run(_CLAIM, app_id, **arguments, ticket=ticket or None, room_for=room_for)
        if reply.tag == "crowded":
            return Crowded(cast(Pace, reply.text("pace")))
        return _next_step(app_id, token, reply)

    def renew(self, batch: Batch, limits: Limits) -> bool:
        """Start the claim's time again, if it is still the caller's."""
        arguments = self._claim_arguments(batch.token, limits)
        return self._run(_CLAIM, batch.app_id, **arguments, renew=True).tag == "claimed"

    def postpone(
        self, app_id: str, reason: str, *, ticket: str | None = None, token: str | None = None
    ) -> Wakeup | None:
        """Put the app off after a failure that is not its endpoint's."""
        settings = self._store.settings
        reply = self._run(
            _POSTPONE,
            app_id,
            ticket=ticket,
            token=token,
            reason=reason,
            first_wait_ms=ms(settings.retry_base),
            longest_wait_ms=ms(min(settings.retry_max, settings.lookahead)),
        )
        return _wakeup(app_id, reply)

    def acknowledge(
        self, batch: Batch, outcome: Outcome, limits: Limits, wanted: Wanted
    ) -> Settlement:
        """Delete a delivered batch, and claim the next in the same call if it is `wanted`."""
        reply = self._run(
            _ACKNOWLEDGE,
            batch.app_id,
            **self._claim_arguments(batch.token, limits),
            **_attempt_arguments(batch, outcome),
            wanted=wanted,
            delay_ms=ms(self._store.settings.delay),
        )
        return Settlement(reply.tag, _next_step(batch.app_id, batch.token, reply))

    def fail(self, batch: Batch, outcome: Outcome, decision: Decision) -> Settlement:
        reply = self._run(
            _FAIL,
            batch.app_id,
            **_attempt_arguments(batch, outcome),
            token=batch.token,
            error=outcome.summary,
            action=decision.action,
            wait_ms=ms(decision.wait),
            maybe_accepted=decision.maybe_accepted,
            give_up=decision.give_up,
            give_up_after_ms=ms(decision.give_up_after),
            end_size_cap=decision.end_size_cap,
        )
        return Settlement(reply.tag, _next_step(batch.app_id, batch.token, reply))

    def _run(self, lua: Script, app_id: str, /, **arguments: Argument) -> Reply:
        with self._connections:
            return self._store.run(lua, app_id, lookahead_ms=self._lookahead_ms, **arguments)

    def _claim_arguments(self, token: str, limits: Limits) -> dict[str, Argument]:
        enveloped = limits.envelope
        return {
            "token": token,
            "claim_ms": ms(self._store.settings.claim_timeout),
            "max_events": limits.max_events if enveloped else 1,
            "max_size": max(limits.max_bytes - (ENVELOPE_BYTES if enveloped else 0), 0),
            "form": {True: "envelope", False: "bare", None: "unknown"}[enveloped],
        }


def _attempt_arguments(batch: Batch, outcome: Outcome) -> dict[str, Argument]:
    """What the log and the counters keep of an attempt."""
    entry = [batch.webhook_id, batch.size, outcome.status, outcome.error, outcome.response[:200]]
    if outcome.status in outcome.success_statuses:
        entry.append(True)
    pace = "slow" if outcome.duration >= _SLOW_SECONDS else "quick"
    return {
        "id": batch.webhook_id,
        "outcome": outcome.kind,
        "duration_ms": ms(outcome.duration),
        "bucket": DURATION_BUCKETS[bisect.bisect_left(_BOUNDS, outcome.duration)],
        "pace": None if pace == batch.pace or outcome.abandoned else pace,
        "log_entry": json.dumps(entry),
    }


def _next_step(app_id: str, token: str, reply: Reply) -> Step:
    if "id" in reply:
        return Batch(
            app_id=app_id,
            token=token,
            webhook_id=reply["id"].decode(),
            time_ms=int(reply["time_ms"]),
            form=reply["form"].decode(),
            size=int(reply["count"]),
            joined=reply["events"],
            attempt=reply["failures"] + 1,
            maybe_accepted="unsure" in reply,
            pace=cast(Pace, reply.text("pace") or "unknown"),
            takeovers=reply.get("takeovers", 0),
        )
    return _wakeup(app_id, reply)


def _wakeup(app_id: str, reply: Reply) -> Wakeup | None:
    ticket = reply.text("ticket")
    return Wakeup(app_id, ticket) if ticket else None
