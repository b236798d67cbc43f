"""Erases published events, and the answers to them, from the database and from Redis.

An erasure commits first, with a row that says what Redis must lose. While that row lasts, a flush
of an app that it names removes the events itself before it sends anything. The flush of a stored
endpoint always looks for such rows. Any other flush looks only if its app has a mark in Redis,
which is set before the commit.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from ...base.paging import pages
from ...delivery.hub_protocol import LONGEST_LAG
from ...delivery.routes import FRESH_FOR
from ...errors import ConfigurationError, WebhookBatchError, WrongState
from ..context import HubContext
from ..history import attempt_recorder
from ..records import Erasure, RequestRecord, Tombstone
from ..search.search_terms import published_id

logger = logging.getLogger(__name__)

_PAGE, _REPEATED_AT_ONCE = 500, 100


@dataclass
class ErasureProgress:
    #: How many published events the database had.
    events: int = 0
    #: False until the transaction has committed; and after that, if Redis is left to recovery.
    is_finished: bool = False


def refuse_a_snapshot(hub: HubContext) -> None:
    if hub.store.sees_a_snapshot():
        raise ConfigurationError(
            "Nothing was erased, since this transaction would miss what workers have written since "
            "it began. Erase outside it, or use the isolation level READ COMMITTED."
        )


def erase(hub: HubContext, event_ids: Sequence[str]) -> ErasureProgress:
    """Erase these published events everywhere."""
    refuse_a_snapshot(hub)
    if hub.outbox and (erased := set(event_ids)):
        # A relay that died after it had logged an event would log it again.
        hub.outbox.erase(
            lambda app_id, _, event: app_id is None and published_id(event) in erased, dry_run=False
        )
    return erase_from_the_log(hub, event_ids)


def erase_from_the_log(
    hub: HubContext, event_ids: Sequence[str], more: Sequence[Erasure] = ()
) -> ErasureProgress:
    """Erase published events from the log. After the commit, erase them and `more` from Redis."""
    progress, erasures = ErasureProgress(), list(more)
    for start in range(0, len(event_ids), _PAGE):
        with hub.store.long_work(), hub.store.atomic():
            positions = hub.store.lock_events(event_ids[start : start + _PAGE])
            erasures += [_erase_from_the_database(hub, positions)] if positions else []
        progress.events += len(positions)

    def finish() -> None:
        known_to_all = time.monotonic() + FRESH_FOR
        try:
            progress.is_finished = _finish(hub, erasures, patience=hub.settings.timeout)
            problem = "A request is still in flight."
        except WebhookBatchError as error:
            problem = str(error)
        if not progress.is_finished:
            logger.warning("Recovery will finish an erasure in Redis. %s", problem)
            # By then each running flush must look at the database again before its next request.
            time.sleep(max(known_to_all - time.monotonic(), 0))

    hub.store.after_commit(finish)
    return progress


def finish_pending(hub: HubContext) -> None:
    """Reach what a worker held during an erasure, or what Redis was too far away for."""
    for erasure in hub.store.erasures(_REPEATED_AT_ONCE):
        _finish(hub, [erasure], patience=0)


class PendingErasures:
    """Tells a process's flushes which apps an erasure has yet to reach. Any thread may call it."""

    def __init__(self, hub: HubContext) -> None:
        self._hub = hub
        #: The apps that this process has not cleared, by each erasure's id and time. A restored
        #: database gives an id out again.
        self._uncleared: dict[tuple[int, datetime], set[str]] = {}

    def concerning(self, app_ids: Sequence[str]) -> set[str]:
        return set[str]().union(*self._read().values()).intersection(app_ids) if app_ids else set()

    def finish_for(self, app_id: str) -> None:
        uncleared = {pk: app_ids for (pk, _), app_ids in self._read().items() if app_id in app_ids}
        for erasure in self._hub.store.erasures_with(uncleared):
            if _clear(self._hub, erasure, app_id, set(erasure.webhook_ids[app_id])):
                uncleared[erasure.id].discard(app_id)

    def _read(self) -> dict[tuple[int, datetime], set[str]]:
        """Bring `_uncleared` up to date. That reads each erasure's row, which is large, once."""
        store, known = self._hub.store, self._uncleared
        times = store.erasure_times()
        current = {key: known[key] for key in times.items() if key in known}
        new = [pk for pk in times if (pk, times[pk]) not in known]
        for page in pages(new, _REPEATED_AT_ONCE):
            for erasure in store.erasures_with(page):
                # Otherwise it only blanks answers, which are never sent.
                app_ids = erasure.webhook_ids if erasure.event_ids else erasure.digests or ()
                current[erasure.id, erasure.until] = set(app_ids)
        self._uncleared = current
        return current


def _erase_from_the_database(hub: HubContext, positions: Mapping[str, int]) -> Erasure:
    store, now = hub.store, hub.store.now()
    owed = {one: list[str]() for one in store.delete_events(positions.values())}
    sent, tombstone = _erase_from_requests(hub, positions), None
    if sent:  # One that was resent has no headings, so only this tells the history of its events.
        tombstone = store.add_tombstone(
            Tombstone([*sent], " ".join(positions), now + LONGEST_LAG)
        ).id
    return store.add_erasure(Erasure([*positions], owed | sent, now, tombstone=tombstone))


def _clear(hub: HubContext, erasure: Erasure, app_id: str, webhook_ids: set[str]) -> bool:
    """Carry the erasure out in Redis for one app. Return False if a request is in flight."""
    digests = (erasure.digests or {}).get(app_id, ())
    try:
        wakeup = hub.runtime.eraser.erase(app_id, erasure.event_ids, digests, webhook_ids)
    except WrongState:
        return False
    hub.runtime.wake([wakeup] if wakeup else [])
    return True


def _finish(hub: HubContext, erasures: Sequence[Erasure], patience: float) -> bool:
    """Carry erasures out in Redis. Return False if a request is still in flight by the end."""
    deadline = time.monotonic() + patience
    left = [(one, app_id, set(ids)) for one in erasures for app_id, ids in one.webhook_ids.items()]
    while left := [one for one in left if not _clear(hub, *one)]:
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.2)
    for erasure in erasures:
        with hub.store.atomic():
            if erasure.tombstone:
                hub.store.close_tombstone(erasure.tombstone, hub.redis_time())
            hub.store.delete_erasure(erasure)
    return True


def _erase_from_requests(hub: HubContext, positions: Mapping[str, int]) -> dict[str, list[str]]:
    """Other events keep their requests and attempts. Returns the requests' ids for each app."""
    erased, webhook_ids = set(positions.values()), defaultdict(list)
    requests = []
    for request in hub.store.requests_with(erased, lock=True):
        webhook_ids[request.app_id].append(request.webhook_id)
        requests.append(_without(request, positions, erased))
    hub.store.replace_requests(requests, erased)
    return webhook_ids


def _without(
    request: RequestRecord, positions: Mapping[str, int], erased: set[int]
) -> RequestRecord:
    if request.body:
        return attempt_recorder.without(request, lambda event: published_id(event) in positions)
    left = sum(one not in erased for one in request.positions)
    return attempt_recorder.without_rendered(request)._replace(event_count=left)
