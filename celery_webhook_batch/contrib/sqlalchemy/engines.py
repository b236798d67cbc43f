"""The engine through which workers and pages reach the hub's tables."""

import os
import time
from typing import Any

from sqlalchemy import URL, Engine, create_engine, event
from sqlalchemy.exc import DisconnectionError

from ...errors import ConfigurationError

#: A worker's reader, writer and chores each need one. A web server's threads may open more.
_KEPT_CONNECTIONS = 3
_IDLE_SECONDS, _SQLITE_PATIENCE = 1, 20


def own_engine(given: Engine | URL) -> Engine:
    """With a pool of its own, since the project's may hold connections from before a fork."""
    url = given.url if isinstance(given, Engine) else given
    is_sqlite = url.get_backend_name() == "sqlite"
    if isinstance(given, Engine) and _place(url) == ("sqlite", None):
        return given  # Another pool would have another database.
    options: dict[str, Any] = {
        "hide_parameters": True,
        "isolation_level": "SERIALIZABLE" if is_sqlite else "READ COMMITTED",
    }
    if isinstance(given, Engine):  # The new pool connects just as the old one does.
        own = given.get_execution_options().items()
        options["execution_options"] = {key: one for key, one in own if key != "isolation_level"}
        options["pool"] = given.pool.recreate()
    elif not is_sqlite:
        options["pool_size"] = _KEPT_CONNECTIONS
    engine = create_engine(url, **options)

    @event.listens_for(engine, "connect")
    def set_up(connection: Any, _: object) -> None:
        if is_sqlite:
            connection.execute(f"PRAGMA busy_timeout = {_SQLITE_PATIENCE * 1000}")
        elif engine.driver == "psycopg":
            # A prepared statement's plan suits no tenant in particular, and PgBouncer may lose it.
            connection.prepare_threshold = None

    @event.listens_for(engine, "checkin")
    def note_the_time(_: object, record: Any) -> None:
        record.info["used_at"] = time.monotonic()

    @event.listens_for(engine, "checkout")
    def check_if_idle(connection: Any, record: Any, _: object) -> None:
        """As `pool_pre_ping` does, but a busy connection is spared the round trip."""
        if time.monotonic() - record.info.get("used_at", time.monotonic()) > _IDLE_SECONDS:
            try:
                engine.dialect.do_ping(connection)
            except Exception as error:
                raise DisconnectionError from error

    return engine


def refuse_another_database(sessions: URL, settings: URL) -> None:
    """Where that is plain. A server's database can have several names, as behind a pooler."""
    if _place(sessions) != _place(settings):
        its, ours = (" ".join(filter(None, _place(url))) for url in (sessions, settings))
        raise ConfigurationError(
            f"Nothing was stored: this session uses {its}, but workers read {ours}. "
            "Give webhook_batch_database the session's own database."
        )


def _place(url: URL) -> tuple[str, str | None]:
    kind = url.get_backend_name().replace("mariadb", "mysql")
    if kind != "sqlite" or url.database in (None, "", ":memory:"):
        return kind, None
    return kind, os.path.realpath(str(url.database).removeprefix("file:"))
