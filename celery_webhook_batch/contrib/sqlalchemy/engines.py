"""Our own connections, through which workers, pages and commands reach the hub's tables."""

import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from sqlalchemy import URL, Connection, Engine, QueuePool, create_engine
from sqlalchemy.exc import DBAPIError

from ...errors import DatabaseUnavailable
from ...hub.store.deadlines import Deadlines

#: A worker's reader, writer and chores each need one. A web server's threads may open more.
_KEPT_CONNECTIONS = 3
_IDLE_SECONDS, _PING_SECONDS, _SQLITE_PATIENCE = 1, 3, 20


class OwnPool:
    """Keeps connections that are made as the project's engine makes them, with its listeners.

    They are not taken from that engine's pool, which may hold connections from before a fork.
    """

    def __init__(
        self, given: Engine | URL, deadlines: Deadlines, as_task: Callable[[Callable[[], Any]], Any]
    ) -> None:
        self.engine = (
            given if isinstance(given, Engine) else create_engine(given, hide_parameters=True)
        )
        url, self._deadlines = self.engine.url, deadlines
        self._is_in_memory = place_of(url) == ("sqlite", None) or url.query.get("mode") == "memory"
        # The project's listeners may need what its task class sets up, such as Flask's context.
        self._in_context = as_task if given is self.engine else lambda function: function()
        self._level = "SERIALIZABLE" if self.engine.name == "sqlite" else "READ COMMITTED"
        self._source = self.engine.pool.recreate()
        self._pool = QueuePool(
            partial(self.as_a_worker, self._open),
            pool_size=_KEPT_CONNECTIONS,
            timeout=deadlines.seconds,
            reset_on_return=None,  # A `Connection` ends its own transaction.
            dialect=self.engine.dialect,
        )

    def as_a_worker(self, function: Callable[[], Any]) -> Any:
        if self.engine.name == "sqlite":  # Its connections can be bound to their thread.
            return function()
        try:
            return self._deadlines.as_a_worker(partial(self._in_context, function))
        except DatabaseUnavailable:
            self._source = (
                self.engine.pool.recreate()
            )  # The abandoned thread keeps its place there.
            raise

    def connect(self) -> Connection:
        if self._is_in_memory:
            return self.engine.connect()  # Another pool would have another database.
        try:
            pooled = self._take()
            if not self._is_alive(pooled):
                pooled.invalidate()
                self.close()  # The others are as old, and each would take as long to find out.
                pooled = self._take()
        except self.engine.dialect.loaded_dbapi.Error as error:
            base = self.engine.dialect.loaded_dbapi.Error
            raise DBAPIError.instance(None, None, error, base) from error
        connection = Connection(self.engine, pooled)
        if "isolation_level" in connection.get_execution_options():  # It has just been applied.
            connection.execution_options(isolation_level=self._level)
        return connection

    def give_back(self, connection: Connection) -> None:
        if connection.invalidated:
            self.close()
        elif connection.info.get("pool", self._pool) is not self._pool:
            connection.invalidate()  # Its closed pool would keep it open, and never lend it.
        else:
            connection.info["used_at"] = time.monotonic()
        connection.close()

    def close(self) -> None:
        """Close the idle connections. Each one in use is closed when it is given back."""
        old, self._pool = self._pool, self._pool.recreate()
        old.dispose()

    def _take(self) -> Any:
        pool = self._pool
        pooled = pool.connect()
        pooled.info["pool"] = pool
        return pooled

    def _open(self) -> Any:
        pooled = self._source.connect()
        driver: Any = pooled.dbapi_connection
        pooled.detach()
        driver.commit()  # What a listener has SET would otherwise end with the first rollback.
        self.engine.dialect.set_isolation_level(driver, self._level)  # type: ignore[arg-type]
        if self.engine.name == "sqlite":
            driver.execute(f"PRAGMA busy_timeout = {_SQLITE_PATIENCE * 1000}")
        elif self.engine.driver == "psycopg":
            # A prepared statement's plan suits no tenant in particular, and PgBouncer may lose it.
            driver.prepare_threshold = None
        return driver

    def _is_alive(self, pooled: Any) -> bool:
        """Ping as `pool_pre_ping` does, but spare a busy connection the round trip."""
        if time.monotonic() - pooled.info.get("used_at", time.monotonic()) < _IDLE_SECONDS:
            return True
        try:
            with self._deadlines.limit(pooled.dbapi_connection, _PING_SECONDS):
                return self.engine.dialect.do_ping(pooled.dbapi_connection)
        except (DatabaseUnavailable, OSError, self.engine.dialect.loaded_dbapi.Error):
            return False


def place_of(url: URL) -> tuple[str, str | None]:
    """Return the kind of database, and its file if it has one."""
    kind = url.get_backend_name().replace("mariadb", "mysql")
    if kind != "sqlite" or url.database in (None, "", ":memory:"):
        return kind, None
    return kind, os.path.realpath(str(url.database).removeprefix("file:"))
