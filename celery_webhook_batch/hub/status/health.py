"""Explains in plain words how a stored endpoint is doing, why, and what happens next.

The portal, the API, the admin and the commands all show this `Health`. It combines the endpoint's
database row with its live status in Redis.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from ...base.encoding import is_endpoint_id
from ...base.language import number, tr, tr_count, tr_later
from ...base.text import format_duration, sentences
from ...buffer.failed_tests import FailedTest
from ...buffer.inspection import AppStatus
from ...config.settings import Settings
from ...errors import DatabaseUnavailable, WebhookBatchError
from ..context import HubContext
from ..endpoints import verification
from ..endpoints.changes import describe_suspension
from ..endpoints.formats import guide
from ..endpoints.record import EndpointFacts
from ..history.attempt_errors import SENDER_PROBLEM, for_customers
from ..jobs import progress
from ..records import DeliveryCounts
from ..search.search_terms import published_id
from ..tenants.records import Standing
from . import pings, statuses

LABELS = {
    "healthy": tr_later("Healthy"),
    "late": tr_later("Late"),
    "failing": tr_later("Failing"),
    "paused": tr_later("Paused"),
    "gone": tr_later("Stopped"),
    "disabled": tr_later("Disabled"),
    "suspended": tr_later("Suspended"),
    "unverified": tr_later("Not verified"),
    "unpolled": tr_later("Not polled yet"),
    "unknown": tr_later("Unknown"),
}
_NO_LIVE_STATUS = tr_later("The endpoint's live state cannot be read just now.")
_EVENTS_ARE_KEPT = tr_later("New events are kept, and are sent in order.")
_SOME_ARE_DROPPED = tr_later(
    "Events of some types are dropped if they become outdated or expire before they are delivered."
)
#: An endpoint is late once its oldest event has waited this many seconds with no failure.
LATE_AFTER = 120
_POLLER_LATE_AFTER = 86400


class Health(NamedTuple):
    """An endpoint's state and its counts of events, with sentences that explain the state."""

    #: healthy, late, failing, paused, gone, disabled, suspended, unverified, unpolled or unknown.
    state: str
    why: str = ""
    what_next: str = ""
    #: How many events are waiting, and how many are set aside. `None` means unknown.
    waiting: int | None = None
    set_aside: int | None = None
    #: Whether a request has failed and waits to be tried again.
    is_stuck: bool = False
    #: Whether only staff may resume or enable the endpoint.
    is_held_by_staff: bool = False
    #: Lower bounds for when `waiting` or `set_aside` is unknown, as while Redis is down or a large
    #: job has yet to count its events.
    at_least: DeliveryCounts = DeliveryCounts()
    #: How many events the endpoint missed while it was disabled, and has not been sent since.
    not_sent: int | None = None
    #: Whether the stuck request holds a single event that the endpoint refuses.
    refuses_one_event: bool = False
    #: The id of the refused event, if the event came from `publish`.
    refused_event_id: str | None = None
    #: The webhook id of the stuck request, if there is one.
    stuck_webhook_id: str | None = None
    #: Whether the state is "failing" only because the last test event failed.
    has_failed_test: bool = False

    @property
    def label(self) -> str:
        return tr("Test failed") if self.has_failed_test else tr(LABELS[self.state])

    @property
    def has_set_aside(self) -> bool:
        return bool(self.set_aside or self.at_least.set_aside)

    @property
    def waiting_text(self) -> str:
        return count_text(self.waiting, self.at_least.waiting)

    @property
    def set_aside_text(self) -> str:
        return count_text(self.set_aside, self.at_least.set_aside)

    @property
    def not_sent_text(self) -> str:
        return count_text(self.not_sent, 0)

    @property
    def backlog(self) -> str:
        """The counts as a phrase, such as "3 events waiting and 0 set aside"."""
        if self.waiting is None and not self.at_least.waiting:
            return tr("an unknown number of events waiting or set aside")
        is_unknown = self.set_aside is None and not self.at_least.set_aside
        return tr_count(
            "{count} event waiting and {set_aside} set aside",
            "{count} events waiting and {set_aside} set aside",
            self.waiting or self.at_least.waiting,
            count=self.waiting_text,
            set_aside=tr("an unknown number") if is_unknown else self.set_aside_text,
        )


