"""Says in plain words how an endpoint is doing, why, and what happens next."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from .. import operations
from ..base.encoding import is_endpoint_id
from ..base.text import some_of, span
from ..errors import DatabaseUnavailable, WebhookBatchError
from .context import Context
from .endpoint_record import EndpointFacts
from .records import Tally
from .store import Selection

MISNAMED = "its app id is not ep_ and 32 hex digits, so nothing is sent to it"
_OURS = "a problem on the sender's side"
#: The part of an error that is about the customer's own server. All else may be internal.
_THEIRS = re.compile(
    r"(the OAuth2 token request failed: )?"
    r"(HTTP \d+.*|(timed out|DNS lookup failed|connection failed|TLS|the response)[^(]*)"
)
_KEPT = "New events are kept, and are sent in order"
_NOT_SENT = "New events are not sent. Once it is enabled, they can be recovered."
#: Events that have waited this many seconds, with no failure, are late.
_LATE = 120
_SELECTIONS: dict[str, Selection] = {
    "failing": "failing",
    "disabled": "disabled",
    "paused": "paused",
    "gone": "gone",
    "aside": "set_aside",
}


class Health(NamedTuple):
    #: healthy, late, failing, paused, gone, disabled or unknown.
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
    at_least: Tally = Tally()
    #: How many events it missed while it was disabled, and has not recovered.
    not_sent: int | None = None

    @property
    def label(self) -> str:
        return "Stopped" if self.state == "gone" else self.state.capitalize()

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
            return "an unknown number of events waiting or set aside"
        waiting = f"{self.waiting_text} event{'s' * ((self.waiting or self.at_least.waiting) != 1)}"
        is_unknown = self.set_aside is None and not self.at_least.set_aside
        aside = "an unknown number" if is_unknown else self.set_aside_text
        return f"{waiting} waiting and {aside} set aside"


def _in_words(count: int | None, at_least: int) -> str:
    if count is None:
        return f"at least {at_least:,}" if at_least else "unknown"
    return f"{count:,}"


def for_customers(error: str) -> str:
    """An attempt's error, without our addresses, paths and settings."""
    if "refused to connect to" in error:
        return "the address is not a public one"
    theirs = _THEIRS.match(error)
    return theirs[0].strip() if theirs else _OURS


def is_a_worker_running(hub: Context) -> bool:
    """Every worker takes part in recovery, which leaves a heartbeat."""
    age = hub.runtime.schedule.heartbeat().age
    return age is not None and age < max(6 * hub.settings.recovery_interval, 10)


def is_held_by_staff(endpoint: EndpointFacts) -> bool:
    """Whatever a customer or a worker did not do, staff or the project's own code did."""
    is_explained = endpoint.enabled or endpoint.disabled_by or endpoint.disabled_reason
    return "staff" in (endpoint.disabled_by, endpoint.paused_by) or not is_explained


def of(hub: Context, endpoints: Sequence[EndpointFacts], *, staff: bool) -> list[Health]:
    """Where Redis or the database does not answer, it says what the rows know and no more."""
    app_ids, tallies, not_sent = [one.app_id for one in endpoints], {}, {}
    try:
        found = {
            one.app_id: one for one in operations.statuses(app_ids, app=hub.runtime.celery_app)
        }
    except WebhookBatchError:
        found = {}
    found = {app_id: one for app_id, one in found.items() if is_endpoint_id(app_id)}
    with suppress(DatabaseUnavailable), hub.reaching():
        tallies = hub.store.tallies(set(app_ids) - found.keys())
        not_sent = hub.store.not_sent(app_ids)
    return [
        _health(one, found.get(one.app_id), tallies.get(one.app_id, Tally()), staff)._replace(
            not_sent=not_sent.get(one.app_id)
        )
        for one in endpoints
    ]


