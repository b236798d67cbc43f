"""The order in which flushes that are due get their seats."""

from collections import OrderedDict, deque
from collections.abc import Iterator
from typing import NamedTuple

from ..buffer import Wakeup


class Turn(NamedTuple):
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


class Line:
    """Parties take turns, so that one with thousands of flushes holds up no other.

    The newest and the oldest go alternately, which keeps a newcomer quick and starves nobody.
    """

    def __init__(self) -> None:
        self._parties: OrderedDict[str, deque[Turn]] = OrderedDict()
        self._takes_the_newest = True

    def __bool__(self) -> bool:
        return bool(self._parties)

    def __iter__(self) -> Iterator[Turn]:
        return (turn for turns in self._parties.values() for turn in turns)

    def add(self, turn: Turn) -> None:
        self._parties.setdefault(turn.party, deque()).append(turn)

    def take(self) -> Turn:
        self._takes_the_newest = not self._takes_the_newest
        party, turns = self._parties.popitem(last=self._takes_the_newest)
        turn = turns.pop() if self._takes_the_newest else turns.popleft()
        if turns:
            self._parties[party] = turns
        return turn
