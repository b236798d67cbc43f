"""What a flush does in Redis: claim a batch, then acknowledge it or record its failure."""

import bisect
import json
import os
from typing import Literal

from ..base.encoding import ENVELOPE_BYTES
from ..base.outcome import Outcome
from .records import Batch, Decision, Limits, Settlement, Step, Wakeup
from .store import Argument, Reply, Store, ms, script

#: Upper bounds, in seconds, of the histogram of attempts' durations.
DURATION_BUCKETS = ("0.01", "0.05", "0.1", "0.25", "0.5", "1", "2.5", "5", "10", "30", "+Inf")
_BOUNDS = [float(bucket) for bucket in DURATION_BUCKETS]
_SLOW_SECONDS = 0.5

_CLAIM, _ACKNOWLEDGE, _FAIL = script("claim"), script("acknowledge"), script("fail")

#: Which next batch the caller would send at once.
Wanted = Literal["none", "full", "any"]


class Claims:
    def __init__(self, store: Store) -> None:
        self._store = store

    def claim(
        self,
        app_id: str,
        limits: Limits,
        ticket: str | None = None,
        *,
        token: str | None = None,
        postpone_slow: float = 0,
    ) -> Step:
        """With a `ticket`, it claims only if that is still the announced flush."""
        token = token or os.urandom(12).hex()
        reply = self._store.run(
            _CLAIM,
            app_id,
            **self._claim_arguments(token, limits),
            ticket=ticket or None,
            postpone_slow_ms=ms(postpone_slow) or None,
        )
        return _next_step(app_id, token, reply)

    def acknowledge(
        self, batch: Batch, outcome: Outcome, limits: Limits, wanted: Wanted
    ) -> Settlement:
        """Delete a delivered batch, and claim the next in the same call if it is `wanted`."""
        reply = self._store.run(
            _ACKNOWLEDGE,
            batch.app_id,
            **self._claim_arguments(batch.token, limits),
            **_attempt_arguments(batch, outcome),
            wanted=wanted,
            delay_ms=ms(self._store.settings.delay),
        )
        return Settlement(reply.tag, _next_step(batch.app_id, batch.token, reply))

    def fail(self, batch: Batch, outcome: Outcome, decision: Decision) -> Settlement:
        reply = self._store.run(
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
            lift_cap=decision.lift_cap,
        )
        return Settlement(reply.tag, _next_step(batch.app_id, batch.token, reply))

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
        "outcome": "delivered" if outcome.delivered else "rejected" if outcome.status else "error",
        "duration_ms": ms(outcome.duration),
        "bucket": DURATION_BUCKETS[bisect.bisect_left(_BOUNDS, outcome.duration)],
        "pace": None if pace == batch.pace else pace,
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
            pace=reply.text("pace"),
        )
    ticket = reply.text("ticket")
    return Wakeup(ticket, reply.seconds("wait_ms") or 0) if ticket else None
