"""What each recovery does for the hub. A chore that fails holds up no other."""

import logging
import time
from collections import deque
from collections.abc import Callable
from datetime import timedelta
from functools import partial

from ...errors import WebhookBatchError
from ..context import HubContext, first_line
from ..endpoints import redis_sync
from ..erasure import event_erasure
from ..mail import notices
from ..status import incidents
from . import recovering

logger = logging.getLogger(__name__)

_NOTIFICATIONS_AT_ONCE = 500
_MINUTE, _DAY = timedelta(minutes=1), timedelta(days=1)


def run_maintenance(hub: HubContext, prune_until: float) -> None:
    """`prune_until` is by `time.monotonic()`."""
    chores: dict[str, Callable[[HubContext], None]] = {
        "apply changes to endpoints": redis_sync.sync_pending,
        "finish erasing events": event_erasure.finish_pending,
        "review paused and idle endpoints": incidents.review_unattended,
        "disable dead endpoints": incidents.disable_long_failing,
        "delete REST hooks that are gone": incidents.delete_gone_hooks,
        "send late events that were missed": recovering.send_late_commits,
        "wake endpoints": _wake_the_waiting,
        "look for mails": notices.look_for_due,
        "prune the history": partial(_prune, deadline=prune_until),
    }
    failures: tuple[type[Exception], ...] = (WebhookBatchError, *hub.store.errors)
    for name, chore in chores.items():
        try:
            chore(hub)
        except failures as error:
            logger.warning("Could not %s: %s", name, first_line(error))


def _wake_the_waiting(hub: HubContext) -> None:
    """Make good a wake-up that was lost, or the loss of everything in Redis."""
    runtime = hub.runtime
    waiting = list(filter(runtime.routes.hub_of, hub.store.app_ids("waiting")))
    app_ids = runtime.schedule.without_a_flush(waiting)  # Each flush reads the rows anyway.
    for start in range(0, len(app_ids), _NOTIFICATIONS_AT_ONCE):
        runtime.wake(
            runtime.window.notify_waiting(
                app_ids[start : start + _NOTIFICATIONS_AT_ONCE], is_running=True
            )
        )


def _prune(hub: HubContext, deadline: float) -> None:
    """The tables take turns, so that none falls behind while another has much to prune."""
    store, now = hub.store, hub.store.now()
    cutoff = now - timedelta(days=hub.settings.history_days)

    def prune_the_log() -> bool:
        """An event stays as long as its requests, which are usually a moment younger."""
        return store.prune_requests(cutoff) or store.prune_events(cutoff - _MINUTE, cutoff + _DAY)

    turns = deque[Callable[[], bool]](
        [
            partial(store.prune_recoveries, cutoff),
            prune_the_log,
            partial(store.prune_keys, now - _DAY),
        ]
    )
    deadline = max(deadline, time.monotonic() + 1)  # However long the other chores took.
    while turns and time.monotonic() < deadline:
        if (prune_a_page := turns.popleft())():
            turns.append(prune_a_page)
