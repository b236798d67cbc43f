"""Migration operations that are safe while the application is using the tables."""

import time
from typing import Any

from django.db import OperationalError, migrations, transaction

#: Less than the second after which PostgreSQL ends one side of a deadlock.
_PATIENCE_MS = 700


def _lock_tables(apps: Any, schema_editor: Any) -> None:
    connection = schema_editor.connection
    if connection.vendor != "postgresql":
        return
    own = {model._meta.db_table for model in apps.get_app_config("webhook_batch").get_models()}
    tables = sorted(own.intersection(connection.introspection.table_names()))
    while tables:
        try:
            with transaction.atomic(connection.alias), connection.cursor() as cursor:
                cursor.execute(f"SET LOCAL statement_timeout = {_PATIENCE_MS}")
                cursor.execute(f"LOCK TABLE {', '.join(map(schema_editor.quote_name, tables))}")
                cursor.execute("SET LOCAL statement_timeout TO DEFAULT")
            return
        except OperationalError as error:
            if type(error.__cause__).__name__ != "QueryCanceled":  # So in either psycopg.
                raise
        time.sleep(1)


#: Takes all of the app's tables, or gives all back and tries again. Taken one by one as they are
#: changed, they would deadlock with a transaction that publishes, and fail it.
LOCK_TABLES = migrations.RunPython(
    _lock_tables, migrations.RunPython.noop, hints={"model_name": "outboxentry"}
)


class AddIndex(migrations.AddIndex):
    """Adds an index. On PostgreSQL, a non-atomic migration builds it without blocking writes."""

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
