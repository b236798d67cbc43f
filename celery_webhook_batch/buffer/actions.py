"""Runs an operator's actions, such as pause, skip and purge, on an endpoint's state in Redis.

Each action is one Lua script, which is not sent again if the connection breaks.
"""

from dataclasses import dataclass

from ..errors import BufferFull, WrongState
from .scripts import Argument, ScriptRunner, script

_UNBLOCK = script("unblock", repeatable=False)
#: Each action's script, and the arguments that it always gets.
_ACTIONS = {
    "pause": (script("pause", repeatable=False), {}),
    "resume": (script("resume", repeatable=False), {}),
    "retry": (script("retry", repeatable=False), {}),
    "restart": (script("restart", repeatable=False), {}),
    "skip": (_UNBLOCK, {"request": "skip"}),
    "split": (_UNBLOCK, {"request": "split"}),
    "replay": (script("replay", repeatable=False), {}),
    "resend": (script("resend", repeatable=False), {}),
    "empty_window": (script("empty_window"), {}),
    "purge": (script("purge", repeatable=False), {}),
}
#: Why an action does not apply, keyed by the tag of the script's reply.
_WRONG_STATE_REASONS = {
    "already_paused": "is paused; `resume` sends its events",
    "not_paused": "is not paused; `retry` sends a waiting batch now",
    "in_flight": "has an attempt in flight now",
    "nothing_to_send": "has nothing to send",
    "not_stuck": "has no stuck batch",
    "no_dead_letters": "has no dead letters",
}


@dataclass(frozen=True)
class Change:
    """The result of an operator's action on an endpoint, such as a skip or a purge."""

    app_id: str
    #: The batch that was skipped or split.
    webhook_id: str | None = None
    #: How many events were skipped, split, replayed or purged.
    events: int = 0
    #: An attempt was in flight, so the skip or split happens only if that attempt fails.
    deferred: bool = False
    #: An earlier attempt at the batch may have been accepted.
    maybe_accepted: bool = False
    #: The endpoint is still paused, so nothing is sent yet.
    paused: bool = False


def act(
    scripts: ScriptRunner, action: str, app_id: str, **arguments: Argument
) -> tuple[Change, str | None]:
    """Run an operator's action, such as "pause" or "skip", on an endpoint in Redis.

    Return what changed, and either a ticket or `None`. A ticket is a string that identifies a newly
    scheduled flush. The caller must publish a Celery message with that ticket, to start the flush.

    Raise `WrongState` if the action does not apply now, or `BufferFull` if a resend does not fit in
    the backlog.
    """
    action_script, fixed_arguments = _ACTIONS[action]
    reply = scripts.run(action_script, app_id, **fixed_arguments, **arguments)
    if reply.tag == "backlog_full":
        raise BufferFull(
            f"The backlog of endpoint {app_id!r} is full. Try again once it has drained."
        )
    if reply.tag in _WRONG_STATE_REASONS:
        raise WrongState(f"Endpoint {app_id!r} {_WRONG_STATE_REASONS[reply.tag]}.")
    change = Change(
        app_id,
        webhook_id=reply.text("id"),
        events=reply.get("events", 0),
        deferred=reply.tag == "deferred",
        maybe_accepted="maybe_accepted" in reply,
        paused="paused" in reply,
    )
    return change, reply.text("ticket")
