import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("webhook_batch", "0002_outbox_event_count"),
    ]

    operations = [
        migrations.CreateModel(
            name="PendingErasure",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("event_ids", models.JSONField()),
                ("webhook_ids", models.JSONField()),
                ("until", models.DateTimeField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="PublishKey",
            fields=[
                ("digest", models.CharField(max_length=32, primary_key=True, serialize=False)),
                ("event_id", models.CharField(max_length=36)),
                (
                    "created_at",
                    models.DateTimeField(db_index=True, default=django.utils.timezone.now),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AddField(
            model_name="pendingsync",
            name="ends_any_pause",
            field=models.BooleanField(null=True),
        ),
        migrations.AddField(
            model_name="sentbatch",
            name="is_replaced",
            field=models.BooleanField(null=True),
        ),
        migrations.AddField(
            model_name="webhookendpoint",
            name="concurrency",
            field=models.PositiveSmallIntegerField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="webhookendpoint",
            name="envelope",
            field=models.BooleanField(blank=True, default=True, null=True),
        ),
        migrations.AddField(
            model_name="webhookendpoint",
            name="failing_since",
            field=models.DateTimeField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="webhookendpoint",
            name="max_bytes",
            field=models.PositiveIntegerField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="webhookendpoint",
            name="max_events",
            field=models.PositiveIntegerField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="webhookendpoint",
            name="paused_by",
            field=models.CharField(
                choices=[("staff", "staff"), ("customer", "customer")],
                editable=False,
                max_length=8,
                null=True,
            ),
        ),
        migrations.AddField(
            model_name="webhookendpoint",
            name="rate_limit",
            field=models.CharField(blank=True, max_length=32, null=True),
        ),
        # Without its default at first, so that existing endpoints set nothing aside.
        migrations.AddField(
            model_name="webhookendpoint",
            name="set_aside_after",
            field=models.FloatField(blank=True, null=True),
        ),
        migrations.AlterField(
            model_name="webhookendpoint",
            name="set_aside_after",
            field=models.FloatField(blank=True, default=300, null=True),
        ),
        migrations.AddField(
            model_name="webhookendpoint",
            name="success_statuses",
            field=models.JSONField(blank=True, null=True),
        ),
        migrations.CreateModel(
            name="Recovery",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("since", models.DateTimeField()),
                ("until", models.DateTimeField()),
                ("everything", models.BooleanField()),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("total", models.BigIntegerField(default=0)),
                ("position", models.BigIntegerField(default=0)),
                ("last", models.BigIntegerField(default=0)),
                ("in_line", models.BigIntegerField(default=0)),
                (
                    "endpoint",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="recoveries",
                        to="webhook_batch.webhookendpoint",
                        to_field="app_id",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="WebhookEvent",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("event_id", models.CharField(max_length=36, unique=True, verbose_name="id")),
                ("tenant", models.CharField(max_length=255)),
                ("tenant_digest", models.CharField(max_length=32)),
                ("event_type", models.CharField(max_length=255, verbose_name="type")),
                ("created_at", models.DateTimeField(db_index=True, verbose_name="published")),
                ("body", models.TextField()),
                ("size", models.PositiveIntegerField()),
                ("search_text", models.TextField()),
                ("ordering_digest", models.CharField(blank=True, max_length=16)),
                ("prunable_from", models.DateTimeField(db_index=True)),
            ],
            options={
                "verbose_name": "event",
                "default_permissions": ("view", "delete"),
                "indexes": [
                    models.Index(fields=["tenant_digest", "id"], name="webhook_batch_event_tenant")
                ],
            },
        ),
        migrations.CreateModel(
            name="Delivery",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("waiting", "Waiting"),
                            ("delivered", "Delivered"),
                            ("set_aside", "Set aside"),
                            ("not_sent", "Not sent"),
                        ],
                        max_length=9,
                    ),
                ),
                ("generation", models.PositiveIntegerField(default=0)),
                ("resent_at", models.DateTimeField(null=True)),
                (
                    "endpoint",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="deliveries",
                        to="webhook_batch.webhookendpoint",
                        to_field="app_id",
                    ),
                ),
                (
                    "event",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="deliveries",
                        to="webhook_batch.webhookevent",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "indexes": [
                    models.Index(
                        fields=["endpoint", "state", "event"], name="webhook_batch_delivery_next"
                    )
                ],
            },
        ),
    ]
