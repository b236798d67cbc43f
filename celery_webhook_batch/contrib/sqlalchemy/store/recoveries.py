"""Recoveries, and the deliveries that each sends again."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, replace
from datetime import datetime
from typing import Any

from sqlalchemy import Select, func, select

from ....base.paging import pages
from ....hub.records import UNDELIVERED, Recovery, State
from .base import Base, unlocked


def _record(row: Any) -> Recovery:
    values = row._asdict()
    return Recovery(app_id=values.pop("endpoint_id"), **values)


class Recoveries(Base):
    def running_recoveries(self, app_ids: Collection[str]) -> list[Recovery]:
        r = self.t.recoveries.c
        running = select(self.t.recoveries).where(r.position < r.last).order_by(r.id)
        return list(map(_record, self._each(running, r.endpoint_id, app_ids)))

    def measure_recovery(
        self, recovery: Recovery, states: Sequence[State], spared_from: datetime
    ) -> Recovery:
        d = self.t.deliveries.c
        totals: Any = select(func.count(), func.min(d.event_id), func.max(d.event_id))
        query = self._candidates(totals, recovery, spared_from).where(d.state.in_(states))
        [(total, first, last)] = self.db.all(query)
        return replace(recovery, total=total, position=(first or 1) - 1, last=last or 0)

    def add_recovery(self, recovery: Recovery) -> Recovery:
        row = asdict(recovery) | {"endpoint_id": recovery.app_id}
        del row["id"], row["app_id"]
        return replace(recovery, id=self.db.add(self.t.recoveries, row))

    def advance_recovery(self, recovery: Recovery, spared_from: datetime, most: int) -> Recovery:
        d, r = self.t.deliveries.c, self.t.recoveries.c
        ahead = self._candidates(select(d.event_id, d.id), recovery, spared_from)
        # One state at a time, so that each query follows the index.
        queries = (
            ahead.where(d.state == one).order_by(d.event_id).limit(most) for one in recovery.states
        )
        page = sorted(tuple(row) for query in queries for row in self.db.all(query))[:most]
        position, pks = page[-1][0] if len(page) == most else recovery.last, [pk for _, pk in page]
        unmoved = (r.id == recovery.id) & (r.position == recovery.position)
        with self.db.transaction():
            is_ours = self.db.all(unlocked(select(r.id).where(unmoved)))
            if not is_ours or len(self._each(unlocked(select(d.id)), d.id, pks)) < len(pks):
                return recovery
            moved = self.t.recoveries.update().where(unmoved)
            self.db.run(moved.values(position=position, in_line=r.in_line + len(pks)))
            for some in pages(pks):
                self._send_again(self._among(d.id, some), recovery.created_at)
        return replace(recovery, position=position, in_line=recovery.in_line + len(pks))

    def last_recovery(self, app_id: str) -> Recovery | None:
        r = self.t.recoveries.c
        own = select(self.t.recoveries).where(r.endpoint_id == app_id, r.total > 0)
        return next(map(_record, self.db.all(own.order_by(r.id.desc()).limit(1))), None)

    def catch_ups_since(self, moment: datetime) -> list[Recovery]:
        r = self.t.recoveries.c
        recent = select(self.t.recoveries).where(r.only_missed, r.created_at >= moment)
        return list(map(_record, self.db.all(recent.order_by(r.id))))

    def recovery_progress(self, recovery: Recovery) -> tuple[Recovery, dict[State, int]]:
        d = self.t.deliveries.c
        rows = self.db.all(select(self.t.recoveries).where(self.t.recoveries.c.id == recovery.id))
        now = _record(rows[0]) if rows else replace(recovery, position=recovery.last)
        own = select(func.count()).where(
            d.endpoint_id == now.app_id, d.event_id <= now.position, d.resent_at == now.created_at
        )
        return now, {one: self.db.column(own.where(d.state == one))[0] for one in UNDELIVERED}

    def _candidates(
        self, query: Select[Any], recovery: Recovery, spared_from: datetime
    ) -> Select[Any]:
        d, e = self.t.deliveries.c, self.t.events.c
        if recovery.last:
            query = query.where(d.event_id > recovery.position, d.event_id <= recovery.last)
        return query.join_from(self.t.deliveries, self.t.events, e.id == d.event_id).where(
            d.endpoint_id == recovery.app_id,
            e.created_at.between(recovery.since, recovery.until),
            (d.state != "delivered") | d.resent_at.is_(None) | (d.resent_at < spared_from),
        )
