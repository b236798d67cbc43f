"""Django system checks for the webhook settings. None of them opens a connection."""

from contextlib import suppress
from typing import Any

from django.apps import apps
from django.core import checks
from django.db import connections, router

from ...config.loading import unknown_names
from ...errors import ConfigurationError
from ...runtime import conf
from ...runtime.celery_apps import find_celery_app
from ...runtime.core import Runtime
from . import outbox
from .schemas import tenant_apps


def check_settings(**_: Any) -> list[checks.CheckMessage]:
    """Report a missing Celery app, misspelled webhook settings and invalid values."""
    try:
        celery_app = find_celery_app()
    except ConfigurationError as error:
        return [checks.Warning(str(error), id="webhook_batch.W001")]
    messages: list[checks.CheckMessage] = [
        checks.Warning(
            f"{name} is not a setting.", f"Did you mean {nearest}?", id="webhook_batch.W002"
        )
        for name, nearest in unknown_names(conf.read(celery_app)).items()
    ]
    try:
        Runtime(celery_app).scripts  # noqa: B018 - checks the Redis settings
    except ConfigurationError as error:
        messages.append(checks.Error(str(error), id="webhook_batch.E001"))
    return messages


def check_encryption(**_: Any) -> list[checks.CheckMessage]:
    """Warn if endpoints' credentials are stored without encryption."""
    with suppress(ConfigurationError):  # `check_settings` reports invalid settings.
        if not Runtime(find_celery_app()).settings.encryption_keys:
            message = "Endpoints' secrets, URLs and other credentials are stored unencrypted."
            hint = "Set CELERY_WEBHOOK_BATCH_ENCRYPTION_KEYS, and run encrypt_webhook_endpoints."
            return [checks.Warning(message, hint, id="webhook_batch.W003")]
    return []


def check_schemas(**_: Any) -> list[checks.CheckMessage]:
    """Report an error if django-tenants would create the webhook tables in each tenant's schema."""
    if not any(name.startswith(__package__) for name in tenant_apps()):
        return []
    message = (
        f"{__package__} cannot be in TENANT_APPS: workers read its tables in the public schema "
        "only, so events in a tenant's schema would never be sent."
    )
    return [checks.Error(message, "List it in SHARED_APPS alone.", id="webhook_batch.E002")]


def check_routers(**_: Any) -> list[checks.CheckMessage]:
    """Report each database in which a router allows the application's tables but not the outbox.

    The application may call `publish` in a transaction on such a database, and the event must then
    be saved in that same database.
    """
    hint = f"{outbox.HOW_TO_ADD} If you never publish in its transactions, silence this check."
    return [
        checks.Error(
            f"publish cannot keep its events safe: {outbox.missing_from(alias)}.",
            hint,
            id="webhook_batch.E003",
        )
        for alias in connections
        if not (outbox.is_available(alias) or connections[alias].settings_dict["TEST"]["MIRROR"])
        and any(
            model._meta.managed and router.allow_migrate_model(alias, model)
            for model in apps.get_models()
        )
    ]
