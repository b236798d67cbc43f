"""Queries for once-only actions, rate limits on customers' actions, and revoked portal links."""

from datetime import timedelta

from .database import Database
from .keys import lock_key


class ActionLimits:
    """The store's operations that limit what a customer may do."""

    db: Database

    def is_first(self, key: str, tenant: str | None = None) -> bool:
        """Record a use of `key`, and return whether it is the first. Keys are kept for a day.

        Concurrent callers with the same key wait until the first caller's transaction has ended. If
        `tenant` is later erased, the key is deleted too.
        """
        with self.db.transaction():
            return lock_key(self.db, key, tenant)

    def count_action(self, key: str, limit: int, seconds: float) -> bool:
        """Count one action against a rate limit, and return whether the action is allowed.

        If `limit` actions with this key were counted in the last `seconds`, count nothing and
        return false. The row is inserted before counting, so that concurrent callers see each
        other.
        """
        now = self.db.connector.now()
        row_id = self.db.add("limited_actions", {"digest": key, "at": now})
        [count] = self.db.column(
            "SELECT COUNT(*) FROM @limited_actions WHERE digest = :key AND at > :since",
            key=key,
            since=now - timedelta(seconds=seconds),
        )
        if count > limit:
            self.db.delete("limited_actions", "id", [row_id])
        return bool(count <= limit)

    def uncount_action(self, key: str) -> None:
        """Take the latest action with this key off the rate limit's count."""
        last = self.db.column("SELECT MAX(id) FROM @limited_actions WHERE digest = :key", key=key)
        self.db.delete("limited_actions", "id", filter(None, last))

    def revoke_links(self, key: str, until: float) -> None:
        """Revoke a tenant's portal links that were made up to `until`, in seconds since the epoch.

        `key` is the hash of the tenant's name.
        """
        self.db.add("revocations", {"digest": key, "until": until})
        earlier = "SELECT id FROM @revocations WHERE digest = :key AND until < :until"
        self.db.delete("revocations", "id", self.db.column(earlier, key=key, until=until))

    def links_revoked_until(self, key: str) -> float | None:
        """Return the time up to which a tenant's portal links are revoked, or `None` if none is."""
        untils = self.db.column("SELECT until FROM @revocations WHERE digest = :key", key=key)
        return max(map(float, untils), default=None)
