"""The event log."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cache, partial
from itertools import chain
from typing import Any

from sqlalchemy import (
    Executable,
    Integer,
    Select,
    bindparam,
    case,
    exists,
    func,
    literal_column,
    select,
    true,
    union_all,
)

from ....base.paging import STATEMENT_SIZE, pages, pages_by_size
from ....buffer.window import Fate
from ....hub.records import Event, State, Subscriber, Tally, Waiting
from ....hub.store.rows import (
    PARTS_IN_A_UNION,
    SUBSCRIBER_COLUMNS,
    audience_pages,
    event_row,
    subscribers_of,
    waiting_of,
)
from ..database import array_of
from ..tables import Tables
from .base import Condition, columns, for_all_tenants, unlocked
from .keys import Keys

#: The words of events with more characters than this are found beside an event loop.
_QUICKLY_READ = 32_768


# These statements are kept, since they take longer to build than to run.


@cache
def _subscribers(t: Tables) -> Select[Any]:
    own = t.endpoints.c.tenant == bindparam("tenant")
    return columns(t.endpoints, SUBSCRIBER_COLUMNS).where(own | for_all_tenants(t))


@cache
def _deliveries(t: Tables, count: int) -> Executable:
    """For so many pairs of endpoints and events."""
    e, p = t.events.c, t.endpoints.c
    state: Any = case((p.enabled, literal_column("'waiting'")), else_=literal_column("'not_sent'"))
    row = {
        "event_id": e.id,
        "endpoint_id": p.app_id,
        "state": state,
        "generation": literal_column("0"),
    }
    every = select(*(value.label(name) for name, value in row.items())).join_from(
        t.events, t.endpoints, true()
    )
    parts = [
        every.where(
            e.event_id.in_(bindparam(f"events{n}", expanding=True)),
            p.id.in_(bindparam(f"endpoints{n}", expanding=True, literal_execute=True)),
        )
        for n in range(count)
    ]
    query = union_all(*parts) if parts[1:] else parts[0]
    return t.deliveries.insert().from_select(list(row), query)


@cache
def _first_waiting(t: Tables, count: int | None) -> Select[Any]:
    """For so many endpoints; or for any number, in PostgreSQL's arrays."""
    d, e = t.deliveries.c, t.events.c

    def first(app_id: Any, most: Any) -> Any:
        # No state comes after waiting. With `=`, a planner may walk the index on the event alone,
        # and so through every other endpoint's backlog.
        own = select(d.endpoint_id, d.event_id, d.generation, d.is_replay)
        own = own.where(d.endpoint_id == app_id, d.state >= literal_column("'waiting'"))
        return own.order_by(d.state, d.event_id).limit(most)

    if count is None:
        arrays = array_of(d.endpoint_id, "app_ids"), array_of(d.generation, "most")
        asked = func.unnest(*arrays).table_valued("app_id", "most").render_derived()
        w = first(asked.c.app_id, asked.c.most).correlate(asked).lateral()
        source: Any = asked.join(w, true())
    else:
        parts = (
            first(bindparam(f"app{n}"), bindparam(f"most{n}", type_=Integer, literal_execute=True))
            for n in range(count)
        )
        source = w = union_all(*(one.subquery().select() for one in parts)).subquery()
    return (
        select(w.c.endpoint_id, e.event_id, w.c.generation, w.c.is_replay)
        .add_columns(e.id, e.tenant, e.size, e.ordering_digest, e.span)
        .select_from(source.join(t.events, e.id == w.c.event_id))
        .order_by(e.id)
    )


