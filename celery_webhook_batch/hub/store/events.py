"""The event log. An event's *position* is its row's `id`, which gives the order of publication."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from ...base.paging import pages
from ..records import Event, Subscriber
from ..search.search_terms import search_text_of_published
from .database import Database, as_dict
from .keys import first_event_with
from .sql import Sql, columns_of

#: Finding the words of events with more characters than this would hold up an event loop.
_QUICKLY_READ = 32_768
_COLUMNS = columns_of("event", Event._fields)
_AMONG = "FROM @events AS event WHERE :among"


class Events:
    db: Database

    def add_events(
        self,
        events: Sequence[Event],
        audiences: Mapping[str, Sequence[Subscriber]],
        key: str | None,
    ) -> str | None:
        """Append events to the log, with a delivery for each endpoint in an event's audience.

        If `key` was given in the last day, add nothing, and return the id of that call's event.
        """
        db, first_id = self.db, events[0].event_id
        with db.transaction():
            if key and (earlier := first_event_with(db, key, first_id)) != first_id:
                return earlier
            for page in pages(events):
                is_large = sum(len(event.body) for event in page) > _QUICKLY_READ
                rows = db.connector.run_blocking(partial(_rows, page)) if is_large else _rows(page)
                positions = db.insert_by_key("events", rows, "event_id")
                deliveries = (
                    {
                        "event_id": positions[event.event_id],
                        "endpoint_id": subscriber.app_id,
                        "state": "waiting" if subscriber.enabled else "not_sent",
                        "generation": 0,
                    }
                    for event in page
                    for subscriber in audiences[event.event_id]
                )
                for delivery_rows in pages(deliveries):
                    db.insert("deliveries", delivery_rows)
        return None

    def events(self, event_ids: Collection[str]) -> list[Event]:
        wanted = set(event_ids)
        found = map(Event._make, self.db.select_among(_COLUMNS, _AMONG, "event_id", wanted))
        return [event for event in found if event.event_id in wanted]

    def events_at(self, positions: Collection[int]) -> dict[int, Event]:
        rows = self.db.select_among(["id", *_COLUMNS], _AMONG, "id", positions)
        return {row[0]: Event._make(row[1:]) for row in rows}

    def bodies(self, positions: Collection[int]) -> dict[str, str]:
        """Return the JSON of the events at these positions, by their ids."""
        return as_dict(self.db.select_among(["event_id", "body"], _AMONG, "id", positions))

    def hold_events(self, event_ids: Collection[str]) -> tuple[dict[str, int], set[str]]:
        """Keep events from being deleted until the transaction ends, and wait for no lock.

        Return their positions, and the ids of those that another transaction has locked.
        """
        db, rest = self.db, _AMONG + self.db.dialect.share_if_free
        # With a column that the index lacks, so that InnoDB locks the row itself.
        rows = db.select_among(["event_id", "id", "size"], rest, "event_id", event_ids)
        held = {event_id: position for event_id, position, _ in rows}
        others = (event_id for event_id in event_ids if event_id not in held)
        return held, {row[0] for row in db.select_among(["event_id"], _AMONG, "event_id", others)}

    def lock_events(self, event_ids: Collection[str]) -> dict[str, int]:
        """Lock events once nobody holds them, and return their positions."""
        rest = _AMONG + self.db.dialect.lock
        return as_dict(self.db.select_among(["event_id", "id"], rest, "event_id", event_ids))

    def delete_events(self, positions: Collection[int]) -> set[str]:
        """Delete events with their deliveries. Return the app ids that they were for."""
        with self.db.transaction():
            rest = "FROM @deliveries WHERE :among"
            rows = self.db.select_among(["DISTINCT endpoint_id"], rest, "event_id", positions)
            delete_with_deliveries(self.db, positions)
        return {app_id for (app_id,) in rows}

    def delete_delivered(self, event_ids: Collection[str]) -> None:
        """Delete those of the events that were delivered everywhere, and that no request needs."""
        db = self.db
        rest = (
            f"{_AMONG} AND NOT EXISTS (SELECT 1 FROM @links AS link WHERE link.position = event.id)"
            f"{db.dialect.lock_if_free}"
        )
        for page in pages(event_ids):
            with db.transaction():
                free = {position for (position,) in db.select_among(["id"], rest, "event_id", page)}
                delete_with_deliveries(
                    db, free - still_needed(db, free, Sql("state = 'delivered'"))
                )


def _rows(events: Iterable[Event]) -> list[dict[str, Any]]:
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
    """Return the positions with a delivery that is not done, or that somebody else has locked."""
    rest = "FROM @deliveries AS delivery WHERE :among"
    locking = f"{rest} AND :is_done{db.dialect.lock_if_free}"
    done = {
        pk for (pk,) in db.select_among(["id"], locking, "event_id", positions, is_done=is_done)
    }
    deliveries = db.select_among(["id", "event_id"], rest, "event_id", positions)
    return {position for pk, position in deliveries if pk not in done}


def delete_with_deliveries(db: Database, positions: Collection[int]) -> None:
    db.delete("deliveries", "event_id", positions)
    db.delete("events", "id", positions)


def position_of(event_id: str) -> Sql:
    return Sql("(SELECT id FROM @events AS named WHERE named.event_id = :id)", id=event_id)
