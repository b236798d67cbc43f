"""Rebuilds the body of a request in the history, and sends such a request again."""

from collections.abc import Iterable, Iterator

from ...base.encoding import split_body
from ...base.published import with_tenant
from ...buffer.actions import Change
from ...delivery.expiry import has_expired
from ...errors import WrongState
from ...formats.format import STANDARD
from ...runtime import actions
from ..context import HubContext
from ..endpoints.operator_actions import with_pause
from ..records import Event, RequestRecord
from ..tenants import audit
from . import attempt_recorder


def as_sent_to(hub: HubContext, app_id: str, events: Iterable[Event]) -> Iterator[str]:
    """Return each event's JSON as this endpoint receives it.

    An endpoint that gets all tenants' events also gets the tenant's name in each event.
    """
    names_tenants = any(endpoint.all_tenants for endpoint in hub.store.endpoints([app_id]))
    return (
        with_tenant(event.body, event.tenant) if names_tenants else event.body for event in events
    )


def standard_body(hub: HubContext, request: RequestRecord) -> str:
    """Return a recorded request's body in the standard format, rebuilding it if it is not stored.

    This is the body that was sent, unless a custom format rendered another (`request.rendered`).
    """
    if request.body:
        return request.body
    events = hub.store.events_at(request.positions)
    in_order = (events[position] for position in request.positions if position in events)
    bodies = as_sent_to(hub, request.app_id, in_order)
    return attempt_recorder.standard_body_from(request.webhook_id, request.time_ms, bodies)


def has_expired_event(hub: HubContext, positions: Iterable[int]) -> bool:
    """Return whether any event with one of these row ids is past its type's `expires_after`."""
    heads = hub.store.heads(list(positions) if hub.settings.lifetimes else ())
    return any(has_expired(hub.settings, head) for head in heads.values())


def resend(hub: HubContext, webhook_id: str) -> Change:
    """Queue a recorded request to be sent again, with the same webhook id and the same bytes.

    The request is sent after any resends that are already queued, and before new events. Raise
    `WrongState` if the endpoint fetches its events by polling. Also raise it if any of the
    request's events have expired, or were erased, pruned or moved to other requests.
    """
    app_ids = [past.request.app_id for past in hub.store.past_requests([webhook_id])]
    stored = hub.store.endpoints(app_ids)
    with audit.recording(hub, stored[0] if stored else None, "resend", webhook_id=webhook_id):
        return _queue_again(hub, webhook_id)


def _queue_again(hub: HubContext, webhook_id: str) -> Change:
    with hub.store.atomic():
        # The row stays locked until Redis has the request. So an erasure either comes first, or
        # finds the request in Redis.
        for past in hub.store.past_requests([webhook_id], lock=True):
            endpoints = hub.store.endpoints([past.request.app_id])
            if any(endpoint.polls for endpoint in endpoints):
                raise WrongState("The endpoint polls, so send the events again one by one.")
            request, body = past.request, standard_body(hub, past.request).encode()
            if hub.store.events_being_erased(hub.store.event_ids_at(request.positions)):
                raise WrongState(
                    f"Batch {webhook_id} has an event of a tenant that is being erased, so send "
                    "the other events again one by one."
                )
            if has_expired_event(hub, request.positions):
                raise WrongState(
                    f"Batch {webhook_id} has an event that has expired, so send the other events "
                    "again one by one."
                )
            is_whole = body and len(split_body(webhook_id, body)[1]) == request.event_count
            is_last = past.delivered or not hub.store.is_overtaken(past)
            if is_whole and is_last and not past.is_replaced:
                app_id, format_name = request.app_id, request.format or STANDARD
                if not endpoints:
                    actions.require_known(hub.runtime, app_id)
                change = actions.resend(
                    hub.runtime, app_id, webhook_id, body, format_name, request.rendered
                )
                return with_pause(change, endpoints[0]) if endpoints else change
    raise WrongState(
        f"Batch {webhook_id} cannot be sent again: "
        "its events were moved to other batches, or some were erased or pruned."
    )
