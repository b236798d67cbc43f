"""The order in which flushes that are due get their seats."""

from collections import OrderedDict, deque
from collections.abc import Iterator
from typing import NamedTuple

from ..buffer import Wakeup


class QueuedFlush(NamedTuple):
    """A flush that waits for its time or for a seat."""

    #: By `time.monotonic()`.
    due: float
    wakeup: Wakeup
    #: The Celery queue that brought it, or "" for the default.
    queue: str
    #: Whom it is for: its tenant once a flush has read that, and before that its message.
    party: str
    #: Whether the hub has its endpoint.
    is_stored: bool = False
    is_retry: bool = False


class FairQueue:
    """Parties take turns, so that one with thousands of flushes holds up no other.

    Every other seat goes to the newest turn of a party that has had no seat since. That keeps a
    newcomer quick, also one that shared a message with the end of a burst.
    """

    def __init__(self) -> None:
        self._parties: OrderedDict[str, deque[QueuedFlush]] = OrderedDict()
        #: As an ordered set.
        self._newcomers: dict[str, None] = {}
        self._takes_the_newest = True

    def __bool__(self) -> bool:
        return bool(self._parties)

    def __iter__(self) -> Iterator[QueuedFlush]:
        return (turn for turns in self._parties.values() for turn in turns)

    def add(self, turn: QueuedFlush) -> None:
        self._parties.setdefault(turn.party, deque()).append(turn)
        self._newcomers.pop(turn.party, None)
        self._newcomers[turn.party] = None

    def take(self) -> QueuedFlush:
        self._takes_the_newest = newest = not self._takes_the_newest and bool(self._newcomers)
        party = next(reversed(self._newcomers) if newest else iter(self._parties))
        self._newcomers.pop(party, None)
        turns = self._parties.pop(party)
        turn = turns.pop() if newest else turns.popleft()
        if turns:
            self._parties[party] = turns
        return turn