def in_state(hub: Context, wanted: str) -> set[str]:
    """The app ids of the endpoints in that state; or for "aside", of those with events set aside.

    The rows decide where they can, since thousands may be failing and Redis is asked about each.
    """
    store, inspection = hub.store, hub.runtime.inspection
    found = set(store.app_ids(_SELECTIONS[wanted])) if wanted in _SELECTIONS else set()
    if wanted == "failing":
        found.update(set(misnamed(hub)).difference(store.app_ids("held")))
    if wanted in ("failing", "disabled"):
        return found
    try:
        is_a_pause = wanted in _SELECTIONS and wanted != "aside"
        listed = inspection.parked_apps() if is_a_pause else inspection.active_apps()
        in_redis = set(filter(is_endpoint_id, listed))
        if wanted == "aside":
            return found.union(inspection.with_dead_letters(list(in_redis)))
    except WebhookBatchError:
        return found
    decided = {*store.app_ids("held"), *(() if is_a_pause else store.app_ids("failing"))}
    undecided = {*in_redis, *(() if is_a_pause else store.app_ids("troubled"))} - decided
    if wanted == "healthy":
        found = set(filter(is_endpoint_id, store.app_ids("all"))) - decided - undecided
    endpoints = store.endpoints(undecided)
    pairs = zip(endpoints, of(hub, endpoints, staff=True), strict=True)
    return found.union(one.app_id for one, its in pairs if its.state == wanted)


def misnamed(hub: Context) -> list[str]:
    """Only a write that bypassed validation can have stored these."""
    return [app_id for app_id in hub.store.app_ids("all") if not is_endpoint_id(app_id)]


def problems(hub: Context) -> Iterator[tuple[str, str]]:
    """For `doctor`: what keeps endpoints from being sent to, and its fix."""
    if app_ids := misnamed(hub):
        message = f"Nothing is sent to endpoints with such an app id: {some_of(app_ids)}."
        yield message, "Save each with a new `app_id`: ep_ and 32 hex digits. Its events go along."
    unknown = hub.store.outside_formats(hub.settings.all_formats.keys())
    for name in sorted(set(unknown.values())):
        app_ids = [app_id for app_id, its in unknown.items() if its == name]
        message = f"The format {name!r} is not configured, so events wait for {some_of(app_ids)}."
        yield message, "Add it to webhook_batch_formats, or give those endpoints another."


def _health(
    endpoint: EndpointFacts, live: operations.AppStatus | None, tally: Tally, staff: bool
) -> Health:
    counts = Health(
        "unknown", "Its live state cannot be read just now.", f"{_KEPT}.", at_least=tally
    )
    if live:
        is_stuck = bool(live.attempts) or live.is_unrendered
        counts = Health("healthy", "", "", live.events, live.dead_events, is_stuck)
    # The row hears of a 410 a moment after Redis, and never of a pause that version 0.1 made.
    pause = endpoint.hold or (live and live.paused_reason)
    is_held = is_held_by_staff(endpoint) or (pause == "operator" and not endpoint.paused_by)

    def health(state: str, why: str, what_next: str) -> Health:
        return counts._replace(state=state, why=why, what_next=what_next, is_held_by_staff=is_held)

    def failed(error: str) -> str:
        return f"The last attempt failed: {(error if staff else for_customers(error)).rstrip('.')}."

    if not endpoint.enabled and endpoint.disabled_reason:
        why = endpoint.disabled_reason if staff else "It kept failing for too long."
        return health("disabled", why, _NOT_SENT)
    if not endpoint.enabled:
        why = f"It was disabled by {_who(endpoint.disabled_by, staff)}."
        return health("disabled", why, _NOT_SENT)
    if pause == "operator":
        why = f"It was paused by {_who(endpoint.paused_by, staff)}."
        return health("paused", why, f"{_KEPT} once it is resumed.")
    if pause == "gone":
        why = "It answered 410 Gone, which asks for no more requests."
        return health("gone", why, f"{_KEPT} once it is resumed or changed.")
    if not is_endpoint_id(endpoint.app_id):
        why = f"There is a problem: {MISNAMED if staff else _OURS}."
        return health("failing", why, f"{_KEPT} once that is mended.")
    if live and live.last_error:
        state = "failing" if live.attempts or endpoint.failing_since else "late"
        return health(state, failed(live.last_error), _next_attempt(live))
    if not live and endpoint.failing_since:
        why = failed(endpoint.last_error) if endpoint.last_error else "Its requests are failing."
        return health("failing", f"{why} {counts.why}", f"{_KEPT}.")
    if live and (live.oldest_age or 0) > _LATE:
        why = f"The oldest waiting event is {span(live.oldest_age or 0)} old."
        return health("late", why, f"{_KEPT}.")
    return counts


def _who(person: str | None, staff: bool) -> str:
    if person == "customer":
        return "the customer" if staff else "someone on your account"
    return "staff" if staff else "our staff"


def _next_attempt(live: operations.AppStatus) -> str:
    wait = live.next_attempt_at.timestamp() - time.time() if live.next_attempt_at else 0
    return f"It is tried again {f'in {span(wait)}' if wait >= 1 else 'now'}. {_KEPT}."
