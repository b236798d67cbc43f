"""Django system checks. They open no connection."""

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
        Runtime(celery_app).store  # noqa: B018 - checks the Redis settings
    except ConfigurationError as error:
        messages.append(checks.Error(str(error), id="webhook_batch.E001"))
    return messages


def check_encryption(**_: Any) -> list[checks.CheckMessage]:
    with suppress(ConfigurationError):  # `check_settings` reports that.
        if not Runtime(find_celery_app()).settings.encryption_keys:
            message = "Endpoints' secrets, URLs and other credentials are stored unencrypted."
            hint = "Set CELERY_WEBHOOK_BATCH_ENCRYPTION_KEYS, and run encrypt_webhook_endpoints."
            return [checks.Warning(message, hint, id="webhook_batch.W003")]
    return []


def check_schemas(**_: Any) -> list[checks.CheckMessage]:
    if not any(name.startswith(__package__) for name in tenant_apps()):
        return []
    message = (
        f"{__package__} cannot be in TENANT_APPS: workers read its tables in the public schema "
        "only, so events in a tenant's schema would never be sent."
    )
    return [checks.Error(message, "List it in SHARED_APPS alone.", id="webhook_batch.E002")]


def check_routers(**_: Any) -> list[checks.CheckMessage]:
    """A database that has the project's tables has its transactions, and so needs the outbox."""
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
            one._meta.managed and router.allow_migrate_model(alias, one)
            for one in apps.get_models()
        )
    ]
