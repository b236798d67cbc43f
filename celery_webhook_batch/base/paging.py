"""Splits many items into pages that are small enough for one SQL statement or Redis command."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TypeVar

T = TypeVar("T")

#: The default number of items in a page. Old SQLite versions allow 999 parameters in a query.
PAGE = 900
#: How many characters or bytes of values to put in one statement. MariaDB's default limit is 16
#: MiB, and escaping makes the values longer.
STATEMENT_SIZE = 2**20


def pages(items: Iterable[T], length: int = PAGE) -> Iterator[list[T]]:
    """Yield the items in lists of at most `length`."""
    rest = iter(items)
    while page := list(islice(rest, length)):
        yield page


def pages_by_size(
    items: Iterable[T], size_of: Callable[[T], int], max_size: int, length: int = PAGE
) -> Iterator[list[T]]:
    """Yield the items in lists of at most `length`, with about `max_size` in total size.

    A list ends with the item that takes its total past `max_size`, so it can be over by one item.
    """
    page, size = [], 0
    for item in items:
        page.append(item)
        if (size := size + size_of(item)) > max_size or len(page) == length:
            yield page
            page, size = [], 0
    if page:
        yield page
