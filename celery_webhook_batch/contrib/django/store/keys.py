"""Idempotency keys. Callers with one key wait for each other, and must not deadlock."""

import time
from typing import Any

from django.db import OperationalError, connections
from django.utils import timezone

from ..databases import primary
from ..models import PublishKey
from .writing import execute

# INSERT IGNORE would share a lock on the duplicate, and two such callers would then deadlock.
_INSERT = (
    f"INSERT INTO {PublishKey._meta.db_table} (digest, event_id, created_at) VALUES (%s, %s, %s) "
    "ON DUPLICATE KEY UPDATE digest = digest"
)
_LOCK_WAIT_TIMEOUT, _SECONDS_OF_POLLING = 1205, 10


def first_event_of(key: str, event_id: str) -> str:
    """Inside a transaction: this event, unless an earlier one has the key."""
    connection: Any = connections[primary()]
    if connection.vendor == "mysql":
        values = [key, event_id, connection.ops.adapt_datetimefield_value(timezone.now())]
        if not (connection.mysql_is_mariadb and _insert_by_polling(values)):
            execute(_INSERT, values)
    else:
        PublishKey.objects.bulk_create([PublishKey(key, event_id)], ignore_conflicts=True)
    # For update, so that MySQL sees a row that was committed after this transaction began.
    return str(PublishKey.objects.select_for_update().get(pk=key).event_id)


def _insert_by_polling(values: list[Any]) -> bool:
    """Callers that wait in InnoDB for a row deadlock with each other if that row is rolled back.

    It gives up in the end, so that InnoDB can find a deadlock that is real.
    """
    deadline = time.monotonic() + _SECONDS_OF_POLLING
    while time.monotonic() < deadline:
        try:
            execute(f"SET STATEMENT innodb_lock_wait_timeout = 0 FOR {_INSERT}", values)
            return True
        except OperationalError as error:
            if error.args[0] != _LOCK_WAIT_TIMEOUT or _timeouts_end_the_transaction():
                raise
        time.sleep(0.02)
    return False


def _timeouts_end_the_transaction() -> bool:
    return bool(execute("SELECT @@innodb_rollback_on_timeout", [])[0][0])
