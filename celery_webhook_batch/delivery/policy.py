"""What a failed attempt means, and how long to wait after it."""

import email.utils
import random
import time
from collections.abc import Container, Sequence

from ..base.outcome import Outcome
from ..buffer import Decision, Failure, Verdict, Wave
from ..config.settings import Settings
from .routes import NO_ENDPOINT, Route

LONGEST_RETRY_AFTER = _HOURLY = 3600

# Not the module's own generator, whose sequence belongs to the project.
jitter = random.SystemRandom().uniform

# A gateway that gave up on the application behind it, which may have finished the work.
_GATEWAY_LOST = frozenset({502, 504, 520, 524})
#: These say that something in the request is invalid. So may a 500, or a wrong signature.
_INVALID = frozenset({400, 422})
#: An incident begins after this many failures in a row, or this many seconds of them.
_INCIDENT_FAILURES, _INCIDENT_SECONDS = 7, 300


def is_refusal(outcome: Outcome) -> bool:
    """Whether an event, and not the endpoint, may be the cause."""
    return outcome.status in _INVALID or outcome.status == 500


def halts_the_wave(outcome: Outcome) -> bool:
    """Whether the other chains should start no further request."""
    return (
        outcome.our_fault
        or outcome.status in (410, 429)
        or (bool(outcome.retry_after) and not outcome.delivered)
    )


def should_probe(wave: Wave, failure: Failure, settings: Settings) -> bool:
    """Whether it is time to learn, from later events, if a refused event is at fault."""
    batch, outcome = failure
    is_alone = batch.size == 1 and batch.role != "replay"
    return is_alone and is_refusal(outcome) and _may_set_aside(wave, settings)


def decide(
    wave: Wave, failures: Sequence[Failure], route: Route, proven_bad: Container[str] = ()
) -> Decision:
    """What becomes of a wave after these attempts, which are in the order of their batches.

    `proven_bad` has the ids of the batches that were refused again after a later one was accepted.
    """
    if not failures:
        return Decision()
    settings, attempt = route.settings, wave.batches[0].attempt
    last_attempts = {failure.batch.webhook_id: failure for failure in failures}
    verdicts = [
        _judge(wave, failure, route, failure.batch.webhook_id in proven_bad)
        if failure is last_attempts[failure.batch.webhook_id]
        else Verdict("superseded")
        for failure in failures
    ]
    wait = backoff(attempt, settings.retry_base, settings.retry_max)
    if route.log and wave.failing_for >= settings.retry_for:
        wait = _HOURLY * jitter(0.9, 1)
    if verdicts[0].refused and (settings.set_aside_after or 0) > wave.refused_for:
        wait = min(wait, (settings.set_aside_after or 0) - wave.refused_for)
    return Decision(
        verdicts,
        wait=max(wait, *(retry_after(outcome.retry_after) for _, outcome in failures)),
        give_up_after=settings.retry_for,
        gone=any(outcome.status == 410 for _, outcome in failures),
        is_incident=attempt >= _INCIDENT_FAILURES or wave.failing_for >= _INCIDENT_SECONDS,
    )


def _judge(wave: Wave, failure: Failure, route: Route, proven_bad: bool) -> Verdict:
    """What one answer means for its batch. A new reaction to a status goes here."""
    (batch, outcome), settings = failure, route.settings
    doubt_now = outcome.unanswered or outcome.status in _GATEWAY_LOST
    verdict = Verdict("retry", doubt_now or batch.maybe_accepted, refused=is_refusal(outcome))
    # New ids would defeat the receiver's check for repeats, had it accepted these events.
    can_cut = batch.size > 1 and not verdict.maybe_accepted
    if batch.role == "replay" and (verdict.refused or outcome.status == 413):
        return verdict._replace(fate="return", refused=False)
    if outcome.status == 413:
        if can_cut:
            return verdict._replace(fate="halve")
        # A body that is too large cannot have been accepted earlier, so a second 413 halves it.
        # A smaller size is no help to an event that is refused alone.
        is_alone = batch.size == 1
        verdict = verdict._replace(
            maybe_accepted=doubt_now, end_size_cap=is_alone, is_culprit=is_alone
        )
    elif verdict.refused:
        is_overdue, is_invalid = _may_set_aside(wave, settings), outcome.status in _INVALID
        if batch.size > 1 and (is_overdue or (can_cut and is_invalid)):
            return verdict._replace(fate="narrow")
        if proven_bad:
            return verdict._replace(fate="set_aside")
        verdict = verdict._replace(is_culprit=batch.size == 1 and is_invalid)
    # An invalid endpoint may have a policy of its own, which the settings must not override.
    if route.is_known and settings.when_exhausted == "skip":
        return verdict._replace(give_up="narrow" if verdict.refused and can_cut else "skip")
    if route.log and route.problem != NO_ENDPOINT:  # It costs Redis little, so it is retried on.
        return verdict
    return verdict._replace(give_up="pause" if route.is_known or batch.form == "unknown" else None)


def _may_set_aside(wave: Wave, settings: Settings) -> bool:
    return settings.set_aside_after is not None and wave.refused_for >= settings.set_aside_after


def backoff(attempt: int, base: float, most: float) -> float:
    """Doubles with each attempt. The jitter keeps apps that failed together from retrying so."""
    return min(base * 2.0 ** min(attempt - 1, 64), most) * jitter(0.75, 1)


def retry_after(header: str | None) -> float:
    """The seconds that a `Retry-After` header asks for; 0 if it is absent or malformed."""
    if not header:
        return 0
    try:
        seconds = float(header)
    except ValueError:
        try:
            date = email.utils.parsedate_tz(header)
            seconds = email.utils.mktime_tz(date) - time.time() if date else 0
        except (ValueError, OverflowError):
            return 0
    return min(seconds, LONGEST_RETRY_AFTER) if seconds > 0 else 0
