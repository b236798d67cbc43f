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
    #: More bytes of refused events in a row than this are taken for an outage.
    most_bytes: int = 4 * 2**20

    def covers(self, other: "Refusal | None") -> bool:
        """Return whether the other counts in a test of this kind. Any does in the longest test."""
        return other == self or (other is not None and self.before_probe == CRASH.before_probe)


#: Something in the request is invalid. That may also be its signature.
INVALID = Refusal("invalid", before_probe=10, after_probe=3)
TOO_LARGE = Refusal("too large", before_probe=10, after_probe=3, most_bytes=24 * 2**20)
#: An overloaded server gives these at random. If it fails nine requests in ten, a good event
#: meets 160 in a row once in 20 million times.
CRASH = Refusal("crash", before_probe=160, after_probe=40)

#: The other 4xx can be random too, as when some servers behind a load balancer lack the route or
#: the secret. 408, 410 and 429 are never about an event.
_BY_STATUS: dict[int | None, Refusal] = {
    status: CRASH._replace(name=str(status))
    for status in range(400, 500)
    if status not in (408, 410, 429)
}
_BY_STATUS |= {400: INVALID, 422: INVALID, 413: TOO_LARGE, 500: CRASH}


def refusal_of(outcome: Outcome | None) -> Refusal | None:
    """Return the kind of refusal, or `None` if the answer cannot be about an event."""
    if outcome is None or outcome.delivered or outcome.is_gone or outcome.retry_after:
        return None
    return _BY_STATUS.get(outcome.status)


def is_time_to_test(refusal: Refusal, wave: Wave, settings: Settings) -> bool:
    """That is at once, if the endpoint has lately shown that it refuses single events this way."""
    if settings.set_aside_after is None:
        return False
    return wave.refused_for >= settings.set_aside_after or refusal.name in wave.known_refusals
