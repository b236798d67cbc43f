"""Customers' endpoints."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from sqlalchemy import Select, exists, select, true
from sqlalchemy.exc import IntegrityError

from ....base.concealing import conceals_variables, masked
from ....base.paging import pages
from ....hub.endpoints.encryption import decrypted, encrypted, is_encrypted
from ....hub.endpoints.record import CREDENTIALS, FIELDS, EndpointRecord
from ....hub.store.protocol import Selection
from .base import Base, Condition, for_all_tenants, unlocked


class Endpoints(Base):
    def endpoints(self, app_ids: Collection[str]) -> list[EndpointRecord]:
        return self._named(self._all(), app_ids)

    def lock_endpoints(self, app_ids: Collection[str], *, wait: bool) -> list[EndpointRecord]:
        return self._named(
            self._all().with_for_update() if wait else unlocked(self._all()), app_ids
        )

    def endpoints_of(self, tenant: str, *, lock: bool = False) -> list[EndpointRecord]:
        own = self._is(self.t.endpoints.c.tenant, tenant)
        if not lock:
            return list(map(self._record, self.db.all(self._all().where(own))))
        # By their keys, or MariaDB would also lock the gaps, where other tenants are added.
        pk = self.t.endpoints.c.id
        pks = [one.id for one in self.db.current(select(pk).where(own), None, "id")]
        self._each(select(pk).order_by(pk).with_for_update(), pk, pks)
        # Read again, to see what was added while it waited.
        found = self.db.current(self._all().where(own), None, "id")
        return [self._record(one) for one in sorted(found, key=lambda one: one.id)]

    def app_ids(self, selection: Selection) -> list[str]:
        p, r = self.t.endpoints.c, self.t.recoveries.c
        unstopped = self._is_unstopped()
        active, failing = unstopped & p.gone_at.is_(None), p.failing_since.is_not(None)
        polling = active & p.kind.is_not(None) & (p.kind == "poll")
        unverified = active & p.challenge_due_at.is_not(None)
        running = active & ~polling & ~unverified
        waiting, set_aside = (self._first(one).is_not(None) for one in ("waiting", "set_aside"))
        condition = {
            "all": true(),
            "all_tenants": for_all_tenants(self.t),
            "waiting": running
            & (waiting | exists().where(r.endpoint_id == p.app_id, r.position < r.last)),
            "held": ~running,
            "disabled": ~p.enabled,
            "paused": p.enabled & ~unstopped,
            "gone": unstopped & ~active,
            "unverified": unverified,
            "polling": polling,
            "failing": running & failing,
            "set_aside": set_aside,
            "troubled": ~polling & (~running | failing | waiting | set_aside),
            "drained": failing & p.gone_at.is_(None) & ~waiting,
        }[selection]
        return self.db.column(select(p.app_id).where(condition))

    def outside_formats(self, names: Collection[str]) -> dict[str, str]:
        p = self.t.endpoints.c
        return dict(
            self.db.all(select(p.app_id, p.format).where(p.enabled, p.format.not_in([*names])))
        )

    def failing_before(self, moment: datetime) -> list[str]:
        p = self.t.endpoints.c
        is_overdue = (p.failing_since < moment) | (p.silent_since < moment)
        return self.db.column(select(p.app_id).where(self._is_unstopped(), is_overdue))

    def due_challenges(self, by: datetime, most: int) -> list[str]:
        p = self.t.endpoints.c
        due = select(p.app_id).where(
            self._is_unstopped(), p.gone_at.is_(None), p.challenge_due_at <= by
        )
        return self.db.column(due.order_by(p.challenges, p.challenge_due_at).limit(most))

    @conceals_variables
    def add_endpoint(self, endpoint: EndpointRecord) -> EndpointRecord:
        row = self._values(endpoint, (name for name in FIELDS if name != "id"))
        same = self._all().where(self.t.endpoints.c.creation_digest == endpoint.creation_digest)
        with self.db.transaction():
            try:
                with self.atomic():
                    return replace(endpoint, id=self.db.add(self.t.endpoints, row))
            except IntegrityError:
                # For update, so that MySQL sees a row that came after this transaction began.
                if earlier := endpoint.creation_digest and self.db.all(same.with_for_update()):
                    return self._record(earlier[0])
                raise

    @conceals_variables
    def update_endpoints(
        self, revisions: Sequence[tuple[EndpointRecord, EndpointRecord]], *, by_person: bool
    ) -> None:
        alike = defaultdict(list)  # In an outage, thousands change in the same way.
        for old, new in revisions:
            if changes := {name: getattr(new, name) for name in sorted(new.differences(old))}:
                alike[repr(changes)].append((new, changes.keys()))
        for same in alike.values():
            self._update([one.id for one, _ in same], self._values(*same[0]))

    @conceals_variables
    def rewrite_credentials(self, endpoint: EndpointRecord) -> None:
        self._update(
            [endpoint.id], self._values(endpoint, CREDENTIALS) | {"host": endpoint.host_of_url}
        )

    def delete_endpoint(self, app_id: str) -> None:
        with self.db.transaction():
            for column in (self.t.recoveries.c.endpoint_id, self.t.endpoints.c.app_id):
                self.db.run(column.table.delete().where(self._is(column, app_id)))

    def _is_unstopped(self) -> Condition:
        return self.t.endpoints.c.enabled & self.t.endpoints.c.paused_by.is_(None)

    def _all(self) -> Select[Any]:
        return select(self.t.endpoints).order_by(self.t.endpoints.c.id)

    def _named(self, query: Select[Any], app_ids: Collection[str]) -> list[EndpointRecord]:
        wanted = set(app_ids)
        rows = self._each(query, self.t.endpoints.c.app_id, wanted)
        return [self._record(row) for row in rows if row.app_id in wanted]

    def _update(self, pks: list[Any], values: dict[str, Any]) -> None:
        for page in pages(pks):
            self.db.run(
                self.t.endpoints.update()
                .where(self._among(self.t.endpoints.c.id, page))
                .values(values)
            )

    def _record(self, row: Any) -> EndpointRecord:
        values = row._asdict()
        for name in CREDENTIALS:
            if is_encrypted(values[name]):
                values[name] = decrypted(values[name], self._encryption_keys)
        return EndpointRecord(**values)

    def _values(self, endpoint: EndpointRecord, names: Iterable[str]) -> dict[str, Any]:
        """Credentials are masked, since a session's engine may log its parameters."""
        values = {name: getattr(endpoint, name) for name in names}
        for name in values.keys() & CREDENTIALS:
            values[name] = masked(encrypted(values[name], self._encryption_keys))
        return values
