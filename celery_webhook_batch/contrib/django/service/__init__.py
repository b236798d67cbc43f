"""What can be seen and done for one tenant. The portal and the admin both stand on this."""

from .health import Health
from .tenant import LimitReached, NotFound, TenantWebhooks

__all__ = ["Health", "LimitReached", "NotFound", "TenantWebhooks"]
