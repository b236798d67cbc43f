"""Queries that find and delete the rows of a tenant that is being erased.

`hub/erasure/tenant_erasure.py` describes the job, and what its row's columns mean.

The job also needs the app ids of the endpoints that it has deleted. Each is kept in a row of the
table of jobs, with the kind `erased_endpoint`. Such a row's `tenant` is the digest of the tenant's
name, and its `position` is an `EndpointStep`.
"""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from enum import IntEnum

from ...base.paging import PAGE
from ..records import Job, digest
from .database import Database
from .history import from_column, to_column
from .pruning import delete_some_requests
from .schema import TABLES
from .sql import NEVER, Sql, any_of

#: These limits keep each page's transaction short.
_EVENTS_IN_A_PAGE, _DELIVERIES_IN_A_PAGE = 500, 5000
_ERASED = "FROM @recoveries AS recovery WHERE kind = 'erased_endpoint' AND tenant = :key"


class EndpointStep(IntEnum):
    """What a tenant's erasure has to delete next for one of the tenant's endpoints."""

    REDIS = 0
    HISTORY = 1
    NOTHING = 2


class TenantErasures:
    """The store's operations for erasing a tenant. A `job` argument is the erasure's job."""

    db: Database

    def delete_endpoints(self, app_ids: Collection[str]) -> None:
        """Delete these endpoints, which the caller has locked, and their jobs."""
        for table, column in (("recoveries", "endpoint_id"), ("endpoints", "app_id")):
            self.db.delete(table, "id", self.db.row_ids(table, column, app_ids))

    def lately_deleted_endpoints(self, tenant: str, since: datetime) -> list[str]:
        """Return the app ids of the tenant's endpoints that have been deleted since `since`.

        They are read from the audit log. Endpoints that got all tenants' events are left out.
        """
        return self.db.column(
            "SELECT app_id FROM @audit AS entry WHERE :of_tenant AND at >= :since "
            "AND action = 'delete' AND app_id IS NOT NULL AND is_internal IS NOT TRUE",
            of_tenant=self.db.dialect.equals("tenant", tenant),
            since=since,
        )

    def last_row_id(self, table: str, tenant: str) -> int:
        """Return the row id of the tenant's latest event or audit entry, or 0 if it has none."""
        latest = f"SELECT id FROM @{table} WHERE :of_tenant ORDER BY tenant DESC, id DESC LIMIT 1"
        of_tenant = self.db.dialect.equals("tenant", tenant)
        return int(max(self.db.column(latest, of_tenant=of_tenant), default=0))

    def has_rows_of(self, tenant: str) -> bool:
        """Return whether the tenant has an endpoint, an event, an audit entry, usage or a plan."""
        of_tenant = self.db.dialect.equals("tenant", tenant)
        conditions = dict.fromkeys(["events", "audit", "usage"], of_tenant) | {
            "endpoints": self._own_endpoints(tenant),
            "tenants": Sql("digest = :key", key=digest(tenant)),
        }
        return any(self._has_any(table, condition) for table, condition in conditions.items())

    def is_name_in_use(self, tenant: str) -> bool:
        """Return whether a new tenant has started to use the name of a tenant that is being erased.

        That is so if an endpoint now belongs to a tenant with that name. It is also so if the audit
        log for that name mentions an endpoint which is not one of the erased tenant's.
        """
        mentions = Sql("app_id IS NOT NULL AND is_internal IS NOT TRUE")
        is_new = Sql(f"app_id NOT IN (SELECT endpoint_id {_ERASED})", key=digest(tenant))
        return self._has_any("endpoints", self._own_endpoints(tenant)) or self._has_any(
            "audit", self.db.dialect.equals("tenant", tenant) & mentions & is_new
        )

    def positions_being_erased(self, tenants: Mapping[int, str]) -> set[int]:
        """Return the row ids of the events that a running erasure of their tenant will erase.

        `tenants` has the tenant of each event to ask about, by the event's row id.
        """
        by_key = {digest(tenant): tenant for tenant in set(tenants.values())}
        rest = "FROM @recoveries AS recovery WHERE :among"
        rows = self.db.select_among(["endpoint_id", "recovery.last"], rest, "endpoint_id", by_key)
        last = {by_key[key]: position for key, position in rows}
        return {position for position, name in tenants.items() if position <= last.get(name, 0)}

    def events_being_erased(self, event_ids: Collection[str]) -> list[str]:
        """Return the ids, among these, that a running erasure of their tenant is going to erase."""
        rest = "FROM @events WHERE :among"
        rows = self.db.select_among(["id", "tenant", "event_id"], rest, "event_id", event_ids)
        erased = self.positions_being_erased({position: tenant for position, tenant, _ in rows})
        return [event_id for position, _, event_id in rows if position in erased]

    def delete_standing(self, tenant: str) -> None:
        """Delete the tenant's plan and suspension."""
        db, rest = self.db, "FROM @tenants WHERE digest = :key"
        # Deleting a row that does not exist would make InnoDB lock a gap in the index.
        db.delete("tenants", "digest", db.column(f"SELECT digest {rest}", key=digest(tenant)))

    def delete_usage(self, tenant: str) -> None:
        """Delete all of the tenant's usage, including rows that a worker is merging just now."""
        of_tenant = self.db.dialect.equals("tenant", tenant)
        while pks := self.db.column("SELECT id FROM @usage WHERE :own", own=of_tenant):
            self.db.delete("usage", "id", sorted(pks))

    def add_erased_endpoints(self, job: Job, app_ids: Collection[str]) -> None:
        """Add these endpoints to those that the job erases."""
        row = dict.fromkeys(["since", "until", "created_at"], job.since) | {
            **dict.fromkeys(["total", "in_line"], 0),
            "kind": "erased_endpoint",
            "tenant": job.app_id,
            "everything": False,
            "position": EndpointStep.REDIS.value,
            "last": EndpointStep.NOTHING.value,
        }
        new = sorted(set(app_ids).difference(self.erased_endpoints(job)))
        self.db.insert("recoveries", [row | {"endpoint_id": app_id} for app_id in new])

    def erased_endpoints(self, job: Job, step: EndpointStep | None = None) -> dict[str, int]:
        """Return the endpoints that the job erases. With `step`, return only those at that step.

        The result maps each app id to the id of the row that tracks the endpoint's erasure.
        """
        rows = self.db.select(["endpoint_id", "id", "position"], _ERASED, key=job.app_id)
        return {app_id: pk for app_id, pk, position in rows if step in (None, position)}

    def set_endpoint_step(self, row_ids: Collection[int], step: EndpointStep) -> None:
        self.db.update("recoveries", row_ids, {"position": step.value})

    def forget_erased_endpoints(self, row_ids: Collection[int]) -> None:
        self.db.delete("recoveries", "id", row_ids)

    def delete_pending_work(self, app_ids: Collection[str]) -> None:
        """Delete the work that is pending for these deleted endpoints.

        That is their unsent mails, their pending updates of Redis, and their jobs.
        """
        db = self.db
        for table in ("notices", "syncs"):
            db.delete(table, "id", db.row_ids(table, "app_id", app_ids))
        rest = "FROM @recoveries WHERE :among AND COALESCE(kind, '') <> 'erased_endpoint'"
        db.delete("recoveries", "id", db.column_among("id", rest, "endpoint_id", app_ids))

    def delete_request_page(self, app_ids: Collection[str]) -> bool:
        """Delete one page of these endpoints' recorded requests. Return whether none are left.

        Pass only a few app ids, since each adds a condition to the query.
        """
        sizes = self.db.select(
            ["id", "event_count"],
            "FROM @requests WHERE :of_endpoints LIMIT :limit",
            of_endpoints=any_of(self.db.dialect.equals("app_id", name) for name in app_ids),
            limit=PAGE,
        )
        return len(delete_some_requests(self.db, sizes)) == len(sizes) < PAGE

    def next_tenant_events(self, job: Job) -> tuple[list[int], bool]:
        """Return the row ids of the tenant's next events, and whether more events may follow."""
        db = self.db
        positions = db.column(
            "SELECT id FROM @events WHERE :of_tenant AND :prefix AND id > :after "
            "ORDER BY tenant, id LIMIT :limit",
            of_tenant=db.dialect.equals("tenant", job.tenant),
            prefix=db.dialect.index_prefix("tenant", job.tenant),
            after=job.position,
            limit=_EVENTS_IN_A_PAGE,
        )
        # An event can have a delivery to each of a thousand endpoints.
        for last in db.column(
            "SELECT event_id FROM @deliveries WHERE :among ORDER BY event_id LIMIT 1 OFFSET :most",
            among=db.dialect.among("event_id", positions),
            most=_DELIVERIES_IN_A_PAGE,
        ):
            return [position for position in positions if position <= last], True
        return positions, len(positions) == _EVENTS_IN_A_PAGE

    def late_commits(self, job: Job, positions: Collection[int]) -> list[int]:
        """Return those of the given event row ids that belong to the erased tenant.

        The given events were stored after `erase_tenant` was called, so they may instead belong to
        a new tenant with the same name. An event belongs to the erased tenant in any of these
        cases:

        - It has a delivery to one of the erased endpoints.
        - It was published before `erase_tenant` was called, and has no delivery to an endpoint of
          the new tenant.
        - It has no delivery at all, it was published before the transaction of `erase_tenant`
          committed, and no new tenant uses the name.
        """
        if not positions:
            return []
        delivery = "SELECT 1 FROM @deliveries AS delivery WHERE delivery.event_id = event.id"
        unwanted = Sql(f"created_at <= :until AND NOT EXISTS ({delivery})", until=job.until)
        return self.db.column_among(
            "id",
            "FROM @events AS event WHERE :among AND (:unwanted "
            f"OR EXISTS ({delivery} AND delivery.endpoint_id IN (SELECT endpoint_id {_ERASED})) "
            f"OR created_at <= :since AND NOT EXISTS ({delivery} "
            "AND delivery.endpoint_id IN (SELECT app_id FROM @endpoints WHERE :own)))",
            "id",
            positions,
            unwanted=NEVER if self.is_name_in_use(job.tenant) else unwanted,
            key=job.app_id,
            since=job.since,
            own=self._own_endpoints(job.tenant),
        )

    def count_tenant_events(self, tenant: str, after: int, through: int, most: int) -> int:
        """Count the tenant's events in this range of row ids, but no more than `most`."""
        [count] = self.db.column(
            "SELECT COUNT(*) FROM (SELECT id FROM @events WHERE :of_tenant AND id > :after "
            "AND id <= :through ORDER BY tenant, id LIMIT :most) AS counted",
            of_tenant=self.db.dialect.equals("tenant", tenant),
            after=after,
            through=through,
            most=most,
        )
        return int(count)

    def delete_keys_of_events(self, job: Job, event_ids: Collection[str]) -> None:
        rest = "FROM @keys WHERE tenant_digest = :key AND :among"
        keys = self.db.column_among("digest", rest, "event_id", event_ids, key=job.app_id)
        self.db.delete("keys", "digest", keys)

    def delete_account_page(self, job: Job, limit_keys: Sequence[str]) -> bool:
        """Delete one page of the tenant's rows from one of four tables.

        The tables hold the audit entries, the idempotency keys, the counts for rate limits, and the
        usage. `limit_keys` are the keys under which the tenant's rate limits are counted. Return
        whether any row was found.
        """
        db, times = self.db, {"since": job.since, "until": job.until}
        of_tenant = db.dialect.equals("tenant", job.tenant)
        is_in_use = self.is_name_in_use(job.tenant)
        old_entries = Sql(
            "(id <= :last OR at <= :since OR :about_old_events "
            f"OR app_id IN (SELECT endpoint_id {_ERASED})) "
            "AND NOT EXISTS (SELECT 1 FROM @endpoints AS endpoint "
            "WHERE endpoint.app_id = entry.app_id)",
            last=job.first_position,
            about_old_events=NEVER if is_in_use else Sql("action = 'erase'"),
            key=job.app_id,
            **times,
        )
        if self._delete_free_rows("audit", of_tenant & old_entries):
            return True
        keys = Sql("tenant_digest = :key", key=job.app_id)
        old_keys = Sql("created_at <= :since", **times)
        counts = db.dialect.among("digest", limit_keys)
        if is_in_use:
            conditions = {
                "keys": keys & old_keys,
                "limited_actions": counts & Sql("at <= :since", **times),
            }
        else:
            old_keys |= Sql(
                "created_at <= :until AND NOT EXISTS "
                "(SELECT 1 FROM @events AS event WHERE event.event_id = publish_key.event_id)",
                **times,
            )
            conditions = {"keys": keys & old_keys, "limited_actions": counts, "usage": of_tenant}
        return any(self._delete_free_rows(*pair) for pair in conditions.items())

    def remove_from_tombstones(self, app_ids: Collection[str], label: str) -> None:
        """Remove these app ids from all tombstones, and delete any tombstone that has none left.

        A tombstone is a row that keeps erased events from being recorded in the history again. The
        erasure marks the tombstones that it adds by putting `label` in their lists of app ids.
        Those tombstones are always deleted.
        """
        unneeded, removed = [], set(app_ids)
        for pk, stored in self.db.select(
            ["id", "tombstone.app_ids"], "FROM @tombstones AS tombstone"
        ):
            kept = [name for name in stored if from_column(name) not in removed]
            if to_column(label) in stored or (stored and not kept):
                unneeded.append(pk)
            elif kept != stored:
                self.db.update("tombstones", [pk], {"app_ids": kept})
        self.db.delete("tombstones", "id", unneeded)

    def remove_from_deletions(self, tenant: str) -> None:
        """Blank the erased tenant's name in every job of the kind `delete`.

        Such a job deletes the rows that a deleted endpoint has left behind, and has a tenant's name
        in its `tenant` column. The job itself must be kept. Its endpoint may have received all
        tenants' events, in which case the job still has other tenants' rows to delete.
        """
        pks = self.db.column(
            "SELECT id FROM @recoveries WHERE kind = 'delete' AND :of_tenant",
            of_tenant=self.db.dialect.equals("tenant", tenant),
        )
        self.db.update("recoveries", pks, {"tenant": ""})

    def _own_endpoints(self, tenant: str) -> Sql:
        return self.db.dialect.equals("tenant", tenant) & Sql("all_tenants IS NOT TRUE")

    def _has_any(self, table: str, condition: Sql) -> bool:
        return bool(
            self.db.column(f"SELECT 1 FROM @{table} WHERE :wanted LIMIT 1", wanted=condition)
        )

    def _delete_free_rows(self, table: str, condition: Sql) -> bool:
        """Delete up to one page of the rows that meet the condition. Return whether any were found.

        A row that another transaction has locked counts as found, but is left for a later call.
        """
        db, key = self.db, TABLES[table].key
        rows = f"FROM @{table} AS {TABLES[table].alias} WHERE :wanted"
        found = db.column(f"SELECT {key} {rows} LIMIT :limit", wanted=condition, limit=PAGE)
        # Test the condition again, since `publish` may have taken over an idempotency key.
        among = db.dialect.among(key, db.lock_free_rows(table, found))
        db.delete(table, key, db.column(f"SELECT {key} {rows}", wanted=among & condition))
        return bool(found)
