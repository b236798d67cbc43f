"""Queries on the deliveries table, which has the state of each event at each endpoint.

A query planner assumes that a delivery's endpoint and its state are independent. Suppose that a
busy endpoint has nothing waiting, while a dead one has a large backlog. The planner would then
expect many waiting rows for the busy endpoint, and read the whole table to find none. The queries
here are shaped so that the planner has to use the index.

A delivery's *generation* counts how often it has been queued again. An event's *position* is its
row id.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any

from ...base.entries import DeliveryRef
from ...base.paging import PAGE, STATEMENT_SIZE, pages, pages_by_size
from ..records import DeliveryCounts, Event, State, WaitingDelivery
from .database import Database, as_dict
from .events import Events, position_of
from .jobs import HOLDS_DELIVERIES, being_dismissed
from .snapshots import sees_a_snapshot
from .sql import Sql

#: Well under SQLite's limit on the parts of a UNION.
PARTS_IN_A_QUERY = 128
#: How many waiting deliveries are read to find the longest wait, if the first was queued again.
_DELIVERIES_READ_FOR_AGE = 1000
WITH_EVENTS = "@deliveries AS delivery JOIN @events AS event ON event.id = delivery.event_id"
WAITING_COLUMNS = (
    *("delivery.endpoint_id", "event.event_id", "delivery.generation"),
    *("delivery.is_replay", "delivery.is_requested"),
    *("event.id", "event.tenant", "event.event_type", "event.size", "event.ordering_digest"),
    "event.span",
)


def as_waiting(row: Sequence[Any]) -> WaitingDelivery:
    """Convert a row with the columns in `WAITING_COLUMNS` to a `WaitingDelivery`.

    The row may have two more columns at its end: `job_position` and `first_not_sent`.
    """
    _, event_id, generation, is_replay, is_requested, *others = row
    event, cursors = others[:6], others[6:] or (None, None)
    return WaitingDelivery._make(
        [DeliveryRef(event_id, generation), *event, bool(is_replay), bool(is_requested), *cursors]
    )


def first_position(db: Database, state: str, column: str = "event_id") -> Sql:
    """Return a subquery for the row id of an endpoint's first event in this delivery state.

    Pass `column` to select another column of that event's delivery instead. The outer query must
    select from `@endpoints AS endpoint`. The ORDER BY names every column of the index, since MySQL
    would otherwise sort all the matching deliveries.
    """
    return Sql(
        f"(SELECT {column} FROM @deliveries AS first_one WHERE endpoint_id = endpoint.app_id "
        "AND :in_state ORDER BY endpoint_id, state, event_id LIMIT 1)",
        in_state=db.dialect.equals("state", state),
    )


def _last_position(db: Database, state: State) -> Sql:
    """Return a subquery like that of `first_position`, but for the last event in this state."""
    return Sql(
        "(SELECT event_id FROM @deliveries AS last_one WHERE endpoint_id = endpoint.app_id "
        "AND :in_state ORDER BY endpoint_id DESC, state DESC, event_id DESC LIMIT 1)",
        in_state=db.dialect.equals("state", state),
    )


def _first_published(db: Database, state: State) -> Sql:
    """Return a subquery for when an endpoint's first event in this delivery state was published."""
    position = first_position(db, state)
    return Sql("(SELECT created_at FROM @events WHERE id = :position)", position=position)


def _first_waiting_times(db: Database) -> tuple[Sql, Sql]:
    """Return two subqueries about an endpoint's first waiting delivery.

    One is for when its event was published, and the other for when it was last queued again.
    """
    return _first_published(db, "waiting"), first_position(db, "waiting", "resent_at")


def has_deliveries(db: Database, state: str) -> Sql:
    """Return the condition that the outer query's `endpoint` has a delivery in this state."""
    return Sql(":first IS NOT NULL", first=first_position(db, state))


def queue_again(db: Database, chosen: Sql, at: datetime, *, is_requested: bool) -> int:
    """Set the deliveries that meet `chosen` back to waiting, and return how many changed.

    Each delivery's `generation` is increased by one, so that the result of an earlier send is not
    applied to the delivery if that result arrives afterwards. `is_requested` is true if a person
    asked to send these events again, and false if a job queues them.
    """
    return db.run(
        # `is_replay` comes first, since MySQL lets an assignment see those before it.
        "UPDATE @deliveries SET is_replay = state IN ('set_aside', 'dismissed'), "
        "state = 'waiting', generation = generation + 1, resent_at = :at, "
        "is_requested = :is_requested WHERE :chosen",
        chosen=chosen,
        at=at,
        is_requested=is_requested,
    )


