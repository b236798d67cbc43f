"""Idempotency keys. Callers with one key wait for each other, and must not deadlock.

In InnoDB, two callers that wait for the same row deadlock if that row is rolled back. So at most
one of them may wait there. After a while they all do, so that InnoDB can find a real deadlock.
"""

import time
from functools import partial

from .database import Database
from .sql import Sql

_LOCK_WAIT_TIMEOUT, _PATIENCE = 1205, 10
_READ = "SELECT event_id FROM @keys WHERE digest = :key"


def first_event_with(db: Database, key: str, event_id: str) -> str:
    """Inside a transaction, record the key for this event. Return the first event that had it."""
    row = {"digest": key, "event_id": event_id, "created_at": db.connector.now()}
    insertion = Sql(f":row{db.dialect.unless_duplicate}", row=db.dialect.insertion("keys", [row]))
    if db.dialect.name == "mariadb":
        _insert_by_polling(db, insertion)
    elif db.dialect.name == "mysql":
        _insert_in_turn(db, insertion, key)
    elif db.execute(insertion).changed:
        return event_id
    # Locked, so that MySQL sees a row that was committed after this transaction began.
    return str(db.column(_READ + db.dialect.lock, key=key)[0])


def _insert_by_polling(db: Database, insertion: Sql) -> None:
    deadline = time.monotonic() + _PATIENCE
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


def _insert_in_turn(db: Database, insertion: Sql, key: str) -> None:
    """MySQL cannot be told not to wait for a row, so callers queue at a named lock instead."""
    if db.column(_READ, key=key):  # If the row is this transaction's own, others wait for it.
        return
    name = f"webhook_batch_{key}"
    try:
        db.run("SELECT GET_LOCK(:name, :seconds)", name=name, seconds=_PATIENCE)
        db.execute(insertion)
    finally:
        db.run("SELECT RELEASE_LOCK(:name)", name=name)
