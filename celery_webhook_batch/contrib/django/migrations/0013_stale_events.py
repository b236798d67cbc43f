"""Adds nullable columns for `keep_latest`, and two delivery states. No rows are rewritten."""

from django.db import migrations, models

from ._locking import LOCK_TABLES

_STATES = [
    ("waiting", "Waiting"),
    ("delivered", "Delivered"),
    ("set_aside", "Set aside"),
    ("not_sent", "Not sent"),
    ("dismissed", "Dismissed"),
    ("outdated", "Outdated"),
    ("expired", "Expired"),
]


class Migration(migrations.Migration):
    dependencies = [("webhook_batch", "0012_jobs")]

    operations = [
        LOCK_TABLES,
        migrations.AddField("delivery", "series", models.CharField(max_length=32, null=True)),
        migrations.AddField("delivery", "is_requested", models.BooleanField(null=True)),
        migrations.AlterField("delivery", "state", models.CharField(max_length=9, choices=_STATES)),
    ]
