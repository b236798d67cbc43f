"""What a flush does in Redis: claim a wave, acknowledge its batches, and release what is left."""

import bisect
import json
import math
import os
from collections.abc import Mapping, Sequence
from functools import lru_cache
from queue import SimpleQueue
from typing import Any, Literal, cast

from ..base.encoding import ENVELOPE_BYTES
from ..base.outcome import Outcome
from ..connection import Script
from ..formats.format import STANDARD
from .records import (
    Batch,
    BatchLimits,
    BatchRemoval,
    Failure,
    LaterEntries,
    NoFreeSlot,
    Pace,
    Settlement,
    Step,
    Wakeup,
    Wave,
    WaveDecision,
    form_of,
)
from .scripts import Argument, ScriptReply, ScriptRunner, ms, script

#: Upper bounds, in seconds, of the histogram of attempts' durations.
DURATION_BUCKETS = ("0.01", "0.05", "0.1", "0.25", "0.5", "1", "2.5", "5", "10", "30", "+Inf")
_BOUNDS = [float(bucket) for bucket in DURATION_BUCKETS]
_SLOW_SECONDS = 0.5
#: Thousands of attempts can end together, and each would open a connection to Redis.
_MOST_CONNECTIONS = 16
#: A wave ends when its longest chain does. Long chains lose less time to that.
_BATCHES_IN_A_CHAIN, _MOST_BATCHES = 16, 1024
#: Under a rate limit, a wave takes about this long at most.
_WAVE_SECONDS = 5

_CLAIM, _ACKNOWLEDGE, _RELEASE = script("claim"), script("acknowledge"), script("release")
_POSTPONE, _PROBE, _REPEAT = script("postpone"), script("probe"), script("repeat")
_KEEP_BODY, _UNRENDERED = script("keep_body"), script("unrendered")
#: A batch that a failover took back would be cut again under a new id, or rendered again.
_GIVE_BATCHES = (_CLAIM, _ACKNOWLEDGE, _PROBE, _KEEP_BODY)

#: When the caller would send the next wave at once: never, if it has a full batch, or always.
Wanted = Literal["none", "full", "any"]


