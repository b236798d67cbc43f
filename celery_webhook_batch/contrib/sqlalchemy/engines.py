"""The connection pool through which workers, the portal and commands use the webhook tables."""

import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from sqlalchemy import URL, Connection, Engine, QueuePool, create_engine
from sqlalchemy.exc import DBAPIError

from ...errors import DatabaseUnavailable
from ...hub.store.deadlines import Deadlines

#: A worker needs one connection each for its reader thread, its writer thread and maintenance. A
#: web server's threads may open more, as overflow.
_POOL_SIZE = 3
_IDLE_SECONDS, _PING_SECONDS, _SQLITE_BUSY_SECONDS = 1, 3, 20


class ConnectionPool:
    """A separate pool of connections with the arguments and listeners of the user's engine.

    Connections are not taken from the engine's own pool, which may hold some from before a fork.
    """

    def __init__(
        self,
        database: Engine | URL,
        deadlines: Deadlines,
        as_task: Callable[[Callable[[], Any]], Any],
    ) -> None:
        self.engine = (
            database
            if isinstance(database, Engine)
            else create_engine(database, hide_parameters=True)
        )
        url, self._deadlines = self.engine.url, deadlines
        self._is_in_memory = (
            backend_and_file(url) == ("sqlite", None) or url.query.get("mode") == "memory"
        )
        # The user's engine listeners may need what the Celery task class sets up, such as Flask's
        # application context.
        self._in_context = as_task if database is self.engine else lambda function: function()
        self._isolation_level = "SERIALIZABLE" if self.engine.name == "sqlite" else "READ COMMITTED"
        self._source_pool = self.engine.pool.recreate()
        self._pool = QueuePool(
            partial(self.call_in_clean_context, self._open),
            pool_size=_POOL_SIZE,
            timeout=deadlines.seconds,
            reset_on_return=None,  # A `Connection` ends its own transaction.
            dialect=self.engine.dialect,
        )

    def call_in_clean_context(self, function: Callable[[], Any]) -> Any:
        """Call the function on a new thread, and return its result.

        Like code in a Celery worker, the function cannot see the current web request's context.
        Raises `DatabaseUnavailable` if the call takes longer than `database_timeout`. On SQLite,
        the function runs on the current thread, because a connection can be tied to one thread.
        """
        if self.engine.name == "sqlite":
            return function()
        try:
            return self._deadlines.call_in_clean_context(partial(self._in_context, function))
        except DatabaseUnavailable:
            # The thread that timed out still occupies a place in the source pool, so replace it.
            self._source_pool = self.engine.pool.recreate()
            raise

    def connect(self) -> Connection:
        """Return a working connection. The caller must pass it to `give_back` afterwards."""
        if self._is_in_memory:
            # A new connection would get a different in-memory database.
            return self.engine.connect()
        try:
            pooled = self._check_out()
            if not self._is_alive(pooled):
                pooled.invalidate()
                # The other idle connections are probably dead too, and pinging each is slow.
                self.close()
                pooled = self._check_out()
        except self.engine.dialect.loaded_dbapi.Error as error:
            base = self.engine.dialect.loaded_dbapi.Error
            raise DBAPIError.instance(None, None, error, base) from error
        connection = Connection(self.engine, pooled)
        if "isolation_level" in connection.get_execution_options():
            # Making the `Connection` applied the engine's isolation level, so set ours again.
            connection.execution_options(isolation_level=self._isolation_level)
        return connection

    def give_back(self, connection: Connection) -> None:
        """Return a connection to the pool. If it has broken, close all the idle connections too."""
        if connection.invalidated:
            self.close()
        elif connection.info.get("pool", self._pool) is not self._pool:
            # The connection's pool has been closed since. That pool would keep it open but never
            # lend it again.
            connection.invalidate()
        else:
            connection.info["used_at"] = time.monotonic()
        connection.close()

    def close(self) -> None:
        """Close the idle connections. Each one in use is closed when it is given back."""
        old, self._pool = self._pool, self._pool.recreate()
        old.dispose()

    def _check_out(self) -> Any:
        pool = self._pool
        pooled = pool.connect()
        pooled.info["pool"] = pool
        return pooled

    def _open(self) -> Any:
        """Open a driver connection through the user's engine, and set it up for webhook queries."""
        pooled = self._source_pool.connect()
        driver: Any = pooled.dbapi_connection
        pooled.detach()
        driver.commit()  # Otherwise the first rollback would undo any `SET` that a listener ran.
        self.engine.dialect.set_isolation_level(driver, self._isolation_level)  # type: ignore[arg-type]
        if self.engine.name == "sqlite":
            driver.execute(f"PRAGMA busy_timeout = {_SQLITE_BUSY_SECONDS * 1000}")
        elif self.engine.driver == "psycopg":
            # Turn prepared statements off. One plan cannot suit both large and small tenants, and
            # PgBouncer may lose the statement.
            driver.prepare_threshold = None
        return driver

    def _is_alive(self, pooled: Any) -> bool:
        """Return whether the connection still works, by pinging it.

        A connection that was used in the last second is trusted without a ping.
        """
        if time.monotonic() - pooled.info.get("used_at", time.monotonic()) < _IDLE_SECONDS:
            return True
        try:
            with self._deadlines.limit(pooled.dbapi_connection, _PING_SECONDS):
                return self.engine.dialect.do_ping(pooled.dbapi_connection)
        except (DatabaseUnavailable, OSError, self.engine.dialect.loaded_dbapi.Error):
            return False


def backend_and_file(url: URL) -> tuple[str, str | None]:
    """Return the URL's backend name, with MariaDB as "mysql", and its SQLite file or `None`."""
    kind = url.get_backend_name().replace("mariadb", "mysql")
    if kind != "sqlite" or url.database in (None, "", ":memory:"):
        return kind, None
    return kind, os.path.realpath(str(url.database).removeprefix("file:"))
