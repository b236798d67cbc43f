"""Runs a worker process's flushes in its pool."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from celery.platforms import get_fdmax

from ..buffer import Claims, NoFreeSlot, Pace, Wakeup, Wave
from ..buffer.claims import Wanted
from ..delivery.fair_queue import QueuedFlush
from ..delivery.flush import postpone
from ..delivery.format_limiter import FormatLimiter
from ..delivery.hub_protocol import AttemptReport
from ..delivery.pool import Group, Pool, Slot
from ..delivery.routes import ResolverFailed, Route
from ..delivery.user_threads import UserThreads
from ..errors import BufferUnavailable, WebhookBatchError
from . import stop_flag
from .hub_threads import HubThreads, Readied
from .inline_flush import SLICE, run_flush
from .reporter import Reporter

if TYPE_CHECKING:
    from .core import Runtime

logger = logging.getLogger(__name__)

T = TypeVar("T")

#: A wave may outlast the slice by this much. Its rest then waits for a fresh look at the endpoint.
_LONGEST_OVERRUN = 30
#: An app that is held back, or was not readied, is looked at again after this long.
_HELD_BACK_FOR = 0.5
#: Open files that are left for idle connections, Redis and the project's own tasks.
_SPARE_FILES = 384


class _PoolSlot:
    def __init__(self, flusher: "PooledFlusher", seat: Slot, app_id: str, route: Route) -> None:
        self._flusher, self._seat, self._app_id = flusher, seat, app_id
        self.room_for = seat.pace
        self.slice_ends = min(time.monotonic() + SLICE, route.fresh_until)

    @property
    def is_closing(self) -> bool:
        return self._flusher.is_closing

    def holds(self, wave: Wave) -> None:
        size = sum(len(batch.joined) for batch in wave.batches)
        self._flusher.pool.occupy(self._seat, wave.pace, size)

    def wanted(self) -> Wanted:
        return "none" if self.must_stop() or time.monotonic() >= self.slice_ends else "full"

    def must_stop(self) -> bool:
        is_late = time.monotonic() > self.slice_ends + _LONGEST_OVERRUN
        return is_late or self.is_closing or self._flusher.holds_back(self._app_id)

    def is_running(self, app_id: str) -> bool:
        threads = self._flusher.hub_threads
        return bool(threads and threads.is_running(app_id))

    def start_thread(self, function: Callable[[], None]) -> bool:
        return self._flusher.pool.lend(self._seat.pace, function)

    def wait(self, function: Callable[[], T]) -> T:
        return self._flusher.pool.while_idle(self._seat, function)

    def call_user_code(self, function: Callable[[], T]) -> T:
        return self._flusher.ask_user_code(self._seat, function)

    def call_format(self, name: str, party: str, function: Callable[[], T]) -> T:
        return self.wait(partial(self._flusher.run_format, name, party, function))


class PooledFlusher:
    """Takes over the flushes of a worker process's tasks, so that their slots are free at once."""

    def __init__(self, runtime: "Runtime") -> None:
        self._runtime = runtime
        self._claims = Claims(runtime.store, runtime.settings.lookahead)
        self._closed = False
        self._user_threads = UserThreads(runtime.user_context)
        self._gates = dict[str, FormatLimiter]()
        self.hub_threads = HubThreads(runtime, runtime.hub) if runtime.hub else None
        self._recording = runtime.recording
        self._observer = Reporter(
            self._record if self._recording else None, self._user_threads.report
        )
        # An attempt may need more than one file while it looks its host up and dials.
        files = max((get_fdmax(default=1024) - _SPARE_FILES) * 2 // 3, 8)
        self.pool = Pool(min(runtime.settings.max_in_flight, files), self._run, self._ready)

    @property
    def is_closing(self) -> bool:
        return self._closed or stop_flag.is_stopping()

    def holds_back(self, app_id: str) -> bool:
        """Whether the app has outrun the history, or the receivers of its signals."""
        return self._user_threads.holds_back(app_id) or bool(
            self._recording and self._recording.holds_back(app_id)
        )

    def ask_user_code(self, seat: Slot, function: Callable[[], T]) -> T:
        return self.pool.while_asking(seat, partial(self._user_threads.ask, function))

    def run_format(self, name: str, party: str, function: Callable[[], T]) -> T:
        """On the caller's thread, which must keep no database connection afterwards."""
        context = self._runtime.user_context
        with self._gates.setdefault(name, FormatLimiter(name)).admitting(party):
            context.enter_thread()
            try:
                return context.as_task(function)
            finally:
                context.release()

    def accept(self, wakeups: Sequence[Wakeup], queue: str | None) -> None:
        """The flushes of one message."""
        turns = [self._turn(one, queue or "", party=wakeups[0].app_id) for one in wakeups]
        self._hand_over([turn for turn in turns if not self.pool.add(turn)])

    def close(self) -> None:
        """Hand over the flushes that wait, and finish the attempts in flight."""
        # Children that are recycled within one `delay` would pass a flush on for ever.
        must_make_progress = not (self.pool.has_started_a_flush or stop_flag.is_stopping())
        self._closed = True
        self._hand_over(self.pool.close(grace=SLICE if must_make_progress else 0))
        self.pool.wait_until_empty(self._runtime.settings.claim_timeout)
        if self.hub_threads:
            self.hub_threads.close(self._runtime.settings.claim_timeout)
        self._user_threads.close(self._runtime.settings.claim_timeout)

    def _record(self, attempt: AttemptReport) -> None:
        if self._recording and self.hub_threads:
            self._recording.add(attempt)
            self.hub_threads.request_a_write()

    def _turn(self, wakeup: Wakeup, queue: str, party: str, is_retry: bool = False) -> QueuedFlush:
        settings = self._runtime.settings
        wait = self._runtime.schedule.seconds_until(wakeup) if wakeup.ticket else 0
        # No ticket is meant to wait longer, but Redis's clock can jump in a failover.
        return QueuedFlush(
            time.monotonic() + min(wait, max(settings.delay, settings.lookahead)),
            wakeup,
            queue,
            party,
            is_stored=bool(self._runtime.routes.hub_of(wakeup.app_id)),
            is_retry=is_retry or wait > settings.delay + SLICE,
        )

    def _ready(self, group: Group) -> None:
        def start(found: Readied) -> None:
            self.pool.start((partial(self._run, turn, seat, found), seat) for turn, seat in group)

        if self.hub_threads:
            wakeups = [turn.wakeup for turn, _ in group]
            self.hub_threads.ready([one for one in wakeups if not self.holds_back(one[0])], start)

    def _run(self, turn: QueuedFlush, seat: Slot, readied: Readied | None = None) -> None:
        app_id, ticket = turn.wakeup
        try:
            try:
                if self.holds_back(app_id) or (readied is not None and app_id not in readied):
                    self._put_back(turn._replace(due=time.monotonic() + _HELD_BACK_FOR))
                else:
                    self._flush(turn, seat, self._route(app_id, seat, readied))
            except ResolverFailed as error:
                if wakeup := postpone(self._claims, app_id, str(error), ticket=ticket or None):
                    self._put_back(self._turn(wakeup, turn.queue, turn.party, is_retry=True))
        except BufferUnavailable as error:
            logger.warning("Could not flush app %r. %s Recovery will try again.", app_id, error)

    def _route(self, app_id: str, seat: Slot, readied: Readied | None) -> Route:
        routes = self._runtime.routes
        if readied is None:
            resolve = partial(routes.resolve, app_id)
            return resolve() if routes.is_fixed(app_id) else self.ask_user_code(seat, resolve)
        if isinstance(found := readied[app_id], Exception):
            raise type(found)(str(found))  # A new one, since other threads have the same.
        return found

    def _flush(self, turn: QueuedFlush, seat: Slot, route: Route) -> None:
        runtime, (app_id, ticket) = self._runtime, turn.wakeup
        if ticket and route.endpoint and route.endpoint.queue not in (None, turn.queue):
            # Only the resolver knew this endpoint's queue.
            runtime.announcer.publish([turn.wakeup], lambda _: route.settings.queue)
            return
        host, queue = _PoolSlot(self, seat, app_id, route), route.settings.queue
        step, ending = run_flush(runtime, turn.wakeup, route, self._claims, self._observer, host)
        if turn.is_stored and self.hub_threads:
            self.hub_threads.end(app_id, ending)
        party = route.stored.tenant if route.stored else app_id
        if isinstance(step, NoFreeSlot):
            self._put_back(turn._replace(party=party), step.pace)
        elif step and time.monotonic() >= host.slice_ends:
            self._hand_over([self._turn(step, queue or "", party)])
        elif step:
            self._put_back(self._turn(step, queue or "", party, ending.news.has_failed))

    def _put_back(self, turn: QueuedFlush, needs_room_for: Pace = "quick") -> None:
        if not self.pool.add(turn, needs_room_for):
            self._hand_over([turn])

    def _hand_over(self, turns: Sequence[QueuedFlush]) -> None:
        """To any worker, through the broker."""
        if not turns:
            return
        runtime, queues = self._runtime, {turn.wakeup.app_id: turn.queue or None for turn in turns}
        soon = time.monotonic() + max(runtime.settings.delay, SLICE)
        if self._closed and not stop_flag.is_stopping():
            # The next child may be recycled too before these are due, so recovery keeps them.
            with suppress(WebhookBatchError):
                runtime.schedule.clear_locks([one.wakeup.app_id for one in turns if one.due > soon])
                turns = [one for one in turns if one.due <= soon]
        runtime.announcer.publish([turn.wakeup for turn in turns], queues.__getitem__)
