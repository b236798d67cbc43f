"""The bounded pool in which a worker process runs its flushes, beside its task slots.

A flush first waits here until it is due, then until there is a seat for an app of its pace, and if
its endpoint is stored, then until the hub has readied it.
Nothing here is durable: if the process dies, the locks and claims run out and recovery steps in.
"""

import heapq
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple, TypeVar

from ..buffer import Pace, Wakeup
from .fair_queue import FairQueue, QueuedFlush

logger = logging.getLogger(__name__)

T = TypeVar("T")

#: The share of the seats that apps of each pace, together with all slower ones, may take.
_SHARES: dict[Pace, float] = {"slow": 0.5, "unknown": 0.75, "quick": 1}
#: The batches of a full pool take about this much: a large one counts as several seats.
_MOST_BYTES = 256 * 2**20
#: No flush starts while this many are doing anything but wait for an endpoint.
#: More would only make threads that queue for the CPU.
_MOST_BUSY = 8
#: Nor does one that may need the project's code, while this many wait for that.
_MOST_ASKING = 8
#: The hub readies flushes in groups of this many, and the next group while the last one starts.
_GROUP = 64
#: More waiting flushes than this are left to recovery.
_MOST_WAITING = 200_000


class _Kind(NamedTuple):
    """Each has a line of its own, so that thousands of one kind hold up no other."""

    #: The room that its turns are known to need, which is the least for a new one.
    needs_room_for: Pace
    is_stored: bool
    is_retry: bool


@dataclass(eq=False)
class Slot:
    """Until its flush has claimed, `pace` is the slowest that there is room for."""

    pace: Pace
    weight: int = 1
    thread: int = 0


Group = list[tuple[QueuedFlush, Slot]]


