"""Records idempotency keys, so that callers with the same key wait for each other safely.

In InnoDB, two callers that wait for the same row deadlock if the insert of that row is rolled back.
So on MySQL and MariaDB, at most one caller may wait for the row itself. After ten seconds they all
do, so that InnoDB can detect a real deadlock.
"""

import secrets
import time
from functools import partial

from ..records import digest
from .database import Database
from .sql import Sql

#: InnoDB's error code for "Lock wait timeout exceeded".
_LOCK_WAIT_TIMEOUT = 1205
#: For so many seconds, a caller avoids waiting for the row itself.
_QUEUE_SECONDS = 10
_READ = "SELECT event_id FROM @keys WHERE digest = :key"
#: Returns a row if the key is older than an erasure of its tenant that is still running. Such a key
#: does not count, so that a new tenant with the same name loses no event to it.
_IS_BEING_ERASED = (
    "SELECT 1 FROM @keys AS publish_key JOIN @recoveries AS recovery "
    "ON recovery.endpoint_id = publish_key.tenant_digest "
    "WHERE publish_key.digest = :key AND publish_key.created_at <= recovery.since"
)


def first_event_with(db: Database, key: str, event_id: str, tenant: str | None) -> str:
    """Record an idempotency key for this event, and return the id of the first event that used it.

    The result is `event_id` itself if the key is new. Call this inside a transaction. The key's row
    stays locked until that transaction ends. If `tenant` is later erased, the key is deleted too.
    """
    row = {
        "digest": key,
        "event_id": event_id,
        "created_at": db.connector.now(),
        "tenant_digest": None if tenant is None else digest(tenant),
    }
    insertion = db.dialect.insertion_unless_present("keys", row)
    if db.dialect.name == "mariadb":
        _insert_by_polling(db, insertion)
    elif db.dialect.name == "mysql":
        _insert_under_named_lock(db, insertion, key)
    elif db.execute(insertion).changed:
        return event_id
    # A locking read, so that MySQL sees a row that was committed after this transaction began.
    while not (first := db.column(_READ + db.dialect.lock, key=key)):
        db.execute(insertion)  # The key had expired, and has just been pruned.
    if first[0] != event_id and tenant is not None and db.column(_IS_BEING_ERASED, key=key):
        db.update("keys", [key], {"event_id": event_id, "created_at": db.connector.now()})
        return event_id
    return str(first[0])


def event_with(db: Database, key: str) -> str | None:
    """Return the id of the first event that used an idempotency key, if any. Nothing is locked."""
    return next(iter(db.column(f"{_READ} AND NOT EXISTS ({_IS_BEING_ERASED})", key=key)), None)


def lock_key(db: Database, key: str, tenant: str | None) -> bool:
    """Record a key and lock it until the transaction ends. Return whether the key is new."""
    return first_event_with(db, key, token := secrets.token_hex(16), tenant) == token


def _insert_by_polling(db: Database, insertion: Sql) -> None:
    """Insert an idempotency key's row on MariaDB, retrying while another transaction locks it.

    Each try fails at once instead of waiting for the lock, since two waiting callers can deadlock.
    After `_QUEUE_SECONDS`, run an ordinary INSERT, which does wait.
    """
    deadline = time.monotonic() + _QUEUE_SECONDS
    while time.monotonic() < deadline:
        try:
            db.run("SET STATEMENT innodb_lock_wait_timeout = 0 FOR :insertion", insertion=insertion)
            return
        except db.connector.errors as error:
            is_busy = (error.__cause__ or error).args[:1] == (_LOCK_WAIT_TIMEOUT,)
            if not is_busy or db.column("SELECT @@innodb_rollback_on_timeout")[0]:
                raise
        db.connector.run_blocking(partial(time.sleep, 0.02))
    db.execute(insertion)


def _insert_under_named_lock(db: Database, insertion: Sql, key: str) -> None:
    """Insert an idempotency key's row on MySQL, while holding a named lock (`GET_LOCK`).

    InnoDB can deadlock if two callers wait for the same uncommitted row. The named lock lets only
    one caller wait for the row. Retrying an INSERT that never waits would avoid the deadlock too,
    but MySQL has no such INSERT.
    """
    # Do not queue if the row exists. If this transaction inserted it, the holder of the named lock
    # may be waiting for this transaction.
    if db.column(_READ, key=key):
        return
    name = f"webhook_batch_{key}"
    try:
        db.run("SELECT GET_LOCK(:name, :seconds)", name=name, seconds=_QUEUE_SECONDS)
        db.execute(insertion)
    finally:
        db.run("SELECT RELEASE_LOCK(:name)", name=name)
