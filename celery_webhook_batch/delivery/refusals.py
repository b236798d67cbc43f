"""Classifies refusals: the responses that may mean that an event itself is bad.

Each kind says how many refusals in a row it takes to blame the event and not the endpoint.
"""

from typing import NamedTuple

from ..base.outcome import Outcome
from ..buffer import Wave
from ..config.settings import Settings


class Refusal(NamedTuple):
    """A kind of error response, and how often in a row an event must get it to count as bad."""

    name: str
    #: The refusals that are needed before a later event is sent as a probe.
    before_probe: int
    #: The further refusals that are needed after the endpoint has accepted a later event.
    after_probe: int
    #: If more bytes of events than this are refused in a row, an outage is assumed.
    most_bytes: int = 4 * 2**20

    def covers(self, other: "Refusal | None") -> bool:
        """Return whether the error response `other` counts as a repeat of this kind of refusal.

        An event is judged bad only after many repeats. A refusal of the same kind always counts. If
        this kind needs as many repeats as a 500 does, which is the most, any other refusal counts
        too.
        """
        return other == self or (other is not None and self.before_probe == CRASH.before_probe)


#: Something in the request is invalid. That may also be its signature.
INVALID = Refusal("invalid", before_probe=10, after_probe=3)
TOO_LARGE = Refusal("too large", before_probe=10, after_probe=3, most_bytes=24 * 2**20)
#: An overloaded server returns these at random. Even if it fails nine requests in ten, a good event
#: gets 160 in a row only once in 20 million times.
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
    """Return the kind of refusal, or `None` if the outcome cannot mean that an event is bad."""
    if outcome is None or outcome.delivered or outcome.is_gone or outcome.retry_after:
        return None
    return _BY_STATUS.get(outcome.meaning)


def is_time_to_test(refusal: Refusal, wave: Wave, settings: Settings) -> bool:
    """Return whether to start the test that shows if an event is to blame for being refused.

    The test starts once the endpoint has been refusing for `set_aside_after` seconds. That wait is
    skipped if the endpoint recently had an event set aside for the same kind of refusal. If
    `set_aside_after` is `None`, the test never starts.
    """
    if settings.set_aside_after is None:
        return False
    return wave.refused_for >= settings.set_aside_after or refusal.name in wave.known_refusals
