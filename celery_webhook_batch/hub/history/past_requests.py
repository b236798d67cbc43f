"""Puts a past request's body together again, and sends it again."""

from collections.abc import Iterable, Iterator

from ...base.encoding import split_body
from ...base.published import with_tenant
from ...buffer.actions import Change
from ...errors import WrongState
from ...formats.format import STANDARD
from ...runtime import actions
from ..context import HubContext
from ..endpoints.operator_actions import with_pause
from ..records import Event, RequestRecord
from . import attempt_recorder


def as_sent_to(hub: HubContext, app_id: str, events: Iterable[Event]) -> Iterator[str]:
    """Each one's JSON, which names its tenant if the endpoint gets all tenants' events."""
    names_tenants = any(one.all_tenants for one in hub.store.endpoints([app_id]))
    return (with_tenant(one.body, one.tenant) if names_tenants else one.body for one in events)


def standard_body(hub: HubContext, request: RequestRecord) -> str:
    """In our own format. It is what was sent, unless the request has `rendered`."""
    if request.body:
        return request.body
    events = hub.store.events_at(request.positions)
    found = (events[one] for one in request.positions if one in events)
    bodies = as_sent_to(hub, request.app_id, found)
    return attempt_recorder.body_of(request.webhook_id, request.time_ms, bodies)


def resend(hub: HubContext, webhook_id: str) -> Change:
    """With its id and bytes, after earlier resends and before new events."""
    with hub.store.atomic():
        # Locked until Redis has it, so an erasure either comes first or finds it there.
        for past in hub.store.past_requests([webhook_id], lock=True):
            endpoints = hub.store.endpoints([past.request.app_id])
            if any(endpoint.polls for endpoint in endpoints):
                raise WrongState("Its endpoint polls, so send the events again one by one.")
            request, body = past.request, standard_body(hub, past.request).encode()
            is_whole = body and len(split_body(webhook_id, body)[1]) == request.event_count
            is_last = past.delivered or not hub.store.is_overtaken(past)
            if is_whole and is_last and not past.is_replaced:
                app_id, its_format = request.app_id, request.format or STANDARD
                if not endpoints:
                    actions.require_known(hub.runtime, app_id)
                change = actions.resend(
                    hub.runtime, app_id, webhook_id, body, its_format, request.rendered
                )
                return with_pause(change, endpoints[0]) if endpoints else change
    raise WrongState(
        f"Batch {webhook_id} cannot be sent again: "
        "its events went on in other batches, or some were erased or pruned."
    )
