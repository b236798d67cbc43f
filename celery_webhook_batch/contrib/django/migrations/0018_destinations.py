"""Adds an endpoint's destination and a tenant's external id, and makes room for longer kinds."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("webhook_batch", "0017_adoption")]
    operations = [
        migrations.AddField(
            "webhookendpoint", "destination", models.JSONField(blank=True, null=True)
        ),
        migrations.AlterField(
            "webhookendpoint",
            "kind",
            models.CharField(blank=True, default="push", max_length=32, null=True),
        ),
        migrations.AddField("tenant", "external_id", models.CharField(max_length=32, null=True)),
    ]
