"""Which database has the app's tables."""

from django.apps import apps
from django.db import connections, router


def primary() -> str:
    """The alias of the database that has the endpoints and the event log."""
    return router.db_for_write(apps.get_model("webhook_batch", "WebhookEndpoint"))


def limits_statements(alias: str) -> bool:
    return connections[alias].vendor == "mysql"