def add_waiting(
    db: Database, app_id: str, series: Mapping[int, str | None], at: datetime, *, is_requested: bool
) -> None:
    """Add waiting deliveries to an endpoint, for stored events that have no delivery to it.

    The keys of `series` are the events' row ids. Each value is the key that the new delivery shares
    with the deliveries that it can replace under `keep_latest`, or `None`. The caller must have
    locked the endpoint's row, which keeps anybody else from adding the same deliveries.
    """
    if not series:
        return
    # PostgreSQL then fails a later caller whose snapshot is too old to show these deliveries.
    db.run("UPDATE @endpoints SET enabled = enabled WHERE app_id = :app_id", app_id=app_id)
    row = {"endpoint_id": app_id, "state": "waiting", "generation": 0, "resent_at": at}
    row["is_requested"] = is_requested
    rows = [row | {"event_id": position, "series": name} for position, name in series.items()]
    db.insert("deliveries", rows)


def _count(db: Database, state: State) -> Sql:
    """Return a subquery that counts one endpoint's deliveries in `state`.

    The outer query must select from `@endpoints AS endpoint`. Counting per endpoint in a subquery
    makes the query planner use the index. Otherwise it could expect too many matches, and read the
    whole table.
    """
    return Sql(
        "(SELECT COUNT(*) FROM @deliveries "
        "WHERE endpoint_id = endpoint.app_id AND state = :state AND :hint)",
        state=state,
        hint=db.dialect.expect_few("state", state),
    )


def _first_waiting(db: Database, app_id: Any, limit: Any, *, finds_not_sent: bool = False) -> Sql:
    """Return a query for the endpoint's first `limit` waiting deliveries.

    Each row has two extra columns, which show whether an older event has yet to be queued.
    `job_position` is the event row id that an unfinished job has reached, if newer deliveries must
    wait for that job. `first_not_sent` is the row id of the endpoint's first event in the state
    `not_sent`, and is filled in only with `finds_not_sent`.

    These columns must be part of this query. If a second query read them, an older event could be
    queued between the two queries, and neither would see it.
    """
    job_position = Sql(
        "(SELECT MIN(recovery.position) FROM @recoveries AS recovery "
        "WHERE recovery.endpoint_id = :app_id AND :holds)",
        app_id=app_id,
        holds=HOLDS_DELIVERIES,
    )
    # PostgreSQL cannot see `limit`. If it expected a tenth of a large backlog, it would read the
    # whole table of events to join it.
    expect_few = db.dialect.expect_few
    # No state sorts after 'waiting', so `>=` means `=`. With a real `=`, the planner may walk the
    # index on `event_id` alone.
    return Sql(
        "SELECT endpoint_id, event_id, generation, is_replay, is_requested, resent_at, "
        ":job_position AS job_position, :first_not_sent AS first_not_sent FROM @deliveries "
        "WHERE endpoint_id = :app_id AND state >= 'waiting' AND :hint "
        "ORDER BY state, event_id LIMIT :limit",
        hint=expect_few("endpoint_id", app_id) & expect_few("state", "waiting"),
        app_id=app_id,
        limit=limit,
        job_position=job_position,
        first_not_sent=_first_not_sent(app_id) if finds_not_sent else Sql("NULL"),
    )


def _first_not_sent(app_id: Any) -> Sql:
    """Return a subquery for the row id of the endpoint's first unsent event that still exists."""
    return Sql(
        "(SELECT unsent.event_id FROM @deliveries AS unsent WHERE unsent.endpoint_id = :app_id "
        "AND unsent.state BETWEEN 'not_sent' AND 'not_sent' "
        "AND (SELECT 1 FROM @events AS kept WHERE kept.id = unsent.event_id) = 1 "
        "ORDER BY unsent.endpoint_id, unsent.state, unsent.event_id LIMIT 1)",
        app_id=app_id,
    )