class Claims:
    """A caller gets a `Wakeup` for a flush that is due within `lookahead` seconds.

    It gets a wave that the rate limit holds back for up to `patience` seconds, and waits itself.
    `hold` is always the seconds until that limit allows another request.
    """

    def __init__(self, store: ScriptRunner, lookahead: float = 0, patience: float = 0.05) -> None:
        self._store = store
        self._lookahead_ms, self.patience = ms(lookahead), patience
        settings = store.settings
        self._times = {"claim_ms": ms(settings.claim_timeout), "delay_ms": ms(settings.delay)}
        #: As a semaphore, which it does in C.
        self._connections = SimpleQueue[None]()
        for _ in range(_MOST_CONNECTIONS):
            self._connections.put(None)

    def claim(
        self,
        app_id: str,
        limits: BatchLimits,
        ticket: str | None = None,
        *,
        token: str | None = None,
        room_for: Pace = "slow",
    ) -> Step:
        """With a `ticket`, it claims only if that is still the announced flush."""
        token = token or os.urandom(12).hex()
        arguments = self._claim_arguments(token, limits)
        arguments.update(ticket=ticket or None, room_for=room_for)
        arguments.update(spacing_ms=_whole_ms(limits.spacing), patience_ms=ms(self.patience))
        reply = self._run(_CLAIM, app_id, arguments)
        if reply.tag == "crowded":
            return NoFreeSlot(cast(Pace, reply.text("pace")))
        return _next_step(app_id, token, reply)

    def renew(self, batch: Batch, limits: BatchLimits) -> bool:
        """Start the claim's time again. Return False if it was lost, or the endpoint changed."""
        arguments = {**self._claim_arguments(batch.token, limits), "renew": True}
        return self._run(_CLAIM, batch.app_id, arguments).tag == "claimed"

    def add_probe(self, refused: Batch, number: int, limits: BatchLimits) -> Batch | None:
        """Add the first waiting event to the wave of `refused`, under a number above the others."""
        arguments = {**self._claim_arguments(refused.token, limits), "n": str(number)}
        reply = self._run(_PROBE, refused.app_id, arguments)
        if reply.tag != "added":
            return None
        return _batch(refused.app_id, refused.token, 0, reply["batch"])

    def keep_body(self, batch: Batch, body: bytes, limits: BatchLimits) -> bool:
        """False if the claim was lost."""
        arguments = {**self._claim_arguments(batch.token, limits), **_naming(batch)}
        return self._run(_KEEP_BODY, batch.app_id, arguments, body).tag == "kept"

    def note_unrendered(self, batch: Batch, patience: float) -> LaterEntries | None:
        """Once that has lasted for `patience` seconds, it returns some waiting entries."""
        arguments = _naming(batch)
        arguments.update(step="note", patience_ms=ms(patience))
        reply = self._run(_UNRENDERED, batch.app_id, arguments)
        return LaterEntries(reply["later"], "has_more" in reply) if "later" in reply else None

    def cut_unrendered(self, batch: Batch, count: int) -> BatchRemoval | None:
        """Have its first `count` events go in a batch of their own."""
        return self._move(batch, {"step": "cut", "count": count})

    def bury_unrendered(self, batch: Batch, reason: str, *, is_unsent: bool) -> BatchRemoval | None:
        return self._move(batch, {"step": "bury", "reason": reason, "is_unsent": is_unsent})

    def _move(self, batch: Batch, arguments: dict[str, Argument]) -> BatchRemoval | None:
        reply = self._run(_UNRENDERED, batch.app_id, _naming(batch) | arguments)
        if reply.tag == "nothing":
            return None
        return BatchRemoval(reply.tag == "ended", _wakeup(batch.app_id, reply))

    def count_refusal(self, failure: Failure, limits: BatchLimits, pace: Pace) -> bool:
        """Before the batch is sent again at once. If it may not be, nothing is counted."""
        batch, outcome = failure
        arguments = self._claim_arguments(batch.token, limits)
        arguments.update(_attempt_arguments(batch, outcome, pace), refusals=batch.refusals + 1)
        return self._run(_REPEAT, batch.app_id, arguments).tag == "go_on"

    def acknowledge(
        self,
        batch: Batch,
        outcome: Outcome,
        limits: BatchLimits,
        wanted: Wanted,
        pace: Pace = "unknown",
        hold: float = 0,
    ) -> Settlement:
        """Delete a delivered batch. After a wave's last, claim the next wave if it is `wanted`."""
        arguments = self._claim_arguments(batch.token, limits)
        arguments.update(
            _attempt_arguments(batch, outcome, pace),
            wanted=wanted if hold <= self.patience else "none",
            hold_ms=_whole_ms(hold),
        )
        reply = self._run(_ACKNOWLEDGE, batch.app_id, arguments)
        step = _next_step(batch.app_id, batch.token, reply)
        return Settlement(reply.tag, step, "go_on" in reply, recovered="recovered" in reply)

    def release(
        self, wave: Wave, failures: Sequence[Failure], decision: WaveDecision, hold: float = 0
    ) -> Settlement:
        """End the claim on a wave that was not delivered whole."""
        app_id, token = wave.batches[0].app_id, wave.batches[0].token
        arguments: dict[str, Argument] = {
            "token": token,
            "hold_ms": _whole_ms(hold),
            "failures": [
                _attempt_arguments(batch, outcome, wave.pace)
                | {"error": outcome.summary, **verdict._asdict()}
                for (batch, outcome), verdict in zip(failures, decision.verdicts, strict=True)
            ],
            "wait_ms": ms(decision.wait),
            "give_up_after_ms": ms(decision.give_up_after),
            "gone": decision.gone,
            "is_incident": decision.is_incident,
            "lacks_probe": decision.lacks_probe,
        }
        reply = self._run(_RELEASE, app_id, arguments)
        return Settlement(
            reply.tag,
            _wakeup(app_id, reply),
            actions=[action.decode() for action in reply.get("actions", ())],
            paused=reply.text("paused"),
            began_failing="began_failing" in reply,
        )

    def postpone(
        self, app_id: str, reason: str, *, ticket: str | None = None, token: str | None = None
    ) -> Wakeup | None:
        """Put the app off after a failure that is not its endpoint's."""
        settings = self._store.settings
        arguments: dict[str, Argument] = {
            "ticket": ticket,
            "token": token,
            "reason": reason,
            "first_wait_ms": ms(settings.retry_base),
            "longest_wait_ms": ms(min(settings.retry_max, settings.lookahead)),
        }
        return _wakeup(app_id, self._run(_POSTPONE, app_id, arguments))

    def _run(
        self, lua: Script, app_id: str, arguments: dict[str, Argument], *more: bytes
    ) -> ScriptReply:
        arguments["lookahead_ms"] = self._lookahead_ms
        call = self._store.call(app_id, **arguments) + more
        self._connections.get()
        try:
            return self._store.run_all(lua, [call], replicated=lua in _GIVE_BATCHES)[0]
        finally:
            self._connections.put(None)

    def _claim_arguments(self, token: str, limits: BatchLimits) -> dict[str, Argument]:
        shape = _shape(limits._replace(address=""))  # Many endpoints share a shape.
        return {"token": token, "address": limits.address, **shape, **self._times}


