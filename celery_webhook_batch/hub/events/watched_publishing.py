"""Writes the events of a watch to the event log, with few statements however many there are."""

from collections.abc import Iterable
from functools import cache
from itertools import islice

from ..context import HubContext
from ..records import Event, Subscriber
from . import publishing
from .watching import Change

_PAGE_SIZE = 5000


def write(hub: HubContext, changes: Iterable[Change]) -> None:
    """Store an event and its deliveries for each change, in order, in the caller's transaction.

    The result is that of one `publish` call for each change. `publish_many` cannot do this, since
    all its events have the same tenant and ordering key. If this raises `InvalidEvent`, earlier
    events may have been written, so the caller must roll back.
    """
    remaining, subscribers_of = iter(changes), cache(hub.store.subscribers)
    while page := list(islice(remaining, _PAGE_SIZE)):
        calls = [
            publishing.compose(hub.settings, [(event_type, data)], tenant, None, ordering_key)
            for tenant, event_type, data, ordering_key in page
        ]
        events: list[Event] = []
        audiences: dict[str, list[Subscriber]] = {}
        with hub.store.atomic():
            for call in calls:
                tenant, [(event_id, event_type, body)], published_at, ordering, _, span = call
                subscribers = subscribers_of(tenant)
                [audience] = publishing._audiences(call, subscribers)
                if audience or (subscribers and hub.settings.history):
                    at = hub.time_of(published_at)
                    events.append(Event(event_id, tenant, event_type, at, body, ordering, span))
                    audiences[event_id] = audience
            if events:
                hub.store.add_events(events, audiences, None)
                recipients = (endpoint for audience in audiences.values() for endpoint in audience)
                hub.wake_after_commit(
                    endpoint.app_id for endpoint in recipients if endpoint.is_running
                )
