"""Turns the hub's searches into queries."""

from collections.abc import Collection
from typing import Any, get_args

from sqlalchemy import Select, Text, and_, false, func, or_, select

from ....base.paging import PAGE
from ....hub.records import LoggedEvent, State
from ....hub.search.searching import Query, Search
from ....hub.store.rows import FEW_FATES, LOGGED_COLUMNS, logged_events, to_column
from .base import Base, Condition, columns, for_all_tenants


class Finding(Base):
    def matching_events(self, query: Query, tenant: str | None) -> list[str]:
        return self.db.column(
            self._found(select(self.t.events.c.event_id), Search([query], tenant))
        )

    def find_events(
        self, search: Search, most: int | None, length: int | None = None
    ) -> list[LoggedEvent]:
        d, body = self.t.deliveries.c, self.t.events.c.body
        query = columns(self.t.events, LOGGED_COLUMNS).add_columns(
            body if length is None else func.substr(body, 1, length)
        )
        rows = self.db.all(self._found(query.where(*self._with_fate(search)), search).limit(most))
        own = (
            select(d.event_id, d.endpoint_id, d.state).where(*self._visible(search)).order_by(d.id)
        )
        return logged_events(rows, self._each(own, d.event_id, (row[0] for row in rows)))

    def find_requests(
        self, query: Query, app_ids: Collection[str], tenant: str | None, most: int | None
    ) -> list[str]:
        """The webhook ids of those that match, carried an event that does, or are of these apps."""
        b, links = self.t.requests.c, self.t.links.c
        events = self._found(select(self.t.events.c.id), Search([query], tenant)).order_by(None)
        carrying = b.id.in_(select(links.batch_id).where(links.position.in_(events)))
        condition = b.webhook_id == query.webhook_id if query.webhook_id else carrying
        if not (query.webhook_id or query.event_id):
            named = (self._is(b.app_id, to_column(one)) for one in app_ids)
            condition = or_(carrying, self._in_text(b.search_text, query), *named)
        found = select(b.webhook_id).order_by(b.last_attempt_at.desc()).limit(most)
        if tenant is not None:
            p = self.t.endpoints.c
            found = found.where(b.app_id.in_(select(p.app_id).where(self._is(p.tenant, tenant))))
        webhook_ids = self.db.column(found.where(condition))
        if query.event_id and not webhook_ids:  # A request that has its whole body may have it.
            return self.db.column(found.where(self._has(b.body, query.event_id)))
        return webhook_ids

    def _found(self, query: Select[Any], search: Search) -> Select[Any]:
        e = self.t.events.c
        query = query.where(*map(self._matches, search.queries))
        if search.tenant is not None:
            query = query.where(self._is(e.tenant, search.tenant)).order_by(e.tenant.desc())
        if search.event_type:
            query = query.where(
                func.lower(self._cased(e.event_type)) == func.lower(search.event_type)
            )
        if search.since:
            query = query.where(e.created_at >= search.since, e.prunable_from >= search.since)
        if search.until:
            query = query.where(e.created_at <= search.until)
        if search.before:
            other = self.t.events.alias().c
            query = query.where(
                e.id < select(other.id).where(other.event_id == search.before).scalar_subquery()
            )
        return query.order_by(e.id.desc())

    def _with_fate(self, search: Search) -> list[Condition]:
        """It asks at once whether such deliveries are few or many.

        A planner takes an endpoint and a state for independent, so beside another endpoint's
        backlog it would expect many rows, and read the whole table to find none.
        """
        if not (search.app_id or search.state):
            return []
        d, e, p = self.t.deliveries.c, self.t.events.c, self.t.endpoints.c
        endpoints, shared = select(p.app_id).limit(FEW_FATES), for_all_tenants(self.t)
        if not search.sees_all:
            endpoints = endpoints.where(p.all_tenants.is_(None) | ~shared)
        if search.app_id:
            endpoints = endpoints.where(p.app_id == search.app_id)
        elif search.tenant:
            endpoints = endpoints.where((p.tenant == search.tenant) | shared)
        pairs = [
            (app_id, state)
            for state in ([search.state] if search.state else get_args(State))
            for app_id in self.db.column(endpoints.where(self._first(state).is_not(None)))
        ]
        bounds = []
        if len(pairs) < FEW_FATES:
            newest = select(d.event_id).order_by(d.state.desc(), d.event_id.desc()).limit(PAGE)
            positions = [
                position
                for app_id, state in pairs
                for position in self.db.column(
                    newest.where(d.endpoint_id == app_id, self._is(d.state, state))
                )
            ]
            if len(positions) < PAGE:
                return [self._among(e.id, positions)]
            bounds = [e.id <= max(positions)]
        given = [(d.endpoint_id, search.app_id), (d.state, search.state)]
        fate = [column == value for column, value in given if value]
        own = select(d.id).where(d.event_id == e.id, *fate, *self._visible(search)).limit(1)
        return [*bounds, own.scalar_subquery().is_not(None)]

    def _visible(self, search: Search) -> list[Condition]:
        p = self.t.endpoints.c
        its = select(p.id).where(
            p.app_id == self.t.deliveries.c.endpoint_id, p.all_tenants.is_not(True)
        )
        return [] if search.sees_all else [its.scalar_subquery().is_not(None)]

    def _matches(self, query: Query) -> Condition:
        e, links, b = self.t.events.c, self.t.links.c, self.t.requests.alias()
        if query.event_id:
            return e.event_id == query.event_id
        if query.webhook_id:
            request = select(b.c.id).where(b.c.webhook_id == query.webhook_id).scalar_subquery()
            return e.id.in_(select(links.position).where(links.batch_id == request).correlate(None))
        return self._in_text(e.search_text, query)

    def _in_text(self, column: Any, query: Query) -> Condition:
        divided = func.replace(column, "_", " ", type_=Text)
        # The first test of a part is quicker, and spares most rows the second.
        texts = [*query.phrases, *(part.split()[0] for part in query.parts)]
        conditions = [
            *(self._has(column, text) for text in texts),
            *(self._has(divided, part) for part in query.parts),
            *(or_(*(self._has(column, one) for one in some)) for some in query.choices),
        ]
        return and_(*conditions) if conditions else false()
