"""Turns searches into SQL conditions on the table aliases `event`, `delivery` and `request`.

Django's querysets embed the same conditions, so a search finds the same rows in every framework.
"""

import json
from collections.abc import Collection, Sequence
from typing import Any, Literal, get_args

from ...base.paging import PAGE
from ..records import ListedRequest, LoggedEvent, State
from ..search import camel_case
from ..search.search_terms import EventSearch, Query
from .database import Database, Rows
from .deliveries import has_deliveries
from .dialects import Dialect
from .endpoints import FOR_ALL_TENANTS
from .events import position_of
from .history import from_column, to_column
from .jobs import erased_through
from .sql import ALWAYS, NEVER, Sql, all_of, any_of, columns_of
from .timed_query import select_within

#: A search by endpoint or state queries each (endpoint, state) pair separately if there are fewer
#: pairs than this.
_FEW_PAIRS = 20
_EVENT_ID_LENGTH = len("evt_") + 32
_LOGGED_COLUMNS = columns_of("event", ["id", "event_id", "tenant", "event_type", "created_at"])
#: The condition that a customer may see a delivery. A customer must not learn of an endpoint that
#: gets all tenants' events, even after that endpoint is deleted.
VISIBLE_TO_CUSTOMERS = Sql(
    "(SELECT id FROM @endpoints AS recipient "
    "WHERE recipient.app_id = delivery.endpoint_id AND all_tenants IS NOT TRUE) IS NOT NULL"
)


