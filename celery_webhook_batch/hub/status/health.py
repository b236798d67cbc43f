"""Says in plain words how an endpoint is doing, why, and what happens next."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from ...base.encoding import is_endpoint_id
from ...base.language import number, tr, tr_count, tr_later
from ...base.text import sentences, span
from ...buffer.inspection import AppStatus
from ...config.settings import Settings
from ...errors import DatabaseUnavailable, WebhookBatchError
from ..context import HubContext
from ..endpoints import verification
from ..endpoints.formats import guide
from ..endpoints.record import EndpointFacts
from ..history.attempt_errors import OURS, for_customers
from ..jobs import recovering
from ..records import DeliveryCounts
from ..search.search_terms import published_id
from . import statuses

LABELS = {
    "healthy": tr_later("Healthy"),
    "late": tr_later("Late"),
    "failing": tr_later("Failing"),
    "paused": tr_later("Paused"),
    "gone": tr_later("Stopped"),
    "disabled": tr_later("Disabled"),
    "unverified": tr_later("Not verified"),
    "unpolled": tr_later("Not polled yet"),
    "unknown": tr_later("Unknown"),
}
_UNREAD = tr_later("Its live state cannot be read just now.")
_KEPT = tr_later("New events are kept, and are sent in order.")
#: Events that have waited this many seconds, with no failure, are late.
_LATE = 120
_LATE_FOR_A_POLLER = 86400


class Health(NamedTuple):
    #: healthy, late, failing, paused, gone, disabled, unverified, unpolled or unknown.
    state: str
    why: str = ""
    what_next: str = ""
    #: `None` if the number is unknown.
    waiting: int | None = None
    set_aside: int | None = None
    #: Whether a request has failed and waits to be tried again.
    is_stuck: bool = False
    #: Whether only staff can end its pause or its disabling.
    is_held_by_staff: bool = False
    #: Where those numbers are unknown: what the rows alone say, if they could be read.
    at_least: DeliveryCounts = DeliveryCounts()
    #: How many events it missed while it was disabled, and has not recovered.
    not_sent: int | None = None
    #: Whether the stuck request is one event that it refuses; and its id, if it was published.
    refuses_one_event: bool = False
    refused_event_id: str | None = None

    @property
    def label(self) -> str:
        return tr(LABELS[self.state])

    @property
    def has_set_aside(self) -> bool:
        return bool(self.set_aside or self.at_least.set_aside)

    @property
    def waiting_text(self) -> str:
        return _in_words(self.waiting, self.at_least.waiting)

    @property
    def set_aside_text(self) -> str:
        return _in_words(self.set_aside, self.at_least.set_aside)

    @property
    def backlog(self) -> str:
        """Such as "3 events waiting and 0 set aside"."""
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


def _in_words(count: int | None, at_least: int) -> str:
    if count is None:
        return tr("at least {count}", count=number(at_least)) if at_least else tr("unknown")
    return number(count)


def is_a_worker_running(hub: HubContext) -> bool:
    """Every worker takes part in recovery, which leaves a heartbeat."""
    age = hub.runtime.schedule.heartbeat().age
    return age is not None and age < max(6 * hub.settings.recovery_interval, 10)


def is_held_by_staff(endpoint: EndpointFacts) -> bool:
    """Whatever a customer or a worker did not do, staff or the project's own code did."""
    is_explained = endpoint.enabled or endpoint.disabled_by or endpoint.disabled_reason
    return "staff" in (endpoint.disabled_by, endpoint.paused_by) or not is_explained


def set_aside_after(settings: Settings, endpoint: EndpointFacts) -> float | None:
    own = endpoint.set_aside_after
    return settings.set_aside_after if own is None else own


