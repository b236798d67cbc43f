"""What the fault run's checks are given, and what they find."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from celery_webhook_batch.testing import Delivery

from .faults import Times
from .journal import Call

#: On a busy machine, a request that was claimed may take so long to arrive.
SECONDS_IN_FLIGHT = 2


@dataclass
class Evidence:
    """All that is known about a finished run."""

    #: Runs a query, in which `@` stands for the prefix of the package's tables.
    select: Callable[[str], Iterable[Any]]
    #: The requests to stored endpoints, in the order of their arrival.
    requests: Sequence[Delivery]
    #: The stored endpoints' present app ids, by path.
    app_ids: Mapping[str, str]
    times: Times
    #: The time and the mail address of each erasure of a person, even if a restore undid it.
    erasures: Sequence[tuple[float, str]]
    calls: Mapping[str, Call]
    #: How many events each producer published for each tenant.
    each: int

    def certain_calls(self, *actions: str) -> list[Call]:
        """Return the calls of these actions that committed, and that no restore may have undone."""
        return [
            call
            for call in self.calls.values()
            if call.action in actions
            and call.outcome == "done"
            and not overlaps(self.times.undone, call.started, call.ended)
        ]

    def possible_calls(self, *actions: str) -> list[Call]:
        calls = self.calls.values()
        return [call for call in calls if call.action in actions and call.may_have_committed]

    def was_sent_after(self, request: Delivery, moment: float) -> bool:
        """Return whether the request certainly started after the moment.

        A worker that was frozen with a request in flight sends that request when it wakes.
        """
        claimed = request.arrived - SECONDS_IN_FLIGHT
        return claimed > moment and not overlaps(self.times.frozen, claimed - 1, moment + 1)


@dataclass
class Audit:
    """What became of the published events. An event counts once for each of its endpoints."""

    delivered: int = 0
    #: These came again in another request, with the same event id.
    again: int = 0
    #: These arrived, and a restore then took them out of the log.
    taken_back: int = 0
    erased: int = 0
    #: These came after later ones, since they were erased until a restore brought them back.
    brought_back: int = 0
    dismissed: int = 0
    outdated: int = 0
    #: The customers' calls, by outcome.
    calls: Counter[str] = field(default_factory=Counter)
    #: What is wrong, and how often.
    faults: Counter[str] = field(default_factory=Counter)

    def fault(self, name: str, example: object) -> None:
        self.faults[name] += 1
        if self.faults[name] <= 3:
            print(f"{name}: {example}")


def overlaps(periods: Iterable[tuple[float, float]], first: float, last: float) -> bool:
    return any(start < last and first < end for start, end in periods)