class Searches:
    """The store's operations that search the published events and the recorded requests."""

    db: Database

    def matching_events(self, query: Query, tenant: str | None) -> list[str]:
        """Return the ids of the published events that match the query, newest first."""
        search = EventSearch([query], tenant)
        return self.db.column(
            f"SELECT event_id FROM @events AS event WHERE :matches {_newest_first(search)}",
            matches=self.event_condition(search),
        )

    def newest_events(self, tenant: str | None, limit: int) -> Rows:
        """Return the row id, type and size in bytes of the tenant's latest events, newest first.

        If `tenant` is `None`, the events are those of all tenants.
        """
        columns = Sql("event.id, event.event_type, event.size")
        return self._newest_matches(
            columns, EventSearch(tenant=tenant, sees_all=False), limit, None
        )

    def find_events(
        self,
        search: EventSearch,
        limit: int | None,
        length: int | None = None,
        seconds: float | None = None,
    ) -> list[LoggedEvent]:
        """Return up to `limit` events that match the search, newest first.

        With `length`, each event's body is cut to that many characters. With `seconds`, the
        database stops the search after that long, and `OutOfTime` is raised.
        """
        columns = [*_LOGGED_COLUMNS, "body" if length is None else "SUBSTR(body, 1, :length)"]
        listed = Sql(", ".join(columns), length=length)
        rows = self.db.converted(columns, self._newest_matches(listed, search, limit, seconds))
        states: dict[int, dict[str, State]] = {row[0]: {} for row in rows}
        for position, app_id, state in self.db.select_among(
            ["event_id", "endpoint_id", "state"],
            "FROM @deliveries AS delivery WHERE :among AND :visible ORDER BY id",
            "event_id",
            states,
            visible=_visible(search),
        ):
            states[position][app_id] = state
        return [LoggedEvent(*list[Any]([*row[1:], states[row[0]]])) for row in rows]

    def found_events_condition(self, search: EventSearch, limit: int | None, seconds: float) -> Sql:
        """Run the search now, and return an SQL condition for the `event` rows that it found.

        The database stops the search after `seconds`, and `OutOfTime` is then raised.
        """
        rows = self._newest_matches(Sql("event.id"), search, limit, seconds)
        positions = [row[0] for row in rows]
        if self.db.dialect.name == "sqlite":  # SQLite limits the number of parameters.
            return Sql("event.id IN (SELECT value FROM json_each(:ids))", ids=json.dumps(positions))
        return self.db.dialect.among("event.id", positions)

    def find_requests(self, condition: Sql, limit: int | None) -> list[str]:
        """Return the webhook ids of the requests that meet a `request_condition`, newest first."""
        return self.db.column(
            "SELECT webhook_id FROM @requests AS request WHERE :condition "
            f"ORDER BY last_attempt_at DESC{_limit_clause(limit)}",
            condition=condition,
            limit=limit,
        )

    def list_requests(
        self, condition: Sql, part: slice, app_ids: Collection[str] | None, delivered: bool | None
    ) -> list[ListedRequest]:
        """Return a slice of the requests that meet a condition, with the latest attempt first.

        `app_ids` and `delivered` narrow the result, unless they are `None`.
        """
        if app_ids is not None:
            # A plain list tells the planner how many requests these endpoints have.
            listed = Sql("request.app_id IN :ids", ids=tuple(map(to_column, app_ids)))
            condition &= listed if app_ids else NEVER
        if delivered is not None:
            condition &= Sql("request.delivered = :delivered", delivered=delivered)
        rows = self.db.select(
            columns_of("request", ListedRequest._fields),
            "FROM @requests AS request WHERE :condition "
            "ORDER BY last_attempt_at DESC LIMIT :limit OFFSET :start",
            condition=condition,
            limit=part.stop - part.start,
            start=part.start,
        )
        return [ListedRequest(from_column(app_id), *fields) for app_id, *fields in rows]

    def event_condition(self, search: EventSearch) -> Sql:
        """Return the SQL condition that an `event` row matches the search.

        The condition can be used at any later time, since it holds no row ids that were looked up
        in advance. `page_condition` returns a faster condition, which does hold such ids.
        """
        dialect = self.db.dialect
        conditions = []
        if search.tenant is not None:
            conditions.append(dialect.equals("event.tenant", search.tenant))
            if not search.sees_all:
                # Given a range of ids, newer SQLite reads and sorts all of it. The plus hides this.
                position = "+event.id" if dialect.name == "sqlite" else "event.id"
                erased = erased_through(search.tenant)
                conditions.append(Sql(f"{position} > :erased", erased=erased))
        if search.event_type:
            conditions.append(dialect.equals_in_any_case("event.event_type", search.event_type))
        if search.visible_types is not None:
            conditions.append(_has_type(dialect, search.visible_types))
        if search.plan_types is not None:
            own_delivery = _deliveries(EventSearch(sees_all=False))
            was_meant = Sql("(:delivery LIMIT 1) IS NOT NULL", delivery=own_delivery)
            conditions.append(_has_type(dialect, search.plan_types) | was_meant)
        if search.app_id or search.state:
            conditions.append(Sql("EXISTS (:deliveries)", deliveries=_deliveries(search)))
        # `prunable_from` is never before `created_at`, and only it has an index.
        if search.since:
            text = "event.created_at >= :since AND event.prunable_from >= :since"
            conditions.append(Sql(text, since=search.since))
        if search.until:
            conditions.append(Sql("event.created_at <= :until", until=search.until))
        if search.before:
            conditions.append(Sql("event.id < :position", position=position_of(search.before)))
        # The tests of an event's text come last, since they cost the most.
        return all_of([*conditions, *(_matches(dialect, query) for query in search.queries)])

    def page_condition(self, search: EventSearch) -> Sql:
        """Return an SQL condition that quickly finds the first page of a search's events.

        The query planner cannot estimate how many deliveries have a given endpoint and state, so it
        may choose a slow plan. This method therefore looks up matching deliveries first, and puts
        their events' row ids into the condition. Use the condition at once, since those ids go out
        of date.
        """
        condition = self.event_condition(search._replace(app_id=None, state=None))
        if not (search.app_id or search.state):
            return condition
        db, pairs = self.db, self._endpoints_and_states(search)
        if len(pairs) < _FEW_PAIRS:
            positions = [
                position
                for app_id, state in pairs
                for position in db.column(
                    "SELECT event_id FROM @deliveries WHERE endpoint_id = :app_id AND :in_state "
                    "ORDER BY state DESC, event_id DESC LIMIT :limit",
                    app_id=app_id,
                    in_state=db.dialect.equals("state", state),
                    limit=PAGE,
                )
            ]
            if len(positions) < PAGE:
                return condition & db.dialect.among("event.id", positions)
            condition &= Sql("event.id <= :newest", newest=max(positions))
        return condition & Sql("(:deliveries LIMIT 1) IS NOT NULL", deliveries=_deliveries(search))

    def request_condition(self, query: Query, name: str, tenant: str | None) -> Sql:
        """Return the SQL condition that a request matches the query, or carried a matching event.

        Unless the query is an id, a request also matches if `name` is its endpoint's app id or
        tenant. With `tenant`, only requests to that tenant's endpoints match.
        """
        dialect = self.db.dialect
        links = Sql(
            "SELECT batch_id FROM @links AS link "
            "WHERE link.position IN (SELECT id FROM @events AS event WHERE :matches)",
            matches=self.event_condition(EventSearch([query], tenant)),
        )
        condition = Sql("request.id IN (:links)", links=links)
        if query.webhook_id:
            condition = Sql("request.webhook_id = :id", id=query.webhook_id)
        elif not (event_id := query.event_id or query.event_id_prefix):
            condition |= _in_text(dialect, "request", query)
            condition |= dialect.equals("request.app_id", to_column(name)) | _sent_to(dialect, name)
        elif not self.db.column(":links LIMIT 1", links=links):
            # No request is linked to this event, but one that stores its whole body may still
            # contain the id.
            condition = dialect.contains("request.body", event_id)
        return condition if tenant is None else condition & _sent_to(dialect, tenant)

    def _newest_matches(
        self, columns: Sql, search: EventSearch, limit: int | None, seconds: float | None
    ) -> Rows:
        """Return these columns of the newest events that match, within `seconds` if it is set."""
        selection = Sql(
            f":columns FROM @events AS event WHERE :matches {_newest_first(search)}"
            f"{_limit_clause(limit)}",
            columns=columns,
            matches=self.page_condition(search),
            limit=limit,
        )
        if seconds is None:
            return self.db.execute(Sql("SELECT :selection", selection=selection)).rows
        return select_within(self.db, seconds, selection)

    def _endpoints_and_states(self, search: EventSearch) -> list[tuple[str, str]]:
        """Return `(app_id, state)` pairs for which the endpoint has a delivery in that state.

        Only the endpoints and states that the search allows are included. At most `_FEW_PAIRS`
        endpoints are returned for each state.
        """
        wanted = ALWAYS if search.sees_all else Sql("all_tenants IS NOT TRUE")
        if search.app_id:
            wanted &= Sql("app_id = :app_id", app_id=search.app_id)
        elif search.tenant:
            wanted &= Sql("tenant = :tenant", tenant=search.tenant) | FOR_ALL_TENANTS
        return [
            (app_id, state)
            for state in ([search.state] if search.state else get_args(State))
            for app_id in self.db.column(
                "SELECT app_id FROM @endpoints AS endpoint WHERE :wanted LIMIT :limit",
                wanted=wanted & has_deliveries(self.db, state),
                limit=_FEW_PAIRS,
            )
        ]


