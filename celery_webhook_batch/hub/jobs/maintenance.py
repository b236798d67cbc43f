"""The database maintenance that follows each recovery sweep (the periodic `recover` task)."""

import logging
import time
from collections import deque
from collections.abc import Callable
from datetime import timedelta
from functools import partial

from ...base.paging import pages
from ...delivery.write_back import move_results
from .. import adoption
from ..context import HubContext, first_line
from ..endpoints import redis_sync
from ..erasure import event_erasure
from ..events import staleness, waiting_deliveries
from ..mail import notices
from ..status import incidents, timeline
from . import retention, runner

logger = logging.getLogger(__name__)

_NOTIFICATIONS_AT_ONCE = 500
#: How long each round of maintenance may search the backlogs for outdated and expired events.
_SECONDS_FOR_BACKLOGS = 1


def run_maintenance(hub: HubContext, prune_until: float) -> None:
    """Run each maintenance step. If one fails, log the error and go on with the next.

    Pruning comes last, and stops at about `prune_until`, which is a `time.monotonic()` value.
    """
    steps: dict[str, Callable[[HubContext], object]] = {
        "save the database's token and identity": adoption.keep_up_to_date,
        "apply changes to endpoints": redis_sync.sync_pending,
        "finish erasing events": event_erasure.finish_pending,
        "save the results of stopped endpoints": _save_results_of_held_endpoints,
        "review paused and idle endpoints": incidents.review_unattended,
        "disable dead endpoints": incidents.disable_long_failing,
        "delete REST hooks that are gone": incidents.delete_gone_hooks,
        "run jobs": runner.run_jobs,
        "wake endpoints": _wake_waiting_endpoints,
        "drop outdated and expired events": partial(
            staleness.review_backlogs, seconds=_SECONDS_FOR_BACKLOGS
        ),
        "look for mails": notices.look_for_due,
        "sample the backlog": timeline.record_if_due,
        "prune the history": partial(_prune, deadline=prune_until),
    }
    # These steps lead to requests, or to mails and signals about endpoints. They are left out for a
    # copy of the database, and also if the check for a copy fails.
    towards_customers = (
        *(incidents.disable_long_failing, incidents.delete_gone_hooks),
        *(_wake_waiting_endpoints, notices.look_for_due),
    )
    is_original = _run_step(hub, "check that the database is no copy", _is_original)
    for name, step in steps.items():
        if is_original or step not in towards_customers:
            _run_step(hub, name, step)


def _run_step(hub: HubContext, name: str, step: Callable[[HubContext], object]) -> object:
    """Return the step's result, or log its error and return `None`."""
    try:
        return step(hub)
    except hub.failures as error:
        logger.warning("Could not %s: %s", name, first_line(error))
        return None


def _is_original(hub: HubContext) -> bool:
    return adoption.why_held_now(hub) is None


def _save_results_of_held_endpoints(hub: HubContext) -> None:
    """Save the delivery results that Redis holds for endpoints to which nothing may be sent.

    A worker saves the results to the database after each flush. If the worker dies before that, the
    endpoint's next flush saves them. But an endpoint that is paused, for example, gets no next
    flush.
    """
    window, save = hub.runtime.window, partial(waiting_deliveries.save_results, hub)
    for app_ids in pages(filter(hub.runtime.routes.hub_of, hub.store.app_ids("held"))):
        conditions = window.conditions(window.with_results(app_ids))
        if results := [result for condition in conditions for result in condition.results]:
            move_results(save, window, results)


def _wake_waiting_endpoints(hub: HubContext) -> None:
    """Schedule a flush for each stored endpoint that has waiting deliveries but no scheduled flush.

    An endpoint ends up like that if Redis was not notified of its new events, or if Redis has lost
    its data.
    """
    runtime = hub.runtime
    waiting = list(filter(runtime.routes.hub_of, hub.store.app_ids("waiting")))
    # An endpoint that already has a flush needs no other, since every flush reads the database.
    for app_ids in pages(runtime.schedule.unscheduled_apps(waiting), _NOTIFICATIONS_AT_ONCE):
        runtime.dispatch_flushes(runtime.window.notify_waiting(app_ids, is_running=True))


def _prune(hub: HubContext, deadline: float) -> None:
    """Delete expired rows page by page, until none are left or the time is up.

    `deadline` is the `time.monotonic()` value at which to stop, but at least one second is allowed.
    The tables take turns, so that a table with many expired rows does not delay the others. Merging
    the new rows of usage counts gets a turn too, as if it were one more table.
    """
    store, settings, now = hub.store, hub.settings, hub.store.now()
    pruners = deque[Callable[[], bool]](
        [
            partial(store.prune_jobs, now - timedelta(days=settings.history_days)),
            partial(store.prune_keys, now - timedelta(days=1)),
            partial(store.prune_audit_log, now - timedelta(days=settings.audit_days)),
            store.merge_usage,
            *retention.pruners(hub),
        ]
    )
    # Prune for at least a second, however long the other steps took.
    deadline = max(deadline, time.monotonic() + 1)
    while pruners and time.monotonic() < deadline:
        if (prune_a_page := pruners.popleft())():
            pruners.append(prune_a_page)
