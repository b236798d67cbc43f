"""Adds nullable columns for jobs, and lets a job outlive its endpoint. No rows are rewritten."""

from django.db import migrations, models

from ._locking import LOCK_TABLES


class Migration(migrations.Migration):
    dependencies = [("webhook_batch", "0011_drop_unused")]

    operations = [
        LOCK_TABLES,
        migrations.AlterField(
            "recovery",
            "endpoint",
            models.ForeignKey(
                "webhook_batch.webhookendpoint",
                models.CASCADE,
                to_field="app_id",
                db_constraint=False,
                related_name="recoveries",
            ),
        ),
        migrations.AlterModelOptions(
            "recovery", {"base_manager_name": "all_jobs", "default_permissions": ()}
        ),
        migrations.AlterModelManagers("recovery", [("all_jobs", models.Manager())]),
        migrations.AddField("recovery", "kind", models.CharField(max_length=16, null=True)),
        migrations.AddField("recovery", "tenant", models.CharField(max_length=255, null=True)),
        migrations.AddField("recovery", "is_exact", models.BooleanField(null=True)),
        migrations.AddField("recovery", "first_position", models.BigIntegerField(null=True)),
        migrations.AddField("recovery", "advanced_at", models.DateTimeField(null=True)),
        migrations.AddField("delivery", "set_aside_at", models.DateTimeField(null=True)),
        migrations.AddField("pendingerasure", "is_dismissal", models.BooleanField(null=True)),
        migrations.AddField(
            "webhookendpoint", "catches_up", models.BooleanField(null=True, editable=False)
        ),
    ]
