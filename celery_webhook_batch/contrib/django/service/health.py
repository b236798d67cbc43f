"""Says in plain words how an endpoint is doing, why, and what happens next."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from django.utils import timezone

from .... import operations
from ....base.text import span
from ....errors import WebhookBatchError
from ....runtime.celery_apps import find_celery_app
from ....runtime.core import runtime_for
from ..models import WebhookEndpoint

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


class Health(NamedTuple):
    #: healthy, late, failing, paused, gone, disabled or unknown.
    state: str
    why: str = ""
    what_next: str = ""
    waiting: int = 0
    set_aside: int = 0
    #: Whether a request has failed and waits to be tried again.
    is_stuck: bool = False
    #: Whether only staff can end its pause or its disabling.
    is_held_by_staff: bool = False

    @property
    def label(self) -> str:
        return "Stopped" if self.state == "gone" else self.state.capitalize()


def for_customers(error: str) -> str:
    """An attempt's error, without our addresses, paths and settings."""
    if "refused to connect to" in error:
        return "the address is not a public one"
    theirs = _THEIRS.match(error)
    return theirs[0].strip() if theirs else _OURS


def is_a_worker_running() -> bool:
    """Every worker takes part in recovery, which leaves a heartbeat."""
    runtime = runtime_for(find_celery_app())
    age = runtime.schedule.heartbeat().age
    return age is not None and age < max(6 * runtime.settings.recovery_interval, 10)


def of(endpoints: Sequence[WebhookEndpoint], *, staff: bool) -> list[Health]:
    """Without Redis, it says what the database knows."""
    try:
        found = {one.app_id: one for one in operations.statuses(e.app_id for e in endpoints)}
    except WebhookBatchError:
        found = {}
    return [_health(one, found.get(one.app_id), staff) for one in endpoints]


def _health(endpoint: WebhookEndpoint, live: operations.AppStatus | None, staff: bool) -> Health:
    counts = Health("unknown", "Its live state cannot be read just now.", f"{_KEPT}.")
    if live:
        counts = Health("healthy", "", "", live.events, live.dead_events, bool(live.attempts))
    paused_reason = live.paused_reason if live else None
    error = (live and live.last_error) or ""
    error = error if staff or not error else for_customers(error)

    is_paused = bool(endpoint.paused_by) or paused_reason == "operator"
    # Whatever a customer or a worker did not do, staff or the project's own code did.
    is_disabled_by_staff = endpoint.disabled_by == "staff" or not (
        endpoint.enabled or endpoint.disabled_by or endpoint.disabled_reason
    )
    is_held_by_staff = is_disabled_by_staff or (is_paused and endpoint.paused_by != "customer")

    def health(state: str, why: str, what_next: str) -> Health:
        return counts._replace(
            state=state, why=why, what_next=what_next, is_held_by_staff=is_held_by_staff
        )

    if not endpoint.enabled and endpoint.disabled_reason:
        why = endpoint.disabled_reason if staff else "It kept failing for too long."
        return health("disabled", why, _NOT_SENT)
    if not endpoint.enabled:
        why = f"It was disabled by {_who(endpoint.disabled_by, staff)}."
        return health("disabled", why, _NOT_SENT)
    if is_paused:
        why = f"It was paused by {_who(endpoint.paused_by, staff)}."
        return health("paused", why, f"{_KEPT} once it is resumed.")
    if paused_reason == "gone":
        why = "It answered 410 Gone, which asks for no more requests."
        return health("gone", why, f"{_KEPT} once it is resumed or changed.")
    if live and error:
        state = "failing" if live.attempts else "late"
        return health(state, f"The last attempt failed: {error.rstrip('.')}.", _next_attempt(live))
    if live and (live.oldest_age or 0) > _LATE:
        why = f"The oldest waiting event is {span(live.oldest_age or 0)} old."
        return health("late", why, f"{_KEPT}.")
    return counts


def _who(person: str | None, staff: bool) -> str:
    if person == "customer":
        return "the customer" if staff else "someone on your account"
    return "staff" if staff else "our staff"


def _next_attempt(live: operations.AppStatus) -> str:
    wait = (
        live.next_attempt_at.timestamp() - timezone.now().timestamp() if live.next_attempt_at else 0
    )
    return f"It is tried again {f'in {span(wait)}' if wait >= 1 else 'now'}. {_KEPT}."