def of(hub: HubContext, endpoints: Sequence[EndpointFacts], *, staff: bool) -> list[Health]:
    """Where Redis or the database does not answer, it says what the rows know and no more."""
    app_ids, tallies, not_sent = [one.app_id for one in endpoints], {}, {}
    try:
        pushed = [one.app_id for one in endpoints if not one.polls]
        found = {one.app_id: one for one in statuses.of_apps(hub, pushed)} if pushed else {}
    except WebhookBatchError:
        found = {}
    found = {app_id: one for app_id, one in found.items() if is_endpoint_id(app_id)}
    with suppress(DatabaseUnavailable), hub.translating_errors():
        tallies = recovering.tallies(hub, set(app_ids) - found.keys())
        not_sent = recovering.not_sent(hub, app_ids)
    healths = []
    for one in endpoints:
        live, tally = found.get(one.app_id), tallies.get(one.app_id, DeliveryCounts())
        is_counted = one.app_id in not_sent
        counts = _of_a_poller(hub, one, tally) if one.polls and is_counted else _counts(live, tally)
        its = _health(hub, one, live, counts, staff)
        healths.append(its._replace(not_sent=not_sent.get(one.app_id)))
    return healths


def _counts(live: AppStatus | None, tally: DeliveryCounts) -> Health:
    """Its health, unless something is known to be wrong."""
    if live is None:
        return Health("unknown", tr(_UNREAD), tr(_KEPT), at_least=tally)
    is_stuck = bool(live.attempts) or live.is_unrendered
    return Health("healthy", "", "", live.events, live.dead_events, is_stuck)


def _of_a_poller(hub: HubContext, endpoint: EndpointFacts, tally: DeliveryCounts) -> Health:
    now, state, why = hub.store.now(), "unpolled", tr("It has not polled yet.")
    if endpoint.polled_at:
        waited = (now - (tally.waiting_since or now)).total_seconds()
        state = "late" if waited > _LATE_FOR_A_POLLER else "healthy"
        ago = span(max((now - endpoint.polled_at).total_seconds(), 0))
        why = tr("It last polled {time} ago.", time=ago)
        if state == "late":
            why = sentences(why, tr("The oldest waiting event is {age} old.", age=span(waited)))
    then = tr_count(
        "Its events wait until it acknowledges them. "
        "If it does not poll for {count} day, it is disabled.",
        "Its events wait until it acknowledges them. "
        "If it does not poll for {count} days, it is disabled.",
        hub.settings.history_days,
    )
    return Health(state, why, then, tally.waiting, tally.set_aside)


