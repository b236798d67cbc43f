"""The buttons on an endpoint's page, in the portal and in the admin.

`ACTIONS` says when each button is offered, what it warns of, and what it does.
"""

from collections.abc import Callable, Iterable
from functools import partial
from importlib.util import find_spec
from typing import NamedTuple

from .. import operations
from ..base.language import number, tr, tr_count, tr_later
from ..base.text import plural, sentences
from ..config.settings import Settings
from ..errors import WrongState
from ..hub.context import HubContext
from ..hub.endpoints import verification
from ..hub.endpoints.changes import require_enabled
from ..hub.endpoints.formats import guide
from ..hub.endpoints.record import EndpointFacts
from ..hub.records import Count, digest
from ..hub.status.health import Health, is_held_by_staff
from .outcomes import Service, describe_dismissible, describe_hold, describe_queued, describe_skip

_DAY = 86400
DONE_ALREADY = tr_later(
    "The form was submitted twice, but the action was tried only once. Check on this page "
    "that it worked."
)
SAME_EVENT_ID = tr_later(
    "The event keeps its id, so a receiver that remembers that id will drop it as a duplicate."
)
_DISMISSING_THE_BACKLOG = tr_later(
    "All events that are waiting, are set aside or were not sent are dismissed. They stay in the "
    "list of events, from where you can send them only one by one. A request that is already under "
    "way may still arrive."
)


class Action(NamedTuple):
    """A button on an endpoint's page.

    `label` and `warning` are in English, and are translated where they are shown. The texts that
    only staff see have no translation.
    """

    label: str
    #: Returns a true value if the button should be offered for this endpoint.
    applies: Callable[[EndpointFacts, Health], object]
    #: Carries out the action for an app id, and returns a message that says what happened.
    run: Callable[[Service, str], str]
    #: The text of the confirmation page. An action with no warning is carried out at once.
    warning: str = ""
    is_for_staff: bool = False
    #: The warning for a polling endpoint, if `warning` speaks of requests or of a receiver.
    polling_warning: str = ""
    #: Returns a sentence with the numbers of events at stake, for the confirmation page.
    describe_stakes: Callable[[Health], str] = lambda _: ""


def is_first_confirmation(hub: HubContext, token: str | None) -> bool:
    """Return whether a confirmation form is being submitted for the first time, and record it.

    Each confirmation page has a new token, which a double click sends twice. A request with no
    token always counts as the first.
    """
    return not token or hub.store.is_first(digest("confirmation", token))


def _service_call(method: str, message: str, *arguments: object) -> Callable[[Service, str], str]:
    """Return an `Action.run` that calls the named method of the service and returns `message`."""

    def run(service: Service, app_id: str) -> str:
        getattr(service, method)(app_id, *arguments)
        return tr(message)

    return run


def _pause(service: Service, app_id: str) -> str:
    """Pause the endpoint, and return a message that says what becomes of new events.

    A disabled endpoint misses new events whether or not it is paused, so a customer has no reason
    to pause one. Staff do have a reason: their pause keeps the customer from starting the endpoint
    again.
    """
    endpoint = service.endpoint(app_id)
    if not (endpoint.enabled or service.staff or is_held_by_staff(endpoint)):
        raise WrongState(
            tr("This endpoint is disabled, so it was not paused. New events are not sent.")
        )
    service.pause(app_id)
    endpoint = service.endpoint(app_id)
    if not endpoint.enabled:
        return tr("Paused. The endpoint is also disabled, so new events are not sent.")
    if endpoint.polls:
        return tr("Paused. New events are kept, and can be fetched once the endpoint is resumed.")
    return sentences(
        tr("Paused. New events are kept, and are sent when the endpoint is resumed."),
        tr("This endpoint gets no event until its URL is verified.") * endpoint.is_unverified,
    )


def _resume(service: Service, app_id: str) -> str:
    service.resume(app_id)
    if hold_note := describe_hold(service, app_id):
        return sentences(tr("Resumed."), hold_note)
    if service.endpoint(app_id).polls:
        return tr("Resumed. The waiting events can be fetched again.")
    return tr("Resumed. The waiting events are sent in order.")


def _enable(service: Service, app_id: str) -> str:
    """Enable the endpoint without sending the events that it missed while it was disabled.

    Return a message that says how many missed events the customer can still send.
    """
    service.enable(app_id)
    missed_note = ""
    if missed := service.health(app_id).not_sent:
        missed_note = tr_count(
            "The endpoint missed {count} event while it was disabled. You can still send that "
            "event.",
            "The endpoint missed {count} events while it was disabled. You can still send those "
            "events.",
            missed,
        )
    return sentences(tr("Enabled."), missed_note, describe_hold(service, app_id))


