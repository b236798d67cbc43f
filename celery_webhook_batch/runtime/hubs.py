"""Finds the project's hub: the Django app's, or the one that the setting `database` asks for."""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ..errors import ConfigurationError

if TYPE_CHECKING:
    from ..config.settings import Settings
    from ..delivery.hub import Hub

#: Takes a `Runtime`. The Django app sets it. A project has one hub or none.
make_hub: "Callable[[Any], Hub] | None" = None


def maker(settings: "Settings") -> "Callable[[Any], Hub] | None":
    if settings.database is None:
        return make_hub
    if make_hub:
        raise ConfigurationError(
            "webhook_batch_database is for SQLAlchemy, and the Django app is installed. Remove one."
        )
    return _with_sqlalchemy


def _with_sqlalchemy(runtime: Any) -> "Hub":
    """By name, since a worker may never import that package itself."""
    made: Hub = import_module("celery_webhook_batch.contrib.sqlalchemy.wiring").make_hub(runtime)
    return made
