"""Runs a flush in its caller's own thread."""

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
from ..delivery.protocols import FlushHost, FlushObserver
from ..delivery.routes import ResolverFailed, Route
from ..delivery.write_back import FinishedFlush
from .reporter import Reporter

if TYPE_CHECKING:
    from .core import Runtime

logger = logging.getLogger(__name__)

T = TypeVar("T")

#: How long one flush drains. A message then takes over, which spreads busy apps over the workers.
SLICE = 1.0
#: An eager call schedules nothing, so it waits this long for a rate limit.
_EAGER_PATIENCE = 2


class _CallersThread:
    room_for: Pace = "slow"
    is_closing = False

    def __init__(self, runtime: "Runtime", eager: bool) -> None:
        self._runtime = runtime
        self._eager, self._slice_ends = eager, time.monotonic() + SLICE

    def holds(self, wave: Wave) -> None:
        """There is no pool to count it against."""

    def wanted(self) -> Wanted:
        if self._eager:
            return "any"
        return "full" if time.monotonic() < self._slice_ends else "none"

    def must_stop(self) -> bool:
        return False

    def is_running(self, app_id: str) -> bool:
        return app_id in window_filler.running(self._runtime.hub, [app_id])

    def start_thread(self, function: Callable[[], None]) -> bool:
        def run() -> None:
            try:
                function()
            finally:
                self._runtime.user_context.release()

        if not self._eager:  # An eager call may be inside a test's transaction, in this thread.
            threading.Thread(target=run, name="webhook-batch", daemon=True).start()
        return not self._eager

    def call_user_code(self, function: Callable[[], T]) -> T:
        return function()

    def call_format(self, name: str, party: str, function: Callable[[], T]) -> T:
        return function()

    wait = call_user_code


def run_flush(
    runtime: "Runtime",
    wakeup: Wakeup,
    route: Route,
    claims: Claims,
    observer: FlushObserver,
    host: FlushHost,
) -> tuple[Wakeup | NoFreeSlot | None, FinishedFlush]:
    """Returns the next step, and what to tell the hub if the endpoint is stored."""
    if route.hold:
        if route.hold == "poll":
            logger.warning("App %r polls, and so gets only published events.", wakeup.app_id)
        runtime.window.park(wakeup)
        return None, FinishedFlush(route.stored)
    flush = Flush(wakeup.app_id, route, claims, runtime.sender, observer, host, runtime.hub)
    return flush.run(wakeup.ticket), FinishedFlush(route.stored, flush.news)


def write_back_here(runtime: "Runtime", app_id: str, ending: FinishedFlush) -> int:
    """Returns how many rows of the event log met their fate. It never raises."""
    try:
        hub = runtime.routes.hub_of(app_id)
        return (
            write_back.write_back_results(hub, runtime.window, {app_id: ending}).results
            if hub
            else 0
        )
    except Exception as error:
        write_back.warn(error)
        return 0


def _prepare(runtime: "Runtime", wakeup: Wakeup) -> Route:
    if not (hub := runtime.routes.hub_of(wakeup.app_id)):
        return runtime.routes.resolve(wakeup.app_id)
    found = window_filler.prepare(hub, runtime.routes, runtime.window, [wakeup])[wakeup.app_id]
    if isinstance(found, ResolverFailed):
        raise found
    return found


def flush_here(runtime: "Runtime", wakeup: Wakeup, *, eager: bool) -> None:
    """Eagerly, it sends all that waits, up to the first failure, and schedules nothing."""
    store, app_id, recording = runtime.store, wakeup.app_id, runtime.recording
    claims = (
        Claims(store, patience=_EAGER_PATIENCE)
        if eager
        else Claims(store, store.settings.lookahead)
    )

    def record(attempt: AttemptReport) -> None:
        if recording:
            recording.add(attempt)
            recording.write()

    step: Wakeup | NoFreeSlot | None
    try:
        while True:
            route, host = _prepare(runtime, wakeup), _CallersThread(runtime, eager)
            step, ending = run_flush(runtime, wakeup, route, claims, Reporter(record), host)
            # If rows were settled, the event log may have another window.
            if not (write_back_here(runtime, app_id, ending) and eager and step):
                break
            wakeup = Wakeup(app_id, "")
    except ResolverFailed as error:
        step = postpone(claims, app_id, str(error), ticket=wakeup.ticket or None)
    runtime.send_notices_here()
    if isinstance(step, Wakeup) and eager:
        runtime.schedule.clear_locks([app_id])  # No message will come to release it.
    elif isinstance(step, Wakeup):
        runtime.announcer.publish([step], lambda _: runtime.routes.queue(app_id))
