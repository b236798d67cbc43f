"""The state of each event at each endpoint.

A planner takes a delivery's endpoint and its state for independent. So for a busy endpoint with
nothing waiting, beside a dead one with a large backlog, it would expect many rows, and read the
whole table to find none. The queries here are shaped to leave it no choice but the index.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from ...base.entries import DeliveryRef
from ...base.paging import PAGE, STATEMENT_SIZE, pages, pages_by_size
from ...buffer.window import DeliveryResult
from ..records import DeliveryCounts, Event, State, WaitingDelivery
from .database import Database, as_dict
from .events import Events, position_of
from .sql import Sql

#: Well under SQLite's limit on the parts of a UNION.
_ENDPOINTS_IN_A_QUERY = 128
_WITH_EVENTS = "FROM @deliveries AS delivery JOIN @events AS event ON event.id = delivery.event_id"
_WAITING_COLUMNS = (
    *("delivery.endpoint_id", "event.event_id", "delivery.generation", "delivery.is_replay"),
    *("event.id", "event.tenant", "event.size", "event.ordering_digest", "event.span"),
)


def first_position(db: Database, state: str) -> Sql:
    """In a query of endpoints, give the position of each one's first delivery in that state.

    Unless the order names every column of the index, MySQL sorts all those deliveries.
    """
    return Sql(
        "(SELECT event_id FROM @deliveries AS first_one WHERE endpoint_id = endpoint.app_id "
        "AND :in_state ORDER BY endpoint_id, state, event_id LIMIT 1)",
        in_state=db.dialect.equals("state", state),
    )


def has_deliveries(db: Database, state: str) -> Sql:
    return Sql(":first IS NOT NULL", first=first_position(db, state))


def queue_again(db: Database, chosen: Sql, at: datetime) -> int:
    """Have deliveries wait again, in a new generation. Return how many did not wait already."""
    return db.run(
        # `is_replay` comes first, since MySQL lets an assignment see those before it.
        "UPDATE @deliveries SET is_replay = state IN ('set_aside', 'dismissed'), "
        "state = 'waiting', generation = generation + 1, resent_at = :at "
        "WHERE :chosen AND state <> 'waiting'",
        chosen=chosen,
        at=at,
    )


def _count(state: State) -> Sql:
    """In a query of endpoints, so that a planner expects no more rows than any of them has."""
    return Sql(
        "(SELECT COUNT(*) FROM @deliveries WHERE endpoint_id = endpoint.app_id AND state = :state)",
        state=state,
    )


def _first_waiting(app_id: Any, most: Any) -> Sql:
    # No state comes after waiting. With `=`, a planner may walk the index on the event alone.
    return Sql(
        "SELECT endpoint_id, event_id, generation, is_replay FROM @deliveries "
        "WHERE endpoint_id = :app_id AND state >= 'waiting' ORDER BY state, event_id LIMIT :most",
        app_id=app_id,
        most=most,
    )


def _of(app_id: str, event_id: str) -> Sql:
    position = position_of(event_id)
    return Sql("endpoint_id = :app_id AND event_id = :position", app_id=app_id, position=position)


class Deliveries(Events):
    def states(self, event_id: str) -> dict[str, State]:
        """Return the event's state at each endpoint, by app id."""
        rest, position = "FROM @deliveries WHERE event_id = :position", position_of(event_id)
        return as_dict(self.db.select(["endpoint_id", "state"], rest, position=position))

    def waiting(self, most: Mapping[str, int]) -> dict[str, list[WaitingDelivery]]:
        """Return so many of each endpoint's first waiting deliveries, in the order of the log."""
        found: dict[str, list[WaitingDelivery]] = {app_id: [] for app_id in most}
        for page in pages(most.items(), _ENDPOINTS_IN_A_QUERY):
            for app_id, event_id, generation, is_replay, *event in self.db.select(
                _WAITING_COLUMNS,
                "FROM (:firsts) AS delivery JOIN @events AS event ON event.id = delivery.event_id "
                "ORDER BY event.id",
                firsts=self.db.dialect.for_each(_first_waiting, dict(page)),
            ):
                row = DeliveryRef(event_id, generation)
                found[app_id].append(WaitingDelivery._make([row, *event, bool(is_replay)]))
        return found

    def owed(self, app_id: str, state: State) -> Iterator[Event]:
        """Yield the events that are in that state at the endpoint, in the order of the log.

        It reads page by page, since a pooler in transaction mode allows no cursor on the server.
        """
        rest = (
            f"{_WITH_EVENTS} WHERE endpoint_id = :app_id AND state = :state "
            "AND delivery.event_id > :after ORDER BY delivery.event_id LIMIT 500"
        )
        columns, after = ["event.id", "event.size"], 0
        while sizes := self.db.select(columns, rest, app_id=app_id, state=state, after=after):
            after = sizes[-1][0]
            for page in pages_by_size(sizes, lambda row: row[1], STATEMENT_SIZE):
                events = self.events_at([position for position, _ in page])
                yield from (events[position] for position in sorted(events))

    def tallies(self, app_ids: Collection[str]) -> dict[str, DeliveryCounts]:
        """Count what each endpoint is owed. One that is owed nothing is left out."""
        counts = _count("waiting"), _count("set_aside"), first_position(self.db, "waiting")
        rows = [row for row in self._for_endpoints(app_ids, *counts) if row[1] or row[2]]
        times = self._publication_times({row[3] for row in rows if row[3]})
        return {
            app_id: DeliveryCounts(waiting, set_aside, times.get(first))
            for app_id, waiting, set_aside, first in rows
        }

    def not_sent(self, app_ids: Collection[str]) -> dict[str, int]:
        """Count the events that each endpoint has missed while it was disabled."""
        return as_dict(self._for_endpoints(app_ids, _count("not_sent")))

    def first_published(self, app_id: str, state: State) -> datetime | None:
        """Return when the first event that is in that state at the endpoint was published."""
        rows = self._for_endpoints([app_id], first_position(self.db, state))
        return next(
            iter(self._publication_times([row[1] for row in rows if row[1]]).values()), None
        )

    def save_results(self, results: Sequence[DeliveryResult]) -> list[DeliveryResult]:
        """Record what became of deliveries. Return the fates whose rows somebody has locked.

        A delivery that waits in a later generation stays so. Only one that waits is set aside.
        """
        length = min(PAGE, self.db.dialect.most_parameters // 2)
        return [left for page in pages(results, length) for left in self._settle(page)]

    def send_again(self, app_id: str, event_id: str | None = None) -> int:
        """Have that delivery wait again, or else all that are set aside. Return how many."""
        set_aside = Sql("endpoint_id = :app_id AND state = 'set_aside'", app_id=app_id)
        chosen = set_aside if event_id is None else _of(app_id, event_id)
        return queue_again(self.db, chosen, self.db.connector.now())

    def dismiss(self, app_id: str, event_id: str) -> bool:
        """Dismiss that delivery if it is set aside or not sent, and return whether it was."""
        return bool(
            self.db.run(
                "UPDATE @deliveries SET state = 'dismissed' "
                "WHERE :chosen AND state IN ('set_aside', 'not_sent')",
                chosen=_of(app_id, event_id),
            )
        )

    def _settle(self, results: Sequence[DeliveryResult]) -> list[DeliveryResult]:
        db = self.db
        rows = db.select(
            ["delivery.endpoint_id", "event.event_id", "delivery.id"],
            f"{_WITH_EVENTS} WHERE :of_events AND :of_endpoints",
            of_events=db.dialect.among("event.event_id", {fate.row.event_id for fate in results}),
            of_endpoints=db.dialect.among("endpoint_id", {fate.app_id for fate in results}),
        )
        pks = {(app_id, event_id): pk for app_id, event_id, pk in rows}
        found = [
            (pk, fate) for fate in results if (pk := pks.get((fate.app_id, fate.row.event_id)))
        ]
        if not found:
            return []
        with db.transaction():
            rest = f"FROM @deliveries WHERE :among{db.dialect.lock_if_free}"
            free = {pk for (pk,) in db.select_among(["id"], rest, "id", dict(found))}
            groups = defaultdict(list)
            for pk, fate in found:
                if pk in free:
                    groups[fate.state, fate.row.generation].append(pk)
            for (state, generation), group in groups.items():
                applies = (
                    "state <> 'waiting' OR" if state == "delivered" else "state = 'waiting' AND"
                )
                text = (
                    "UPDATE @deliveries SET state = :state "
                    f"WHERE :among AND ({applies} generation <= :generation)"
                )
                db.run_among(text, "id", group, state=state, generation=generation)
        return [fate for pk, fate in found if pk not in free]

    def _for_endpoints(self, app_ids: Collection[str], *subqueries: Sql) -> Sequence[Any]:
        named = {f"subquery{number}": query for number, query in enumerate(subqueries)}
        columns = ["app_id", *(f":{name}" for name in named)]
        rest = "FROM @endpoints AS endpoint WHERE :among"
        return self.db.select_among(columns, rest, "app_id", app_ids, **named)

    def _publication_times(self, positions: Collection[int]) -> dict[int, datetime]:
        rest = "FROM @events AS event WHERE :among"
        return as_dict(self.db.select_among(["id", "event.created_at"], rest, "id", positions))
