"""Says which Django database has the webhook tables."""

from django.apps import apps
from django.db import router


def primary_alias() -> str:
    """Return the alias of the database that holds the endpoints and the event log."""
    return router.db_for_write(apps.get_model("webhook_batch", "WebhookEndpoint"))