def _catch_up(service: Service, app_id: str) -> str:
    """Enable the endpoint, queue the events that it missed while disabled, and return a message.

    The missed events are sent before any new events.
    """
    queued = _queue_missed(service, app_id)
    return sentences(tr("Enabled."), queued or describe_hold(service, app_id))


def _send_missed(service: Service, app_id: str) -> str:
    """Queue the events that the endpoint missed while it was disabled, and return a message.

    The endpoint must already have been enabled again.
    """
    require_enabled(service.endpoint(app_id))
    if not (queued := _queue_missed(service, app_id)):
        raise WrongState(tr("No missed events are left to send."))
    return queued


def _queue_missed(service: Service, app_id: str) -> str:
    """Queue the events that the endpoint missed while disabled, and return a message about them.

    The message is "" if no events were missed.
    """
    endpoint, missed = service.endpoint(app_id), service.health(app_id).not_sent or 0
    count = service.enable(app_id, catch_up=True)
    may_leave_out = (endpoint.event_types or endpoint.filter) and missed > count
    left_out = tr(
        "Missed events that no longer match the endpoint's event types or filter are left out."
    )
    return sentences(
        describe_queued(service, app_id, count) if count or not count.is_exact else "",
        left_out if may_leave_out else "",
    )


def _dismiss_all(service: Service, app_id: str, *, waiting: bool) -> str:
    """Dismiss the endpoint's undelivered events, and return a message that counts them."""
    job = service.dismiss_all(app_id, waiting)
    if not job.is_exact:
        return tr("The events are being dismissed, and none of them is sent meanwhile.")
    # Events from `buffer_event` are not stored in the database, and cannot be dismissed.
    still_waiting = service.health(app_id).waiting if waiting else 0
    return sentences(
        tr_count("{count} event was dismissed.", "{count} events were dismissed.", job.total),
        tr("Still waiting: {count}.", count=number(still_waiting)) if still_waiting else "",
    )


def _enable_afresh(service: Service, app_id: str) -> str:
    """Dismiss all of a disabled endpoint's undelivered events, enable it, and return a message."""
    if service.endpoint(app_id).enabled:
        raise WrongState(tr("This endpoint is already enabled, so nothing was dismissed."))
    dismissed = _dismiss_all(service, app_id, waiting=True)
    service.enable(app_id)
    return sentences(tr("Enabled."), dismissed, describe_hold(service, app_id))


def _hold_as_staff(service: Service, app_id: str) -> str:
    """Mark a paused or disabled endpoint as stopped by staff, so its customer cannot restart it."""
    (service.pause if service.endpoint(app_id).enabled else service.disable)(app_id)
    return "Only staff can start the endpoint again."


def _split(service: Service, app_id: str) -> str:
    """Split the batch that keeps failing at the endpoint, so that each event is sent alone.

    Return the message to show to the user.
    """
    try:
        change = operations.split(service.endpoint(app_id).app_id)
    except WrongState:
        raise WrongState("No request is stuck just now.") from None
    text = f"{plural(change.events, 'event')} will be sent one to a request"
    text += ", if the attempt in flight fails." if change.deferred else "."
    if change.maybe_accepted:
        text += " An earlier attempt got no answer, so the endpoint may get them twice."
    return sentences(text, describe_hold(service, app_id))


def _own_state(endpoint: EndpointFacts, health: Health) -> str | None:
    """Return the endpoint's state, ignoring any suspension of its tenant.

    During a suspension, the result is "paused", "disabled" or "gone" if the endpoint itself was
    stopped, and `None` if it was not.
    """
    if health.state != "suspended":
        return health.state
    return "paused" if endpoint.stop == "operator" else endpoint.stop


def _is_stuck(endpoint: EndpointFacts, health: Health) -> bool:
    return bool(endpoint.enabled and health.is_stuck)


def _has_undelivered(health: Health) -> bool:
    """Return whether the endpoint may have events that are waiting, set aside or not sent."""
    return (health.waiting, health.set_aside, health.not_sent) != (0, 0, 0)


def _verify(service: Service, app_id: str) -> str:
    if error := service.verify(app_id):
        raise WrongState(tr("The URL is not verified yet: {error}.", error=error.rstrip(".")))
    return sentences(tr("The URL is verified."), describe_hold(service, app_id))