def count_text(count: int | None, at_least: int) -> str:
    """Return the count as text. If the count is `None`, return "at least N" or "unknown"."""
    if count is None:
        return tr("at least {count}", count=number(at_least)) if at_least else tr("unknown")
    return number(count)


def is_held_by_staff(endpoint: EndpointFacts) -> bool:
    """Return whether staff paused or disabled the endpoint. A customer may not undo either.

    A disabled endpoint's row may name neither who disabled it nor why. Only staff or the
    application's own code leave a row like that, so it counts as disabled by staff.
    """
    is_explained = endpoint.enabled or endpoint.disabled_by or endpoint.disabled_reason
    return "staff" in (endpoint.disabled_by, endpoint.paused_by) or not is_explained


def set_aside_after(settings: Settings, endpoint: EndpointFacts) -> float | None:
    """Return for how many seconds an event must be refused before it can become a dead letter.

    `None` means never. The endpoint's own `set_aside_after` overrides the setting of that name.
    """
    override = endpoint.set_aside_after
    return settings.set_aside_after if override is None else override


def assess(hub: HubContext, endpoints: Sequence[EndpointFacts], *, staff: bool) -> list[Health]:
    """Return a `Health` for each endpoint, in the same order.

    If Redis or the database is unavailable, nothing is raised, and the event counts that could not
    be read are `None`. With `staff`, the explanations are worded for staff and show errors in full.
    """
    app_ids, delivery_counts, not_sent = [endpoint.app_id for endpoint in endpoints], {}, {}
    pushed_to = [endpoint for endpoint in endpoints if not endpoint.polls]
    try:
        push_app_ids = [endpoint.app_id for endpoint in pushed_to]
        live_statuses = (
            {status.app_id: status for status in statuses.read_statuses(hub, push_app_ids)}
            if push_app_ids
            else {}
        )
        failed_tests = pings.failures(hub, pushed_to) if pushed_to else {}
    except WebhookBatchError:
        live_statuses, failed_tests = {}, {}
    live_statuses = {
        app_id: status for app_id, status in live_statuses.items() if is_endpoint_id(app_id)
    }
    standings = _standings(hub, endpoints)
    with suppress(DatabaseUnavailable), hub.translating_errors():
        delivery_counts = progress.delivery_counts(hub, set(app_ids) - live_statuses.keys())
        not_sent = progress.not_sent(hub, app_ids)
    healths = []
    for endpoint in endpoints:
        live = live_statuses.get(endpoint.app_id)
        stored_counts = delivery_counts.get(endpoint.app_id, DeliveryCounts())
        is_counted = endpoint.app_id in not_sent
        counts = (
            _poller_health(hub, endpoint, stored_counts)
            if endpoint.polls and is_counted
            else _baseline(live, stored_counts)
        )
        health = _diagnose(hub, endpoint, live, counts, staff)
        if (standing := standings[endpoint.app_id]).suspended_at:
            health = _with_suspension(health, endpoint, standing, staff)
        stale_types = *hub.settings.latest_only, *hub.settings.lifetimes
        if health.what_next and endpoint.wants_any(stale_types):
            health = health._replace(what_next=sentences(health.what_next, tr(_SOME_ARE_DROPPED)))
        if health.state == "healthy" and (test := failed_tests.get(endpoint.app_id)):
            health = _with_failed_test(health, test, staff)
        if health.waiting is not None and not (live or stored_counts).is_exact:
            health = health._replace(waiting=None, at_least=DeliveryCounts(health.waiting))
        healths.append(health._replace(not_sent=not_sent.get(endpoint.app_id)))
    return healths


def _standings(hub: HubContext, endpoints: Sequence[EndpointFacts]) -> dict[str, Standing]:
    """Return the plan and the suspension of each endpoint's tenant, by app id.

    They are read from the database, because an endpoint that is a Django model does not carry them.
    If the database is unavailable, each endpoint's `standing` attribute is used instead.
    """
    tenants = {endpoint.app_id: endpoint.tenant_of_events or "" for endpoint in endpoints}
    with suppress(DatabaseUnavailable), hub.translating_errors():
        found = hub.store.standings(set(filter(None, tenants.values())))
        return {app_id: found.get(tenant, Standing()) for app_id, tenant in tenants.items()}
    return {endpoint.app_id: endpoint.standing for endpoint in endpoints}


