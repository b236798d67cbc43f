"""An operator's actions on a stored endpoint. The row alone says whether it is paused."""

from dataclasses import replace

from ...buffer.actions import Change
from ...buffer.scripts import Argument
from ...errors import WrongState
from ...runtime import actions
from ...runtime.reporter import Reporter
from ..context import HubContext
from . import changes
from .record import EndpointRecord


def act(hub: HubContext, action: str, endpoint: EndpointRecord, **arguments: Argument) -> Change:
    """Carry out pause, resume, retry, skip, split or replay. Raises `WrongState`."""
    app_id = endpoint.app_id
    if action in ("pause", "resume") and not endpoint.enabled:
        raise WrongState(f"App {app_id!r} is disabled, so nothing is sent until it is enabled.")
    if action == "pause" and endpoint.paused_by != "staff":
        changes.change(hub, app_id, lambda _: {"paused_by": "staff"})
        Reporter().paused(app_id, "operator")
        return Change(app_id, paused=True)
    if action == "resume" and endpoint.stop:
        resumed = changes.change(hub, app_id, lambda _: {"paused_by": None, "gone_at": None})
        return Change(app_id, paused=resumed.is_unverified)
    if action == "resume" and endpoint.hold:
        reason = actions.UNREACHABLE[endpoint.hold]
        raise WrongState(f"App {app_id!r} {reason}, and resuming does not change that.")
    if action == "retry" and endpoint.hold in actions.UNREACHABLE:
        reason = actions.UNREACHABLE[endpoint.hold]
        raise WrongState(f"App {app_id!r} {reason}, so nothing is sent to it.")
    if action in ("pause", "retry") and endpoint.hold:
        raise WrongState(f"App {app_id!r} is paused; `resume` sends its events.")
    if action == "replay":
        change = _replay(hub, endpoint)
    else:  # A resume gets here for a 410 that has not reached the row yet.
        change = actions.act(hub.runtime, action, app_id, **arguments)
    return with_pause(change, endpoint)


def with_pause(change: Change, endpoint: EndpointRecord) -> Change:
    """Add to Redis's account of an action that the endpoint's row holds it back, if it does."""
    return replace(change, paused=True) if endpoint.hold and endpoint.hold != "poll" else change


def _replay(hub: HubContext, endpoint: EndpointRecord) -> Change:
    """Send the published events that were set aside again, and the dead letters in Redis."""
    runtime, app_id = hub.runtime, endpoint.app_id
    if published := hub.store.send_again(app_id):
        if endpoint.polls:
            return Change(app_id, events=published)
        hub.wake_after_commit([app_id])
    elif endpoint.polls:  # It gets nothing from Redis, which may be down.
        raise WrongState(f"App {app_id!r} has no dead letters.")
    try:
        change = actions.act(runtime, "replay", app_id)
    except WrongState:
        if published:
            return Change(app_id, events=published)
        raise
    return replace(change, events=change.events + published)
