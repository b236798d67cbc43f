"""Records each attempt, for published events and for those of `buffer_event` alike."""

import re
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta

from ..base import entries
from ..base.encoding import SEPARATOR, build_body, is_endpoint_id, split_body
from ..base.outcome import Outcome
from ..base.text import printable
from ..buffer import Batch
from ..buffer.window import Fate
from ..delivery.hub import Attempted
from .context import Context
from .records import Attempt, Erasure, Request

_CLAIMED_ID = re.compile(rb'\{"id":"(evt_\w+)"')


def record(hub: Context, attempts: Sequence[Attempted]) -> list[Attempted]:
    """Returns those that it left for later, since another transaction has locked their rows."""
    carried = [(one, _event_ids(hub, one)) for one in attempts]
    with hub.store.atomic():
        # So an erasure either waits and finds these requests, or has ended and is seen here.
        positions, locked = hub.store.hold_events({one for _, ids in carried for one in ids})
        free = [(one, ids) for one, ids in carried if locked.isdisjoint(ids)]
        made = [_attempt(hub, one, event_ids, positions) for one, event_ids in free]
        left = hub.store.add_attempts([one for one in made if one.request.event_count])
        _blank_in_redis(hub, [one.request for one in made if one.is_cut_short])
    return [
        one for one, ids in carried if one.batch.webhook_id in left or not locked.isdisjoint(ids)
    ]


def body_of(webhook_id: str, time_ms: int | None, events: Iterable[str]) -> str:
    """Of a request that is stored without it."""
    joined = SEPARATOR.join(map(str.encode, events))
    return build_body(webhook_id, time_ms or 0, joined, envelope=time_ms is not None).decode()


def without(request: Request, event_ids: Iterable[str]) -> Request:
    """One that has its whole body, less these published events."""
    starts = tuple(f'{{"id":"{one}"'.encode() for one in event_ids)
    time_ms, events = split_body(request.webhook_id, request.body.encode())
    kept = [event.decode() for event in events if not event.startswith(starts)]
    return request._replace(body=body_of(request.webhook_id, time_ms, kept), event_count=len(kept))


def _event_ids(hub: Context, attempted: Attempted) -> list[str]:
    batch = attempted.batch
    resent = _resent_events(hub, batch)
    if resent and attempted.outcome.delivered:
        rows = (entries.Row(event_id, generation=0) for event_id in resent)
        hub.store.settle([Fate(batch.app_id, row, "delivered") for row in rows])
    return resent or entries.event_ids(batch.joined)


def _attempt(
    hub: Context, attempted: Attempted, event_ids: list[str], positions: Mapping[str, int]
) -> Attempt:
    """An event that the log lacks has been erased, and must not come back with its answer."""
    batch, outcome = attempted.batch, attempted.outcome
    kept = [positions[one] for one in event_ids if one in positions]
    request = Request(batch.webhook_id, batch.app_id, "", len(kept), kept)
    if len(event_ids) < batch.size:
        request = request._replace(body=batch.body.decode(), event_count=batch.size)
        if erased := set(event_ids) - positions.keys():
            request = without(request, erased)
    elif batch.form != "bare":
        request = request._replace(time_ms=batch.time_ms)
    error, is_cut_short = printable(outcome.error or ""), request.event_count < batch.size
    return Attempt(
        request,
        at=hub.store.now() - timedelta(seconds=time.time() - attempted.time),
        delivered=outcome.delivered,
        status=outcome.status,
        error=error,
        result=Outcome(outcome.status, error).summary,
        duration=outcome.duration,
        response="" if is_cut_short else printable(outcome.response),
        is_replaced=attempted.is_recut or is_cut_short,
        is_cut_short=is_cut_short,
    )


def _blank_in_redis(hub: Context, requests: Sequence[Request]) -> None:
    """Have recovery erase the answers that Redis's own log has kept."""
    webhook_ids = defaultdict(list)
    for request in requests:
        webhook_ids[request.app_id].append(request.webhook_id)
    if webhook_ids:
        hub.store.save_erasure(Erasure([], webhook_ids, until=hub.store.now()))


def _resent_events(hub: Context, batch: Batch) -> list[str]:
    """The published events in a past request that is sent again, and so has no headings.

    A body can hold anything, so only the very bytes of a stored event count as that event.
    """
    if batch.role != "replay" or not is_endpoint_id(batch.app_id):
        return []
    bodies = batch.joined.split(SEPARATOR)
    claimed = {found[1].decode() for found in map(_CLAIMED_ID.match, bodies) if found}
    stored = {event.body.encode(): event.event_id for event in hub.store.events(claimed)}
    return [stored[body] for body in bodies if body in stored]
