"""Queries on the event log, which stores each published event once.

An event's *position* is its row's `id`, which gives the order of publication.
"""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any

from ...base.paging import STATEMENT_SIZE, pages, pages_by_size
from ...base.published import LONGEST_HEAD
from ..records import Event, NewDelivery
from ..search.search_terms import search_text_of_published
from .database import Database, as_dict
from .keys import event_with, first_event_with
from .sql import ALWAYS, Sql, columns_of

#: Above this many characters, building the events' search text would block an async caller's event
#: loop for too long.
_MAX_INLINE_CHARACTERS = 32_768
#: About how many characters a delivery adds to a statement.
_DELIVERY_SIZE = 90
_COLUMNS = columns_of("event", Event._fields)
#: The condition that a delivery is delivered, and that no earlier delivery of its series can still
#: be sent. Without the later delivery, nothing would show that the earlier is outdated.
_CAN_BE_FORGOTTEN = Sql(
    "state = 'delivered' AND (series IS NULL OR (SELECT 1 FROM @deliveries AS earlier "
    "WHERE earlier.series = delivery.series AND earlier.event_id < delivery.event_id "
    "AND earlier.state IN ('waiting', 'not_sent', 'set_aside') LIMIT 1) IS NULL)"
)
_AMONG = "FROM @events AS event WHERE :among"


class Events:
    """The store's operations on published events."""

    db: Database

    def add_events(
        self,
        events: Sequence[Event],
        deliveries: Mapping[str, Sequence[NewDelivery]],
        key: str | None,
    ) -> str | None:
        """Insert events, each with the deliveries that `deliveries` lists for its id.

        Return `None` if the events were inserted. If the idempotency `key` was already used in the
        last day, insert nothing, and return the id of the first event of that earlier call.
        """

        def size_of(event: Event) -> int:
            return len(event.body) + _DELIVERY_SIZE * len(deliveries[event.event_id])

        db, first_id, tenant = self.db, events[0].event_id, events[0].tenant
        with db.transaction():
            if key and (earlier := first_event_with(db, key, first_id, tenant)) != first_id:
                return earlier
            for page in pages_by_size(events, size_of, STATEMENT_SIZE):
                is_large = sum(len(event.body) for event in page) > _MAX_INLINE_CHARACTERS
                rows = db.connector.run_blocking(partial(_rows, page)) if is_large else _rows(page)
                _insert(db, rows, {event.event_id: deliveries[event.event_id] for event in page})
        return None

    def event_with_key(self, key: str) -> str | None:
        """Return the id of the first event that was published with an idempotency key, if any."""
        return event_with(self.db, key)

    def events(self, event_ids: Collection[str]) -> list[Event]:
        """Return the events with these ids. Unknown ids are skipped."""
        wanted = set(event_ids)
        events = map(Event._make, self.db.select_among(_COLUMNS, _AMONG, "event_id", wanted))
        return [event for event in events if event.event_id in wanted]

    def stored_among(self, event_ids: Collection[str]) -> set[str]:
        """Return the event ids, among these, that the event log has."""
        return set(self.db.column_among("event_id", _AMONG, "event_id", event_ids))

    def events_at(self, positions: Collection[int]) -> dict[int, Event]:
        """Return the events with these row ids, keyed by row id."""
        rows = self.db.select_among(["id", *_COLUMNS], _AMONG, "id", positions)
        return {row[0]: Event._make(row[1:]) for row in rows}

    def event_ids_at(self, positions: Collection[int]) -> list[str]:
        return self.db.column_among("event_id", _AMONG, "id", positions)

    def oldest_event_time(self, tenant: str | None) -> datetime | None:
        """Return when the oldest stored event of a tenant, or of all, was published, if any."""
        order = "id" if tenant is None else "tenant, id"
        rest = f"FROM @events AS event WHERE :of_tenant ORDER BY {order} LIMIT 1"
        of_tenant = ALWAYS if tenant is None else self.db.dialect.equals("tenant", tenant)
        rows = self.db.select(["event.created_at"], rest, of_tenant=of_tenant)
        return rows[0][0] if rows else None

    def bodies(self, positions: Collection[int]) -> dict[str, str]:
        """Return the JSON of the events with these row ids, keyed by event id (`evt_...`)."""
        return as_dict(self.db.select_among(["event_id", "body"], _AMONG, "id", positions))

    def heads(self, positions: Collection[int]) -> dict[int, str]:
        """Return the first characters of each event's JSON, keyed by the event's row id.

        The text is long enough to include the event's `timestamp`.
        """
        columns = ["id", f"SUBSTR(body, 1, {LONGEST_HEAD})"]
        return as_dict(self.db.select_among(columns, _AMONG, "id", positions))

    def hold_events(self, event_ids: Collection[str]) -> tuple[dict[str, int], set[str]]:
        """Take shared locks on events, so that nobody deletes them until the transaction ends.

        This never waits for a lock. Return the row id of each event that is now held, by event id,
        and the ids of the events that another transaction has locked.
        """
        db, rest = self.db, _AMONG + self.db.dialect.share_if_free
        # Select `size`, which the index lacks, so that InnoDB locks the row itself.
        rows = db.select_among(["event_id", "id", "size"], rest, "event_id", event_ids)
        held = {event_id: position for event_id, position, _ in rows}
        return held, self.stored_among(set(event_ids) - held.keys())

    def lock_events(self, event_ids: Collection[str]) -> dict[str, int]:
        """Lock events exclusively, waiting if necessary. Return their row ids, by event id."""
        db, rest = self.db, f"{_AMONG} ORDER BY id{self.db.dialect.lock}"
        positions = db.row_ids("events", "event_id", event_ids)
        return as_dict(db.select_among(["event_id", "id"], rest, "id", positions))

    def count_by_tenant(self, positions: Collection[int]) -> Counter[str]:
        """Count how many of the events with these row ids each tenant has."""
        return Counter(self.db.column_among("tenant", _AMONG, "id", positions))

    def delete_events(self, positions: Collection[int]) -> set[str]:
        """Delete events by row id, with their deliveries. Return those deliveries' app ids."""
        with self.db.transaction():
            rest = "FROM @deliveries WHERE :among"
            app_ids = self.db.column_among("DISTINCT endpoint_id", rest, "event_id", positions)
            delete_with_deliveries(self.db, positions)
        return set(app_ids)

    def delete_delivered(self, event_ids: Collection[str]) -> None:
        """Delete those of the given events whose deliveries are all in the state `delivered`.

        An event is kept in three cases:

        - A request in the history refers to it.
        - It replaces an older event under `keep_latest`, and the older event could still be sent.
          Without the newer event, nothing would show that the older one is outdated.
        - Another transaction has locked the event or one of its deliveries.
        """
        db = self.db
        rest = (
            f"{_AMONG} AND NOT EXISTS (SELECT 1 FROM @links AS link WHERE link.position = event.id)"
            f"{db.dialect.lock_if_free}"
        )
        for page in pages(event_ids):
            with db.transaction():
                locked = set(db.column_among("id", rest, "event_id", page))
                delete_with_deliveries(db, locked - still_needed(db, locked, _CAN_BE_FORGOTTEN))


