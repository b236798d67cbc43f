"""Queries with which `hub/events/staleness.py` finds outdated and expired deliveries."""

from collections.abc import Collection, Iterable, Mapping
from operator import attrgetter
from typing import Any, Literal

from ...base.paging import pages
from ..records import STALE, State, WaitingDelivery
from .database import as_dict
from .deliveries import PARTS_IN_A_QUERY, WAITING_COLUMNS, WITH_EVENTS, as_waiting
from .delivery_results import DeliveryResults
from .sql import Sql


class StaleDeliveries(DeliveryResults):
    """The store's operations that read deliveries in order to find the stale ones."""

    def event_types_among(self, column: Literal["id", "event_id"], ids: Iterable[Any]) -> set[str]:
        """Return the types of the events whose `column` has one of the `ids`."""
        rest = "FROM @events WHERE :among GROUP BY event_type"
        return set(self.db.column_among("event_type", rest, column, ids))

    def waiting_after(self, app_id: str, position: int, limit: int) -> dict[int, int]:
        """Find up to `limit` of the endpoint's waiting deliveries, oldest event first.

        Only events with a row id greater than `position` are considered. Return each event's row
        id, by its delivery's row id.
        """
        rest = (
            "FROM @deliveries WHERE endpoint_id = :app_id AND :is_waiting "
            "AND event_id > :position ORDER BY endpoint_id, state, event_id LIMIT :limit"
        )
        is_waiting = self.db.dialect.index_prefix("state", "waiting")
        values = {"app_id": app_id, "is_waiting": is_waiting, "position": position, "limit": limit}
        # MariaDB starts in the middle of the index only if the query needs no other column.
        return as_dict(self.db.select(["id", "event_id"], rest, **values))

    def deliveries_at(self, row_ids: Iterable[int]) -> list[WaitingDelivery]:
        """Return the deliveries with these row ids, oldest event first."""
        rows = self.db.select_among(
            WAITING_COLUMNS, f"FROM {WITH_EVENTS} WHERE :among", "delivery.id", row_ids
        )
        return sorted(map(as_waiting, rows), key=attrgetter("position"))

    def undelivered_among(
        self, event_ids: Mapping[str, Collection[str]]
    ) -> dict[str, list[WaitingDelivery]]:
        """Return, by app id, these events' deliveries that are waiting, outdated or expired.

        `event_ids` maps each app id to the ids of the events to look for.
        """
        found: dict[str, list[WaitingDelivery]] = {app_id: [] for app_id in event_ids}
        pairs = ((app_id, event_id) for app_id, ids in event_ids.items() for event_id in ids)
        for page in pages(pairs, self._pairs_in_a_query):
            wanted = set(page)
            for *row, state in self._select_pairs([*WAITING_COLUMNS, "delivery.state"], page):
                if state in ("waiting", *STALE) and (row[0], row[1]) in wanted:
                    found[row[0]].append(as_waiting(row))
        return found

    def latest_in_series(self, series: Collection[str]) -> dict[str, int]:
        """Return, for each series, the row id of its latest event that waits or was delivered.

        A series is the deliveries to one endpoint of the events that replace each other under
        `keep_latest`. The result is 0 for a series with no such event.
        """
        dialect = self.db.dialect

        def latest_in_state(name: Any, state: State) -> Sql:
            return Sql(
                "(SELECT event_id FROM @deliveries WHERE series = :name AND :in_state "
                "ORDER BY series DESC, state DESC, event_id DESC LIMIT 1)",
                name=name,
                in_state=dialect.index_prefix("state", state),
            )

        def query(name: Any, _: Any) -> Sql:
            return Sql(
                "SELECT :name AS series, :waiting AS waiting, :delivered AS delivered",
                name=name,
                waiting=latest_in_state(name, "waiting"),
                delivered=latest_in_state(name, "delivered"),
            )

        return {
            name: max(waiting or 0, delivered or 0)
            for page in pages(series, PARTS_IN_A_QUERY)
            for name, waiting, delivered in self.db.execute(
                dialect.for_each(query, dict.fromkeys(page, 1))
            ).rows
        }
