"""Where an integration, such as the Django app, says how the hub is made."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..delivery.hub import Hub

#: Takes a `Runtime`. A project has one hub or none.
make_hub: "Callable[[Any], Hub] | None" = None
