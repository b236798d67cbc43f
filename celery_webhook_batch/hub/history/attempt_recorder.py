"""Writes attempts to the history, both for published events and for those of `buffer_event`.

An attempt may be recorded after some of its events were erased. Each erasure leaves a *tombstone*
row that identifies what was erased, and this module applies the tombstones to what it records.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress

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
from ..search.search_terms import published_id, readings_of

#: Matches the id in JSON that looks like a published event. Any event can imitate that.
_CLAIMED_ID = re.compile(rb'\{"id":"(evt_\w+)"')


def record(hub: HubContext, attempts: Sequence[AttemptReport]) -> list[AttemptReport]:
    """Write attempts to the history, without any events that have been erased meanwhile.

    Return the attempts that must be recorded later, because another transaction has locked their
    rows.
    """
    if not attempts:
        return []
    store, resent = hub.store, [(report, _resent_events(hub, report.batch)) for report in attempts]
    # Redis keeps no delivery results for a resent request, so they are saved here.
    unsaved = store.save_results(
        [
            DeliveryResult(
                report.batch.app_id, entries.DeliveryRef(event_id, generation=0), "delivered"
            )
            for report, ids in resent
            for event_id in ids
            if report.outcome.delivered
        ],
        are_from_history=True,
    )
    carried = [(report, ids or entries.event_ids(report.batch.joined)) for report, ids in resent]
    # When a worker first claimed each request, which decides whether a tombstone applies.
    claim_times = {report.batch.webhook_id: report.batch.claimed_at for report in attempts[::-1]}
    earliest = hub.time_of(min(claim_times.values()))
    with store.atomic():
        # With the events held, an erasure either waits and then finds these requests, or has
        # already ended and is seen here.
        positions, locked = store.hold_events({event_id for _, ids in carried for event_id in ids})
        locked |= {result.row.event_id for result in unsaved}
        known_tombstones = store.tombstones(earliest)
        recordable = [(report, ids) for report, ids in carried if locked.isdisjoint(ids)]
        records = [_to_record(hub, report, ids, positions) for report, ids in recordable]
        if known_tombstones:
            records = [
                _apply_tombstones(hub, attempt, claim_times, known_tombstones)
                for attempt in records
            ]
        skipped = store.add_attempts(
            [attempt for attempt in records if attempt.request.event_count]
        )
        _blank_in_redis(hub, [attempt.request for attempt in records if attempt.is_erased])
    # The attempts are recorded by now. An error would make the caller record them twice.
    with suppress(*store.errors):
        # An erasure commits its tombstone and then searches the history. This code does the
        # reverse, so at least one of the two sees the other.
        if new_tombstones := [
            tombstone
            for tombstone in store.tombstones(earliest)
            if tombstone not in known_tombstones
        ]:
            _erase_afterwards(hub, records, claim_times, new_tombstones)
    return [
        report
        for report, ids in carried
        if report.batch.webhook_id in skipped or not locked.isdisjoint(ids)
    ]


def standard_body_from(webhook_id: str, time_ms: int | None, events: Iterable[str]) -> str:
    """Build a request's body in the standard format from its events' JSON.

    The events are wrapped in an envelope, a JSON object that also has the webhook id and the time
    `time_ms`. If `time_ms` is `None`, the body is a single event's JSON with no envelope.
    """
    joined = SEPARATOR.join(map(str.encode, events))
    return build_body(webhook_id, time_ms or 0, joined, envelope=time_ms is not None).decode()


def without_events(request: RequestRecord, is_erased: Callable[[str], bool]) -> RequestRecord:
    """Return a copy of the request without the events whose JSON matches `is_erased`.

    The request must store its whole body. Any body that a custom format rendered is dropped, since
    nobody can tell which part of it belongs to which event.
    """
    time_ms, events = split_body(request.webhook_id, request.body.encode())
    kept = [event for event in map(bytes.decode, events) if not is_erased(event)]
    body = standard_body_from(request.webhook_id, time_ms, kept)
    return request._replace(body=body, event_count=len(kept), rendered=None)


def _to_record(
    hub: HubContext, report: AttemptReport, event_ids: list[str], positions: Mapping[str, int]
) -> AttemptRecord:
    """Convert a worker's report of an attempt to a record for the history.

    `event_ids` lists the published events in the batch. `positions` maps the ids of the events that
    still exist to their row ids. An event that is missing from `positions` has been erased, so it
    is left out of the record. The response is then blanked too, since it might quote that event.
    """
    batch, outcome = report.batch, report.outcome
    kept = [positions[event_id] for event_id in event_ids if event_id in positions]
    is_all_published = len(event_ids) >= batch.size
    request = RequestRecord(
        batch.webhook_id,
        batch.app_id,
        body="" if is_all_published else batch.standard_body.decode(),
        event_count=len(kept) if is_all_published else batch.size,
        positions=kept,
        time_ms=batch.time_ms if is_all_published and batch.form != "bare" else None,
        format=None if batch.format == STANDARD else batch.format,
    )
    if request.body and (erased := set(event_ids) - positions.keys()):
        request = without_events(request, lambda event: published_id(event) in erased)
    if batch.rendered and request.event_count == batch.size:
        request = request._replace(rendered=batch.rendered.decode())
    error = printable(outcome.error or "")
    attempt = AttemptRecord(
        request,
        at=hub.time_of(report.time),
        delivered=outcome.delivered,
        status=outcome.status,
        error=error,
        result=Outcome(outcome.status, error).summary,
        duration=outcome.duration,
        response=printable(outcome.response),
        is_replaced=report.is_recut,
        host=outcome.host,
    )
    return _with_reduced_request(request, attempt) if request.event_count < batch.size else attempt


def _erase_afterwards(
    hub: HubContext,
    recorded: Sequence[AttemptRecord],
    claim_times: Mapping[str, float],
    new_tombstones: Sequence[Tombstone],
) -> None:
    """Remove erased data from attempts that have just been written to the history.

    `new_tombstones` describe the erasures that were committed while the attempts were being
    written. Those erasures may have missed the attempts.
    """
    unmarked = (attempt._replace(is_erased=False, is_replaced=False) for attempt in recorded)
    rechecked = (
        _apply_tombstones(hub, attempt, claim_times, new_tombstones) for attempt in unmarked
    )
    erased = [attempt for attempt in rechecked if attempt.is_erased]
    with hub.store.atomic():
        hub.store.replace_requests(
            [attempt.request for attempt in erased if attempt.is_replaced], removed=()
        )
        hub.store.blank_responses([attempt.request.webhook_id for attempt in erased])
        _blank_in_redis(hub, [attempt.request for attempt in erased])


def _apply_tombstones(
    hub: HubContext,
    attempt: AttemptRecord,
    claim_times: Mapping[str, float],
    known_tombstones: Sequence[Tombstone],
) -> AttemptRecord:
    """Return the attempt with erased data removed from its events, rendered body and response.

    Each tombstone describes the data that one erasure removed. A tombstone applies only to requests
    that a worker claimed for sending before the erasure ended. `claim_times` has the time of each
    request's claim, by webhook id.
    """
    request = attempt.request
    claimed_at = hub.time_of(claim_times[request.webhook_id])
    if not (is_erased := tombstones.erases(known_tombstones, request.app_id, claimed_at)):
        return attempt
    if request.body:
        shorter = without_events(request, is_erased)
    else:
        # The request only refers to events in the log, and erased ones are already gone from there.
        # That leaves a purge, whose tombstone matches any text.
        shorter = request._replace(event_count=0) if is_erased("") else request
    if shorter.event_count < request.event_count or (
        request.rendered and is_erased(request.rendered)
    ):
        return _with_reduced_request(shorter._replace(rendered=None), attempt)
    response_matches = attempt.response and any(map(is_erased, readings_of(attempt.response)))
    return _blanked(attempt) if response_matches else attempt


def _with_reduced_request(request: RequestRecord, attempt: AttemptRecord) -> AttemptRecord:
    """Return a copy of the attempt that holds `request`, from which erased data was removed.

    The copy's response is blanked, and the copy is marked so that the request is never resent.
    """
    return _blanked(attempt)._replace(request=request, is_replaced=True)


def _blanked(attempt: AttemptRecord) -> AttemptRecord:
    return attempt._replace(response="", is_erased=True)


def _blank_in_redis(hub: HubContext, requests: Sequence[RequestRecord]) -> None:
    """Have the next maintenance erase these requests' responses from the attempt log in Redis."""
    webhook_ids = defaultdict(list)
    for request in requests:
        webhook_ids[request.app_id].append(request.webhook_id)
    if webhook_ids:
        hub.store.add_erasure(Erasure([], webhook_ids, until=hub.store.now()))


def _resent_events(hub: HubContext, batch: Batch) -> list[str]:
    """Return the ids of the published events in a batch that resends a recorded request.

    Return `[]` for any other batch. A resent batch does not list its events' ids, so each id is
    read from the event's JSON. Any JSON could contain such an id. So an id counts only if the JSON
    equals the stored event's byte for byte.
    """
    if batch.role != "replay" or not is_endpoint_id(batch.app_id):
        return []
    bodies = entries.without_headings(batch.joined).split(SEPARATOR)
    claimed = {match[1].decode() for match in map(_CLAIMED_ID.match, bodies) if match}
    stored = {
        body.encode(): event.event_id
        for event in hub.store.events(claimed)
        for body in (event.body, with_tenant(event.body, event.tenant))
    }
    return [stored[body] for body in bodies if body in stored]
