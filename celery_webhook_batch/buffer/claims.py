"""A flush's steps in Redis: claim batches, acknowledge the delivered ones, release the rest."""

import bisect
import json
import math
import os
from collections.abc import Mapping, Sequence
from functools import lru_cache
from queue import SimpleQueue
from typing import Any, Literal, cast

from ..base.encoding import ENVELOPE_BYTES
from ..base.entries import key_digest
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
#: Upper bounds of the histogram of the time from publishing to delivery. The last is a day.
DELIVERY_TIME_BOUNDS_MS = [
    *(50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000),
    *(60_000, 300_000, 900_000, 3_600_000, 21_600_000, 86_400_000),
]
#: An endpoint's pace is "slow" if its last attempt took at least this long.
_SLOW_SECONDS = 0.5
#: Thousands of attempts can end together, and without a limit each would open a connection.
_MAX_CONNECTIONS = 16
#: A wave ends only when its longest chain does, and the other chains are idle until then. With long
#: chains, that idle time is a smaller share of the whole.
_BATCHES_IN_A_CHAIN, _MAX_BATCHES = 16, 1024
#: Under a rate limit, a wave gets only as many batches as can be sent in about this time.
_WAVE_SECONDS = 5

_CLAIM, _ACKNOWLEDGE, _RELEASE = script("claim"), script("acknowledge"), script("release")
_POSTPONE, _PROBE, _REPEAT = script("postpone"), script("probe"), script("repeat")
_KEEP_BODY, _UNRENDERED = script("keep_body"), script("unrendered")
#: The scripts that wait for the replicas. If a failover undid their writes, a batch that was
#: already sent would be built again under a new id, or rendered again.
_REPLICATED_SCRIPTS = (_CLAIM, _ACKNOWLEDGE, _PROBE, _KEEP_BODY)

#: Whether the caller wants to claim the next wave straight away: never ("none"), only if a full
#: batch is waiting ("full"), or if any event is waiting ("any").
Wanted = Literal["none", "full", "any"]


