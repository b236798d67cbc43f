"""Decides what happens to a batch after a failed attempt, and how long to wait before a retry.

A refusal is a response that may mean that the event itself is bad. See `refusals.py`.
"""

import math
import random
from collections.abc import Sequence
from typing import Literal

from ..base.outcome import Outcome
from ..buffer import BatchDecision, Failure, RefusalFindings, Wave, WaveDecision
from ..config.settings import Settings
from ..http.retry_after import retry_after
from .refusals import INVALID, TOO_LARGE, Refusal, is_time_to_test, refusal_of
from .routes import NO_ENDPOINT, Route

_HOURLY = 3600

# Not the `random` module's shared generator, whose sequence belongs to the application.
jitter = random.SystemRandom().uniform

# These come from a gateway that gave up on its backend, which may have accepted the batch.
_GATEWAY_LOST = frozenset({502, 504, 520, 524})
#: An incident begins after this many failures in a row, or this many seconds of them.
_INCIDENT_FAILURES, _INCIDENT_SECONDS = 7, 300
#: Both are multiples of `set_aside_after`. The first is the pause between the retries that collect
#: refusals of one event. The second is how long refusals must have lasted for that pause to be
#: dropped, since a slow endpoint has by then spread the retries out by itself.
_TEST_PAUSE, _TEST_PAUSES_END = 1 / 8, 1.4
_UNTESTED = RefusalFindings()


def halts_the_wave(outcome: Outcome) -> bool:
    """Return whether this outcome should stop the flush's other threads from starting requests."""
    return (
        outcome.our_fault
        or outcome.is_gone
        or outcome.meaning == 429
        or (bool(outcome.retry_after) and not outcome.delivered)
    )


def refusal_to_test(wave: Wave, failure: Failure, settings: Settings) -> Refusal | None:
    """Return the kind of refusal if it is time to test whether the batch's one event is bad.

    Return `None` otherwise. A batch of several events, or a replayed dead letter, is not tested.
    """
    batch, refusal = failure.batch, refusal_of(failure.outcome)
    if refusal and batch.size == 1 and not (batch.is_replay or failure.outcome.is_unsendable):
        return refusal if is_time_to_test(refusal, wave, settings) else None
    return None


def decide(
    wave: Wave, failures: Sequence[Failure], route: Route, findings: RefusalFindings = _UNTESTED
) -> WaveDecision:
    """Decide what happens to each failed batch of a claim, and when the next attempt is due.

    `failures` must be in the order of their batches. `findings` says which events, if any, a test
    has just shown to be bad.
    """
    if not failures:
        return WaveDecision()
    settings, attempt = route.settings, wave.failures + 1
    verdicts = [
        _decide_batch(
            wave, failure, route, failure.batch.webhook_id in findings.proven_bad
        )._replace(proof_at=findings.proof_at.get(failure.batch.number))
        for failure in failures
    ]
    wait = backoff(attempt, settings.retry_base, settings.retry_max)
    if route.hub and wave.failing_for >= settings.retry_for:
        wait = _HOURLY * jitter(0.9, 1)
    wait = 0 if findings.proof_at else min(wait, _time_until_test(wave, failures[0], settings))
    requested_wait = max(retry_after(outcome.retry_after) for _, outcome in failures)
    return WaveDecision(
        verdicts,
        wait=max(wait, requested_wait),
        give_up_after=settings.retry_for,
        gone=any(outcome.is_gone for _, outcome in failures),
        is_incident=attempt >= _INCIDENT_FAILURES or wave.failing_for >= _INCIDENT_SECONDS,
        lacks_probe=findings.lacks_probe and not requested_wait,
    )


def _time_until_test(wave: Wave, failure: Failure, settings: Settings) -> float:
    """Return the seconds until the next step in testing whether a refused event is bad.

    Return infinity if no step needs to be timed. The caller caps the retry's backoff at the result,
    so that a long backoff does not delay the test.
    """
    batch, refusal = failure.batch, refusal_of(failure.outcome)
    if not refusal or settings.set_aside_after is None:
        return math.inf
    is_known = batch.size == 1 and refusal.name in wave.known_refusals
    seconds = 0 if is_known else settings.set_aside_after
    if seconds > wave.refused_for:
        return seconds - wave.refused_for
    if batch.size == 1 and batch.refusals + 1 < refusal.before_probe:
        return seconds * _TEST_PAUSE if wave.refused_for < seconds * _TEST_PAUSES_END else 0
    return math.inf


def _decide_batch(wave: Wave, failure: Failure, route: Route, proven_bad: bool) -> BatchDecision:
    """Decide what happens to one failed batch. Add the handling of any new status here.

    `proven_bad` says that a test has shown the batch's one event to be the cause of the failure.
    """
    (batch, outcome), settings = failure, route.settings
    may_be_accepted_now = outcome.unanswered or outcome.meaning in _GATEWAY_LOST
    refusal = refusal_of(outcome)
    maybe_accepted, kind = (
        may_be_accepted_now or batch.maybe_accepted,
        refusal.name if refusal else None,
    )
    verdict = BatchDecision("retry", maybe_accepted, kind, is_new_doubt=may_be_accepted_now)
    # Splitting gives the events new webhook ids. If the receiver has already accepted them, it
    # could then not recognise the repeat.
    can_split = batch.size > 1 and not verdict.maybe_accepted
    if batch.is_replay and not can_split and (refusal or outcome.meaning == 413):
        return verdict._replace(action="return", refusal=None)
    if outcome.is_unsendable:
        # Even a batch that was partly accepted is split, since it can never be accepted whole.
        action: Literal["narrow", "set_aside"] = "narrow" if batch.size > 1 else "set_aside"
        return verdict._replace(action=action, refusal=TOO_LARGE.name)
    if proven_bad and refusal:
        return verdict._replace(action="set_aside", end_size_cap=refusal is TOO_LARGE)
    if outcome.meaning == 413:
        if can_split:
            return verdict._replace(action="halve")
        # A body that is too large cannot have been accepted earlier, so clear that doubt and let a
        # second 413 halve the batch. A lower size limit is no help to an event that is refused
        # alone.
        is_alone = batch.size == 1
        verdict = verdict._replace(
            maybe_accepted=may_be_accepted_now, end_size_cap=is_alone, is_culprit=is_alone
        )
    elif refusal:
        has_suspect = (
            refusal is INVALID or batch.replays > 0 or is_time_to_test(refusal, wave, settings)
        )
        limit = settings.set_aside_after
        is_overdue = limit is not None and wave.refused_for >= limit
        if (can_split and has_suspect) or (batch.size > 1 and is_overdue):
            return verdict._replace(action="narrow")
        verdict = verdict._replace(is_culprit=batch.size == 1 and refusal is INVALID)
    # An invalid endpoint may have its own `when_exhausted`, which the global setting must not
    # override.
    if route.is_known and settings.when_exhausted == "skip":
        return verdict._replace(give_up="narrow" if refusal and can_split else "skip")
    # A stored endpoint uses little memory in Redis, so its retries never end.
    if route.hub and route.problem != NO_ENDPOINT:
        return verdict
    return verdict._replace(give_up="pause" if route.is_known or batch.form == "unknown" else None)


def backoff(attempt: int, base: float, longest: float) -> float:
    """Return the seconds to wait before a retry: `base`, doubled for each further attempt.

    The wait is at most `longest`. Random jitter keeps endpoints that failed together from retrying
    together.
    """
    return min(base * 2.0 ** min(attempt - 1, 64), longest) * jitter(0.75, 1)
