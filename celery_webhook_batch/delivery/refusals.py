"""Which answers may be about an event rather than its endpoint, and how many it takes to tell."""

from typing import NamedTuple

from ..base.outcome import Outcome
from ..buffer import Wave
from ..config.settings import Settings


class Refusal(NamedTuple):
    """A kind of answer, and how often in a row an event must get it to count as the cause."""

    name: str
    #: Before any later event is tried.
    before_probe: int
    #: After the endpoint has accepted a later event.
    after_probe: int


#: Something in the request is invalid. That may also be its signature.
INVALID = Refusal("invalid", before_probe=10, after_probe=3)
#: An overloaded server gives these at random. If it fails nine requests in ten, a good event
#: meets 160 in a row once in 20 million times.
CRASH = Refusal("crash", before_probe=160, after_probe=40)

_BY_STATUS: dict[int | None, Refusal] = {400: INVALID, 422: INVALID, 500: CRASH}


def refusal_of(outcome: Outcome | None) -> Refusal | None:
    return _BY_STATUS.get(outcome.status) if outcome and not outcome.delivered else None


def is_time_to_test(refusal: Refusal, wave: Wave, settings: Settings) -> bool:
    """That is at once, if the endpoint has lately shown that it refuses single events this way."""
    if settings.set_aside_after is None:
        return False
    return wave.refused_for >= settings.set_aside_after or refusal.name in wave.known_refusals
