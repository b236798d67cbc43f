"""Records SQL where it enters the database's driver, so that no way of sending it is missed."""

import sqlite3
import threading
from contextlib import contextmanager
from functools import partial

import psycopg
import pymysql

_this_thread = threading.local()


def watch_drivers(monkeypatch):
    """Patch the drivers, and return a context manager that lists this thread's statements.

    The list has only statements that name one of our tables, and so no BEGIN, savepoint or ping.
    A connection to SQLite is watched only if it is opened after this call.
    """
    for cursor, method in [
        (psycopg.Cursor, "execute"),
        (psycopg.Cursor, "executemany"),
        (pymysql.cursors.Cursor, "execute"),  # PyMySQL's executemany calls this.
    ]:
        monkeypatch.setattr(cursor, method, _recorded(getattr(cursor, method)))
    monkeypatch.setattr(sqlite3.dbapi2, "connect", partial(sqlite3.connect, factory=_Connection))
    return _record


@contextmanager
def _record():
    _this_thread.statements = statements = []
    try:
        yield statements
    finally:
        del _this_thread.statements
    assert statements, "No statement was seen, so the connection is probably not being watched."


def _recorded(execute):
    def record_and_execute(self, statement, *arguments, **options):
        text = statement.decode() if isinstance(statement, bytes | bytearray) else str(statement)
        if hasattr(_this_thread, "statements") and "webhook_batch_" in text:
            _this_thread.statements.append(text.strip())
        return execute(self, statement, *arguments, **options)

    return record_and_execute


class _Cursor(sqlite3.Cursor):
    execute = _recorded(sqlite3.Cursor.execute)
    executemany = _recorded(sqlite3.Cursor.executemany)


class _Connection(sqlite3.Connection):
    """SQLite's classes are written in C, and so cannot be patched."""

    def cursor(self, factory=None):
        return super().cursor(type("Cursor", (factory, _Cursor), {}) if factory else _Cursor)

    def execute(self, *arguments):
        return self.cursor().execute(*arguments)

    def executemany(self, *arguments):
        return self.cursor().executemany(*arguments)
