"""Parses the setting `database`, which tells SQLAlchemy where this package's tables are."""

from importlib import import_module
from typing import Any

from . import parsing

_SYNC_DRIVERS = {"postgresql": "postgresql+psycopg", "sqlite": "sqlite"}


def parse(value: object) -> Any:
    """Parse the setting `database` into a SQLAlchemy `Engine` or `URL`, without connecting.

    No error quotes the value, which may hold a password.
    """
    try:
        sqlalchemy = import_module("sqlalchemy")
    except ImportError:
        raise ValueError("needs an extra: pip install 'celery-webhook-batch[sqlalchemy]'") from None
    target = parsing.imported(value)
    # Unwrap an AsyncEngine, so that it gets the error about async drivers below.
    target = getattr(target, "sync_engine", target)
    try:
        if not isinstance(target, sqlalchemy.Engine):
            target = sqlalchemy.make_url(str(target).strip() if isinstance(target, str) else target)
        url = getattr(target, "url", target)
        dialect = getattr(target, "dialect", None) or url.get_dialect()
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
    return target
