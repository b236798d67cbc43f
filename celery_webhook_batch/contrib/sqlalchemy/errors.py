"""The errors of `TenantWebhooks` whose messages are safe to show to a customer."""

from ...hub.errors import InvalidEndpoint, LimitReached, NotAllowed, NotFound

__all__ = ["InvalidEndpoint", "LimitReached", "NotAllowed", "NotFound"]
