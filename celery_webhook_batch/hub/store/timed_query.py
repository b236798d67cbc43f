"""Runs a query that the database itself stops when it has run for too long.

Closing the connection at the deadline would not work: the server would go on running the query, and
the caller's transaction would be lost. The time limit applies only to the one query. No setting is
left on the connection, because a pooler such as PgBouncer may next lend that connection to another
client.
"""

import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from ...base.concealing import drop_details
from .database import Database, Rows
from .sql import Sql

#: SQLite looks at the clock after this many steps of its virtual machine, which is tens of rows.
_SQLITE_STEPS = 1000
#: The errors for a stopped query: PostgreSQL's SQLSTATE, and the numbers of MariaDB and MySQL.
_STOPPED_STATE, _STOPPED_NUMBERS = "57014", (1969, 3024)


class OutOfTime(Exception):
    """The database stopped a query at its time limit. An open transaction can still be used."""


def select_within(db: Database, seconds: float, selection: Sql) -> Rows:
    """Run `SELECT <selection>` and return its rows, or raise `OutOfTime` after `seconds`."""
    milliseconds = max(round(seconds * 1000), 1)
    query = Sql("SELECT :selection", selection=selection)
    try:
        if db.dialect.name == "postgresql":
            return _on_postgres(db, milliseconds, query)
        if db.dialect.name == "sqlite":
            return _on_sqlite(db, seconds, query)
        if db.dialect.name == "mariadb":
            start = f"SET STATEMENT max_statement_time = {milliseconds / 1000} FOR SELECT"
        else:
            start = f"SELECT /*+ MAX_EXECUTION_TIME({milliseconds}) */"
        return db.execute(Sql(f"{start} :selection", selection=selection)).rows
    except db.errors as error:
        if _was_stopped(error):
            raise OutOfTime from None
        raise


def _on_postgres(db: Database, milliseconds: int, query: Sql) -> Rows:
    """Run the query under a `statement_timeout` that is local to a transaction or a savepoint."""
    set_timeout = "SELECT set_config('statement_timeout', :timeout, true)"
    with db.atomic():
        [previous] = db.column("SELECT current_setting('statement_timeout')")
        db.column(set_timeout, timeout=str(milliseconds))
        rows = db.execute(query).rows
        # Rolling a savepoint back undoes the setting, but releasing the savepoint does not.
        db.column(set_timeout, timeout=previous)
    return rows


def _on_sqlite(db: Database, seconds: float, query: Sql) -> Rows:
    """Run the query under a progress handler that stops it at the deadline.

    SQLite's `interrupt` would also stop the other queries that the caller is still reading from.
    """
    callers = db.connector.callers_connection()
    with nullcontext(callers) if callers else db.connector.connect() as connection:
        driver, deadline = connection.driver_connection, time.monotonic() + seconds
        _set_progress_handler(driver, lambda: time.monotonic() > deadline)
        try:
            return connection.execute(query).rows
        except db.errors as error:
            drop_details(error)
            raise
        finally:
            _set_progress_handler(driver, None)


def _set_progress_handler(driver: Any, must_stop: Callable[[], bool] | None) -> None:
    if hasattr(driver, "run_async"):  # This is SQLAlchemy's adapter for aiosqlite.
        driver.run_async(lambda inner: inner.set_progress_handler(must_stop, _SQLITE_STEPS))
    else:
        driver.set_progress_handler(must_stop, _SQLITE_STEPS)


def _was_stopped(error: Exception) -> bool:
    """Return whether an error of Django or SQLAlchemy says that the query was stopped."""
    original = getattr(error, "orig", None) or error.__cause__ or error
    first = original.args[0] if original.args else None
    # pg8000 passes the fields of the server's message as a dictionary.
    states = [first.get("C")] if isinstance(first, dict) else []
    states += [getattr(original, name, None) for name in ("sqlstate", "pgcode")]
    return _STOPPED_STATE in states or first in (*_STOPPED_NUMBERS, "interrupted")
