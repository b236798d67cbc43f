"""What a failed attempt means, and how long to wait after it."""

import math
import random
from collections.abc import Sequence

from ..base.outcome import Outcome
from ..buffer import BatchDecision, Failure, RefusalFindings, Wave, WaveDecision
from ..config.settings import Settings
from ..http.retry_after import retry_after
from .refusals import INVALID, TOO_LARGE, Refusal, is_time_to_test, refusal_of
from .routes import NO_ENDPOINT, Route

_HOURLY = 3600

# Not the module's own generator, whose sequence belongs to the project.
jitter = random.SystemRandom().uniform

# A gateway that gave up on the application behind it, which may have finished the work.
_GATEWAY_LOST = frozenset({502, 504, 520, 524})
#: An incident begins after this many failures in a row, or this many seconds of them.
_INCIDENT_FAILURES, _INCIDENT_SECONDS = 7, 300
#: In `set_aside_after`s: the pause between the retries that gather refusals of one event, and the
#: time after which there is none, since a slow endpoint has spread them out by itself.
_PAUSE_IN_A_TEST, _LAST_PAUSE = 1 / 8, 1.4
_UNTESTED = RefusalFindings()


def halts_the_wave(outcome: Outcome) -> bool:
    """Whether the other chains should start no further request."""
    return (
        outcome.our_fault
        or outcome.is_gone
        or outcome.status == 429
        or (bool(outcome.retry_after) and not outcome.delivered)
    )


def refusal_to_test(wave: Wave, failure: Failure, settings: Settings) -> Refusal | None:
    """The refusal, if it is time to learn whether the event is at fault."""
    batch, refusal = failure.batch, refusal_of(failure.outcome)
    if refusal and batch.size == 1 and not batch.is_replay:
        return refusal if is_time_to_test(refusal, wave, settings) else None
    return None


def decide(
    wave: Wave, failures: Sequence[Failure], route: Route, findings: RefusalFindings = _UNTESTED
) -> WaveDecision:
    """What becomes of a wave after these attempts, which are in the order of their batches."""
    if not failures:
        return WaveDecision()
    settings, attempt = route.settings, wave.failures + 1
    verdicts = [
        _judge(wave, failure, route, failure.batch.webhook_id in findings.proven_bad)._replace(
            proof_at=findings.proof_at.get(failure.batch.number)
        )
        for failure in failures
    ]
    wait = backoff(attempt, settings.retry_base, settings.retry_max)
    if route.hub and wave.failing_for >= settings.retry_for:
        wait = _HOURLY * jitter(0.9, 1)
    wait = 0 if findings.proof_at else min(wait, _time_until_test(wave, failures[0], settings))
    asked_for = max(retry_after(outcome.retry_after) for _, outcome in failures)
    return WaveDecision(
        verdicts,
        wait=max(wait, asked_for),
        give_up_after=settings.retry_for,
        gone=any(outcome.is_gone for _, outcome in failures),
        is_incident=attempt >= _INCIDENT_FAILURES or wave.failing_for >= _INCIDENT_SECONDS,
        lacks_probe=findings.lacks_probe and not asked_for,
    )


def _time_until_test(wave: Wave, failure: Failure, settings: Settings) -> float:
    """When the test of a refusal should begin or go on, however long the backoff has grown."""
    batch, refusal = failure.batch, refusal_of(failure.outcome)
    if not refusal or settings.set_aside_after is None:
        return math.inf
    is_known = batch.size == 1 and refusal.name in wave.known_refusals
    seconds = 0 if is_known else settings.set_aside_after
    if seconds > wave.refused_for:
        return seconds - wave.refused_for
    if batch.size == 1 and batch.refusals + 1 < refusal.before_probe:
        return seconds * _PAUSE_IN_A_TEST if wave.refused_for < seconds * _LAST_PAUSE else 0
    return math.inf


def _judge(wave: Wave, failure: Failure, route: Route, proven_bad: bool) -> BatchDecision:
    """What one answer means for its batch. A new reaction to a status goes here."""
    (batch, outcome), settings = failure, route.settings
    doubt_now = outcome.unanswered or outcome.status in _GATEWAY_LOST
    refusal = refusal_of(outcome)
    maybe_accepted, kind = doubt_now or batch.maybe_accepted, refusal.name if refusal else None
    verdict = BatchDecision("retry", maybe_accepted, kind, is_new_doubt=doubt_now)
    # New ids would defeat the receiver's check for repeats, had it accepted these events.
    can_cut = batch.size > 1 and not verdict.maybe_accepted
    if batch.is_replay and not can_cut and (refusal or outcome.status == 413):
        return verdict._replace(action="return", refusal=None)
    if proven_bad and refusal:
        return verdict._replace(action="set_aside", end_size_cap=refusal is TOO_LARGE)
    if outcome.status == 413:
        if can_cut:
            return verdict._replace(action="halve")
        # A body that is too large cannot have been accepted earlier, so a second 413 halves it.
        # A smaller size is no help to an event that is refused alone.
        is_alone = batch.size == 1
        verdict = verdict._replace(
            maybe_accepted=doubt_now, end_size_cap=is_alone, is_culprit=is_alone
        )
    elif refusal:
        has_suspect = (
            refusal is INVALID or batch.replays > 0 or is_time_to_test(refusal, wave, settings)
        )
        limit = settings.set_aside_after
        is_overdue = limit is not None and wave.refused_for >= limit
        if (can_cut and has_suspect) or (batch.size > 1 and is_overdue):
            return verdict._replace(action="narrow")
        verdict = verdict._replace(is_culprit=batch.size == 1 and refusal is INVALID)
    # An invalid endpoint may have a policy of its own, which the settings must not override.
    if route.is_known and settings.when_exhausted == "skip":
        return verdict._replace(give_up="narrow" if refusal and can_cut else "skip")
    if route.hub and route.problem != NO_ENDPOINT:  # It costs Redis little, so it is retried on.
        return verdict
    return verdict._replace(give_up="pause" if route.is_known or batch.form == "unknown" else None)


def backoff(attempt: int, base: float, most: float) -> float:
    """Doubles with each attempt. The jitter keeps apps that failed together from retrying so."""
    return min(base * 2.0 ** min(attempt - 1, 64), most) * jitter(0.75, 1)
