"""Erases published events, and the answers to them, from the database and from Redis."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from ..errors import WebhookBatchError, WrongState
from . import history
from .context import Context
from .records import Erasure, Request
from .searching import published_id

logger = logging.getLogger(__name__)

_PAGE, _REPEATED_AT_ONCE = 500, 100


@dataclass
class Progress:
    #: How many published events the database had.
    events: int = 0
    #: False until the transaction has committed; and after that, if Redis is left to recovery.
    is_finished: bool = False


def erase(hub: Context, event_ids: Sequence[str], more: Sequence[Erasure] = ()) -> Progress:
    """`more` are saved erasures, for Redis too. If Redis fails, recovery finishes them all."""
    progress, erasures = Progress(), list(more)
    for start in range(0, len(event_ids), _PAGE):
        page = event_ids[start : start + _PAGE]
        with hub.store.atomic():
            positions = hub.store.lock_events(page)
            owed = hub.store.delete_events(positions.values())
            webhook_ids = {one: list[str]() for one in owed} | _erase_from_requests(hub, positions)
            erasures.append(hub.store.add_erasure(Erasure(page, webhook_ids, hub.store.now())))
        progress.events += len(positions)

    def finish() -> None:
        try:
            for erasure in erasures:
                _finish(hub, erasure, patience=hub.settings.timeout)
        except WebhookBatchError as error:
            logger.warning("Recovery will finish an erasure in Redis. %s", error)
        else:
            progress.is_finished = True

    hub.store.after_commit(finish)
    return progress


def finish_pending(hub: Context) -> None:
    """Reach what a worker held during an erasure, or what Redis was too far away for."""
    for erasure in hub.store.erasures(_REPEATED_AT_ONCE):
        with suppress(WrongState):  # One is in flight, so the next recovery tries again.
            _finish(hub, erasure, patience=0)


def _finish(hub: Context, erasure: Erasure, patience: float) -> None:
    for app_id, webhook_ids in erasure.webhook_ids.items():
        digests = (erasure.digests or {}).get(app_id, ())
        wakeup = hub.runtime.eraser.erase(app_id, erasure.event_ids, digests, webhook_ids, patience)
        hub.runtime.wake([wakeup] if wakeup else [])
    with hub.store.atomic():
        if erasure.tombstone:
            hub.store.close_tombstone(erasure.tombstone)
        hub.store.delete_erasure(erasure)


def _erase_from_requests(hub: Context, positions: Mapping[str, int]) -> dict[str, list[str]]:
    """Other events keep their requests and attempts. Returns the requests' ids for each app."""
    erased, webhook_ids = set(positions.values()), defaultdict(list)
    requests = []
    for request in hub.store.requests_with(erased):
        webhook_ids[request.app_id].append(request.webhook_id)
        requests.append(_without(request, positions, erased))
    hub.store.replace_requests(requests, erased)
    return webhook_ids


def _without(request: Request, positions: Mapping[str, int], erased: set[int]) -> Request:
    if request.body:
        return history.without(request, lambda event: published_id(event) in positions)
    return request._replace(event_count=sum(one not in erased for one in request.positions))