def _newest_first(search: EventSearch) -> str:
    return "ORDER BY id DESC" if search.tenant is None else "ORDER BY tenant DESC, id DESC"


def _limit_clause(limit: int | None) -> str:
    return "" if limit is None else " LIMIT :limit"


def _visible(search: EventSearch) -> Sql:
    """Return the SQL condition that the user who is searching is allowed to see `delivery`."""
    return ALWAYS if search.sees_all else VISIBLE_TO_CUSTOMERS


def _deliveries(search: EventSearch) -> Sql:
    """Return a subquery for the deliveries of `event` that have the search's endpoint and state."""
    filters = {"endpoint_id": search.app_id, "state": search.state}
    wanted = [
        Sql(f"delivery.{name} = :value", value=value) for name, value in filters.items() if value
    ]
    return Sql(
        "SELECT id FROM @deliveries AS delivery WHERE delivery.event_id = event.id AND :wanted",
        wanted=all_of([*wanted, _visible(search)]),
    )


def _has_type(dialect: Dialect, patterns: Sequence[str]) -> Sql:
    """Return the condition that the type of `event` matches one of the patterns."""
    return any_of(dialect.matches_pattern("event.event_type", pattern) for pattern in patterns)


def _sent_to(dialect: Dialect, tenant: str) -> Sql:
    """Return the condition that the `request` row went to one of the tenant's endpoints.

    An endpoint that gets all tenants' events does not count as one of the tenant's endpoints,
    because its requests also hold other tenants' events.
    """
    of_tenant = dialect.equals("tenant", tenant) & Sql("all_tenants IS NOT TRUE")
    return Sql(
        "request.app_id IN (SELECT app_id FROM @endpoints AS recipient WHERE :of_tenant)",
        of_tenant=of_tenant,
    )


