"""Adds an endpoint's destination and a tenant's external id."""

from django.db import migrations, models

from ._locking import LOCK_TABLES


class Migration(migrations.Migration):
    dependencies = [("webhook_batch", "0017_adoption")]
    operations = [
        LOCK_TABLES,
        migrations.AddField(
            "webhookendpoint", "destination", models.JSONField(blank=True, null=True)
        ),
        migrations.AddField("tenant", "external_id", models.CharField(max_length=32, null=True)),
    ]
