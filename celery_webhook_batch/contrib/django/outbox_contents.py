"""Decodes an outbox row.

A row holds either one endpoint's events from `buffer_event`, or the events of one `publish` call.
"""

import json

from ...base.encoding import SEPARATOR
from ...base.entries import without_headings
from ...buffer import Append
from ...hub.records import Publication
from ...hub.store.history import from_column
from .models import OutboxEntry

#: The `app_id` of a row that holds published events. No real app id can equal it, because that
#: column is percent-encoded.
PUBLISHED_APP_ID = "(published)"


def as_append(row: OutboxEntry) -> Append:
    """Decode an outbox row from `buffer_event` into its app id, events and idempotency key."""
    joined, key = bytes(row.events), json.loads(row.idempotency_key)
    return Append(from_column(row.app_id), joined.split(SEPARATOR), key)


def publication_of(row: OutboxEntry) -> Publication:
    """Decode an outbox row that `publish` wrote into its tenant, events and keys."""
    return Publication(*json.loads(bytes(row.events)))


def events_of(row: OutboxEntry) -> list[tuple[str | None, str | None, str]]:
    """Return `(app id, tenant, JSON)` for each event in the outbox row.

    The app id is `None` for a published event, and the tenant is `None` for any other.
    """
    if row.app_id == PUBLISHED_APP_ID:
        publication = publication_of(row)
        return [(None, publication.tenant, event[2]) for event in publication.events]
    app_id, events = from_column(row.app_id), without_headings(bytes(row.events))
    return [(app_id, None, event.decode()) for event in events.split(SEPARATOR)]


def without_events(row: OutboxEntry, erased: set[str]) -> tuple[bytes, int]:
    """Filter an outbox row's events, dropping each event whose JSON is in `erased`.

    Return (the new value for the row's `events` column, the number of events that remain). The row
    is not changed.
    """
    if row.app_id == PUBLISHED_APP_ID:
        publication = publication_of(row)
        events = [event for event in publication.events if event[2] not in erased]
        return publication._replace(events=events).to_json(), len(events)
    entries = bytes(row.events).split(SEPARATOR)
    kept = [entry for entry in entries if without_headings(entry).decode() not in erased]
    return SEPARATOR.join(kept), len(kept)
