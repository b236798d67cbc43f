"""What an operator can do to an app. Each action is one script, and is never sent twice."""

from dataclasses import dataclass

from ..errors import WrongState
from .store import Store, script

_RESUME, _UNBLOCK = script("resume", repeatable=False), script("unblock", repeatable=False)
_ACTIONS = {
    "pause": (script("pause", repeatable=False), ""),
    "resume": (_RESUME, "resume"),
    "retry": (_RESUME, "retry"),
    "revive": (_RESUME, "either"),
    "skip": (_UNBLOCK, "skip"),
    "split": (_UNBLOCK, "split"),
    "replay": (script("replay", repeatable=False), ""),
    "resend": (script("resend", repeatable=False), ""),
    "purge": (script("purge", repeatable=False), ""),
}
_REFUSALS = {
    b"paused": "is paused; `resume` sends its events",
    b"running": "is not paused; `retry` sends a waiting batch now",
    b"sending": "has an attempt in flight now",
    b"empty": "has nothing to send",
    b"unstuck": "has no stuck batch",
    b"alive": "has no dead letters",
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
    store: Store, action: str, app_id: str, *details: bytes | str | int
) -> tuple[Change, str | None]:
    """Also returns a ticket if the caller must publish a flush."""
    lua, argument = _ACTIONS[action]
    reply = store.run(lua, app_id, *details or [argument])
    result, ticket, webhook_id, events, unsure, paused = [*reply, *[None] * 5][:6]
    if result in _REFUSALS:
        raise WrongState(f"App {app_id!r} {_REFUSALS[result]}.")
    change = Change(
        app_id,
        webhook_id.decode() if webhook_id else None,
        events or 0,
        deferred=result == b"deferred",
        maybe_accepted=bool(unsure),
        paused=bool(paused) or action == "pause",
    )
    return change, ticket.decode() if ticket else None
