"""What an operator can do to an app. Each action is one script, and is never sent twice."""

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
    "purge": (script("purge", repeatable=False), {}),
}
#: By the tag of the script's reply.
_REFUSALS = {
    "already_paused": "is paused; `resume` sends its events",
    "not_paused": "is not paused; `retry` sends a waiting batch now",
    "in_flight": "has an attempt in flight now",
    "nothing_to_send": "has nothing to send",
    "not_stuck": "has no stuck batch",
    "no_dead_letters": "has no dead letters",
}


@dataclass(frozen=True)
class Change:
    """What an action did."""

    app_id: str
    #: The batch that was skipped or split.
    webhook_id: str | None = None
    #: How many events were skipped, split, replayed or purged.
    events: int = 0
    #: An attempt was in flight, so the skip or split happens only if that fails.
    deferred: bool = False
    #: An earlier attempt at the batch may have been accepted.
    maybe_accepted: bool = False
    #: The app is still paused, so nothing is sent yet.
    paused: bool = False


def act(
    store: ScriptRunner, action: str, app_id: str, **arguments: Argument
) -> tuple[Change, str | None]:
    """Also returns a ticket if the caller must publish a flush."""
    lua, fixed_arguments = _ACTIONS[action]
    reply = store.run(lua, app_id, **fixed_arguments, **arguments)
    if reply.tag == "backlog_full":
        raise BufferFull(
            f"The backlog of app {app_id!r} has no room. Try again once it has drained."
        )
    if reply.tag in _REFUSALS:
        raise WrongState(f"App {app_id!r} {_REFUSALS[reply.tag]}.")
    change = Change(
        app_id,
        webhook_id=reply.text("id"),
        events=reply.get("events", 0),
        deferred=reply.tag == "deferred",
        maybe_accepted="maybe_accepted" in reply,
        paused="paused" in reply,
    )
    return change, reply.text("ticket")
