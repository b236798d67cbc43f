"""Idempotency keys. Callers with one key wait for each other, and must not deadlock."""

import secrets
import time
from functools import partial
from typing import Any

from sqlalchemy import select, text
from sqlalchemy.dialects import mysql, postgresql, sqlite
from sqlalchemy.exc import DBAPIError

from .base import Base

_LOCK_WAIT_TIMEOUT, _SECONDS_OF_POLLING = 1205, 10


class Keys(Base):
    def is_first(self, key: str) -> bool:
        with self.db.transaction():
            return self._first_event_of(key, own := secrets.token_hex(16)) == own

    def _first_event_of(self, key: str, event_id: str) -> str:
        """Inside a transaction: this event, unless an earlier one has the key."""
        keys, row = self.t.keys, {"digest": key, "event_id": event_id, "created_at": self.now()}
        if self.db.is_mysql:
            # INSERT IGNORE would share a lock on the duplicate, and two callers would deadlock.
            insert = mysql.insert(keys).values(row).on_duplicate_key_update(digest=keys.c.digest)
            if not self._insert_by_polling(insert):
                self.db.run(insert)
        else:
            dialect: Any = postgresql if self.db.is_postgres else sqlite
            self.db.run(dialect.insert(keys).values(row).on_conflict_do_nothing())
        # For update, so that MySQL sees a row that was committed after this transaction began.
        return str(
            self.db.column(select(keys.c.event_id).where(keys.c.digest == key).with_for_update())[0]
        )

    def _insert_by_polling(self, insert: Any) -> bool:
        """Callers that wait in InnoDB for a row deadlock with each other if that is rolled back.

        It gives up in the end, so that InnoDB can find a deadlock that is real.
        """
        [(usual, ends_the_transaction)] = self.db.all(
            text("SELECT @@innodb_lock_wait_timeout, @@innodb_rollback_on_timeout")
        )
        deadline = time.monotonic() + _SECONDS_OF_POLLING
        while not ends_the_transaction and time.monotonic() < deadline:
            self.db.run(text("SET SESSION innodb_lock_wait_timeout = 0"))
            try:
                self.db.run(insert)
                return True
            except DBAPIError as error:
                if error.orig is None or error.orig.args[:1] != (_LOCK_WAIT_TIMEOUT,):
                    raise
            finally:
                self.db.run(text(f"SET SESSION innodb_lock_wait_timeout = {usual:d}"))
            self.db.aside(partial(time.sleep, 0.02))
        return False