class Claims:
    """Gives a worker the exclusive right to send an endpoint's batches, and records the results.

    That right is called a claim. The batches that are claimed together are a wave.

    A method may find that the endpoint needs another flush. If that flush is due within `lookahead`
    seconds, the method returns a `Wakeup`, and the caller must start the flush. The periodic
    recovery sweep starts any flush that is due later.

    The endpoint's rate limit may delay a wave. If the delay is at most `patience` seconds, the
    caller gets the wave anyway, and must wait before it sends.
    """

    def __init__(self, scripts: ScriptRunner, lookahead: float = 0, patience: float = 0.05) -> None:
        self._scripts = scripts
        self._lookahead_ms, self.patience = ms(lookahead), patience
        settings = scripts.settings
        self._times = {"claim_ms": ms(settings.claim_timeout), "delay_ms": ms(settings.delay)}
        #: Used as a semaphore, because `SimpleQueue` is written in C and so is faster.
        self._connections = SimpleQueue[None]()
        for _ in range(_MAX_CONNECTIONS):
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
        """Take the exclusive right to send the endpoint's next batches.

        Return the batches as a `Wave`. Return a `Wakeup` instead if the flush has to run later, or
        `None` if the caller has nothing to do.

        `room_for` is the slowest kind of endpoint for which the worker has capacity: "quick",
        "unknown" or "slow". Return `NoFreeSlot` if this endpoint is slower.

        `ticket` comes from the Celery message that started the flush. If it is given, nothing is
        claimed unless it matches the flush that is now scheduled in Redis.
        """
        token = token or os.urandom(12).hex()
        arguments = self._claim_arguments(token, limits)
        arguments.update(ticket=ticket or None, room_for=room_for)
        arguments.update(spacing_ms=_ms_rounded_up(limits.spacing), patience_ms=ms(self.patience))
        reply = self._run(_CLAIM, app_id, arguments)
        if reply.tag == "crowded":
            return NoFreeSlot(cast(Pace, reply.text("pace")))
        return _parse_next_step(app_id, token, reply)

    def renew(self, batch: Batch, limits: BatchLimits) -> bool:
        """Restart the timeout of the caller's claim (its exclusive right to send the batch).

        Return True on success. Return False if the caller no longer holds the claim, or if the
        endpoint has been changed since the batch was claimed.
        """
        arguments = {**self._claim_arguments(batch.token, limits), "renew": True}
        return self._run(_CLAIM, batch.app_id, arguments).tag == "claimed"

    def add_probe(self, refused: Batch, number: int, limits: BatchLimits) -> Batch | None:
        """Claim the first waiting event as a new batch, to test whether the endpoint accepts it.

        `refused` is a batch that the endpoint has refused. The new batch joins the batches that
        were claimed together with `refused`. It gets the position `number`, which must be higher
        than all of theirs.

        Return `None` if no event is waiting, the endpoint is paused, or the caller no longer holds
        the claim on `refused`.
        """
        arguments = {**self._claim_arguments(refused.token, limits), "n": str(number)}
        reply = self._run(_PROBE, refused.app_id, arguments)
        if reply.tag != "added":
            return None
        return _parse_batch(refused.app_id, refused.token, 0, reply["batch"])

    def keep_body(self, batch: Batch, body: bytes, limits: BatchLimits) -> bool:
        """Store a batch's request body in Redis, so that every attempt sends the same bytes.

        Return False if the caller no longer holds the claim (the exclusive right to send the
        batch).
        """
        arguments = {**self._claim_arguments(batch.token, limits), **_batch_arguments(batch)}
        return self._run(_KEEP_BODY, batch.app_id, arguments, body).tag == "kept"

    def note_unrendered(self, batch: Batch, patience: float) -> LaterEntries | None:
        """Record in Redis that the batch's request body could not be rendered.

        Once rendering has been failing for `patience` seconds, return a sample of the events that
        wait behind the batch. The caller renders the sample to see whether every event fails.

        Return `None` before that time, or if the caller no longer holds the claim (the exclusive
        right to send the batch).
        """
        arguments = _batch_arguments(batch)
        arguments.update(step="note", patience_ms=ms(patience))
        reply = self._run(_UNRENDERED, batch.app_id, arguments)
        return LaterEntries(reply["later"], "has_more" in reply) if "later" in reply else None

    def split_unrendered(self, batch: Batch, count: int) -> BatchRemoval | None:
        """Split a batch whose request body could not be rendered.

        The batch's events return to the endpoint's list of waiting events. The next batch takes
        only the first `count` of them. Return `None` if the caller no longer holds the claim (the
        exclusive right to send the batch).
        """
        return self._remove_unrendered(batch, {"step": "cut", "count": count})

    def set_aside_unrendered(
        self, batch: Batch, reason: str, *, is_unsent: bool
    ) -> BatchRemoval | None:
        """Turn a batch into a dead letter, because its request body could not be rendered.

        Pass `is_unsent` if it is certain that the endpoint has never accepted the batch. A replay
        of the dead letter may then use another body format, because it need not match an earlier
        request.

        Return `None` if the caller no longer holds the claim (the exclusive right to send the
        batch).
        """
        return self._remove_unrendered(
            batch, {"step": "bury", "reason": reason, "is_unsent": is_unsent}
        )

    def _remove_unrendered(
        self, batch: Batch, arguments: dict[str, Argument]
    ) -> BatchRemoval | None:
        reply = self._run(_UNRENDERED, batch.app_id, _batch_arguments(batch) | arguments)
        if reply.tag == "nothing":
            return None
        return BatchRemoval(reply.tag == "ended", _parse_wakeup(batch.app_id, reply))

    def count_refusal(self, failure: Failure, limits: BatchLimits, pace: Pace) -> bool:
        """Record that the endpoint refused a batch, and ask to send the batch again at once.

        Return True if the caller may send it again. After False, nothing has been recorded, and the
        caller must report the failure by calling `release`.
        """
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
        rate_limit_wait: float = 0,
    ) -> Settlement:
        """Delete a delivered batch from Redis, and log the attempt that delivered it.

        If the caller has no other claimed batch left, this call can also claim the endpoint's next
        batches. `wanted` says whether to do so.

        `pace` says whether Redis last reported the endpoint as quick or slow. `rate_limit_wait` is
        the number of seconds until the rate limit allows another request.
        """
        arguments = self._claim_arguments(batch.token, limits)
        arguments.update(
            _attempt_arguments(batch, outcome, pace),
            time_bounds_ms=DELIVERY_TIME_BOUNDS_MS,
            wanted=wanted if rate_limit_wait <= self.patience else "none",
            hold_ms=_ms_rounded_up(rate_limit_wait),
        )
        reply = self._run(_ACKNOWLEDGE, batch.app_id, arguments)
        step = _parse_next_step(batch.app_id, batch.token, reply)
        return Settlement(reply.tag, step, "go_on" in reply, recovered="recovered" in reply)

    def release(
        self,
        wave: Wave,
        failures: Sequence[Failure],
        decision: WaveDecision,
        rate_limit_wait: float = 0,
    ) -> Settlement:
        """Give up the caller's claim on the batches of `wave` that have not been delivered.

        `failures` are the attempts that failed. `decision` says what Redis does with each failed
        batch, and how long the endpoint waits for a retry. `rate_limit_wait` is the number of
        seconds until the rate limit allows another request.
        """
        app_id, token = wave.batches[0].app_id, wave.batches[0].token
        arguments: dict[str, Argument] = {
            "token": token,
            "hold_ms": _ms_rounded_up(rate_limit_wait),
            "failures": [
                _attempt_arguments(batch, outcome, wave.pace)
                | {"error": outcome.summary, **batch_decision._asdict()}
                for (batch, outcome), batch_decision in zip(
                    failures, decision.batch_decisions, strict=True
                )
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
            _parse_wakeup(app_id, reply),
            actions=[action.decode() for action in reply.get("actions", ())],
            paused=reply.text("paused"),
            began_failing="began_failing" in reply,
        )

    def postpone(
        self, app_id: str, reason: str, *, ticket: str | None = None, token: str | None = None
    ) -> Wakeup | None:
        """Delay the endpoint's next flush after a failure on the sender's side, with backoff.

        A caller that has claimed batches passes the claim's `token`, and this call ends the claim.
        Any other caller passes the `ticket` from the Celery message that started the flush.

        Return a `Wakeup` if the caller must start the next flush, and otherwise `None`.
        """
        settings = self._scripts.settings
        arguments: dict[str, Argument] = {
            "ticket": ticket,
            "token": token,
            "reason": reason,
            "first_wait_ms": ms(settings.retry_base),
            "longest_wait_ms": ms(min(settings.retry_max, settings.lookahead)),
        }
        return _parse_wakeup(app_id, self._run(_POSTPONE, app_id, arguments))

    def _run(
        self, lua_script: Script, app_id: str, arguments: dict[str, Argument], *raw_arguments: bytes
    ) -> ScriptReply:
        arguments["lookahead_ms"] = self._lookahead_ms
        call = self._scripts.call(app_id, **arguments) + raw_arguments
        self._connections.get()
        try:
            return self._scripts.run_all(
                lua_script, [call], replicated=lua_script in _REPLICATED_SCRIPTS
            )[0]
        finally:
            self._connections.put(None)

    def _claim_arguments(self, token: str, limits: BatchLimits) -> dict[str, Argument]:
        # Leave out the address, so that endpoints with the same limits share a cache entry.
        limit_arguments = _limit_arguments(limits._replace(address=""))
        return {"token": token, "address": limits.address, **limit_arguments, **self._times}


@lru_cache(maxsize=256)
def _limit_arguments(limits: BatchLimits) -> Mapping[str, Argument]:
    """Convert an endpoint's limits to the arguments with which the scripts build batches."""
    enveloped = limits.envelope
    max_batches = min(limits.concurrency * _BATCHES_IN_A_CHAIN, _MAX_BATCHES)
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
        "one_per_key": limits.one_per_key or None,
    }


