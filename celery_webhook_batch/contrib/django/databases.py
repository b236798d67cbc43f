"""Which database has the app's tables, and writing to it within its limits."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TypeVar

from django.apps import apps
from django.db import connections, router

T = TypeVar("T")

#: Under SQLite's oldest limit on a query's parameters.
PAGE = 900
#: Characters or bytes. MariaDB takes 16 MiB in a statement by default, and escaping adds to them.
STATEMENT_SIZE = 2**20


def primary() -> str:
    """The alias of the database that has the endpoints and the event log."""
    return router.db_for_write(apps.get_model("webhook_batch", "WebhookEndpoint"))


def limits_statements(alias: str) -> bool:
    return connections[alias].vendor == "mysql"


def reset(alias: str) -> None:
    """After an error, so that the next use gets a connection that works."""
    if not connections[alias].in_atomic_block:
        connections[alias].close_if_unusable_or_obsolete()


def pages(items: Iterable[T], length: int = PAGE) -> Iterator[list[T]]:
    rest = iter(items)
    while page := list(islice(rest, length)):
        yield page


def pages_by_size(
    items: Iterable[T], size_of: Callable[[T], int], most: int, length: int = PAGE
) -> Iterator[list[T]]:
    """A page ends with the item that takes it past `most`."""
    page, size = [], 0
    for item in items:
        page.append(item)
        if (size := size + size_of(item)) > most or len(page) == length:
            yield page
            page, size = [], 0
    if page:
        yield page
