"""Describes the hub's tables. `hub.records` and `hub.endpoints.record` say what the columns mean.

The schema only grows: a release may add a table, a nullable column or an index, and nothing else.
SQLAlchemy's tables are generated from this description. Django's models repeat it, and a test
checks that they agree.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

#: A column's type. A number means a string of at most that many characters.
Kind = int | Literal["text", "time", "json", "bool", "small", "int", "big", "float"]


class Table(NamedTuple):
    """The name, columns and indexes of one table."""

    name: str
    #: The table's alias in queries, as in `FROM @events AS event`.
    alias: str
    #: The NOT NULL columns, and then the nullable ones.
    required: Mapping[str, Kind]
    optional: Mapping[str, Kind] = {}
    unique: Sequence[str] = ()
    #: Each index is written as its column names, separated by spaces.
    indexes: Sequence[str] = ()
    #: An index that starts with one of these columns leaves out the rows in which it is NULL, so
    #: that those rows pay nothing for the index. MariaDB and MySQL cannot do that.
    sparse: Sequence[str] = ()
    #: The primary key. The default, `id`, is numbered by the database.
    key: str = "id"

    @property
    def columns(self) -> dict[str, Kind]:
        return {self.key: "big", **self.required, **self.optional}


#: The tables, by the short name that a query writes after `@`.
TABLES = {
    "endpoints": Table(
        "webhook_batch_webhookendpoint", "endpoint",
        dict(
            app_id=35, tenant=255, url="text", description=255, secret="text",
            retired_secrets="json", headers="json", event_types="json", enabled="bool",
            disabled_reason="text", created_at="time",
        ),
        optional=dict(
            oauth2="json", client_cert="text", ca_cert="text", format=64, filter="json",
            all_tenants="bool", metadata="json", paused_by=8, disabled_by=8, creation_digest=32,
            host=270, notify_email=254, set_aside_mailed_at="time", failing_since="time",
            last_error="text", gone_at="time", is_told_failing="bool", told_at="json",
            envelope="bool", max_events="int", max_bytes="int", concurrency="small",
            rate_limit=32, set_aside_after="float", success_statuses="json", notify_language=35,
            kind=4, is_rest_hook="bool", polled_at="time", challenge_due_at="time",
            challenges="int", silent_since="time", catches_up="bool", staff_owned="bool",
            destination="json",
        ),
        unique=["app_id", "creation_digest"],
        indexes=["tenant", "all_tenants"],
    ),
    "events": Table(
        "webhook_batch_webhookevent", "event",
        dict(
            event_id=36, tenant=255, event_type=255, created_at="time", body="text", size="int",
            search_text="text", ordering_digest=16, span=48, prunable_from="time",
        ),
        unique=["event_id"],
        indexes=["prunable_from", "tenant id"],
    ),
    # Here `event_id` holds the event's `id`, and `endpoint_id` the endpoint's `app_id`.
    "deliveries": Table(
        "webhook_batch_delivery", "delivery",
        dict(event_id="big", endpoint_id=35, state=9, generation="int"),
        optional=dict(
            resent_at="time", is_replay="bool", set_aside_at="time", series=32, is_requested="bool"
        ),
        indexes=["event_id", "endpoint_id state event_id", "series state event_id"],
        sparse=["series"],
    ),
    "keys": Table(
        "webhook_batch_publishkey", "publish_key",
        dict(digest=32, event_id=36, created_at="time"),
        optional=dict(tenant_digest=32, pruned_through="time"),
        indexes=["created_at", "tenant_digest"],
        sparse=["tenant_digest"],
        key="digest",
    ),
    # The jobs of every kind.
    "recoveries": Table(
        "webhook_batch_recovery", "recovery",
        dict(
            endpoint_id=35, since="time", until="time", everything="bool", created_at="time",
            total="big", position="big", last="big", in_line="big",
        ),
        optional=dict(
            only_missed="bool", kind=16, tenant=255, is_exact="bool", first_position="big",
            advanced_at="time",
        ),
        indexes=["endpoint_id"],
    ),
    "requests": Table(
        "webhook_batch_sentbatch", "request",
        dict(
            webhook_id=36, app_id=765, body="text", event_count="int", delivered="bool",
            last_result="text", last_attempt_at="time",
        ),
        optional=dict(
            time_ms="big", search_text="text", format=64, rendered="text", is_replaced="bool"
        ),
        unique=["webhook_id"],
        indexes=["last_attempt_at", "app_id last_attempt_at"],
    ),
    # Which published events a request carried. `position` holds the event's `id`.
    "links": Table(
        "webhook_batch_sentevent", "link",
        dict(batch_id="big", position="big"),
        indexes=["batch_id", "position"],
    ),
    "attempts": Table(
        "webhook_batch_batchattempt", "attempt",
        dict(
            batch_id="big", at="time", delivered="bool", error="text", duration="float",
            response="text",
        ),
        optional=dict(status="small", is_erased="bool", host=270),
        indexes=["batch_id"],
    ),
    # Nothing reads `ends_any_pause` any more.
    "syncs": Table(
        "webhook_batch_pendingsync", "sync",
        dict(app_id=35, due_at="time"),
        optional=dict(ends_any_pause="bool"),
    ),
    "notices": Table(
        "webhook_batch_pendingnotice", "notice",
        dict(app_id=35, kind=16, address=254, error="text", tries="small", due_at="time"),
        indexes=["due_at", "app_id"],
    ),
    "erasures": Table(
        "webhook_batch_pendingerasure", "erasure",
        dict(event_ids="json", webhook_ids="json", until="time"),
        optional=dict(digests="json", tombstone="big", is_dismissal="bool"),
    ),
    "tombstones": Table(
        "webhook_batch_tombstone", "tombstone",
        dict(app_ids="json", fingerprint="text", until="time"),
        indexes=["until"],
    ),
    "limited_actions": Table(
        "webhook_batch_limitedaction", "limited_action",
        dict(digest=32, at="time"),
        indexes=["digest"],
    ),
    "revocations": Table(
        "webhook_batch_linkrevocation", "revocation",
        dict(digest=32, until="float"),
        indexes=["digest"],
    ),
    # A tenant has a row only if it has a plan, is suspended, or its history is being reviewed after
    # a change of its `history_days`. `digest` is that of its name.
    "tenants": Table(
        "webhook_batch_tenant", "account",
        dict(digest=32, tenant=255),
        optional=dict(
            most_endpoints="int", history_days="int", rate_limit=32, event_types="json",
            kinds="json", suspended_at="time", suspension_reason="text", review_at="time",
            reviewed_position="big", external_id=32,
        ),
        indexes=["history_days", "review_at"],
        sparse=["history_days", "review_at"],
        key="digest",
    ),
    "audit": Table(
        "webhook_batch_auditentry", "entry",
        dict(tenant=255, at="time", actor=255, action=32, changes="text"),
        optional=dict(app_id=35, actor_for_customers=255, is_internal="bool"),
        indexes=["tenant id", "at"],
    ),
    # A tenant's usage on a day is the sum of its rows. `day` counts UTC days from 1970-01-01.
    "usage": Table(
        "webhook_batch_usagecount", "counted",
        dict(tenant=255, day="int", delivered="big", bytes="big", attempts="big"),
        optional=dict(is_new="bool"),
        indexes=["tenant day", "day tenant", "is_new"],
        sparse=["is_new"],
    ),
    # This has one row. Its name must sort before the other tables', as `hub/adoption.py` explains.
    "adoption": Table("webhook_batch_adoption", "adoption", dict(token=32, identity="text")),
}  # fmt: skip
#: Each column's type, by its name as a query writes it, such as `event.created_at`.
KINDS = {
    f"{table.alias}.{name}": kind
    for table in TABLES.values()
    for name, kind in table.columns.items()
}
