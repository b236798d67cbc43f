"""What a failed attempt means, and how long to wait after it."""

import email.utils
import random
import time

from ..base.outcome import Outcome
from ..buffer import Batch, Decision
from .routes import Route

LONGEST_RETRY_AFTER = 3600

# Not the module's own generator, whose sequence belongs to the project.
jitter = random.SystemRandom().uniform

# A gateway that gave up on the application behind it, which may have finished the work.
_GATEWAY_LOST = frozenset({502, 504, 520, 524})


def decide(batch: Batch, outcome: Outcome, route: Route) -> Decision:
    """What becomes of a batch after a failed attempt. A new reaction to a status goes here."""
    settings = route.settings
    wait = max(
        backoff(batch.attempt, settings.retry_base, settings.retry_max),
        retry_after(outcome.retry_after),
    )
    doubt_now = outcome.unanswered or outcome.status in _GATEWAY_LOST
    retry = Decision("retry", wait, maybe_accepted=doubt_now or batch.maybe_accepted)
    if outcome.status == 410:
        return retry._replace(action="gone")
    if outcome.status == 413:
        # New ids would defeat the receiver's check for repeats, had it accepted these events.
        if batch.size > 1 and not retry.maybe_accepted:
            return retry._replace(action="split")
        # A body that is too large cannot have been accepted earlier, so a second 413 splits it.
        # A smaller size is no help to an event that is refused alone.
        retry = retry._replace(maybe_accepted=doubt_now, end_size_cap=batch.size == 1)
    # An invalid endpoint may have a policy of its own, which the settings must not override.
    if route.is_known and settings.when_exhausted == "skip":
        return retry._replace(give_up="skip", give_up_after=settings.retry_for)
    if route.is_known or batch.form == "unknown":
        return retry._replace(give_up="exhausted", give_up_after=settings.retry_for)
    return retry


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
