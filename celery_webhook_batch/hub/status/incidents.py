"""Keeps in each endpoint's row whether it is failing or gone, and since when.

Every flush reports how its app stands, not what has changed. So a report that is lost, or that
finds the row locked, is made good by the next one, or by recovery.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from itertools import chain

from ...base.text import printable
from ...delivery.hub_protocol import EndpointReport, FlushSummary
from ..context import HubContext
from ..endpoints import redis_sync
from ..endpoints.changes import delete, revised
from ..endpoints.record import REQUEST_FIELDS, EndpointRecord
from ..mail import notices

logger = logging.getLogger(__name__)

_DISABLED_AT_ONCE = 100


def review(hub: HubContext, reports: Sequence[EndpointReport]) -> None:
    now = hub.store.now()
    by_app = {one.condition.app_id: one for one in reports if _may_be_news(one, now)}
    if not by_app:
        return
    empty = [app_id for app_id, one in by_app.items() if one.condition.is_empty]
    drained = set(empty) - {
        app_id for app_id, one in hub.store.tallies(empty).items() if one.waiting
    }
    with hub.store.atomic():
        revisions = [
            (old, _after(old, by_app[old.app_id], old.app_id in drained, now))
            for old in hub.store.lock_endpoints(by_app.keys(), wait=False)
        ]
        _write(hub, revisions, {key: one.news.set_aside_for for key, one in by_app.items()})
    for _, new in revisions:
        if _has_just_gone(by_app[new.app_id]):
            hub.store.after_commit(partial(redis_sync.restart, hub, new.app_id))


def _write(
    hub: HubContext,
    revisions: Sequence[tuple[EndpointRecord, EndpointRecord]],
    set_aside_for: Mapping[str, str | None],
) -> None:
    hub.store.update_endpoints(revisions)
    owed = (notices.owed(old, new, set_aside_for.get(new.app_id) or "") for old, new in revisions)
    notices.add(hub, chain.from_iterable(owed))


def _may_be_news(report: EndpointReport, now: datetime) -> bool:
    """Most reports change nothing, and cost no query."""
    seen = report.seen
    # The flush may have read the row before the last failure was written there.
    if not isinstance(seen, EndpointRecord) or report.news.has_recovered or _has_just_gone(report):
        return True
    if not (seen.failing_since or seen.is_told_failing or report.news.set_aside_for):
        return report.condition.error is not None
    return _after(seen, report, report.condition.is_empty, now) != seen


def _has_just_gone(report: EndpointReport) -> bool:
    """A 410 pauses an app in Redis first, which keeps that news until the row has it."""
    return report.condition.pause == "gone"


def _after(
    old: EndpointRecord, report: EndpointReport, is_drained: bool, now: datetime
) -> EndpointRecord:
    seen, error, new = report.seen, report.condition.error, old
    if old.is_unverified or old.polls:  # Any error in Redis is from before, and not this one's.
        return old
    # An answer to a request that was made before a correction says nothing of the endpoint now.
    if isinstance(seen, EndpointRecord) and seen.differences(old) & REQUEST_FIELDS:
        return old
    if _has_just_gone(report):
        new = replace(new, gone_at=old.gone_at or now)
    if report.news.set_aside_for:
        new = notices.told_of_set_aside(new, now)
    if report.news.has_delivered:
        new = replace(new, failing_since=None, last_error=None)
    elif is_drained and old.failing_since and not new.gone_at:
        # Its events were skipped or erased. Whether it works is unknown, so no mail says so.
        new = replace(new, failing_since=None, last_error=None, is_told_failing=False)
    if error is not None:
        new = replace(new, failing_since=new.failing_since or now, last_error=printable(error))
        is_incident = report.news.is_incident or _has_just_gone(report)
        return notices.told(new, failing=True) if is_incident else new
    return notices.told(new, failing=False) if report.news.has_delivered else new


def review_unattended(hub: HubContext) -> None:
    """Look at the apps that no flush will report on: the drained, and the parked."""
    runtime = hub.runtime
    parked = set(filter(runtime.routes.hub_of, runtime.inspection.parked_apps()))
    if parked and hub.has_seen_old_pauses:  # Then one that its row holds back is rightly parked.
        parked.difference_update(hub.store.app_ids("held"))
    found = {
        one.app_id: one for one in hub.store.endpoints({*parked, *hub.store.app_ids("drained")})
    }
    conditions = runtime.window.conditions(list(found))
    review(hub, [EndpointReport(one, found[one.app_id], FlushSummary()) for one in conditions])
    for condition in conditions:
        if condition.pause not in (None, "gone"):  # Releases before 0.4 kept pauses in Redis.
            redis_sync.restart(hub, condition.app_id)
    hub.has_seen_old_pauses = True
    stale = [one.app_id for one in conditions if one.is_parked and not found[one.app_id].hold]
    runtime.wake(runtime.window.notify_waiting(stale, is_running=True))


def disable_long_failing(hub: HubContext) -> None:
    """Those that have failed or been silent for `history_days`, and still do or are."""
    days = hub.settings.history_days
    cutoff = hub.store.now() - timedelta(days=days)
    overdue = hub.store.failing_before(cutoff)[:_DISABLED_AT_ONCE]
    if not overdue:
        return
    errors = {one.app_id: one.error for one in hub.runtime.window.conditions(overdue)}
    revisions = []
    with hub.store.atomic():
        for old in hub.store.lock_endpoints(overdue, wait=False):
            error, reason = errors.get(old.app_id) or (old.gone_at and old.last_error), ""
            if old.silent_since and old.silent_since < cutoff:
                lack = "It did not poll" if old.polls else "Its URL was not verified"
                reason = f"{lack} for {days} days."
            elif error and old.failing_since and old.failing_since < cutoff:
                reason = f"It failed for {days} days. The last error was: {printable(error)}"
            if reason and old.enabled:
                fields = {"enabled": False, "disabled_reason": reason}
                revisions.append((old, revised(hub, old, fields)))
        _write(hub, revisions, {})
    for _, new in revisions:
        logger.error("Disabled the endpoint of app %r. %s", new.app_id, new.disabled_reason)
        hub.on_disabled(new)


def delete_gone_hooks(hub: HubContext) -> None:
    """A REST hook's 410 means that its subscriber has unsubscribed."""
    gone = hub.store.endpoints(hub.store.app_ids("gone") if hub.settings.delete_gone_hooks else [])
    for app_id in [one.app_id for one in gone if one.is_rest_hook][:_DISABLED_AT_ONCE]:
        with hub.store.atomic():
            if any(one.stop == "gone" for one in hub.store.lock_endpoints([app_id], wait=False)):
                delete(hub, app_id)
