"""Erases events, and the answers to them, from the database and from Redis."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import timedelta

from ..errors import WrongState
from . import history
from .context import Context
from .records import Erasure

_PAGE, _REPEATED_AT_ONCE = 500, 20


def erase(hub: Context, event_ids: Sequence[str]) -> None:
    """If Redis fails, this raises. The database is then done, and recovery finishes the rest."""
    # Long enough for a worker to record the answer to a request that is in flight now.
    until = hub.store.now() + timedelta(seconds=2 * hub.settings.claim_timeout)
    erasures = []
    for start in range(0, len(event_ids), _PAGE):
        page = event_ids[start : start + _PAGE]
        with hub.store.atomic():
            positions = hub.store.lock_events(page)
            owed = hub.store.delete_events(positions.values())
            webhook_ids = {one: list[str]() for one in owed} | _erase_from_requests(hub, positions)
            erasures.append(hub.store.save_erasure(Erasure(page, webhook_ids, until)))

    def erase_from_redis() -> None:
        for erasure in erasures:
            _erase_from_redis(hub, erasure, patience=hub.settings.timeout)

    hub.store.after_commit(erase_from_redis)


def repeat_pending(hub: Context) -> None:
    """Reach what a worker held during an erasure, or what Redis was too far away for."""
    for erasure in hub.store.erasures(_REPEATED_AT_ONCE):
        is_last_time = erasure.until < hub.store.now()
        with suppress(WrongState):  # One is in flight, so the next recovery tries again.
            _erase_from_redis(hub, erasure, patience=0)
            if is_last_time:
                hub.store.delete_erasure(erasure)


def _erase_from_redis(hub: Context, erasure: Erasure, patience: float) -> None:
    for app_id, webhook_ids in erasure.webhook_ids.items():
        if wakeup := hub.runtime.window.erase(app_id, erasure.event_ids, webhook_ids, patience):
            hub.runtime.wake([wakeup])


def _erase_from_requests(hub: Context, positions: Mapping[str, int]) -> dict[str, list[str]]:
    """Other events keep their requests and attempts. Returns the requests' ids for each app."""
    erased = {position: event_id for event_id, position in positions.items()}
    requests, webhook_ids = [], defaultdict(list)
    for request in hub.store.requests_with(erased.keys()):
        webhook_ids[request.app_id].append(request.webhook_id)
        own = [erased[one] for one in request.positions if one in erased]
        shorter = request._replace(event_count=len(request.positions) - len(own))
        requests.append(history.without(request, own) if request.body else shorter)
    hub.store.replace_requests(requests, erased.keys())
    return webhook_ids
