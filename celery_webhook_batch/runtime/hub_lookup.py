"""Chooses how to create the hub, which keeps stored endpoints and the event log in a database.

The hub uses Django if this package's Django app is installed, and SQLAlchemy if the setting
`webhook_batch_database` is set.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..errors import ConfigurationError

if TYPE_CHECKING:
    from ..config.settings import Settings
    from ..delivery.hub_protocol import Hub

#: Each function takes a `Runtime` and returns a hub. The Django app sets the first when it is
#: loaded, and the package's `__init__.py` sets the second.
make_hub: "Callable[[Any], Hub] | None" = None
make_sqlalchemy_hub: "Callable[[Any], Hub] | None" = None


def hub_factory(settings: "Settings") -> "Callable[[Any], Hub] | None":
    """Return the function that creates the hub (the database interface), or `None` for no hub.

    Raises `ConfigurationError` if both Django and SQLAlchemy are set up.
    """
    if settings.database is None:
        return make_hub
    if make_hub:
        raise ConfigurationError(
            "webhook_batch_database is for SQLAlchemy, and the Django app is installed. Remove one."
        )
    return make_sqlalchemy_hub
