"""Finds out whether a refused event is at fault, or its endpoint.

An endpoint may refuse everything, as with a wrong secret, or fail at random. So an event is bad
only if it is refused many times in a row, and again after the endpoint has accepted a later one. A
later event that is sent to find this out is called a probe.
"""

from collections.abc import Callable, Iterator
from itertools import chain, islice

from ..base.outcome import Outcome
from ..buffer import Batch, RefusalFindings
from .refusals import Refusal, refusal_of

#: The limits for one retry: how often the refused event is repeated, and how many probes follow the
#: event just behind it. Probes stay among the claimed batches, so the next retry gets further.
_MOST_REPEATS, _MORE_PROBES = 40, 3
#: If more events than this are refused in a row, the endpoint is assumed to have an outage.
_MOST_SUSPECTS = 100


class RefusalCheck:
    """Tests whether a refused event is bad, by repeating it and by sending later events.

    A test can span several retries, and an instance runs the part that falls in one retry.
    """

    def __init__(
        self,
        batches: list[Batch],
        refusal: Refusal,
        send: Callable[[Batch, bool], Outcome | None],
        add_probe: Callable[[], Batch | None],
    ) -> None:
        """Set up a test of whether the endpoint refuses one event, or refuses everything.

        `batches` are the undelivered batches. The first holds only the event that was just refused.
        The test repeats that event, and then sends later events, called probes.

        `send` makes one attempt, and returns `None` if no attempt may be made. If its second
        argument is True, it sends even after the flush's time limit. Probes are sent that way,
        because the repeats would otherwise use up the time of every flush of a slow endpoint.
        Repeats need no extra time, since their count carries over to the next retry.

        `add_probe` claims the next waiting event as a batch, and returns `None` if there is none.
        """
        self._suspects, self._refusal = list(batches), refusal
        self._send, self._add_probe = send, add_probe
        self._refusals = {batch.number: batch.refusals for batch in batches}
        self._refusals[batches[0].number] += 1
        self._last_outcome: Outcome | None = None

    def run(self) -> RefusalFindings:
        """Repeat the refused event, send later events, and return which events proved to be bad."""
        head, suspects, needed = self._suspects[0], self._suspects, self._refusal.before_probe
        if head.proof_at:
            return self._confirm([head], head.proof_at - self._refusals[head.number])
        missing = needed - self._refusals[head.number]
        if missing > 0 and not self._is_refused(head, min(missing, _MOST_REPEATS)):
            return RefusalFindings()
        if missing > _MOST_REPEATS:
            return RefusalFindings()
        # The event just behind the refused one is always tried first, so that later events do not
        # overtake it when an outage ends.
        further_probes = chain(self._new_probes(), self._earlier_probes())
        for probe in chain(suspects[1:2], islice(further_probes, _MORE_PROBES)):
            outcome = self._attempt(probe, may_be_late=True)
            # Repeat that event, so that a chance failure does not let later ones overtake it
            # either. If it keeps being refused, there may be two bad events in a row.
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
        """Resend the refused batches after a later batch was accepted, and return which are bad.

        A batch of one event is bad if the endpoint refuses it `times` more times in a row. A larger
        batch is resent once, and is never judged bad. If the flush must stop early, the result
        records the total number of refusals that will prove each batch bad, so that a later flush
        can finish the test.
        """
        bad = set[str]()
        proofs = {batch.number: self._refusals.get(batch.number, 0) + times for batch in overtaken}
        for batch in overtaken:
            if self._is_refused(batch, times if batch.size == 1 else 1) and batch.size == 1:
                bad.add(batch.webhook_id)
            elif self._last_outcome is None:
                return RefusalFindings(bad, proof_at=proofs)
            elif not (self._last_outcome and self._last_outcome.delivered):
                break
        return RefusalFindings(bad)

    def _is_refused(self, batch: Batch, times: int) -> bool:
        """Send the batch up to `times` times, and return whether every attempt was refused."""
        return all(self._refusal.covers(refusal_of(self._attempt(batch))) for _ in range(times))

    def _may_be_chance(self, probe: Batch, outcome: Outcome | None) -> bool:
        """Return whether the probe was refused, but too few times to rule out a random failure.

        A probe is a later event that is sent to see whether the endpoint accepts anything.
        """
        refusal = refusal_of(outcome)
        return bool(
            refusal and probe.size == 1 and self._refusals[probe.number] < refusal.after_probe
        )

    def _attempt(self, batch: Batch, *, may_be_late: bool = False) -> Outcome | None:
        self._last_outcome = self._send(batch, may_be_late)
        if refusal_of(self._last_outcome):
            self._refusals[batch.number] = self._refusals.get(batch.number, 0) + 1
        return self._last_outcome

    def _earlier_probes(self) -> list[Batch]:
        """Return the probes that are left from earlier runs of this check, least refused first.

        A probe is an event from behind the refused event in the queue. It is sent to see whether
        the endpoint accepts anything. The old probes are worth another try, because they may have
        failed in an outage that is now over.
        """
        probes = (batch for batch in self._suspects[2:] if batch.role == "probe")
        return sorted(probes, key=lambda probe: probe.refusals)

    def _new_probes(self) -> Iterator[Batch]:
        """Claim and yield later events, one at a time, to test whether the endpoint accepts any."""
        suspects = self._suspects
        # A new probe must not overtake batches that have yet to be tried.
        while len(suspects) < _MOST_SUSPECTS and all(
            batch.role != "unsent" for batch in suspects[2:]
        ):
            if sum(len(batch.joined) for batch in suspects[1:]) >= self._refusal.most_bytes:
                return
            if (probe := self._add_probe()) is None:
                return
            suspects.append(probe)
            yield probe