def _health(
    hub: HubContext,
    endpoint: EndpointFacts,
    live: AppStatus | None,
    counts: Health,
    staff: bool,
) -> Health:
    pause = endpoint.stop or (live and _stop_in_redis(hub, live))
    is_held = is_held_by_staff(endpoint)

    def health(state: str, why: str, what_next: str) -> Health:
        return counts._replace(state=state, why=why, what_next=what_next, is_held_by_staff=is_held)

    def failed(error: str) -> str:
        shown = error if staff else for_customers(error)
        return tr("The last attempt failed: {error}.", error=shown.rstrip("."))

    if not endpoint.enabled:
        why = tr("It was disabled by {who}.", who=_who(endpoint.disabled_by, staff))
        if endpoint.disabled_reason:
            why = endpoint.disabled_reason if staff else _why_disabled(endpoint)
        then = tr("New events are not sent. They can be sent when it is enabled.")
        return health("disabled", why, then)
    if pause == "operator":
        why = tr("It was paused by {who}.", who=_who(endpoint.paused_by, staff))
        then = tr("New events are kept, and are sent in order once it is resumed.")
        unverified = tr("This endpoint gets no event until its URL is verified.")
        return health("paused", why, sentences(then, unverified if endpoint.is_unverified else ""))
    if pause == "gone":
        why = tr("It answered 410 Gone, which asks for no more requests.")
        if guide(hub.settings, endpoint.format_name).body == "chat":
            why = tr("The chat service answered that this webhook or its channel is gone.")
        then = tr("New events are kept, and are sent in order once it is resumed or changed.")
        return health("gone", why, then)
    if endpoint.polls and endpoint.last_error:
        return health("late", sentences(counts.why, failed(endpoint.last_error)), tr(_KEPT))
    if verification.needs_approval(hub.settings, endpoint):
        why = tr(
            "It gets no events until our staff approve its URL, since a chat service cannot "
            "answer a challenge."
        )
        way_out = tr("Ask them to, or use a URL of Slack or Discord itself.")
        if staff:
            way_out = "Waive the verification, or add its host to webhook_batch_verified_hosts."
        return health("unverified", why, sentences(way_out, tr(_KEPT)))._replace(is_stuck=False)
    if endpoint.is_unverified:
        why = tr("It gets no events until its URL has answered a challenge.")
        wait = (endpoint.challenge_due_at - hub.store.now()).total_seconds()
        again = tr(
            "The challenge is sent again in about {time}.",
            time=span(max(wait, hub.settings.recovery_interval)),
        )
        then = sentences(
            again, tr("New events are kept, and are sent in order once it has answered.")
        )
        return health(
            "unverified", sentences(why, endpoint.last_error and failed(endpoint.last_error)), then
        )._replace(is_stuck=False)
    if not is_endpoint_id(endpoint.app_id):
        why = tr("There is a problem: {problem}.", problem=statuses.MISNAMED if staff else tr(OURS))
        then = tr("New events are kept, and are sent in order once that is mended.")
        return health("failing", why, then)
    if live and live.last_error and live.attempts and live.refused_event:
        cause = tr("One event seems to be the cause, and later ones wait behind it.")
        then = sentences(_next_attempt(live), _fate_if_refused(hub.settings, endpoint))
        return health("failing", sentences(failed(live.last_error), cause), then)._replace(
            refuses_one_event=True, refused_event_id=published_id(live.refused_event)
        )
    if live and live.last_error:
        state = "failing" if live.attempts or endpoint.failing_since else "late"
        return health(state, failed(live.last_error), sentences(_next_attempt(live), tr(_KEPT)))
    if not live and endpoint.failing_since:
        error = endpoint.last_error
        why = failed(error) if error else tr("Its requests are failing.")
        return health("failing", sentences(why, tr(_UNREAD)), tr(_KEPT))
    if live and (live.oldest_age or 0) > _LATE:
        why = tr("The oldest waiting event is {age} old.", age=span(live.oldest_age or 0))
        return health("late", why, tr(_KEPT))
    return counts


def _stop_in_redis(hub: HubContext, live: AppStatus) -> str | None:
    """Return a stop that the row has yet to hear of: a 410, or a pause under version 0.1.

    Any other pause that the row lacks is an outdated copy, and does not say whose it was.
    """
    if live.paused_reason == "operator":
        with suppress(WebhookBatchError):
            return "operator" if hub.runtime.window.has_pause_of_0_1(live.app_id) else None
    return live.paused_reason


def _why_disabled(endpoint: EndpointFacts) -> str:
    if endpoint.polls:
        return tr("It did not poll for too long.")
    if endpoint.is_unverified:
        return tr("Its URL was not verified in time.")
    return tr("It kept failing for too long.")


def _who(person: str | None, staff: bool) -> str:
    if person == "customer":
        return "the customer" if staff else tr("someone on your account")
    return "staff" if staff else tr("our staff")


def _next_attempt(live: AppStatus) -> str:
    wait = live.next_attempt_at.timestamp() - time.time() if live.next_attempt_at else 0
    if wait < 1:
        return tr("It is tried again now.")
    return tr("It is tried again in {time}.", time=span(wait))


def _fate_if_refused(settings: Settings, endpoint: EndpointFacts) -> str:
    """Say what `delivery.refusal_check` will do with an event that the endpoint keeps refusing."""
    if (seconds := set_aside_after(settings, endpoint)) is None:
        return tr("That goes on until the event is accepted or skipped.")
    return tr(
        "Once it has been refused for {time}, a later event is tried. If that is accepted, "
        "this one is set aside and the others go on.",
        time=span(seconds),
    )
