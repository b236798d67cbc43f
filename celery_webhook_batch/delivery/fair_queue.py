"""Decides the order in which flushes that are due get a slot in a worker process's flush pool."""

from collections import OrderedDict, deque
from collections.abc import Iterator
from typing import NamedTuple

from ..buffer import Wakeup


class QueuedFlush(NamedTuple):
    """A flush that waits in a worker process for its start time or for a free slot in the pool."""

    #: When the flush may start, by `time.monotonic()`.
    due: float
    wakeup: Wakeup
    #: The Celery queue that the flush message came from, or "" for the default.
    queue: str
    #: Flushes with the same owner share one place in the rotation. At first the owner is the first
    #: app id in the flush message. After a flush has looked the endpoint up, it is the endpoint's
    #: tenant, or the app id if there is no tenant.
    owner: str
    #: Whether the endpoint is stored in the database, as opposed to the settings.
    is_stored: bool = False
    is_retry: bool = False


class FairQueue:
    """A queue of flushes that serves their owners (usually tenants) in rotation.

    An owner with thousands of flushes therefore delays no other owner. Alternate calls of `take`
    skip the rotation, and return the newest flush whose owner has not been served since that flush
    was added. So a new flush starts quickly, even if it arrived in the same Celery message as the
    last flushes of a burst.
    """

    def __init__(self) -> None:
        self._by_owner: OrderedDict[str, deque[QueuedFlush]] = OrderedDict()
        #: The owners that have not been served since they last added a flush, as an ordered set.
        self._newcomers: dict[str, None] = {}
        self._takes_the_newest = True

    def __bool__(self) -> bool:
        return bool(self._by_owner)

    def __iter__(self) -> Iterator[QueuedFlush]:
        return (flush for flushes in self._by_owner.values() for flush in flushes)

    def add(self, flush: QueuedFlush) -> None:
        self._by_owner.setdefault(flush.owner, deque()).append(flush)
        self._newcomers.pop(flush.owner, None)
        self._newcomers[flush.owner] = None

    def take(self) -> QueuedFlush:
        self._takes_the_newest = newest = not self._takes_the_newest and bool(self._newcomers)
        owner = next(reversed(self._newcomers) if newest else iter(self._by_owner))
        self._newcomers.pop(owner, None)
        flushes = self._by_owner.pop(owner)
        flush = flushes.pop() if newest else flushes.popleft()
        if flushes:
            self._by_owner[owner] = flushes
        return flush
