"""Runs a worker process's flushes in its thread pool, and arranges what follows each flush."""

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
from ..delivery.format_threads import FormatThreads
from ..delivery.hub_protocol import AttemptReport
from ..delivery.pool import FlushGroup, Pool, Slot
from ..delivery.routes import ResolverFailed, Route
from ..delivery.user_threads import UserThreads
from ..errors import BufferUnavailable, WebhookBatchError
from . import stop_flag
from .hub_threads import HubThreads, PreparedRoutes
from .inline_flush import SLICE, run_flush
from .list_reader import ListReader
from .reporter import Reporter

if TYPE_CHECKING:
    from .core import Runtime

logger = logging.getLogger(__name__)

T = TypeVar("T")

#: A flush may overrun `SLICE` by this many seconds to finish the batches that it has claimed. Any
#: that are left then wait for the next flush, which looks the endpoint up again.
_LONGEST_OVERRUN = 30
#: A flush that is held back, or that could not be prepared, is retried after this many seconds.
_HELD_BACK_FOR = 0.5
#: File descriptors that are left for idle connections, Redis and the application's own tasks.
_SPARE_FILES = 384


class _PoolHost:
    """The `FlushHost` for a flush that runs in a slot of the worker process's pool."""

    def __init__(self, flusher: "PooledFlusher", slot: Slot, app_id: str, route: Route) -> None:
        self._flusher, self._slot, self._app_id = flusher, slot, app_id
        self.slowest_pace = slot.pace
        self.slice_ends = min(time.monotonic() + SLICE, route.fresh_until)

    @property
    def is_closing(self) -> bool:
        return self._flusher.is_closing

    def note_claimed(self, wave: Wave) -> None:
        size = sum(len(batch.joined) for batch in wave.batches)
        self._flusher.pool.occupy(self._slot, wave.pace, size)

    def next_wave_wanted(self) -> Wanted:
        return "none" if self.must_stop() or time.monotonic() >= self.slice_ends else "full"

    def must_stop(self) -> bool:
        is_late = time.monotonic() > self.slice_ends + _LONGEST_OVERRUN
        return is_late or self.is_closing or self._flusher.holds_back(self._app_id)

    def may_send_to(self, app_id: str) -> bool:
        threads = self._flusher.hub_threads
        return bool(threads and threads.may_send_to(app_id))

    def start_thread(self, function: Callable[[], None]) -> bool:
        return self._flusher.pool.run_on_extra_slot(self._slot.pace, function)

    def wait(self, function: Callable[[], T]) -> T:
        return self._flusher.pool.while_idle(self._slot, function)

    def call_user_code(self, function: Callable[[], T]) -> T:
        return self._flusher.call_user_code(self._slot, function)

    def call_format(self, name: str, owner: str, function: Callable[[], T]) -> T:
        return self.wait(partial(self._flusher.run_format, name, owner, function))


