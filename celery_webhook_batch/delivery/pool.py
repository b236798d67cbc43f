"""The bounded thread pool in which a worker process runs flushes, outside Celery's task slots.

A flush waits here until it is due, and then until a slot is free for an endpoint of its pace
(whether the last attempt was quick, slow or unknown). The flush of a stored endpoint then also
waits to be prepared: its endpoint and its waiting events are read from the database.

Nothing here is durable. If the process dies, its locks and claims in Redis expire, and the recovery
sweep schedules the flushes again.
"""

import heapq
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple, TypeVar

from ..buffer import Pace, Wakeup
from .fair_queue import FairQueue, QueuedFlush

logger = logging.getLogger(__name__)

T = TypeVar("T")

#: The share of the slots that endpoints of each pace, together with all slower ones, may take.
_SHARES: dict[Pace, float] = {"slow": 0.5, "unknown": 0.75, "quick": 1}
#: The batches in a full pool use about this much memory, as large ones count as several slots.
_MOST_BYTES = 256 * 2**20
#: No flush starts while this many are busy, as opposed to waiting for I/O or for the application's
#: code. More would only add threads that queue for the CPU.
_MOST_BUSY = 8
#: While this many flushes wait for the application's resolver or signer, no further flush of an
#: endpoint in the settings starts.
_MOST_IN_USER_CODE = 8
#: Flushes of stored endpoints are prepared in groups of this size. The next group is prepared while
#: the last one is starting.
_GROUP_SIZE = 64
#: The pool accepts no more waiting flushes than this. The caller must deal with the rest.
_MOST_WAITING = 200_000


class _FlushKind(NamedTuple):
    """A category of flushes with its own queue, so that thousands of one kind delay no others."""

    #: The pace that the flushes are known to need a slot for. A new flush counts as quick.
    needed_pace: Pace
    is_stored: bool
    is_retry: bool


@dataclass(eq=False)
class Slot:
    """A place in the thread pool, which one flush or one of its extra threads occupies.

    `pace` is the kind of endpoint that the slot is counted for: "quick", "unknown" or "slow". At
    first it is the slowest kind for which the pool had room. Once the flush has claimed its
    batches, it is the endpoint's actual kind. `weight` is how many slots this one counts as.
    """

    pace: Pace
    weight: int = 1
    thread: int = 0


#: Flushes of stored endpoints that are prepared together, each with its slot.
FlushGroup = list[tuple[QueuedFlush, Slot]]


