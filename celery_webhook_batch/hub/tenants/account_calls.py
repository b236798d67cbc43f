"""The methods of `TenantWebhooks` that concern the tenant as a whole."""

import time

from ..records import digest
from .scope import TenantScope


class AccountCalls(TenantScope):
    """Manages a tenant's portal links."""

    def revoke_links(self) -> None:
        """Revoke the tenant's existing portal links, and end the sessions that they started."""
        self._hub.store.revoke_links(digest(self.tenant), time.time())

    def is_revoked(self, made: float) -> bool:
        """Return whether a portal link created at the Unix time `made` has been revoked."""
        until = self._hub.store.links_revoked_until(digest(self.tenant))
        return until is not None and made <= until
