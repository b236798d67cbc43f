"""Finds out whether a refused event is at fault, or its endpoint.

An endpoint may refuse everything, as with a wrong secret, or fail at random. So an event is bad
only if it is refused many times in a row, and again after the endpoint has accepted a later one.
"""

from collections.abc import Callable, Iterator
from itertools import chain, islice

from ..base.outcome import Outcome
from ..buffer import Batch, RefusalFindings
from .refusals import Refusal, refusal_of

#: The most attempts at the first event in one retry, and the most probes after the second event.
#: Probes stay in the wave, so the next retry gets further.
_MOST_REPEATS, _MORE_PROBES = 40, 3
#: More refused events in a row than this are taken for an outage.
_MOST_SUSPECTS = 100


class RefusalCheck:
    """One retry's part of the test. The first of `batches` is one event, just refused."""

    def __init__(
        self,
        batches: list[Batch],
        refusal: Refusal,
        send: Callable[[Batch, bool], Outcome | None],
        add_probe: Callable[[], Batch | None],
    ) -> None:
        """`send` makes one more attempt, or gives `None` if none may be made.

        Its flag lets the attempt go although the flush is overdue. Repeats are counted from one
        retry to the next, but a slow endpoint's probes would never get their turn.
        """
        self._suspects, self._refusal = list(batches), refusal
        self._send, self._add_probe = send, add_probe
        self._refusals = {one.number: one.refusals for one in batches}
        self._refusals[batches[0].number] += 1
        self._last: Outcome | None = None

    def run(self) -> RefusalFindings:
        head, suspects, needed = self._suspects[0], self._suspects, self._refusal.before_probe
        if head.proof_at:
            return self._confirm([head], head.proof_at - self._refusals[head.number])
        missing = needed - self._refusals[head.number]
        if missing > 0 and not self._is_refused(head, min(missing, _MOST_REPEATS)):
            return RefusalFindings()
        if missing > _MOST_REPEATS:
            return RefusalFindings()
        # The next event always goes first: after an outage, it must not be overtaken.
        further = chain(self._new_probes(), self._earlier_probes())
        for probe in chain(suspects[1:2], islice(further, _MORE_PROBES)):
            outcome = self._attempt(probe, may_be_late=True)
            # Nor must it be because it failed by chance. Two bad ones in a row are no chance.
            while probe is suspects[1] and self._may_be_chance(probe, outcome):
                outcome = self._attempt(probe)
            if outcome and outcome.delivered:
                overtaken = suspects[: suspects.index(probe)]
                # If a probe was refused too, all the refusals so far may have been an outage.
                return self._confirm(
                    overtaken, needed if overtaken[1:] else self._refusal.after_probe
                )
            if not refusal_of(outcome) or probe.size > 1:
                break
        return RefusalFindings(lacks_probe=len(suspects) == 1)

    def _confirm(self, overtaken: list[Batch], times: int) -> RefusalFindings:
        bad = set[str]()
        proofs = {batch.number: self._refusals.get(batch.number, 0) + times for batch in overtaken}
        for batch in overtaken:
            if self._is_refused(batch, times if batch.size == 1 else 1) and batch.size == 1:
                bad.add(batch.webhook_id)
            elif self._last is None:
                return RefusalFindings(bad, proof_at=proofs)
            elif not (self._last and self._last.delivered):
                break
        return RefusalFindings(bad)

    def _is_refused(self, batch: Batch, times: int) -> bool:
        """Return whether the batch is refused so many times in a row."""
        return all(self._refusal.covers(refusal_of(self._attempt(batch))) for _ in range(times))

    def _may_be_chance(self, probe: Batch, outcome: Outcome | None) -> bool:
        refusal = refusal_of(outcome)
        return bool(
            refusal and probe.size == 1 and self._refusals[probe.number] < refusal.after_probe
        )

    def _attempt(self, batch: Batch, *, may_be_late: bool = False) -> Outcome | None:
        self._last = self._send(batch, may_be_late)
        if refusal_of(self._last):
            self._refusals[batch.number] = self._refusals.get(batch.number, 0) + 1
        return self._last

    def _earlier_probes(self) -> list[Batch]:
        """Return them in rotation. An outage that has since ended may be why they were refused."""
        probes = (batch for batch in self._suspects[2:] if batch.role == "probe")
        return sorted(probes, key=lambda probe: probe.refusals)

    def _new_probes(self) -> Iterator[Batch]:
        suspects = self._suspects
        # A new probe must not overtake batches that have yet to be tried.
        while len(suspects) < _MOST_SUSPECTS and all(one.role != "unsent" for one in suspects[2:]):
            if sum(len(one.joined) for one in suspects[1:]) >= self._refusal.most_bytes:
                return
            if (probe := self._add_probe()) is None:
                return
            suspects.append(probe)
            yield probe