ACTIONS = {
    "verify": Action(
        tr_later("Verify the URL now"),
        lambda endpoint, _: endpoint.enabled and endpoint.is_unverified,
        _verify,
    ),
    "waive": Action(
        "Waive the verification",
        lambda endpoint, _: endpoint.is_unverified,
        _service_call("waive_verification", "The URL now counts as verified."),
        "Events are then sent to a URL whose owner has not agreed to get them.",
        is_for_staff=True,
    ),
    "retry": Action(
        tr_later("Retry now"),
        lambda _, health: health.state == "failing" and not health.has_failed_test,
        _service_call("retry", tr_later("Retrying now.")),
    ),
    "resume": Action(
        tr_later("Resume"),
        lambda endpoint, health: _own_state(endpoint, health) in ("paused", "gone"),
        _resume,
    ),
    "catch-up": Action(
        tr_later("Enable, and send the missed events first"),
        lambda endpoint, _: not endpoint.enabled,
        _catch_up,
    ),
    "enable": Action(
        tr_later("Enable, and decide about the missed events later"),
        lambda endpoint, _: not endpoint.enabled,
        _enable,
    ),
    "enable-afresh": Action(
        tr_later("Enable, and send only new events"),
        lambda endpoint, health: not endpoint.enabled and _has_undelivered(health),
        _enable_afresh,
        _DISMISSING_THE_BACKLOG,
        describe_stakes=partial(describe_dismissible, waiting=True),
    ),
    "recover": Action(
        tr_later("Send the missed events"),
        lambda endpoint, health: endpoint.enabled and health.not_sent,
        _send_missed,
        tr_later(
            "The events that the endpoint missed while it was disabled are sent, oldest first. "
            "Newer events may have arrived before them."
        ),
    ),
    "replay": Action(
        tr_later("Send set-aside events again"),
        lambda endpoint, health: endpoint.enabled and health.has_set_aside,
        lambda service, app_id: describe_queued(service, app_id, Count(service.replay(app_id))),
    ),
    "dismiss-all": Action(
        tr_later("Dismiss the events left behind"),
        lambda _, health: health.has_set_aside or health.not_sent,
        partial(_dismiss_all, waiting=False),
        tr_later(
            "All events that are set aside or were not sent are dismissed. They stay in the list "
            "of events, from where you can send them only one by one."
        ),
        describe_stakes=partial(describe_dismissible, waiting=False),
    ),
    "dismiss-waiting": Action(
        tr_later("Dismiss the waiting events"),
        lambda endpoint, health: endpoint.enabled and health.waiting != 0,
        partial(_dismiss_all, waiting=True),
        _DISMISSING_THE_BACKLOG,
        describe_stakes=partial(describe_dismissible, waiting=True),
    ),
    "split": Action(
        "Split the stuck request",
        _is_stuck,
        _split,
        "Each event of the stuck request is sent alone, under a new webhook id. If an earlier "
        "attempt timed out, the endpoint may have accepted it, and would then get these events "
        "twice.",
        is_for_staff=True,
    ),
    "skip": Action(
        "Set the stuck request aside",
        _is_stuck,
        lambda service, app_id: describe_skip(service, service.skip(app_id)),
        "The stuck request's events are kept, and later events go ahead of them. You can send them "
        "again afterwards.",
        is_for_staff=True,  # The portal has its own form, which names the stuck request.
    ),
    "pause": Action(
        tr_later("Pause"),
        lambda endpoint, health: _own_state(endpoint, health) not in ("paused", "disabled"),
        _pause,
    ),
    "disable": Action(
        tr_later("Disable"),
        lambda endpoint, _: endpoint.enabled,
        _service_call("disable", tr_later("Disabled. New events are not sent.")),
        tr_later(
            "New events are not sent to a disabled endpoint. When you enable the endpoint again, "
            "you can send the missed events that are still in the history. To keep every event, "
            "pause the endpoint instead."
        ),
    ),
    "hold": Action(
        "Keep the customer from starting the endpoint",
        lambda endpoint, health: (
            _own_state(endpoint, health) in ("paused", "disabled") and not health.is_held_by_staff
        ),
        _hold_as_staff,
        is_for_staff=True,
    ),
    "rotate": Action(
        tr_later("Rotate the secret"),
        lambda *_: True,
        _service_call(
            "rotate_secret",
            tr_later("The endpoint has a new secret. The old secret is used too for 24 hours."),
        ),
        tr_later(
            "Requests are signed with both the new and the old secret for 24 hours, which leaves "
            "time to update the receiver."
        ),
        polling_warning=tr_later(
            "You can poll with both the new and the old secret for 24 hours, which leaves time to "
            "update your program."
        ),
    ),
    "rotate-now": Action(
        tr_later("Replace a leaked secret"),
        lambda *_: True,
        _service_call(
            "rotate_secret",
            tr_later("The endpoint has a new secret. The old secret is no longer used."),
            0,
        ),
        tr_later(
            "The old secret ends now. The receiver will refuse requests until it has the new one, "
            "and their events wait meanwhile."
        ),
        polling_warning=tr_later(
            "The old secret ends now. Your program cannot poll until it has the new secret, and "
            "the events wait meanwhile."
        ),
    ),
    "to-ed25519": Action(
        tr_later("Switch to a public key"),
        lambda endpoint, _: not endpoint.uses_ed25519 and find_spec("cryptography"),
        _service_call(
            "rotate_secret",
            tr_later(
                "The endpoint now has an ed25519 key. The old secret is used too for 24 hours."
            ),
            _DAY,
            True,
        ),
        tr_later(
            "Requests are then signed with ed25519, and the receiver needs only a public key. "
            "Check that the receiver's library can verify ed25519 signatures. The old secret is "
            "used too for 24 hours."
        ),
    ),
    "to-shared": Action(
        tr_later("Switch to a shared secret"),
        lambda endpoint, _: endpoint.uses_ed25519,
        _service_call(
            "rotate_secret",
            tr_later("The endpoint now has a shared secret. The old key is used too for 24 hours."),
            _DAY,
            False,
        ),
        tr_later(
            "Requests are then signed with HMAC-SHA256. The old key is used too for 24 hours."
        ),
    ),
    "end-old": Action(
        tr_later("End the old secret now"),
        lambda endpoint, _: endpoint.old_secrets_end,
        _service_call("end_old_secrets", tr_later("The old secret is no longer used.")),
        tr_later(
            "A receiver that has only the old secret will refuse requests until it has the new one."
        ),
        polling_warning=tr_later(
            "A program that has only the old secret cannot poll until it has the new one."
        ),
    ),
}
SECRET_ACTIONS = ("rotate", "rotate-now", "to-ed25519", "to-shared", "end-old")


