"""Turns the hub's searches into queries."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import Select, Text, and_, exists, false, func, or_, select

from ....hub.records import LoggedEvent
from ....hub.rows import LOGGED_COLUMNS, logged_events, to_column
from ....hub.searching import Query, Search
from .base import Base, Condition, columns, for_all_tenants


class Finding(Base):
    def matching_events(self, query: Query, tenant: str | None) -> list[str]:
        return self.db.column(
            self._found(select(self.t.events.c.event_id), Search([query], tenant))
        )

    def find_events(self, search: Search, most: int | None) -> list[LoggedEvent]:
        d = self.t.deliveries.c
        rows = self.db.all(self._found(columns(self.t.events, LOGGED_COLUMNS), search).limit(most))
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
        found = select(b.webhook_id).where(condition).order_by(b.last_attempt_at.desc())
        return self.db.column(found.limit(most))

    def _found(self, query: Select[Any], search: Search) -> Select[Any]:
        e, d = self.t.events.c, self.t.deliveries.c
        query = query.where(*map(self._matches, search.queries))
        if search.tenant is not None:
            query = query.where(self._is(e.tenant, search.tenant)).order_by(e.tenant.desc())
        if search.event_type:
            query = query.where(
                func.lower(self._cased(e.event_type)) == func.lower(search.event_type)
            )
        fate = [
            column == value
            for column, value in [(d.endpoint_id, search.app_id), (d.state, search.state)]
            if value
        ]
        if fate:
            query = query.where(exists().where(d.event_id == e.id, *fate, *self._visible(search)))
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

    def _visible(self, search: Search) -> list[Condition]:
        p = self.t.endpoints.c
        hidden = select(p.app_id).where(for_all_tenants(self.t))
        return [] if search.sees_all else [self.t.deliveries.c.endpoint_id.not_in(hidden)]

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
