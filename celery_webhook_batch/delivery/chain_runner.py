"""Sends a wave (the batches claimed together) on several threads, keeping each chain in order."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial

from ..buffer import Batch
from .protocols import FlushHost


class ChainRunner:
    """Sends chains of batches in parallel. A chain is a list of batches that must go in order.

    Each thread sends one chain after another, and ends at its first failure. Each success allows
    one more thread, so an endpoint that has just failed gets no burst of requests.
    """

    def __init__(
        self,
        host: FlushHost,
        deliver: Callable[[Batch], bool],
        initial_threads: int,
        max_threads: int,
    ) -> None:
        """Allow `initial_threads` threads at first, and never more than `max_threads`.

        `deliver` sends one batch, and returns whether its thread may go on to the next.
        """
        self._host, self._deliver = host, deliver
        self._allowed, self._max_threads = min(initial_threads, max_threads), max_threads
        self._chains: deque[list[Batch]] = deque()
        self._changed = threading.Condition()
        self._started = self._running = 1
        self._error: Exception | None = None

    def run(self, batches: Iterable[Batch]) -> None:
        """Send the batches, using the calling thread too, and wait until every thread has ended.

        An exception from any of the threads is raised here.
        """
        chains: dict[int, list[Batch]] = {}
        for batch in batches:
            chains.setdefault(batch.chain, []).append(batch)
        self._chains.extend(chains.values())
        first_chain = self._chains.popleft()
        self._start_threads()
        self._send_chains(first_chain)
        self._host.wait(self._join)
        if self._error:
            raise self._error

    def _send_chains(self, chain: list[Batch] | None) -> None:
        """Send the batches of `chain` in order, then take further chains until a batch fails."""
        try:
            while chain and all(map(self._deliver_and_ramp_up, chain)):
                with self._changed:
                    chain = self._chains.popleft() if self._chains else None
        except Exception as error:
            self._error = error
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify()

    def _deliver_and_ramp_up(self, batch: Batch) -> bool:
        """Send a batch and return whether it was delivered. A success allows one more thread."""
        if self._error or not self._deliver(batch):
            return False
        if self._chains:
            with self._changed:
                self._allowed = min(self._allowed + 1, self._max_threads)
            self._start_threads()
        return True

    def _start_threads(self) -> None:
        with self._changed:
            while self._chains and self._started < self._allowed:
                if not self._host.start_thread(partial(self._send_chains, self._chains[0])):
                    return
                self._chains.popleft()
                self._started, self._running = self._started + 1, self._running + 1

    def _join(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._running)
