"""Adds the tables for plans, the audit log and usage, and three nullable columns."""

from django.db import migrations, models

from ..models.columns import SparseIndex
from ._locking import LOCK_TABLES


def _id() -> tuple[str, models.BigAutoField]:
    field = models.BigAutoField(
        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
    )
    return "id", field


class Migration(migrations.Migration):
    dependencies = [("webhook_batch", "0014_series_index")]

    operations = [
        LOCK_TABLES,
        migrations.CreateModel(
            name="AuditEntry",
            fields=[
                _id(),
                ("tenant", models.CharField(max_length=255)),
                ("at", models.DateTimeField(db_index=True)),
                ("actor", models.CharField(max_length=255)),
                ("action", models.CharField(max_length=32)),
                ("changes", models.TextField()),
                ("app_id", models.CharField(max_length=35, null=True)),
                ("actor_for_customers", models.CharField(max_length=255, null=True)),
                ("is_internal", models.BooleanField(null=True)),
            ],
            options={"default_permissions": ()},
        ),
        migrations.CreateModel(
            name="Tenant",
            fields=[
                ("digest", models.CharField(max_length=32, primary_key=True, serialize=False)),
                ("tenant", models.CharField(max_length=255)),
                ("most_endpoints", models.IntegerField(null=True)),
                ("history_days", models.IntegerField(null=True)),
                ("rate_limit", models.CharField(max_length=32, null=True)),
                ("event_types", models.JSONField(null=True)),
                ("kinds", models.JSONField(null=True)),
                ("suspended_at", models.DateTimeField(null=True)),
                ("suspension_reason", models.TextField(null=True)),
                ("review_at", models.DateTimeField(null=True)),
                ("reviewed_position", models.BigIntegerField(null=True)),
            ],
            options={"default_permissions": ()},
        ),
        migrations.CreateModel(
            name="UsageCount",
            fields=[
                _id(),
                ("tenant", models.CharField(max_length=255)),
                ("day", models.IntegerField()),
                ("delivered", models.BigIntegerField()),
                ("bytes", models.BigIntegerField()),
                ("attempts", models.BigIntegerField()),
                ("is_new", models.BooleanField(null=True)),
            ],
            options={"default_permissions": ()},
        ),
        migrations.AddField(
            model_name="publishkey",
            name="tenant_digest",
            field=models.CharField(max_length=32, null=True),
        ),
        migrations.AddField(
            model_name="publishkey",
            name="pruned_through",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="webhookendpoint",
            name="staff_owned",
            field=models.BooleanField(
                blank=True, default=False, null=True, verbose_name="owned by staff"
            ),
        ),
        migrations.AddIndex(
            model_name="auditentry",
            index=models.Index(fields=["tenant", "id"], name="webhook_batch_audit_owner"),
        ),
        migrations.AddIndex(
            model_name="tenant",
            index=SparseIndex(fields=["history_days"], name="webhook_batch_tenant_days"),
        ),
        migrations.AddIndex(
            model_name="tenant",
            index=SparseIndex(fields=["review_at"], name="webhook_batch_tenant_review"),
        ),
        migrations.AddIndex(
            model_name="usagecount",
            index=models.Index(fields=["day", "tenant"], name="webhook_batch_usage_day"),
        ),
        migrations.AddIndex(
            model_name="usagecount",
            index=models.Index(fields=["tenant", "day"], name="webhook_batch_usage_owner"),
        ),
        migrations.AddIndex(
            model_name="usagecount",
            index=SparseIndex(fields=["is_new"], name="webhook_batch_usage_new"),
        ),
    ]
