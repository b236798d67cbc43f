"""Queries on the table of stored endpoints. Credentials are encrypted and decrypted here."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any, Literal

from ...base.concealing import conceals_variables, masked
from ...config import catalogue
from ..endpoints.encryption import decrypted, encrypted, is_encrypted
from ..endpoints.record import CREDENTIALS, FIELDS, EndpointRecord, kind_from_column, kind_to_column
from ..records import Subscriber, digest
from ..tenants.records import Standing
from .adoption import TOKEN
from .database import Rows, as_dict
from .deliveries import has_deliveries
from .keys import lock_key
from .snapshots import current_endpoints, current_endpoints_and_plan
from .sql import ALWAYS, NEVER, Sql, columns_of
from .tenants import Tenants

#: The groups of endpoints that `Endpoints.app_ids` can list. An endpoint is in a group if it:
#:
#: all_tenants  gets every tenant's events
#: held         gets no events from workers, because it is disabled, suspended, paused, gone,
#:              unverified or polling. Each reason is a group too, and excludes the later ones.
#: waiting      is not held, and has waiting deliveries, or unsent ones that it catches up on
#: backlog      has waiting deliveries, whether or not it is held
#: failing      is not held, and is marked as failing
#: set_aside    has deliveries that are set aside
#: troubled     is not polling, and is held, is failing, or has waiting or set-aside deliveries.
#:              Every suspended endpoint is in this group.
#: drained      is marked as failing and is not gone, but has no waiting deliveries
Selection = Literal[
    "all", "all_tenants", "waiting", "held", "disabled", "paused", "gone", "unverified", "polling",
    "backlog", "failing", "set_aside", "troubled", "drained", "suspended",
]  # fmt: skip
#: The groups that have every suspended endpoint, and the groups that have none.
_WITH_SUSPENDED = ("suspended", "held", "troubled")
_WITHOUT_SUSPENDED = ("waiting", "paused", "gone", "unverified", "polling", "failing")

#: How an endpoint subscribes to an event type: by its name, by a pattern such as "order.*", or by
#: taking all types.
Subscription = Literal["name", "pattern", "all"]

#: The condition that an endpoint gets all tenants' events, written as a range. SQLite uses no index
#: for a bare boolean column, and PostgreSQL without statistics expects `= TRUE` to match half of
#: all rows.
FOR_ALL_TENANTS = Sql("endpoint.all_tenants BETWEEN TRUE AND TRUE")
_UNSTOPPED = Sql("(enabled AND paused_by IS NULL)")
_ACTIVE = _UNSTOPPED & Sql("gone_at IS NULL")
_POLLING = _ACTIVE & Sql("kind IS NOT NULL AND kind = 'poll'")
_UNVERIFIED = _ACTIVE & Sql("challenge_due_at IS NOT NULL")
_RUNNING = _ACTIVE & ~_POLLING & ~_UNVERIFIED
_FAILING = Sql("failing_since IS NOT NULL")
_FROM = "FROM @endpoints AS endpoint"
_COLUMNS = columns_of("endpoint", FIELDS)
_ANY_STANDING = "EXISTS (SELECT 1 FROM @tenants)"
_SUBSCRIBER_COLUMNS = (
    *columns_of("endpoint", Subscriber._fields[:-2]),
    "enabled AND paused_by IS NULL AND gone_at IS NULL AND challenge_due_at IS NULL "
    "AND COALESCE(kind, '') <> 'poll'",
    "tenant",
)


def _subscription(patterns: list[str], event_type: str) -> Subscription:
    """Return how an endpoint subscribes to the event type, given that its `patterns` match it.

    The result is "name" if the type itself is listed. Otherwise it is "pattern" if a pattern such
    as `order.*` matches the type, and "all" if the endpoint just takes every type.
    """
    if event_type.casefold() in map(str.casefold, patterns):
        return "name"
    narrower = [pattern for pattern in patterns if pattern != "*"]
    return "pattern" if narrower and catalogue.matches(narrower, event_type) else "all"


class Endpoints(Tenants):
    """The store's operations on stored endpoints.

    Each endpoint is returned with its `standing`, which is its tenant's plan and suspension. The
    two tables are joined in Python and not in SQL. In MySQL, their `tenant` columns can have
    different collations, and comparing them would ignore case.
    """

    #: The `MultiFernet` that encrypts credentials, or `None` if they are stored unencrypted.
    encryption_keys: Any

    def endpoints(self, app_ids: Collection[str]) -> list[EndpointRecord]:
        return self._read_with(app_ids)[0]

    def endpoints_to_flush(
        self, app_ids: Collection[str]
    ) -> tuple[list[EndpointRecord], bool, str | None]:
        """Return these endpoints, whether any erasure is unfinished, and the database's token.

        The token is the random string that distinguishes the original database from a copy. All
        three values come from the same query.
        """
        has_erasures = "EXISTS (SELECT 1 FROM @erasures)"
        endpoints, [is_erasing, token] = self._read_with(app_ids, has_erasures, TOKEN)
        return endpoints, bool(is_erasing), token

    def lock_endpoints(self, app_ids: Collection[str], *, wait: bool) -> list[EndpointRecord]:
        """Lock these endpoints' rows until the transaction ends, and return the endpoints.

        If `wait` is false, skip any endpoint that another transaction has locked.
        """
        db, wanted = self.db, set(app_ids)
        rest = f"{_FROM} WHERE :among{db.dialect.lock if wait else db.dialect.lock_if_free}"
        records = self._records(db.select_among(_COLUMNS, rest, "app_id", sorted(wanted)))
        # A query of its own sees a suspension that ended while the first waited for its locks.
        return self.with_standings([record for record in records if record.app_id in wanted])

    def with_standings(self, endpoints: Sequence[EndpointRecord]) -> list[EndpointRecord]:
        """Return the endpoints with their tenants' present plans and suspensions."""
        tenants = [endpoint.tenant_of_events for endpoint in endpoints]
        standings = self.standings({tenant for tenant in tenants if tenant is not None})
        return [
            endpoint if standing == endpoint.standing else replace(endpoint, standing=standing)
            for endpoint, tenant in zip(endpoints, tenants, strict=True)
            for standing in [Standing() if tenant is None else standings.get(tenant, Standing())]
        ]

    def endpoints_of(self, tenant: str) -> list[EndpointRecord]:
        """Return the tenant's endpoints, oldest first."""
        rows = self.db.select(
            [*_COLUMNS, _ANY_STANDING],
            f"{_FROM} WHERE :of_tenant",
            of_tenant=self.db.dialect.equals("tenant", tenant),
        )
        return self._records_with_standings(rows)

    def lock_for_adding(self, tenant: str, *, to_delete: bool = False) -> list[EndpointRecord]:
        """Keep others from adding an endpoint for the tenant until the transaction ends.

        Return the tenant's endpoints, oldest first. The lock is taken on those endpoints' rows.
        Changing an endpoint locks its row too, so one transaction can both change and add endpoints
        without a deadlock. If the tenant has no endpoint, a row in the table of idempotency keys is
        locked instead.

        Pass `to_delete` if the endpoints will be deleted. Every one of their rows is then sure to
        be locked, including any that was added while this call waited.
        """
        db, of_tenant = self.db, self.db.dialect.equals("tenant", tenant)
        locked_pks, has_key = set[int](), False
        # Read again after each wait for a lock, to see what was added or deleted meanwhile.
        while True:
            rows = current_endpoints(db, _COLUMNS, of_tenant)
            pks = {row[0] for row in rows}
            is_locked = pks <= locked_pks if to_delete else pks & locked_pks
            if is_locked if pks else has_key:
                return self.with_standings(self._records(rows))
            if pks and to_delete and db.dialect.name in ("mariadb", "mysql"):
                # InnoDB locks the index entry through which it finds a row before the row. Others
                # find an endpoint by its app id, and a deletion needs that entry's lock too.
                for _, app_id in sorted((row[0], row[FIELDS.index("app_id")]) for row in rows):
                    db.run(f"SELECT enabled {_FROM} WHERE app_id = :id{db.dialect.lock}", id=app_id)
                locked_pks = pks
            elif pks:
                # Lock by primary key, or MariaDB would also lock the gaps in the index, into which
                # other tenants' endpoints are inserted.
                db.lock_rows("endpoints", pks)
                locked_pks = pks
            else:
                lock_key(db, digest("first endpoint", tenant), tenant)
                has_key = True

    def subscribers(self, tenant: str) -> list[Subscriber]:
        """Return the tenant's endpoints, and the endpoints that get all tenants' events."""
        condition = Sql("(tenant = :tenant OR :for_all)", tenant=tenant, for_all=FOR_ALL_TENANTS)
        rows, plan_types = current_endpoints_and_plan(
            self.db, _SUBSCRIBER_COLUMNS, condition, tenant
        )
        subscribers = []
        for *fields, is_running, owner in rows:
            subscriber = Subscriber._make([*fields, bool(is_running), plan_types])
            if subscriber.all_tenants:
                subscribers.append(subscriber._replace(plan_types=None))
            elif owner == tenant:  # MariaDB's comparison ignores case.
                subscribers.append(subscriber)
        return subscribers

    def subscriptions_to(self, event_type: str) -> dict[str, Subscription]:
        """Return the endpoints that subscribe to the event type, oldest first.

        The result maps each app id to how the endpoint subscribes: by the type's name, by a
        pattern, or to all types. Filters are ignored. Disabled endpoints are included, since they
        can be enabled again.
        """
        rows = self.db.select(columns_of("endpoint", ("id", "app_id", "event_types")), _FROM)
        return {
            app_id: _subscription(patterns, event_type)
            for _, app_id, patterns in sorted(rows, key=lambda row: row[0])
            if catalogue.matches(patterns, event_type)
        }

    def app_ids(self, selection: Selection) -> list[str]:
        """Return the app ids of the endpoints in a named group, such as "paused" or "failing"."""
        waiting, set_aside, not_sent = (
            has_deliveries(self.db, state) for state in ("waiting", "set_aside", "not_sent")
        )
        condition = {
            "all": ALWAYS,
            "all_tenants": FOR_ALL_TENANTS,
            "waiting": _RUNNING & (waiting | (Sql("catches_up") & not_sent)),
            "backlog": waiting,
            "held": ~_RUNNING,
            "disabled": Sql("NOT enabled"),
            "paused": Sql("enabled") & ~_UNSTOPPED,
            "gone": _UNSTOPPED & ~_ACTIVE,
            "unverified": _UNVERIFIED,
            "polling": _POLLING,
            "failing": _RUNNING & _FAILING,
            "set_aside": set_aside,
            "troubled": ~_POLLING & (~_RUNNING | _FAILING | waiting | set_aside),
            "drained": _FAILING & Sql("gone_at IS NULL") & ~waiting,
            "suspended": NEVER,
        }[selection]
        app_ids = self.db.column(f"SELECT app_id {_FROM} WHERE :condition", condition=condition)
        if selection in _WITH_SUSPENDED:
            return [*app_ids, *sorted(self._suspended().difference(app_ids))]
        return self._unless_suspended(app_ids) if selection in _WITHOUT_SUSPENDED else app_ids

    def app_ids_oldest_first(self) -> list[str]:
        return self.db.column(f"SELECT app_id {_FROM} ORDER BY id")

    def outside_formats(self, names: Collection[str]) -> dict[str, str]:
        """Return the format of each enabled endpoint whose format is not in `names`, by app id."""
        rest = f"{_FROM} WHERE enabled AND format NOT IN :names"
        return as_dict(self.db.select(["app_id", "format"], rest, names=tuple(names)))

    def failing_before(self, moment: datetime) -> list[str]:
        """Return the app ids of the endpoints that began to fail or fell silent before `moment`.

        An endpoint is silent if it should poll for events and does not, or if its URL is not
        verified. Paused, disabled and suspended endpoints are left out.
        """
        app_ids = self.db.column(
            f"SELECT app_id {_FROM} "
            "WHERE :unstopped AND (failing_since < :moment OR silent_since < :moment)",
            unstopped=_UNSTOPPED,
            moment=moment,
        )
        return self._unless_suspended(app_ids)

    def due_challenges(self, by: datetime, limit: int) -> list[str]:
        """Return the app ids of endpoints whose URL verification request is due by this time.

        The endpoints that have had the fewest such requests come first. Suspended endpoints are
        left out.
        """
        first_due = partial(
            self.db.column,
            f"SELECT app_id {_FROM} WHERE :active AND challenge_due_at <= :by "
            "ORDER BY challenges, challenge_due_at LIMIT :limit",
            active=_ACTIVE,
            by=by,
        )
        if (app_ids := first_due(limit=limit)) and (suspended := self._suspended()):
            app_ids = first_due(limit=limit + len(suspended))
            return [app_id for app_id in app_ids if app_id not in suspended][:limit]
        return app_ids

    @conceals_variables
    def add_endpoint(self, endpoint: EndpointRecord) -> EndpointRecord:
        """Insert the endpoint, and return it with its row id and its tenant's standing."""
        row = self._row(endpoint, (name for name in FIELDS if name != "id"))
        return self.with_standings([replace(endpoint, id=self.db.add("endpoints", row))])[0]

    @conceals_variables
    def update_endpoints(self, revisions: Sequence[tuple[EndpointRecord, EndpointRecord]]) -> None:
        """Save the changed fields of each `(old, new)` pair. The rows must already be locked."""
        # Group identical changes, since an outage changes thousands of endpoints in the same way.
        by_change = defaultdict(list)
        for old, new in revisions:
            if changes := {name: getattr(new, name) for name in sorted(new.differences(old))}:
                by_change[repr(changes)].append((new, changes.keys()))
        for group in by_change.values():
            self.db.update("endpoints", [new.id for new, _ in group], self._row(*group[0]))

    @conceals_variables
    def rewrite_credentials(self, endpoint: EndpointRecord) -> None:
        """Save an endpoint's credentials again, encrypted with the first of the encryption keys.

        The host of the endpoint's URL is saved too. The caller must have locked the endpoint's row.
        """
        row = self._row(endpoint, CREDENTIALS) | {"host": endpoint.host_of_url}
        self.db.update("endpoints", [endpoint.id], row)

    def delete_endpoint(self, app_id: str) -> None:
        """Delete an endpoint and its jobs. `purge_page` deletes its deliveries and history."""
        with self.db.transaction():
            for table, column in (("recoveries", "endpoint_id"), ("endpoints", "app_id")):
                of_endpoint = self.db.dialect.equals(column, app_id)
                self.db.run(f"DELETE FROM @{table} WHERE :of_endpoint", of_endpoint=of_endpoint)

    def _suspended(self) -> set[str]:
        """Return the app ids of the suspended tenants' enabled endpoints."""
        tenants = self.suspensions().keys()
        columns = columns_of("endpoint", ("app_id", "tenant", "all_tenants"))
        rows = self.db.select_among(columns, f"{_FROM} WHERE enabled AND :among", "tenant", tenants)
        return {
            app_id for app_id, tenant, is_for_all in rows if tenant in tenants and not is_for_all
        }

    def _unless_suspended(self, app_ids: list[str]) -> list[str]:
        suspended = self._suspended() if app_ids else ()
        return [app_id for app_id in app_ids if app_id not in suspended]

    def _read_with(
        self, app_ids: Collection[str], *subqueries: str
    ) -> tuple[list[EndpointRecord], list[Any]]:
        """Return the endpoints with exactly these app ids, and the value of each subquery.

        The subqueries are part of the endpoints' query, so their values are `None` if that finds no
        row.
        """
        columns, wanted = [*_COLUMNS, _ANY_STANDING, *subqueries], set(app_ids)
        rows = self.db.select_among(columns, f"{_FROM} WHERE :among", "app_id", wanted)
        records = self._records_with_standings(rows)
        return (
            [endpoint for endpoint in records if endpoint.app_id in wanted],
            [
                next((row[index] for row in reversed(rows) if row[index]), None)
                for index in range(-len(subqueries), 0)
            ],
        )

    def _records_with_standings(self, rows: Rows) -> list[EndpointRecord]:
        """Convert rows to endpoints, each with its tenant's plan and suspension.

        After the endpoint's columns, each row has the value of `_ANY_STANDING`. That value says
        whether the table of tenants has any row. If it has none, the query for plans and
        suspensions is skipped.
        """
        records = self._records([row[: len(FIELDS)] for row in rows])
        return self.with_standings(records) if any(row[len(FIELDS)] for row in rows) else records

    def _records(self, rows: Rows) -> list[EndpointRecord]:
        """Convert rows to endpoints with decrypted credentials, oldest first.

        The sorting is done here, since MySQL can run out of memory sorting rows with large JSON.
        """
        records = []
        for row in sorted(rows, key=lambda row: row[0]):
            fields = dict(zip(FIELDS, row, strict=True))
            fields["kind"] = kind_from_column(fields["kind"])
            for name in CREDENTIALS:
                if is_encrypted(fields[name]):
                    fields[name] = decrypted(fields[name], self.encryption_keys)
            records.append(EndpointRecord(**fields))
        return records

    def _row(self, endpoint: EndpointRecord, names: Iterable[str]) -> dict[str, Any]:
        """Return the endpoint's named fields as column values, with the credentials encrypted.

        The credentials also get a `repr` that shows only stars, because a framework or Sentry may
        record a query's parameters.
        """
        row = {name: getattr(endpoint, name) for name in names}
        if "kind" in row:
            row["kind"] = kind_to_column(row["kind"])
        for name in row.keys() & CREDENTIALS:
            row[name] = masked(encrypted(row[name], self.encryption_keys))
        return row