def warning(settings: Settings, name: str, endpoints: Iterable[EndpointFacts]) -> str:
    """Return the warning to show before the action `name` is carried out on these endpoints.

    If the action rotates the secret, the warning includes any advice on rotation that the
    endpoints' request formats have.
    """
    action, warnings, notes = ACTIONS[name], set(), set()
    for endpoint in endpoints:
        warnings.add(tr((endpoint.polls and action.polling_warning) or action.warning))
        if name == "rotate" and not endpoint.polls:
            notes.add(guide(settings, endpoint.format_name).rotation_note)
    return sentences(*sorted(warnings), *sorted(notes))


def is_outdated(settings: Settings, service: Service, name: str, endpoint: EndpointFacts) -> bool:
    """Return whether `name` is an action on the secret that the endpoint's page no longer offers.

    A page in an old browser tab can still submit such an action, which would replace the secret
    needlessly. For an action that does not concern the secret, the result is always False. Such an
    action checks the endpoint's state when it runs.
    """
    return name in SECRET_ACTIONS and name not in offered(
        settings, endpoint, service.health(endpoint.app_id), staff=service.staff
    )


def offered(
    settings: Settings, endpoint: EndpointFacts, health: Health, *, staff: bool
) -> dict[str, Action]:
    """Return the actions, by name, whose buttons the endpoint's page should show.

    `staff` says whether the page is for staff or for the customer.
    """
    signature = guide(settings, endpoint.format_name).signature
    # A polling endpoint's secret is a bearer token and signs nothing, whatever its format.
    signature = "own" if endpoint.polls else signature
    signature = "none" if endpoint.has_destination else signature
    excluded = {"standard": (), "none": SECRET_ACTIONS}.get(signature, ("to-ed25519",))
    if verification.needs_approval(settings, endpoint) or health.state == "suspended":
        excluded = (*excluded, "verify")
    if endpoint.staff_owned and not staff:
        return {}
    return {
        name: action
        for name, action in ACTIONS.items()
        if name not in excluded
        and action.applies(endpoint, health)
        and (staff or not action.is_for_staff)
        and (staff or not health.is_held_by_staff or name in SECRET_ACTIONS)
    }