class Pool:
    """Runs queued flushes on threads, and reserves part of its slots for quick endpoints."""

    def __init__(
        self,
        size: int,
        run: Callable[[QueuedFlush, Slot], None],
        prepare: Callable[[FlushGroup], None],
    ) -> None:
        """Create a pool of `size` slots, each of which can run one flush.

        If a flush's endpoint is defined in the settings, the pool calls `run` on a pool thread. If
        the endpoint is stored in the database, the pool passes the flush to `prepare`, in a group
        with others. `prepare` must return at once, load the endpoints in the background, and then
        pass the flushes to `Pool.start`.
        """
        self._size, self._run, self._prepare = size, run, prepare
        self._threads = ThreadPoolExecutor(size, thread_name_prefix="webhook-batch")
        self._lock = threading.Lock()
        self._timer_changed = threading.Condition(self._lock)
        self._slot_freed = threading.Condition(self._lock)
        self._waiting: set[Wakeup] = set()
        self._not_due: list[QueuedFlush] = []
        #: The flushes that are due, by kind. The kinds are served in rotation.
        self._due: dict[_FlushKind, FairQueue] = {}
        self._taken = dict.fromkeys(_SHARES, 0)
        self._busy: set[Slot] = set()
        self._in_user_code: set[Slot] = set()
        #: How many flushes of stored endpoints have a slot but have not started, and those of them
        #: that are prepared and so could start.
        self._unstarted, self._prepared = 0, deque[tuple[Callable[[], None], Slot]]()
        self._stored_is_next = False
        self._is_open = True
        self.has_started_a_flush = False
        threading.Thread(target=self._run_timer, name="webhook-batch-timer", daemon=True).start()

    def add_all(
        self, flushes: Sequence[QueuedFlush], needed_pace: Pace = "quick"
    ) -> list[QueuedFlush]:
        """Queue flushes, and return those that do not fit because the pool is closed or full.

        A flush that is queued already is not added twice.

        The pool limits how many of its concurrent flushes may go to slow endpoints. `needed_pace`
        says whether these endpoints are to be treated as "quick", "unknown" or "slow" for that
        limit.
        """
        refused, now = [], time.monotonic()
        with self._lock:
            for queued in flushes:
                if not self._is_open or len(self._waiting) >= _MOST_WAITING:
                    refused.append(queued)
                elif queued.wakeup not in self._waiting:
                    self._waiting.add(queued.wakeup)
                    if queued.due <= now:
                        self._enqueue_due(queued, needed_pace)
                        continue
                    heapq.heappush(self._not_due, queued)
                    if self._not_due[0] is queued:
                        self._timer_changed.notify()
        self._start_flushes()
        return refused

    def start(self, flushes: Iterable[tuple[Callable[[], None], Slot]]) -> None:
        """Start flushes of stored endpoints whose data has been read from the database.

        Each item is the function that runs a flush, with the slot that the flush was given.
        """
        self._prepared.extend(flushes)
        self._start_flushes()

    def occupy(self, slot: Slot, pace: Pace, size: int) -> None:
        """Update a slot after its flush has claimed `size` bytes of events.

        `pace` says whether the endpoint is quick or slow. A large claim counts as several slots,
        which bounds the pool's memory.
        """
        weight = max(1, size * self._size // _MOST_BYTES)
        if (pace, weight) != (slot.pace, slot.weight):
            self._update_slot(slot, pace, weight)

    def run_on_extra_slot(self, pace: Pace, function: Callable[[], None]) -> bool:
        """Run a function for a flush on an extra slot, and return whether it was started.

        The slots that are reserved for quick endpoints are never used for this.
        """
        slot = Slot("slow" if pace == "slow" else "unknown")
        with self._lock:
            if slot.pace not in self._available_paces():
                return False
            self._taken[slot.pace] += slot.weight
        # If no thread can be started, the function stays queued in the executor. Whoever takes this
        # lock first decides whether it runs, so the flush never waits for a function that has no
        # thread.
        decided = threading.Lock()

        def run_unless_given_up() -> None:
            if decided.acquire(blocking=False):
                function()

        return self._submit(run_unless_given_up, slot) or not decided.acquire(blocking=False)

    def while_idle(self, slot: Slot, wait: Callable[[], T]) -> T:
        """Call a function that blocks, and let another flush start in the meantime.

        The pool limits how many flushes are busy on the CPU, and this slot does not count while it
        waits. A call from any thread but the slot's own leaves the count unchanged.
        """
        if threading.get_ident() != slot.thread:
            return wait()
        self._busy.discard(slot)
        if self._due or self._prepared:
            self._start_flushes()
        try:
            return wait()
        finally:
            self._busy.add(slot)

    def while_in_user_code(self, slot: Slot, function: Callable[[], T]) -> T:
        """Call `function`, which blocks while another thread runs the application's code.

        Meanwhile the slot does not count as busy on the CPU, so another flush can start. If too
        many slots are blocked in this way, the pool starts no more flushes of endpoints that are
        defined in the settings.
        """
        self._in_user_code.add(slot)
        try:
            return self.while_idle(slot, function)
        finally:
            self._in_user_code.discard(slot)

    def close(self, grace: float = 0) -> list[QueuedFlush]:
        """Stop accepting and starting flushes, and return the flushes that are still queued.

        First wait up to `grace` seconds, so that flushes which are due by then can start.
        """
        deadline = time.monotonic() + grace
        with self._lock:
            self._slot_freed.wait_for(
                lambda: (
                    all(kind.is_retry or kind.needed_pace != "quick" for kind in self._due)
                    and all(queued.due > deadline for queued in self._not_due[:1])
                ),
                grace,
            )
            self._is_open = False
            self._timer_changed.notify()
            still_queued = [
                *self._not_due,
                *(queued for queue in self._due.values() for queued in queue),
            ]
            self._not_due, self._due, self._waiting = [], {}, set()
        return still_queued

    def wait_until_empty(self, timeout: float) -> None:
        with self._lock:
            self._slot_freed.wait_for(lambda: not any(self._taken.values()), timeout)
        self._threads.shutdown(wait=False)

    def _run_timer(self) -> None:
        """Queue each delayed flush for a slot when its start time comes, until the pool closes."""
        while self._is_open:
            with self._lock:
                if self._is_open:
                    wait = self._not_due[0].due - time.monotonic() if self._not_due else None
                    self._timer_changed.wait(wait)
                now = time.monotonic()
                while self._not_due and self._not_due[0].due <= now:
                    self._enqueue_due(heapq.heappop(self._not_due), "quick")
            self._start_flushes()

    def _enqueue_due(self, queued: QueuedFlush, needed_pace: Pace) -> None:
        self._due.setdefault(
            _FlushKind(needed_pace, queued.is_stored, queued.is_retry), FairQueue()
        ).add(queued)

    def _start_flushes(self) -> None:
        """Start as many due flushes as the limits allow.

        Flushes of stored endpoints are first passed to the `prepare` callback, which loads their
        data.
        """
        while True:
            with self._lock:
                # Stored endpoints and endpoints in the settings alternate, so that neither takes
                # every slot that comes free.
                if self._stored_is_next:
                    group, flush = self._next_group(), self._next_flush()
                else:
                    flush, group = self._next_flush(), self._next_group()
            if group:
                self._prepare(group)
            if flush is None:
                return
            self._submit(*flush)

    def _submit(self, function: Callable[[], None], slot: Slot) -> bool:
        """Run a function on a pool thread. Return False if the system refused to start a thread.

        In that case the function stays queued until an existing thread is free.
        """
        try:
            self._threads.submit(self._serve, function, slot)
        except RuntimeError:
            return False
        return True

    def _available_paces(self) -> list[Pace]:
        """Return the kinds of endpoint ("quick", "unknown", "slow") for which a slot is free.

        The slowest kind comes last.
        """
        paces: list[Pace] = []
        taken = sum(self._taken.values())
        for pace in reversed(_SHARES):
            if taken >= max(1, int(self._size * _SHARES[pace])):
                break
            paces.append(pace)
            taken -= self._taken[pace]
        return paces

    def _next_group(self) -> FlushGroup:
        """Give slots to some due flushes of stored endpoints, and return them as a group.

        A group's endpoints are read from the database together. The group is empty if many flushes
        from earlier groups have not started yet.
        """
        if self._unstarted > _GROUP_SIZE // 2:
            return []
        group = list(islice(iter(partial(self._assign_slot, is_stored=True), None), _GROUP_SIZE))
        self._unstarted += len(group)
        self._stored_is_next &= not group
        return group

    def _next_flush(self) -> tuple[Callable[[], None], Slot] | None:
        """Take the next flush to start, as a function and its slot, or `None` if none may start."""
        if len(self._busy) >= _MOST_BUSY:
            return None
        may_assign = len(self._in_user_code) < _MOST_IN_USER_CODE and not (
            self._prepared and self._stored_is_next
        )
        flush: tuple[Callable[[], None], Slot]
        if assigned := may_assign and self._assign_slot(is_stored=False):
            flush = partial(self._run, *assigned), assigned[1]
        elif self._prepared:
            flush, self._unstarted = self._prepared.popleft(), self._unstarted - 1
        else:
            return None
        self._stored_is_next = bool(assigned)
        self._busy.add(flush[1])
        return flush

    def _assign_slot(self, *, is_stored: bool) -> tuple[QueuedFlush, Slot] | None:
        """Dequeue the next due flush for which a slot is free, and return it with its slot."""
        kinds = [kind for kind in self._due if kind.is_stored == is_stored]
        paces = self._available_paces() if kinds else []
        kind = next((kind for kind in kinds if kind.needed_pace in paces), None)
        if kind is None:
            return None
        queue = self._due.pop(kind)
        queued, slot = queue.take(), Slot(paces[-1])
        if queue:
            self._due[kind] = queue  # Now last in the rotation.
        self._waiting.remove(queued.wakeup)
        self._taken[slot.pace] += slot.weight
        self.has_started_a_flush = True
        return queued, slot

    def _serve(self, function: Callable[[], None], slot: Slot) -> None:
        slot.thread = threading.get_ident()
        try:
            function()
        except Exception:
            logger.exception("A flush failed. The recovery sweep will schedule it again.")
        finally:
            self._busy.discard(slot)
            self._update_slot(slot, slot.pace, 0)

    def _update_slot(self, slot: Slot, pace: Pace, weight: int) -> None:
        """Change how a slot counts toward the pool's limits, and start the flushes that now fit.

        `weight` is the number of slots that it counts as, so 0 frees the slot.
        """
        with self._lock:
            self._taken[slot.pace] -= slot.weight
            self._taken[pace] += weight
            slot.pace, slot.weight = pace, weight
            self._slot_freed.notify_all()
        self._start_flushes()
