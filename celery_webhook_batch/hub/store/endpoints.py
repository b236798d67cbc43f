"""The rows of stored endpoints. Their credentials are encrypted here."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, Literal

from ...base.concealing import conceals_variables, masked
from ..endpoints.encryption import decrypted, encrypted, is_encrypted
from ..endpoints.record import CREDENTIALS, FIELDS, EndpointRecord
from ..records import Subscriber
from .database import Database, Rows, as_dict
from .deliveries import has_deliveries
from .snapshots import current_endpoints
from .sql import ALWAYS, Sql, columns_of

#: all_tenants  it gets every tenant's events
#: waiting      nothing holds it, and it has waiting deliveries or a recovery under way
#: held         it is disabled; or else paused; or else gone; or else unverified or polling. Each
#:              of those is a selection too.
#: failing      nothing holds it, and it counts as failing
#: set_aside    it has deliveries that are set aside
#: troubled     it is held, is failing, or is owed events; and it is not polling
#: drained      it counts as failing and is not gone, but has no waiting deliveries
Selection = Literal[
    "all", "all_tenants", "waiting", "held", "disabled", "paused", "gone", "unverified", "polling",
    "failing", "set_aside", "troubled", "drained",
]  # fmt: skip

#: As a range. SQLite uses no index for a bare column, and until PostgreSQL has statistics, it
#: expects half of all rows to be equal to true.
FOR_ALL_TENANTS = Sql("endpoint.all_tenants BETWEEN TRUE AND TRUE")
_UNSTOPPED = Sql("(enabled AND paused_by IS NULL)")
_ACTIVE = _UNSTOPPED & Sql("gone_at IS NULL")
_POLLING = _ACTIVE & Sql("kind IS NOT NULL AND kind = 'poll'")
_UNVERIFIED = _ACTIVE & Sql("challenge_due_at IS NOT NULL")
_RUNNING = _ACTIVE & ~_POLLING & ~_UNVERIFIED
_FAILING = Sql("failing_since IS NOT NULL")
_RECOVERING = Sql(
    "EXISTS (SELECT 1 FROM @recoveries AS recovery "
    "WHERE recovery.endpoint_id = endpoint.app_id AND recovery.position < recovery.last)"
)
_FROM = "FROM @endpoints AS endpoint"
_COLUMNS = columns_of("endpoint", FIELDS)
_SUBSCRIBER_COLUMNS = columns_of(
    "endpoint",
    [*Subscriber._fields[:-1], "tenant", "paused_by", "gone_at", "challenge_due_at", "kind"],
)


class Endpoints:
    db: Database
    #: A `MultiFernet`, or `None`.
    encryption_keys: Any

    def endpoints(self, app_ids: Collection[str]) -> list[EndpointRecord]:
        return self._named(app_ids, "")

    def lock_endpoints(self, app_ids: Collection[str], *, wait: bool) -> list[EndpointRecord]:
        """Lock them until the transaction ends. Without `wait`, leave out any that is locked."""
        return self._named(app_ids, self.db.dialect.lock if wait else self.db.dialect.lock_if_free)

    def endpoints_of(self, tenant: str, *, lock: bool = False) -> list[EndpointRecord]:
        """Return the tenant's endpoints, oldest first."""
        db, own = self.db, self.db.dialect.equals("tenant", tenant)
        if not lock:
            return self._records(db.select(_COLUMNS, f"{_FROM} WHERE :own", own=own))
        # By their keys, or MariaDB would also lock the gaps, where other tenants are added.
        pks = sorted(pk for (pk,) in current_endpoints(db, ["endpoint.id"], own))
        db.select_among(["id"], f"{_FROM} WHERE :among ORDER BY id{db.dialect.lock}", "id", pks)
        # Read again, to see what was added during the wait for the locks.
        return self._records(current_endpoints(db, _COLUMNS, own))

    def subscribers(self, tenant: str) -> list[Subscriber]:
        """Return the tenant's endpoints, and those for all tenants."""
        condition = Sql("endpoint.tenant = :tenant", tenant=tenant) | FOR_ALL_TENANTS
        found = []
        for row in current_endpoints(self.db, _SUBSCRIBER_COLUMNS, condition):
            *fields, enabled, owner, paused_by, gone_at, challenge_due_at, kind = row
            is_running = enabled and not (
                paused_by or gone_at or challenge_due_at or kind == "poll"
            )
            subscriber = Subscriber._make([*fields, enabled, is_running])
            if owner == tenant or subscriber.all_tenants:  # MariaDB's comparison ignores case.
                found.append(subscriber)
        return found

    def app_ids(self, selection: Selection) -> list[str]:
        waiting, set_aside = (has_deliveries(self.db, state) for state in ("waiting", "set_aside"))
        condition = {
            "all": ALWAYS,
            "all_tenants": FOR_ALL_TENANTS,
            "waiting": _RUNNING & (waiting | _RECOVERING),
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
        }[selection]
        return self.db.column(f"SELECT app_id {_FROM} WHERE :condition", condition=condition)

    def outside_formats(self, names: Collection[str]) -> dict[str, str]:
        """Return, by app id, the format of each enabled endpoint that has none of these."""
        rest = f"{_FROM} WHERE enabled AND format NOT IN :names"
        return as_dict(self.db.select(["app_id", "format"], rest, names=tuple(names)))

    def failing_before(self, moment: datetime) -> list[str]:
        """Return the app ids that have failed or been silent since then, and nobody has stopped."""
        return self.db.column(
            f"SELECT app_id {_FROM} "
            "WHERE :unstopped AND (failing_since < :moment OR silent_since < :moment)",
            unstopped=_UNSTOPPED,
            moment=moment,
        )

    def due_challenges(self, by: datetime, most: int) -> list[str]:
        """Return the app ids that are due for a challenge, first those that have had fewest."""
        return self.db.column(
            f"SELECT app_id {_FROM} WHERE :active AND challenge_due_at <= :by "
            "ORDER BY challenges, challenge_due_at LIMIT :most",
            active=_ACTIVE,
            by=by,
            most=most,
        )

    @conceals_variables
    def add_endpoint(self, endpoint: EndpointRecord) -> EndpointRecord:
        """Store the endpoint. If one has its `creation_digest` already, return that instead."""
        db, row = self.db, self._row(endpoint, (name for name in FIELDS if name != "id"))
        with db.transaction():
            try:
                with db.atomic():
                    return replace(endpoint, id=db.add("endpoints", row))
            except db.connector.duplicate_error:
                # Locked, so that MySQL sees a row that came after this transaction began.
                rest = f"{_FROM} WHERE creation_digest = :digest{db.dialect.lock}"
                for earlier in self._records(
                    db.select(_COLUMNS, rest, digest=row["creation_digest"])
                ):
                    return earlier
                raise

    @conceals_variables
    def update_endpoints(self, revisions: Sequence[tuple[EndpointRecord, EndpointRecord]]) -> None:
        """Write what differs in each pair of a locked endpoint and its new form."""
        alike = defaultdict(list)  # In an outage, thousands change in the same way.
        for old, new in revisions:
            if changes := {name: getattr(new, name) for name in sorted(new.differences(old))}:
                alike[repr(changes)].append((new, changes.keys()))
        for group in alike.values():
            self.db.update("endpoints", [new.id for new, _ in group], self._row(*group[0]))

    @conceals_variables
    def rewrite_credentials(self, endpoint: EndpointRecord) -> None:
        """Write a locked endpoint's credentials and host again, so that the first key applies."""
        row = self._row(endpoint, CREDENTIALS) | {"host": endpoint.host_of_url}
        self.db.update("endpoints", [endpoint.id], row)

    def delete_endpoint(self, app_id: str) -> None:
        """Delete it with its recoveries. Its deliveries and its history stay until `purge`."""
        with self.db.transaction():
            for table, column in (("recoveries", "endpoint_id"), ("endpoints", "app_id")):
                own = self.db.dialect.equals(column, app_id)
                self.db.run(f"DELETE FROM @{table} WHERE :own", own=own)

    def _named(self, app_ids: Collection[str], lock: str) -> list[EndpointRecord]:
        wanted = set(app_ids)
        rows = self.db.select_among(
            _COLUMNS, f"{_FROM} WHERE :among{lock}", "app_id", sorted(wanted)
        )
        return [endpoint for endpoint in self._records(rows) if endpoint.app_id in wanted]

    def _records(self, rows: Rows) -> list[EndpointRecord]:
        """Read endpoints, and sort them here: MySQL can run out of memory sorting large JSON."""
        records = []
        for row in sorted(rows, key=lambda row: row[0]):
            fields = dict(zip(FIELDS, row, strict=True))
            for name in CREDENTIALS:
                if is_encrypted(fields[name]):
                    fields[name] = decrypted(fields[name], self.encryption_keys)
            records.append(EndpointRecord(**fields))
        return records

    def _row(self, endpoint: EndpointRecord, names: Iterable[str]) -> dict[str, Any]:
        """Credentials are masked, since a framework or Sentry may record a query's parameters."""
        row = {name: getattr(endpoint, name) for name in names}
        for name in row.keys() & CREDENTIALS:
            row[name] = masked(encrypted(row[name], self.encryption_keys))
        return row