class Pool:
    def __init__(
        self, size: int, run: Callable[[QueuedFlush, Slot], None], ready: Callable[[Group], None]
    ) -> None:
        """Stored turns go to `ready`, which returns at once, and later hands them to `start`."""
        self._size, self._run, self._ready = size, run, ready
        self._threads = ThreadPoolExecutor(size, thread_name_prefix="webhook-batch")
        self._lock = threading.Lock()
        self._timer_changed = threading.Condition(self._lock)
        self._seat_freed = threading.Condition(self._lock)
        self._waiting: set[Wakeup] = set()
        self._not_due: list[QueuedFlush] = []
        #: They are served in rotation.
        self._due: dict[_Kind, FairQueue] = {}
        self._taken = dict.fromkeys(_SHARES, 0)
        self._busy: set[Slot] = set()
        self._asking: set[Slot] = set()
        #: How many stored turns have a seat and have yet to start; and those of them that could.
        self._unstarted, self._readied = 0, deque[tuple[Callable[[], None], Slot]]()
        self._stored_is_next = False
        self._is_open = True
        self.has_started_a_flush = False
        threading.Thread(target=self._keep_time, name="webhook-batch-timer", daemon=True).start()

    def add(self, turn: QueuedFlush, needs_room_for: Pace = "quick") -> bool:
        """False if the pool is closed, or too many wait."""
        with self._lock:
            if not self._is_open or len(self._waiting) >= _MOST_WAITING:
                return False
            if turn.wakeup in self._waiting:
                return True
            self._waiting.add(turn.wakeup)
            if turn.due > time.monotonic():
                heapq.heappush(self._not_due, turn)
                if self._not_due[0] is turn:
                    self._timer_changed.notify()
                return True
            self._line_up(turn, needs_room_for)
        self._start_turns()
        return True

    def start(self, flushes: Iterable[tuple[Callable[[], None], Slot]]) -> None:
        """Each seat that `ready` was given, with the function to run on it."""
        self._readied.extend(flushes)
        self._start_turns()

    def occupy(self, seat: Slot, pace: Pace, size: int) -> None:
        """The seat's flush has claimed a wave of `size` bytes."""
        weight = max(1, size * self._size // _MOST_BYTES)
        if (pace, weight) != (seat.pace, seat.weight):
            self._recount(seat, pace, weight)

    def lend(self, pace: Pace, function: Callable[[], None]) -> bool:
        """Run a function for a flush on a further seat, but on none that is kept for quick apps."""
        seat = Slot("slow" if pace == "slow" else "unknown")
        with self._lock:
            if seat.pace not in self._room():
                return False
            self._taken[seat.pace] += seat.weight
        decided = threading.Lock()  # The flush must not wait for a function that got no thread.

        def run_unless_given_up() -> None:
            if decided.acquire(blocking=False):
                function()

        return self._submit(run_unless_given_up, seat) or not decided.acquire(blocking=False)

    def while_idle(self, seat: Slot, wait: Callable[[], T]) -> T:
        """Call a function that waits. Only the seat's own thread counts as busy or not."""
        if threading.get_ident() != seat.thread:
            return wait()
        self._busy.discard(seat)
        if self._due or self._readied:
            self._start_turns()
        try:
            return wait()
        finally:
            self._busy.add(seat)

    def while_asking(self, seat: Slot, ask: Callable[[], T]) -> T:
        """The same, for a function that waits for the project's code."""
        self._asking.add(seat)
        try:
            return self.while_idle(seat, ask)
        finally:
            self._asking.discard(seat)

    def close(self, grace: float = 0) -> list[QueuedFlush]:
        """Start what is due within `grace` seconds, then no more. Returns what still waits."""
        deadline = time.monotonic() + grace
        with self._lock:
            self._seat_freed.wait_for(
                lambda: (
                    all(kind.is_retry or kind.needs_room_for != "quick" for kind in self._due)
                    and all(t.due > deadline for t in self._not_due[:1])
                ),
                grace,
            )
            self._is_open = False
            self._timer_changed.notify()
            left = [*self._not_due, *(turn for turns in self._due.values() for turn in turns)]
            self._not_due, self._due, self._waiting = [], {}, set()
        return left

    def wait_until_empty(self, timeout: float) -> None:
        with self._lock:
            self._seat_freed.wait_for(lambda: not any(self._taken.values()), timeout)
        self._threads.shutdown(wait=False)

    def _keep_time(self) -> None:
        while self._is_open:
            with self._lock:
                if self._is_open:
                    wait = self._not_due[0].due - time.monotonic() if self._not_due else None
                    self._timer_changed.wait(wait)
                now = time.monotonic()
                while self._not_due and self._not_due[0].due <= now:
                    self._line_up(heapq.heappop(self._not_due), "quick")
            self._start_turns()

    def _line_up(self, turn: QueuedFlush, needs_room_for: Pace) -> None:
        self._due.setdefault(_Kind(needs_room_for, turn.is_stored, turn.is_retry), FairQueue()).add(
            turn
        )

    def _start_turns(self) -> None:
        while True:
            with self._lock:
                if self._stored_is_next:  # Neither kind may take every seat that comes free.
                    group, flush = self._next_group(), self._next_flush()
                else:
                    flush, group = self._next_flush(), self._next_group()
            if group:
                self._ready(group)
            if flush is None:
                return
            self._submit(*flush)

    def _submit(self, function: Callable[[], None], seat: Slot) -> bool:
        """False if the system refused another thread. The function then waits for an old one."""
        try:
            self._threads.submit(self._serve, function, seat)
        except RuntimeError:
            return False
        return True

    def _room(self) -> list[Pace]:
        """The paces that there is a seat for, the slowest last."""
        room: list[Pace] = []
        taken = sum(self._taken.values())
        for pace in reversed(_SHARES):
            if taken >= max(1, int(self._size * _SHARES[pace])):
                break
            room.append(pace)
            taken -= self._taken[pace]
        return room

    def _next_group(self) -> Group:
        if self._unstarted > _GROUP // 2:
            return []
        group = list(islice(iter(partial(self._seat_next, is_stored=True), None), _GROUP))
        self._unstarted += len(group)
        self._stored_is_next &= not group
        return group

    def _next_flush(self) -> tuple[Callable[[], None], Slot] | None:
        if len(self._busy) >= _MOST_BUSY:
            return None
        may_seat = len(self._asking) < _MOST_ASKING and not (self._readied and self._stored_is_next)
        flush: tuple[Callable[[], None], Slot]
        if seated := may_seat and self._seat_next(is_stored=False):
            flush = partial(self._run, *seated), seated[1]
        elif self._readied:
            flush, self._unstarted = self._readied.popleft(), self._unstarted - 1
        else:
            return None
        self._stored_is_next = bool(seated)
        self._busy.add(flush[1])
        return flush

    def _seat_next(self, *, is_stored: bool) -> tuple[QueuedFlush, Slot] | None:
        kinds = [kind for kind in self._due if kind.is_stored == is_stored]
        room = self._room() if kinds else []
        kind = next((kind for kind in kinds if kind.needs_room_for in room), None)
        if kind is None:
            return None
        line = self._due.pop(kind)
        turn, seat = line.take(), Slot(room[-1])
        if line:
            self._due[kind] = line  # Now last in the rotation.
        self._waiting.remove(turn.wakeup)
        self._taken[seat.pace] += seat.weight
        self.has_started_a_flush = True
        return turn, seat

    def _serve(self, function: Callable[[], None], seat: Slot) -> None:
        seat.thread = threading.get_ident()
        try:
            function()
        except Exception:
            logger.exception("A flush failed. Recovery will try again.")
        finally:
            self._busy.discard(seat)
            self._recount(seat, seat.pace, 0)

    def _recount(self, seat: Slot, pace: Pace, weight: int) -> None:
        with self._lock:
            self._taken[seat.pace] -= seat.weight
            self._taken[pace] += weight
            seat.pace, seat.weight = pace, weight
            self._seat_freed.notify_all()
        self._start_turns()
