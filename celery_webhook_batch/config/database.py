"""The setting `database`, which names where SQLAlchemy keeps the hub's tables."""

from importlib import import_module
from typing import Any

from . import parsing

_SYNC_DRIVERS = {"postgresql": "postgresql+psycopg", "sqlite": "sqlite"}


def parse(value: object) -> Any:
    """An `Engine` or a `URL`. No error quotes its input, and nothing connects."""
    try:
        sqlalchemy = import_module("sqlalchemy")
    except ImportError:
        raise ValueError("needs an extra: pip install 'celery-webhook-batch[sqlalchemy]'") from None
    found = parsing.imported(value)
    # So that an AsyncEngine is refused for its driver.
    found = getattr(found, "sync_engine", found)
    try:
        if not isinstance(found, sqlalchemy.Engine):
            found = sqlalchemy.make_url(str(found).strip() if isinstance(found, str) else found)
        url = getattr(found, "url", found)
        dialect = getattr(found, "dialect", None) or url.get_dialect()
    except (sqlalchemy.exc.ArgumentError, ValueError):
        raise ValueError(
            "must be a SQLAlchemy URL, such as postgresql+psycopg://host/shop, an Engine, or the "
            "dotted path of one"
        ) from None
    if "@" in (url.host or ""):  # A driver's error would quote the end of the password.
        raise ValueError("has an @ in its password, which must be written as %40")
    if dialect.name not in (*_SYNC_DRIVERS, "mysql", "mariadb"):
        raise ValueError(f"must be PostgreSQL, MariaDB, MySQL or SQLite, and not {dialect.name}")
    if dialect.is_async:
        scheme = _SYNC_DRIVERS.get(dialect.name, f"{dialect.name}+pymysql")
        raise ValueError(
            f"has the async driver {dialect.driver}, and workers need an ordinary one. Give it a "
            f"URL of the same database that starts with {scheme}://; your sessions can stay async"
        )
    try:
        dialect.import_dbapi()
    except ImportError as error:
        raise ValueError(f"needs its driver, so install that: {error}") from None
    return found
