"""Runs a flush in the caller's own thread, for direct calls and for Celery's eager mode.

`run_flush` and `SLICE` are also used by the worker's pool.
"""

import logging
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from ..buffer import Claims, NoFreeSlot, Pace, Wakeup, Wave
from ..buffer.claims import Wanted
from ..delivery import window_filler, write_back
from ..delivery.flush import Flush, postpone
from ..delivery.hub_protocol import AttemptReport
from ..delivery.protocols import FlushHost
from ..delivery.routes import ResolverFailed, Route
from ..delivery.write_back import FinishedFlush
from .reporter import Reporter

if TYPE_CHECKING:
    from .core import Runtime

logger = logging.getLogger(__name__)

T = TypeVar("T")

#: The seconds for which one flush keeps claiming batches. It then publishes a flush message for the
#: rest, which spreads busy endpoints over the workers.
SLICE = 1.0
#: An eager call schedules no later flush, so it waits up to this many seconds for a rate limit.
_LONGEST_EAGER_WAIT = 2


class _InlineHost:
    """The `FlushHost` for a flush that runs in its caller's thread, with no pool and no limits."""

    slowest_pace: Pace = "slow"
    is_closing = False

    def __init__(self, runtime: "Runtime", eager: bool) -> None:
        self._runtime = runtime
        self._eager, self._slice_ends = eager, time.monotonic() + SLICE

    def note_claimed(self, wave: Wave) -> None:
        """Do nothing, because there is no pool to count the batches against."""

    def next_wave_wanted(self) -> Wanted:
        if self._eager:
            return "any"
        return "full" if time.monotonic() < self._slice_ends else "none"

    def must_stop(self) -> bool:
        return False

    def may_send_to(self, app_id: str) -> bool:
        return app_id in window_filler.sendable_app_ids(self._runtime.hub, [app_id])

    def start_thread(self, function: Callable[[], None]) -> bool:
        def run() -> None:
            try:
                function()
            finally:
                self._runtime.user_context.release()

        # An eager call may be inside a test's transaction, which other threads cannot see.
        if not self._eager:
            threading.Thread(target=run, name="webhook-batch", daemon=True).start()
        return not self._eager

    def call_user_code(self, function: Callable[[], T]) -> T:
        return function()

    def call_format(self, name: str, owner: str, function: Callable[[], T]) -> T:
        return function()

    wait = call_user_code


def run_flush(
    runtime: "Runtime",
    wakeup: Wakeup,
    route: Route,
    claims: Claims,
    reporter: Reporter,
    host: FlushHost,
) -> tuple[Wakeup | NoFreeSlot | None, FinishedFlush]:
    """Run one flush, and return the caller's next step and the report for the database.

    The next step is the result of `Flush.run`. If a stored endpoint is paused or otherwise held,
    nothing is sent, and the endpoint is marked in Redis so that no more flushes are scheduled.
    """
    if route.hold:
        if route.hold == "poll":
            logger.warning("Endpoint %r polls, and so gets only published events.", wakeup.app_id)
        runtime.window.park(wakeup)
        return None, FinishedFlush(route.stored)
    observer = reporter.for_tenant(route.stored.tenant) if route.stored else reporter
    flush = Flush(wakeup.app_id, route, claims, runtime.sender, observer, host, runtime.hub)
    return flush.run(wakeup.ticket), FinishedFlush(route.stored, flush.summary)


def write_back_inline(runtime: "Runtime", app_id: str, finished: FinishedFlush) -> int:
    """Write a stored endpoint's delivery results to the database from the calling thread.

    Return how many were written. An error is logged and never raised.
    """
    try:
        hub = runtime.routes.hub_of(app_id)
        return (
            write_back.write_back_results(hub, runtime.window, {app_id: finished}).results
            if hub
            else 0
        )
    except Exception as error:
        write_back.warn(error)
        return 0


def _prepare(runtime: "Runtime", wakeup: Wakeup) -> Route:
    """Look up the endpoint and, if it is stored, copy its waiting events into Redis."""
    if not (hub := runtime.routes.hub_of(wakeup.app_id)):
        return runtime.routes.resolve(wakeup.app_id)
    route = window_filler.prepare(hub, runtime.routes, runtime.window, [wakeup])[wakeup.app_id]
    if isinstance(route, ResolverFailed):
        raise route
    return route


def flush_inline(runtime: "Runtime", wakeup: Wakeup, *, eager: bool) -> None:
    """Flush an endpoint in the calling thread, and record the results before returning.

    If `eager` is true, send all waiting events, stop at the first failure, and schedule no later
    flush. Otherwise send for about `SLICE` seconds, and publish a Celery message if another flush
    is needed.
    """
    scripts, app_id, attempt_queue = runtime.scripts, wakeup.app_id, runtime.attempt_queue
    claims = (
        Claims(scripts, patience=_LONGEST_EAGER_WAIT)
        if eager
        else Claims(scripts, scripts.settings.lookahead)
    )

    counter = runtime.attempt_counter

    def record(attempt: AttemptReport) -> None:
        if counter:
            counter.add(attempt)
        if attempt_queue:
            attempt_queue.add(attempt)
            attempt_queue.write()

    step: Wakeup | NoFreeSlot | None
    try:
        while True:
            route, host = _prepare(runtime, wakeup), _InlineHost(runtime, eager)
            step, finished = run_flush(runtime, wakeup, route, claims, Reporter(record), host)
            # If any delivery has ended, the event log may have more events to copy into Redis.
            has_advanced = write_back_inline(runtime, app_id, finished) or route.has_dropped
            if not (has_advanced and eager and step):
                break
            wakeup = Wakeup(app_id, "")
    except ResolverFailed as error:
        step = postpone(claims, app_id, str(error), ticket=wakeup.ticket or None)
    if counter:
        counter.write()
    runtime.send_notices_inline()
    if isinstance(step, Wakeup) and eager:
        # No flush message will come to release the debounce lock.
        runtime.schedule.clear_locks([app_id])
    elif isinstance(step, Wakeup):
        runtime.dispatcher.dispatch([step], runtime.routes.queue)
    # No worker may be running to do the other pages of a job that this flush has come upon.
    hub = runtime.routes.hub_of(app_id)
    while hub and hub.has_jobs and hub.run_jobs() and eager:
        pass
