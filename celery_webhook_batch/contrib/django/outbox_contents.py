"""Decodes an outbox row, which holds either one app's events or the events of one `publish`."""

import json

from ...base.encoding import SEPARATOR
from ...base.entries import without_headings
from ...buffer import Append
from ...hub.records import Publication
from ...hub.store.history import from_column
from .models import OutboxEntry

#: In place of an app id, which would be percent-encoded.
FOR_THE_LOG = "(published)"


def as_append(row: OutboxEntry) -> Append:
    joined, key = bytes(row.events), json.loads(row.idempotency_key)
    return Append(from_column(row.app_id), joined.split(SEPARATOR), key)


def publication_of(row: OutboxEntry) -> Publication:
    return Publication(*json.loads(bytes(row.events)))


def events_of(row: OutboxEntry) -> list[tuple[str | None, str | None, str]]:
    """Return each event's app id, or else its tenant if it was published, and its JSON."""
    if row.app_id == FOR_THE_LOG:
        publication = publication_of(row)
        return [(None, publication.tenant, event[2]) for event in publication.events]
    app_id, events = from_column(row.app_id), without_headings(bytes(row.events))
    return [(app_id, None, event.decode()) for event in events.split(SEPARATOR)]


def without_events(row: OutboxEntry, erased: set[str]) -> tuple[bytes, int]:
    """Return what is left of the row's events without those of this JSON, and how many."""
    if row.app_id == FOR_THE_LOG:
        publication = publication_of(row)
        events = [event for event in publication.events if event[2] not in erased]
        return publication._replace(events=events).to_json(), len(events)
    entries = bytes(row.events).split(SEPARATOR)
    kept = [entry for entry in entries if without_headings(entry).decode() not in erased]
    return SEPARATOR.join(kept), len(kept)
