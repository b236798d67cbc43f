import uuid

import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import celery_webhook_batch.config.secrets
import celery_webhook_batch.hub.endpoints.record


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="PendingSync",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("app_id", models.CharField(max_length=35)),
                ("due_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="SentBatch",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("webhook_id", models.CharField(max_length=36, unique=True)),
                ("app_id", models.CharField(db_index=True, max_length=765)),
                ("body", models.TextField()),
                ("event_count", models.PositiveIntegerField(verbose_name="events")),
                ("delivered", models.BooleanField()),
                ("last_result", models.TextField()),
                (
                    "last_attempt_at",
                    models.DateTimeField(db_index=True, verbose_name="last attempt"),
                ),
            ],
            options={
                "verbose_name": "batch",
                "verbose_name_plural": "history",
                "permissions": [("resend_sentbatch", "Can send a batch again")],
                "default_permissions": ("view", "delete"),
            },
        ),
        migrations.CreateModel(
            name="WebhookEndpoint",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "app_id",
                    models.CharField(
                        default=celery_webhook_batch.hub.endpoints.record.new_app_id,
                        editable=False,
                        max_length=35,
                        unique=True,
                    ),
                ),
                ("tenant", models.CharField(db_index=True, max_length=255)),
                ("url", models.CharField(max_length=2048, verbose_name="URL")),
                ("description", models.CharField(blank=True, max_length=255)),
                (
                    "secret",
                    models.CharField(
                        default=celery_webhook_batch.config.secrets.generate_secret,
                        editable=False,
                        max_length=255,
                    ),
                ),
                ("retired_secrets", models.JSONField(default=list, editable=False)),
                ("headers", models.JSONField(blank=True, default=dict)),
                ("event_types", models.JSONField(blank=True, default=list)),
                ("enabled", models.BooleanField(default=True)),
                ("disabled_reason", models.TextField(blank=True, editable=False)),
                ("reenabled_at", models.DateTimeField(editable=False, null=True)),
                (
                    "created_at",
                    models.DateTimeField(default=django.utils.timezone.now, editable=False),
                ),
            ],
            options={
                "verbose_name": "endpoint",
            },
        ),
        migrations.CreateModel(
            name="OutboxEntry",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("receipt", models.UUIDField(default=uuid.uuid4)),
                ("app_id", models.CharField(max_length=765)),
                ("events", models.BinaryField()),
                ("size", models.BigIntegerField()),
                ("idempotency_key", models.TextField()),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                "default_permissions": (),
                "indexes": [models.Index(fields=["app_id", "id"], name="webhook_batch_outbox_app")],
            },
        ),
        migrations.CreateModel(
            name="BatchAttempt",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at", models.DateTimeField(db_index=True)),
                ("delivered", models.BooleanField()),
                ("status", models.PositiveSmallIntegerField(null=True)),
                ("error", models.TextField(blank=True)),
                ("duration", models.FloatField()),
                ("response", models.TextField(blank=True)),
                (
                    "batch",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="attempts",
                        to="webhook_batch.sentbatch",
                    ),
                ),
            ],
            options={
                "ordering": ["at"],
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="SentEvent",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("event_id", models.CharField(db_index=True, max_length=36)),
                (
                    "batch",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="event_ids",
                        to="webhook_batch.sentbatch",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
    ]
