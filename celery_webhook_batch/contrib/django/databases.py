"""Says which Django database has the webhook tables, and what limits a database has."""

from django.apps import apps
from django.db import connections, router


def primary_alias() -> str:
    """Return the alias of the database that holds the endpoints and the event log."""
    return router.db_for_write(apps.get_model("webhook_batch", "WebhookEndpoint"))


def limits_statements(alias: str) -> bool:
    """Return whether the database limits the size of a statement, as MySQL and MariaDB do."""
    return connections[alias].vendor == "mysql"