def _ms_rounded_up(seconds: float) -> int | None:
    """Convert a wait to milliseconds, or return `None` if there is no wait.

    The Lua scripts round Redis's clock down, which could end a wait early. To prevent that, the
    result is rounded up, and 1 is added.
    """
    return math.ceil(seconds * 1000) + 1 if seconds > 0 else None


def _batch_arguments(batch: Batch) -> dict[str, Argument]:
    """Return the script arguments that identify a batch and the claim on it."""
    return {"token": batch.token, "n": str(batch.number), "id": batch.webhook_id}


def _attempt_arguments(batch: Batch, outcome: Outcome, known_pace: Pace) -> dict[str, Argument]:
    """Return the Lua script arguments that record an attempt in Redis's log and counters.

    The attempt's duration gives the endpoint a pace, "quick" or "slow". The pace is included only
    if it differs from `known_pace` and the attempt was not abandoned.
    """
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
        "host": outcome.host and key_digest(outcome.host),
    }


def _parse_batch(app_id: str, token: str, failures: int, flat: list[Any]) -> Batch:
    """Build a `Batch` from a Lua script's reply.

    `failures` is the endpoint's count of consecutive failures. It is used to compute
    `Batch.attempt`, the number of the coming attempt.
    """
    fields = ScriptReply(flat)
    role, refusals = fields.text("role"), fields.get("refusals", 0)
    form, _, rest = fields["form"].decode().partition(":")
    format_name, _, renders = rest.partition(":")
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
        format=format_name or STANDARD,
        renders=bool(renders),
        rendered=fields.get("body"),
        queued_again_ms=int(fields.get("queued_ms", 0)),
    )


def _parse_next_step(app_id: str, token: str, reply: ScriptReply) -> Step:
    """Return what a flush should do next, according to a script's reply.

    That is a `Wave` of batches to send, a `Wakeup` for a later flush, or `None` to stop.
    """
    if "batches" not in reply:
        return _parse_wakeup(app_id, reply)
    failures = int(reply.get("failures", 0))
    return Wave(
        [_parse_batch(app_id, token, failures, flat) for flat in reply["batches"]],
        pace=cast(Pace, reply.text("pace") or "unknown"),
        takeovers=reply.get("takeovers", 0),
        width=int(reply["width"]) if "width" in reply else None,
        failures=failures,
        failing_for=reply.seconds("failing_ms") or 0,
        refused_for=reply.seconds("refused_ms") or 0,
        known_refusals={name.decode() for name in reply["known_refusals"]},
        has_erasure_mark="erasing" in reply,
        rate_limit_wait=reply.seconds("hold_ms") or 0,
    )


def _parse_wakeup(app_id: str, reply: ScriptReply) -> Wakeup | None:
    ticket = reply.text("ticket")
    return Wakeup(app_id, ticket) if ticket else None