@lru_cache(maxsize=256)
def _shape(limits: BatchLimits) -> Mapping[str, Argument]:
    enveloped = limits.envelope
    max_batches = min(limits.concurrency * _BATCHES_IN_A_CHAIN, _MOST_BATCHES)
    if limits.spacing:
        max_batches = min(max_batches, max(int(_WAVE_SECONDS / limits.spacing), 1))
    return {
        "max_events": limits.max_events if enveloped else 1,
        "max_size": max(limits.max_bytes - (ENVELOPE_BYTES if enveloped else 0), 0),
        "form": "unknown"
        if enveloped is None
        else form_of(envelope=enveloped, format=limits.format, renders=limits.renders),
        "concurrency": limits.concurrency,
        "max_batches": max_batches,
    }


def _whole_ms(seconds: float) -> int | None:
    """Rounded up, and one more since a script's clock is rounded down. `None` for no time."""
    return math.ceil(seconds * 1000) + 1 if seconds > 0 else None


def _naming(batch: Batch) -> dict[str, Argument]:
    return {"token": batch.token, "n": str(batch.number), "id": batch.webhook_id}


def _attempt_arguments(batch: Batch, outcome: Outcome, known_pace: Pace) -> dict[str, Argument]:
    """What the log and the counters keep of an attempt."""
    entry = [batch.webhook_id, batch.size, outcome.status, outcome.error, outcome.response[:200]]
    if outcome.status in outcome.success_statuses:
        entry.append(True)
    pace = "slow" if outcome.duration >= _SLOW_SECONDS else "quick"
    return {
        "n": str(batch.number),
        "id": batch.webhook_id,
        "outcome": outcome.kind,
        "duration_ms": ms(outcome.duration),
        "bucket": DURATION_BUCKETS[bisect.bisect_left(_BOUNDS, outcome.duration)],
        "pace": None if pace == known_pace or outcome.abandoned else pace,
        "log_entry": json.dumps(entry),
    }


def _batch(app_id: str, token: str, failures: int, flat: list[Any]) -> Batch:
    fields = ScriptReply(flat)
    role, refusals = fields.text("role"), fields.get("refusals", 0)
    form, _, rest = fields["form"].decode().partition(":")
    its_format, _, renders = rest.partition(":")
    return Batch(
        app_id=app_id,
        token=token,
        webhook_id=fields["id"].decode(),
        time_ms=int(fields["time_ms"]),
        form=form,
        size=fields["count"],
        joined=fields["events"],
        attempt=1 if role == "unsent" else max(failures, refusals) + 1,
        maybe_accepted="unsure" in fields,
        number=int(fields["n"]),
        chain=int(fields.get("chain", 1)),
        role=role,
        refusals=refusals,
        proof_at=int(fields["proof_at"]) if "proof_at" in fields else None,
        claimed_at=fields["now"] / 1000,
        format=its_format or STANDARD,
        renders=bool(renders),
        rendered=fields.get("body"),
    )


def _next_step(app_id: str, token: str, reply: ScriptReply) -> Step:
    if "batches" not in reply:
        return _wakeup(app_id, reply)
    failures = int(reply.get("failures", 0))
    return Wave(
        [_batch(app_id, token, failures, flat) for flat in reply["batches"]],
        pace=cast(Pace, reply.text("pace") or "unknown"),
        takeovers=reply.get("takeovers", 0),
        width=int(reply["width"]) if "width" in reply else None,
        failures=failures,
        failing_for=reply.seconds("failing_ms") or 0,
        refused_for=reply.seconds("refused_ms") or 0,
        known_refusals={name.decode() for name in reply["known_refusals"]},
        has_erasure_mark="erasing" in reply,
        hold=reply.seconds("hold_ms") or 0,
    )


def _wakeup(app_id: str, reply: ScriptReply) -> Wakeup | None:
    ticket = reply.text("ticket")
    return Wakeup(app_id, ticket) if ticket else None