def _with_suspension(
    health: Health, endpoint: EndpointFacts, standing: Standing, staff: bool
) -> Health:
    """Return `health`, changed to show that the endpoint's tenant is suspended.

    The state becomes "suspended", which tells the reader that new events wait. A disabled endpoint
    stays "disabled", since it misses new events. If the endpoint is also paused, gone or
    unverified, the explanation says so, because ending the suspension will not restart it.
    """
    why = describe_suspension(standing)
    if staff:
        why = f"The tenant is suspended. The reason is: {standing.suspension_reason}"
        why = why if why.endswith((".", "!", "?")) else f"{why}."
    if not endpoint.enabled:
        return health._replace(why=sentences(health.why, why))
    what_next = tr("New events are kept, and are sent in order once the suspension ends.")
    if endpoint.polls:
        what_next = tr("New events are kept, and can be polled once the suspension ends.")
    if health.state in ("paused", "gone", "unverified"):
        why = sentences(why, health.why)
        what_next = tr(
            "New events are kept. Ending the suspension will not by itself restart this endpoint."
        )
        if health.state == "unverified":
            what_next = tr("New events are kept. The URL can be verified once the suspension ends.")
    return health._replace(state="suspended", why=why, what_next=what_next)


def _baseline(live: AppStatus | None, stored_counts: DeliveryCounts) -> Health:
    """Return a `Health` with the endpoint's counts of events, but no check for problems yet.

    The state is "healthy", or "unknown" if there is no `live` status from Redis.
    """
    if live is None:
        return Health("unknown", tr(_NO_LIVE_STATUS), tr(_EVENTS_ARE_KEPT), at_least=stored_counts)
    is_stuck = bool(live.attempts) or live.is_unrendered
    health = Health("healthy", "", "", live.events, live.dead_events, is_stuck)
    return health._replace(stuck_webhook_id=live.webhook_id) if is_stuck else health


def _with_failed_test(health: Health, test: FailedTest, staff: bool) -> Health:
    """Return the health of an endpoint whose only problem is that its last test event failed."""
    why = tr(
        "The last test event failed {time} ago: {error}.",
        time=format_duration(max(time.time() - test.time, 0)),
        error=(test.result if staff else for_customers(test.result)).rstrip("."),
    )
    what_next = tr("A test event is not tried again. New events are sent as usual.")
    return health._replace(state="failing", why=why, what_next=what_next, has_failed_test=True)


def _describe_longest_wait(seconds: float) -> str:
    return tr("An event has been waiting for {time}.", time=format_duration(seconds))


def poller_state(endpoint: EndpointFacts, stored_counts: DeliveryCounts, now: datetime) -> str:
    """Return the state of an endpoint that polls, and is not paused, disabled or suspended.

    The state is "unpolled" if the endpoint has never polled, "late" if an event has waited for more
    than a day, and otherwise "healthy".
    """
    if not endpoint.polled_at:
        return "unpolled"
    waited = (now - (stored_counts.waiting_since or now)).total_seconds()
    return "late" if waited > _POLLER_LATE_AFTER else "healthy"


def _poller_health(
    hub: HubContext, endpoint: EndpointFacts, stored_counts: DeliveryCounts
) -> Health:
    """Return the health of a polling endpoint, judged by its last poll and its oldest event."""
    now, why = hub.store.now(), tr("This endpoint has not polled yet.")
    state = poller_state(endpoint, stored_counts, now)
    if endpoint.polled_at:
        ago = format_duration(max((now - endpoint.polled_at).total_seconds(), 0))
        why = tr("This endpoint last polled {time} ago.", time=ago)
        if state == "late":
            waited = (now - (stored_counts.waiting_since or now)).total_seconds()
            why = sentences(why, _describe_longest_wait(waited))
    what_next = tr_count(
        "Events wait until you acknowledge them. The endpoint is disabled if it does not poll "
        "for {count} day.",
        "Events wait until you acknowledge them. The endpoint is disabled if it does not poll "
        "for {count} days.",
        hub.settings.history_days,
    )
    return Health(state, why, what_next, stored_counts.waiting, stored_counts.set_aside)


