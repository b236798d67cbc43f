"""Carries out an operator's actions, such as pause and replay, on a stored endpoint.

Whether a stored endpoint is paused is recorded only in its database row, not in Redis.
"""

from dataclasses import replace

from ...buffer.actions import Change
from ...buffer.scripts import Argument
from ...errors import WrongState
from ...runtime import actions
from ...runtime.reporter import Reporter
from ..context import HubContext
from ..tenants import audit
from . import changes
from .record import EndpointRecord


def act(hub: HubContext, action: str, endpoint: EndpointRecord, **arguments: Argument) -> Change:
    """Carry out an operator's action on an endpoint that is stored in the database.

    `action` is "pause", "resume", "retry", "skip" (a failing batch), "split" (a failing batch into
    single events) or "replay" (the dead letters). Raises `WrongState` if the action does not apply
    to the endpoint in its current state.
    """
    app_id = endpoint.app_id
    if action in ("pause", "resume") and not endpoint.enabled:
        raise WrongState(
            f"Endpoint {app_id!r} is disabled, so nothing is sent until it is enabled."
        )
    if action == "pause" and endpoint.paused_by != "staff":
        changes.change(hub, app_id, lambda _: {"paused_by": "staff"})
        Reporter(tenant=endpoint.tenant).paused(app_id, "operator")
        return Change(app_id, paused=True)
    if action == "resume" and endpoint.stop:
        resumed = changes.change(hub, app_id, lambda _: {"paused_by": None, "gone_at": None})
        return with_pause(Change(app_id), resumed)
    if action == "resume" and endpoint.hold:
        reason = actions.UNREACHABLE[endpoint.hold]
        raise WrongState(f"Endpoint {app_id!r} {reason}, and resuming does not change that.")
    if action == "retry" and endpoint.hold in actions.UNREACHABLE:
        reason = actions.UNREACHABLE[endpoint.hold]
        raise WrongState(f"Endpoint {app_id!r} {reason}, so nothing is sent to it.")
    if action in ("pause", "retry") and endpoint.hold:
        raise WrongState(f"Endpoint {app_id!r} is paused; `resume` sends its events.")
    with audit.recording(hub, endpoint, action, webhook_id=arguments.get("id")):
        if action == "replay":
            change = _replay(hub, endpoint)
        else:  # A resume gets here if the endpoint answered 410, and so far only Redis knows that.
            change = actions.act(hub.runtime, action, app_id, **arguments)
    return with_pause(change, endpoint)


def with_pause(change: Change, endpoint: EndpointRecord) -> Change:
    """Return `change`, with `paused` set if the endpoint's state in the database blocks sending.

    `change` is the result of an operator's action in Redis. Redis does not know whether the
    endpoint is disabled, suspended, paused, gone or unverified.
    """
    return replace(change, paused=True) if endpoint.hold and endpoint.hold != "poll" else change


def _replay(hub: HubContext, endpoint: EndpointRecord) -> Change:
    """Queue the endpoint's set-aside events again: published events, and dead letters in Redis."""
    runtime, app_id = hub.runtime, endpoint.app_id
    if published := hub.store.send_again(app_id):
        if endpoint.polls:
            return Change(app_id, events=published)
        hub.wake_after_commit([app_id])
    elif endpoint.polls:  # A polling endpoint does not use Redis, which may be down.
        raise WrongState(f"Endpoint {app_id!r} has no dead letters.")
    try:
        change = actions.act(runtime, "replay", app_id)
    except WrongState:
        if published:
            return Change(app_id, events=published)
        raise
    return replace(change, events=change.events + published)
