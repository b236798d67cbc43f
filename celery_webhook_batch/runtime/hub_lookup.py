"""Finds the project's hub: the Django app's, or the one that the setting `database` asks for."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..errors import ConfigurationError

if TYPE_CHECKING:
    from ..config.settings import Settings
    from ..delivery.hub_protocol import Hub

#: Each takes a `Runtime`. The Django app sets the first, and the package itself the second.
make_hub: "Callable[[Any], Hub] | None" = None
make_sqlalchemy_hub: "Callable[[Any], Hub] | None" = None


def maker(settings: "Settings") -> "Callable[[Any], Hub] | None":
    """Return the function that makes the project's hub. A project has one hub or none."""
    if settings.database is None:
        return make_hub
    if make_hub:
        raise ConfigurationError(
            "webhook_batch_database is for SQLAlchemy, and the Django app is installed. Remove one."
        )
    return make_sqlalchemy_hub
