"""Lets what Redis holds be shown even while a database is down, or was never migrated."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from django.db import DEFAULT_DB_ALIAS, Error, connections

logger = logging.getLogger(__name__)


@contextmanager
def unless_unreadable(alias: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        level = logging.WARNING if alias == DEFAULT_DB_ALIAS else logging.DEBUG
        logger.log(
            level, "Could not read database %r, so its events are not shown: %s", alias, error
        )
        if not connections[alias].in_atomic_block:
            connections[alias].close_if_unusable_or_obsolete()
