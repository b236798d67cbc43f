"""Runs a flush in its caller's own thread."""

import logging
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from ..buffer import Claims, Crowded, Pace, Wakeup, Wave
from ..buffer.actions import act
from ..buffer.claims import Wanted
from ..delivery.feeding import Feeder
from ..delivery.flush import Flush, postpone
from ..delivery.protocols import Host, Observer
from ..delivery.routes import ResolverFailed, Route
from .reporting import Reporter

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

    def __init__(self, eager: bool) -> None:
        self._eager, self._slice_ends = eager, time.monotonic() + SLICE

    def holds(self, wave: Wave) -> None:
        """There is no pool to count it against."""

    def wanted(self) -> Wanted:
        if self._eager:
            return "any"
        return "full" if time.monotonic() < self._slice_ends else "none"

    def must_stop(self) -> bool:
        return False

    def start_thread(self, function: Callable[[], None]) -> bool:
        if not self._eager:  # An eager call may be inside a test's transaction, in this thread.
            threading.Thread(target=function, name="webhook-batch", daemon=True).start()
        return not self._eager

    def call_user_code(self, function: Callable[[], T]) -> T:
        return function()

    wait = call_user_code


def flush_and_feed(
    runtime: "Runtime",
    app_id: str,
    route: Route,
    claims: Claims,
    observer: Observer,
    host: Host,
    ticket: str | None,
) -> tuple[Wakeup | Crowded | None, bool]:
    """Returns the next step, and whether any row of an event log was settled."""
    feeder = Feeder(app_id, route, runtime.window, host.call_user_code)
    if route.hold:
        act(runtime.store, "pause", app_id, reason=route.hold, mirrored=True)
        return None, feeder.record()
    feeder.refill()
    flush = Flush(app_id, route, claims, runtime.sender, observer, host)
    step = flush.run(ticket)
    try:
        return step, feeder.record(flush.news)
    except ResolverFailed as error:
        logger.warning("Recovery will record the deliveries of app %r: %s.", app_id, error)
        return step, False


def flush_here(runtime: "Runtime", app_id: str, ticket: str | None, *, eager: bool) -> None:
    """Eagerly, it sends all that waits, up to the first failure, and schedules nothing."""
    store = runtime.store
    claims = (
        Claims(store, patience=_EAGER_PATIENCE)
        if eager
        else Claims(store, store.settings.lookahead)
    )
    step: Wakeup | Crowded | None
    try:
        route, host = runtime.routes.resolve(app_id), _CallersThread(eager)
        observer = Reporter(runtime.hub)
        flush = partial(flush_and_feed, runtime, app_id, route, claims, observer, host)
        step, has_settled_rows = flush(ticket)
        while eager and step and has_settled_rows:  # The event log may have another window.
            step, has_settled_rows = flush(None)
    except ResolverFailed as error:
        step = postpone(claims, app_id, str(error), ticket=ticket)
    if isinstance(step, Wakeup) and eager:
        runtime.schedule.clear_locks([app_id])  # No message will come to release it.
    elif isinstance(step, Wakeup):
        runtime.announcer.publish([step], lambda _: runtime.routes.queue(app_id))
