"""Support for django-tenants, whose router answers according to the current schema."""

from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from typing import Any

from django.conf import settings
from django.db import connections


def switches_schemas(alias: str) -> bool:
    """Return whether the database uses django-tenants, so that its current schema can change."""
    return hasattr(connections[alias], "set_schema_to_public")


def public_schema(alias: str) -> AbstractContextManager[Any]:
    """Return a context manager that switches to the public schema, if django-tenants is in use.

    Every tenant sees the tables in that schema.
    """
    if not switches_schemas(alias):
        return nullcontext()
    utils = import_module("django_tenants.utils")
    context: AbstractContextManager[Any] = utils.schema_context(
        utils.get_public_schema_name(), database=alias
    )
    return context


def tenant_apps() -> list[str]:
    """Return the Django apps whose tables django-tenants creates in each tenant's schema."""
    if not getattr(settings, "HAS_MULTI_TYPE_TENANTS", False):
        return list(getattr(settings, "TENANT_APPS", ()))
    public = getattr(settings, "PUBLIC_SCHEMA_NAME", "public")
    kinds = getattr(settings, "TENANT_TYPES", {})
    return [name for kind in kinds if kind != public for name in kinds[kind]["APPS"]]
