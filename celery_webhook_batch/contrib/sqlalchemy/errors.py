"""The errors whose messages a customer may read."""

from ...hub.errors import InvalidEndpoint, LimitReached, NotFound

__all__ = ["InvalidEndpoint", "LimitReached", "NotFound"]
