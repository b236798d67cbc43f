"""Finds out whether a refused event is at fault, or whether its endpoint refuses everything.

Many receivers answer 400 to a wrong signature, so a refusal alone proves nothing. An event is bad
only if the endpoint accepts a later one, and then refuses this one again.
"""

from collections.abc import Callable, Iterator
from itertools import chain, islice

from ..base.outcome import Outcome
from ..buffer import Batch
from .policy import is_refusal

#: In each retry. They stay in the wave, so the next retry gets further.
_NEW_PROBES = 3
#: More refused events in a row than this are taken for an outage.
_MOST_SUSPECTS, _MOST_SUSPECT_BYTES = 100, 4 * 2**20


def find_bad_events(
    batches: list[Batch],
    send: Callable[[Batch], Outcome | None],
    add_probe: Callable[[], Batch | None],
) -> set[str]:
    """The ids of the batches that are proven bad. The first of `batches` has just been refused.

    `send` gives `None` once nothing more may be sent.
    """
    suspects = list(batches)

    def new_probes() -> Iterator[Batch]:
        while len(suspects) < _MOST_SUSPECTS and _bytes(suspects) < _MOST_SUSPECT_BYTES:
            if (probe := add_probe()) is None:
                return
            suspects.append(probe)
            yield probe

    # The next event always goes first: after an outage, it must not be overtaken.
    for probe in chain(batches[1:2], islice(new_probes(), _NEW_PROBES)):
        outcome = send(probe)
        if outcome and outcome.delivered:
            return _still_refused(suspects[: suspects.index(probe)], send)
        if not (outcome and is_refusal(outcome)):
            break
    return set()


def _still_refused(overtaken: list[Batch], send: Callable[[Batch], Outcome | None]) -> set[str]:
    bad = set()
    for batch in overtaken:
        outcome = send(batch)
        if outcome and is_refusal(outcome) and batch.size == 1:
            bad.add(batch.webhook_id)
        elif not (outcome and outcome.delivered):
            break
    return bad


def _bytes(batches: list[Batch]) -> int:
    return sum(len(batch.joined) for batch in batches[1:])