def _matches(dialect: Dialect, query: Query) -> Sql:
    """Return the condition that the `event` row matches the query, by id or by text."""
    if query.event_id:
        return Sql("event.event_id = :id", id=query.event_id)
    if prefix := query.event_id_prefix:
        # Unlike LIKE, a range uses the index under any collation. Some collations order letters
        # unusually, so the range alone could include other ids.
        first, last = (prefix.ljust(_EVENT_ID_LENGTH, digit) for digit in "0f")
        return Sql(
            # Without the subquery, SQLite would walk all of the tenant's events.
            "event.id IN (SELECT id FROM @events AS named "
            "WHERE named.event_id BETWEEN :first AND :last AND :has_prefix)",
            first=first,
            last=last,
            has_prefix=dialect.contains("named.event_id", prefix),
        )
    if query.webhook_id:
        return Sql(
            "event.id IN (SELECT link.position FROM @links AS link WHERE link.batch_id = "
            "(SELECT id FROM @requests AS named WHERE named.webhook_id = :id))",
            id=query.webhook_id,
        )
    return _in_text(dialect, "event", query)


def _in_text(dialect: Dialect, alias: Literal["event", "request"], query: Query) -> Sql:
    """Return the SQL condition that the row `alias` contains every term of a search query."""
    column = f"{alias}.search_text"
    # Each of `query.parts` is first tested by its first word alone. That is quicker, and spares
    # most rows the test with REPLACE.
    texts = [*query.phrases, *(part.split()[0] for part in query.parts)]
    # A text with a digit, or a long one, is likely to be rare, and so to end a row's tests early.
    texts.sort(key=lambda text: (any(map(str.isdigit, text)), len(text)), reverse=True)
    # The parts that may need a regular expression come last, since they cost the most.
    parts = sorted(query.parts, key=camel_case.can_be_in_a_name)
    conditions = [
        *(dialect.contains(column, text) for text in texts),
        *(_has_part(dialect, alias, part) for part in parts),
        *(any_of(dialect.contains(column, text) for text in texts) for texts in query.choices),
    ]
    if not conditions:
        return NEVER
    # PostgreSQL's planner estimates the matches from the first test, and CASE hides the others from
    # it. Given them all, it expects so few matches that it reads and sorts all events, even if the
    # newest ones would fill the page.
    first, others = conditions[0], all_of(conditions[1:])
    return first & Sql("CASE WHEN :others THEN 1 = 1 ELSE 1 = 0 END", others=others)


def _has_part(dialect: Dialect, alias: Literal["event", "request"], part: str) -> Sql:
    """Return the condition that the row has `part` as whole words, or inside a camelCase name."""
    as_words = dialect.contains(f"REPLACE({alias}.search_text, '_', ' ')", part)
    if not camel_case.can_be_in_a_name(part):
        return as_words
    matches = dialect.regular_expression.format
    json_start = f"SUBSTR({alias}.body, 1, {camel_case.MAX_CHARACTERS_READ})"
    in_a_name = Sql(matches(json_start), pattern=camel_case.key_pattern(part))
    if alias == "event":
        in_a_name |= Sql(matches("event.event_type"), pattern=camel_case.name_pattern(part))
    has_the_letters = dialect.contains(f"{alias}.search_text", camel_case.joined(part))
    # An event's JSON begins with its type, so the quick test covers the type too.
    has_a_capital = Sql(matches(json_start), pattern=camel_case.quick_pattern(part))
    return as_words | all_of([has_the_letters, has_a_capital, in_a_name])
