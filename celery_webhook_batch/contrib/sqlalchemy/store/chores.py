"""Work that must survive a crash, limits, and deleting what is old or purged."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import Table, exists, func, select

from ....base.paging import PAGE, pages_by_size
from ....hub.records import OWED, Erasure, Notice, Sync, Tombstone
from ....hub.store import rows
from .base import Base, Condition, columns, unlocked


class Chores(Base):
    def add_notices(self, notices: Sequence[Notice]) -> None:
        due = {"due_at": self.now()}
        self.db.insert(self.t.notices, [rows.without_id(one) | due for one in notices])

    def has_notices(self, due_by: datetime) -> bool:
        return bool(self._page(self.t.notices.c.id, self.t.notices.c.due_at <= due_by, 1))

    def take_notice(self, due_by: datetime, until: datetime) -> Notice | None:
        n = self.t.notices.c
        due = (
            columns(self.t.notices, Notice._fields)
            .where(n.due_at <= due_by)
            .order_by(n.due_at, n.id)
        )
        with self.db.transaction():
            for notice in map(Notice._make, self.db.all(unlocked(due.limit(1)))):
                self._set(self.t.notices, notice.id, due_at=until)
                return notice
        return None

    def notices_of(self, app_id: str) -> list[Notice]:
        own = columns(self.t.notices, Notice._fields).where(self.t.notices.c.app_id == app_id)
        return list(map(Notice._make, self.db.all(own.order_by("id"))))

    def finish_notice(self, notice: Notice, again_at: datetime | None) -> None:
        if again_at:
            self._set(self.t.notices, notice.id, due_at=again_at, tries=notice.tries + 1)
        else:
            self._delete(self.t.notices.c.id, [notice.id])

    def add_sync(self, sync: Sync) -> Sync:
        return sync._replace(id=self.db.add(self.t.syncs, rows.without_id(sync)))

    def due_syncs(self, most: int) -> list[Sync]:
        due = columns(self.t.syncs, Sync._fields).where(self.t.syncs.c.due_at <= self.now())
        return list(map(Sync._make, self.db.all(due.order_by("id").limit(most))))

    def delete_sync(self, sync: Sync) -> None:
        self._delete(self.t.syncs.c.id, [sync.id])

    def add_erasure(self, erasure: Erasure) -> Erasure:
        return erasure._replace(id=self.db.add(self.t.erasures, rows.erasure_row(erasure)))

    def erasures(self, most: int) -> list[Erasure]:
        oldest = columns(self.t.erasures, Erasure._fields).order_by("until").limit(most)
        return list(map(rows.erasure_of, self.db.all(oldest)))

    def delete_erasure(self, erasure: Erasure) -> None:
        self._delete(self.t.erasures.c.id, [erasure.id])

    def add_tombstone(self, tombstone: Tombstone) -> Tombstone:
        return tombstone._replace(id=self.db.add(self.t.tombstones, rows.tombstone_row(tombstone)))

    def close_tombstone(self, tombstone_id: int, until: datetime) -> None:
        self._set(self.t.tombstones, tombstone_id, until=until)

    def tombstones(self, since: datetime) -> list[Tombstone]:
        found = columns(self.t.tombstones, Tombstone._fields).where(
            self.t.tombstones.c.until >= since
        )
        return list(map(rows.tombstone_of, self.db.all(found)))

    def take_turn(self, key: str, most: int, seconds: float) -> bool:
        """It writes before it counts, so that callers at the same time see each other."""
        a, now = self.t.actions.c, self.now()
        own = self.db.add(self.t.actions, {"digest": key, "at": now})
        recent = select(func.count()).where(
            a.digest == key, a.at > now - timedelta(seconds=seconds)
        )
        if is_over := self.db.column(recent)[0] > most:
            self._delete(a.id, [own])
        return not is_over

    def give_turn_back(self, key: str) -> None:
        a = self.t.actions.c
        self._delete(
            a.id, filter(None, self.db.column(select(func.max(a.id)).where(a.digest == key)))
        )

    def revoke_links(self, key: str, until: float) -> None:
        r = self.t.revocations.c
        self.db.add(self.t.revocations, {"digest": key, "until": until})
        self._delete_a_page(r.id, (r.digest == key) & (r.until < until))

    def links_revoked_until(self, key: str) -> float | None:
        r = self.t.revocations.c
        last: float | None = self.db.column(select(func.max(r.until)).where(r.digest == key))[0]
        return last

    def prune_events(self, before: datetime, look_again_from: datetime) -> bool:
        e, d, links = self.t.events.c, self.t.deliveries.c, self.t.links.c
        old = select(e.id).where(e.prunable_from < before).order_by(e.prunable_from)
        r = self.t.recoveries.c
        recovery_ahead = exists().where(
            r.endpoint_id == d.endpoint_id, r.position < d.event_id, r.last >= d.event_id
        )
        with self.db.transaction():
            if not (pks := set(self.db.column(unlocked(old.limit(rows.EVENTS_IN_A_PAGE))))):
                return False
            carried = self._each(select(links.position).distinct(), links.position, pks)
            kept = {pk for (pk,) in carried}
            kept |= self._still_needed(pks - kept, d.state.not_in(OWED) & ~recovery_ahead)
            if kept:
                self.db.run(
                    self.t.events.update()
                    .where(self._among(e.id, kept))
                    .values(prunable_from=look_again_from)
                )
            self._delete_events(pks - kept)
        return True

    def prune_requests(self, before: datetime) -> bool:
        b = self.t.requests.c
        old = (
            select(b.id, b.event_count)
            .where(b.last_attempt_at < before)
            .order_by(b.last_attempt_at)
        )
        with self.db.transaction():
            sizes = self.db.all(unlocked(old.limit(PAGE)))
            page = next(pages_by_size(sizes, lambda one: one[1], rows.LINKS_IN_A_PAGE), [])
            self._delete_requests([pk for pk, _ in page])
        return bool(page)

    def prune_keys(self, before: datetime) -> bool:
        t = self.t
        return (
            self._delete_a_page(t.keys.c.digest, t.keys.c.created_at < before)
            | self._delete_a_page(t.actions.c.id, t.actions.c.at < before)
            | self._delete_a_page(t.tombstones.c.id, t.tombstones.c.until < before)
        )

    def prune_recoveries(self, before: datetime) -> bool:
        r = self.t.recoveries.c
        return self._delete_a_page(r.id, (r.created_at < before) & (r.position >= r.last))

    def holds_more_than(self, app_id: str, count: int) -> bool:
        column = rows.to_column(app_id)
        return any(
            self.db.all(select(one).where(self._is(one, column)).offset(count).limit(1))
            for one in (self.t.requests.c.app_id, self.t.deliveries.c.endpoint_id)
        )

    def purge(self, app_id: str) -> int:
        b, d, e = self.t.requests.c, self.t.deliveries.c, self.t.events.c
        column = rows.to_column(app_id)
        while pks := self._page(b.id, self._is(b.app_id, column)):
            with self.db.transaction():
                self._delete_requests(pks)
        own = self._is(d.endpoint_id, column)
        if not self._page(d.id, own, 1):
            return 0
        self.db.run(self.t.recoveries.delete().where(self.t.recoveries.c.endpoint_id == column))
        [owed] = self.db.column(select(func.count()).where(own, d.state.in_(OWED)))
        while positions := self._page(d.event_id, own):
            with self.db.transaction():
                # Or two purges would each leave an event for the other's delivery.
                self._each(select(e.id).order_by(e.id).with_for_update(), e.id, positions)
                self.db.run(
                    self.t.deliveries.delete().where(own, self._among(d.event_id, positions))
                )
                shared = self._each(select(d.event_id).distinct(), d.event_id, positions)
                self._delete_events(set(positions) - {pk for (pk,) in shared})
        return int(owed)

    def _set(self, table: Table, pk: int, **values: Any) -> None:
        self.db.run(table.update().where(table.c.id == pk).values(values))

    def _page(self, column: Any, condition: Condition, length: int = PAGE) -> list[Any]:
        return self.db.column(select(column).where(condition).limit(length))

    def _delete_a_page(self, key: Any, condition: Condition) -> bool:
        if keys := self._page(key, condition):
            self.db.run(key.table.delete().where(condition, key.in_(keys)))
        return bool(keys)
