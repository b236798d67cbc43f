"""Comes last, since the processes of version 0.2 still use these."""

from typing import Any

from django.db import migrations, models

from ._locking import LOCK_TABLES


def drop_pattern_indexes(apps: Any, schema_editor: Any) -> None:
    """On PostgreSQL, Django doubles each index on text for the sake of LIKE, which we never use."""
    connection = schema_editor.connection
    for model in apps.get_app_config("webhook_batch").get_models():
        table = model._meta.db_table
        with connection.cursor() as cursor:
            indexes = connection.introspection.get_constraints(cursor, table)
        for index in filter(lambda one: one.endswith("_like"), indexes):
            schema_editor.execute(f"DROP INDEX {schema_editor.quote_name(index)}")


class Migration(migrations.Migration):
    dependencies = [("webhook_batch", "0010_convert")]

    operations = [
        LOCK_TABLES,
        migrations.RemoveField("webhookendpoint", "reenabled_at"),
        migrations.RemoveIndex("webhookevent", "webhook_batch_event_tenant"),
        migrations.RemoveField("webhookevent", "tenant_digest"),
        migrations.RemoveField("sentevent", "event_id"),
        migrations.AlterField("sentevent", "position", models.BigIntegerField()),
        migrations.AlterField("sentbatch", "app_id", models.CharField(max_length=765)),
        migrations.AlterField("webhookevent", "created_at", models.DateTimeField("published")),
        migrations.AlterField("batchattempt", "at", models.DateTimeField()),
        migrations.AlterField("outboxentry", "event_count", models.PositiveIntegerField()),
        migrations.RunPython(
            drop_pattern_indexes, migrations.RunPython.noop, hints={"model_name": "webhookevent"}
        ),
    ]
