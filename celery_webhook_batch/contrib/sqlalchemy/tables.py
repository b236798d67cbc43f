"""The hub's tables. They have the names, the columns and the indexes of the Django app's.

The project's metadata gets plain types only, so that its migrations need nothing of ours. Queries
use a second copy, whose types convert times.
"""

from collections.abc import Sequence
from datetime import datetime, timezone
from functools import cache
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Dialect,
    Double,
    Index,
    Integer,
    MetaData,
    SmallInteger,
    String,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
)
from sqlalchemy.dialects import mysql
from sqlalchemy.schema import conv

from ...errors import ConfigurationError

_PREFIX = "webhook_batch_"
_MYSQL = ("mysql", "mariadb")
_TEXT = Text().with_variant(mysql.LONGTEXT(), *_MYSQL)
_TIME = DateTime(timezone=True).with_variant(mysql.DATETIME(fsp=6), *_MYSQL)
_JSON = JSON(none_as_null=True)


class _Utc(TypeDecorator[datetime]):
    """MariaDB and SQLite keep no zone."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        if value is None or dialect.name == "postgresql":
            return value
        return value.astimezone(timezone.utc).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        if value is None:
            return None
        return (
            value.astimezone(timezone.utc) if value.tzinfo else value.replace(tzinfo=timezone.utc)
        )


class Tables:
    """`hub.records` and `hub.endpoints.record` say what the columns mean."""

    def __init__(self, metadata: MetaData, schema: str | None, time: Any) -> None:
        self._metadata, self.schema = metadata, schema
        self.all: list[Table] = []
        self.endpoints = self._table(
            "webhookendpoint",
            dict(
                app_id=String(35), tenant=String(255), url=_TEXT, description=String(255),
                secret=_TEXT, retired_secrets=_JSON, headers=_JSON, event_types=_JSON,
                enabled=Boolean, disabled_reason=_TEXT, created_at=time,
            ),
            optional=dict(
                oauth2=_JSON, client_cert=_TEXT, ca_cert=_TEXT, format=String(64), filter=_JSON,
                all_tenants=Boolean, metadata=_JSON, paused_by=String(8), disabled_by=String(8),
                creation_digest=String(32), host=String(270), notify_email=String(254),
                set_aside_mailed_at=time, failing_since=time, last_error=_TEXT, gone_at=time,
                is_told_failing=Boolean, told_at=_JSON, envelope=Boolean, max_events=Integer,
                max_bytes=Integer, concurrency=SmallInteger, rate_limit=String(32),
                set_aside_after=Double, success_statuses=_JSON, notify_language=String(35),
                kind=String(4), is_rest_hook=Boolean, polled_at=time, challenge_due_at=time,
                challenges=Integer, silent_since=time,
            ),
            unique=["app_id", "creation_digest"],
            indexes=["tenant", "all_tenants"],
        )  # fmt: skip
        self.events = self._table(
            "webhookevent",
            dict(
                event_id=String(36), tenant=String(255), event_type=String(255), created_at=time,
                body=_TEXT, size=Integer, search_text=_TEXT, ordering_digest=String(16),
                span=String(48), prunable_from=time,
            ),
            unique=["event_id"],
            indexes=["prunable_from", "tenant id"],
        )  # fmt: skip
        self.deliveries = self._table(
            "delivery",
            dict(event_id=BigInteger, endpoint_id=String(35), state=String(9), generation=Integer),
            optional=dict(resent_at=time, is_replay=Boolean),
            indexes=["event_id", "endpoint_id state event_id"],
        )
        self.keys = self._table(
            "publishkey",
            dict(event_id=String(36), created_at=time),
            indexes=["created_at"],
            key=Column("digest", String(32), primary_key=True),
        )
        self.recoveries = self._table(
            "recovery",
            dict(
                endpoint_id=String(35), since=time, until=time, everything=Boolean, created_at=time,
                total=BigInteger, position=BigInteger, last=BigInteger, in_line=BigInteger,
            ),
            optional=dict(only_missed=Boolean),
            indexes=["endpoint_id"],
        )  # fmt: skip
        self.requests = self._table(
            "sentbatch",
            dict(
                webhook_id=String(36), app_id=String(765), body=_TEXT, event_count=Integer,
                delivered=Boolean, last_result=_TEXT, last_attempt_at=time,
            ),
            optional=dict(
                time_ms=BigInteger, search_text=_TEXT, format=String(64), rendered=_TEXT,
                is_replaced=Boolean,
            ),
            unique=["webhook_id"],
            indexes=["last_attempt_at", "app_id last_attempt_at"],
        )  # fmt: skip
        self.links = self._table(
            "sentevent",
            dict(batch_id=BigInteger, position=BigInteger),
            indexes=["batch_id", "position"],
        )
        self.attempts = self._table(
            "batchattempt",
            dict(
                batch_id=BigInteger, at=time, delivered=Boolean, error=_TEXT, duration=Double,
                response=_TEXT,
            ),
            optional=dict(status=SmallInteger, is_erased=Boolean, host=String(270)),
            indexes=["batch_id"],
        )  # fmt: skip
        self.syncs = self._table(
            "pendingsync", dict(app_id=String(35), due_at=time), dict(ends_any_pause=Boolean)
        )
        self.notices = self._table(
            "pendingnotice",
            dict(
                app_id=String(35), kind=String(16), address=String(254), error=_TEXT,
                tries=SmallInteger, due_at=time,
            ),
            indexes=["due_at", "app_id"],
        )  # fmt: skip
        self.erasures = self._table(
            "pendingerasure",
            dict(event_ids=_JSON, webhook_ids=_JSON, until=time),
            optional=dict(digests=_JSON, tombstone=BigInteger),
        )
        self.tombstones = self._table(
            "tombstone", dict(app_ids=_JSON, fingerprint=_TEXT, until=time), indexes=["until"]
        )
        self.actions = self._table(
            "limitedaction", dict(digest=String(32), at=time), indexes=["digest"]
        )
        self.revocations = self._table(
            "linkrevocation", dict(digest=String(32), until=Double), indexes=["digest"]
        )

    def _table(
        self,
        name: str,
        required: dict[str, Any],
        optional: dict[str, Any] | None = None,
        *,
        unique: Sequence[str] = (),
        indexes: Sequence[str] = (),
        key: Column[Any] | None = None,
    ) -> Table:
        """Names are final, so that no naming convention makes them too long or the same."""
        name = _PREFIX + name
        number = Column("id", BigInteger().with_variant(Integer(), "sqlite"), primary_key=True)
        charsets: dict[str, Any] = {f"{dialect}_charset": "utf8mb4" for dialect in _MYSQL}
        table = Table(
            name,
            self._metadata,
            number if key is None else key,
            *(Column(column, kind, nullable=False) for column, kind in required.items()),
            *(Column(column, kind) for column, kind in (optional or {}).items()),
            *(UniqueConstraint(one, name=conv(f"{name}_{one}")) for one in unique),
            *(Index(conv(f"{name}_{one.split()[0]}"), *one.split()) for one in indexes),
            schema=self.schema,
            sqlite_autoincrement=key is None,  # Or a new event could take an erased one's place.
            **charsets,
        )
        self.all.append(table)
        return table


#: One of the project's own copies, by which a session finds their database.
_added: Table | None = None


def add_tables(metadata: MetaData, *, schema: str | None = None) -> None:
    """Add the hub's tables, in `schema` or else in the metadata's own. It connects to nothing."""
    global _added
    if not isinstance(metadata, MetaData):
        raise ConfigurationError("add_tables takes a MetaData, such as Base.metadata.")
    schema = schema or metadata.schema
    name = ".".join(filter(None, (schema, f"{_PREFIX}webhookevent")))
    if name not in metadata.tables:
        Tables(metadata, schema, _TIME)
    _added = metadata.tables[name]


def projects_table() -> Table | None:
    return _added


def current() -> Tables:
    """For queries."""
    return _in_schema(None if _added is None else _added.schema)


@cache
def _in_schema(schema: str | None) -> Tables:
    return Tables(MetaData(), schema, _Utc())
