"""Only adds. On PostgreSQL it blocks no writer, however large the tables are."""

from django.db import migrations, models

from ._locking import AddIndex


class Migration(migrations.Migration):
    atomic = False
    dependencies = [("webhook_batch", "0008_carry_over")]
    operations = [
        AddIndex(model, models.Index(fields=fields, name=f"webhook_batch_{name}"))
        for model, name, fields in [
            ("webhookevent", "event_owner", ["tenant", "id"]),
            ("sentbatch", "batch_app", ["app_id", "last_attempt_at"]),
            ("sentevent", "link_position", ["position"]),
            ("webhookendpoint", "all_tenants", ["all_tenants"]),
        ]
    ]
