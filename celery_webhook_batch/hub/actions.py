"""The buttons on an endpoint's page: when each applies, what it warns of, and what it did."""

from collections.abc import Callable, Iterable
from datetime import timedelta
from importlib.util import find_spec
from typing import Any, NamedTuple

from .. import operations
from ..config.settings import Settings
from ..errors import WrongState
from .context import Context
from .endpoint_record import EndpointFacts
from .formats import guide
from .health import Health
from .records import digest
from .tenant import TenantService

Service = TenantService[Any, Any]

_DAY = 86400
DONE_ALREADY = "That was done a moment ago, and was not done twice."
SAME_EVENT_ID = "It keeps its event id, so a receiver that remembers that id will drop it."


class Action(NamedTuple):
    label: str
    applies: Callable[[EndpointFacts, Health], object]
    #: Returns what happened, in words.
    run: Callable[[Service, str], str]
    #: What to read first. An action with none is done at once.
    warning: str = ""
    is_for_staff: bool = False


def count_of_events(count: int) -> str:
    return f"{count:,} event{'s' * (count != 1)}"


def is_confirmed_first(hub: Context, token: str | None) -> bool:
    """Each page that asks for a confirmation has a new token, which a double click sends twice."""
    return not token or hub.store.is_first(digest("confirmation", token))


def when_sent(service: Service, app_id: str) -> str:
    """To be added to the news that events are on their way."""
    is_held = service.health(app_id).state in ("paused", "gone")
    return " Nothing is sent until the endpoint is resumed." if is_held else ""


def _calling(method: str, done: str, *arguments: object) -> Callable[[Service, str], str]:
    def run(service: Service, app_id: str) -> str:
        getattr(service, method)(app_id, *arguments)
        return done

    return run


def _enable(service: Service, app_id: str) -> str:
    service.enable(app_id)
    missed, done = service.health(app_id).not_sent, "Enabled."
    if missed != 0:
        events = count_of_events(missed) if missed else "events"
        done += f" It missed {events} while it was disabled, which you can recover."
    return done + when_sent(service, app_id)


def _recover(service: Service, app_id: str) -> str:
    total = service.recover(app_id, service.endpoint(app_id).created_at - timedelta(days=1)).total
    return f"{count_of_events(total)} will be sent, oldest first.{when_sent(service, app_id)}"


def _hold(service: Service, app_id: str) -> str:
    (service.pause if service.endpoint(app_id).enabled else service.disable)(app_id)
    return "Only staff can start it again."


def _replay(service: Service, app_id: str) -> str:
    return (
        f"{count_of_events(service.replay(app_id))} will be sent again.{when_sent(service, app_id)}"
    )


def _unblocking(operation: str, fate: str) -> Callable[[Service, str], str]:
    def run(service: Service, app_id: str) -> str:
        try:
            change = getattr(operations, operation)(service.endpoint(app_id).app_id)
        except WrongState:
            raise WrongState("No request is stuck just now.") from None
        text = f"{count_of_events(change.events)} will be {fate}"
        text += ", if the attempt in flight fails." if change.deferred else "."
        if change.maybe_accepted and operation == "split":
            text += " An earlier attempt got no answer, so the endpoint may get them twice."
        return text + when_sent(service, app_id)

    return run


def _is_stuck(endpoint: EndpointFacts, health: Health) -> bool:
    return bool(endpoint.enabled and health.is_stuck)