class Events(Keys):
    def subscribers(self, tenant: str) -> list[Subscriber]:
        self.db.write_first()
        rows = self.db.current(_subscribers(self.t), {"tenant": tenant}, key="id")
        return subscribers_of(tenant, rows)

    def add_events(
        self,
        events: Sequence[Event],
        audiences: Mapping[tuple[int, ...], Collection[str]],
        subscribers: Sequence[Subscriber],
        key: str | None,
    ) -> str | None:
        with self.db.transaction():
            if (
                key
                and (first := self._first_event_of(key, events[0].event_id)) != events[0].event_id
            ):
                return first
            for page in pages(events):
                make: Any = partial(list, map(event_row, page))
                is_large = sum(len(one.body) for one in page) > _QUICKLY_READ
                self.db.insert(
                    self.t.events, self.db.aside(make) if is_large else make(), "event_id"
                )
            if self.db.is_mysql:
                self._add_delivery_rows(audiences, {one.id: one for one in subscribers})
            else:
                for some in audience_pages(audiences):
                    self._add_deliveries(some)
        return None

    def _add_deliveries(self, audiences: list[tuple[tuple[int, ...], list[str]]]) -> None:
        values: dict[str, Any] = {}
        for n, (ids, event_ids) in enumerate(audiences):
            values[f"endpoints{n}"], values[f"events{n}"] = ids, event_ids
        self.db.run(_deliveries(self.t, len(audiences)), values)

    def _add_delivery_rows(
        self, audiences: Mapping[tuple[int, ...], Collection[str]], by_id: Mapping[int, Subscriber]
    ) -> None:
        """At MariaDB's usual isolation, INSERT ... SELECT would lock endpoints until the commit."""
        e = self.t.events.c
        pks = dict(self._each(select(e.event_id, e.id), e.event_id, chain(*audiences.values())))
        rows = (
            {"event_id": pks[event_id], "endpoint_id": one.app_id, "generation": 0}
            | {"state": "waiting" if one.enabled else "not_sent"}
            for ids, event_ids in audiences.items()
            for event_id in event_ids
            for one in map(by_id.__getitem__, ids)
        )
        for page in pages(rows):
            self.db.insert(self.t.deliveries, page)

    def events(self, event_ids: Collection[str]) -> list[Event]:
        wanted = set(event_ids)
        rows = self._each(columns(self.t.events, Event._fields), self.t.events.c.event_id, wanted)
        return [Event._make(row) for row in rows if row.event_id in wanted]

    def events_at(self, positions: Collection[int]) -> dict[int, Event]:
        rows = self._each(
            columns(self.t.events, ("id", *Event._fields)), self.t.events.c.id, positions
        )
        return {pk: Event._make(values) for pk, *values in rows}

    def states(self, event_id: str) -> dict[str, State]:
        d = self.t.deliveries.c
        return dict(self.db.all(select(d.endpoint_id, d.state).where(self._of_event(event_id))))

    def waiting(self, most: Mapping[str, int]) -> dict[str, list[Waiting]]:
        if self.db.is_postgres and most:
            arrays = {"app_ids": list(most), "most": list(most.values())}
            return waiting_of(most, self.db.all(_first_waiting(self.t, None), arrays))
        found = []
        for page in pages(most, PARTS_IN_A_UNION):
            # Few sizes of statement, so that few are compiled. No endpoint has the empty id.
            padded = page + [""] * (-len(page) % 8 if len(page) > 4 else 0)
            values: dict[str, Any] = {}
            for n, app_id in enumerate(padded):
                values[f"app{n}"], values[f"most{n}"] = app_id, most.get(app_id, 0)
            found += self.db.all(_first_waiting(self.t, len(padded)), values)
        return waiting_of(most, found)

    def bodies(self, positions: Collection[int]) -> dict[str, str]:
        e = self.t.events.c
        return dict(self._each(select(e.event_id, e.body), e.id, positions))

    def owed(self, app_id: str, state: State) -> Iterator[Event]:
        d, e, after = self.t.deliveries.c, self.t.events.c, 0
        own = select(d.event_id, e.size).join_from(
            self.t.deliveries, self.t.events, e.id == d.event_id
        )
        own = own.where(d.endpoint_id == app_id, d.state == state).order_by(d.event_id).limit(500)
        while sizes := self.db.all(own.where(d.event_id > after)):
            after = sizes[-1][0]
            for page in pages_by_size(sizes, lambda one: one[1], STATEMENT_SIZE):
                yield from (
                    one for _, one in sorted(self.events_at([pk for pk, _ in page]).items())
                )

    def tallies(self, app_ids: Collection[str]) -> dict[str, Tally]:
        p, e = self.t.endpoints.c, self.t.events.c
        query = select(
            p.app_id, self._count("waiting"), self._count("set_aside"), self._first("waiting")
        )
        totals = [row for row in self._each(query, p.app_id, app_ids) if row[1] or row[2]]
        times = dict(
            self._each(select(e.id, e.created_at), e.id, {row[3] for row in totals if row[3]})
        )
        return {
            app_id: Tally(waiting, aside, times.get(first))
            for app_id, waiting, aside, first in totals
        }

    def not_sent(self, app_ids: Collection[str]) -> dict[str, int]:
        p = self.t.endpoints.c
        return dict(self._each(select(p.app_id, self._count("not_sent")), p.app_id, app_ids))

    def first_published(self, app_id: str, state: State) -> datetime | None:
        p, e = self.t.endpoints.c, self.t.events.c
        first = self.db.column(select(self._first(state)).where(p.app_id == app_id))
        return next(
            (at for (at,) in self._each(select(e.created_at), e.id, filter(None, first))), None
        )

    def settle(self, fates: Sequence[Fate]) -> list[Fate]:
        return [left for page in pages(fates) for left in self._settle(page)]

    def _settle(self, fates: Sequence[Fate]) -> list[Fate]:
        d, e = self.t.deliveries.c, self.t.events.c
        query = select(d.endpoint_id, e.event_id, d.id).join_from(
            self.t.events, self.t.deliveries, d.event_id == e.id
        )
        query = query.where(self._among(d.endpoint_id, {one.app_id for one in fates}))
        rows = self._each(query, e.event_id, {one.row.event_id for one in fates})
        pks = {(app_id, event_id): pk for app_id, event_id, pk in rows}
        found = [(pk, one) for one in fates if (pk := pks.get((one.app_id, one.row.event_id)))]
        if not found:
            return []
        with self.db.transaction():
            free = {pk for (pk,) in self._each(unlocked(select(d.id)), d.id, dict(found))}
            groups = defaultdict(list)
            for pk, fate in found:
                if pk in free:
                    groups[fate.state, fate.row.generation].append(pk)
            for (state, generation), its_pks in groups.items():
                waits, is_current = d.state == "waiting", d.generation <= generation
                applies = ~waits | is_current if state == "delivered" else waits & is_current
                self.db.run(
                    self.t.deliveries.update()
                    .where(self._among(d.id, its_pks), applies)
                    .values(state=state)
                )
        return [fate for pk, fate in found if pk not in free]

    def send_again(self, app_id: str, event_id: str | None = None) -> int:
        d = self.t.deliveries.c
        return self._send_again(
            (d.endpoint_id == app_id)
            & (d.state == "set_aside" if event_id is None else self._of_event(event_id))
        )

    def dismiss(self, app_id: str, event_id: str) -> bool:
        d = self.t.deliveries.c
        chosen = self.t.deliveries.update().where(
            d.endpoint_id == app_id,
            self._of_event(event_id),
            d.state.in_(("set_aside", "not_sent")),
        )
        return bool(self.db.run(chosen.values(state="dismissed")).rowcount)

    def hold_events(self, event_ids: Collection[str]) -> tuple[dict[str, int], set[str]]:
        e = self.t.events.c
        # With a column that the index lacks, so that InnoDB locks the row itself.
        rows = self._each(
            unlocked(select(e.event_id, e.id, e.size), shared=True), e.event_id, event_ids
        )
        held = {event_id: pk for event_id, pk, _ in rows}
        others = self._each(
            select(e.event_id), e.event_id, (one for one in event_ids if one not in held)
        )
        return held, {event_id for (event_id,) in others}

    def lock_events(self, event_ids: Collection[str]) -> dict[str, int]:
        e = self.t.events.c
        return dict(self._each(select(e.event_id, e.id).with_for_update(), e.event_id, event_ids))

    def delete_events(self, positions: Collection[int]) -> set[str]:
        d = self.t.deliveries.c
        with self.db.transaction():
            rows = self._each(select(d.endpoint_id).distinct(), d.event_id, positions)
            self._delete_events(positions)
        return {app_id for (app_id,) in rows}

    def delete_delivered(self, event_ids: Collection[str]) -> None:
        d, e = self.t.deliveries.c, self.t.events.c
        unsent = select(e.id).where(~exists().where(self.t.links.c.position == e.id))
        for page in pages(event_ids):
            with self.db.transaction():
                free = {pk for (pk,) in self._each(unlocked(unsent), e.event_id, page)}
                self._delete_events(free - self._still_needed(free, d.state == "delivered"))

    def _of_event(self, event_id: str) -> Condition:
        e = self.t.events.c
        return (
            self.t.deliveries.c.event_id
            == select(e.id).where(e.event_id == event_id).scalar_subquery()
        )

    def _count(self, state: State) -> Any:
        """For a query of endpoints, so that a planner expects no more rows than any of them has."""
        d = self.t.deliveries.c
        own = (d.endpoint_id == self.t.endpoints.c.app_id) & (d.state == state)
        return select(func.count()).where(own).scalar_subquery()