def _diagnose(
    hub: HubContext,
    endpoint: EndpointFacts,
    live: AppStatus | None,
    baseline: Health,
    staff: bool,
) -> Health:
    """Return `baseline` with the endpoint's most important problem, if any, and its explanation.

    `baseline` has the counts of events. `live` is the endpoint's status from Redis, or `None` if
    that could not be read or the endpoint polls.
    """
    health = (
        _as_stopped(hub, endpoint, live, baseline, staff)
        or _as_unverified(hub, endpoint, baseline, staff)
        or _as_failing_or_late(hub, endpoint, live, baseline, staff)
    )
    return health._replace(is_held_by_staff=is_held_by_staff(endpoint)) if health else baseline


def _explained(baseline: Health, state: str, why: str, what_next: str) -> Health:
    return baseline._replace(state=state, why=why, what_next=what_next)


def _describe_failure(error: str, staff: bool) -> str:
    shown = error if staff else for_customers(error)
    return tr("The last attempt failed: {error}.", error=shown.rstrip("."))


def _as_stopped(
    hub: HubContext, endpoint: EndpointFacts, live: AppStatus | None, baseline: Health, staff: bool
) -> Health | None:
    """Return the health of an endpoint that is disabled, paused or gone, or else `None`."""
    pause = endpoint.stop or (live and _stop_in_redis(hub, live))
    if not endpoint.enabled:
        who = _actor_name(endpoint.disabled_by, staff)
        why = tr("This endpoint was disabled by {who}.", who=who)
        if endpoint.disabled_reason:
            why = endpoint.disabled_reason if staff else _why_disabled(endpoint)
        what_next = tr(
            "New events are not sent. They can be sent when the endpoint is enabled again."
        )
        return _explained(baseline, "disabled", why, what_next)
    if pause == "operator":
        why = tr("This endpoint was paused by {who}.", who=_actor_name(endpoint.paused_by, staff))
        what_next = sentences(
            tr("New events are kept, and are sent in order once the endpoint is resumed."),
            tr("This endpoint gets no event until its URL is verified.") * endpoint.is_unverified,
        )
        return _explained(baseline, "paused", why, what_next)
    if pause == "gone":
        why = tr("This endpoint answered 410 Gone, which asks for no more requests.")
        if guide(hub.settings, endpoint.format_name).body == "chat":
            why = tr("The chat service answered that this webhook or its channel is gone.")
        what_next = tr(
            "New events are kept, and are sent in order once the endpoint is resumed or changed."
        )
        return _explained(baseline, "gone", why, what_next)
    return None


def _as_unverified(
    hub: HubContext, endpoint: EndpointFacts, baseline: Health, staff: bool
) -> Health | None:
    """Return the health of an endpoint whose URL awaits approval or a challenge, or else `None`."""
    if not endpoint.is_unverified:
        return None
    baseline = baseline._replace(is_stuck=False, stuck_webhook_id=None)
    if verification.needs_approval(hub.settings, endpoint):
        why = tr(
            "This endpoint gets no events until our staff approve its URL, since this service "
            "cannot answer a verification challenge."
        )
        remedy = tr("Ask our staff to approve the URL, or use a URL that Slack or Discord hosts.")
        if endpoint.has_destination:
            remedy = tr("Ask our staff to approve the URL.")
        if staff:
            remedy = "Waive the verification, or add its host to webhook_batch_verified_hosts."
        return _explained(baseline, "unverified", why, sentences(remedy, tr(_EVENTS_ARE_KEPT)))
    why = sentences(
        tr("This endpoint gets no events until its URL has answered a verification challenge."),
        endpoint.last_error and _describe_failure(endpoint.last_error, staff),
    )
    wait = (endpoint.challenge_due_at - hub.store.now()).total_seconds()
    wait_text = format_duration(max(wait, hub.settings.recovery_interval))
    what_next = sentences(
        tr("The challenge is sent again in about {time}.", time=wait_text),
        tr("New events are kept, and are sent in order once the URL is verified."),
    )
    return _explained(baseline, "unverified", why, what_next)