def _insert(
    db: Database, rows: Sequence[dict[str, Any]], deliveries: Mapping[str, Sequence[NewDelivery]]
) -> None:
    """Insert events and their deliveries. `deliveries` is keyed by event id."""
    if db.dialect.chains_inserts:
        db.run(
            "WITH event AS (:insertion RETURNING id, event_id) "
            "INSERT INTO @deliveries (event_id, endpoint_id, state, series, generation) "
            "SELECT id, fields ->> 0, fields ->> 1, fields ->> 2, 0 "
            "FROM event, jsonb_array_elements(CAST(:deliveries AS jsonb) -> event_id) AS fields",
            insertion=db.dialect.insertion("events", rows),
            deliveries=json.dumps(deliveries),
        )
        return
    delivery_rows = (
        {"event_id": position, "generation": 0, **delivery._asdict()}
        for event_id, position in db.insert_by_key("events", rows, "event_id").items()
        for delivery in deliveries[event_id]
    )
    for page in pages(delivery_rows):
        db.insert("deliveries", page)


def _rows(events: Iterable[Event]) -> list[dict[str, Any]]:
    """Return the rows to insert for these events, including each event's search text."""
    return [
        event._asdict()
        | {
            "size": len(event.body.encode()),
            "search_text": search_text_of_published(event.body),
            "prunable_from": event.created_at,
        }
        for event in events
    ]


def still_needed(db: Database, positions: Collection[int], is_done: Sql) -> set[int]:
    """Return the row ids, among `positions`, of the events that cannot be deleted yet.

    An event is still needed if any of its deliveries does not meet the condition `is_done`. It is
    also still needed if another transaction has locked any of its deliveries.
    """
    rest = "FROM @deliveries AS delivery WHERE :among"
    locking = f"{rest} AND :is_done{db.dialect.lock_if_free}"
    done = set(db.column_among("id", locking, "event_id", positions, is_done=is_done))
    deliveries = db.select_among(["id", "event_id"], rest, "event_id", positions)
    return {position for pk, position in deliveries if pk not in done}


def delete_with_deliveries(db: Database, positions: Collection[int]) -> None:
    db.delete("deliveries", "id", db.row_ids("deliveries", "event_id", positions))
    db.delete("events", "id", positions)


def position_of(event_id: str) -> Sql:
    """Return a subquery for the row id of the event with this event id."""
    return Sql("(SELECT id FROM @events AS named WHERE named.event_id = :id)", id=event_id)
