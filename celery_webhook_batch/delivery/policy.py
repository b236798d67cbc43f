"""What a failed attempt means, and how long to wait after it."""

import email.utils
import random
import time
from typing import Literal

from ..base.outcome import Outcome

LONGEST_RETRY_AFTER = 3600

# Not the module's own generator, whose sequence belongs to the project.
jitter = random.SystemRandom().uniform

# A gateway that gave up on the application behind it, which may have finished the work.
_GATEWAY_LOST = frozenset({502, 504, 520, 524})


def verdict(outcome: Outcome) -> Literal["retry", "split", "gone"]:
    if outcome.status == 410:
        return "gone"
    return "split" if outcome.status == 413 else "retry"


def maybe_accepted(outcome: Outcome) -> bool:
    return outcome.unanswered or outcome.status in _GATEWAY_LOST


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
