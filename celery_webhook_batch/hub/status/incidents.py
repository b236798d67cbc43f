"""Records in each endpoint's database row whether it is failing or gone, and since when.

Every flush reports the endpoint's whole condition, not what has changed. So if a report is lost,
the next report or the maintenance after the next recovery sweep repairs the row.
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
from ..endpoints.changes import apply_fields, delete
from ..endpoints.record import REQUEST_FIELDS, EndpointRecord
from ..mail import notices
from ..tenants import audit

logger = logging.getLogger(__name__)

#: The most endpoints that one round of maintenance disables, and the most that it deletes.
_MAX_PER_ROUND = 100


def review(hub: HubContext, reports: Sequence[EndpointReport]) -> set[str]:
    """Save to the endpoints' rows how their latest requests went, and queue mails about changes.

    Each report comes from a flush, which is one run of sending an endpoint's events. Redis pauses
    an endpoint that answers 410. Once the row records the 410, the pause in Redis is cleared.

    Return the app ids that were skipped, because another transaction has locked their rows.
    """
    now = hub.store.now()
    by_app_id = {
        report.condition.app_id: report for report in reports if _may_change_row(report, now)
    }
    if not by_app_id:
        return set()
    empty = [app_id for app_id, report in by_app_id.items() if report.condition.is_empty]
    drained = set(empty) - {
        app_id for app_id, counts in hub.store.tallies(empty).items() if counts.waiting
    }
    lifetimes = hub.settings.lifetimes
    has_accepted = hub.store.delivered_since_last_expiry(drained) if lifetimes else set()

    def is_drained(endpoint: EndpointRecord) -> bool:
        # An endpoint whose events expire because it is down must not pass for a working one.
        may_be_down = endpoint.wants_any(lifetimes) and endpoint.app_id not in has_accepted
        return endpoint.app_id in drained and not may_be_down

    with hub.store.atomic():
        revisions = [
            (old, _apply_report(old, by_app_id[old.app_id], is_drained(old), now))
            for old in hub.store.lock_endpoints(by_app_id.keys(), wait=False)
        ]
        _save_and_queue_mails(
            hub,
            revisions,
            {app_id: report.summary.set_aside_for for app_id, report in by_app_id.items()},
        )
    for _, new in revisions:
        if _is_newly_gone(by_app_id[new.app_id]):
            hub.store.after_commit(partial(redis_sync.restart, hub, new.app_id))
    locked_or_deleted = by_app_id.keys() - {new.app_id for _, new in revisions}
    return {endpoint.app_id for endpoint in hub.store.endpoints(locked_or_deleted)}


def record_set_aside(hub: HubContext, reports: Sequence[EndpointReport]) -> None:
    """Add an entry to the audit log for each endpoint whose flush has set events aside."""
    if not (reports := [report for report in reports if report.summary.events_set_aside]):
        return
    counts = [
        (report.endpoint, {"events": report.summary.events_set_aside})
        for report in reports
        if isinstance(report.endpoint, EndpointRecord)
    ]
    with hub.store.atomic(), audit.acting_as(audit.WORKER):
        audit.record_each(hub, "set_aside", counts)
    for report in reports:  # The same reports come again if a later step of the write-back fails.
        report.summary.events_set_aside = 0


def _save_and_queue_mails(
    hub: HubContext,
    revisions: Sequence[tuple[EndpointRecord, EndpointRecord]],
    set_aside_for: Mapping[str, str | None],
) -> None:
    """Save each (old, new) pair of endpoint records, and queue the mails that the change calls for.

    `set_aside_for` maps an app id to the error for which events were just set aside.
    """
    hub.store.update_endpoints(revisions)
    with audit.acting_as(audit.WORKER):
        audit.record_changes(hub, revisions)
    new_notices = (
        notices.for_change(old, new, set_aside_for.get(new.app_id) or "") for old, new in revisions
    )
    notices.enqueue(hub, chain.from_iterable(new_notices))


def _may_change_row(report: EndpointReport, now: datetime) -> bool:
    """Return whether a worker's report on its latest requests could change the endpoint's row.

    Most reports change nothing, so this check avoids their database queries.
    """
    seen = report.endpoint
    # The flush may have read the row before the last failure was written there.
    if (
        not isinstance(seen, EndpointRecord)
        or report.summary.has_recovered
        or _is_newly_gone(report)
    ):
        return True
    if not (seen.failing_since or seen.is_told_failing or report.summary.set_aside_for):
        return report.condition.error is not None
    return _apply_report(seen, report, report.condition.is_empty, now) != seen


def _is_newly_gone(report: EndpointReport) -> bool:
    """Return whether the endpoint has answered 410 Gone, and so far only Redis records that.

    Redis pauses the endpoint after a 410, and keeps the pause until the endpoint's row is updated.
    """
    return report.condition.pause == "gone"


def _apply_report(
    old: EndpointRecord, report: EndpointReport, is_drained: bool, now: datetime
) -> EndpointRecord:
    """Return the endpoint's record, updated from a worker's report on its latest requests.

    `is_drained` means that no event is waiting for the endpoint, in Redis or in the database. The
    endpoint then stops counting as failing. Pass false if the endpoint's events may have expired,
    since it may then still be down.
    """
    seen, error, new = report.endpoint, report.condition.error, old
    if old.is_unverified or old.polls:
        # No event is sent to this endpoint, so any error in Redis is outdated.
        return old
    # If the endpoint was edited since the request was made, the response says nothing about it now.
    if isinstance(seen, EndpointRecord) and seen.differences(old) & REQUEST_FIELDS:
        return old
    if _is_newly_gone(report):
        new = replace(new, gone_at=old.gone_at or now)
    if report.summary.set_aside_for:
        new = notices.mark_set_aside_mail(new, now)
    if report.summary.has_delivered:
        new = replace(new, failing_since=None, last_error=None)
    elif is_drained and old.failing_since and not new.gone_at:
        # The events were skipped or erased, or the report of their delivery was lost. It is not
        # known that the endpoint works, so no mail says that it does.
        new = replace(new, failing_since=None, last_error=None, is_told_failing=False)
    if error is not None:
        new = replace(new, failing_since=new.failing_since or now, last_error=printable(error))
        is_incident = report.summary.is_incident or _is_newly_gone(report)
        return notices.mark_failure_mail(new, failing=True) if is_incident else new
    return notices.mark_failure_mail(new, failing=False) if report.summary.has_delivered else new


def review_unattended(hub: HubContext) -> None:
    """Update the rows of endpoints that get no requests, and so no status reports from workers.

    There are two kinds: failing endpoints with no event left to send, and endpoints that Redis has
    marked as paused. If Redis has that mark but the endpoint's row allows sending, the mark is
    cleared and sending resumes.
    """
    runtime = hub.runtime
    parked = set(filter(runtime.routes.hub_of, runtime.inspection.parked_apps()))
    if parked and hub.has_seen_old_pauses:
        # An endpoint whose row keeps it from running is rightly parked.
        parked.difference_update(hub.store.app_ids("held"))
    endpoints = {
        endpoint.app_id: endpoint
        for endpoint in hub.store.endpoints({*parked, *hub.store.app_ids("drained")})
    }
    conditions = runtime.window.conditions(list(endpoints))
    review(
        hub,
        [
            EndpointReport(condition, endpoints[condition.app_id], FlushSummary())
            for condition in conditions
        ],
    )
    for condition in conditions:
        if condition.pause not in (None, "gone"):  # Releases before 0.4 kept pauses in Redis.
            redis_sync.restart(hub, condition.app_id)
    hub.has_seen_old_pauses = True
    stale = [
        condition.app_id
        for condition in conditions
        if condition.is_parked and not endpoints[condition.app_id].hold
    ]
    runtime.dispatch_flushes(runtime.window.notify_waiting(stale, is_running=True))


def disable_long_failing(hub: HubContext) -> None:
    """Disable each endpoint that has been failing or silent for the last `history_days` days.

    A polling endpoint is silent while its customer fetches no events. Any other endpoint is silent
    while its URL has not passed verification. Time during which the tenant was suspended does not
    count toward those days.
    """
    days = hub.settings.history_days
    cutoff = hub.store.now() - timedelta(days=days)
    if not (overdue := hub.store.failing_before(cutoff)):
        return
    errors = {
        condition.app_id: condition.error for condition in hub.runtime.window.conditions(overdue)
    }

    def reason_to_disable(endpoint: EndpointRecord) -> str:
        if endpoint.silent_since and endpoint.silent_since < cutoff:
            cause = "It did not poll" if endpoint.polls else "Its URL was not verified"
            return f"{cause} for {days} days."
        error = errors.get(endpoint.app_id) or (endpoint.gone_at and endpoint.last_error)
        if error and endpoint.failing_since and endpoint.failing_since < cutoff:
            return f"It failed for {days} days. The last error was: {printable(error)}"
        return ""

    # An endpoint whose failed events have expired is spared, and stays overdue. It must not take
    # up a place in the round.
    app_ids = [row.app_id for row in hub.store.endpoints(overdue) if reason_to_disable(row)]
    revisions = []
    with hub.store.atomic():
        for old in hub.store.lock_endpoints(app_ids[:_MAX_PER_ROUND], wait=False):
            if (reason := reason_to_disable(old)) and old.enabled and not old.is_suspended:
                fields = {"enabled": False, "disabled_reason": reason}
                revisions.append((old, apply_fields(hub, old, fields)))
        _save_and_queue_mails(hub, revisions, {})
    for _, new in revisions:
        logger.error("Disabled the endpoint %r. %s", new.app_id, new.disabled_reason)
        hub.on_disabled(new)


def delete_gone_hooks(hub: HubContext) -> None:
    """Delete the REST hooks that have answered 410, if the setting `delete_gone_hooks` is on.

    A REST hook's 410 means that its subscriber has unsubscribed.
    """
    gone = hub.store.endpoints(hub.store.app_ids("gone") if hub.settings.delete_gone_hooks else [])
    for app_id in [endpoint.app_id for endpoint in gone if endpoint.is_rest_hook][:_MAX_PER_ROUND]:
        with hub.store.atomic(), audit.acting_as(audit.WORKER):
            if any(
                locked.stop == "gone" for locked in hub.store.lock_endpoints([app_id], wait=False)
            ):
                delete(hub, app_id)