class Deliveries(Events):
    """The store's operations on deliveries. A delivery is one published event at one endpoint."""

    def states(self, event_id: str) -> dict[str, State]:
        """Return the event's delivery state at each endpoint, by app id."""
        rest, position = "FROM @deliveries WHERE event_id = :position", position_of(event_id)
        return as_dict(self.db.select(["endpoint_id", "state"], rest, position=position))

    def waiting(
        self, limits: Mapping[str, int], *, finds_not_sent: bool = False
    ) -> dict[str, list[WaitingDelivery]]:
        """Return each endpoint's first waiting deliveries, in the order of publication.

        `limits` maps each app id to the most deliveries to return for it. With `finds_not_sent`,
        each delivery's field `first_not_sent` is set to the row id of the endpoint's first event in
        the state `not_sent`.
        """
        query = partial(_first_waiting, self.db, finds_not_sent=finds_not_sent)
        deliveries: dict[str, list[WaitingDelivery]] = {app_id: [] for app_id in limits}
        for page in pages(limits.items(), PARTS_IN_A_QUERY):
            for row in self.db.select(
                [*WAITING_COLUMNS, "delivery.job_position", "delivery.first_not_sent"],
                "FROM (:firsts) AS delivery JOIN @events AS event ON event.id = delivery.event_id "
                "ORDER BY event.id",
                firsts=self.db.dialect.for_each(query, dict(page)),
            ):
                deliveries[row[0]].append(as_waiting(row))
        return deliveries

    def events_in_state(self, app_id: str, state: State) -> Iterator[Event]:
        """Yield the events whose delivery to this endpoint is in `state`, oldest first.

        The events are read page by page, since a connection pooler in transaction mode allows no
        server-side cursor.
        """
        rest = (
            f"FROM {WITH_EVENTS} WHERE endpoint_id = :app_id AND state = :state "
            "AND delivery.event_id > :after ORDER BY delivery.event_id LIMIT 500"
        )
        columns, after = ["event.id", "event.size"], 0
        while sizes := self.db.select(columns, rest, app_id=app_id, state=state, after=after):
            after = sizes[-1][0]
            for page in pages_by_size(sizes, lambda row: row[1], STATEMENT_SIZE):
                events = self.events_at([position for position, _ in page])
                yield from (events[position] for position in sorted(events))

    def tallies(self, app_ids: Collection[str]) -> dict[str, DeliveryCounts]:
        """Count each endpoint's waiting and set-aside deliveries. Omit endpoints with neither."""
        counts = _count(self.db, "waiting"), _count(self.db, "set_aside")
        rows = self._for_endpoints(app_ids, *counts, *_first_waiting_times(self.db))
        since = self._longest_waits((row[0], *row[3:]) for row in rows)
        return {
            app_id: DeliveryCounts(waiting, set_aside, since.get(app_id))
            for app_id, waiting, set_aside, _, _ in rows
            if waiting or set_aside
        }

    def waiting_since(self, app_ids: Collection[str]) -> dict[str, datetime]:
        """Return, by app id, when each endpoint's longest-waiting delivery began to wait.

        A delivery begins to wait when its event is published. If it has been queued again since,
        its wait counts from that time instead.
        """
        return self._longest_waits(self._for_endpoints(app_ids, *_first_waiting_times(self.db)))

    def _longest_waits(self, rows: Iterable[Sequence[Any]]) -> dict[str, datetime]:
        """Work out, by app id, when each endpoint's longest-waiting delivery began to wait.

        Each row has an app id and two times for that endpoint's first waiting event: when it was
        published, and when it was last queued again, if ever. Queueing an event again restarts its
        wait, so a later event may then have waited longer. In that case, more of the endpoint's
        deliveries are read.
        """
        since, queued_again, read_time = dict[str, datetime](), [], self.db.connector.read_time
        for app_id, published_at, resent_at in rows:
            if resent_at:
                queued_again.append(app_id)
            elif published_at:
                since[app_id] = read_time(published_at)
        for page in pages(queued_again, PARTS_IN_A_QUERY):
            limits = dict.fromkeys(page, _DELIVERIES_READ_FOR_AGE)
            for app_id, resent_at, created_at in self.db.select(
                ["delivery.endpoint_id", "delivery.resent_at", "event.created_at"],
                "FROM (:firsts) AS delivery JOIN @events AS event ON event.id = delivery.event_id",
                firsts=self.db.dialect.for_each(partial(_first_waiting, self.db), limits),
            ):
                queued_at: datetime = resent_at or created_at
                since[app_id] = min(queued_at, since.get(app_id, queued_at))
        return since

    def not_sent(self, app_ids: Collection[str]) -> dict[str, int]:
        """Count the events that each endpoint has missed while it was disabled."""
        return as_dict(self._for_endpoints(app_ids, _count(self.db, "not_sent")))

    def with_not_sent(self, app_ids: Collection[str]) -> list[str]:
        """Return the app ids, among these, of the endpoints that have an unsent event."""
        rows = self._for_endpoints(app_ids, _first_not_sent(Sql("endpoint.app_id")))
        return [app_id for app_id, first in rows if first]

    def delivered_since_last_expiry(self, app_ids: Collection[str]) -> set[str]:
        """Return those app ids that have a delivered event which is newer than any expired one."""
        positions = _last_position(self.db, "delivered"), _last_position(self.db, "expired")
        rows = self._for_endpoints(app_ids, *positions)
        return {app_id for app_id, delivered, expired in rows if (delivered or 0) > (expired or 0)}

    def first_published(self, app_id: str, state: State) -> datetime | None:
        """Return the publication time of the endpoint's oldest delivery that is in `state`.

        Return `None` if the endpoint has no delivery in that state.
        """
        rows = self._for_endpoints([app_id], _first_published(self.db, state))
        return next((self.db.connector.read_time(time) for _, time in rows if time), None)

    def send_again(self, app_id: str, event_id: str | None = None) -> int:
        """Queue one event for the endpoint again, and return how many deliveries were queued.

        With no `event_id`, queue all of the endpoint's set-aside events. An event that a job is
        about to dismiss is treated as if it had already been dismissed.
        """
        db, is_dismissed = self.db, being_dismissed(app_id, "event_id")
        if event_id is None:
            pks, is_taken = self._set_aside(app_id), Sql("state = 'set_aside'") & ~is_dismissed
        else:
            pks, is_taken = self._row_id(app_id, event_id), Sql("state <> 'waiting'") | is_dismissed
        with db.transaction():
            now = db.connector.now()
            return sum(
                queue_again(db, db.dialect.among("id", page) & is_taken, now, is_requested=True)
                for page in pages(pks)
            )

    def add_delivery(self, app_id: str, event_id: str) -> bool:
        """Queue a stored event for an endpoint that has no delivery of that event yet.

        Return whether it was queued. Nothing is queued if the event is gone, or if the endpoint
        turns out to have a delivery of it. The caller must have locked the endpoint's row.
        """
        db, positions = self.db, self.lock_events([event_id]).values()
        rest = f"FROM @deliveries WHERE :among{db.dialect.lock}"
        if not positions or app_id in db.column_among("endpoint_id", rest, "event_id", positions):
            return False
        add_waiting(db, app_id, dict.fromkeys(positions), db.connector.now(), is_requested=True)
        return True

    def dismiss(self, app_id: str, event_id: str) -> bool:
        """Change a delivery's state to `dismissed`, and return whether the state was changed.

        Only a delivery in the state `set_aside` or `not_sent` can be dismissed.
        """
        return bool(
            self.db.run_among(
                "UPDATE @deliveries SET state = 'dismissed' "
                "WHERE :among AND state IN ('set_aside', 'not_sent')",
                "id",
                self._row_id(app_id, event_id),
            )
        )

    def _row_id(self, app_id: str, event_id: str) -> Iterable[int]:
        """Return the row id of the event's delivery to the endpoint, as a list of one or none."""
        return self.db.column(
            "SELECT id FROM @deliveries WHERE endpoint_id = :app_id AND event_id = :position",
            app_id=app_id,
            position=position_of(event_id),
        )

    def _set_aside(self, app_id: str) -> Iterable[int]:
        """Yield the row id of each of the endpoint's set-aside deliveries, oldest event first."""
        # A locking read lets MariaDB and MySQL see what was set aside after the snapshot.
        lock = self.db.dialect.lock if sees_a_snapshot(self.db) else ""
        rest = (
            "FROM @deliveries WHERE endpoint_id = :app_id AND :in_state AND event_id > :after "
            f"ORDER BY endpoint_id, state, event_id LIMIT :limit{lock}"
        )
        in_state, after = self.db.dialect.index_prefix("state", "set_aside"), 0
        while rows := self.db.select(
            ["id", "event_id"], rest, app_id=app_id, in_state=in_state, after=after, limit=PAGE
        ):
            yield from (pk for pk, _ in rows)
            after = rows[-1][1]

    def _for_endpoints(self, app_ids: Collection[str], *subqueries: Sql) -> Sequence[Any]:
        """Return one row for each endpoint: its app id, and then the value of each subquery."""
        named = {f"subquery{number}": query for number, query in enumerate(subqueries)}
        columns = ["app_id", *(f":{name}" for name in named)]
        rest = "FROM @endpoints AS endpoint WHERE :among"
        return self.db.select_among(columns, rest, "app_id", app_ids, **named)