def _as_failing_or_late(
    hub: HubContext, endpoint: EndpointFacts, live: AppStatus | None, baseline: Health, staff: bool
) -> Health | None:
    """Return the health of a running endpoint that is failing or delayed, or else `None`."""
    are_kept, error = tr(_EVENTS_ARE_KEPT), endpoint.last_error
    if endpoint.polls and error:
        why = sentences(baseline.why, _describe_failure(error, staff))
        return _explained(baseline, "late", why, are_kept)
    if not is_endpoint_id(endpoint.app_id):
        problem = statuses.MISNAMED if staff else tr(SENDER_PROBLEM)
        why = tr("There is a problem: {problem}.", problem=problem)
        what_next = tr("New events are kept, and are sent in order once the problem is fixed.")
        return _explained(baseline, "failing", why, what_next)
    if live and live.last_error:
        why, next_attempt = _describe_failure(live.last_error, staff), _describe_next_attempt(live)
        if live.attempts and live.refused_event:
            cause = tr("One event seems to be the cause, and later ones wait behind it.")
            what_next = sentences(next_attempt, _describe_refusal_check(hub.settings, endpoint))
            return _explained(baseline, "failing", sentences(why, cause), what_next)._replace(
                refuses_one_event=True, refused_event_id=published_id(live.refused_event)
            )
        state = "failing" if live.attempts or endpoint.failing_since else "late"
        return _explained(baseline, state, why, sentences(next_attempt, are_kept))
    if not live and endpoint.failing_since:
        why = tr("Requests to this endpoint are failing.")
        why = _describe_failure(error, staff) if error else why
        return _explained(baseline, "failing", sentences(why, tr(_NO_LIVE_STATUS)), are_kept)
    if endpoint.failing_since and error and endpoint.wants_any(hub.settings.lifetimes):
        # The events of the failed request have expired, so Redis no longer knows of the failure.
        what_next = tr("The next event is sent as usual.")
        return _explained(baseline, "failing", _describe_failure(error, staff), what_next)
    if live and (live.oldest_age or 0) > LATE_AFTER:
        return _explained(baseline, "late", _describe_longest_wait(live.oldest_age or 0), are_kept)
    return None


def _stop_in_redis(hub: HubContext, live: AppStatus) -> str | None:
    """Return why Redis has paused an endpoint whose database row shows no pause, or `None`.

    The reason is "gone" after a 410. It is "operator" for a pause made under version 0.1, which
    stored pauses in Redis. Any other operator's pause in Redis is an outdated copy of a pause that
    the row once had. Such a copy does not say who paused the endpoint, and the result is `None`.
    """
    if live.paused_reason == "operator":
        with suppress(WebhookBatchError):
            return "operator" if hub.runtime.window.has_pause_of_0_1(live.app_id) else None
    return live.paused_reason


def _why_disabled(endpoint: EndpointFacts) -> str:
    """Return the sentence that tells a customer why a worker disabled the endpoint."""
    if endpoint.polls:
        return tr("This endpoint was disabled because it went too long without polling.")
    if endpoint.is_unverified:
        return tr("This endpoint was disabled because its URL was not verified in time.")
    return tr("This endpoint was disabled because it kept failing for too long.")


def _actor_name(person: str | None, staff: bool) -> str:
    """Name who paused or disabled the endpoint, in words for staff or else for the customer."""
    if person == "customer":
        return "the customer" if staff else tr("someone on your account")
    return "staff" if staff else tr("our staff")


def _describe_next_attempt(live: AppStatus) -> str:
    wait = live.next_attempt_at.timestamp() - time.time() if live.next_attempt_at else 0
    if wait < 1:
        return tr("The request is tried again now.")
    return tr("The request is tried again in {time}.", time=format_duration(wait))


def _describe_refusal_check(settings: Settings, endpoint: EndpointFacts) -> str:
    """Return the sentences that say what happens to an event that the endpoint keeps refusing.

    After a while, a worker tries a later event, and dead-letters the refused event if the later one
    is accepted. If that feature is off, the sentences say that retries continue.
    """
    if (seconds := set_aside_after(settings, endpoint)) is None:
        return tr("Retries continue until the event is accepted or skipped.")
    return tr(
        "Once the event has been refused for {time}, we try a later event. If your server "
        "accepts the later event, we set the refused event aside and send the rest.",
        time=format_duration(seconds),
    )
