"""Adds the index for `keep_latest`. On PostgreSQL it blocks no writer."""

from django.db import migrations, models

from ._locking import AddIndex


class Migration(migrations.Migration):
    atomic = False
    dependencies = [("webhook_batch", "0013_stale_events")]
    operations = [
        AddIndex(
            "webhookevent", models.Index(fields=["series", "id"], name="webhook_batch_event_series")
        )
    ]