class PooledFlusher:
    """Runs the flushes of a process's Celery tasks on a thread pool, so the tasks end at once."""

    def __init__(self, runtime: "Runtime") -> None:
        self._runtime = runtime
        self._claims = Claims(runtime.scripts, runtime.settings.lookahead)
        self._closed = False
        self._user_threads = UserThreads(runtime.user_context)
        self._format_limiters = dict[str, FormatLimiter]()
        self._format_threads = FormatThreads(runtime.user_context)
        self.hub_threads = HubThreads(runtime, runtime.hub) if runtime.hub else None
        self._attempt_queue = runtime.attempt_queue
        self._attempt_counter = runtime.attempt_counter
        self._observer = Reporter(self._record if runtime.hub else None, self._user_threads.report)
        # An attempt may need more than one file descriptor while it resolves its host and connects.
        files = max((get_fdmax(default=1024) - _SPARE_FILES) * 2 // 3, 8)
        self.pool = Pool(min(runtime.settings.max_in_flight, files), self._run, self._prepare)
        self._list_reader = ListReader(runtime.due_lists, runtime.dispatcher, self._accept)

    @property
    def is_closing(self) -> bool:
        return self._closed or stop_flag.is_stopping()

    def holds_back(self, app_id: str) -> bool:
        """Return whether the endpoint must stop sending for now, to limit the memory in use.

        That happens when it makes attempts faster than they can be written to the history, or
        faster than the application's signal receivers handle them.
        """
        return self._user_threads.holds_back(app_id) or bool(
            self._attempt_queue and self._attempt_queue.holds_back(app_id)
        )

    def queue_signal(self, send: Callable[[], object], app_id: str) -> None:
        """Queue a function that sends a signal about an endpoint. It is never dropped."""
        self._user_threads.report(send, app_id, None)

    def call_user_code(self, slot: Slot, function: Callable[[], T]) -> T:
        """Run a function, such as a `signer`, on another thread, and return its result.

        The process keeps two threads for running the application's code.
        """
        return self.pool.while_in_user_code(slot, partial(self._user_threads.call, function))

    def run_format(self, name: str, owner: str, function: Callable[[], T]) -> T:
        """Call a function that runs a format's code, within that format's concurrency limit.

        The function runs on one of the threads for formats, which keep their database connections
        from one call to the next.
        """
        with self._format_limiters.setdefault(name, FormatLimiter(name)).admitting(owner):
            return self._format_threads.call(function)

    def handle_message(self, wakeup: Wakeup, queue: str | None, list_name: str | None) -> None:
        """Handle a Celery flush message, which carries one flush and may name a list of others.

        Queue the message's flush in the pool, and begin to take flushes from the Redis list
        `list_name`.
        """
        if list_name:
            self._list_reader.begin_lease(list_name, queue, wakeup)
        else:
            self._accept([(wakeup, wakeup.app_id)], queue)

    def _accept(self, wakeups: Sequence[tuple[Wakeup, str]], queue: str | None) -> bool:
        """Queue flushes in the thread pool, and return whether all fitted.

        Those that do not fit are handed back to Celery, for any worker to run.
        """
        flushes = [self._queued_flush(wakeup, queue or "", owner) for wakeup, owner in wakeups]
        self._republish(refused := self.pool.add_all(flushes))
        return not refused

    def close(self) -> None:
        """Pass the queued flushes to other workers, and finish the attempts in flight."""
        # Child processes that are recycled within one `delay` would pass a flush on for ever, so a
        # child that has started no flush yet waits briefly to start one.
        must_make_progress = not (self.pool.has_started_a_flush or stop_flag.is_stopping())
        self._closed = True
        self._list_reader.close()
        self._republish(self.pool.close(grace=SLICE if must_make_progress else 0))
        self.pool.wait_until_empty(self._runtime.settings.claim_timeout)
        if self.hub_threads:
            self.hub_threads.close(self._runtime.settings.claim_timeout)
        self._format_threads.close(self._runtime.settings.claim_timeout)
        self._user_threads.close(self._runtime.settings.claim_timeout)

    def _record(self, attempt: AttemptReport) -> None:
        if self._attempt_counter:
            # The write-back after the flush wakes the thread that writes the counts.
            self._attempt_counter.add(attempt)
        if self._attempt_queue and self.hub_threads:
            self._attempt_queue.add(attempt)
            self.hub_threads.request_write()

    def _queued_flush(
        self, wakeup: Wakeup, queue: str, owner: str, is_retry: bool = False
    ) -> QueuedFlush:
        """Return the pool's entry for a flush, with its start time converted from Redis's clock."""
        settings = self._runtime.settings
        wait = self._runtime.schedule.seconds_until(wakeup) if wakeup.ticket else 0
        # No ticket is meant to wait longer, but Redis's clock can jump in a failover.
        return QueuedFlush(
            time.monotonic() + min(wait, max(settings.delay, settings.lookahead)),
            wakeup,
            queue,
            owner,
            is_stored=bool(self._runtime.routes.hub_of(wakeup.app_id)),
            is_retry=is_retry or wait > settings.delay + SLICE,
        )

    def _prepare(self, group: FlushGroup) -> None:
        """Load a group of stored endpoints on a background thread, and then start their flushes."""

        def start(prepared: PreparedRoutes) -> None:
            self.pool.start(
                (partial(self._run, queued, slot, prepared), slot) for queued, slot in group
            )

        if self.hub_threads:
            wakeups = [queued.wakeup for queued, _ in group]
            self.hub_threads.prepare(
                [wakeup for wakeup in wakeups if not self.holds_back(wakeup[0])], start
            )

    def _run(self, queued: QueuedFlush, slot: Slot, prepared: PreparedRoutes | None = None) -> None:
        """Run a queued flush on a pool thread, or queue it again if it cannot run yet.

        `prepared` holds the stored endpoints that were loaded from the database beforehand, by app
        id. It is `None` if the flush's endpoint is defined in the settings.
        """
        app_id, ticket = queued.wakeup
        try:
            try:
                if self.holds_back(app_id) or (prepared is not None and app_id not in prepared):
                    self._requeue(queued._replace(due=time.monotonic() + _HELD_BACK_FOR))
                else:
                    self._flush(queued, slot, self._route(app_id, slot, prepared))
            except ResolverFailed as error:
                if wakeup := postpone(self._claims, app_id, str(error), ticket=ticket or None):
                    self._requeue(
                        self._queued_flush(wakeup, queued.queue, queued.owner, is_retry=True)
                    )
        except BufferUnavailable as error:
            logger.warning(
                "Could not flush endpoint %r. %s The recovery sweep will try again.", app_id, error
            )

    def _route(self, app_id: str, slot: Slot, prepared: PreparedRoutes | None) -> Route:
        """Return the endpoint and its settings from `prepared`, or look them up if that is `None`.

        Raises `ResolverFailed` or `BufferUnavailable` if the lookup failed.
        """
        routes = self._runtime.routes
        if prepared is None:
            resolve = partial(routes.resolve, app_id)
            return resolve() if routes.is_fixed(app_id) else self.call_user_code(slot, resolve)
        if isinstance(route := prepared[app_id], Exception):
            # Raise a copy, since other threads share the exception.
            raise type(route)(str(route))
        return route

    def _flush(self, queued: QueuedFlush, slot: Slot, route: Route) -> None:
        """Run a flush, and queue or publish the endpoint's next flush if one is needed."""
        runtime, (app_id, ticket) = self._runtime, queued.wakeup
        if ticket and route.endpoint and route.endpoint.queue not in (None, queued.queue):
            # The message went to the wrong Celery queue, since only the resolver function knows
            # this endpoint's.
            runtime.dispatcher.dispatch([queued.wakeup], lambda _: route.settings.queue)
            return
        host, queue = _PoolHost(self, slot, app_id, route), route.settings.queue
        step, finished = run_flush(
            runtime, queued.wakeup, route, self._claims, self._observer, host
        )
        if queued.is_stored and self.hub_threads:
            self.hub_threads.queue_write_back(app_id, finished)
        owner = route.stored.tenant if route.stored else app_id
        if isinstance(step, NoFreeSlot):
            self._requeue(queued._replace(owner=owner), step.pace)
        elif step and time.monotonic() >= host.slice_ends:
            self._republish([self._queued_flush(step, queue or "", owner)], is_busy=True)
        elif step:
            self._requeue(self._queued_flush(step, queue or "", owner, finished.summary.has_failed))

    def _requeue(self, queued: QueuedFlush, needed_pace: Pace = "quick") -> None:
        """Queue a flush in this process's pool, or publish it if the pool cannot take it."""
        self._republish(self.pool.add_all([queued], needed_pace))

    def _republish(self, flushes: Sequence[QueuedFlush], *, is_busy: bool = False) -> None:
        """Publish flush messages for these flushes, so that any worker can run them."""
        if not flushes:
            return
        runtime, queues = (
            self._runtime,
            {queued.wakeup.app_id: queued.queue or None for queued in flushes},
        )
        soon = time.monotonic() + max(runtime.settings.delay, SLICE)
        if self._closed and not stop_flag.is_stopping():
            # This child is being recycled, and the next may be too before the later flushes are
            # due. Leave those to the recovery sweep.
            with suppress(WebhookBatchError):
                runtime.schedule.clear_locks(
                    [queued.wakeup.app_id for queued in flushes if queued.due > soon]
                )
                flushes = [queued for queued in flushes if queued.due <= soon]
        wakeups = [queued.wakeup for queued in flushes]
        runtime.dispatcher.dispatch(wakeups, queues.__getitem__, is_busy=is_busy)
