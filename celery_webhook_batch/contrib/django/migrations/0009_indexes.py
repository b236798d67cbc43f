"""Only adds. On PostgreSQL it blocks no writer, however large the tables are."""

from typing import Any

from django.db import migrations, models


class AddIndex(migrations.AddIndex):
    def database_forwards(self, app_label: str, schema_editor: Any, old: Any, new: Any) -> None:
        model, connection = new.apps.get_model(app_label, self.model_name), schema_editor.connection
        if not self.allow_migrate_model(connection.alias, model):
            return
        with connection.cursor() as cursor:
            indexes = connection.introspection.get_constraints(cursor, model._meta.db_table)
        is_possible = connection.vendor == "postgresql" and not connection.in_atomic_block
        how = {"concurrently": True} if is_possible else {}
        if self.index.name in indexes:  # A run that was interrupted may have left half of it.
            schema_editor.remove_index(model, self.index, **how)
        schema_editor.add_index(model, self.index, **how)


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
