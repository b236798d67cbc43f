"""The engine through which workers and pages reach the hub's tables."""

import os
import time
from collections.abc import Callable
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, func, select
from sqlalchemy.exc import DisconnectionError

from ...errors import ConfigurationError

#: A worker's reader, writer and chores each need one. A web server's threads may open more.
_KEPT_CONNECTIONS = 3
_IDLE_SECONDS, _SQLITE_PATIENCE = 1, 20
#: Pairs of URLs that were found to name one database.
_same = set[tuple[URL, URL]]()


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


def refuse_another_database(
    session: Connection, own: Engine, aside: Callable[[Callable[[], Any]], Any]
) -> None:
    """Workers would never see what it writes. Two hosts may well be one server, so they pass."""

    def ask_our_own() -> Any:
        with own.connect() as connection:
            return connection.scalar(name)

    if (urls := (session.engine.url, own.url)) in _same:
        return
    its, ours = map(_place, urls)
    if its == ours and own.name != "sqlite" and urls[0].database != urls[1].database:
        # A pooler can give one database several names.
        name = select(func.current_database() if own.name == "postgresql" else func.database())
        its, ours = (its[0], session.scalar(name)), (ours[0], aside(ask_our_own))
    if its != ours:
        raise ConfigurationError(
            f"Nothing was stored: this session uses {' '.join(filter(None, its))}, but workers "
            f"read {' '.join(filter(None, ours))}. Correct webhook_batch_database."
        )
    _same.add(urls)


def _place(url: URL) -> tuple[str, str | None]:
    kind = url.get_backend_name().replace("mariadb", "mysql")
    if kind != "sqlite" or url.database in (None, "", ":memory:"):
        return kind, None
    return kind, os.path.realpath(str(url.database).removeprefix("file:"))