ACTIONS = {
    "retry": Action(
        "Retry now", lambda _, health: health.state == "failing", _calling("retry", "Retrying now.")
    ),
    "resume": Action(
        "Resume",
        lambda _, health: health.state in ("paused", "gone"),
        _calling("resume", "Resumed. The waiting events are sent in order."),
    ),
    "enable": Action("Enable", lambda endpoint, _: not endpoint.enabled, _enable),
    "recover": Action(
        "Recover the missed events",
        lambda endpoint, health: endpoint.enabled and health.not_sent,
        _recover,
        "The events from while it was disabled are sent, oldest first. So are any that are set "
        "aside. Events that were published since may have arrived before them.",
        is_for_staff=True,  # A customer has a form for it.
    ),
    "replay": Action(
        "Send set-aside events again",
        lambda endpoint, health: endpoint.enabled and health.has_set_aside,
        _replay,
    ),
    "split": Action(
        "Split the stuck request",
        _is_stuck,
        _unblocking("split", "sent one to a request"),
        "Its events go one to a request, under new webhook ids. If an earlier attempt timed out, "
        "the endpoint may have accepted it, and would then get these events twice.",
        is_for_staff=True,
    ),
    "skip": Action(
        "Set the stuck request aside",
        _is_stuck,
        _unblocking("skip", "set aside"),
        "Its events are kept, and later ones go ahead of them. You can send them again afterwards.",
        is_for_staff=True,
    ),
    "pause": Action(
        "Pause",
        lambda _, health: health.state not in ("paused", "disabled"),
        _calling("pause", "Paused. New events are kept, and are sent when it is resumed."),
    ),
    "disable": Action(
        "Disable",
        lambda endpoint, _: endpoint.enabled,
        _calling("disable", "Disabled. New events are not sent."),
        "New events are not sent to a disabled endpoint, even after it is enabled again, unless "
        "you recover them. To have them kept and sent later, pause it instead.",
    ),
    "hold": Action(
        "Keep the customer from starting it",
        lambda _, health: health.state in ("paused", "disabled") and not health.is_held_by_staff,
        _hold,
        is_for_staff=True,
    ),
    "rotate": Action(
        "Rotate the secret",
        lambda *_: True,
        _calling("rotate_secret", "It has a new secret. The old one is used too for 24 hours."),
        "Requests are signed with both the new and the old secret for 24 hours, which leaves time "
        "to update the receiver.",
    ),
    "rotate-now": Action(
        "Replace a leaked secret",
        lambda *_: True,
        _calling("rotate_secret", "It has a new secret. The old one is no longer used.", 0),
        "The old secret ends now. The receiver will refuse requests until it has the new one, and "
        "their events wait meanwhile.",
    ),
    "to-ed25519": Action(
        "Switch to a public key",
        lambda endpoint, _: not endpoint.uses_ed25519 and find_spec("cryptography"),
        _calling(
            "rotate_secret",
            "It has an ed25519 key. The old secret is used too for 24 hours.",
            _DAY,
            True,
        ),
        "Requests are then signed with ed25519, and the receiver needs only a public key. Check "
        "that its library can verify that. The old secret is used too for 24 hours.",
    ),
    "to-shared": Action(
        "Switch to a shared secret",
        lambda endpoint, _: endpoint.uses_ed25519,
        _calling(
            "rotate_secret",
            "It has a shared secret. The old key is used too for 24 hours.",
            _DAY,
            False,
        ),
        "Requests are then signed with HMAC-SHA256. The old key is used too for 24 hours.",
    ),
    "end-old": Action(
        "End the old secret now",
        lambda endpoint, _: endpoint.old_secrets_end,
        _calling("end_old_secrets", "The old secret is no longer used."),
        "A receiver that has only the old secret will refuse requests until it has the new one.",
    ),
}
SECRET_ACTIONS = ("rotate", "rotate-now", "to-ed25519", "to-shared", "end-old")


def warning(settings: Settings, name: str, endpoints: Iterable[EndpointFacts]) -> str:
    """With what these endpoints' formats add to it."""
    notes = {
        guide(settings, one.format_name).rotation_note for one in endpoints if name == "rotate"
    }
    return " ".join(filter(None, [ACTIONS[name].warning, *sorted(notes)]))


def offered(
    settings: Settings, endpoint: EndpointFacts, health: Health, *, staff: bool
) -> dict[str, Action]:
    signature = guide(settings, endpoint.format_name).signature
    unfit = {"standard": (), "none": SECRET_ACTIONS}.get(signature, ("to-ed25519",))
    return {
        name: action
        for name, action in ACTIONS.items()
        if name not in unfit
        and action.applies(endpoint, health)
        and (staff or not action.is_for_staff)
        and (staff or not health.is_held_by_staff or name in SECRET_ACTIONS)
    }
