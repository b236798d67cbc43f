"""Sends a wave's chains side by side, each in order."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial

from ..buffer import Batch
from .protocols import FlushHost


class ChainRunner:
    """A lane is a thread that sends one chain after another, and ends at its first failure.

    Each success allows one more lane, so an endpoint that has just failed gets no burst.
    """

    def __init__(
        self, host: FlushHost, deliver: Callable[[Batch], bool], first: int, most: int
    ) -> None:
        """`deliver` says whether its lane may go on. `first` lanes start, and `most` may run."""
        self._host, self._deliver = host, deliver
        self._allowed, self._most = min(first, most), most
        self._chains: deque[list[Batch]] = deque()
        self._changed = threading.Condition()
        self._started = self._running = 1
        self._error: Exception | None = None

    def run(self, batches: Iterable[Batch]) -> None:
        chains: dict[int, list[Batch]] = {}
        for batch in batches:
            chains.setdefault(batch.chain, []).append(batch)
        self._chains.extend(chains.values())
        first = self._chains.popleft()
        self._add_lanes()
        self._lane(first)
        self._host.wait(self._join)
        if self._error:
            raise self._error

    def _lane(self, chain: list[Batch] | None) -> None:
        try:
            while chain and all(map(self._deliver_and_widen, chain)):
                with self._changed:
                    chain = self._chains.popleft() if self._chains else None
        except Exception as error:
            self._error = error
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify()

    def _deliver_and_widen(self, batch: Batch) -> bool:
        if self._error or not self._deliver(batch):
            return False
        if self._chains:
            with self._changed:
                self._allowed = min(self._allowed + 1, self._most)
            self._add_lanes()
        return True

    def _add_lanes(self) -> None:
        with self._changed:
            while self._chains and self._started < self._allowed:
                if not self._host.start_thread(partial(self._lane, self._chains[0])):
                    return
                self._chains.popleft()
                self._started, self._running = self._started + 1, self._running + 1

    def _join(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._running)
