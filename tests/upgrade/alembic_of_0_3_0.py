"""The revision that Alembic wrote for the tables of version 0.3.0. Never edit it."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision, down_revision = "0_3_0", None
ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TEXT = sa.Text().with_variant(mysql.LONGTEXT(), "mariadb", "mysql")
TIME = sa.DateTime(timezone=True).with_variant(mysql.DATETIME(fsp=6), "mariadb", "mysql")
CHARSETS = {"mariadb_charset": "utf8mb4", "mysql_charset": "utf8mb4"}


def upgrade():
    op.create_table(
        "webhook_batch_batchattempt",
        sa.Column("id", ID, nullable=False),
        sa.Column("batch_id", sa.BigInteger(), nullable=False),
        sa.Column("at", TIME, nullable=False),
        sa.Column("delivered", sa.Boolean(), nullable=False),
        sa.Column("error", TEXT, nullable=False),
        sa.Column("duration", sa.Double(), nullable=False),
        sa.Column("response", TEXT, nullable=False),
        sa.Column("status", sa.SmallInteger(), nullable=True),
        sa.Column("is_erased", sa.Boolean(), nullable=True),
        sa.Column("host", sa.String(length=270), nullable=True),
        sa.PrimaryKeyConstraint("id"),
        **CHARSETS,
        sqlite_autoincrement=True,
    )
    op.create_index(
        op.f("webhook_batch_batchattempt_batch_id"),
        "webhook_batch_batchattempt",
        ["batch_id"],
        unique=False,
    )
    op.create_table(
        "webhook_batch_delivery",
        sa.Column("id", ID, nullable=False),
        sa.Column("event_id", sa.BigInteger(), nullable=False),
        sa.Column("endpoint_id", sa.String(length=35), nullable=False),
        sa.Column("state", sa.String(length=9), nullable=False),
        sa.Column("generation", sa.Integer(), nullable=False),
        sa.Column("resent_at", TIME, nullable=True),
        sa.Column("is_replay", sa.Boolean(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
        **CHARSETS,
        sqlite_autoincrement=True,
    )
    op.create_index(
        op.f("webhook_batch_delivery_endpoint_id"),
        "webhook_batch_delivery",
        ["endpoint_id", "state", "event_id"],
        unique=False,
    )
    op.create_index(
        op.f("webhook_batch_delivery_event_id"),
        "webhook_batch_delivery",
        ["event_id"],
        unique=False,
    )
    op.create_table(
        "webhook_batch_limitedaction",
        sa.Column("id", ID, nullable=False),
        sa.Column("digest", sa.String(length=32), nullable=False),
        sa.Column("at", TIME, nullable=False),
        sa.PrimaryKeyConstraint("id"),
        **CHARSETS,
        sqlite_autoincrement=True,
    )
    op.create_index(
        op.f("webhook_batch_limitedaction_digest"),
        "webhook_batch_limitedaction",
        ["digest"],
        unique=False,
    )
    op.create_table(
        "webhook_batch_linkrevocation",
        sa.Column("id", ID, nullable=False),
        sa.Column("digest", sa.String(length=32), nullable=False),
        sa.Column("until", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        **CHARSETS,
        sqlite_autoincrement=True,
    )
    op.create_index(
        op.f("webhook_batch_linkrevocation_digest"),
        "webhook_batch_linkrevocation",
        ["digest"],
        unique=False,
    )
    op.create_table(
        "webhook_batch_pendingerasure",
        sa.Column("id", ID, nullable=False),
        sa.Column("event_ids", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("webhook_ids", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("until", TIME, nullable=False),
        sa.Column("digests", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("tombstone", sa.BigInteger(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
        **CHARSETS,
        sqlite_autoincrement=True,
    )
    op.create_table(
        "webhook_batch_pendingnotice",
        sa.Column("id", ID, nullable=False),
        sa.Column("app_id", sa.String(length=35), nullable=False),
        sa.Column("kind", sa.String(length=16), nullable=False),
        sa.Column("address", sa.String(length=254), nullable=False),
        sa.Column("error", TEXT, nullable=False),
        sa.Column("tries", sa.SmallInteger(), nullable=False),
        sa.Column("due_at", TIME, nullable=False),
        sa.PrimaryKeyConstraint("id"),
        **CHARSETS,
        sqlite_autoincrement=True,
    )
    op.create_index(
        op.f("webhook_batch_pendingnotice_app_id"),
        "webhook_batch_pendingnotice",
        ["app_id"],
        unique=False,
    )
    op.create_index(
        op.f("webhook_batch_pendingnotice_due_at"),
        "webhook_batch_pendingnotice",
        ["due_at"],
        unique=False,
    )
    op.create_table(
        "webhook_batch_pendingsync",
        sa.Column("id", ID, nullable=False),
        sa.Column("app_id", sa.String(length=35), nullable=False),
        sa.Column("due_at", TIME, nullable=False),
        sa.Column("ends_any_pause", sa.Boolean(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
        **CHARSETS,
        sqlite_autoincrement=True,
    )
    op.create_table(
        "webhook_batch_publishkey",
        sa.Column("digest", sa.String(length=32), nullable=False),
        sa.Column("event_id", sa.String(length=36), nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.PrimaryKeyConstraint("digest"),
        **CHARSETS,
        sqlite_autoincrement=False,
    )
    op.create_index(
        op.f("webhook_batch_publishkey_created_at"),
        "webhook_batch_publishkey",
        ["created_at"],
        unique=False,
    )
    op.create_table(
        "webhook_batch_recovery",
        sa.Column("id", ID, nullable=False),
        sa.Column("endpoint_id", sa.String(length=35), nullable=False),
        sa.Column("since", TIME, nullable=False),
        sa.Column("until", TIME, nullable=False),
        sa.Column("everything", sa.Boolean(), nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("total", sa.BigInteger(), nullable=False),
        sa.Column("position", sa.BigInteger(), nullable=False),
        sa.Column("last", sa.BigInteger(), nullable=False),
        sa.Column("in_line", sa.BigInteger(), nullable=False),
        sa.Column("only_missed", sa.Boolean(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
        **CHARSETS,
        sqlite_autoincrement=True,
    )
    op.create_index(
        op.f("webhook_batch_recovery_endpoint_id"),
        "webhook_batch_recovery",
        ["endpoint_id"],
        unique=False,
    )
    op.create_table(
        "webhook_batch_sentbatch",
        sa.Column("id", ID, nullable=False),
        sa.Column("webhook_id", sa.String(length=36), nullable=False),
        sa.Column("app_id", sa.String(length=765), nullable=False),
        sa.Column("body", TEXT, nullable=False),
        sa.Column("event_count", sa.Integer(), nullable=False),
        sa.Column("delivered", sa.Boolean(), nullable=False),
        sa.Column("last_result", TEXT, nullable=False),
        sa.Column("last_attempt_at", TIME, nullable=False),
        sa.Column("time_ms", sa.BigInteger(), nullable=True),
        sa.Column("search_text", TEXT, nullable=True),
        sa.Column("format", sa.String(length=64), nullable=True),
        sa.Column("rendered", TEXT, nullable=True),
        sa.Column("is_replaced", sa.Boolean(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("webhook_id", name=op.f("webhook_batch_sentbatch_webhook_id")),
        **CHARSETS,
        sqlite_autoincrement=True,
    )
    op.create_index(
        op.f("webhook_batch_sentbatch_app_id"),
        "webhook_batch_sentbatch",
        ["app_id", "last_attempt_at"],
        unique=False,
    )
    op.create_index(
        op.f("webhook_batch_sentbatch_last_attempt_at"),
        "webhook_batch_sentbatch",
        ["last_attempt_at"],
        unique=False,
    )
    op.create_table(
        "webhook_batch_sentevent",
        sa.Column("id", ID, nullable=False),
        sa.Column("batch_id", sa.BigInteger(), nullable=False),
        sa.Column("position", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        **CHARSETS,
        sqlite_autoincrement=True,
    )
    op.create_index(
        op.f("webhook_batch_sentevent_batch_id"),
        "webhook_batch_sentevent",
        ["batch_id"],
        unique=False,
    )
    op.create_index(
        op.f("webhook_batch_sentevent_position"),
        "webhook_batch_sentevent",
        ["position"],
        unique=False,
    )
    op.create_table(
        "webhook_batch_tombstone",
        sa.Column("id", ID, nullable=False),
        sa.Column("app_ids", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("fingerprint", TEXT, nullable=False),
        sa.Column("until", TIME, nullable=False),
        sa.PrimaryKeyConstraint("id"),
        **CHARSETS,
        sqlite_autoincrement=True,
    )
    op.create_index(
        op.f("webhook_batch_tombstone_until"), "webhook_batch_tombstone", ["until"], unique=False
    )
    op.create_table(
        "webhook_batch_webhookendpoint",
        sa.Column("id", ID, nullable=False),
        sa.Column("app_id", sa.String(length=35), nullable=False),
        sa.Column("tenant", sa.String(length=255), nullable=False),
        sa.Column("url", TEXT, nullable=False),
        sa.Column("description", sa.String(length=255), nullable=False),
        sa.Column("secret", TEXT, nullable=False),
        sa.Column("retired_secrets", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("headers", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("event_types", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("enabled", sa.Boolean(), nullable=False),
        sa.Column("disabled_reason", TEXT, nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("oauth2", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("client_cert", TEXT, nullable=True),
        sa.Column("ca_cert", TEXT, nullable=True),
        sa.Column("format", sa.String(length=64), nullable=True),
        sa.Column("filter", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("all_tenants", sa.Boolean(), nullable=True),
        sa.Column("metadata", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("paused_by", sa.String(length=8), nullable=True),
        sa.Column("disabled_by", sa.String(length=8), nullable=True),
        sa.Column("creation_digest", sa.String(length=32), nullable=True),
        sa.Column("host", sa.String(length=270), nullable=True),
        sa.Column("notify_email", sa.String(length=254), nullable=True),
        sa.Column("set_aside_mailed_at", TIME, nullable=True),
        sa.Column("failing_since", TIME, nullable=True),
        sa.Column("last_error", TEXT, nullable=True),
        sa.Column("gone_at", TIME, nullable=True),
        sa.Column("is_told_failing", sa.Boolean(), nullable=True),
        sa.Column("told_at", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("envelope", sa.Boolean(), nullable=True),
        sa.Column("max_events", sa.Integer(), nullable=True),
        sa.Column("max_bytes", sa.Integer(), nullable=True),
        sa.Column("concurrency", sa.SmallInteger(), nullable=True),
        sa.Column("rate_limit", sa.String(length=32), nullable=True),
        sa.Column("set_aside_after", sa.Double(), nullable=True),
        sa.Column("success_statuses", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("notify_language", sa.String(length=35), nullable=True),
        sa.Column("kind", sa.String(length=4), nullable=True),
        sa.Column("is_rest_hook", sa.Boolean(), nullable=True),
        sa.Column("polled_at", TIME, nullable=True),
        sa.Column("challenge_due_at", TIME, nullable=True),
        sa.Column("challenges", sa.Integer(), nullable=True),
        sa.Column("silent_since", TIME, nullable=True),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("app_id", name=op.f("webhook_batch_webhookendpoint_app_id")),
        sa.UniqueConstraint(
            "creation_digest", name=op.f("webhook_batch_webhookendpoint_creation_digest")
        ),
        **CHARSETS,
        sqlite_autoincrement=True,
    )
    op.create_index(
        op.f("webhook_batch_webhookendpoint_all_tenants"),
        "webhook_batch_webhookendpoint",
        ["all_tenants"],
        unique=False,
    )
    op.create_index(
        op.f("webhook_batch_webhookendpoint_tenant"),
        "webhook_batch_webhookendpoint",
        ["tenant"],
        unique=False,
    )
    op.create_table(
        "webhook_batch_webhookevent",
        sa.Column("id", ID, nullable=False),
        sa.Column("event_id", sa.String(length=36), nullable=False),
        sa.Column("tenant", sa.String(length=255), nullable=False),
        sa.Column("event_type", sa.String(length=255), nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("body", TEXT, nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("search_text", TEXT, nullable=False),
        sa.Column("ordering_digest", sa.String(length=16), nullable=False),
        sa.Column("span", sa.String(length=48), nullable=False),
        sa.Column("prunable_from", TIME, nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("event_id", name=op.f("webhook_batch_webhookevent_event_id")),
        **CHARSETS,
        sqlite_autoincrement=True,
    )
    op.create_index(
        op.f("webhook_batch_webhookevent_prunable_from"),
        "webhook_batch_webhookevent",
        ["prunable_from"],
        unique=False,
    )
    op.create_index(
        op.f("webhook_batch_webhookevent_tenant"),
        "webhook_batch_webhookevent",
        ["tenant", "id"],
        unique=False,
    )
