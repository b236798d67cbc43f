"""What a customer may do only once or only so often, and which links were withdrawn."""

import secrets
from datetime import timedelta

from .database import Database
from .keys import first_event_with


class ActionLimits:
    db: Database

    def is_first(self, key: str) -> bool:
        """Return true to one caller in a day. Others wait until its transaction has ended."""
        with self.db.transaction():
            return first_event_with(self.db, key, own := secrets.token_hex(16)) == own

    def take_turn(self, key: str, most: int, seconds: float) -> bool:
        """Count an action and return true, unless `most` with this key were counted in that time.

        It writes before it counts, so that callers at the same time see each other.
        """
        now = self.db.connector.now()
        own = self.db.add("limited_actions", {"digest": key, "at": now})
        [count] = self.db.column(
            "SELECT COUNT(*) FROM @limited_actions WHERE digest = :key AND at > :since",
            key=key,
            since=now - timedelta(seconds=seconds),
        )
        if count > most:
            self.db.delete("limited_actions", "id", [own])
        return bool(count <= most)

    def give_turn_back(self, key: str) -> None:
        """Forget the last action that was counted with this key."""
        last = self.db.column("SELECT MAX(id) FROM @limited_actions WHERE digest = :key", key=key)
        self.db.delete("limited_actions", "id", filter(None, last))

    def revoke_links(self, key: str, until: float) -> None:
        """Withdraw the links that were made until then, in seconds since the epoch."""
        self.db.add("revocations", {"digest": key, "until": until})
        earlier = "SELECT id FROM @revocations WHERE digest = :key AND until < :until"
        self.db.delete("revocations", "id", self.db.column(earlier, key=key, until=until))

    def links_revoked_until(self, key: str) -> float | None:
        untils = self.db.column("SELECT until FROM @revocations WHERE digest = :key", key=key)
        return max(map(float, untils), default=None)
