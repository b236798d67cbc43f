"""Writes the events about a watched model's changes to the event log, in a few statements."""

from collections.abc import Iterable
from itertools import islice

from ..context import HubContext
from . import publishing
from .watching import Change

_PAGE_SIZE = 5000


def write(hub: HubContext, changes: Iterable[Change]) -> None:
    """Store an event and its deliveries for each change, in order, in the caller's transaction.

    The result is that of one `publish` call for each change. `publish_many` cannot do this, since
    all its events have the same tenant and ordering key. If this raises `InvalidEvent`, earlier
    events may have been written, so the caller must roll back.
    """
    remaining = iter(changes)
    while page := list(islice(remaining, _PAGE_SIZE)):
        publications = [
            publishing.compose(hub.settings, [(event_type, data)], tenant, None, ordering_key)
            for tenant, event_type, data, ordering_key in page
        ]
        publishing.write_all(hub, publications)
