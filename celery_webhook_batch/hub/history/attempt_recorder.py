"""Records each attempt, for published events and for those of `buffer_event` alike."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime

from ...base import entries
from ...base.encoding import SEPARATOR, build_body, is_endpoint_id, split_body
from ...base.outcome import Outcome
from ...base.published import with_tenant
from ...base.text import printable
from ...buffer import Batch
from ...buffer.window import DeliveryResult
from ...delivery.hub_protocol import AttemptReport
from ...formats.format import STANDARD
from ..context import HubContext
from ..erasure import tombstones
from ..records import AttemptRecord, Erasure, RequestRecord, Tombstone
from ..search.search_terms import published_id, readings_of, search_text_of

_CLAIMED_ID = re.compile(rb'\{"id":"(evt_\w+)"')


def record(hub: HubContext, attempts: Sequence[AttemptReport]) -> list[AttemptReport]:
    """Returns those that it left for later, since another transaction has locked their rows."""
    if not attempts:
        return []
    store, resent = hub.store, [(one, _resent_events(hub, one.batch)) for one in attempts]
    unsettled = store.save_results(  # Redis keeps no fate for a resend.
        [
            DeliveryResult(
                one.batch.app_id, entries.DeliveryRef(event_id, generation=0), "delivered"
            )
            for one, ids in resent
            for event_id in ids
            if one.outcome.delivered
        ]
    )
    carried = [(one, ids or entries.event_ids(one.batch.joined)) for one, ids in resent]
    # The first claim of each request.
    claims = {one.batch.webhook_id: hub.time_of(one.batch.claimed_at) for one in attempts[::-1]}
    earliest = min(claims.values())
    with store.atomic():
        # So an erasure either waits and finds these requests, or has ended and is seen here.
        positions, locked = store.hold_events({one for _, ids in carried for one in ids})
        locked |= {fate.row.event_id for fate in unsettled}
        marks = store.tombstones(earliest)
        free = [(one, ids) for one, ids in carried if locked.isdisjoint(ids)]
        made = [_as_erased(_attempt(hub, *pair, positions), claims, marks) for pair in free]
        left = store.add_attempts([one for one in made if one.request.event_count])
        _blank_in_redis(hub, [one.request for one in made if one.is_erased])
    with suppress(*store.errors):  # These attempts are recorded, and must not be again.
        # An erasure commits its tombstone and then looks, so one of the two sees the other.
        if later := [one for one in store.tombstones(earliest) if one not in marks]:
            _erase_afterwards(hub, made, claims, later)
    return [
        one for one, ids in carried if one.batch.webhook_id in left or not locked.isdisjoint(ids)
    ]


def body_of(webhook_id: str, time_ms: int | None, events: Iterable[str]) -> str:
    """Of a request that is stored without it."""
    joined = SEPARATOR.join(map(str.encode, events))
    return build_body(webhook_id, time_ms or 0, joined, envelope=time_ms is not None).decode()


def without(request: RequestRecord, is_erased: Callable[[str], bool]) -> RequestRecord:
    """One that has its whole body, less the events whose JSON that says so of.

    What a format rendered is dropped, since nobody can tell which part of it is which event's.
    """
    time_ms, events = split_body(request.webhook_id, request.body.encode())
    kept = [event for event in map(bytes.decode, events) if not is_erased(event)]
    body = body_of(request.webhook_id, time_ms, kept)
    return request._replace(
        body=body, event_count=len(kept), search_text=search_text_of(kept), rendered=None
    )


def without_rendered(request: RequestRecord) -> RequestRecord:
    """For one whose events are all in the log."""
    return request._replace(search_text=None, rendered=None)


def _attempt(
    hub: HubContext, attempted: AttemptReport, event_ids: list[str], positions: Mapping[str, int]
) -> AttemptRecord:
    """An event that the log lacks has been erased, and must not come back with its answer."""
    batch, outcome = attempted.batch, attempted.outcome
    kept = [positions[one] for one in event_ids if one in positions]
    request = RequestRecord(batch.webhook_id, batch.app_id, "", len(kept), kept)
    if len(event_ids) < batch.size:
        events = entries.without_headings(batch.joined).decode().split("\n")
        request = request._replace(
            body=batch.standard_body.decode(),
            event_count=batch.size,
            search_text=search_text_of(events),
        )
        if erased := set(event_ids) - positions.keys():
            request = without(request, lambda event: published_id(event) in erased)
    elif batch.form != "bare":
        request = request._replace(time_ms=batch.time_ms)
    if batch.format != STANDARD:
        request = request._replace(format=batch.format)
    if batch.rendered and request.event_count == batch.size:
        rendered = batch.rendered.decode()  # A format may add text of its own.
        text = f"{request.search_text or ' '}|{search_text_of([rendered])}"
        request = request._replace(rendered=rendered, search_text=text)
    error = printable(outcome.error or "")
    attempt = AttemptRecord(
        request,
        at=hub.time_of(attempted.time),
        delivered=outcome.delivered,
        status=outcome.status,
        error=error,
        result=Outcome(outcome.status, error).summary,
        duration=outcome.duration,
        response=printable(outcome.response),
        is_replaced=attempted.is_recut,
        host=outcome.host,
    )
    return _cut_to(request, attempt) if request.event_count < batch.size else attempt


def _erase_afterwards(
    hub: HubContext,
    made: Sequence[AttemptRecord],
    claims: Mapping[str, datetime],
    marks: Sequence[Tombstone],
) -> None:
    unmarked = (one._replace(is_erased=False, is_replaced=False) for one in made)
    again = (_as_erased(one, claims, marks) for one in unmarked)
    erased = [one for one in again if one.is_erased]
    with hub.store.atomic():
        hub.store.replace_requests([one.request for one in erased if one.is_replaced], removed=())
        hub.store.blank_answers([one.request.webhook_id for one in erased])
        _blank_in_redis(hub, [one.request for one in erased])


def _as_erased(
    attempt: AttemptRecord, claims: Mapping[str, datetime], marks: Sequence[Tombstone]
) -> AttemptRecord:
    request = attempt.request
    if not (is_erased := tombstones.erases(marks, request.app_id, claims[request.webhook_id])):
        return attempt
    if request.body:
        shorter = without(request, is_erased)
    else:  # Its events are in the log or not, so only a purge is of concern.
        shorter = request._replace(event_count=0) if is_erased("") else request
    if shorter.event_count < request.event_count or (
        request.rendered and is_erased(request.rendered)
    ):
        return _cut_to(shorter if request.body else without_rendered(shorter), attempt)
    has_it = attempt.response and any(map(is_erased, readings_of(attempt.response)))
    return _blanked(attempt) if has_it else attempt


def _cut_to(request: RequestRecord, attempt: AttemptRecord) -> AttemptRecord:
    return _blanked(attempt)._replace(request=request, is_replaced=True)


def _blanked(attempt: AttemptRecord) -> AttemptRecord:
    return attempt._replace(response="", is_erased=True)


def _blank_in_redis(hub: HubContext, requests: Sequence[RequestRecord]) -> None:
    """Have recovery erase the answers that Redis's own log has kept."""
    webhook_ids = defaultdict(list)
    for request in requests:
        webhook_ids[request.app_id].append(request.webhook_id)
    if webhook_ids:
        hub.store.add_erasure(Erasure([], webhook_ids, until=hub.store.now()))


def _resent_events(hub: HubContext, batch: Batch) -> list[str]:
    """The published events in a past request that is sent again, and so has no headings.

    A body can hold anything, so only the very bytes of a stored event count as that event.
    """
    if batch.role != "replay" or not is_endpoint_id(batch.app_id):
        return []
    bodies = batch.joined.split(SEPARATOR)
    claimed = {found[1].decode() for found in map(_CLAIMED_ID.match, bodies) if found}
    stored = {
        body.encode(): event.event_id
        for event in hub.store.events(claimed)
        for body in (event.body, with_tenant(event.body, event.tenant))
    }
    return [stored[body] for body in bodies if body in stored]
