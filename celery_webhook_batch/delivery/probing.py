"""Finds out whether a refused event is at fault, or its endpoint.

An endpoint may refuse everything, as with a wrong secret, or fail at random. So an event is bad
only if it is refused many times in a row, and again after the endpoint has accepted a later one.
"""

from collections.abc import Callable, Iterator
from itertools import chain, islice

from ..base.outcome import Outcome
from ..buffer import Batch, Findings
from .refusals import Refusal, refusal_of

#: The most attempts at the first event in one retry, and the most new probes. Those stay in the
#: wave, so the next retry gets further.
_MOST_REPEATS, _NEW_PROBES = 40, 3
#: More refused events in a row than this are taken for an outage.
_MOST_SUSPECTS, _MOST_SUSPECT_BYTES = 100, 4 * 2**20

#: Makes one more attempt, or gives `None` if none may be made.
Send = Callable[[Batch], Outcome | None]


def find_bad_events(
    batches: list[Batch], refusal: Refusal, send: Send, add_probe: Callable[[], Batch | None]
) -> Findings:
    """The first of `batches` is one event, and has just met this refusal."""
    head, suspects = batches[0], list(batches)
    missing = refusal.before_probe - head.refusals - 1
    for _ in range(min(missing, _MOST_REPEATS)):
        if refusal_of(send(head)) != refusal:
            return Findings()
    if missing > _MOST_REPEATS:
        return Findings()

    def new_probes() -> Iterator[Batch]:
        # A new probe must not overtake batches that have yet to be tried.
        while all(one.role != "unsent" for one in batches[2:]) and _has_room(suspects):
            if (probe := add_probe()) is None:
                return
            suspects.append(probe)
            yield probe

    # The next event always goes first: after an outage, it must not be overtaken.
    for probe in chain(batches[1:2], islice(new_probes(), _NEW_PROBES)):
        # Nor must it be overtaken because it failed by chance. Two bad ones are no chance.
        outcome = _insist(probe, send, probe.refusals) if probe is suspects[1] else send(probe)
        if outcome and outcome.delivered:
            return Findings(_still_refused(suspects[: suspects.index(probe)], send))
        if not refusal_of(outcome) or probe.size > 1:
            break
    return Findings(lacks_probe=len(suspects) == 1)


def _insist(batch: Batch, send: Send, refusals: int = 0) -> Outcome | None:
    """Send an event until it meets something else than a refusal, or has met enough of them."""
    while True:
        outcome, refusals = send(batch), refusals + 1
        refusal = refusal_of(outcome)
        if not refusal or refusals >= refusal.after_probe or batch.size > 1:
            return outcome


def _still_refused(overtaken: list[Batch], send: Send) -> set[str]:
    bad = set()
    for batch in overtaken:
        outcome = _insist(batch, send)
        if refusal_of(outcome) and batch.size == 1:
            bad.add(batch.webhook_id)
        elif not (outcome and outcome.delivered):
            break
    return bad


def _has_room(suspects: list[Batch]) -> bool:
    size = sum(len(batch.joined) for batch in suspects[1:])
    return len(suspects) < _MOST_SUSPECTS and size < _MOST_SUSPECT_BYTES
